"""Cuts a catalogue into tiles, the most promising first, so that most users need only the first few scored.

With c the users' centre and s their spread along each dimension, a user u and an item v obey

    u . v  <=  c . v + |(u - c) / s| |v s|.

The highest of these bounds over the tiles still to come is convex in the user's radius |(u - c) / s|, so interpolating
it between a few radii gives a bound again. A list whose last score is above it is final, and exact.
"""

import numpy as np

from yeanay_udfs.models.scoring import Product, multiply
from yeanay_udfs.ranking.candidates import Candidates
from yeanay_udfs.runtime.arrays import Array, Arrays, runs

HEIGHT, WIDTH = 192, 1024  # users and items: their scores stay in the cache
_ROUNDING = 1e-4  # more than a float32 product at the highest rank can be off by, relative to its terms


class Tiles:
    def __init__(self, product: Product, items: Array, sample: Array) -> None:
        """Over the given items. The sample of the product's user side affects only the speed."""
        self.user_side = product.user_side
        # In float64, since the squares of a strongly regularised model's vectors would vanish in float32.
        sample, side = sample.astype(np.float64), product.item_side
        self.centre, self.spread = sample.mean(axis=0), np.maximum(sample.std(axis=0), 1e-100)
        radii = self._radii(sample)
        self.grid = np.append(np.quantile(radii, np.linspace(0, 1, 9)), 16 * radii.max())
        base, squares = np.zeros((2, side.shape[1]))
        for centre, spread, values in zip(self.centre, self.spread, side, strict=True):
            base += centre * values + _ROUNDING * np.abs(centre * values)
            squares += np.square(spread * values)
        reach = (1 + _ROUNDING) * np.sqrt(squares)
        order = items[np.argsort(-(base + np.median(radii) * reach)[items])]
        base, reach, starts = base[order], reach[order], np.arange(0, len(order), WIDTH)
        highest = np.array([np.maximum.reduceat(base + radius * reach, starts) for radius in self.grid]).T
        self.ceilings = np.maximum.accumulate(highest[::-1])[::-1]
        self.tiles = [(own, np.take(side, own, axis=1)) for own in runs(order, WIDTH)]

    def _radii(self, vectors: Array) -> Array:
        radii: Array = np.linalg.norm((vectors - self.centre) / self.spread, axis=1)
        return radii

    def search(self, found: Candidates, positions: Array, users: Arrays) -> None:
        """Offer tiles to the users at these positions until none can improve on their list."""
        vectors, buffer = self.user_side(users, found.rows), np.empty(HEIGHT * WIDTH, np.float32)
        positions, radii = positions[vectors[positions].any(axis=1)], self._radii(vectors)
        for (items, item_side), ceilings in zip(self.tiles, self.ceilings, strict=True):
            bounds = np.interp(radii[positions], self.grid, ceilings, right=np.inf)
            positions = positions[~(found.thresholds[positions] > bounds)]
            for some in runs(positions, HEIGHT):
                scores = buffer[: len(some) * len(items)].reshape(len(some), len(items))
                multiply(vectors[some], item_side, scores)
                found.offer(scores, items, some)
