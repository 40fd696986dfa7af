"""Matrix factorisation of observed values, after Koren, Bell and Volinsky 2009.

    value = mean + b_u + d a_u + b_i + b_i,period + q_i . (p_u + d r_u)

where d is how far the pair's time lies from the user's own mean time. Without temporal dynamics there are no a, r and
periods. A row with n pairs is penalised by regularization x n + prior, and its biases by bias_prior.
"""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.by_item import route_pairs
from yeanay_udfs.data.feedback import pair_users, pair_values
from yeanay_udfs.models import sgd
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.randomness import draw
from yeanay_udfs.native.registers import Rows, as_rows, dot, load, store
from yeanay_udfs.runtime.arrays import UNKNOWN, Array, Arrays

_DRIFT_POWER, _MOST_DRIFT = 0.4, 1.5
_FINER = 4
_MOST_RATE = np.float32(0.25)  # A row with few ratings would otherwise overshoot them, and can diverge.
_NONE, _NO_ROWS = np.empty(0, np.float32), np.empty((0, 0), np.float32)


class Settings(NamedTuple):
    learning_rate: float
    regularization: float
    prior: float
    bias_prior: float
    temporal_prior: float  # of a; r and the periods' biases have _FINER times as much
    biases: bool
    is_temporal: bool


