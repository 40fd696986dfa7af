"""Bayesian personalised ranking over three kinds of pair: liked > unseen, liked > rejected, unseen > rejected.

A sample (u, a, b) of weight w ascends w ln sigmoid(x_ua - x_ub) less an L2 penalty, where x_ui = p_u . q_i + bias_i.
With z = w sigmoid(x_ub - x_ua) the gradients are z (q_a - q_b) for p_u, z p_u for q_a and -z p_u for q_b.
Each row's step is Adagrad's, from the sum of its squared z.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.weights import Weighting
from yeanay_udfs.models import sgd
from yeanay_udfs.models.base import FoldIn
from yeanay_udfs.models.factors import BiasedFactorModel, UserVectors, keep_vectors
from yeanay_udfs.models.sampling import (
    LIKED,
    NO_MEETING,
    REJECTED,
    UNSEEN,
    Histories,
    Meeting,
    Sampler,
    draw_samples,
    make_histories,
    make_sampler,
    places_of,
)
from yeanay_udfs.models.sgd import Parameters, Side
from yeanay_udfs.native.adagrad import next_rate
from yeanay_udfs.native.jit import helper, inline, kernel
from yeanay_udfs.native.randomness import draw, stream, uniform
from yeanay_udfs.native.registers import Row, dot, load, prefetch_row, store
from yeanay_udfs.native.vectors import sigmoid
from yeanay_udfs.runtime.arrays import Array


class Settings(NamedTuple):
    learning_rate: float
    regularization: float
    candidates: int
    rejected_candidates: int
    liked_over_rejected: float
    unseen_over_rejected: float
    item_bias: bool


def cool(settings: Settings, heat: float) -> Settings:
    return settings._replace(learning_rate=heat * settings.learning_rate)


@inline
def _score(taste: Row, items: Side, item: int) -> np.float32:
    score: np.float32 = dot(taste, load(items.vectors, item)) + items.bias[np.uint64(item)]
    return score


@inline
def _step(
    p: Row, users: Side, items: Side, user: int, better: int, worse: int, z: np.float32, settings: Settings
) -> Row:
    """Update the two items, and return the user's new vector."""
    u, a, b = np.uint64(user), np.uint64(better), np.uint64(worse)
    rate = np.float32(settings.learning_rate)
    decay = np.float32(settings.regularization)
    user_rate = next_rate(users.steps, u, z * z, rate)
    a_rate = next_rate(items.steps, a, z * z, rate)
    b_rate = next_rate(items.steps, b, z * z, rate)
    q_a, q_b = load(items.vectors, a), load(items.vectors, b)
    store(items.vectors, a, q_a + a_rate * (z * p - decay * q_a))
    store(items.vectors, b, q_b - b_rate * (z * p + decay * q_b))
    if settings.item_bias:
        items.bias[a] += a_rate * (z - decay * items.bias[a])
        items.bias[b] -= b_rate * (z + decay * items.bias[b])
    return p + user_rate * (z * (q_a - q_b) - decay * p)


@inline
def _hardest_unseen(taste: Row, items: Side, samples: Array, row: int) -> tuple[int, np.float32]:
    """The sample's highest-scoring unseen item, and its score."""
    hardest = samples[row, UNSEEN]
    highest = _score(taste, items, hardest)
    for column in range(UNSEEN + 1, samples.shape[1]):
        score = _score(taste, items, samples[row, column])
        if score > highest:
            hardest, highest = samples[row, column], score
    return hardest, highest


@inline
def _hardest_rejected(
    taste: Row, items: Side, rejected: Array, hardest: int, candidates: int, random: np.uint64
) -> tuple[np.uint64, int, np.float32]:
    """The position and score of the highest-scoring of one given rejected item and some more drawn at random."""
    highest = _score(taste, items, rejected[hardest])
    for _ in range(1, candidates):
        random, position = draw(random, len(rejected))
        score = _score(taste, items, rejected[position])
        if score > highest:
            hardest, highest = position, score
    return random, hardest, highest


@inline
def _prefetch_sample(items: Side, liked: Array, samples: Array, row: int) -> None:
    if samples[row, LIKED] >= 0:
        prefetch_row(items.vectors, liked[samples[row, LIKED]])
    for column in range(UNSEEN, samples.shape[1]):
        prefetch_row(items.vectors, samples[row, column])


