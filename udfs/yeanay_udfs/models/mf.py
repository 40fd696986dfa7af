"""Matrix factorisation of observed values, after Koren, Bell and Volinsky 2009.

    value = mean + b_u + d a_u + b_i + b_i,period + q_i . (p_u + d r_u)

where d, the drift, is how far the pair's time lies from the user's own mean time. Without temporal dynamics there are
no a, r and periods. With them, the users' factors are the vectors (p, r) and the biases (b, a), and the items' biases
are (b, b by period). A row with n pairs is penalised by regularization x n + prior, and its biases by bias_prior.

`mf_solvers` fits it by SGD or by ALS.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from yeanay_udfs.data.by_item import SparseRows
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.queries import Queries
from yeanay_udfs.data.times import Span
from yeanay_udfs.data.values import ValueKind, pair_values
from yeanay_udfs.data.weights import pair_weights
from yeanay_udfs.models.base import FoldIn
from yeanay_udfs.models.baseline import sum_biases
from yeanay_udfs.models.factors import BiasedFactorModel, BiasedUsers, Factors, pair_products
from yeanay_udfs.models.ridge import Ridge
from yeanay_udfs.runtime.arrays import Array

_DRIFT_POWER = 0.4
_MOST_DRIFT = 1.5


class Periods(NamedTuple):
    start: float
    length: float
    size: int

    @classmethod
    def over(cls, span: Span, size: int) -> "Periods":
        return cls(span.first, (span.last - span.first + 1) / size, size)

    def of(self, time: Array) -> Array:
        periods: Array = np.clip((time - self.start) // self.length, 0, self.size - 1).astype(np.int32)
        return periods


class Clocks(NamedTuple):
    """The mean and the spread of each user's times."""

    centre: Array
    spread: Array

    @classmethod
    def of(cls, pairs: Pairs, span: Span) -> "Clocks":
        """Placeholder times, which are outside the span, are left out."""
        is_real = (pairs.time >= span.first) & (pairs.time <= span.last)
        users = pairs.users()[is_real]
        time = pairs.time[is_real]
        sizes = np.maximum(np.bincount(users, minlength=pairs.user_count), 1)
        centre = np.bincount(users, time, len(sizes)) / sizes
        spread = np.sqrt(np.bincount(users, np.square(time - centre[users]), len(sizes)) / sizes)
        return cls(centre, np.where(spread > 1e3, spread, np.inf))

    def drift(self, users: Array, time: Array) -> Array:
        offset = (time - self.centre[users]) / np.maximum(self.spread[users], 1)
        drift: Array = (np.sign(offset) * np.minimum(np.abs(offset) ** _DRIFT_POWER, _MOST_DRIFT)).astype(np.float32)
        return drift


class Scaling(NamedTuple):
    """How a block's pairs become the numbers that are fitted."""

    kind: ValueKind
    mean: float
    unit: float
    scale: float  # of the pairs' weights
    span: Span
    periods: Periods | None

    def observed(self, pairs: Pairs) -> SparseRows:
        """With the values: the standardised value, the weight and, with periods, the drift and the period."""
        own = pair_values(pairs, self.kind)
        standardised = (own.values - np.float32(self.mean)) / np.float32(self.unit)
        weights = pair_weights(pairs.label, pairs.confidence, self.scale)[own.places]
        if not self.periods:
            return SparseRows(own.indptr, own.items, (standardised, weights))
        time = pairs.time[own.places]
        drift = Clocks.of(pairs, self.span).drift(own.users(), time)
        return SparseRows(own.indptr, own.items, (standardised, weights, drift, self.periods.of(time)))


@dataclass(frozen=True)
class MfModel(BiasedFactorModel[BiasedUsers]):
    mean: float
    ridge: Ridge

    kind: ClassVar = "mf"
    users_type: ClassVar[type | None] = BiasedUsers

    def fold_in(self) -> FoldIn[BiasedUsers] | None:
        if not self.ridge.is_known:
            return None
        offsets = self.mean + self.bias
        return lambda pairs: BiasedUsers(*self.ridge.solve(pairs, self.vectors, offsets))

    def predict(self, queries: Queries, users: BiasedUsers) -> Array:
        predictions = sum_biases(queries, self.mean, users.bias, self.bias)
        predictions += pair_products(queries, users.vectors, self.vectors)
        return predictions


@dataclass(frozen=True)
class DriftingUsers(BiasedUsers):
    drift: Array
    drift_vectors: Array
    centre: Array
    spread: Array


@dataclass(frozen=True)
class TemporalMfModel(BiasedFactorModel[DriftingUsers]):
    mean: float
    period_bias: Array
    period_start: float
    period_length: float
    ridge: Ridge

    kind: ClassVar = "temporal_mf"
    users_type: ClassVar = DriftingUsers

    def _without_time(self) -> MfModel:
        return MfModel(self.vectors, self.bias, self.mean, self.ridge)

    def fold_in(self) -> FoldIn[DriftingUsers] | None:
        """The new user does not drift."""
        place = self._without_time().fold_in()
        if place is None:
            return None

        def fold_in(pairs: Pairs) -> DriftingUsers:
            user = place(pairs)
            zero = np.zeros(1, np.float32)
            return DriftingUsers(user.vectors, user.bias, zero, np.zeros_like(user.vectors), zero, zero + np.inf)

        return fold_in

    def predict(self, queries: Queries, users: DriftingUsers) -> Array:
        drift = Clocks(users.centre, users.spread).drift(queries.users, queries.time)
        periods = Periods(self.period_start, self.period_length, self.period_bias.shape[1])
        predictions = self._without_time().predict(queries, users)
        predictions += self.period_bias[queries.items, periods.of(queries.time)]
        predictions += drift * (users.drift[queries.users] + pair_products(queries, users.drift_vectors, self.vectors))
        return predictions


def finish_items(items: Factors, scaling: Scaling, ridge: Ridge) -> MfModel | TemporalMfModel:
    """Back in the ratings' own units."""
    vectors, bias, *period_bias = (array * np.float32(scaling.unit) for array in items.arrays())
    if not scaling.periods:
        return MfModel(vectors, bias, scaling.mean, ridge)
    start, length, _ = scaling.periods
    return TemporalMfModel(vectors, bias, scaling.mean, period_bias[0], start, length, ridge)


def finish_users(users: Factors, pairs: Pairs, *, scaling: Scaling) -> BiasedUsers:
    """Back in the ratings' own units, which the vectors get from the items' side."""
    biases = [array * np.float32(scaling.unit) for array in users.biases]
    if not scaling.periods:
        return BiasedUsers(users.vectors[0], biases[0])
    return DriftingUsers(users.vectors[0], biases[0], biases[1], users.vectors[1], *Clocks.of(pairs, scaling.span))
