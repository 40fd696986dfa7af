"""Cuts a catalogue into tiles, the most promising first, so that most users need only the first few scored.

With c the users' centre and s their spread along each dimension, a user u and an item v obey

    u . v  <=  c . v + |(u - c) / s| |v s|.

The highest of these bounds over the tiles still to come is convex in the user's radius |(u - c) / s|, so interpolating
it between a few radii gives a bound again. A list whose last score is above it is final, and exact.
"""

import numpy as np

from yeanay_udfs.models.base import multiply
from yeanay_udfs.ranking.candidates import Candidates
from yeanay_udfs.runtime.arrays import Array, batches

HEIGHT, WIDTH = 192, 1024  # users and items: their scores stay in the cache
_ROUNDING = 1e-4  # more than a float32 product at the highest rank can be off by, relative to its terms


class Tiles:
    def __init__(self, item_side: Array, items: Array, sample: Array) -> None:
        """Over the given items of a product's item side. The sample of its user side affects only the speed."""
        # In float64, since the squares of a strongly regularised model's vectors would vanish in float32.
        sample = sample.astype(np.float64)
        self._centre = sample.mean(axis=0)
        self._spread = np.maximum(sample.std(axis=0), 1e-100)
        radii = self._radii(sample)
        self._grid = np.append(np.quantile(radii, np.linspace(0, 1, 9)), 16 * radii.max())
        base, reach = self._bound_terms(item_side)
        order = items[np.argsort(-(base + np.median(radii) * reach)[items])]
        starts = np.arange(0, len(order), WIDTH)
        highest = np.array([np.maximum.reduceat(base[order] + radius * reach[order], starts) for radius in self._grid])
        self._ceilings = np.maximum.accumulate(highest.T[::-1])[::-1]  # [tile, radius], over it and all later tiles
        self._tiles = [(own, np.take(item_side, own, axis=1)) for own in batches(order, WIDTH)]

    def _bound_terms(self, item_side: Array) -> tuple[Array, Array]:
        """Each item's c . v and |v s|, rounded up."""
        base, squares = np.zeros((2, item_side.shape[1]))
        for centre, spread, values in zip(self._centre, self._spread, item_side, strict=True):
            base += centre * values + _ROUNDING * np.abs(centre * values)
            squares += np.square(spread * values)
        return base, (1 + _ROUNDING) * np.sqrt(squares)

    def _radii(self, vectors: Array) -> Array:
        radii: Array = np.linalg.norm((vectors - self._centre) / self._spread, axis=1)
        return radii

    def search(self, found: Candidates, positions: Array, vectors: Array) -> None:
        """Offer tiles to the users at these positions until none can improve on their list.

        `vectors` is the product's user side for all of `found.rows`.
        """
        buffer = np.empty(HEIGHT * WIDTH, np.float32)
        radii = self._radii(vectors)
        positions = positions[vectors[positions].any(axis=1)]
        for (items, item_side), ceilings in zip(self._tiles, self._ceilings, strict=True):
            bounds = np.interp(radii[positions], self._grid, ceilings, right=np.inf)
            positions = positions[~(found.thresholds[positions] > bounds)]
            for some in batches(positions, HEIGHT):
                scores = buffer[: len(some) * len(items)].reshape(len(some), len(items))
                multiply(vectors[some], item_side, scores)
                found.offer(scores, items, some)
