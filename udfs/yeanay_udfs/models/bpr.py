"""Bayesian personalised ranking over three kinds of pair: liked > unseen, liked > rejected, unseen > rejected.

A sample (u, a, b) of weight w ascends w ln sigmoid(x_ua - x_ub) less an L2 penalty, where x_ui = p_u . q_i + bias_i.
With z = w sigmoid(x_ub - x_ua) the gradients are z (q_a - q_b) for p_u, z p_u for q_a and -z p_u for q_b.
Each row's step is Adagrad's, from the sum of its squared z.
"""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.feedback import select_pairs
from yeanay_udfs.native.jit import helper, inline, kernel
from yeanay_udfs.native.randomness import draw, uniform
from yeanay_udfs.native.registers import Row, Rows, as_rows, dot, load, prefetch_row, store
from yeanay_udfs.native.vectors import mark, sigmoid
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, Array, Arrays

_STRIDE = 2_654_435_761  # A prime above any count of items, so that its multiples visit each position once.


class Settings(NamedTuple):
    learning_rate: float
    regularization: float
    candidates: int
    rejected_candidates: int
    liked_over_rejected: float
    unseen_over_rejected: float
    item_bias: bool


def prepare(block: int, pairs: Arrays, weights: Arrays, *, scale: float) -> Arrays:
    """Each user's liked and rejected items, with their weights."""
    prepared = {"user_hash": pairs["user_hash"]}
    for name, label in (("liked", POSITIVE), ("rejected", NEGATIVE)):
        own = select_pairs(pairs | weights, (pairs["label"] == label) & (weights["weight"] > 0), "weight")
        prepared[f"{name}_indptr"], prepared[f"{name}_items"] = own["indptr"], own["items"]
        prepared[f"{name}_weights"] = own["weight"] * np.float32(scale)
    return prepared


@inline
def _score(taste: Row, items: Rows, bias: Array, item: int) -> np.float32:
    score: np.float32 = dot(taste, load(items, item)) + bias[np.uint64(item)]
    return score


@inline
def _step(
    p: Row, user_steps: Array, items: Rows, bias: Array, steps: Array, user: int, better: int, worse: int,
    z: np.float32, settings: Settings,
) -> Row:  # fmt: skip
    """Update the two items, and return the user's new vector."""
    u, a, b = np.uint64(user), np.uint64(better), np.uint64(worse)
    rate, decay = np.float32(settings.learning_rate), np.float32(settings.regularization)
    work = z * z + np.float32(1e-3)
    user_steps[u] += work
    steps[a] += work
    steps[b] += work
    user_rate, a_rate, b_rate = rate / np.sqrt(user_steps[u]), rate / np.sqrt(steps[a]), rate / np.sqrt(steps[b])
    q_a, q_b = load(items, a), load(items, b)
    store(items, a, q_a + a_rate * (z * p - decay * q_a))
    store(items, b, q_b - b_rate * (z * p + decay * q_b))
    if settings.item_bias:
        bias[a] += a_rate * (z - decay * bias[a])
        bias[b] -= b_rate * (z + decay * bias[b])
    return p + user_rate * (z * (q_a - q_b) - decay * p)


