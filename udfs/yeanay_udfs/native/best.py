"""Keeps the highest of many scores in a short descending list."""

import numpy as np

from yeanay_udfs.native.jit import helper, inline
from yeanay_udfs.runtime.arrays import Array

CHUNK = 64


@inline
def insert_best(best_items: Array, best_scores: Array, size: int, item: int, score: np.float32) -> int:
    """Put an item that beats a full list's last into a descending list, after its equals. Returns the new size."""
    place = min(size, len(best_items) - 1)
    while place > 0 and best_scores[place - 1] < score:
        best_items[place], best_scores[place] = best_items[place - 1], best_scores[place - 1]
        place -= 1
    best_items[place], best_scores[place] = item, score
    return min(size + 1, len(best_items))


@inline
def is_chunk_below(scores: Array, start: int, threshold: np.float32) -> bool:
    """Most chunks hold nothing as good as a list's last entry, which a few vector compares show."""
    if start + CHUNK > len(scores):
        return False
    reaches = False
    for offset in range(CHUNK):
        reaches |= scores[np.uint64(start + offset)] >= threshold
    return not reaches


@helper
def select_best(scores: Array, least: np.float32, best_items: Array, best_scores: Array) -> int:
    """Write the places of the highest scores of at least `least`, equal ones in order, and return how many."""
    size = 0
    for start in range(0, len(scores), CHUNK):
        if is_chunk_below(scores, start, least):
            continue
        for item in range(start, min(start + CHUNK, len(scores))):
            if scores[item] >= least:
                size = insert_best(best_items, best_scores, size, item, scores[item])
                if size == len(best_items):
                    least = np.nextafter(best_scores[size - 1], np.float32(np.inf))
    return size
