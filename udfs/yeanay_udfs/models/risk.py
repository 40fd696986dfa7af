"""Logistic matrix factorisation of whether an observed pair is negative.

Where pairs have ratings the same factors also predict those, since 5 stars against 4 says something about taste that
the label does not.
"""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.randomness import draw
from yeanay_udfs.native.registers import Rows, as_rows, dot, load, store
from yeanay_udfs.native.vectors import sigmoid
from yeanay_udfs.runtime.arrays import NEGATIVE, Array, Arrays


class Settings(NamedTuple):
    learning_rate: float
    regularization: float
    prior: float  # the logit of the overall share of negatives
    rating_weight: float
    mean_rating: float
    logit_per_star: float


@kernel
def _epoch(
    indptr: Array, pair_items: Array, label: Array, rating: Array, users: Rows, user_bias: Array, user_steps: Array,
    items: Rows, bias: Array, steps: Array, order: Array, random: np.uint64, settings: Settings,
) -> tuple[float, int]:  # fmt: skip
    rate, decay, loss = np.float32(settings.learning_rate), np.float32(settings.regularization), 0.0
    for user in order:
        first, count = indptr[user], indptr[user + 1] - indptr[user]
        random, pair = draw(random, count)
        for _ in range(count):
            pair = pair + 1 if pair + 1 < count else 0
            u, i = np.uint64(user), np.uint64(pair_items[first + pair])
            p, q = load(users, u), load(items, i)
            score = user_bias[u] + bias[i] + dot(p, q)
            error = np.float32(label[first + pair] == NEGATIVE) - sigmoid(np.float32(settings.prior) + score)
            loss += float(error * error)
            if settings.rating_weight and not np.isnan(rating[first + pair]):
                wanted = settings.logit_per_star * (rating[first + pair] - settings.mean_rating)
                error += np.float32(settings.rating_weight * (wanted - score))
            work = error * error + np.float32(1e-3)
            user_steps[u] += work
            steps[i] += work
            user_rate, item_rate = rate / np.sqrt(user_steps[u]), rate / np.sqrt(steps[i])
            store(users, u, p + user_rate * (error * q - decay * p))
            store(items, i, q + item_rate * (error * p - decay * q))
            user_bias[u] += user_rate * (error - decay * user_bias[u])
            bias[i] += item_rate * (error - decay * bias[i])
    return loss, len(pair_items)


def epoch(
    pairs: Arrays, users: Arrays, items: Arrays, random: np.uint64, settings: Settings, order: Array | None = None
) -> tuple[float, int]:
    """The loss is the summed squared error of the probability."""
    order = np.random.default_rng(random).permutation(len(users["vectors"])) if order is None else order
    return _epoch(
        pairs["indptr"], pairs["items"], pairs["label"], pairs["rating"], as_rows(users["vectors"]), users["bias"],
        users["steps"], as_rows(items["vectors"]), items["bias"], items["steps"], order, random, settings,
    )  # fmt: skip