class Periods(NamedTuple):
    start: float
    length: float
    size: int

    def of(self, time: Array) -> Array:
        periods: Array = np.clip((time - self.start) // self.length, 0, self.size - 1).astype(np.int32)
        return periods


def user_clocks(block: int, pairs: Arrays) -> Arrays:
    """The mean and the spread of each user's times."""
    users, sizes = pair_users(pairs), np.maximum(np.diff(pairs["indptr"]), 1)
    centre = np.bincount(users, pairs["time"], len(sizes)) / sizes
    spread = np.sqrt(np.bincount(users, np.square(pairs["time"] - centre[users]), len(sizes)) / sizes)
    return {"centre": centre, "spread": np.where(spread > 1e3, spread, np.inf)}


def drift_at(time: Array, users: Array, clocks: Arrays) -> Array:
    offset = (time - clocks["centre"][users]) / np.maximum(clocks["spread"][users], 1)
    drift: Array = (np.sign(offset) * np.minimum(np.abs(offset) ** _DRIFT_POWER, _MOST_DRIFT)).astype(np.float32)
    return drift


def prepare(
    block: int, pairs: Arrays, *, kind: str, mean: float, unit: float, scale: float, periods: Periods | None,
    item_sizes: Array, item_blocks: int,
) -> Arrays:  # fmt: skip
    """`scale` turns confidence into weight, or is 0 for equal weights. With `item_blocks` it is for ALS, else SGD."""
    own = pair_values(pairs, kind, "label", "confidence", *(["time"] if periods else []))
    weight = np.where((own["label"] == UNKNOWN) | (not scale), 1, own["confidence"] * scale).astype(np.float32)
    data = {"indptr": own["indptr"], "items": own["items"], "weight": weight}
    data["values"] = (own["values"] - np.float32(mean)) / np.float32(unit)
    if periods:
        data |= {
            "drift": drift_at(own["time"], pair_users(own), user_clocks(block, pairs)),
            "period": periods.of(own["time"]),
        }
    if item_blocks:
        return route_pairs(data, item_blocks)
    return data | {"user_hash": pairs["user_hash"], "item_shares": (1 / np.maximum(item_sizes, 1)).astype(np.float32)}


def start_users(block: int, data: Arrays, items: Arrays, seed: int) -> Arrays:
    users = sgd.start_users(block, data, items, seed)
    drift = {"drift": np.zeros_like(users["bias"]), "drift_vectors": np.zeros_like(users["vectors"])}
    return users | drift if "drift" in data else users


@kernel
def _epoch(
    indptr: Array, pair_items: Array, values: Array, weight: Array, drift: Array, period: Array, item_shares: Array,
    users: Rows, user_bias: Array, user_steps: Array, user_drift: Array, drift_vectors: Rows, items: Rows,
    bias: Array, steps: Array, period_bias: Array, order: Array, random: np.uint64, settings: Settings,
) -> tuple[float, int]:  # fmt: skip
    rate, decay, loss = np.float32(settings.learning_rate), np.float32(settings.regularization), 0.0
    prior, bias_prior = np.float32(settings.prior), np.float32(settings.bias_prior)
    for user in order:
        first, count, u = indptr[user], indptr[user + 1] - indptr[user], np.uint64(user)
        random, at = draw(random, count)
        share = np.float32(1 / max(count, 1))
        for _ in range(count):
            at = at + 1 if at + 1 < count else 0
            pair, i, d = np.uint64(first + at), np.uint64(pair_items[first + at]), np.float32(0)
            p, q = load(users, u), load(items, i)
            error = values[pair] - user_bias[u] - bias[i] - dot(p, q)
            if settings.is_temporal:
                d = drift[pair]
                error -= d * (user_drift[u] + dot(load(drift_vectors, u), q)) + period_bias[i, period[pair]]
            loss += error * error
            error *= weight[pair]
            user_steps[u] += error * error + np.float32(1e-3)
            steps[i] += error * error + np.float32(1e-3)
            user_rate = min(rate / np.sqrt(user_steps[u]), _MOST_RATE)
            item_rate = min(rate / np.sqrt(steps[i]), _MOST_RATE)
            # Shrinking by division cannot overshoot, however few pairs a row has.
            user_keep = np.float32(1) / (np.float32(1) + user_rate * (decay + prior * share))
            item_keep = np.float32(1) / (np.float32(1) + item_rate * (decay + prior * item_shares[i]))
            user_move, item_move = user_rate * error, item_rate * error
            if settings.is_temporal:
                drift_keep = np.float32(1 / (1 + user_rate * (decay + _FINER * settings.temporal_prior * share)))
                r = load(drift_vectors, u)
                store(drift_vectors, u, drift_keep * (r + user_move * d * q))
                q = q + item_move * d * r
                user_drift[u] = (user_drift[u] + user_move * d) / (1 + user_rate * settings.temporal_prior * share)
                period_decay = item_rate * _FINER * settings.temporal_prior * item_shares[i] * period_bias.shape[1]
                period_bias[i, period[pair]] = (period_bias[i, period[pair]] + item_move) / (1 + period_decay)
            store(users, u, user_keep * (p + user_move * q))
            store(items, i, item_keep * (q + item_move * p))
            if settings.biases:
                user_bias[u] = (user_bias[u] + user_move) / (np.float32(1) + user_rate * bias_prior * share)
                bias[i] = (bias[i] + item_move) / (np.float32(1) + item_rate * bias_prior * item_shares[i])
    return loss, len(pair_items)


def _times(data: Arrays) -> tuple[Array, Array]:
    return data.get("drift", np.frombuffer(b"", np.float32)), data.get("period", np.frombuffer(b"", np.int32))


def epoch(data: Arrays, users: Arrays, items: Arrays, random: np.uint64, settings: Settings) -> tuple[float, int]:
    """The loss is the summed squared error."""
    order: Array = np.random.default_rng(random).permutation(len(users["vectors"]))
    return _epoch(
        data["indptr"], data["items"], data["values"], data["weight"], *_times(data), data["item_shares"],
        as_rows(users["vectors"]), users["bias"], users["steps"], users.get("drift", _NONE),
        as_rows(users["drift_vectors" if settings.is_temporal else "vectors"]), as_rows(items["vectors"]),
        items["bias"], items["steps"],
        items.get("period_bias", _NO_ROWS), order, random, settings,
    )  # fmt: skip


@kernel
def _ridge(
    indptr: Array, columns: Array, targets: Array, weight: Array, drift: Array, period: Array, steady: Array,
    drifting: Array, first_period: int, per_pair: Array, prior: Array,
) -> tuple[Array, float]:  # fmt: skip
    """A ridge regression for each row, whose features are steady[column] + d drifting[column], and the period."""
    width = len(prior)
    solved, loss = np.zeros((len(indptr) - 1, width), np.float32), 0.0
    features, weighed = np.zeros((512, width)), np.zeros(512)
    for row in range(len(solved)):
        first, last = indptr[row], indptr[row + 1]
        system, right = np.diag(prior + per_pair * (last - first)), np.zeros(width)
        for start in range(first, last, len(features)):
            size = min(len(features), last - start)
            for at in range(size):
                pair, root = start + at, np.sqrt(weight[start + at])
                features[at] = 0
                for column in range(steady.shape[1]):
                    moved = drift[pair] * drifting[columns[pair], column] if len(drift) else 0.0
                    features[at, column] = root * (steady[columns[pair], column] + moved)
                if first_period < width:
                    features[at, first_period + period[pair]] = root
                weighed[at] = root * targets[pair]
            system += features[:size].T @ features[:size]
            right += weighed[:size] @ features[:size]
            loss += float(weighed[:size] @ weighed[:size])
        if last > first:
            solution = np.linalg.solve(system, right)
            solved[row] = solution
            loss -= float(solution @ right)
    return solved, loss


def _solve(
    data: Arrays, targets: Array, steady: list[Array], drifting: list[Array], penalties: list[tuple[int, float, float]]
) -> tuple[list[Array], float]:
    """`penalties` has (width, for each pair, prior) for each part of a row; the parts come back apart."""
    widths, per_pair, prior = zip(*penalties, strict=True)
    fixed = np.column_stack(steady).astype(np.float32)
    solved, loss = _ridge(
        data["indptr"], data["columns"], targets.astype(np.float32), data["weight"], *_times(data), fixed,
        np.column_stack(drifting).astype(np.float32) if drifting else _NO_ROWS, fixed.shape[1],
        np.repeat(np.array(per_pair, float), widths), np.repeat(np.array(prior, float), widths) + 1e-9,
    )  # fmt: skip
    return [np.ascontiguousarray(part) for part in np.split(solved, np.cumsum(widths)[:-1], axis=1)], loss


def solve_users(data: Arrays, _: Arrays, items: Arrays, gram: Array, settings: Settings) -> tuple[Arrays, float]:
    q, at, rank = items["vectors"], data["columns"], len(gram)
    one, targets = np.ones((len(q), 1)), data["values"] - items["bias"][at]
    steady, penalties = (
        [q, one * settings.biases],
        [(rank, settings.regularization, settings.prior), (1, 0.0, settings.bias_prior)],
    )
    if not settings.is_temporal:
        (vectors, bias), loss = _solve(data, targets, steady, [], penalties)
        return {"vectors": vectors, "bias": bias[:, 0]}, loss
    penalties += [(rank, settings.regularization, _FINER * settings.temporal_prior), (1, 0.0, settings.temporal_prior)]
    targets, zeros = targets - items["period_bias"][at, data["period"]], [0 * q, 0 * one]
    (vectors, bias, drift_vectors, drift), loss = _solve(data, targets, [*steady, *zeros], [*zeros, q, one], penalties)
    return {"vectors": vectors, "bias": bias[:, 0], "drift_vectors": drift_vectors, "drift": drift[:, 0]}, loss


def solve_items(data: Arrays, own: Arrays, users: Arrays, gram: Array, settings: Settings) -> tuple[Arrays, float]:
    p, at = users["vectors"], data["columns"]
    one, targets = np.ones((len(p), 1)), data["values"] - users["bias"][at]
    penalties, drifting = [(len(gram), settings.regularization, settings.prior), (1, 0.0, settings.bias_prior)], []
    if settings.is_temporal:
        penalties.append((own["period_bias"].shape[1], 0.0, _FINER * settings.temporal_prior))
        targets, drifting = targets - data["drift"] * users["drift"][at], [users["drift_vectors"], 0 * one]
    (vectors, bias, *periods), loss = _solve(data, targets, [p, one * settings.biases], drifting, penalties)
    return {"vectors": vectors, "bias": bias[:, 0]} | ({"period_bias": periods[0]} if periods else {}), loss


def finish_users(block: int, users: Arrays, pairs: Arrays, *, unit: float) -> Arrays:
    """Back in the ratings' own units, which the vectors get from the items' side."""
    scaled = {name: array * np.float32(unit if array.ndim == 1 else 1) for name, array in users.items()}
    return scaled | user_clocks(block, pairs) if "drift" in users else scaled
