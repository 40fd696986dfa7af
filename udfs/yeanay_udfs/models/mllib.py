"""Rows for MLlib's ALS, and its factors back into blocks. A user's MLlib id is row x stride + block."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from yeanay_udfs.data.feedback import pair_users, pair_values
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, Array, Arrays


def signed_confidences(
    block: int, pairs: Arrays, weights: Arrays, catalogue: Arrays, *, stride: int, scale: float, negative_weight: float
) -> Iterator[pa.Table]:
    """MLlib reads a rating r as confidence 1 + alpha |r| in a target of 1 if r > 0, else 0."""
    label = pairs["label"]
    rating = (
        weights["weight"]
        * np.float32(scale)
        * ((label == POSITIVE) - np.float32(negative_weight) * (label == NEGATIVE))
    )
    users = pair_users(pairs)
    # MLlib regularises by the count of positives, so a row with none can be singular. Its vector is zero anyway.
    has_positive = np.bincount(users[rating > 0], minlength=len(pairs["indptr"])) > 0
    kept = np.flatnonzero((rating != 0) & has_positive[users] & (catalogue["positives"][pairs["items"]] > 0))
    users = users[kept] * np.int32(stride) + np.int32(block)
    yield pa.table({"user": users, "item": pairs["items"][kept], "rating": rating[kept].astype(np.float32)})


def centred_values(block: int, pairs: Arrays, *, stride: int, kind: str, mean: float) -> Iterator[pa.Table]:
    own = pair_values(pairs, kind)
    users = pair_users(own) * np.int32(stride) + np.int32(block)
    yield pa.table({"user": users, "item": own["items"], "rating": own["values"] - np.float32(mean)})


def place_vectors(factors: pa.Table, rows: int, rank: int, stride: int = 1) -> Array:
    """Rows that MLlib never saw stay zero."""
    factors = factors.filter(pc.is_valid(factors["features"]))
    vectors = np.zeros((rows, rank), np.float32)
    vectors[factors["id"].to_numpy() // stride] = pc.list_flatten(factors["features"]).to_numpy().reshape(-1, rank)
    return vectors


def user_vectors(block: int, factors: pa.Table, pairs: Arrays, *, stride: int, rank: int) -> Arrays:
    return {"vectors": place_vectors(factors, len(pairs["indptr"]) - 1, rank, stride)}
