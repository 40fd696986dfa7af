"""Scorers: a stored model names one, and it fills in every item's score for some of a block's users."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from yeanay_udfs.arrays import Array, Arrays
from yeanay_udfs.jit import kernel

# fill(the users' rows in the block, out[users, items])
Fill = Callable[[Array, Array], None]


class Scorer(NamedTuple):
    prepare: Callable[[Arrays, Arrays, Arrays], Fill]  # from the block's pairs, its user state and the item state
    floor: float  # a score at or below this is no evidence, and the popularity list takes over


def _constant(pairs: Arrays, users: Arrays, items: Arrays) -> Fill:
    def fill(rows: Array, out: Array) -> None:
        out[:] = items["scores"]

    return fill


def _factors(pairs: Arrays, users: Arrays, items: Arrays) -> Fill:
    """user vector . item vector + item bias. A user's own bias moves every item alike, so it is left out."""
    has_bias = "bias" in items
    item_side = np.column_stack([items["vectors"], items["bias"]]) if has_bias else items["vectors"]
    item_side = np.ascontiguousarray(item_side.T)

    def fill(rows: Array, out: Array) -> None:
        vectors = users["vectors"][rows]
        user_side = np.column_stack([vectors, np.ones(len(rows), np.float32)]) if has_bias else vectors
        np.matmul(user_side, item_side, out=out)
        out[~vectors.any(axis=1)] = -np.inf  # ALS gives a zero vector to someone it could not place.

    return fill


@kernel
def _add_channels(
    indptr: Array, items: Array, label: Array, channels: Array, weights: Array, rows: Array, out: Array
) -> None:
    for position, user in enumerate(rows):
        scores = out[position]
        scores[:] = 0
        for pair in range(indptr[user], indptr[user + 1]):
            channel = channels[label[pair] + 1]
            if channel >= 0:
                row = weights[items[pair], channel]
                for item in range(len(scores)):
                    scores[item] += row[item]


def _channels(pairs: Arrays, users: Arrays, items: Arrays) -> Fill:
    """The sum of weights[item, channel, :] over the history, with channels positive, negative and unknown in turn."""
    channels = np.array([1, 2, 0])
    channels[channels >= items["weights"].shape[1]] = -1

    def fill(rows: Array, out: Array) -> None:
        _add_channels(pairs["indptr"], pairs["items"], pairs["label"], channels, items["weights"], rows, out)

    return fill


SCORERS = {
    "constant": Scorer(_constant, -np.inf),
    "factors": Scorer(_factors, -np.inf),
    "channels": Scorer(_channels, 0.0),
}
