"""The best items of a batch of users, gathered from any number of parts of the catalogue.

A score and its item are one integer key, which orders them by score and then by the lower item. A user's keys pile up
unsorted, and when there is no room left the better half stays. So adding a key takes no longer in a long list.
"""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.native.best import CHUNK, is_chunk_below
from yeanay_udfs.native.jit import helper, inline, kernel
from yeanay_udfs.native.vectors import mark
from yeanay_udfs.runtime.arrays import Array, Arrays

_LOW = 2**31 - 1
_EMPTY = -(2**63)


class Best(NamedTuple):
    items: Array  # [users, depth], descending; -1 past a user's size
    scores: Array
    sizes: Array


@inline
def _key(score: np.float32, item: int) -> int:
    bits = np.int64(np.float32(score).view(np.int32))
    return int((bits if bits >= 0 else -(bits & _LOW)) << 32) + (_LOW - item)


@inline
def _score(key: int) -> np.float32:
    size = np.int32(abs(key >> 32)).view(np.float32)
    return size if key >= 0 else -size


@helper
def _keep_best(keys: Array, size: int, count: int) -> np.float32:
    """Quickselect: move the `count` highest keys to the front, and return the score of the last."""
    first, last = 0, size - 1
    while first < last:
        middle, split = (first + last) >> 1, np.uint64(first)
        pivot, keys[middle] = keys[middle], keys[last]
        for at in range(np.uint64(first), np.uint64(last)):
            key, keys[at] = keys[at], keys[split]
            keys[split] = key
            split += np.uint64(key > pivot)
        keys[last] = keys[split]
        keys[split], place = pivot, int(np.int64(split))
        first, last = place + 1 if place < count else first, place - 1 if place >= count - 1 else last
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
    all_scores: Array, items: Array, positions: Array, rows: Array, indptr: Array, excluded: Array, stamps: Array,
    depth: int, all_keys: Array, sizes: Array, thresholds: Array, is_placed: Array,
) -> None:  # fmt: skip
    for line in range(len(positions)):
        position, scores = positions[line], all_scores[line]
        user, keys, size, least = rows[position], all_keys[position], sizes[position], thresholds[position]
        mark(stamps, excluded, indptr[user], indptr[user + 1], user)
        for start in range(0, len(scores), CHUNK):
            if is_chunk_below(scores, start, least):
                continue
            for at in range(np.uint64(start), np.uint64(min(start + CHUNK, len(scores)))):
                if scores[at] >= least and stamps[items[at]] != user:
                    keys[size] = _key(scores[at], items[at])
                    size += 1
                    if size == len(keys):
                        size, least = depth, _keep_best(keys, size, depth)
        if size > depth + depth // 4:  # A fresh threshold may spare the user further parts.
            size, least = depth, _keep_best(keys, size, depth)
        sizes[position], thresholds[position] = size, least
        is_placed[position] = is_placed[position] or _has_opinion(scores)


@kernel
def rule_out(scores: Array, rows: Array, indptr: Array, excluded: Array) -> None:
    for line in range(len(rows)):
        mark(scores[line], excluded, indptr[rows[line]], indptr[rows[line] + 1], -np.inf)


class Candidates:
    """A user is known by their position in `rows`. An item is ruled out for the user whose stamp it bears."""

    def __init__(self, rows: Array, excluded: Arrays, item_count: int, least: np.float32, depth: int) -> None:
        self.rows, self.depth = rows, depth
        self.indptr, self.excluded, self.stamps = excluded["indptr"], excluded["items"], np.full(item_count, -1, "i")
        self.keys, self.sizes = np.empty((len(rows), 2 * depth), np.int64), np.zeros(len(rows), np.int64)
        self.thresholds = np.full(len(rows), least)  # No lower score can enter the user's list.
        self.is_placed = np.zeros(len(rows), bool)

    def offer(self, scores: Array, items: Array, positions: Array) -> None:
        """scores[line, column] is that of the user at positions[line] for items[column]."""
        lists = self.depth, self.keys, self.sizes, self.thresholds, self.is_placed
        _offer(scores, items, positions, self.rows, self.indptr, self.excluded, self.stamps, *lists)

    def best(self, is_served: Array) -> Best:
        sizes = self.sizes * (is_served & self.is_placed)
        slots = np.arange(sizes.max(initial=self.depth))
        keys = np.sort(np.where(slots < sizes[:, None], self.keys[:, : len(slots)], _EMPTY))[:, : -self.depth - 1 : -1]
        is_listed, high = keys != _EMPTY, (keys >> 32).astype(np.int32)
        scores = np.where(is_listed, np.copysign(np.abs(high).view(np.float32), high, dtype=np.float32), np.float32(0))
        return Best(np.where(is_listed, _LOW - keys.astype(np.int32), -1), scores, sizes.clip(0, self.depth))
