"""Each user's liked and rejected items, and the sampling of training pairs from them and from the unseen items."""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.weights import Weighting
from yeanay_udfs.native.jit import helper, inline
from yeanay_udfs.native.randomness import draw
from yeanay_udfs.native.vectors import mark
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, Array

_STRIDE = 2_654_435_761  # A prime above any count of items, so that its multiples visit each position once.
# The columns of a sample: a position among the user's likes or -1, one among their dislikes or -1, and unseen items.
LIKED, REJECTED, UNSEEN = 0, 1, 2


class WeightedItems(NamedTuple):
    """CSR by user."""

    indptr: Array
    items: Array
    weights: Array


class Histories(NamedTuple):
    liked: WeightedItems
    rejected: WeightedItems

    @property
    def user_count(self) -> int:
        return len(self.liked.indptr) - 1


class Meeting(NamedTuple):
    """A dislike also says that someone meets such items. Until their likes have said so, that is the greater news."""

    few_likes: int = 0  # With fewer likes than this, a user's dislikes count as faint likes.
    met_weight: float = 0.0


NO_MEETING = Meeting()


def make_histories(pairs: Pairs, *, weighting: Weighting, meeting: Meeting = NO_MEETING) -> Histories:
    weights = weighting.unscaled(pairs)
    is_liked = pairs.label == POSITIVE
    is_rejected = pairs.label == NEGATIVE
    if weighting.negatives and meeting.few_likes:
        has_few_likes = pairs.count_by_user(POSITIVE) < meeting.few_likes
        is_met = is_rejected & np.repeat(has_few_likes, np.diff(pairs.indptr))
        # A firmer dislike is no firmer a sign of what the user meets.
        weights[is_met] = meeting.met_weight * np.minimum(weights[is_met], 1 / weighting.scale)
        is_liked |= is_met
        is_rejected &= ~is_met

    def chosen(is_chosen: Array) -> WeightedItems:
        own = pairs.select(is_chosen & (weights > 0))
        return WeightedItems(own.indptr, own.items, weights[own.places] * np.float32(weighting.scale))

    return Histories(chosen(is_liked), chosen(is_rejected))


@inline
def places_of(history: WeightedItems, user: int) -> slice:
    return slice(history.indptr[user], history.indptr[user + 1])


class Sampler(NamedTuple):
    stamps: Array  # for each item, the last user who was found to have it
    unseen: Array  # room to list a user's unseen items
    samples: Array


def make_sampler(item_count: int, most_samples: int, candidates: int) -> Sampler:
    stamps = np.full(item_count, -1, np.int32)
    return Sampler(stamps, np.empty_like(stamps), np.empty((most_samples, UNSEEN + candidates), np.int32))


@inline
def _list_unseen(sampler: Sampler, user: int) -> int:
    count = 0
    for item in range(len(sampler.stamps)):
        sampler.unseen[count] = item
        count += sampler.stamps[item] != user
    return count


@inline
def _draw_unseen(sampler: Sampler, user: int, listed: int, random: np.uint64) -> tuple[np.uint64, int]:
    """From the first `listed` of `sampler.unseen`, or if there are none by drawing until an item is unseen."""
    if listed:
        random, position = draw(random, listed)
        return random, sampler.unseen[position]
    random, item = draw(random, len(sampler.stamps))
    while sampler.stamps[item] == user:
        random, item = draw(random, len(sampler.stamps))
    return random, item


@helper
def draw_samples(
    sampler: Sampler, user: int, liked: Array, rejected: Array, counts: tuple[int, int, int], random: np.uint64
) -> tuple[np.uint64, int]:
    """Fill the first rows of `sampler.samples` for a user, and return how many.

    `counts` asks for so many pairs of liked and unseen, liked and rejected, and unseen and rejected, less the kinds
    that this user cannot have. The likes take turns against unseen items: independent draws would miss a third of them
    in each epoch.
    """
    samples = sampler.samples
    mark(sampler.stamps, liked, 0, len(liked), user)
    mark(sampler.stamps, rejected, 0, len(rejected), user)
    unseen_count = len(sampler.stamps) - len(liked) - len(rejected)
    # Drawing until an item is unseen would stall for someone who has nearly everything.
    listed = _list_unseen(sampler, user) if unseen_count < len(sampler.stamps) // 4 else 0
    liked_unseen = counts[0] if len(liked) and unseen_count else 0
    liked_rejected = counts[1] if len(liked) and len(rejected) else 0
    unseen_rejected = counts[2] if len(rejected) and unseen_count else 0
    total = liked_unseen + liked_rejected + unseen_rejected
    random, offset = draw(random, len(liked))
    for row in range(total):
        ticket = 0  # The kinds are mixed at random, so that none always has the last word on the user's vector.
        if liked_rejected or unseen_rejected:
            random, ticket = draw(random, total - row)
        has_liked = ticket < liked_unseen + liked_rejected
        has_rejected = ticket >= liked_unseen
        samples[row, LIKED] = samples[row, REJECTED] = -1
        if has_rejected:
            random, samples[row, REJECTED] = draw(random, len(rejected))
        if has_liked and has_rejected:
            random, samples[row, LIKED] = draw(random, len(liked))
            liked_rejected -= 1
            continue
        if has_liked:
            samples[row, LIKED] = (offset + liked_unseen * _STRIDE) % len(liked)
        liked_unseen -= has_liked
        unseen_rejected -= has_rejected
        for column in range(UNSEEN, samples.shape[1] if has_liked else UNSEEN + 1):
            random, samples[row, column] = _draw_unseen(sampler, user, listed, random)
    return random, total
