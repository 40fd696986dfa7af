"""What a model tells a learned blend: which items to consider for each user, and what it knows of each of them."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.timelines import Evidence, Timeline, make_timeline
from yeanay_udfs.models.base import HistoryModel
from yeanay_udfs.runtime.arrays import Array, Csr, row_of_each, starts_of, take_rows


@dataclass(frozen=True)
class Batch:
    """A few users' pairs, and the items that may not be in their lists."""

    pairs: Pairs
    excluded: Csr
    is_new: Array | None = None  # by item: whether it is ranked as one without events
    _timelines: dict[tuple[Evidence, float], Timeline] = field(default_factory=dict)

    def timeline(self, evidence: Evidence, scale: float) -> Timeline:
        if (evidence, scale) not in self._timelines:
            self._timelines[evidence, scale] = make_timeline(self.pairs, evidence, scale)
        return self._timelines[evidence, scale]

    def below(self, item_count: int) -> "Batch":
        """As a model sees it that knows only the first so many items."""
        pairs = self.pairs.only(self.pairs.items < item_count)
        excluded = self.excluded.only(self.excluded.columns < item_count)
        return Batch(pairs, excluded, self.is_new, self._timelines if pairs is self.pairs else {})


@dataclass(frozen=True)
class Shortlists:
    """The candidates of a batch's users: CSR by user, and then in order of item."""

    indptr: Array
    items: Array

    @cached_property
    def users(self) -> Array:
        return row_of_each(self.indptr)

    def keys(self, item_count: int) -> Array:
        """The candidates as `pair_keys` numbers pairs."""
        keys: Array = self.users.astype(np.int64) * item_count + self.items
        return keys

    @classmethod
    def of_keys(cls, keys: Array, user_count: int, item_count: int) -> "Shortlists":
        users, items = np.divmod(keys, item_count)
        return cls(starts_of(users, user_count), items.astype(np.int32))

    def only(self, is_kept: Array) -> "Shortlists":
        places = np.flatnonzero(is_kept)
        return Shortlists(np.searchsorted(places, self.indptr), self.items[places])

    def of_users(self, positions: Array) -> "Shortlists":
        indptr, places = take_rows(self.indptr, positions)
        return Shortlists(indptr, self.items[places])


class Signals(NamedTuple):
    """By name, a value for each candidate. A stored blend finds its weights by these names."""

    scores: dict[str, Array]  # only comparable within one user
    facts: dict[str, Array]  # on one scale for everyone


# Gives a batch's candidates: [users, any width], with -1 for none. Repeats and excluded items are dropped later.
Proposer: TypeAlias = Callable[[Batch], Array]


@dataclass(frozen=True)
class SignalModel(HistoryModel):
    """A model that serves a blend without scoring the whole catalogue, and with more to say than one score."""

    @abstractmethod
    def proposer(self, is_open: Array, count: int) -> Proposer | None:
        """Proposes about `count` of the open items for each way in which the model ranks them."""

    @abstractmethod
    def describe(self, batch: Batch, shortlists: Shortlists) -> Signals: ...

    @abstractmethod
    def prior_weights(self) -> dict[str, float]:
        """What a blend makes of the model's main signals when it has nothing to learn from."""
