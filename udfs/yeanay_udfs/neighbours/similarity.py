"""Exact similarities between rows, which are items or users, block against block.

A row is compared with one other block at a time, by walking that block's columns, into one accumulator for each of
the block's rows. No pair is ever stored unless it is among a row's best.
"""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.native.best import CHUNK, is_chunk_below
from yeanay_udfs.native.jit import helper, inline, kernel, prefetch
from yeanay_udfs.neighbours.matrix import Matrix
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, Array, Arrays, find_sorted
from yeanay_udfs.runtime.tasks import Blocks

MEASURES = ("cosine", "jaccard", "msd", "pearson")
_COSINE, _JACCARD, _MSD, _PEARSON = range(4)
_XY, _X, _Y, _XX, _YY = range(5)
_ALL, _AHEAD, _BISECTIONS = -1, 6, 14


class Settings(NamedTuple):
    measure: int
    is_binary: bool  # every value is 1, so counts are all that is needed
    min_support: int
    shrinkage: float


class Workspace(NamedTuple):
    counts: Array
    sums: Array
    scores: Array
    touched: Array

    @classmethod
    def for_rows(cls, size: int) -> "Workspace":
        return cls(
            np.zeros(size, np.int32), np.zeros((size, 5)), np.zeros(size, np.float32), np.empty(size + 1, np.uint32)
        )


@inline
def _score_of_sums(
    settings: Settings, count: float, xy: float, x: float, y: float, xx: float, yy: float, norms: float, sizes: float
) -> float:
    if settings.measure == _COSINE:
        score = xy / max(norms, 1e-300)
    elif settings.measure == _JACCARD:
        score = (count + xy) / 2 / max(sizes - count, 1.0)
    elif settings.measure == _MSD:
        score = count / max(count + xx + yy - 2 * xy, 1.0)
    else:
        spread_x, spread_y = count * xx - x * x, count * yy - y * y
        is_defined = spread_x > 1e-12 * count * xx and spread_y > 1e-12 * count * yy
        score = float((count * xy - x * y) / np.sqrt(spread_x * spread_y)) if is_defined else 0.0
    return (score * count / (count + settings.shrinkage) if settings.shrinkage else score) * (
        count >= settings.min_support
    )


@helper
def _score_counts(
    counts: Array, norms: Array, sizes: Array, own_norm: float, own_size: float, settings: Settings, scores: Array
) -> None:
    """Cosine or Jaccard of ones, for every row: in vector steps that beats picking out the rows that were met."""
    is_cosine, least, shrinkage = 1.0 * (settings.measure == _COSINE), settings.min_support, settings.shrinkage
    for rival in range(len(counts)):
        count, counts[rival] = float(counts[rival]), 0
        below = is_cosine * own_norm * norms[rival] + (1 - is_cosine) * (own_size + sizes[rival] - count)
        scores[rival] = count * count * (count >= least) / max(below * (count + shrinkage), 1.0)


@helper
def compare(own: Matrix, row: int, other: Matrix, places: Array, work: Workspace, settings: Settings) -> int:
    """Set `work.scores` for the other block's rows. Returns how many are listed in `work.touched`, or else _ALL."""
    counts, sums, scores, touched = work
    starts, rivals, rival_values = other.column_indptr, other.column_rows, other.column_values
    norms, sizes, own_norm, own_size = other.norms, other.sizes, own.norms[row], own.sizes[row]
    columns, values = own.columns[own.indptr[row] : own.indptr[row + 1]], own.values[own.indptr[row] :]
    is_binary, steps = settings.is_binary, 0
    for entry, column in enumerate(columns):
        ahead = rivals.ctypes.data + np.uint64(4 * starts[places[columns[min(entry + _AHEAD, len(columns) - 1)]]])
        for line in range(4):
            prefetch(ahead + np.uint64(64 * line))
        place = places[column]
        if place < 0:
            continue
        first, last = np.uint64(starts[place]), np.uint64(starts[place + 1])
        steps += starts[place + 1] - starts[place]
        for position in range(first, last):
            counts[rivals[position]] += 1
        if not is_binary:
            x = float(values[entry])
            for position in range(first, last):
                rival, y = rivals[position], float(rival_values[position])
                sums[rival, _XY] += x * y
                sums[rival, _X] += x
                sums[rival, _Y] += y
                sums[rival, _XX] += x * x
                sums[rival, _YY] += y * y
    size = 0
    if is_binary and settings.measure <= _JACCARD and 16 * steps > len(counts):
        size = _ALL
        _score_counts(counts, norms, sizes, own_norm, own_size, settings, scores)
    elif 8 * steps > len(counts):
        for rival in range(len(counts)):
            touched[size] = rival
            size += counts[rival] > 0
    else:  # Few rows were met, so walking again is cheaper than looking at them all.
        for column in columns:
            for position in range(starts[max(places[column], 0)], starts[places[column] + 1]):
                if scores[rivals[position]] == 0:
                    scores[rivals[position]], touched[size] = 1, rivals[position]
                    size += 1
    for at in range(size):
        rival = touched[at]
        count = xy = x = y = xx = yy = float(counts[rival])
        counts[rival] = 0
        if not is_binary:
            xy, x, y, xx, yy = sums[rival, _XY], sums[rival, _X], sums[rival, _Y], sums[rival, _XX], sums[rival, _YY]
            sums[rival, _XY] = sums[rival, _X] = sums[rival, _Y] = sums[rival, _XX] = sums[rival, _YY] = 0
        scores[rival] = _score_of_sums(
            settings, count, xy, x, y, xx, yy, own_norm * norms[rival], own_size + sizes[rival]
        )
    if row < len(scores) and other.numbers[row] == own.numbers[row]:
        scores[row] = 0
    return size


