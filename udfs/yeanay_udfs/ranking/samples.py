"""Picks the users whose lists the report shows, or compares with their last ones."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from yeanay_udfs.data.pairs import Pairs, Selection
from yeanay_udfs.data.splits import user_draws
from yeanay_udfs.ranking.lists import UserLists
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, Array

_SHOWN = 10


class SampledUser(NamedTuple):
    merit: float  # as a sample; the highest are shown
    liked: Array  # the latest few
    rejected: Array
    recommended: Array
    liked_count: int
    rejected_count: int


def _latest_items(pairs: Pairs, history: Selection, user: int) -> Array:
    places = history.places[history.indptr[user] : history.indptr[user + 1]]
    if len(pairs.time):
        places = places[np.argsort(-pairs.time[places])]
    items: Array = pairs.items[places[:_SHOWN]]
    return items


def sample_users(lists: UserLists, pairs: Pairs, *, wanted: int) -> tuple[SampledUser, ...]:
    """Any users with a history short enough to read, and rejections in it if possible; never chosen for their lists."""
    liked = pairs.select(pairs.label == POSITIVE)
    rejected = pairs.select(pairs.label == NEGATIVE)
    likes = np.diff(liked.indptr)
    dislikes = np.diff(rejected.indptr)
    merit = 4.0 * (likes >= 3) + 2 * (dislikes > 0) + (likes <= 3 * _SHOWN) + pairs.user_hash / 2.0**64

    def sample(user: int) -> SampledUser:
        listed = lists.items[user, :_SHOWN]
        histories = (_latest_items(pairs, liked, user), _latest_items(pairs, rejected, user))
        return SampledUser(merit[user], *histories, listed[listed >= 0], likes[user], dislikes[user])

    return tuple(map(sample, np.argsort(-merit)[:wanted]))


class ListSample(NamedTuple):
    user_ids: pa.LargeStringArray  # of each entry
    items: Array


def sample_lists(lists: UserLists, pairs: Pairs, *, share: float) -> ListSample:
    """The lists of a share of the users, chosen by their ids alone."""
    rows = np.flatnonzero(user_draws(pairs.user_hash, np.uint64(0)) < share)
    lines, slots = np.nonzero(lists.items[rows] >= 0)
    return ListSample(pairs.user_ids.take(rows[lines]), lists.items[rows[lines], slots])
