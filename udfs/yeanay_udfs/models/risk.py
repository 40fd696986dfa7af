"""Logistic matrix factorisation of whether an observed pair is negative.

Where pairs have ratings the same factors also predict those, since 5 stars against 4 says something about taste that
the label does not.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from yeanay_udfs.data.pairs import History, Pairs
from yeanay_udfs.models import sgd
from yeanay_udfs.models.base import FoldIn
from yeanay_udfs.models.factors import BiasedFactorModel, BiasedUsers, Factors
from yeanay_udfs.models.sgd import Parameters, Side
from yeanay_udfs.native.adagrad import next_rate
from yeanay_udfs.native.jit import inline, kernel
from yeanay_udfs.native.randomness import draw, stream
from yeanay_udfs.native.registers import Rows, as_rows, dot, load, store
from yeanay_udfs.native.vectors import sigmoid
from yeanay_udfs.runtime.arrays import NEGATIVE, Array


class Settings(NamedTuple):
    learning_rate: float
    regularization: float
    prior: float  # the logit of the overall share of negatives
    rating_weight: float
    mean_rating: float
    logit_per_star: float


@inline
def _step(users: Side, items: Side, user: int, item: int, label: int, rating: float, settings: Settings) -> float:
    """Learn from one pair, and return the squared error of its probability."""
    u, i = np.uint64(user), np.uint64(item)
    p, q = load(users.vectors, u), load(items.vectors, i)
    score = users.bias[u] + items.bias[i] + dot(p, q)
    error = np.float32(label == NEGATIVE) - sigmoid(np.float32(settings.prior) + score)
    loss = float(error * error)
    if not np.isnan(rating):
        wanted = settings.logit_per_star * (rating - settings.mean_rating)
        error += np.float32(settings.rating_weight * (wanted - score))
    rate = np.float32(settings.learning_rate)
    decay = np.float32(settings.regularization)
    user_rate = next_rate(users.steps, u, error * error, rate)
    item_rate = next_rate(items.steps, i, error * error, rate)
    store(users.vectors, u, p + user_rate * (error * q - decay * p))
    store(items.vectors, i, q + item_rate * (error * p - decay * q))
    users.bias[u] += user_rate * (error - decay * users.bias[u])
    items.bias[i] += item_rate * (error - decay * items.bias[i])
    return loss


@kernel
def _epoch(
    history: History, ratings: Array, users: Side, items: Side, order: Array, random: np.uint64, settings: Settings
) -> float:
    """Each user's pairs are taken in turn, from a random start."""
    indptr, pair_items, label, _ = history
    loss = 0.0
    for user in order:
        first = indptr[user]
        count = indptr[user + 1] - first
        random, turn = draw(random, count)
        for _visit in range(count):
            turn = turn + 1 if turn + 1 < count else 0
            rating = ratings[first + turn] if settings.rating_weight else np.nan
            loss += _step(users, items, user, pair_items[first + turn], label[first + turn], rating, settings)
    return loss


def epoch(
    pairs: Pairs, users: Parameters, items: Parameters, random: np.uint64, settings: Settings
) -> tuple[float, int]:
    """The loss is the summed squared error of the probability."""
    order = sgd.shuffled(pairs.user_count, random)
    return _epoch(pairs.history(), pairs.rating, users.side(), items.side(), order, random, settings), len(pairs.items)


def finish_users(users: Factors) -> BiasedUsers:
    return BiasedUsers(users.vectors[0], users.biases[0])


@kernel
def _logits(
    users: Rows, user_bias: Array, items: Rows, item_bias: Array, rows: Array, lists: Array, sizes: Array
) -> Array:
    logits = np.zeros(lists.shape, np.float32)
    for position, user in enumerate(rows):
        taste = load(users, user)
        for slot in range(sizes[position]):
            item = lists[position, slot]
            logits[position, slot] = dot(taste, load(items, item)) + user_bias[user] + item_bias[item]
    return logits


@dataclass(frozen=True)
class RiskModel(BiasedFactorModel[BiasedUsers]):
    """Its factors score the logit of the risk. The item bias includes the prior."""

    settings: Settings
    epochs: int

    kind: ClassVar = "risk"
    users_type: ClassVar = BiasedUsers

    def log_safety(self, users: BiasedUsers, rows: Array, lists: Array, sizes: Array) -> Array:
        """ln(1 - risk) of the first `sizes` items in these users' lists."""
        is_new = lists >= len(self.bias)
        known = np.where(is_new, 0, lists)
        logits = _logits(as_rows(users.vectors), users.bias, as_rows(self.vectors), self.bias, rows, known, sizes)
        logits[is_new] = self.settings.prior
        log_safety: Array = -(np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))))
        return log_safety

    def fold_in(self) -> FoldIn[BiasedUsers]:
        """Trains the new user for as many epochs as the others had, with the items held still."""
        items = sgd.frozen_items(self.vectors, self.bias - np.float32(self.settings.prior))
        order = np.zeros(self.epochs, np.int64)

        def fold_in(pairs: Pairs) -> BiasedUsers:
            user = sgd.start_parameters(1, self.vectors.shape[1], 0)
            _epoch(pairs.history(), pairs.rating, user.side(), items.side(), order, stream(0), self.settings)
            return finish_users(user)

        return fold_in
