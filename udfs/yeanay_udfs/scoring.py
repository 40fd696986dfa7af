"""Scorers: a stored model names one, and it fills in every item's score for some of a block's users."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from yeanay_udfs.arrays import Array, Arrays, with_prefix
from yeanay_udfs.jit import kernel

# fill(the users' rows in the block, out[users, items])
Fill = Callable[[Array, Array], None]
BLEND_SIGN = "+"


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


def label_channels(count: int) -> Array:
    """The channel of label + 1, or -1. Channels are positive, negative and unknown in turn."""
    channels = np.array([1, 2, 0])
    channels[channels >= count] = -1
    return channels


def _channels(pairs: Arrays, users: Arrays, items: Arrays) -> Fill:
    """The sum of weights[item, channel, :] over the history."""
    channels = label_channels(items["weights"].shape[1])

    def fill(rows: Array, out: Array) -> None:
        _add_channels(pairs["indptr"], pairs["items"], pairs["label"], channels, items["weights"], rows, out)

    return fill


_SCORERS = {
    "constant": Scorer(_constant, -np.inf),
    "factors": Scorer(_factors, -np.inf),
    "channels": Scorer(_channels, 0.0),
}


def blend_member(number: int, arrays: Arrays) -> Arrays:
    return {f"member{number}_{name}": array for name, array in arrays.items()}


def join_members(block: int, pairs: Arrays, *users: Arrays) -> Arrays:
    return {name: array for number, own in enumerate(users) for name, array in blend_member(number, own).items()}


def _blend(pairs: Arrays, users: Arrays, items: Arrays, members: list[Scorer]) -> Fill:
    parts = []
    for number, member in enumerate(members):
        own_users, own_items = (with_prefix(side, f"member{number}_") for side in (users, items))
        parts.append((member.prepare(pairs, own_users, own_items), np.float32(own_items["blend_weight"])))

    def fill(rows: Array, out: Array) -> None:
        out[:], scores = 0, np.empty_like(out)
        for fill_member, weight in parts:
            fill_member(rows, scores)
            scores *= weight
            out += scores

    return fill


def find_scorer(name: str) -> Scorer:
    """One of those above, or several joined by BLEND_SIGN."""
    members = [_SCORERS[member] for member in name.split(BLEND_SIGN)]
    if len(members) == 1:
        return members[0]
    return Scorer(partial(_blend, members=members), min(member.floor for member in members))
