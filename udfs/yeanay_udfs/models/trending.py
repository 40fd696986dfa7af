"""What is liked now: the same scores for everyone, and for a blend all that is known of an item by itself."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.timelines import Evidence
from yeanay_udfs.data.times import Clock
from yeanay_udfs.data.trends import HALF_LIVES, Trends
from yeanay_udfs.data.weights import EQUAL
from yeanay_udfs.models.base import Scorer, same_for_all
from yeanay_udfs.models.signals import Batch, Proposer, Shortlists, SignalModel, Signals
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, Array

_PRIOR_PAIRS = 5  # An item's rates start at the log's, with the weight of so many pairs.
_LEAST_AGE, _LONG_AWAY = 0.02, 100  # horizons
_LIKES = "likes"  # what the names of the facts that rank items start with


def _rate(counts: Array, met: Array) -> Array:
    overall = (counts.sum() + 1) / (met.sum() + 1)
    rates: Array = (counts + _PRIOR_PAIRS * overall) / (met + _PRIOR_PAIRS)
    return rates


def item_facts(counts: Array, trends: Trends | None, negatives: bool) -> dict[str, Array]:
    """By name, a logarithm for each item. `counts` has the pairs by item and label."""
    likes = counts[:, POSITIVE + 1]
    facts = {_LIKES: likes + 1}
    if negatives:
        met = counts.sum(axis=1)
        facts |= {"met": met + 1, "like rate": _rate(likes, met), "dislike rate": _rate(counts[:, NEGATIVE + 1], met)}
    if trends:
        facts |= {f"{_LIKES} {life:g}": decayed + 0.1 for life, decayed in zip(HALF_LIVES, trends.likes, strict=True)}
        oldest = trends.first_age.max()
        facts["age"] = np.where(np.isfinite(trends.last_age), trends.first_age, oldest) + _LEAST_AGE
        facts["silence"] = np.minimum(trends.last_age, oldest) + _LEAST_AGE
        if negatives:
            facts["met lately"] = trends.met + 0.1
    return {name: np.log(values, dtype=np.float32) for name, values in facts.items()}


def _log_dislike_odds(pairs: Pairs) -> Array:
    dislikes = pairs.count_by_user(NEGATIVE)
    likes = pairs.count_by_user(POSITIVE)
    odds: Array = np.log((dislikes + 1) / (likes + 1), dtype=np.float32)
    return odds


@dataclass(frozen=True)
class TrendingModel(SignalModel):
    scores: Array
    facts: Array  # [items, names]
    names: str  # joined by commas
    clock: Clock
    evidence: Evidence  # which of a user's pairs say when they were last here

    kind: ClassVar = "trending"

    def _by_name(self, facts: Array) -> dict[str, Array]:
        return dict(zip(self.names.split(","), facts.T, strict=True))

    def scorer(self) -> Scorer[None]:
        return same_for_all(self.scores)

    def proposer(self, is_open: Array, count: int) -> Proposer:
        """The head of each ranking. It is longer than asked for, since users have met some of it."""
        open_items = np.flatnonzero(is_open)
        rankings = [values for name, values in self._by_name(self.facts).items() if name.startswith(_LIKES)]
        heads = [np.argsort(-values[open_items], kind="stable")[: count + count // 2] for values in rankings]
        items = open_items[np.unique(heads)].astype(np.int32)
        return lambda batch: np.tile(items, (batch.pairs.user_count, 1))

    def _log_time_away(self, batch: Batch) -> Array:
        """Of each user. Someone with nothing that counts has been away for long."""
        timeline = batch.timeline(self.evidence, EQUAL)
        ages = np.append(self.clock.ages(timeline.time), np.float32(_LONG_AWAY))
        latest = np.where(np.diff(timeline.indptr), timeline.indptr[:-1], -1)
        logarithms: Array = np.log(ages[latest] + np.float32(_LEAST_AGE))
        return logarithms

    def describe(self, batch: Batch, shortlists: Shortlists) -> Signals:
        facts = self._by_name(self.facts[shortlists.items])
        if self.evidence == "met":  # It is the same for all of a user's candidates, so it counts only in the risk.
            facts["user's dislikes"] = _log_dislike_odds(batch.pairs)[shortlists.users]
        if not self.clock.horizon:
            return Signals({}, facts)
        # Whoever was here after an item appeared has had the chance to take it, and did not.
        chance = facts["age"] - self._log_time_away(batch)[shortlists.users]
        facts |= {"had the chance": np.tanh(2 * chance), "had it for long": np.maximum(chance, 0)}
        scores = {f"heat {life:g}": np.exp(facts[f"{_LIKES} {life:g}"]) for life in HALF_LIVES[:-1]}
        return Signals(scores, facts)

    def prior_weights(self) -> dict[str, float]:
        if not self.clock.horizon:
            return {_LIKES: 0.2}
        return {f"{_LIKES} 0.02": 0.2, f"{_LIKES} 0.1": 0.3, f"{_LIKES} 0.5": 0.2}
