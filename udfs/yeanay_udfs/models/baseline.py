"""The mean plus a bias for the user and one for the item, fitted in turn."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.queries import Queries
from yeanay_udfs.data.values import ValueKind, pair_values
from yeanay_udfs.models.base import FoldIn, ItemModel, Scorer, same_for_all
from yeanay_udfs.runtime.arrays import Array


@dataclass(frozen=True)
class UserBiases:
    bias: Array
    size: Array  # how many values each user has


@dataclass(frozen=True)
class ItemResiduals:
    sums: Array  # [count, sum][items] of the values less the mean and the user's bias


def fit_user_biases(
    pairs: Pairs, item_bias: Array, *, kind: ValueKind, mean: float, prior: float
) -> tuple[UserBiases, ItemResiduals]:
    """The users' biases given the items', and this block's sums towards the items' next."""
    own = pair_values(pairs, kind)
    users = own.users()
    sizes = np.diff(own.indptr)
    centred = own.values - mean
    bias = np.bincount(users, centred - item_bias[own.items], len(sizes)) / (sizes + prior)
    sums = [np.bincount(own.items, terms, len(item_bias)) for terms in (None, centred - bias[users])]
    return UserBiases(bias.astype(np.float32), sizes), ItemResiduals(np.array(sums, np.float64))


def sum_biases(queries: Queries, mean: float, user_bias: Array, item_bias: Array) -> Array:
    """An unknown user or item adds no bias."""
    total = np.full(len(queries.users), mean, np.float32)
    total += user_bias[queries.users] * (queries.users >= 0)
    total += item_bias[queries.items] * (queries.items >= 0)
    return total


@dataclass(frozen=True)
class BaselineModel(ItemModel[UserBiases]):
    mean: float
    bias: Array
    size: Array  # how many values each item has

    kind: ClassVar = "baseline"
    users_type: ClassVar = UserBiases

    def scorer(self) -> Scorer[UserBiases]:
        return same_for_all(self.bias + np.float32(self.mean))

    def fold_in(self) -> FoldIn[UserBiases]:
        """A user's bias moves every item alike, so lists need none."""
        return lambda pairs: UserBiases(np.zeros(1, np.float32), np.zeros(1, np.int64))

    def predict(self, queries: Queries, users: UserBiases) -> Array:
        return sum_biases(queries, self.mean, users.bias, self.bias)

    def is_trained_on(self, queries: Queries, users: UserBiases) -> Array:
        """Whether training had a value of each query's user, and one of its item."""
        has_user = (queries.users >= 0) & (users.size[queries.users] > 0)
        has_item: Array = (queries.items >= 0) & (self.size[queries.items] > 0)
        has_item &= has_user
        return has_item
