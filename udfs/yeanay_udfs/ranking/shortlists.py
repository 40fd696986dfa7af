"""A learned blend's candidates, which are the union of its members' best items, and the signals of each."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.models.blend import BlendUsers
from yeanay_udfs.models.content import ContentModel
from yeanay_udfs.models.learned_blend import LearnedBlendModel
from yeanay_udfs.models.signals import Batch, Shortlists, SignalModel, Signals
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.keys import Best
from yeanay_udfs.native.vectors import mark
from yeanay_udfs.ranking.columns import NEW, Part
from yeanay_udfs.ranking.search import Search
from yeanay_udfs.runtime.arrays import POSITIVE, Array, Csr, batches, find_sorted, slices, starts_after

PROPOSALS = 40  # of each member, unless the lists are longer
_SEARCHED_USERS = 4096
_DESCRIBED_PROPOSALS = 256 * PROPOSALS  # users at a time, times the proposals of one member
_NEW_ITEM_PRIOR = -8.0  # It takes evidence to put a new item before those that people are known to like.


class Described(NamedTuple):
    rows: Array  # users of the block
    shortlists: Shortlists
    signals: dict[str, Array]  # by member and name, a value for each candidate
    contexts: Array  # [users, CONTEXTS]


# describe(a batch of rows, any further candidates of theirs) gives all their candidates, a few users at a time.
Describe = Callable[[Array, Shortlists | None], Iterator[Described]]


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


def _contexts(pairs: Pairs) -> Array:
    likes = pairs.count_by_user(POSITIVE)
    return np.column_stack([np.ones(len(likes)), np.log1p(likes)]).astype(np.float32)


def prior_weights(model: LearnedBlendModel) -> dict[str, float]:
    """The weights before any learning: each member that has a say in the lists counts a little."""
    weights: dict[str, float] = {}
    for name, member in zip(model.names, model.members, strict=True):
        own = member.prior_weights() if isinstance(member, SignalModel) else {"score": 1.0}
        weights |= {f"{name}: {signal}": weight for signal, weight in own.items()}
        if isinstance(member, ContentModel):
            weights |= {f"{NEW} {name}: {signal}": 6 * weight for signal, weight in own.items()}
            weights[NEW] = _NEW_ITEM_PRIOR
    return weights


class Shortlister:
    """`hidden` marks items that a rehearsal treats as new, although they have events."""

    def __init__(self, model: LearnedBlendModel, catalogue: Catalogue, k: int, hidden: Array | None = None) -> None:
        self.model = model
        self._catalogue = catalogue
        self._count = max(PROPOSALS, k)
        self._is_new = np.arange(len(catalogue)) >= catalogue.seen_count
        if hidden is not None:
            self._is_new |= hidden
        members = dict(zip(model.names, model.members, strict=True))
        self._contents = {name: member for name, member in members.items() if isinstance(member, ContentModel)}
        others = {name: member for name, member in members.items() if name not in self._contents}
        self._describers = {name: member for name, member in others.items() if isinstance(member, SignalModel)}

        is_open_and_seen = ~catalogue.blocked & ~self._is_new
        is_open_and_new = ~catalogue.blocked & self._is_new
        is_open = is_open_and_seen[: catalogue.seen_count]
        proposers = (member.proposer(is_open, self._count) for member in self._describers.values())
        self._proposers = list(filter(None, proposers))
        self._content_proposers = [
            member.proposer(items, count)
            for member in self._contents.values()
            for items, count in ((is_open_and_seen, self._count // 2), (is_open_and_new, 3 * self._count // 2))
            if items.any()
        ]
        searched = [name for name in others if name not in self._describers]
        if not (searched or self._proposers):  # Someone has to propose, even at the price of scoring every item.
            searched = list(others)
        self._searches = {
            name: Search(members[name], replace(catalogue, blocked=~is_open_and_seen)) for name in searched
        }

    def _shortlist(self, batch: Batch, seen: Batch, searched: list[Array]) -> Shortlists:
        proposed = [np.full((batch.pairs.user_count, 1), -1), *searched]
        proposed += [propose(seen) for propose in self._proposers]
        proposed += [propose(batch) for propose in self._content_proposers]
        proposals = np.sort(np.hstack(proposed).astype(np.int32))
        proposals[np.diff(batch.pairs.indptr) == 0] = -1  # Someone without a history gets the fallback list.
        items = np.empty(proposals.size, np.int32)
        sizes = np.zeros(len(proposals), np.int64)
        _unite(proposals, batch.excluded, np.full(len(self._catalogue), -1, np.int32), items, sizes)
        return Shortlists(starts_after(sizes), items[: sizes.sum()])

    def _with_given(self, proposed: Shortlists, given: Shortlists | None) -> tuple[Shortlists, Array]:
        """Both together, and which of them were proposed."""
        if given is None:
            return proposed, np.ones(len(proposed.items), bool)
        item_count = len(self._catalogue)
        proposed_keys = proposed.keys(item_count)
        keys = np.union1d(proposed_keys, given.keys(item_count))
        return Shortlists.of_keys(keys, len(given.indptr) - 1, item_count), find_sorted(proposed_keys, keys) >= 0

    def _content_columns(self, batch: Batch, seen: Part, new: Part) -> dict[str, Array]:
        """New items have columns of their own, since content is all that is known of them."""
        columns = {NEW: self._is_new[seen.whole.items].astype(np.float32)} if self._contents else {}
        for name, member in self._contents.items():
            signals = member.describe(batch, seen.whole)
            columns |= seen.columns(f"{name}: ", seen.take(signals))
            columns |= new.columns(f"{NEW} {name}: ", new.take(signals), fills_in=False)
        return columns

    def describer(self, all_rows: Array, pairs: Pairs, users: object, excluded: Csr) -> Describe:
        states = dict(zip(self.model.names, users.members, strict=True)) if isinstance(users, BlendUsers) else {}
        finders: list[Callable[[Array], Best]] = [
            search.finder(all_rows, pairs, states.get(name), excluded, self._count)
            for name, search in self._searches.items()
        ]

        def describe_few(rows: Array, searched: list[Array], given: Shortlists | None) -> Described:
            batch = Batch(pairs.of_users(rows), excluded.of_rows(rows), self._is_new)
            seen_batch = batch.below(self._catalogue.seen_count)
            shortlists, is_proposed = self._with_given(self._shortlist(batch, seen_batch, searched), given)
            is_new = self._is_new[shortlists.items]
            seen = Part.of(shortlists, is_proposed, ~is_new)
            told = {name: member.describe(seen_batch, seen.shortlists) for name, member in self._describers.items()}
            for name, search in self._searches.items():
                scores = search.scores_of(pairs, states.get(name), rows, seen.shortlists.users, seen.shortlists.items)
                told.setdefault(name, Signals({}, {})).scores["score"] = scores
            columns = dict(column for name, signals in told.items() for column in seen.columns(f"{name}: ", signals))
            columns |= self._content_columns(batch, seen, Part.of(shortlists, is_proposed, is_new))
            return Described(rows, shortlists, columns, _contexts(batch.pairs))

        def describe(rows: Array, given: Shortlists | None) -> Iterator[Described]:
            longest = int(np.diff(given.indptr).max(initial=0)) if given else 0
            at_once = max(_DESCRIBED_PROPOSALS // max(self._count, longest // 10), 1)
            for many in batches(np.arange(len(rows)), _SEARCHED_USERS):
                searched = [find(rows[many]).items for find in finders]
                for few in slices(len(many), at_once):
                    own = given.of_users(many[few]) if given else None
                    yield describe_few(rows[many[few]], [items[few] for items in searched], own)

        return describe
