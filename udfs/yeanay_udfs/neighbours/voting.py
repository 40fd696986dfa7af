"""Predicts a pair's value from the votes of the nearest users or items."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.queries import Queries
from yeanay_udfs.native.jit import helper, kernel
from yeanay_udfs.native.top_k import TopLists, empty_lists, offer
from yeanay_udfs.neighbours.matrix import Matrix
from yeanay_udfs.neighbours.similarity import Settings, Workspace, clear, compare
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, Array, find_sorted, starts_of
from yeanay_udfs.runtime.blocks import Blocks, Outbox

_MOST_VOTES = 2**24  # held at once


class Voting(NamedTuple):
    matrix: Blocks[Matrix]  # what similarity is measured on
    votes: Blocks[Matrix]  # the same rows, with the values to predict
    settings: Settings
    k: int
    is_centred: bool


class _Ballot(NamedTuple):
    """Queries as one other block sees them."""

    rows: Array  # of the asking block, ascending, so that each is compared once
    places: Array  # of the queries' columns in `votes`, or -1
    votes: Matrix
    is_centred: bool


@helper
def _offer_voters(ballot: _Ballot, query: int, similarities: Array, best: TopLists) -> None:
    """Offer a query the rows that have a value in its column."""
    votes = ballot.votes
    place = ballot.places[query]
    for position in range(votes.column_indptr[max(place, 0)], votes.column_indptr[place + 1]):
        voter = votes.column_rows[position]
        if similarities[voter] >= max(best.scores[query, -1], ABOVE_ZERO):
            value = votes.column_values[position] - ballot.is_centred * votes.means[voter]
            offer(best, query, similarities[voter], votes.keys[voter], value)


@kernel
def _add_voters(
    own: Matrix, other: Matrix, places: Array, ballot: _Ballot, work: Workspace, settings: Settings, best: TopLists
) -> None:
    rows = ballot.rows
    similarities = work.scores
    size = 0
    for query, row in enumerate(rows):
        if query == 0 or row != rows[query - 1]:
            clear(work, size)
            size = compare(own, row, other, places, work, settings)
        _offer_voters(ballot, query, similarities, best)


def vote(block: int, rows: Array, columns: Array, voting: Voting) -> Array:
    """For each (row, column), the weighted mean vote of the row's k nearest among those who have the column; or NaN."""
    own = voting.matrix.read(block)
    means = voting.votes.read(block).means * voting.is_centred
    order = np.argsort(rows, kind="stable")
    order = order[(rows[order] >= 0) & (columns[order] >= 0)]
    predictions = np.full(len(rows), np.nan, np.float32)
    for chunk in np.array_split(order, 1 + len(order) * voting.k // _MOST_VOTES):
        own_rows = rows[chunk].astype(np.int64)
        best = empty_lists(len(chunk), voting.k, np.float32(0))
        for other, votes in zip(voting.matrix.each(), voting.votes.each(), strict=True):
            ballot = _Ballot(own_rows, find_sorted(votes.used, columns[chunk]), votes, voting.is_centred)
            work = Workspace.for_rows(len(other.numbers))
            _add_voters(own, other, find_sorted(other.used, own.used), ballot, work, voting.settings, best)
        with np.errstate(invalid="ignore"):
            predictions[chunk] = means[own_rows] + (best.scores * best.values).sum(axis=1) / best.scores.sum(axis=1)
    return predictions


def vote_by_users(block: int, queries: Queries, *, voting: Voting) -> Array:
    return vote(block, queries.users, queries.items, voting)


# Voting by items takes an exchange: each query goes to its item's block, and the answer comes back.


class Questions(NamedTuple):
    asker: int
    places: Array  # among the asker's queries
    rows: Array  # items of the asked block
    columns: Array  # users, numbered over all blocks


class Answers(NamedTuple):
    places: Array
    predictions: Array


def ask_items(block: int, queries: Queries, *, offsets: dict[int, int], item_blocks: int) -> Outbox[Questions]:
    users = np.where(queries.users < 0, -1, queries.users + offsets[block])
    owners = (queries.items % item_blocks).astype(np.min_scalar_type(item_blocks))  # Short numbers sort by radix.
    by_owner = np.split(np.argsort(owners, kind="stable"), starts_of(owners, item_blocks)[1:-1])
    questions = [Questions(block, places, queries.items[places] // item_blocks, users[places]) for places in by_owner]
    return Outbox(dict(enumerate(questions)))


def vote_by_items(block: int, inbox: Sequence[Questions], *, voting: Voting) -> Outbox[Answers]:
    rows = np.concatenate([questions.rows for questions in inbox])
    columns = np.concatenate([questions.columns for questions in inbox])
    ends = np.cumsum([len(questions.places) for questions in inbox])
    by_asker = zip(inbox, np.split(vote(block, rows, columns, voting), ends[:-1]), strict=True)
    return Outbox({questions.asker: Answers(questions.places, predictions) for questions, predictions in by_asker})


def collect_answers(queries: Queries, inbox: Sequence[Answers]) -> Array:
    predictions = np.empty(len(queries.items), np.float32)
    for answers in inbox:
        predictions[answers.places] = answers.predictions
    return predictions
