"""Top-k selection. Everywhere the higher score wins, and of equal scores the lower key.

`insert` keeps a short list sorted, and everything that selects a few entries is built on it. Where lists are long and
most entries are later outbid, `keys` collects first and sorts at the end.
"""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.native.jit import helper, inline
from yeanay_udfs.runtime.arrays import Array

CHUNK = 64


class TopLists(NamedTuple):
    """A descending list of positive scores for each row. An empty place has the score 0."""

    scores: Array
    keys: Array
    values: Array  # what each entry carries, such as a neighbour's number or its vote


def empty_lists(rows: int, k: int, no_value: np.generic) -> TopLists:
    return TopLists(np.zeros((rows, k), np.float32), np.zeros((rows, k), np.int64), np.full((rows, k), no_value))


@inline
def insert(scores: Array, keys: Array, size: int, score: np.float32, key: int) -> int:
    """Insert an entry into a descending list of `size` entries. Returns its place, or the length if it missed."""
    place = size
    while place and (scores[place - 1] < score or (scores[place - 1] == score and keys[place - 1] > key)):
        if place < len(scores):
            scores[place] = scores[place - 1]
            keys[place] = keys[place - 1]
        place -= 1
    if place < len(scores):
        scores[place] = score
        keys[place] = key
    return place


@inline
def offer(lists: TopLists, row: int, score: np.float32, key: int, value: float) -> None:
    """Insert an entry with its value into a row's list, if it beats the last."""
    values = lists.values[row]
    place = insert(lists.scores[row], lists.keys[row], len(values), score, key)
    for later in range(len(values) - 1, place, -1):
        values[np.uint64(later)] = values[np.uint64(later - 1)]
    if place < len(values):
        values[place] = value


@inline
def is_chunk_below(scores: Array, start: int, threshold: np.float32) -> bool:
    """Whether the CHUNK scores from `start` all miss the threshold. Most do, which a few vector compares show."""
    if start + CHUNK > len(scores):
        return False
    reaches = False
    for offset in range(CHUNK):
        reaches |= scores[np.uint64(start + offset)] >= threshold
    return not reaches


@helper
def select_best(scores: Array, least: np.float32, best_places: Array, best_scores: Array) -> int:
    """Write the places and the values of the highest scores that reach `least`. Returns how many there are."""
    size = 0
    for start in range(0, len(scores), CHUNK):
        if is_chunk_below(scores, start, least):
            continue
        for place in range(start, min(start + CHUNK, len(scores))):
            if scores[place] >= least:
                insert(best_scores, best_places, size, scores[place], place)
                size = min(size + 1, len(best_places))
                if size == len(best_places):
                    least = np.nextafter(best_scores[size - 1], np.float32(np.inf))
    return size
