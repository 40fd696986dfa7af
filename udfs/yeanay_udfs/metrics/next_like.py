"""How well an item's neighbours predict what those who liked it go on to like."""

import numpy as np

from yeanay_udfs.data.pairs import Pairs, pair_keys
from yeanay_udfs.data.timelines import make_timeline
from yeanay_udfs.data.weights import EQUAL
from yeanay_udfs.runtime.arrays import END_OF_TIME, GROUPS, POSITIVE, Array, find_sorted


def count_next_likes(known: Pairs, held: Pairs, neighbours: Array, *, item_count: int) -> Array:
    """[hits and users, groups]. A user hits if their next like of a new pair is a neighbour of their last like."""
    likes = make_timeline(known, "likes", EQUAL)
    is_repeat = (held.items >= 0) & (find_sorted(pair_keys(known, item_count), pair_keys(held, item_count)) >= 0)
    is_later_like = (held.label == POSITIVE) & ~is_repeat & (np.diff(likes.indptr) > 0)[held.users()]
    users = held.users()[is_later_like]
    items = held.items[is_later_like]
    if len(held.time):
        times = held.time[is_later_like]
        first_times = np.full(held.user_count, END_OF_TIME)
        np.minimum.at(first_times, users, times)
        is_next = times == first_times[users]
        users, items = users[is_next], items[is_next]
    last_likes = likes.items[likes.indptr[users]]
    is_hit = (items >= 0) & (neighbours[last_likes] == items[:, None]).any(axis=1)
    groups = held.user_groups()
    return np.array([np.bincount(groups[np.unique(own)], minlength=GROUPS) for own in (users[is_hit], users)])
