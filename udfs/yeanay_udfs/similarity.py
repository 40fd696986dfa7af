"""Exact similarities between rows, which are items or users, block against block.

A row is compared with one other block at a time, by walking that block's columns, into one accumulator for each of
the block's rows. No pair is ever stored unless it is among a row's best.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from yeanay_udfs.arrays import Array, Arrays
from yeanay_udfs.by_item import by_owner
from yeanay_udfs.feedback import pair_users, pair_values
from yeanay_udfs.jit import inline, kernel, prefetch
from yeanay_udfs.tasks import Blocks, addressed
from yeanay_udfs.topk import CHUNK, is_chunk_below, select_best

MEASURES = ("cosine", "jaccard", "msd", "pearson")
_COSINE, _JACCARD, _MSD, _PEARSON = range(4)
_XY, _X, _Y, _XX, _YY = range(5)
_ALL, _AHEAD = -1, 6
_SMALLEST = np.float32(1e-30)


class Settings(NamedTuple):
    measure: int
    is_binary: bool  # every value is 1, so counts are all that is needed
    min_support: int
    shrinkage: float


class Matrix(NamedTuple):
    """A block's rows, by row and by column. Columns are numbered by their place in `used`."""

    keys: Array  # of the rows; the lower wins a tie, however rows are partitioned
    numbers: Array  # of the rows, over all blocks
    norms: Array
    sizes: Array
    means: Array
    used: Array
    indptr: Array
    columns: Array
    values: Array
    column_indptr: Array
    column_rows: Array
    column_values: Array

    @classmethod
    def of(cls, arrays: Arrays) -> "Matrix":
        return cls(*(arrays[name] for name in cls._fields))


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


@kernel
def _group(keys: Array, size: int, first: Array, second: Array) -> tuple[Array, Array, Array]:
    """A stable counting sort of two arrays by key."""
    indptr = np.zeros(size + 1, np.int64)
    for key in keys:
        indptr[key + 1] += 1
    indptr = np.cumsum(indptr)
    cursor, sorted_first, sorted_second = indptr.copy(), np.empty_like(first), np.empty_like(second)
    for position, key in enumerate(keys):
        sorted_first[cursor[key]], sorted_second[cursor[key]] = first[position], second[position]
        cursor[key] += 1
    return indptr, sorted_first, sorted_second


def make_matrix(rows: Array, columns: Array, values: Array, numbers: Array, keys: Array) -> Arrays:
    is_used = np.bincount(columns) > 0
    compact = (np.cumsum(is_used) - 1).astype(np.uint32)[columns]
    rows, values, size = rows.astype(np.uint32), values.astype(np.float32), len(numbers)
    sizes = np.bincount(rows, minlength=size)
    return Matrix(
        keys.astype(np.int64),
        numbers.astype(np.int32),
        np.sqrt(np.bincount(rows, np.square(values, dtype=np.float64), size)),
        sizes.astype(np.float64),
        np.bincount(rows, values, size) / np.maximum(sizes, 1),
        np.flatnonzero(is_used),
        *_group(rows, size, compact, values),
        *_group(compact, int(is_used.sum()), rows, values),
    )._asdict()


def user_matrix(block: int, pairs: Arrays, *, kind: str, offsets: dict[int, int]) -> Arrays:
    own = pair_values(pairs, kind)
    numbers = offsets[block] + np.arange(len(own["indptr"]) - 1)
    return make_matrix(pair_users(own), own["items"], own["values"], numbers, pairs["user_hash"].view(np.int64))


