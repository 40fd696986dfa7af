"""Reduces a block's events to one labelled row for each (user, item) pair.

The result is CSR: `indptr` by user; `items` ascending within a user, and -1 for an item outside the catalogue;
`label`, `confidence`, `weak`; and `rating` and `time`, which are empty where the log has none.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from yeanay_udfs.data.times import ALL_TIME, Span
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.runtime.arrays import NEGATIVE, NO_TIME, POSITIVE, UNKNOWN, Array, Arrays

ALL_PARTS = -1
LABEL_NAMES = ("negative", "unknown", "positive")


class Rules(NamedTuple):
    """What each rule says, by its number, and how confidence adds up."""

    label: Array
    weak: Array
    confidence: Array
    cap: float
    half_life: float  # microseconds; 0 is none
    as_of: int
    since: int = NO_TIME  # the start of the training window; earlier events are dislikes, kept to be excluded


@kernel
def _resolve(
    indptr: Array, items: Array, rule: Array, confidence: Array, rating: Array, time: Array, parts: Array,
    part: int, rules: Rules,
) -> tuple[Array, Array, Array, Array, Array, Array, Array]:  # fmt: skip
    size = len(items)
    pair_indptr = np.zeros(len(indptr), np.int64)
    pair_items, pair_label = np.empty(size, np.int32), np.empty(size, np.int8)
    pair_confidence, pair_weak = np.empty(size, np.float32), np.empty(size, np.bool_)
    pair_rating, pair_time = np.empty(len(rating), np.float32), np.empty(len(time), np.int64)
    pairs = 0
    for user in range(len(indptr) - 1):
        row = indptr[user]
        while row < indptr[user + 1]:
            item, found = items[row], False
            strong, strong_time, last_time = UNKNOWN, NO_TIME, NO_TIME
            last_rating, rating_time, is_rated = np.nan, NO_TIME, False
            weak_net, weak_gross, has_weak = 0.0, 0.0, False
            liked_sum, liked_peak, rejected_sum, rejected_peak = 0.0, 0.0, 0.0, 0.0
            while row < indptr[user + 1] and items[row] == item:
                event, row = row, row + 1
                if part != ALL_PARTS and parts[event] != part:
                    continue
                found = True
                at = time[event] if len(time) else NO_TIME
                last_time = max(last_time, at)
                is_newer = not is_rated or at > rating_time
                has_rating = len(rating) > 0 and not np.isnan(rating[event])
                if has_rating and (is_newer or (at == rating_time and rating[event] < last_rating)):
                    last_rating, rating_time, is_rated = rating[event], at, True
                label = rules.label[rule[event]]
                if label == UNKNOWN:
                    continue
                # Sums of float32 terms in float64 do not depend on the order in which the events arrived.
                weight = confidence[event] if len(confidence) else rules.confidence[rule[event]]
                if rules.weak[rule[event]]:
                    weak_net, weak_gross, has_weak = weak_net + label * weight, weak_gross + weight, True
                elif strong == UNKNOWN or at > strong_time or (at == strong_time and label == NEGATIVE):
                    strong, strong_time = label, at
                if rules.half_life:
                    weight = np.float32(
                        min(weight, rules.cap) * max(0.5 ** ((rules.as_of - at) / rules.half_life), 1e-30)
                    )
                if label == POSITIVE:
                    liked_sum, liked_peak = liked_sum + weight, max(liked_peak, weight)
                else:
                    rejected_sum, rejected_peak = rejected_sum + weight, max(rejected_peak, weight)
            if not found:
                continue
            label = strong
            if strong == UNKNOWN and has_weak:
                # 0.1 + 0.2 - 0.3 is zero, whatever float32 makes of it.
                label = POSITIVE if weak_net > 1e-7 * weak_gross else NEGATIVE
            total, peak = (liked_sum, liked_peak) if label == POSITIVE else (rejected_sum, rejected_peak)
            pair_items[pairs], pair_label[pairs], pair_weak[pairs] = item, label, strong == UNKNOWN and has_weak
            damped = peak * (1 + np.log(total / peak)) if total > peak else peak
            pair_confidence[pairs] = min(damped, rules.cap)
            if len(rating):
                pair_rating[pairs] = last_rating
            if len(time):
                pair_time[pairs] = last_time
            pairs += 1
        pair_indptr[user + 1] = pairs
    return (
        pair_indptr, pair_items[:pairs], pair_label[:pairs], pair_confidence[:pairs], pair_weak[:pairs],
        pair_rating[:pairs], pair_time[:pairs],
    )  # fmt: skip


def _or_empty(arrays: Arrays, name: str, dtype: type) -> Array:
    # Read-only like a stored array, so that numba compiles one version for every kind of log.
    return arrays.get(name, np.frombuffer(b"", dtype))  # type: ignore[no-any-return]


def catalogue_numbers(ids: pa.Array, catalogue: pa.Array) -> Array:
    numbers: Array = pc.index_in(ids, value_set=catalogue).fill_null(-1).to_numpy()
    return numbers


def resolve_pairs(
    block: int,
    events: Arrays,
    split: Arrays,
    catalogue: Arrays,
    *,
    part: int,
    rules: Rules,
    keep_unseen: bool = False,
    span: Span = ALL_TIME,
) -> Arrays:
    indptr, items, label, confidence, weak, rating, time = _resolve(
        events["indptr"],
        events["items"],
        events["rule"],
        _or_empty(events, "confidence", np.float32),
        _or_empty(events, "rating", np.float32),
        _or_empty(events, "time", np.int64),
        _or_empty(split, "parts", np.int8),
        part,
        rules,
    )
    item_count = len(catalogue["item_ids"])
    items = catalogue_numbers(events["item_ids"], catalogue["item_ids"])[items]
    if not keep_unseen and (items < 0).any():  # An older model's catalogue.
        values = {
            "items": items,
            "label": label,
            "confidence": confidence,
            "weak": weak,
            "rating": rating,
            "time": time,
        }
        indptr = np.searchsorted(np.flatnonzero(items >= 0), indptr)
        items, label, confidence, weak, rating, time = (
            own[values["items"] >= 0] if len(own) else own for own in values.values()
        )
    counts = np.bincount(3 * (items.astype(np.int64) + 1) + label + 1, minlength=3 * (item_count + 1)).reshape(-1, 3)
    real_times = time[(time >= max(rules.since, span.first)) & (time <= span.last)]
    return {
        "indptr": indptr,
        "items": items,
        "label": label,
        "confidence": confidence,
        "weak": weak,
        "rating": rating,
        "time": time,
        "user_ids": events["user_ids"],
        "user_hash": events["user_hash"],
        "user_count": np.int64(np.count_nonzero(np.diff(indptr))),
        "row_count": np.int64(len(indptr) - 1),
        "label_counts": counts.sum(axis=0),
        "item_counts": counts[1:],
        "time_range": np.array([real_times.min(initial=-NO_TIME - 1), real_times.max(initial=NO_TIME)]),
    }


def pair_users(pairs: Arrays) -> Array:
    """The user of each pair."""
    return np.repeat(np.arange(len(pairs["indptr"]) - 1, dtype=np.int32), np.diff(pairs["indptr"]))


def pair_keys(pairs: Arrays, item_count: int) -> Array:
    """A number for each pair, which ascends as they do."""
    keys: Array = np.repeat(np.arange(len(pairs["indptr"]) - 1) * item_count, np.diff(pairs["indptr"]))
    keys += pairs["items"]
    return keys


def select_pairs(pairs: Arrays, keep: Array, *columns: str) -> Arrays:
    """The CSR of the pairs that a mask keeps, with `items` and the named columns."""
    kept = np.flatnonzero(keep)
    return {"indptr": np.searchsorted(kept, pairs["indptr"])} | {
        name: pairs[name][kept] for name in ("items", *columns)
    }


def pair_values(pairs: Arrays, kind: str, *columns: str) -> Arrays:
    """A CSR of `values`, by kind: positives (1), signed (+1, -1), ratings, rated (1) or outcome (1, 0)."""
    label = pairs["label"]
    if kind in ("ratings", "rated"):
        keep, values = ~np.isnan(pairs["rating"]), pairs["rating"] if kind == "ratings" else np.ones(len(label))
    elif kind == "outcome":
        keep, values = np.ones(len(label), bool), label == POSITIVE
    else:
        keep, values = label == POSITIVE if kind == "positives" else label != UNKNOWN, label
    own = select_pairs(pairs | {"values": values}, keep, "values", *columns)
    return own | {"values": own["values"].astype(np.float32)}


def training_weights(block: int, pairs: Arrays, *, negatives: bool, recency: tuple[int, float, float] | None) -> Arrays:
    """A pair's confidence, 0 if it is not trained on. `recency` is (the latest time, a half-life, the lowest share)."""
    label = pairs["label"]
    weight = pairs["confidence"] * ((label == POSITIVE) | ((label == NEGATIVE) & negatives))
    if recency:
        latest, half_life, floor = recency
        weight *= floor + (1 - floor) * np.exp2((np.minimum(pairs["time"] - latest, 0) / half_life).astype(np.float32))
    return {"weight": weight, "positive_sum": weight.sum(dtype=np.float64, where=label == POSITIVE)}


