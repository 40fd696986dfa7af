"""Each row's nearest neighbours, by a sparse measure or by the cosine of dense vectors. No other pair is stored."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.native.jit import helper, inline, kernel
from yeanay_udfs.native.top_k import CHUNK, TopLists, empty_lists, is_chunk_below, offer, select_best
from yeanay_udfs.neighbours.matrix import Matrix
from yeanay_udfs.neighbours.similarity import ALL_RIVALS, Settings, Workspace, clear, compare
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, Array, Csr, find_sorted, row_of_each, slices, unit_rows
from yeanay_udfs.runtime.blocks import Blocks

_BISECTIONS = 14
_DENSE_ROWS = 128


class Neighbours(NamedTuple):
    """[rows, k], the most similar first. Only a similarity above 0 makes a neighbour; -1 and 0 fill the rest."""

    numbers: Array
    similarities: Array


@inline
def _raise_threshold(scores: Array, is_allowed: Array, low: np.float32, k: int) -> np.float32:
    """A score that few more than k of these reach, by bisection: a count costs less than an offer that is outbid."""
    trial = low
    high = np.float32(1)
    for _ in range(_BISECTIONS):
        reaching = np.int32(0)
        for rival in range(len(scores)):
            reaching = np.int32(reaching + ((scores[rival] >= trial) & is_allowed[rival]))
        if reaching < k:
            high = trial
        else:
            low = trial
        if high == low or k <= reaching <= k + k // 2:
            break
        trial = (low + high) / np.float32(2)
    return low


@helper
def _offer_rivals(best: TopLists, row: int, other: Matrix, is_allowed: Array, work: Workspace, size: int) -> None:
    """Offer a row the rivals that `compare` has just scored."""
    scores = work.scores
    threshold = max(best.scores[row, -1], ABOVE_ZERO)
    end = size
    if size == ALL_RIVALS:
        end = len(scores)
        threshold = _raise_threshold(scores, is_allowed, threshold, best.scores.shape[1])
    for start in range(0, end, CHUNK):
        if size == ALL_RIVALS and is_chunk_below(scores, start, threshold):
            continue
        for place in range(start, min(start + CHUNK, end)):
            rival = np.uint64(place if size == ALL_RIVALS else work.touched[place])
            if scores[rival] >= threshold and is_allowed[rival]:
                offer(best, row, scores[rival], other.keys[rival], other.numbers[rival])
                threshold = max(best.scores[row, -1], threshold)


@kernel
def _add_neighbours(
    own: Matrix, other: Matrix, places: Array, is_allowed: Array, work: Workspace, settings: Settings, best: TopLists
) -> None:
    for row in range(len(own.numbers)):
        size = compare(own, row, other, places, work, settings)
        _offer_rivals(best, row, other, is_allowed, work, size)
        clear(work, size)


def nearest(own: Matrix, *, matrix: Blocks[Matrix], settings: Settings, k: int, blocked: Array | None) -> Neighbours:
    """The k nearest of each row of a block, among all the rows of the matrix that are not blocked."""
    best = empty_lists(len(own.numbers), k, np.int32(-1))
    for other in matrix.each():
        is_allowed = np.ones(len(other.numbers), bool) if blocked is None else ~blocked[other.numbers]
        work = Workspace.for_rows(len(other.numbers))
        _add_neighbours(own, other, find_sorted(other.used, own.used), is_allowed, work, settings, best)
    return Neighbours(best.values, best.scores)


@kernel
def _select_rows(scores: Array, numbers: Array, similarities: Array) -> None:
    for row in range(len(scores)):
        select_best(scores[row], ABOVE_ZERO, numbers[row], similarities[row])


def best_by_vectors(queries: Array, vectors: Array, is_open: Array, closed: Csr, k: int) -> Neighbours:
    """For each query, the k open vectors with the highest product, without those in its row of `closed`."""
    found = Neighbours(np.full((len(queries), k), -1, np.int32), np.zeros((len(queries), k), np.float32))
    numbers = np.flatnonzero(is_open)
    rivals = vectors[numbers].T
    closed_rows = row_of_each(closed.indptr)
    closed_columns = find_sorted(numbers, closed.columns)
    for rows in slices(len(queries), _DENSE_ROWS):
        scores = queries[rows] @ rivals
        own = np.arange(*np.searchsorted(closed_rows, [rows.start, rows.stop]))
        own = own[closed_columns[own] >= 0]
        scores[closed_rows[own] - rows.start, closed_columns[own]] = 0
        _select_rows(scores, found.numbers[rows], found.similarities[rows])
    return found._replace(numbers=np.append(numbers, -1).astype(np.int32)[found.numbers])


def nearest_vectors(block: int, vectors: Array, catalogue: Catalogue, *, item_blocks: int, k: int) -> Neighbours:
    """The k nearest of each item of a block, by cosine. A zero vector is near nothing."""
    unit = unit_rows(vectors)
    own = np.arange(block, len(unit), item_blocks)
    return best_by_vectors(unit[own], unit, ~catalogue.blocked[: len(unit)], Csr.one_each(own), k)


def similar_rows(block: int, found: Neighbours, catalogue: Catalogue, *, item_blocks: int) -> Iterator[pa.Table]:
    """An item block's rows of the `similar_items` table."""
    rows, slots = np.nonzero(found.numbers >= 0)
    ids = catalogue.item_ids.cast(pa.string())
    yield pa.table(
        {
            "item_id": ids.take(rows * item_blocks + block),
            "rank": (slots + 1).astype(np.int32),
            "similar_item_id": ids.take(found.numbers[rows, slots]),
            "score": np.minimum(found.similarities[rows, slots], 1),
        }
    )
