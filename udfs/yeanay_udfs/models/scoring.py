"""Scorers: a stored model names one, and it fills in every item's score for some of a block's users."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.feedback import training_weights
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, DENSE, LOWEST, NEGATIVE, POSITIVE, Array, Arrays, runs, with_prefix

# fill(the block's pairs, its user state, some users' rows, out[users, items])
Fill = Callable[[Arrays, Arrays, Array, Array], None]
BLEND_SIGN = "+"
_HIDDEN_ITEMS = 1800


class Scorer(NamedTuple):
    prepare: Callable[[Arrays], Fill]  # from the item state
    least: np.float32  # a lower score is no evidence, and the popularity list takes over


def multiply(users: Array, item_side: Array, out: Array) -> None:
    (np.multiply if len(item_side) == 1 else np.matmul)(users, item_side, out=out)  # NumPy is slow at rank 1.


@dataclass(frozen=True)
class Product:
    """A `Fill` that is one product of matrices, so that ranking can bound scores without working them out."""

    user_side: Callable[[Arrays, Array], Array]  # from the user state and some rows
    item_side: Array  # [rank, items]

    def __call__(self, pairs: Arrays, users: Arrays, rows: Array, out: Array) -> None:
        multiply(self.user_side(users, rows), self.item_side, out)


def _constant(items: Arrays) -> Fill:
    return Product(lambda users, rows: np.ones((len(rows), 1), np.float32), items["scores"][None])


def _factors(items: Arrays) -> Fill:
    """user vector . item vector + item bias. A user's own bias moves every item alike, so it is left out."""
    has_bias = "bias" in items

    def user_side(users: Arrays, rows: Array) -> Array:
        vectors = users["vectors"][rows]
        # Someone without a vector scores 0 throughout, and so gets the fallback.
        return np.column_stack([vectors, vectors.any(axis=1)]) if has_bias else vectors

    item_side = np.column_stack([items["vectors"], items["bias"]]) if has_bias else items["vectors"]
    return Product(user_side, np.ascontiguousarray(item_side.T))


@kernel
def _rectified(values: Array, offsets: Array, out: Array) -> Array:
    for unit in range(len(offsets)):
        offset = offsets[unit]
        for item in range(values.shape[1]):
            out[unit, item] = max(values[unit, item] + offset, np.float32(0))
    return out


def _network(items: Arrays) -> Fill:
    """NeuMF's logit, a user and a bounded run of items at a time."""
    network = with_prefix(items, DENSE)
    rank, first = len(network["product"]), network["weights0"]
    product = _factors({"vectors": items["vectors"][:, :rank] * network["product"], "bias": items["bias"]})
    from_items = items["vectors"][:, rank:] @ first[rank:] + network["offsets0"]
    # Items run along the rows, since NumPy is slow along short ones.
    parts = [np.ascontiguousarray(part.T) for part in runs(from_items, _HIDDEN_ITEMS)]
    layers = [(network[f"weights{at}"].T, network[f"offsets{at}"]) for at in range(1, (len(network) - 2) // 2)]

    def fill(pairs: Arrays, users: Arrays, rows: Array, out: Array) -> None:
        vectors = users["vectors"][rows]
        product(pairs, {"vectors": vectors[:, :rank]}, np.arange(len(rows)), out)
        from_users, placed = vectors[:, rank:] @ first[:rank], np.flatnonzero(vectors.any(axis=1))
        for number, part in enumerate(parts):
            scores, inputs = out[:, number * _HIDDEN_ITEMS :][:, :_HIDDEN_ITEMS], np.empty_like(part)
            for row in placed:
                hidden = _rectified(part, from_users[row], inputs)
                for weights, offsets in layers:
                    hidden = weights @ hidden
                    _rectified(hidden, offsets, hidden)
                scores[row] += network["output"] @ hidden

    return fill


@kernel
def _add_channels(
    indptr: Array, items: Array, label: Array, channels: Array, weights: Array, rows: Array, out: Array
) -> None:
    for position, user in enumerate(rows):
        scores = out[position]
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
        out[:] = 0
        _add_channels(pairs["indptr"], pairs["items"], pairs["label"], channels, items["weights"], rows, out)

    return fill


@kernel
def _add_neighbours(
    indptr: Array, items: Array, label: Array, neighbours: Array, similarities: Array, negative_weight: float,
    rows: Array, out: Array,
) -> None:  # fmt: skip
    for position, user in enumerate(rows):
        for pair in range(indptr[user], indptr[user + 1]):
            vote = np.float32((label[pair] == POSITIVE) - negative_weight * (label[pair] == NEGATIVE))
            for slot in range(neighbours.shape[1] if vote else 0):  # An empty slot adds 0 to the last item.
                out[position, neighbours[items[pair], slot]] += vote * similarities[items[pair], slot]


def _neighbours(items: Arrays) -> Fill:
    """Each liked item adds its similarity to its neighbours, and each rejected one takes it away."""
    model = items["neighbours"], items["similarities"], float(items["negative_weight"])

    def fill(pairs: Arrays, users: Arrays, rows: Array, out: Array) -> None:
        out[:] = 0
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
    "constant": Scorer(_constant, LOWEST),
    "factors": Scorer(_factors, LOWEST),
    "network": Scorer(_network, LOWEST),
    "channels": Scorer(_channels, ABOVE_ZERO),
    "neighbours": Scorer(_neighbours, ABOVE_ZERO),
    "listed": Scorer(_listed, ABOVE_ZERO),
    "history": Scorer(_history, ABOVE_ZERO),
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
    return Scorer(partial(_blend, members=members), min(member.least for member in members))
