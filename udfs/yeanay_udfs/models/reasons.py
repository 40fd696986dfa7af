"""Which of a user's likes speak most for each item of their list."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.timelines import make_timeline
from yeanay_udfs.data.weights import EQUAL
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.top_k import insert
from yeanay_udfs.native.vectors import mark, row_products
from yeanay_udfs.runtime.arrays import Array, Csr, row_of_each, slices, unit_rows

_LIST_ENTRIES = 8192  # that are compared with their users' likes at once
# likeness(listed items, a row of liked items for each) gives a number for each liked item. Above 0 it is a reason.
Likeness = Callable[[Array, Csr], Array]


class Reasons(NamedTuple):
    """[users, rank, count]: the liked items that added most to each listed item's score, and how much. -1 is none."""

    items: Array
    strengths: Array

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> "Reasons":
        return cls(np.full(shape, -1, np.int32), np.zeros(shape, np.float32))


@kernel
def follow_links(likes: Csr, neighbours: Array, links: Array, lists: Array, out: Reasons) -> None:
    """Find the likes with the strongest links to each listed item."""
    reasons, strengths = out
    slots = np.full(len(neighbours) + 1, -1)  # each item's place in the current user's list; the last is for -1
    for user in range(len(lists)):
        if lists[user].max() < 0:
            continue
        for slot in range(lists.shape[1]):
            slots[lists[user, slot]] = slot
        slots[-1] = -1
        for entry in range(likes.indptr[user], likes.indptr[user + 1]):
            item = likes.columns[entry]
            for place in range(neighbours.shape[1]):
                slot = slots[neighbours[item, place]]
                strength = likes.values[entry] * links[item, place]
                if slot >= 0 and strength > strengths[user, slot, -1]:
                    insert(strengths[user, slot], reasons[user, slot], reasons.shape[2], strength, item)
        mark(slots, lists[user], 0, lists.shape[1], -1)


@kernel
def _keep_strongest(users: Array, slots: Array, liked: Csr, out: Reasons) -> None:
    reasons, strengths = out
    for row in range(len(users)):
        user, slot = users[row], slots[row]
        for entry in range(liked.indptr[row], liked.indptr[row + 1]):
            strength = liked.values[entry]
            if strength > strengths[user, slot, -1]:
                insert(strengths[user, slot], reasons[user, slot], reasons.shape[2], strength, liked.columns[entry])


def compare_with_likes(pairs: Pairs, lists: Array, likeness: Likeness, out: Reasons) -> None:
    """Find the likes that are most like each listed item."""
    all_users, all_slots = np.nonzero(lists >= 0)
    likes = make_timeline(pairs, "likes", EQUAL).weighted("flat")
    for some in slices(len(all_users), _LIST_ENTRIES):
        users, slots = all_users[some], all_slots[some]
        liked = likes.of_rows(users)
        strengths = likeness(lists[users, slots], liked)
        _keep_strongest(users.copy(), slots.copy(), Csr.of(liked.indptr, liked.columns, strengths), out)


def cosine_likeness(vectors: Array) -> Likeness:
    """Every like has a say in a user's vector, so the nearest is a reason even where it is not near."""
    unit = unit_rows(vectors).astype(np.float32)
    return lambda listed, liked: 2 + row_products(unit, listed[row_of_each(liked.indptr)], unit, liked.columns)
