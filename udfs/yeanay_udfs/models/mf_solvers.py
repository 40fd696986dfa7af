"""The two solvers of `mf`, whose docstring has the model and its letters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.by_item import SparseRows
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.models import sgd
from yeanay_udfs.models.alternating import Routed, route_pairs
from yeanay_udfs.models.factors import Factors
from yeanay_udfs.models.mf import Scaling
from yeanay_udfs.models.sgd import Parameters, Side
from yeanay_udfs.native.adagrad import next_rate
from yeanay_udfs.native.jit import helper, kernel
from yeanay_udfs.native.randomness import draw
from yeanay_udfs.native.registers import Rows, as_rows, dot, load, store
from yeanay_udfs.runtime.arrays import Array, no_values

_FINER = 4
_MOST_RATE = np.float32(0.25)  # A row with few ratings would otherwise overshoot them, and can diverge.
_RIDGE_ROWS = 512
_NO_ROWS = np.empty((0, 0), np.float32)


class Settings(NamedTuple):
    learning_rate: float
    regularization: float
    prior: float
    bias_prior: float
    temporal_prior: float  # of a; r and the periods' biases have _FINER times as much
    biases: bool
    is_temporal: bool


class Observed(NamedTuple):
    """What `Scaling.observed` gives, by name. `drift` and `period` are empty without temporal dynamics."""

    indptr: Array
    columns: Array
    values: Array
    weight: Array
    drift: Array = no_values(np.float32)
    period: Array = no_values(np.int32)

    @classmethod
    def of(cls, rows: SparseRows) -> "Observed":
        return cls(rows.indptr, rows.columns, *rows.values)


# SGD


class Ratings(NamedTuple):
    pairs: Observed
    item_shares: Array  # 1 / each item's pairs in all blocks

    @property
    def user_count(self) -> int:
        return len(self.pairs.indptr) - 1


class _Dynamics(NamedTuple):
    user_drift: Array
    drift_vectors: Rows
    period_bias: Array


def prepare_sgd(pairs: Pairs, *, scaling: Scaling, item_sizes: Array) -> Ratings:
    return Ratings(Observed.of(scaling.observed(pairs)), (1 / np.maximum(item_sizes, 1)).astype(np.float32))


def start_temporal_users(block: int, data: Ratings, items: Parameters, seed: int) -> Parameters:
    users = sgd.start_users(block, data, items, seed)
    zeros = users.apply(np.zeros_like)
    return replace(users, vectors=users.vectors + zeros.vectors, biases=users.biases + zeros.biases)


@helper
def _train_user(
    data: Ratings, users: Side, items: Side, dynamics: _Dynamics, user: int, turn: int, settings: Settings
) -> float:
    """Take a step for each of a user's pairs, from the one after `turn`. Returns the summed squared error."""
    pairs = data.pairs
    user_drift, drift_vectors, period_bias = dynamics
    rate = np.float32(settings.learning_rate)
    decay = np.float32(settings.regularization)
    prior = np.float32(settings.prior)
    bias_prior = np.float32(settings.bias_prior)
    one = np.float32(1)
    u = np.uint64(user)
    count = pairs.indptr[user + 1] - pairs.indptr[user]
    share = np.float32(1 / max(count, 1))
    loss = 0.0
    for _ in range(count):
        turn = turn + 1 if turn + 1 < count else 0
        pair = np.uint64(pairs.indptr[user] + turn)
        i = np.uint64(pairs.columns[pair])
        item_share = data.item_shares[i]
        p, q = load(users.vectors, u), load(items.vectors, i)
        error = pairs.values[pair] - users.bias[u] - items.bias[i] - dot(p, q)
        d = np.float32(0)
        if settings.is_temporal:
            d = pairs.drift[pair]
            error -= d * (user_drift[u] + dot(load(drift_vectors, u), q)) + period_bias[i, pairs.period[pair]]
        loss += error * error
        error *= pairs.weight[pair]
        user_rate = min(next_rate(users.steps, u, error * error, rate), _MOST_RATE)
        item_rate = min(next_rate(items.steps, i, error * error, rate), _MOST_RATE)
        user_move = user_rate * error
        item_move = item_rate * error
        # Shrinking by division cannot overshoot, however few pairs a row has.
        user_keep = one / (one + user_rate * (decay + prior * share))
        item_keep = one / (one + item_rate * (decay + prior * item_share))
        if settings.is_temporal:
            drift_keep = np.float32(1 / (1 + user_rate * (decay + _FINER * settings.temporal_prior * share)))
            r = load(drift_vectors, u)
            store(drift_vectors, u, drift_keep * (r + user_move * d * q))
            q = q + item_move * d * r
            user_drift[u] = (user_drift[u] + user_move * d) / (1 + user_rate * settings.temporal_prior * share)
            period = pairs.period[pair]
            period_decay = item_rate * _FINER * settings.temporal_prior * item_share * period_bias.shape[1]
            period_bias[i, period] = (period_bias[i, period] + item_move) / (1 + period_decay)
        store(users.vectors, u, user_keep * (p + user_move * q))
        store(items.vectors, i, item_keep * (q + item_move * p))
        if settings.biases:
            users.bias[u] = (users.bias[u] + user_move) / (one + user_rate * bias_prior * share)
            items.bias[i] = (items.bias[i] + item_move) / (one + item_rate * bias_prior * item_share)
    return loss


