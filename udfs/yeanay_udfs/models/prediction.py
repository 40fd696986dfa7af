"""Predictions for given pairs, the biases-only baseline, and the sums behind prediction metrics.

A block of queries has `users` (rows of the block) and `items`, each -1 where unknown, and `time`.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from yeanay_udfs.data.feedback import catalogue_numbers, pair_users, pair_values
from yeanay_udfs.models.mf import Periods, drift_at
from yeanay_udfs.runtime.arrays import GROUPS, NEGATIVE, POSITIVE, Array, Arrays

BINS = 4096
Curve = tuple[list[float], list[float]]  # raw predictions, and what they become


def fit_biases(block: int, pairs: Arrays, items: Arrays, *, kind: str, mean: float, prior: float) -> Arrays:
    """The users' biases given the items', and this block's sums towards the items' next."""
    own = pair_values(pairs, kind)
    users, sizes, residual = pair_users(own), np.diff(own["indptr"]), own["values"] - mean
    bias = np.bincount(users, residual - items["bias"][own["items"]], len(sizes)) / (sizes + prior)
    sums = [np.bincount(own["items"], weights, len(items["bias"])) for weights in (None, residual - bias[users])]
    return {"user.bias": bias.astype(np.float32), "user.size": sizes, "item_sums": np.array(sums, np.float64)}


def holdout_queries(block: int, pairs: Arrays, *, kind: str, latest: int) -> Arrays:
    own = pair_values(pairs, kind, "label", *(["time"] if len(pairs["time"]) else []))
    users = pair_users(own)
    groups = (pairs["user_hash"] % np.uint64(GROUPS)).astype(np.int64)[users]
    return own | {"users": users, "groups": groups, "time": own.get("time", np.full(len(users), latest))}


def given_queries(block: int, rows: pa.Table, pairs: Arrays, catalogue: Arrays, *, latest: int) -> Arrays:
    """The caller's own columns ride along in `given`."""
    user_ids, item_ids = (rows[name].cast(pa.large_string()).combine_chunks() for name in ("user_id", "item_id"))
    return {
        "users": catalogue_numbers(user_ids, pairs["user_ids"]),
        "items": catalogue_numbers(item_ids, catalogue["item_ids"]),
        "time": rows["time"].fill_null(latest).to_numpy(),
        "given": rows["given"].combine_chunks(),
    }


def predict_factors(block: int, queries: Arrays, users: Arrays, items: Arrays) -> Arrays:
    """The sum of whichever terms the model has; an unknown user or item adds none of its own."""
    prediction = np.full(len(queries["users"]), items.get("mean", 0), np.float32)
    for start in range(0, len(prediction), 2**16):
        part = slice(start, start + 2**16)
        u, i, time = (queries[name][part] for name in ("users", "items", "time"))
        for side, at in ((users, u), (items, i)):
            prediction[part] += side["bias"][at] * (at >= 0) if "bias" in side else 0
        if "vectors" not in users:
            continue
        taste = users["vectors"][u]
        if "drift" in users:
            drift = drift_at(time, u, users)
            periods = Periods(items["period_start"], items["period_length"], items["period_bias"].shape[1])
            prediction[part] += drift * users["drift"][u] + items["period_bias"][i, periods.of(time)]
            taste = taste + drift[:, None] * users["drift_vectors"][u]
        prediction[part] += np.einsum("pr,pr->p", taste, items["vectors"][i])
    return {"prediction": prediction}


def finish(
    block: int, queries: Arrays, raw: Arrays, users: Arrays, items: Arrays, *, curve: Curve, baseline_curve: Curve
) -> Arrays:
    """The model's prediction where it knows the user and the item, else the baseline's; each through its curve."""
    u, i = queries["users"], queries["items"]
    is_known = (u >= 0) & (i >= 0) & (users["size"][u] > 0) & (items["size"][i] > 0) & np.isfinite(raw["prediction"])
    baseline = np.interp(predict_factors(block, queries, users, items)["prediction"], *baseline_curve)
    prediction = np.where(is_known, np.interp(raw["prediction"], *curve), baseline)
    return {"prediction": prediction.astype(np.float32), "is_known": is_known}


def error_sums(block: int, queries: Arrays, found: Arrays, *, low: float, high: float, is_outcome: bool) -> Arrays:
    """By group of users: pairs, absolute error, squared error and log loss. And histograms of the predictions."""
    prediction, truth = found["prediction"].astype(np.float64), queries["values"]
    chance = np.clip(np.where(truth > 0, prediction, 1 - prediction), 1e-9, 1)
    terms = (None, np.abs(prediction - truth), np.square(prediction - truth), -np.log(chance))
    bins = np.clip((prediction - low) / ((high - low) or 1) * BINS, 0, BINS - 1).astype(np.int64)
    is_positive = queries["label"] == POSITIVE
    classes = (is_positive, ~is_positive if is_outcome else queries["label"] == NEGATIVE)
    return {
        "sums": np.array([np.bincount(queries["groups"], term, GROUPS) for term in terms], np.float64),
        "histograms": np.array([np.bincount(bins[own], minlength=BINS) for own in classes]),
        "known_histograms": np.array([np.bincount(bins[own & found["is_known"]], minlength=BINS) for own in classes]),
    }


def prediction_rows(block: int, queries: Arrays, found: Arrays) -> Iterator[pa.Table]:
    source: Array = found["is_known"].astype(np.int8)
    yield pa.table(
        {
            "given": queries["given"],
            "prediction": found["prediction"],
            "source": pa.array(["baseline", "model"]).take(source),
        }
    )
