"""The best items of a batch of users, gathered from any number of parts of the catalogue.

A score and its item are one integer key, which orders them as `native.top_k` does: by score, and then by the lower
item. A user's keys pile up unsorted, and when there is no room left the better half stays. So adding a key takes no
longer in a long list.
"""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.pairs import Selection
from yeanay_udfs.native.jit import helper, inline, kernel
from yeanay_udfs.native.top_k import CHUNK, is_chunk_below
from yeanay_udfs.native.vectors import mark
from yeanay_udfs.runtime.arrays import Array

_LOW_BITS = 2**31 - 1
_EMPTY = -(2**63)


class Best(NamedTuple):
    items: Array  # [users, depth], descending; -1 past a user's size
    scores: Array
    sizes: Array


@inline
def _key(score: np.float32, item: int) -> int:
    bits = np.int64(np.float32(score).view(np.int32))
    ordered = bits if bits >= 0 else -(bits & _LOW_BITS)
    return int(ordered << 32) + (_LOW_BITS - item)


@inline
def _score(key: int) -> np.float32:
    magnitude = np.int32(abs(key >> 32)).view(np.float32)
    return magnitude if key >= 0 else -magnitude


@helper
def _keep_best(keys: Array, size: int, count: int) -> np.float32:
    """Quickselect: move the `count` highest keys to the front, and return the score of the last."""
    first, last = 0, size - 1
    while first < last:
        middle = (first + last) >> 1
        pivot = keys[middle]
        keys[middle] = keys[last]
        split = np.uint64(first)
        for place in range(np.uint64(first), np.uint64(last)):
            key = keys[place]
            keys[place] = keys[split]
            keys[split] = key
            split += np.uint64(key > pivot)
        keys[last] = keys[split]
        keys[split] = pivot
        pivot_place = int(np.int64(split))
        if pivot_place < count:
            first = pivot_place + 1
        if pivot_place >= count - 1:
            last = pivot_place - 1
    return _score(keys[count - 1])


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
                    keys[size] = _key(scores[column], items[column])
                    size += 1
                    if size == len(keys):
                        least = _keep_best(keys, size, depth)
                        size = depth
        if size > depth + depth // 4:  # A fresh threshold may spare the user further parts.
            least = _keep_best(keys, size, depth)
            size = depth
        sizes[position] = size
        thresholds[position] = least
        is_placed[position] = is_placed[position] or _has_opinion(scores)


class Candidates:
    """A user is known by their position in `rows`. An item is ruled out for the user whose stamp it bears."""

    def __init__(self, rows: Array, excluded: Selection, item_count: int, least: np.float32, depth: int) -> None:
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
        exclusions = (self.excluded.indptr, self.excluded.items, self.stamps)
        lists = (self._keys, self._sizes, self.thresholds, self.is_placed)
        _offer(scores, items, positions, self.rows, *exclusions, *lists)

    def best(self, is_served: Array) -> Best:
        """The sorted lists. A user who is not served, or whom the model could not place, gets an empty one."""
        sizes = self._sizes * (is_served & self.is_placed)
        slots = np.arange(sizes.max(initial=self.depth))
        ascending = np.sort(np.where(slots < sizes[:, None], self._keys[:, : len(slots)], _EMPTY))
        keys = ascending[:, : -self.depth - 1 : -1]
        is_listed = keys != _EMPTY
        ordered = (keys >> 32).astype(np.int32)
        scores = np.copysign(np.abs(ordered).view(np.float32), ordered, dtype=np.float32)
        items = np.where(is_listed, _LOW_BITS - keys.astype(np.int32), -1)
        return Best(items, np.where(is_listed, scores, np.float32(0)), sizes.clip(0, self.depth))
