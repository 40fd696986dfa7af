"""A score and its item as one integer key, which orders them as `top_k` does: by score, and then by the lower item."""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.native.jit import helper, inline
from yeanay_udfs.runtime.arrays import Array

NO_KEY = -(2**63)
_LOW_BITS = 2**31 - 1


class Best(NamedTuple):
    items: Array  # [rows, depth], descending; -1 past a row's size
    scores: Array
    sizes: Array


@inline
def make_key(score: np.float32, item: int) -> int:
    bits = np.int64(np.float32(score).view(np.int32))
    ordered = bits if bits >= 0 else -(bits & _LOW_BITS)
    return int(ordered << 32) + (_LOW_BITS - item)


@inline
def _score(key: int) -> np.float32:
    magnitude = np.int32(abs(key >> 32)).view(np.float32)
    return magnitude if key >= 0 else -magnitude


@helper
def keep_best(keys: Array, size: int, count: int) -> np.float32:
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


def best_keys(keys: Array, depth: int) -> Array:
    """Each row's highest keys, descending."""
    return np.sort(keys)[:, : -depth - 1 : -1]


def read_keys(keys: Array) -> Best:
    """Turn descending rows of keys back into items and scores."""
    is_listed = keys != NO_KEY
    ordered = (keys >> 32).astype(np.int32)
    scores = np.copysign(np.abs(ordered).view(np.float32), ordered, dtype=np.float32)
    items = np.where(is_listed, _LOW_BITS - keys.astype(np.int32), -1)
    return Best(items, np.where(is_listed, scores, np.float32(0)), is_listed.sum(axis=1))