def send_to_items(block: int, pairs: Arrays, *, kind: str, offsets: dict[int, int], item_blocks: int) -> Arrays:
    own = pair_values(pairs, kind)
    users, messages = pair_users(own) + np.int32(offsets[block]), dict[str, Array]()
    for owner, at in enumerate(by_owner(own["items"], item_blocks)):
        messages |= addressed(owner, rows=own["items"][at] // item_blocks, columns=users[at], values=own["values"][at])
    return messages


def item_matrix(block: int, inbox: Arrays, *, item_count: int, item_blocks: int) -> Arrays:
    numbers = np.arange(block, item_count, item_blocks)
    rows, columns, values = (np.concatenate(inbox[name]) for name in ("rows", "columns", "values"))
    return make_matrix(rows, columns, values, numbers, numbers)


def places_in(columns: Array, other: Matrix) -> Array:
    """Each column's place in the other block, or -1."""
    places = np.searchsorted(other.used, columns)
    return np.where(np.append(other.used, -1)[places] == columns, places, -1)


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


@kernel
def _score_counts(
    counts: Array, norms: Array, sizes: Array, own_norm: float, own_size: float, settings: Settings, scores: Array
) -> None:
    """Cosine or Jaccard of ones, for every row: in vector steps that beats picking out the rows that were met."""
    is_cosine, least, shrinkage = 1.0 * (settings.measure == _COSINE), settings.min_support, settings.shrinkage
    for rival in range(len(counts)):
        count, counts[rival] = float(counts[rival]), 0
        below = is_cosine * own_norm * norms[rival] + (1 - is_cosine) * (own_size + sizes[rival] - count)
        scores[rival] = count * count * (count >= least) / max(below * (count + shrinkage), 1.0)


@kernel
def _compare(own: Matrix, row: int, other: Matrix, places: Array, work: Workspace, settings: Settings) -> int:
    """Set `work.scores` for the other block's rows. Returns how many are listed in `work.touched`, or else _ALL."""
    # Taken out of the tuples once: each use of a field in a loop would count references.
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
def _clear(scores: Array, touched: Array, size: int) -> None:
    for rival in range(len(scores) if size == _ALL else 0):
        scores[rival] = 0
    for at in range(size):
        scores[touched[at]] = 0


@inline
def _offer(scores: Array, keys: Array, carried: Array, row: int, score: np.float32, key: int, value: float) -> None:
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


@kernel
def _add_neighbours(
    own: Matrix, other: Matrix, places: Array, is_allowed: Array, work: Workspace, settings: Settings, scores: Array,
    keys: Array, neighbours: Array,
) -> None:  # fmt: skip
    found, touched, rival_keys, rival_numbers = work.scores, work.touched, other.keys, other.numbers
    for row in range(len(scores)):
        threshold = max(scores[row, -1], _SMALLEST)
        size = _compare(own, row, other, places, work, settings)
        end = len(found) if size == _ALL else size
        for start in range(0, end, CHUNK):
            if size == _ALL and is_chunk_below(found, start, threshold):
                continue
            for at in range(start, min(start + CHUNK, end)):
                rival = np.uint64(at if size == _ALL else touched[at])
                if found[rival] >= threshold and is_allowed[rival]:
                    _offer(scores, keys, neighbours, row, found[rival], rival_keys[rival], rival_numbers[rival])
                    threshold = max(scores[row, -1], _SMALLEST)
        _clear(found, touched, size)


def nearest(block: int, arrays: Arrays, *, matrix: Blocks, settings: Settings, k: int, blocked: Array | None) -> Arrays:
    """Each row's k most similar others, with a similarity above 0; -1 fills the rest."""
    own = Matrix.of(arrays)
    shape = (len(own.numbers), k)
    scores, keys, neighbours = np.zeros(shape, np.float32), np.zeros(shape, np.int64), np.full(shape, -1, np.int32)
    for other in map(Matrix.of, matrix.each()):
        is_allowed = np.ones(len(other.numbers), bool) if blocked is None else ~blocked[other.numbers]
        work = Workspace.for_rows(len(other.numbers))
        _add_neighbours(own, other, places_in(own.used, other), is_allowed, work, settings, scores, keys, neighbours)
    return {"neighbours": neighbours, "similarities": scores}


@kernel
def _add_voters(
    own: Matrix, other: Matrix, places: Array, votes: Matrix, rows: Array, vote_places: Array, is_centred: bool,
    work: Workspace, settings: Settings, scores: Array, keys: Array, values: Array,
) -> None:  # fmt: skip
    """The queries are sorted by row, so that each row is compared once."""
    starts, voters, values_voted, means = votes.column_indptr, votes.column_rows, votes.column_values, votes.means
    found, voter_keys, size = work.scores, other.keys, 0
    for query, row in enumerate(rows):
        if query == 0 or row != rows[query - 1]:
            _clear(found, work.touched, size)
            size = _compare(own, row, other, places, work, settings)
        place = vote_places[query]
        for position in range(starts[max(place, 0)], starts[place + 1]):
            voter = voters[position]
            if found[voter] >= max(scores[query, -1], _SMALLEST):
                vote = values_voted[position] - is_centred * means[voter]
                _offer(scores, keys, values, query, found[voter], voter_keys[voter], vote)


class Voting(NamedTuple):
    matrix: Blocks  # what similarity is measured on
    votes: Blocks  # the same rows, with the values to predict
    settings: Settings
    k: int
    is_centred: bool


def vote(block: int, rows: Array, columns: Array, voting: Voting) -> Array:
    """For each (row, column), the weighted mean vote of the row's k nearest among those who have the column; or NaN."""
    own, predictions = Matrix.of(voting.matrix.read(block)), np.full(len(rows), np.nan, np.float32)
    means = voting.votes.read(block, "means")["means"] * voting.is_centred
    order = np.argsort(rows, kind="stable")
    order = order[(rows[order] >= 0) & (columns[order] >= 0)]
    for chunk in np.array_split(order, 1 + len(order) * voting.k // 2**24):
        shape, own_rows = (len(chunk), voting.k), rows[chunk].astype(np.int64)
        scores, keys, values = np.zeros(shape, np.float32), np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        for other, votes in zip(map(Matrix.of, voting.matrix.each()), map(Matrix.of, voting.votes.each()), strict=True):
            _add_voters(
                own, other, places_in(own.used, other), votes, own_rows, places_in(columns[chunk], votes),
                voting.is_centred, Workspace.for_rows(len(other.numbers)), voting.settings, scores, keys, values,
            )  # fmt: skip
        with np.errstate(invalid="ignore"):
            predictions[chunk] = means[own_rows] + (scores * values).sum(axis=1) / scores.sum(axis=1)
    return predictions


def vote_by_users(block: int, queries: Arrays, *, voting: Voting) -> Arrays:
    return {"prediction": vote(block, queries["users"], queries["items"], voting)}


def ask_items(block: int, queries: Arrays, *, offsets: dict[int, int], item_blocks: int) -> Arrays:
    users, messages = np.where(queries["users"] < 0, -1, queries["users"] + offsets[block]), dict[str, Array]()
    for owner, at in enumerate(by_owner(queries["items"], item_blocks)):
        messages |= addressed(owner, rows=queries["items"][at] // item_blocks, columns=users[at], at=at)
    return messages


def vote_by_items(block: int, inbox: Arrays, *, voting: Voting, askers: tuple[int, ...]) -> Arrays:
    predictions = vote(block, np.concatenate(inbox["rows"]), np.concatenate(inbox["columns"]), voting)
    answers, messages = np.split(predictions, np.cumsum([len(at) for at in inbox["at"]])[:-1]), dict[str, Array]()
    for asker, at, answer in zip(askers, inbox["at"], answers, strict=True):
        messages |= addressed(asker, at=at, answer=answer)
    return messages


def collect_answers(block: int, queries: Arrays, inbox: Arrays) -> Arrays:
    predictions = np.empty(len(queries["items"]), np.float32)
    predictions[np.concatenate(inbox["at"])] = np.concatenate(inbox["answer"])
    return {"prediction": predictions}


@kernel
def _select_rows(scores: Array, neighbours: Array, similarities: Array) -> None:
    for row in range(len(scores)):
        select_best(scores[row], 0.0, neighbours[row], similarities[row])


def nearest_vectors(block: int, _: Arrays, items: Arrays, *, item_blocks: int, k: int) -> Arrays:
    """As `nearest`, by the cosine of dense vectors. A zero vector is near nothing."""
    unit = items["vectors"] / np.maximum(np.linalg.norm(items["vectors"], axis=1, keepdims=True), 1e-30)
    rivals, own = (unit * ~items["blocked"][:, None]).T, np.arange(block, len(unit), item_blocks)
    neighbours, similarities = np.full((len(own), k), -1, np.int32), np.zeros((len(own), k), np.float32)
    for start in range(0, len(own), 128):
        rows = slice(start, start + 128)
        scores = unit[own[rows]] @ rivals
        scores[np.arange(len(scores)), own[rows]] = 0
        _select_rows(scores, neighbours[rows], similarities[rows])
    return {"neighbours": neighbours, "similarities": similarities}


def similar_rows(block: int, found: Arrays, catalogue: Arrays, *, item_blocks: int) -> Iterator[pa.Table]:
    rows, slots = np.nonzero(found["neighbours"] >= 0)
    ids = catalogue["item_ids"].cast(pa.string())
    yield pa.table(
        {
            "item_id": ids.take(rows * item_blocks + block),
            "rank": (slots + 1).astype(np.int32),
            "similar_item_id": ids.take(found["neighbours"][rows, slots]),
            "score": np.minimum(found["similarities"][rows, slots], 1),
        }
    )
