"""The best items of a batch of users, gathered from any number of parts of the catalogue.

A user's keys pile up unsorted, and when there is no room left the better half stays. So adding a key takes no longer
in a long list.
"""

import numpy as np

from yeanay_udfs.native.jit import inline, kernel
from yeanay_udfs.native.keys import NO_KEY, Best, best_keys, keep_best, make_key, read_keys
from yeanay_udfs.native.top_k import CHUNK, is_chunk_below
from yeanay_udfs.native.vectors import mark
from yeanay_udfs.runtime.arrays import Array, Csr


@inline
def _has_opinion(scores: Array) -> bool:
    """Someone whom a model could not place, as when ALS gives a zero vector, scores 0 on everything."""
    for score in scores:  # noqa: SIM110  numba has no generator expressions.
        if score != 0 and score > -np.inf:
            return True
    return False


@kernel
def _offer(
    all_scores: Array,
    items: Array,
    positions: Array,
    rows: Array,
    indptr: Array,
    excluded: Array,
    stamps: Array,
    all_keys: Array,
    sizes: Array,
    thresholds: Array,
    is_placed: Array,
) -> None:
    # Called for every tile, and numba takes longer to type a tuple of arrays than the arrays themselves.
    depth = all_keys.shape[1] // 2
    for line, position in enumerate(positions):
        user = rows[position]
        scores = all_scores[line]
        keys = all_keys[position]
        size = sizes[position]
        least = thresholds[position]
        mark(stamps, excluded, indptr[user], indptr[user + 1], user)
        for start in range(0, len(scores), CHUNK):
            if is_chunk_below(scores, start, least):
                continue
            for column in range(np.uint64(start), np.uint64(min(start + CHUNK, len(scores)))):
                if scores[column] >= least and stamps[items[column]] != user:
                    keys[size] = make_key(scores[column], items[column])
                    size += 1
                    if size == len(keys):
                        least = keep_best(keys, size, depth)
                        size = depth
        if size > depth + depth // 4:  # A fresh threshold may spare the user further parts.
            least = keep_best(keys, size, depth)
            size = depth
        sizes[position] = size
        thresholds[position] = least
        is_placed[position] = is_placed[position] or _has_opinion(scores)


class Candidates:
    """A user is known by their position in `rows`. An item is ruled out for the user whose stamp it bears."""

    def __init__(self, rows: Array, excluded: Csr, item_count: int, least: np.float32, depth: int) -> None:
        self.rows = rows
        self.excluded = excluded
        self.depth = depth
        self.stamps = np.full(item_count, -1, np.int32)
        self.thresholds = np.full(len(rows), least)  # No lower score can enter the user's list.
        self.is_placed = np.zeros(len(rows), bool)
        self._keys = np.empty((len(rows), 2 * depth), np.int64)
        self._sizes = np.zeros(len(rows), np.int64)

    def offer(self, scores: Array, items: Array, positions: Array) -> None:
        """scores[line, column] is that of the user at positions[line] for items[column]."""
        exclusions = (self.excluded.indptr, self.excluded.columns, self.stamps)
        lists = (self._keys, self._sizes, self.thresholds, self.is_placed)
        _offer(scores, items, positions, self.rows, *exclusions, *lists)

    def best(self, is_served: Array) -> Best:
        """The sorted lists. A user who is not served, or whom the model could not place, gets an empty one."""
        sizes = self._sizes * (is_served & self.is_placed)
        slots = np.arange(sizes.max(initial=self.depth))
        keys = np.where(slots < sizes[:, None], self._keys[:, : len(slots)], NO_KEY)
        return read_keys(best_keys(keys, self.depth))
