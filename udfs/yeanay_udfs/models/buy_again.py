"""Scores a user's own liked items by how often and how lately they came back to each."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from yeanay_udfs.data.pairs import Pairs, pair_keys
from yeanay_udfs.data.times import Clock, halved
from yeanay_udfs.models.base import Scorer
from yeanay_udfs.models.signals import Batch, Proposer, Shortlists, SignalModel, Signals
from yeanay_udfs.native.keys import read_keys
from yeanay_udfs.neighbours.products import best_of_product
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, POSITIVE, Array, Csr, find_sorted, row_of_each

_HALF_LIVES = (0.5, 2.0, 8.0, 100.0)  # horizons
_OWN_HALF_LIFE = 8.0
_LEAST_AGE = 0.05


class _Habits:
    """What is known of each pair from its visits. Ages are in horizons."""

    def __init__(self, pairs: Pairs, clock: Clock) -> None:
        visits = pairs.visits()
        self._pairs = pairs
        self._times = visits.time
        self._owners = row_of_each(visits.indptr)
        self._ages = clock.ages(visits.time)
        self.counts = np.diff(visits.indptr)
        ages = np.append(self._ages, np.float32(0))
        self.last_age = np.where(self.counts, ages[visits.indptr[1:] - 1], 0)
        self.first_age = np.where(self.counts, ages[visits.indptr[:-1]], 0)

    def decayed(self, half_life: float) -> Array:
        return np.bincount(self._owners, halved(self._ages / half_life), len(self.counts))

    def shares(self, half_life: float) -> Array:
        """The share of the user's visits, of any item, that had this one."""
        pair_users = self._pairs.users()
        users = pair_users[self._owners]
        order = np.lexsort((self._times, users))
        firsts = order[(np.diff(users[order], prepend=-1) != 0) | (np.diff(self._times[order], prepend=0) != 0)]
        trips = np.bincount(users[firsts], halved(self._ages[firsts] / half_life), self._pairs.user_count)
        shares: Array = self.decayed(half_life) / (trips[pair_users] + 1)
        return shares


def count_returns(pairs: Pairs, *, item_count: int) -> Array:
    """Each item's visits that were not their user's first."""
    return np.bincount(pairs.items, np.maximum(np.diff(pairs.visits().indptr) - 1, 0), item_count)


@dataclass(frozen=True)
class BuyAgainModel(SignalModel):
    clock: Clock
    return_rates: Array  # repeat visits for each user who liked the item

    kind: ClassVar = "repeats"
    least_score: ClassVar = ABOVE_ZERO

    def _pair_scores(self, pairs: Pairs) -> Array:
        """The mean confidence of a visit, times the decayed number of visits."""
        habits = _Habits(pairs, self.clock)
        confidence = pairs.confidence / (1 + np.log(np.maximum(habits.counts, 1)))
        scores: Array = habits.decayed(_OWN_HALF_LIFE) * confidence
        return scores

    def scorer(self) -> Scorer[None]:
        return self._score

    def _score(self, pairs: Pairs, users: None, rows: Array, out: Array) -> None:
        own = pairs.of_users(rows)
        out[:] = 0
        out[own.users(), own.items] = self._pair_scores(own)

    def proposer(self, is_open: Array, count: int) -> Proposer:
        scales = is_open.astype(np.float32)

        def propose(batch: Batch) -> Array:
            likes = batch.pairs.select(batch.pairs.label == POSITIVE)
            scores = Csr.of(likes.indptr, likes.items, self._pair_scores(batch.pairs)[likes.places])
            users = Csr.identity(batch.pairs.user_count)
            return read_keys(best_of_product(users, scores, batch.excluded, scales, 3 * count)).items

        return propose

    def _pair_facts(self, pairs: Pairs, habits: _Habits) -> dict[str, Array]:
        facts = {
            "liked": np.ones(len(pairs.items)),
            "visits": np.log1p(habits.counts),
            "confidence": np.log(pairs.confidence + 0.01),
            "own return rate": np.log(self.return_rates[pairs.items]),
        }
        if not self.clock.horizon:
            return facts
        return facts | {
            "share": np.log(habits.shares(100) + 1e-3),
            "recent share": np.log(habits.shares(2) + 1e-2),
            "last visit": np.log(habits.last_age + _LEAST_AGE),
            "first visit": np.log(habits.first_age + _LEAST_AGE),
        }

    def describe(self, batch: Batch, shortlists: Shortlists) -> Signals:
        pairs = batch.pairs
        habits = _Habits(pairs, self.clock)
        item_count = len(self.return_rates)
        places = find_sorted(pair_keys(pairs, item_count), shortlists.keys(item_count))

        def of_candidates(by_pair: dict[str, Array]) -> dict[str, Array]:
            """0 for a candidate that the user has not liked."""
            return {name: np.append(values * (habits.counts > 0), 0)[places] for name, values in by_pair.items()}

        half_lives = _HALF_LIVES if self.clock.horizon else ()
        scores = {f"visits {half_life:g}": habits.decayed(half_life) for half_life in half_lives}
        of_items = {"return rate": np.log(self.return_rates[shortlists.items])}
        return Signals(of_candidates(scores), of_candidates(self._pair_facts(pairs, habits)) | of_items)

    def prior_weights(self) -> dict[str, float]:
        return {"liked": 1.0, "visits": 1.0, "visits 8": 1.0}
