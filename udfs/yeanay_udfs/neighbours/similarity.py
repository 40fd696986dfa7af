"""Exact similarities between one row and the rows of a block. A row is an item or a user.

The row's columns are walked in the other block, into one accumulator for each of that block's rows. Those are called
its rivals here. docs/similarity.md gives the formulas.
"""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.native.jit import helper, inline, prefetch
from yeanay_udfs.neighbours.matrix import Matrix
from yeanay_udfs.runtime.arrays import Array

MEASURES = ("cosine", "jaccard", "msd", "pearson")
_COSINE, _JACCARD, _MSD, _PEARSON = range(4)
ALL_RIVALS = -1
_COLUMNS_AHEAD = 6


class Settings(NamedTuple):
    measure: int  # a place in MEASURES
    is_binary: bool  # every value is 1, so counts are all that is needed
    min_support: int
    shrinkage: float


class Workspace(NamedTuple):
    """The accumulators of a block's rows. With x the row's values and y a rival's, sums are over common entries."""

    counts: Array
    products: Array  # the sum of x y
    moments: Array  # the sums of x, y, x x and y y
    scores: Array
    touched: Array  # the rivals that have a common entry

    @classmethod
    def for_rows(cls, size: int) -> "Workspace":
        return cls(
            counts=np.zeros(size, np.int32),
            products=np.zeros(size),
            moments=np.zeros((size, 4)),
            scores=np.zeros(size, np.float32),
            touched=np.empty(size + 1, np.uint32),
        )


@inline
def _similarity(
    measure: int,
    settings: Settings,
    count: float,
    xy: float,
    moments: tuple[float, float, float, float],
    norms: float,
    sizes: float,
) -> float:
    """From the sums over `count` common entries, the product of the two rows' norms and the sum of their sizes."""
    x, y, xx, yy = moments
    if measure == _COSINE:
        above, below = xy, norms
    elif measure == _JACCARD:
        above, below = (count + xy) / 2, sizes - count
    elif measure == _MSD:
        above, below = count, count + xx + yy - 2 * xy
    else:
        spread_x = count * xx - x * x
        spread_y = count * yy - y * y
        if spread_x <= 1e-12 * count * xx or spread_y <= 1e-12 * count * yy:
            return 0.0
        above, below = count * xy - x * y, np.sqrt(spread_x * spread_y)
    is_supported = count >= settings.min_support
    return above * count * is_supported / max(below * (count + settings.shrinkage), 1e-300)


@inline
def _score_all(
    measure: int, settings: Settings, own_norm: float, own_size: float, other: Matrix, work: Workspace
) -> None:
    """Score every rival of a binary matrix. For a constant measure the loop vectorises, and beats picking rivals."""
    for rival in range(len(work.counts)):
        count = float(work.counts[rival])
        work.counts[rival] = 0
        norms = own_norm * other.norms[rival]
        sizes = own_size + other.sizes[rival]
        work.scores[rival] = _similarity(measure, settings, count, count, (count, count, count, count), norms, sizes)


@inline
def _score_touched(
    size: int, settings: Settings, own_norm: float, own_size: float, other: Matrix, work: Workspace
) -> None:
    """Score the first `size` touched rivals, and reset their sums."""
    for rival in work.touched[:size]:
        count = xy = float(work.counts[rival])
        moments = (count, count, count, count)
        work.counts[rival] = 0
        if not settings.is_binary:
            xy = work.products[rival]
            work.products[rival] = 0
        if not settings.is_binary and settings.measure >= _MSD:
            sums = work.moments[rival]
            moments = (sums[0], sums[1], sums[2], sums[3])
            sums[0] = sums[1] = sums[2] = sums[3] = 0
        norms = own_norm * other.norms[rival]
        sizes = own_size + other.sizes[rival]
        work.scores[rival] = _similarity(settings.measure, settings, count, xy, moments, norms, sizes)


@inline
def _add_up(columns: Array, values: Array, other: Matrix, places: Array, work: Workspace, settings: Settings) -> int:
    """Add a row's entries to the accumulators. Returns how many common entries there were in all."""
    starts = other.column_indptr
    rivals = other.column_rows
    total = 0
    for entry, column in enumerate(columns):
        coming = places[columns[min(entry + _COLUMNS_AHEAD, len(columns) - 1)]]
        for line in range(4):
            prefetch(rivals.ctypes.data + np.uint64(4 * starts[coming]) + np.uint64(64 * line))
        place = places[column]
        if place < 0:
            continue
        first, last = np.uint64(starts[place]), np.uint64(starts[place + 1])
        total += starts[place + 1] - starts[place]
        if settings.is_binary:
            for position in range(first, last):
                work.counts[rivals[position]] += 1
            continue
        x = float(values[entry])
        for position in range(first, last):
            rival = rivals[position]
            y = float(other.column_values[position])
            work.counts[rival] += 1
            work.products[rival] += x * y
            if settings.measure >= _MSD:
                work.moments[rival, 0] += x
                work.moments[rival, 1] += y
                work.moments[rival, 2] += x * x
                work.moments[rival, 3] += y * y
    return total


@inline
def _list_touched(columns: Array, other: Matrix, places: Array, work: Workspace, common_entries: int) -> int:
    """List the rivals that have a common entry in `work.touched`, and return how many they are."""
    size = 0
    if 8 * common_entries > len(work.counts):
        for rival in range(len(work.counts)):
            work.touched[size] = rival
            size += work.counts[rival] > 0
        return size
    for column in columns:  # Few rivals were met, so walking again is cheaper than looking at them all.
        for position in range(other.column_indptr[max(places[column], 0)], other.column_indptr[places[column] + 1]):
            met = other.column_rows[position]
            if work.scores[met] == 0:
                work.scores[met] = 1
                work.touched[size] = met
                size += 1
    return size


@helper
def compare(own: Matrix, row: int, other: Matrix, places: Array, work: Workspace, settings: Settings) -> int:
    """Set `work.scores` to the row's similarity with each rival.

    `places` has each of the row's columns' place in the other block, or -1. Returns how many rivals are listed in
    `work.touched`, or ALL_RIVALS if none were listed because all were scored.
    """
    columns = own.columns[own.indptr[row] : own.indptr[row + 1]]
    common_entries = _add_up(columns, own.values[own.indptr[row] :], other, places, work, settings)
    is_dense = settings.is_binary and 16 * common_entries > len(work.counts)
    size = ALL_RIVALS
    if is_dense and settings.measure == _COSINE:
        _score_all(_COSINE, settings, own.norms[row], own.sizes[row], other, work)
    elif is_dense and settings.measure == _JACCARD:
        _score_all(_JACCARD, settings, own.norms[row], own.sizes[row], other, work)
    else:
        size = _list_touched(columns, other, places, work, common_entries)
        _score_touched(size, settings, own.norms[row], own.sizes[row], other, work)
    if row < len(work.scores) and other.numbers[row] == own.numbers[row]:
        work.scores[row] = 0  # A row is not its own neighbour.
    return size


@inline
def clear(work: Workspace, size: int) -> None:
    """Reset the scores after a `compare` that returned `size`."""
    if size == ALL_RIVALS:
        for rival in range(len(work.scores)):
            work.scores[rival] = 0
    for place in range(size):
        work.scores[work.touched[place]] = 0