def value_sums(block: int, pairs: Arrays, *, kind: str) -> Arrays:
    """By label, the count, sum and sum of squares of the values; and their range."""
    own = pair_values(pairs, kind, "label")
    values = own["values"].astype(np.float64)
    sums = np.array([np.bincount(own["label"] + 1, terms, 3) for terms in (None, values, values * values)], np.float64)
    return {"sums": sums, "range": np.array([values.min(initial=np.inf), values.max(initial=-np.inf)])}


def count_recent_positives(block: int, pairs: Arrays, *, since: int, item_count: int) -> Arrays:
    recent = (pairs["label"] == POSITIVE) & (pairs["time"] > since)
    return {"counts": np.bincount(pairs["items"][recent], minlength=item_count)}


def feedback_rows(block: int, pairs: Arrays, catalogue: Arrays) -> Iterator[pa.Table]:
    users, size = pair_users(pairs), len(pairs["items"])
    for start in range(0, size, 1_000_000):
        rows = slice(start, start + 1_000_000)
        nothing = pa.nulls(len(users[rows]))
        rating = pa.array(pairs["rating"][rows], from_pandas=True) if len(pairs["rating"]) else nothing
        time = pa.array(pairs["time"][rows]) if len(pairs["time"]) else nothing
        yield pa.table(
            {
                "user_id": pairs["user_ids"].take(users[rows]).cast(pa.string()),
                "item_id": catalogue["item_ids"].take(pairs["items"][rows]).cast(pa.string()),
                "label": pa.array(LABEL_NAMES).take(pairs["label"][rows] + 1),
                "confidence": pairs["confidence"][rows],
                "weak": pairs["weak"][rows],
                "rating": rating.cast(pa.float32()),
                "time": time.cast(pa.timestamp("us", "UTC")),
            }
        )