@helper
def draw_samples(
    liked: Array, rejected: Array, stamps: Array, user: int, counts: tuple[int, int, int], candidates: int,
    random: np.uint64, listed: Array, samples: Array,
) -> tuple[np.uint64, int]:  # fmt: skip
    """Fill rows of `samples` with (liked position or -1, rejected position or -1, unseen candidates...).

    `counts` asks for so many of each kind of pair, less the kinds that this user cannot have. Returns how many.
    The likes take turns against unseen items: independent draws would miss a third of them in each epoch.
    """
    item_count = len(stamps)
    mark(stamps, liked, 0, len(liked), user)
    mark(stamps, rejected, 0, len(rejected), user)
    unseen_count = item_count - len(liked) - len(rejected)
    # Drawing until an item is unseen would stall for someone who has nearly everything.
    listed_count = 0
    for item in range(item_count if unseen_count < item_count // 4 else 0):
        listed[listed_count] = item
        listed_count += stamps[item] != user
    liked_unseen = counts[0] if len(liked) and unseen_count else 0
    liked_rejected = counts[1] if len(liked) and len(rejected) else 0
    unseen_rejected = counts[2] if len(rejected) and unseen_count else 0
    total = liked_unseen + liked_rejected + unseen_rejected
    random, offset = draw(random, len(liked))
    for row in range(total):
        kind = 0  # The kinds are mixed at random, so that none always has the last word on the user's vector.
        if liked_rejected or unseen_rejected:
            random, kind = draw(random, total - row)
        has_liked, has_rejected = kind < liked_unseen + liked_rejected, kind >= liked_unseen
        samples[row, 0] = samples[row, 1] = -1
        if has_rejected:
            random, samples[row, 1] = draw(random, len(rejected))
        if has_liked and has_rejected:
            random, samples[row, 0] = draw(random, len(liked))
            liked_rejected -= 1
            continue
        if has_liked:
            samples[row, 0] = (offset + liked_unseen * _STRIDE) % len(liked)
        liked_unseen, unseen_rejected = liked_unseen - has_liked, unseen_rejected - has_rejected
        for slot in range(candidates if has_liked else 1):
            if listed_count:
                random, position = draw(random, listed_count)
                item = listed[position]
            else:
                random, item = draw(random, item_count)
                while stamps[item] == user:
                    random, item = draw(random, item_count)
            samples[row, 2 + slot] = item
    return random, total


@kernel
def _epoch(
    liked_indptr: Array, liked_items: Array, liked_weights: Array,
    rejected_indptr: Array, rejected_items: Array, rejected_weights: Array,
    users: Rows, user_steps: Array, items: Rows, bias: Array, steps: Array,
    order: Array, random: np.uint64, settings: Settings, stamps: Array, listed: Array, samples: Array,
) -> tuple[float, int]:  # fmt: skip
    loss, sample_count = 0.0, 0
    for user in order:
        first_liked, first_rejected = liked_indptr[user], rejected_indptr[user]
        liked = liked_items[first_liked : liked_indptr[user + 1]]
        rejected = rejected_items[first_rejected : rejected_indptr[user + 1]]
        random, rounding = uniform(random)
        counts = (
            len(liked),
            int(settings.liked_over_rejected * len(rejected) + rounding),
            int(settings.unseen_over_rejected * len(rejected) + rounding),
        )
        random, drawn = draw_samples(
            liked, rejected, stamps, user, counts, settings.candidates, random, listed, samples
        )
        taste = load(users, user)
        for row in range(drawn):
            following = min(row + 1, drawn - 1)
            if samples[following, 0] >= 0:
                prefetch_row(items, liked[samples[following, 0]])
            for slot in range(2, 2 + settings.candidates):
                prefetch_row(items, samples[following, slot])
            liked_at, rejected_at, weight = samples[row, 0], samples[row, 1], np.float32(1)
            better = worse = samples[row, 2]
            if liked_at >= 0:
                better, weight = liked[liked_at], liked_weights[first_liked + liked_at]
            if rejected_at < 0:
                worse_score = _score(taste, items, bias, worse)
                for slot in range(3, 2 + settings.candidates):
                    other = samples[row, slot]
                    score = _score(taste, items, bias, other)
                    if score > worse_score:
                        worse, worse_score = other, score
            else:
                worse = rejected[rejected_at]
                worse_score = _score(taste, items, bias, worse)
                for _ in range(1, settings.rejected_candidates):
                    random, position = draw(random, len(rejected))
                    score = _score(taste, items, bias, rejected[position])
                    if score > worse_score:
                        rejected_at, worse, worse_score = position, rejected[position], score
                rejection = rejected_weights[first_rejected + rejected_at]
                weight = np.sqrt(weight * rejection) if liked_at >= 0 else rejection
            wrong = sigmoid(worse_score - _score(taste, items, bias, better))
            taste = _step(taste, user_steps, items, bias, steps, user, better, worse, weight * wrong, settings)
            loss += float(wrong)
        store(users, user, taste)
        sample_count += drawn
    return loss, sample_count


def epoch(
    data: Arrays, users: Arrays, items: Arrays, random: np.uint64, settings: Settings, order: Array | None = None
) -> tuple[float, int]:
    """The loss is the summed probability of ordering a sampled pair wrongly."""
    order = np.random.default_rng(random).permutation(len(users["vectors"])) if order is None else order
    most_liked, most_rejected = (np.diff(data[f"{name}_indptr"]).max(initial=0) for name in ("liked", "rejected"))
    most_samples = most_liked + int((settings.liked_over_rejected + settings.unseen_over_rejected) * most_rejected) + 3
    stamps, samples = (
        np.full(len(items["bias"]), -1, np.int32),
        np.empty((most_samples, 2 + settings.candidates), np.int32),
    )
    return _epoch(
        data["liked_indptr"], data["liked_items"], data["liked_weights"],
        data["rejected_indptr"], data["rejected_items"], data["rejected_weights"],
        as_rows(users["vectors"]), users["steps"], as_rows(items["vectors"]), items["bias"], items["steps"], order,
        random, settings, stamps, np.empty_like(stamps), samples,
    )  # fmt: skip
