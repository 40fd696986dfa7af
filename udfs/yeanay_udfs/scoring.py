"""Scorers: a stored model names one, and it fills in every item's score for some of a block's users."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from yeanay_udfs.arrays import DENSE, NEGATIVE, POSITIVE, Array, Arrays, with_prefix
from yeanay_udfs.feedback import training_weights
from yeanay_udfs.jit import kernel

# fill(the block's pairs, its user state, some users' rows, out[users, items])
Fill = Callable[[Arrays, Arrays, Array, Array], None]
BLEND_SIGN = "+"
_HIDDEN_VALUES = 2**17


class Scorer(NamedTuple):
    prepare: Callable[[Arrays], Fill]  # from the item state
    floor: float  # a score at or below this is no evidence, and the popularity list takes over


def _constant(items: Arrays) -> Fill:
    def fill(pairs: Arrays, users: Arrays, rows: Array, out: Array) -> None:
        out[:] = items["scores"]

    return fill


def _factors(items: Arrays) -> Fill:
    """user vector . item vector + item bias. A user's own bias moves every item alike, so it is left out."""
    has_bias = "bias" in items
    item_side = np.column_stack([items["vectors"], items["bias"]]) if has_bias else items["vectors"]
    item_side = np.ascontiguousarray(item_side.T)

    def fill(pairs: Arrays, users: Arrays, rows: Array, out: Array) -> None:
        vectors = users["vectors"][rows]
        # Someone without a vector scores 0 throughout, and so gets the fallback.
        np.matmul(np.column_stack([vectors, vectors.any(axis=1)]) if has_bias else vectors, item_side, out=out)

    return fill


def _network(items: Arrays) -> Fill:
    """NeuMF's logit, a user and a bounded run of items at a time."""
    network = with_prefix(items, DENSE)
    rank, first = len(network["product"]), network["weights0"]
    product = _factors({"vectors": items["vectors"][:, :rank] * network["product"], "bias": items["bias"]})
    from_items, step = items["vectors"][:, rank:] @ first[rank:] + network["offsets0"], _HIDDEN_VALUES // first.shape[1]

    def fill(pairs: Arrays, users: Arrays, rows: Array, out: Array) -> None:
        vectors = users["vectors"][rows]
        product(pairs, {"vectors": vectors[:, :rank]}, np.arange(len(rows)), out)
        for row in np.flatnonzero(vectors.any(axis=1)):
            for start in range(0, len(from_items), step):
                hidden = np.maximum(from_items[start : start + step] + vectors[row, rank:] @ first[:rank], 0)
                for number in range(1, (len(network) - 2) // 2):
                    hidden = np.maximum(hidden @ network[f"weights{number}"] + network[f"offsets{number}"], 0)
                out[row, start : start + step] += hidden @ network["output"]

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


def _channels(items: Arrays) -> Fill:
    """The sum of weights[item, channel, :] over the history."""
    channels = label_channels(items["weights"].shape[1])

    def fill(pairs: Arrays, users: Arrays, rows: Array, out: Array) -> None:
        _add_channels(pairs["indptr"], pairs["items"], pairs["label"], channels, items["weights"], rows, out)

    return fill


@kernel
def _add_neighbours(
    indptr: Array, items: Array, label: Array, neighbours: Array, similarities: Array, negative_weight: float,
    rows: Array, out: Array,
) -> None:  # fmt: skip
    out[:] = 0
    for position, user in enumerate(rows):
        for pair in range(indptr[user], indptr[user + 1]):
            vote = np.float32((label[pair] == POSITIVE) - negative_weight * (label[pair] == NEGATIVE))
            for slot in range(neighbours.shape[1] if vote else 0):  # An empty slot adds 0 to the last item.
                out[position, neighbours[items[pair], slot]] += vote * similarities[items[pair], slot]


def _neighbours(items: Arrays) -> Fill:
    """Each liked item adds its similarity to its neighbours, and each rejected one takes it away."""
    model = items["neighbours"], items["similarities"], float(items["negative_weight"])

    def fill(pairs: Arrays, users: Arrays, rows: Array, out: Array) -> None:
        _add_neighbours(pairs["indptr"], pairs["items"], pairs["label"], *model, rows, out)

    return fill


def _listed(items: Arrays) -> Fill:
    """Scores that were worked out in training, for a few items of each user."""

    def fill(pairs: Arrays, users: Arrays, rows: Array, out: Array) -> None:
        out[:] = 0
        np.add.at(out, (np.arange(len(rows))[:, None], users["items"][rows]), users["scores"][rows])

    return fill


def _history(items: Arrays) -> Fill:
    """The user's own liked items, by their weight."""
    recency = (int(items["latest"]), float(items["half_life"]), float(items["floor"])) if items["half_life"] else None

    def fill(pairs: Arrays, users: Arrays, rows: Array, out: Array) -> None:
        indptr, out[:] = pairs["indptr"], 0
        part = {
            name: pairs[name][indptr[rows[0]] : indptr[rows[-1] + 1]]
            for name in ("items", "label", "confidence", "time")
        }
        owners = np.repeat(np.arange(rows[0], rows[-1] + 1), np.diff(indptr[rows[0] : rows[-1] + 2]))
        wanted, weight = np.isin(owners, rows), training_weights(0, part, negatives=False, recency=recency)["weight"]
        out[np.searchsorted(rows, owners[wanted]), part["items"][wanted]] = weight[wanted]

    return fill


_SCORERS = {
    "constant": Scorer(_constant, -np.inf),
    "factors": Scorer(_factors, -np.inf),
    "network": Scorer(_network, -np.inf),
    "channels": Scorer(_channels, 0.0),
    "neighbours": Scorer(_neighbours, 0.0),
    "listed": Scorer(_listed, 0.0),
    "history": Scorer(_history, 0.0),
}


def blend_member(number: int, arrays: Arrays) -> Arrays:
    return {f"member{number}_{name}": array for name, array in arrays.items()}


def join_members(block: int, pairs: Arrays, *users: Arrays) -> Arrays:
    return {name: array for number, own in enumerate(users) for name, array in blend_member(number, own).items()}


def _blend(items: Arrays, members: list[Scorer]) -> Fill:
    states = [with_prefix(items, f"member{number}_") for number in range(len(members))]
    fills = [member.prepare(state) for member, state in zip(members, states, strict=True)]

    def fill(pairs: Arrays, users: Arrays, rows: Array, out: Array) -> None:
        out[:], scores = 0, np.empty_like(out)
        for number, fill_member in enumerate(fills):
            fill_member(pairs, with_prefix(users, f"member{number}_"), rows, scores)
            scores *= np.float32(states[number]["blend_weight"])
            out += scores

    return fill


def find_scorer(name: str) -> Scorer:
    """One of those above, or several joined by BLEND_SIGN."""
    members = [_SCORERS[member] for member in name.split(BLEND_SIGN)]
    if len(members) == 1:
        return members[0]
    return Scorer(partial(_blend, members=members), min(member.floor for member in members))
