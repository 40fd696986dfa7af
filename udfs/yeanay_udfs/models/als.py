"""Rows for MLlib's ALS, and its factors back into blocks. A user's MLlib id is row x stride + block.

Its implicit form is fitted as a `WeightedAlsModel`, and its explicit form as an `ExplicitAlsModel`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.queries import Queries
from yeanay_udfs.data.values import ValueKind, pair_values
from yeanay_udfs.models.base import FoldIn
from yeanay_udfs.models.factors import FactorModel, UserVectors, pair_products
from yeanay_udfs.models.ridge import Ridge
from yeanay_udfs.models.weighted_als import Objective
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, Array


def _rows(block: int, stride: int, users: Array, items: Array, ratings: Array) -> pa.Table:
    ids = users * np.int32(stride) + np.int32(block)
    return pa.table({"user": ids, "item": items, "rating": ratings.astype(np.float32)})


def signed_confidences(
    block: int, pairs: Pairs, catalogue: Catalogue, *, stride: int, objective: Objective
) -> Iterator[pa.Table]:
    """MLlib reads a rating r as confidence 1 + alpha |r| in a target of 1 if r > 0, else 0."""
    signs = (pairs.label == POSITIVE) - np.float32(objective.negative_weight) * (pairs.label == NEGATIVE)
    ratings = objective.weighting.unscaled(pairs) * np.float32(objective.weighting.scale) * signs
    users = pairs.users()
    # MLlib regularises by the count of positives, so a row with none can be singular. Its vector is zero anyway.
    has_positive = np.bincount(users[ratings > 0], minlength=pairs.user_count) > 0
    kept = np.flatnonzero((ratings != 0) & has_positive[users] & (catalogue.positives[pairs.items] > 0))
    yield _rows(block, stride, users[kept], pairs.items[kept], ratings[kept])


def standardised_values(
    block: int, pairs: Pairs, *, stride: int, kind: ValueKind, mean: float, unit: float
) -> Iterator[pa.Table]:
    own = pair_values(pairs, kind)
    yield _rows(block, stride, own.users(), own.items, (own.values - np.float32(mean)) / np.float32(unit))


def place_vectors(factors: pa.Table, rows: int, rank: int, stride: int = 1) -> Array:
    """A matrix of MLlib's `id` and `features`. Rows that MLlib never saw stay zero."""
    factors = factors.filter(pc.is_valid(factors["features"]))
    vectors = np.zeros((rows, rank), np.float32)
    vectors[factors["id"].to_numpy() // stride] = pc.list_flatten(factors["features"]).to_numpy().reshape(-1, rank)
    return vectors


def user_vectors(factors: pa.Table, pairs: Pairs, *, stride: int, rank: int) -> UserVectors:
    return UserVectors(place_vectors(factors, pairs.user_count, rank, stride))


@dataclass(frozen=True)
class ExplicitAlsModel(FactorModel[UserVectors]):
    mean: float
    ridge: Ridge

    kind: ClassVar = "explicit_als"

    def fold_in(self) -> FoldIn[UserVectors] | None:
        if not self.ridge.is_known:
            return None
        offsets = np.full(len(self.vectors), self.mean)
        return lambda pairs: UserVectors(self.ridge.solve(pairs, self.vectors, offsets)[0])

    def predict(self, queries: Queries, users: UserVectors) -> Array:
        return np.float32(self.mean) + pair_products(queries, users.vectors, self.vectors)
