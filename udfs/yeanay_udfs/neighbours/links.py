"""Each item's strongest links: to the items that the same people have, or that people took next."""

from collections.abc import Sequence

import numpy as np

from yeanay_udfs.data.by_item import ItemShare, SparseRows, join_shares, split_by_item
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.timelines import Evidence, make_timeline
from yeanay_udfs.data.weights import EQUAL
from yeanay_udfs.native.keys import NO_KEY, best_keys, read_keys
from yeanay_udfs.neighbours.matrix import Matrix
from yeanay_udfs.neighbours.nearest import Neighbours
from yeanay_udfs.neighbours.products import best_of_product
from yeanay_udfs.runtime.arrays import Array, Csr, find_sorted, row_of_each, starts_after
from yeanay_udfs.runtime.blocks import Blocks, Outbox

_STEPS = 6
_HALVING_STEPS = 1.5


def _power(counts: Array, exponent: float) -> Array:
    powers: Array = np.power(counts + 1, exponent, dtype=np.float32)
    return powers


def _as_neighbours(keys: Array, row_scales: Array) -> Neighbours:
    best = read_keys(keys)
    return Neighbours(best.items, best.scores * row_scales[:, None])


def _own_columns(numbers: Array, other_numbers: Array) -> Csr:
    """Each row's own place among the other rows, if it is there. An item has no link to itself."""
    places = find_sorted(other_numbers, numbers)[:, None]
    return Csr.of_lists(places, places)


def send_histories(
    pairs: Pairs, *, evidence: Evidence, scale: float, since: int | None, item_blocks: int
) -> Outbox[ItemShare]:
    """Two items have less in common through a user with a long history: by the root of its length, half each side."""
    timeline = make_timeline(pairs, evidence, scale, since)
    lengths = np.diff(timeline.indptr)
    values = np.sqrt(timeline.weights) * np.repeat(_power(lengths, -0.25), lengths)
    return Outbox(dict(enumerate(split_by_item(SparseRows(timeline.indptr, timeline.items, (values,)), item_blocks))))


def link_by_users(own: Matrix, *, targets: Blocks[Matrix], k: int) -> Neighbours:
    """For an item block: the users in common with each target item, over the root of both items' counts."""
    keys = np.full((len(own.numbers), k), NO_KEY)
    for other in targets.each():
        left = Csr.of(own.indptr, find_sorted(other.used, own.used)[own.columns], own.values)
        right = Csr.of(other.column_indptr, other.column_rows, other.column_values)
        closed = _own_columns(own.numbers, other.numbers)
        found = best_of_product(left, right, closed, _power(other.sizes, -0.5), k, other.numbers)
        keys = best_keys(np.hstack([keys, found]), k)
    return _as_neighbours(keys, _power(own.sizes, -0.5))


def send_steps(pairs: Pairs, *, item_blocks: int) -> Outbox[ItemShare]:
    """Send with each like the items that its user liked 1, 2 ... steps later, or -1."""
    timeline = make_timeline(pairs, "likes", EQUAL)
    places = np.arange(len(timeline.items))
    later_likes = places - timeline.indptr[row_of_each(timeline.indptr)]
    steps = range(1, _STEPS + 1)
    followers = tuple(np.where(later_likes >= step, np.roll(timeline.items, step), -1) for step in steps)
    return Outbox(dict(enumerate(split_by_item(SparseRows(timeline.indptr, timeline.items, followers), item_blocks))))


def link_by_steps(block: int, shares: Sequence[ItemShare], likes: Array, *, item_blocks: int, k: int) -> Neighbours:
    """For an item block: how often and how soon each other item followed, with popular items held down."""
    rows = join_shares(block, shares, item_count=len(likes), item_blocks=item_blocks)
    followers = np.column_stack(rows.values)
    is_used = followers >= 0
    weights = np.exp2(-np.arange(1, _STEPS + 1, dtype=np.float32) / np.float32(_HALVING_STEPS))
    indptr = starts_after(is_used.sum(axis=1))[rows.indptr]
    counted = Csr(indptr, followers[is_used], np.broadcast_to(weights, followers.shape)[is_used])
    own = np.arange(block, len(likes), item_blocks)
    closed = _own_columns(own, np.arange(len(likes)))
    keys = best_of_product(Csr.identity(len(own)), counted, closed, _power(likes, -0.3), k)
    return _as_neighbours(keys, _power(likes[own], -0.6))