@inline
def clear(scores: Array, touched: Array, size: int) -> None:
    for rival in range(len(scores) if size == _ALL else 0):
        scores[rival] = 0
    for at in range(size):
        scores[touched[at]] = 0


@inline
def offer(scores: Array, keys: Array, carried: Array, row: int, score: np.float32, key: int, value: float) -> None:
    """Put an entry into a row's descending list if it beats the last. Empty places have score 0."""
    place = scores.shape[1]
    while place and (
        scores[row, place - 1] < score or (scores[row, place - 1] == score and keys[row, place - 1] > key)
    ):
        place -= 1
        if place + 1 < scores.shape[1]:
            scores[row, place + 1], keys[row, place + 1] = scores[row, place], keys[row, place]
            carried[row, place + 1] = carried[row, place]
    if place < scores.shape[1]:
        scores[row, place], keys[row, place], carried[row, place] = score, key, value


@inline
def _raise_threshold(found: Array, is_allowed: Array, low: np.float32, k: int) -> np.float32:
    """A score that few more than k of these reach, by bisection: a count costs less than an offer that is outbid."""
    trial, high = low, np.float32(1)
    for _ in range(_BISECTIONS):
        reaching = np.int32(0)
        for rival in range(len(found)):
            reaching = np.int32(reaching + ((found[rival] >= trial) & is_allowed[rival]))
        if reaching < k:
            high = trial
        else:
            low = trial
        if high == low or k <= reaching <= k + k // 2:
            break
        trial = (low + high) / np.float32(2)
    return low


@kernel
def _add_neighbours(
    own: Matrix, other: Matrix, places: Array, is_allowed: Array, work: Workspace, settings: Settings, scores: Array,
    keys: Array, neighbours: Array,
) -> None:  # fmt: skip
    found, touched, rival_keys, rival_numbers = work.scores, work.touched, other.keys, other.numbers
    for row in range(len(scores)):
        threshold = max(scores[row, -1], ABOVE_ZERO)
        size = compare(own, row, other, places, work, settings)
        end = size
        if size == _ALL:
            end, threshold = len(found), _raise_threshold(found, is_allowed, threshold, scores.shape[1])
        for start in range(0, end, CHUNK):
            if size == _ALL and is_chunk_below(found, start, threshold):
                continue
            for at in range(start, min(start + CHUNK, end)):
                rival = np.uint64(at if size == _ALL else touched[at])
                if found[rival] >= threshold and is_allowed[rival]:
                    offer(scores, keys, neighbours, row, found[rival], rival_keys[rival], rival_numbers[rival])
                    threshold = max(scores[row, -1], threshold)
        clear(found, touched, size)


def nearest(block: int, arrays: Arrays, *, matrix: Blocks, settings: Settings, k: int, blocked: Array | None) -> Arrays:
    """Each row's k most similar others, with a similarity above 0; -1 fills the rest."""
    own = Matrix.of(arrays)
    shape = (len(own.numbers), k)
    scores, keys, neighbours = np.zeros(shape, np.float32), np.zeros(shape, np.int64), np.full(shape, -1, np.int32)
    for other in map(Matrix.of, matrix.each()):
        is_allowed = np.ones(len(other.numbers), bool) if blocked is None else ~blocked[other.numbers]
        work = Workspace.for_rows(len(other.numbers))
        _add_neighbours(
            own, other, find_sorted(other.used, own.used), is_allowed, work, settings, scores, keys, neighbours
        )
    return {"neighbours": neighbours, "similarities": scores}