@helper
def _train_user(
    data: Histories, users: Side, items: Side, user: int, sampler: Sampler, random: np.uint64, settings: Settings
) -> tuple[np.uint64, float, int]:
    """Draw a user's samples and take a step for each. Returns the generator's state, the loss and their number."""
    liked = data.liked.items[places_of(data.liked, user)]
    liked_weights = data.liked.weights[places_of(data.liked, user)]
    rejected = data.rejected.items[places_of(data.rejected, user)]
    rejected_weights = data.rejected.weights[places_of(data.rejected, user)]
    random, rounding = uniform(random)
    counts = (
        len(liked),
        int(settings.liked_over_rejected * len(rejected) + rounding),
        int(settings.unseen_over_rejected * len(rejected) + rounding),
    )
    random, drawn = draw_samples(sampler, user, liked, rejected, counts, random)
    samples = sampler.samples
    taste = load(users.vectors, user)
    loss = 0.0
    for row in range(drawn):
        _prefetch_sample(items, liked, samples, min(row + 1, drawn - 1))
        liked_at, rejected_at = samples[row, LIKED], samples[row, REJECTED]
        better = liked[liked_at] if liked_at >= 0 else samples[row, UNSEEN]
        weight = liked_weights[liked_at] if liked_at >= 0 else np.float32(1)
        if rejected_at < 0:
            worse, worse_score = _hardest_unseen(taste, items, samples, row)
        else:
            random, rejected_at, worse_score = _hardest_rejected(
                taste, items, rejected, rejected_at, settings.rejected_candidates, random
            )
            worse = rejected[rejected_at]
            rejection = rejected_weights[rejected_at]
            weight = np.sqrt(weight * rejection) if liked_at >= 0 else rejection
        wrong = sigmoid(worse_score - _score(taste, items, better))
        taste = _step(taste, users, items, user, better, worse, weight * wrong, settings)
        loss += float(wrong)
    store(users.vectors, user, taste)
    return random, loss, drawn


@kernel
def _epoch(
    data: Histories, users: Side, items: Side, order: Array, sampler: Sampler, random: np.uint64, settings: Settings
) -> tuple[float, int]:
    loss, samples = 0.0, 0
    for user in order:
        random, own_loss, own_samples = _train_user(data, users, items, user, sampler, random, settings)
        loss += own_loss
        samples += own_samples
    return loss, samples


def _train(
    data: Histories, users: Parameters, items: Parameters, order: Array, random: np.uint64, settings: Settings
) -> tuple[float, int]:
    most_liked = np.diff(data.liked.indptr).max(initial=0)
    most_rejected = np.diff(data.rejected.indptr).max(initial=0)
    most_samples = most_liked + int((settings.liked_over_rejected + settings.unseen_over_rejected) * most_rejected) + 3
    sampler = make_sampler(len(items.steps), most_samples, settings.candidates)
    return _epoch(data, users.side(), items.side(), order, sampler, random, settings)


def epoch(
    data: Histories, users: Parameters, items: Parameters, random: np.uint64, settings: Settings
) -> tuple[float, int]:
    """The loss is the summed probability of ordering a sampled pair wrongly."""
    return _train(data, users, items, sgd.shuffled(data.user_count, random), random, settings)


@dataclass(frozen=True)
class BprModel(BiasedFactorModel[UserVectors]):
    weighting: Weighting
    settings: Settings
    epochs: int
    meeting: Meeting = NO_MEETING

    kind: ClassVar = "bpr"

    def fold_in(self) -> FoldIn[UserVectors]:
        """Trains the new user for as many epochs as the others had, with the items held still."""
        items = sgd.frozen_items(self.vectors, self.bias)

        def fold_in(pairs: Pairs) -> UserVectors:
            user = sgd.start_parameters(1, self.vectors.shape[1], 0)
            data = make_histories(pairs, weighting=self.weighting, meeting=self.meeting)
            _train(data, user, items, np.zeros(self.epochs, np.int64), stream(0), self.settings)
            return keep_vectors(user)

        return fold_in
