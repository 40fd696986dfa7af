"""A learned blend's candidates, which are the union of its members' best items, and the signals of each."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.pairs import Pairs, Selection
from yeanay_udfs.models.blend import BlendUsers
from yeanay_udfs.models.learned_blend import LearnedBlendModel
from yeanay_udfs.models.signals import Batch, Shortlists, SignalModel, Signals
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.keys import Best
from yeanay_udfs.native.vectors import mark
from yeanay_udfs.ranking.search import Search
from yeanay_udfs.runtime.arrays import POSITIVE, Array, Csr, batches, slices, starts_after, take_rows

PROPOSALS = 40  # of each member, unless the lists are longer
_SEARCHED_USERS = 4096
_DESCRIBED_PROPOSALS = 256 * PROPOSALS  # users at a time, times the proposals of one member
_KNEE = np.float32(0.1)  # A score's second form is steep below this share of the user's best.


class Described(NamedTuple):
    rows: Array  # users of the block
    shortlists: Shortlists
    signals: dict[str, Array]  # by member and name, a value for each candidate
    contexts: Array  # [users, CONTEXTS]


@kernel
def _unite(proposals: Array, excluded: Csr, stamps: Array, items: Array, sizes: Array) -> None:
    """Keep each user's proposals, which ascend, once each and without the excluded ones."""
    size = 0
    for user in range(len(proposals)):
        mark(stamps, excluded.columns, excluded.indptr[user], excluded.indptr[user + 1], user)
        for item in proposals[user]:
            if item >= 0 and stamps[item] != user:
                stamps[item] = user
                items[size] = item
                size += 1
                sizes[user] += 1


@kernel
def _relate(scores: Array, indptr: Array, plain: Array, steep: Array) -> None:
    """Write each score as a share of its user's largest, and that share with its small values spread out."""
    for user in range(len(indptr) - 1):
        first, last = np.uint64(indptr[user]), np.uint64(indptr[user + 1])
        largest = np.float32(1e-12)
        for slot in range(first, last):
            largest = max(largest, abs(scores[slot]))
        for slot in range(first, last):
            share = scores[slot] / largest
            plain[slot] = share
            steep[slot] = share / (abs(share) + _KNEE)


def _as_columns(member: str, signals: Signals, shortlists: Shortlists) -> Iterator[tuple[str, Array]]:
    for name, values in signals.facts.items():
        yield f"{member}: {name}", values
    for name, values in signals.scores.items():
        plain, steep = np.empty((2, len(values)), np.float32)
        _relate(np.ascontiguousarray(values, np.float32), shortlists.indptr, plain, steep)
        yield f"{member}: {name}", plain
        yield f"{member}: {name}, steep", steep


def _contexts(pairs: Pairs) -> Array:
    likes = pairs.count_by_user(POSITIVE)
    return np.column_stack([np.ones(len(likes)), np.log1p(likes)]).astype(np.float32)


def prior_weights(model: LearnedBlendModel) -> dict[str, float]:
    """The weights before any learning: each member that has a say in the lists counts a little."""
    weights: dict[str, float] = {}
    for name, member in zip(model.names, model.members, strict=True):
        own = member.prior_weights() if isinstance(member, SignalModel) else {"score": 1.0}
        weights |= {f"{name}: {signal}": weight for signal, weight in own.items()}
    return weights


class Shortlister:
    def __init__(self, model: LearnedBlendModel, catalogue: Catalogue, k: int) -> None:
        self.model = model
        self._item_count = len(catalogue)
        self._count = max(PROPOSALS, k)
        members = dict(zip(model.names, model.members, strict=True))
        self._describers = {name: member for name, member in members.items() if isinstance(member, SignalModel)}
        proposers = (member.proposer(~catalogue.blocked, self._count) for member in self._describers.values())
        self._proposers = list(filter(None, proposers))
        others = [name for name in members if name not in self._describers]
        if not (others or self._proposers):  # Someone has to propose, even at the price of scoring every item.
            others = list(members)
        self._searches = {name: Search(members[name], catalogue) for name in others}

    def _shortlist(self, batch: Batch, searched: list[Array]) -> Shortlists:
        nothing = np.full((batch.pairs.user_count, 1), -1)
        proposed = [nothing, *searched, *(propose(batch) for propose in self._proposers)]
        proposals = np.sort(np.hstack(proposed).astype(np.int32))
        proposals[np.diff(batch.pairs.indptr) == 0] = -1  # Someone without a history gets the fallback list.
        items = np.empty(proposals.size, np.int32)
        sizes = np.zeros(len(proposals), np.int64)
        _unite(proposals, batch.excluded, np.full(self._item_count, -1, np.int32), items, sizes)
        return Shortlists(starts_after(sizes), items[: sizes.sum()])

    def describer(
        self, all_rows: Array, pairs: Pairs, users: object, excluded: Selection
    ) -> Callable[[Array], Iterator[Described]]:
        """A function from any batch of these rows to its candidates, a few users at a time."""
        states = dict(zip(self.model.names, users.members, strict=True)) if isinstance(users, BlendUsers) else {}
        finders: list[Callable[[Array], Best]] = [
            search.finder(all_rows, pairs, states.get(name), excluded, self._count)
            for name, search in self._searches.items()
        ]

        def describe_few(rows: Array, searched: list[Array]) -> Described:
            indptr, places = take_rows(excluded.indptr, rows)
            batch = Batch(pairs.of_users(rows), Csr.of(indptr, excluded.items[places], places))
            shortlists = self._shortlist(batch, searched)
            told = {name: member.describe(batch, shortlists) for name, member in self._describers.items()}
            for name, search in self._searches.items():
                scores = search.scores_of(pairs, states.get(name), rows, shortlists.users, shortlists.items)
                told.setdefault(name, Signals({}, {})).scores["score"] = scores
            columns = (column for name, signals in told.items() for column in _as_columns(name, signals, shortlists))
            return Described(rows, shortlists, dict(columns), _contexts(batch.pairs))

        def describe(rows: Array) -> Iterator[Described]:
            for many in batches(rows, _SEARCHED_USERS):
                searched = [find(many).items for find in finders]
                for few in slices(len(many), _DESCRIBED_PROPOSALS // self._count):
                    yield describe_few(many[few], [items[few] for items in searched])

        return describe
