"""Learns a blend's weights: a softmax regression for what is liked, and a logistic one for what is rejected.

A candidate x of a user with the context c has the logit x' W c. Signals and contexts are standardised while learning.
"""

import os
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.optimize
import scipy.special

from yeanay_udfs.models.learned_blend import CONTEXTS, Weights
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.ranking.columns import NEW
from yeanay_udfs.ranking.examples import Examples
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, UNKNOWN, Array, row_of_each, slices, starts_after
from yeanay_udfs.runtime.tasks import thread_pools

_RELEVANCE_PENALTY = 10.0
_RISK_PENALTY = 300.0
_ITERATIONS = 60
_USERS_A_THREAD = 1000
Loss = Callable[[Array], tuple[float, Array]]


@kernel
def _softmax_loss(
    signals: Array, labels: Array, multiples: Array, indptr: Array, user_weights: Array, gradients: Array
) -> float:
    """The summed cross-entropy of each user's likes among their candidates. Writes its gradient for each user."""
    logits = np.empty(np.diff(indptr).max(), np.float32)
    width = signals.shape[1]
    loss = 0.0
    for user in range(len(indptr) - 1):
        first = indptr[user]
        size = indptr[user + 1] - first
        likes = 0
        liked_sum = 0.0
        for slot in range(size):
            logit = np.float32(0)
            for column in range(width):
                logit += signals[first + slot, column] * user_weights[user, column]
            logits[slot] = logit
            likes += labels[first + slot] == POSITIVE
            liked_sum += logit * (labels[first + slot] == POSITIVE)
        if not likes:
            continue
        highest = logits[:size].max()
        total = 0.0
        for slot in range(size):
            logits[slot] = multiples[first + slot] * np.exp(max(logits[slot] - highest, np.float32(-50)))
            total += logits[slot]
        loss += np.log(total) + highest - liked_sum / likes
        for slot in range(size):
            error = np.float32(logits[slot] / total - (labels[first + slot] == POSITIVE) / likes)
            for column in range(width):
                gradients[user, column] += error * signals[first + slot, column]
    return loss


def _minimise(loss: Loss, start: Array, penalty: Array | float) -> Array:
    """The weights with the least loss, held towards their start by an L2 penalty."""

    def objective(flat: Array) -> tuple[float, Array]:
        change = flat.reshape(start.shape)
        value, gradient = loss(start + change)
        return value + float((penalty * change**2).sum()), (gradient + 2 * penalty * change).ravel()

    options = {"maxiter": _ITERATIONS}
    found = scipy.optimize.minimize(objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    weights: Array = start + found.x.reshape(start.shape)
    return weights


def _learn_relevance(examples: Examples, start: Array, is_free: Array) -> Array:
    indptr = starts_after(examples.sizes)
    parts = list(slices(len(examples.sizes), _USERS_A_THREAD))

    def loss(weights: Array) -> tuple[float, Array]:
        user_weights = examples.contexts @ weights.T.astype(np.float32)
        gradients = np.zeros_like(user_weights)

        def of_part(users: slice) -> float:
            own = indptr[users.start : users.stop + 1]
            table = (examples.signals, examples.labels, examples.multiples)
            return _softmax_loss(*table, own, user_weights[users], gradients[users])

        value = sum(pool.map(of_part, parts))
        return value, gradients.T @ examples.contexts * is_free[:, None]

    with thread_pools().limit(limits=1), ThreadPoolExecutor(os.cpu_count()) as pool:
        return _minimise(loss, start, _RELEVANCE_PENALTY)


def _learn_risk(examples: Examples) -> Array:
    """The chance of a dislike among the candidates that were liked or rejected. The last row is the intercept."""
    judged = np.flatnonzero(examples.labels != UNKNOWN)
    signals = np.column_stack([examples.signals[judged], np.ones(len(judged), np.float32)])
    contexts = examples.contexts[row_of_each(starts_after(examples.sizes))[judged]]
    is_rejected = examples.labels[judged] == NEGATIVE

    def loss(weights: Array) -> tuple[float, Array]:
        logits = (signals @ weights.astype(np.float32) * contexts).sum(axis=1, dtype=np.float64)
        errors = (scipy.special.expit(logits) - is_rejected).astype(np.float32)
        return float(np.logaddexp(0, logits).sum() - logits @ is_rejected), signals.T @ (contexts * errors[:, None])

    start = np.zeros((signals.shape[1], len(CONTEXTS)))
    start[-1, 0] = scipy.special.logit((is_rejected.sum() + 0.5) / (len(judged) + 1))
    penalty = np.full(start.shape, _RISK_PENALTY)
    penalty[-1] = 1
    return _minimise(loss, start, penalty) if is_rejected.any() else start


def _standardise(values: Array) -> tuple[Array, Array]:
    """In place. Returns each column's mean and its deviation, which is 1 where the column is constant."""
    sample = values[:: 1 + len(values) // 100_000]
    centre = sample.mean(axis=0, dtype=np.float64)
    spread = sample.std(axis=0, dtype=np.float64)
    spread = np.where(spread < 1e-6, 1, np.maximum(spread, 0.02))
    values -= centre.astype(np.float32)
    values /= spread.astype(np.float32)
    return centre, spread


def _as_matrix(prior: dict[str, float], names: tuple[str, ...]) -> Array:
    weights = np.zeros((len(names), len(CONTEXTS)), np.float32)
    weights[:, 0] = [prior.get(name, 0) for name in names]
    return weights


def learn_weights(examples: Examples | None, prior: dict[str, float], fixed: Collection[str] = ()) -> Weights:
    """The fewer the examples, the nearer the weights stay to the `prior`, by signal. It overwrites the examples.

    The `fixed` signals keep their prior relevance.
    """
    if examples is None:
        names = tuple(prior)
        return Weights(names, _as_matrix(prior, names), np.zeros((len(names) + 1, len(CONTEXTS)), np.float32))
    centre, spread = _standardise(examples.signals)
    context_centre, context_spread = _standardise(examples.contexts[:, 1:])
    # Standardised contexts are the raw ones times this.
    conversion = np.diag([1, *(1 / context_spread)])
    conversion[0, 1:] = -context_centre / context_spread

    is_free = np.array([name not in fixed for name in examples.names])
    relevance = _learn_relevance(examples, _as_matrix(prior, examples.names) * spread[:, None], is_free)
    relevance = relevance / spread[:, None] @ conversion.T
    risk = _learn_risk(examples) @ conversion.T
    risk[:-1] /= spread[:, None]
    risk[-1] -= centre @ risk[:-1]
    return Weights(examples.names, relevance.astype(np.float32), risk.astype(np.float32))


def learn_order_of_new_items(examples: Examples | None, prior: dict[str, float]) -> dict[str, float]:
    """The weights of the columns for new items, from examples in which every candidate is one."""
    if examples is None:
        return {name: weight for name, weight in prior.items() if name.startswith(f"{NEW} ")}
    examples.contexts[:, 1:] = 0  # They are the same for every user.
    weights = learn_weights(examples, prior)
    learned = zip(weights.signals, weights.dense_relevance[:, 0].tolist(), strict=True)
    return {name: weight for name, weight in learned if name.startswith(f"{NEW} ")}
