"""Scores an item by how much its terms and its vector resemble those of a user's likes. It needs no event of the item.

Nothing is stored for pairs of items: a history is summed into a profile, and the profile is held against each item.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.timelines import make_timeline
from yeanay_udfs.models.base import Scorer
from yeanay_udfs.models.graph import GraphModel
from yeanay_udfs.models.reasons import Reasons, compare_with_likes
from yeanay_udfs.models.signals import Batch, Proposer, Shortlists, SignalModel, Signals
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.keys import read_keys
from yeanay_udfs.native.vectors import row_products
from yeanay_udfs.neighbours.nearest import Neighbours, best_by_vectors
from yeanay_udfs.neighbours.products import best_of_product
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, Array, Csr, as_scipy, batches

_PROFILE_TERMS = 128  # by which a profile's best items are looked for
_SEARCHED_ENTRIES = 6000  # of the terms' lists of items, for one profile
_ALL_SEARCHED_ENTRIES = 10**9  # for the similar items of a whole catalogue
_MOST_SCORED_ITEMS, _FOUND_ITEMS = 50_000, 500
_STEPPING_STONES = 100
_ITEMS_AT_ONCE = 4096


@kernel
def _match_terms(history: Csr, terms: Csr, indptr: Array, candidates: Array, profile: Array, out: Array) -> None:
    """Write history @ terms @ terms' for each user's candidates. `profile` is all zeros, before and after."""
    starts, numbers, weights = terms
    for user in range(len(indptr) - 1):
        entries = range(history.indptr[user], history.indptr[user + 1] if indptr[user + 1] > indptr[user] else 0)
        for entry in entries:
            item = history.columns[entry]
            for place in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
                profile[np.uint32(numbers[place])] += history.values[entry] * weights[place]
        for slot in range(indptr[user], indptr[user + 1]):
            total = np.float32(0)
            for place in range(np.uint64(starts[candidates[slot]]), np.uint64(starts[candidates[slot] + 1])):
                total += profile[np.uint32(numbers[place])] * weights[place]
            out[slot] = total
        for entry in entries:
            item = history.columns[entry]
            for place in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
                profile[np.uint32(numbers[place])] = 0


@dataclass(frozen=True)
class ContentModel(SignalModel):
    """Its `dense_` arrays are over the whole catalogue, new items included."""

    likes: Array
    # The items' terms as a CSR with rows of length 1. An unused last entry keeps the arrays from being empty.
    dense_indptr: Array
    dense_terms: Array
    dense_weights: Array
    term_count: int
    dense_appeal: Array  # how much more liked than usual the other items with its terms are, as a logarithm
    scale: float
    negative_weight: float
    dense_vectors: Array | None = None  # of length 1
    dense_age: Array | None = None  # the logarithm of the horizons since it was added
    # The links of `neighbours`, by which a blend also looks at what is like the items near a history.
    neighbours: Array | None = None
    strengths: Array | None = None

    kind: ClassVar = "content"
    least_score: ClassVar = ABOVE_ZERO

    @property
    def seen_count(self) -> int:
        return len(self.likes)

    @property
    def _item_count(self) -> int:
        return len(self.dense_appeal)

    def new_item_count(self) -> int:
        return self._item_count - self.seen_count

    @cached_property
    def _terms(self) -> Csr:
        return Csr.of(self.dense_indptr, self.dense_terms[:-1], self.dense_weights[:-1])

    @cached_property
    def _graph(self) -> GraphModel | None:
        if self.neighbours is None or self.strengths is None:
            return None
        return GraphModel(self.neighbours, self.strengths, "likes", self.scale, "recent", True, False)

    def _taste(self, history: Csr, vectors: Array) -> Array:
        taste: Array = as_scipy(history, self._item_count) @ vectors
        return taste

    def _matches(self, history: Csr, shortlists: Shortlists) -> dict[str, Array]:
        """Each candidate's cosines with its user's items, summed: by terms, and by vectors."""
        matches = {}
        if self.term_count:
            matches["terms"] = np.empty(len(shortlists.items), np.float32)
            profile = np.zeros(self.term_count, np.float32)
            _match_terms(Csr.of(*history), self._terms, shortlists.indptr, shortlists.items, profile, matches["terms"])
        if (vectors := self.dense_vectors) is not None:
            taste = self._taste(history, vectors)
            matches["vector"] = row_products(taste, shortlists.users, vectors, shortlists.items)
        return matches

    def _likeness(self, items: Array, others: Csr) -> Array:
        """The mean cosine of each item with each item of its row."""
        matches = self._matches(Csr.one_each(items), Shortlists(others.indptr, others.columns))
        likeness: Array = np.mean(list(matches.values()), axis=0)
        return likeness

    def _votes(self, pairs: Pairs) -> Csr:
        """Likes for, and dislikes against."""
        likes = as_scipy(make_timeline(pairs, "likes", self.scale).weighted("flat"), self._item_count)
        dislikes = as_scipy(make_timeline(pairs, "dislikes", self.scale).weighted("flat"), self._item_count)
        votes = likes - np.float32(self.negative_weight) * dislikes
        return Csr.of(votes.indptr, votes.indices, votes.data)

    def scorer(self) -> Scorer[None]:
        """In a large catalogue, only the items that a search finds get a score."""
        is_open = np.ones(self._item_count, bool)
        index = self._index(is_open)

        def score_all(pairs: Pairs, users: None, rows: Array, out: Array) -> None:
            votes = self._votes(pairs.of_users(rows))
            profiles = as_scipy(votes, self._item_count) @ as_scipy(self._terms, self.term_count)
            (profiles @ as_scipy(index, self._item_count)).toarray(out=out)
            if self.dense_vectors is not None:
                out += self._taste(votes, self.dense_vectors) @ self.dense_vectors.T

        def score_found(pairs: Pairs, users: None, rows: Array, out: Array) -> None:
            votes = self._votes(pairs.of_users(rows))
            found = self._search(
                votes.only(votes.values > 0), index, is_open, votes, _FOUND_ITEMS, 5 * _SEARCHED_ENTRIES
            )
            rivals = Csr.of_lists(found, found)
            shortlists = Shortlists(rivals.indptr, rivals.columns)
            out[:] = 0
            out[shortlists.users, shortlists.items] = sum(self._matches(votes, shortlists).values())

        return score_all if self._item_count <= _MOST_SCORED_ITEMS else score_found

    def _index(self, is_open: Array) -> Csr:
        """Each term's open items, the most promising first, since a search takes only the start of a long row."""
        promise = self.dense_appeal.copy()
        promise[: self.seen_count] += np.log1p(self.likes, dtype=np.float32)
        items = np.flatnonzero(is_open)
        items = items[np.argsort(-promise[items], kind="stable")]
        by_term = as_scipy(self._terms, self.term_count)[items].tocsc()
        return Csr.of(by_term.indptr, items[by_term.indices], by_term.data)

    def _search(self, history: Csr, index: Csr, is_open: Array, closed: Csr, count: int, budget: int) -> Array:
        """Roughly the best items of each history, by terms and by vectors: [rows, any width], with -1 for none."""
        history = Csr.of(*history)
        nothing = Csr.empty(len(history.indptr) - 1)
        if (np.diff(history.indptr) == 1).all():
            terms = self._terms.of_rows(history.columns)  # One item's profile is its own terms.
        else:
            scales = np.ones(self.term_count, np.float32)
            profile = read_keys(best_of_product(history, self._terms, nothing, scales, _PROFILE_TERMS))
            terms = Csr.of_lists(profile.items, profile.scores)
        found = [read_keys(best_of_product(terms, index, closed, is_open, count, budget=budget)).items]
        if (vectors := self.dense_vectors) is not None:
            found.append(best_by_vectors(self._taste(history, vectors), vectors, is_open, closed, count).numbers)
        return np.hstack(found)

    def proposer(self, is_open: Array, count: int) -> Proposer:
        index = self._index(is_open)
        newest = np.zeros(0, np.int64)
        if self.dense_age is not None:
            items = np.flatnonzero(is_open)
            newest = items[np.argsort(self.dense_age[items], kind="stable")[: count // 4]]

        def propose(batch: Batch) -> Array:
            history = batch.timeline("likes", self.scale).weighty("recent")
            found = self._search(history, index, is_open, batch.excluded, count, _SEARCHED_ENTRIES)
            return np.hstack([found, np.tile(newest, (len(found), 1))])

        return propose

    def _histories(self, batch: Batch) -> dict[str, Csr]:
        likes = batch.timeline("likes", self.scale)
        histories = {"flat": likes.weighted("flat")}
        if len(batch.pairs.time):
            histories["last"] = likes.weighty("last")
        if self.negative_weight:
            histories["disliked"] = batch.timeline("dislikes", self.scale).weighted("flat")
        if self._graph:
            is_seen = np.ones(self.seen_count) if batch.is_new is None else ~batch.is_new[: self.seen_count]
            near = self._graph.best(batch.below(self.seen_count), "recent", is_seen, _STEPPING_STONES)
            histories["near"] = Csr.of_lists(near.items, near.scores)
        return histories

    def describe(self, batch: Batch, shortlists: Shortlists) -> Signals:
        scores = {
            f"{name} {kind}": match
            for name, history in self._histories(batch).items()
            for kind, match in self._matches(history, shortlists).items()
        }
        facts = {"appeal": self.dense_appeal[shortlists.items]}
        if self.dense_age is not None:
            facts["age"] = self.dense_age[shortlists.items]
        return Signals(scores, facts)

    def prior_weights(self) -> dict[str, float]:
        return {"flat terms": 0.5, "flat vector": 0.5}

    def explain(self, pairs: Pairs, lists: Array, reasons: Reasons) -> None:
        compare_with_likes(pairs, lists, self._likeness, reasons)

    def nearest(self, items: Array, is_open: Array, k: int) -> Neighbours:
        """The k open items most like each of these. In a large catalogue, common terms are searched only in part."""
        index = self._index(is_open)
        budget = max(_ALL_SEARCHED_ENTRIES // self._item_count, 1000)
        nearest = Neighbours(np.empty((len(items), k), np.int32), np.empty((len(items), k), np.float32))
        for rows in batches(np.arange(len(items)), _ITEMS_AT_ONCE):
            own = Csr.one_each(items[rows])
            found = np.sort(self._search(own, index, is_open, own, 2 * k, budget))
            found[:, 1:][found[:, 1:] == found[:, :-1]] = -1
            rivals = Csr.of_lists(found, found)
            likeness = Csr.of(rivals.indptr, rivals.columns, self._likeness(items[rows], rivals).clip(0))
            best = read_keys(best_of_product(Csr.identity(len(rows)), likeness, own, is_open, k))
            nearest.numbers[rows] = best.items
            nearest.similarities[rows] = best.scores
        return nearest


def nearest_by_content(
    block: int, model: ContentModel, catalogue: Catalogue, *, item_blocks: int, k: int
) -> Neighbours:
    return model.nearest(np.arange(block, len(catalogue), item_blocks), ~catalogue.blocked, k)