@kernel
def _epoch(
    data: Ratings, users: Side, items: Side, dynamics: _Dynamics, order: Array, random: np.uint64, settings: Settings
) -> float:
    indptr = data.pairs.indptr
    loss = 0.0
    for user in order:
        random, turn = draw(random, indptr[user + 1] - indptr[user])
        loss += _train_user(data, users, items, dynamics, user, turn, settings)
    return loss


def epoch(
    data: Ratings, users: Parameters, items: Parameters, random: np.uint64, settings: Settings
) -> tuple[float, int]:
    """The loss is the summed squared error."""
    # Without temporal dynamics the kernel reads none of these, and only their types matter.
    period_bias = items.biases[1] if settings.is_temporal else _NO_ROWS
    dynamics = _Dynamics(users.biases[-1], as_rows(users.vectors[-1]), period_bias)
    order = sgd.shuffled(data.user_count, random)
    return _epoch(data, users.side(), items.side(), dynamics, order, random, settings), len(data.pairs.columns)


# ALS


def prepare_als(pairs: Pairs, *, scaling: Scaling, item_blocks: int) -> Routed:
    return route_pairs(scaling.observed(pairs), item_blocks)


class _Part(NamedTuple):
    """Some columns of a row's solution, and their penalty."""

    width: int
    per_pair: float
    prior: float


@kernel
def _ridge(
    pairs: Observed, targets: Array, steady: Array, drifting: Array, per_pair: Array, prior: Array
) -> tuple[Array, float]:
    """A ridge regression for each row. Its features are steady[column] + d drifting[column], and then the period."""
    indptr, columns, _, weight, drift, period = pairs
    width = len(prior)
    solved = np.zeros((len(indptr) - 1, width), np.float32)
    features = np.zeros((_RIDGE_ROWS, width))
    weighed = np.zeros(_RIDGE_ROWS)
    loss = 0.0
    for row in range(len(solved)):
        first, last = indptr[row], indptr[row + 1]
        system = np.diag(prior + per_pair * (last - first))
        right = np.zeros(width)
        for start in range(first, last, _RIDGE_ROWS):
            size = min(_RIDGE_ROWS, last - start)
            for line in range(size):
                pair = start + line
                root = np.sqrt(weight[pair])
                features[line] = 0
                for column in range(steady.shape[1]):
                    moved = drift[pair] * drifting[columns[pair], column] if len(drift) else 0.0
                    features[line, column] = root * (steady[columns[pair], column] + moved)
                if steady.shape[1] < width:
                    features[line, steady.shape[1] + period[pair]] = root
                weighed[line] = root * targets[pair]
            system += features[:size].T @ features[:size]
            right += weighed[:size] @ features[:size]
            loss += float(weighed[:size] @ weighed[:size])
        if last > first:
            solution = np.linalg.solve(system, right)
            solved[row] = solution
            loss -= float(solution @ right)
    return solved, loss


def _solve(
    pairs: Observed, targets: Array, steady: list[Array], drifting: list[Array], parts: list[_Part]
) -> tuple[list[Array], float]:
    """Each part of the rows' solutions, and the loss."""
    widths = [part.width for part in parts]
    solved, loss = _ridge(
        pairs,
        targets.astype(np.float32),
        np.column_stack(steady).astype(np.float32),
        np.column_stack(drifting).astype(np.float32) if drifting else _NO_ROWS,
        np.repeat([float(part.per_pair) for part in parts], widths),
        np.repeat([float(part.prior) for part in parts], widths) + 1e-9,
    )
    return [np.ascontiguousarray(part) for part in np.split(solved, np.cumsum(widths)[:-1], axis=1)], loss


def _steady_parts(rank: int, settings: Settings) -> list[_Part]:
    return [_Part(rank, settings.regularization, settings.prior), _Part(1, 0, settings.bias_prior)]


def solve_users(
    rows: SparseRows, own: Factors | None, items: Factors, gram: Array, settings: Settings
) -> tuple[Factors, float]:
    pairs = Observed.of(rows)
    (q,) = items.vectors
    ones = np.ones((len(q), 1))
    targets = pairs.values - items.biases[0][pairs.columns]
    steady = [q, ones * settings.biases]
    parts = _steady_parts(len(gram), settings)
    if not settings.is_temporal:
        (p, bias), loss = _solve(pairs, targets, steady, [], parts)
        return Factors((p,), (bias[:, 0],)), loss
    targets -= items.biases[1][pairs.columns, pairs.period]
    parts.append(_Part(len(gram), settings.regularization, _FINER * settings.temporal_prior))
    parts.append(_Part(1, 0, settings.temporal_prior))
    zeros = [0 * q, 0 * ones]
    (p, bias, r, drift), loss = _solve(pairs, targets, [*steady, *zeros], [*zeros, q, ones], parts)
    return Factors((p, r), (bias[:, 0], drift[:, 0])), loss


def solve_items(
    rows: SparseRows, own: Factors, users: Factors, gram: Array, settings: Settings
) -> tuple[Factors, float]:
    pairs = Observed.of(rows)
    p = users.vectors[0]
    ones = np.ones((len(p), 1))
    targets = pairs.values - users.biases[0][pairs.columns]
    parts = _steady_parts(len(gram), settings)
    drifting = []
    if settings.is_temporal:
        targets -= pairs.drift * users.biases[1][pairs.columns]
        parts.append(_Part(own.biases[1].shape[1], 0, _FINER * settings.temporal_prior))
        drifting = [users.vectors[1], 0 * ones]
    (q, bias, *period_bias), loss = _solve(pairs, targets, [p, ones * settings.biases], drifting, parts)
    return Factors((q,), (bias[:, 0], *period_bias)), loss
