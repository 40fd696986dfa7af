"""How much a pair counts: its confidence, scaled so that the positives average 1, and perhaps lowered by its age."""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.native.jit import inline, kernel
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, UNKNOWN, Array

EQUAL = 0.0  # the scale at which every pair counts 1


@inline
def weight_of(label: int, confidence: np.float32, scale: float) -> np.float32:
    """A pair's weight, without recency. An unknown pair has no confidence, and counts 1."""
    return confidence * np.float32(scale) if scale != EQUAL and label != UNKNOWN else np.float32(1)


@inline
def vote_of(label: int, confidence: np.float32, scale: float, negative_weight: float) -> np.float32:
    """A like's weight, or minus `negative_weight` times a dislike's, or 0."""
    sign = np.float32((label == POSITIVE) - negative_weight * (label == NEGATIVE))
    return sign * weight_of(label, confidence, scale)


@kernel
def pair_weights(label: Array, confidence: Array, scale: float) -> Array:
    weights = np.empty(len(label), np.float32)
    for pair in range(len(label)):
        weights[pair] = weight_of(label[pair], confidence[pair], scale)
    return weights


@kernel
def pair_votes(label: Array, confidence: Array, scale: float, negative_weight: float) -> Array:
    votes = np.empty(len(label), np.float32)
    for pair in range(len(label)):
        votes[pair] = vote_of(label[pair], confidence[pair], scale, negative_weight)
    return votes


class Weighting(NamedTuple):
    """The weights of a model that trains on likes, and perhaps on dislikes, with recency."""

    scale: float = 1.0
    negatives: bool = False
    latest: int = 0
    half_life: float = 0.0  # microseconds; 0 is no recency
    floor: float = 1.0  # the share of its weight that the oldest pair keeps

    def unscaled(self, pairs: Pairs) -> Array:
        """Each pair's confidence times its recency, or 0 if it is not trained on."""
        label = pairs.label
        weights: Array = pairs.confidence * ((label == POSITIVE) | ((label == NEGATIVE) & self.negatives))
        if self.half_life:
            half_lives = np.minimum(pairs.time - self.latest, 0) / self.half_life
            weights *= self.floor + (1 - self.floor) * np.exp2(half_lives.astype(np.float32))
        return weights


def sum_like_weights(pairs: Pairs, *, weighting: Weighting) -> float:
    return float(weighting.unscaled(pairs).sum(dtype=np.float64, where=pairs.label == POSITIVE))
