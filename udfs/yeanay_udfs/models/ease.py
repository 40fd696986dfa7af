"""EASE with a channel for each label: a ridge regression of each item on the weights of the user's other pairs.

Feature f = item x channels + channel. With G the features' Gram matrix and P = (G + reg I)^-1, the weights that
predict a mix t of item j's own channels S, with every weight on S held at zero, are  -P[:, S] P[S, S]^-1 t.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.linalg import lapack

from yeanay_udfs.data.pairs import History, Pairs
from yeanay_udfs.data.weights import EQUAL, pair_weights, weight_of
from yeanay_udfs.models.base import HistoryModel, Scorer
from yeanay_udfs.models.reasons import Reasons
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.top_k import insert
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, POSITIVE, Array
from yeanay_udfs.runtime.blocks import Blocks

_TILE = 64
_CHANNELS = (1, 2, 0)  # by label + 1: the channels are positive, negative and unknown in turn


@kernel
def _add_users(indptr: Array, features: Array, weights: Array, first_row: int, stripe: Array) -> None:
    """A user's features ascend, so their earlier ones give the lower triangle."""
    for user in range(len(indptr) - 1):
        first = np.uint64(indptr[user])
        for pair in range(first, np.uint64(indptr[user + 1])):
            if first_row <= features[pair] < first_row + len(stripe):
                row = stripe[features[pair] - first_row]
                weight = np.float64(weights[pair])
                for other in range(first, pair + np.uint64(1)):
                    row[np.uint64(features[other])] += weight * weights[other]


def gram_stripe(block: int, *, pairs: Blocks[Pairs], channels: int, scale: float, bounds: Array) -> Array:
    """Rows bounds[block] to bounds[block + 1] of G's lower triangle, up to the last row's diagonal.

    A task reads all the pairs, so that none holds a whole G.
    """
    stripe = np.zeros((bounds[block + 1] - bounds[block], bounds[block + 1]))
    for own in pairs.each():
        channel = np.take(_CHANNELS, own.label + 1)
        kept = own.select(channel < channels)
        features = kept.items * channels + channel[kept.places]
        weights = pair_weights(own.label, own.confidence, scale)[kept.places]
        _add_users(kept.indptr, features, weights, bounds[block], stripe)
    return stripe.astype(np.float32)


@kernel
def _mirror(matrix: Array) -> None:
    """Copy the lower triangle over the upper, in tiles that fit the cache."""
    for top in range(0, len(matrix), _TILE):
        for left in range(0, top + 1, _TILE):
            for row in range(top, min(top + _TILE, len(matrix))):
                for column in range(left, min(left + _TILE, row)):
                    matrix[column, row] = matrix[row, column]


def solve(gram: Array, regularization: float, targets: Array) -> Array:
    """weights[item, channel, predicted item], from the lower triangle of a float32 G, which is overwritten."""
    channels = len(targets)
    item_count = len(gram) // channels
    gram[np.diag_indices(len(gram))] += regularization
    factor, failed = lapack.spotrf(gram.T, overwrite_a=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError
    inverse = lapack.spotri(factor, overwrite_c=True)[0].T
    _mirror(inverse)
    blocks = inverse.reshape(item_count, channels, item_count, channels)
    items = np.arange(item_count)
    mixes = np.linalg.solve(blocks[items, :, items, :].astype(np.float64), targets[:, None])[..., 0]
    weights: Array = np.einsum("icjs,js->icj", blocks, -mixes.astype(np.float32))
    weights[items, :, items] = 0
    return weights


@kernel
def _add_rows(history: History, scale: float, weights: Array, rows: Array, out: Array) -> None:
    indptr, items, label, confidence = history
    for position, user in enumerate(rows):
        scores = out[position]
        for pair in range(indptr[user], indptr[user + 1]):
            channel = _CHANNELS[label[pair] + 1]
            if channel < weights.shape[1]:
                row = weights[items[pair], channel]
                weight = weight_of(label[pair], confidence[pair], scale)
                for item in range(len(scores)):
                    scores[item] += weight * row[item]


@kernel
def _find_reasons(history: History, scale: float, weights: Array, lists: Array, out: Reasons) -> None:
    indptr, items, label, confidence = history
    reasons, strengths = out
    for user in range(len(lists)):
        for pair in range(indptr[user], indptr[user + 1]):
            weight = weight_of(label[pair], confidence[pair], scale)
            for slot in range(lists.shape[1] if label[pair] == POSITIVE else 0):
                strength = weight * weights[items[pair], 0, lists[user, slot]]
                if lists[user, slot] >= 0 and strength > strengths[user, slot, -1]:
                    insert(strengths[user, slot], reasons[user, slot], reasons.shape[2], strength, items[pair])


@dataclass(frozen=True)
class EaseModel(HistoryModel):
    """A score is the sum of weights[item, channel, :] over the user's pairs, each times the pair's weight."""

    weights: Array
    scale: float = EQUAL

    kind: ClassVar = "ease"
    least_score: ClassVar = ABOVE_ZERO

    def scorer(self) -> Scorer[None]:
        return self._score

    def _score(self, pairs: Pairs, users: None, rows: Array, out: Array) -> None:
        out[:] = 0
        _add_rows(pairs.history(), self.scale, self.weights, rows, out)

    def item_vectors(self) -> Array:
        return self.weights[:, 0]

    def explain(self, pairs: Pairs, lists: Array, reasons: Reasons) -> None:
        _find_reasons(pairs.history(), self.scale, self.weights, lists, reasons)
