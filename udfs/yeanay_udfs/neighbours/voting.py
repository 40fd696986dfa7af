"""Predicts a pair's value from the votes of the nearest users or items."""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.native.jit import kernel
from yeanay_udfs.neighbours.matrix import Matrix
from yeanay_udfs.neighbours.similarity import Settings, Workspace, clear, compare, offer
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, Array, Arrays, find_sorted, starts_of
from yeanay_udfs.runtime.tasks import Blocks, addressed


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
            clear(found, work.touched, size)
            size = compare(own, row, other, places, work, settings)
        place = vote_places[query]
        for position in range(starts[max(place, 0)], starts[place + 1]):
            voter = voters[position]
            if found[voter] >= max(scores[query, -1], ABOVE_ZERO):
                vote = values_voted[position] - is_centred * means[voter]
                offer(scores, keys, values, query, found[voter], voter_keys[voter], vote)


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
                own, other, find_sorted(other.used, own.used), votes, own_rows, find_sorted(votes.used, columns[chunk]),
                voting.is_centred, Workspace.for_rows(len(other.numbers)), voting.settings, scores, keys, values,
            )  # fmt: skip
        with np.errstate(invalid="ignore"):
            predictions[chunk] = means[own_rows] + (scores * values).sum(axis=1) / scores.sum(axis=1)
    return predictions


def vote_by_users(block: int, queries: Arrays, *, voting: Voting) -> Arrays:
    return {"prediction": vote(block, queries["users"], queries["items"], voting)}


def ask_items(block: int, queries: Arrays, *, offsets: dict[int, int], item_blocks: int) -> Arrays:
    users, messages = np.where(queries["users"] < 0, -1, queries["users"] + offsets[block]), dict[str, Array]()
    owners = (queries["items"] % item_blocks).astype(np.min_scalar_type(item_blocks))  # Short numbers sort by radix.
    for owner, at in enumerate(np.split(np.argsort(owners, kind="stable"), starts_of(owners, item_blocks)[1:-1])):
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
