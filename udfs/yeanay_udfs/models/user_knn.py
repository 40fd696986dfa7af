"""Adds up the likes and dislikes of each user's neighbours.

The neighbours' histories lie in other blocks, so the best items are worked out in training, and kept.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from yeanay_udfs.data.pairs import History, Pairs
from yeanay_udfs.data.weights import pair_votes
from yeanay_udfs.models.base import ItemModel, Scorer
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.top_k import select_best
from yeanay_udfs.neighbours.nearest import Neighbours
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, Array, slices, starts_after, take_rows
from yeanay_udfs.runtime.blocks import Blocks

_NEIGHBOURS_AT_ONCE = 200_000


class BestItems(NamedTuple):
    """[users, 2 x kept]: the best items that a user has not met, and then the best that they have.

    The user's own items get a half to themselves, so that excluding them never empties the list.
    """

    items: Array
    scores: Array


class Voters(NamedTuple):
    """All users, and how their pairs count."""

    pairs: Blocks[Pairs]
    offsets: dict[int, int]  # the number of each block's first user
    scale: float
    negative_weight: float


def _read_votes(users: Array, voters: Voters) -> tuple[Array, Array, Array]:
    """The CSR of these users' votes. The users ascend."""
    parts = []
    for block in voters.pairs.numbers:
        pairs = voters.pairs.read(block)
        rows = users - voters.offsets[block]
        rows = rows[(rows >= 0) & (rows < pairs.user_count)]
        indptr, places = take_rows(pairs.indptr, rows)
        votes = pair_votes(pairs.label[places], pairs.confidence[places], voters.scale, voters.negative_weight)
        parts.append((np.diff(indptr), pairs.items[places], votes))
    sizes, items, votes = map(np.concatenate, zip(*parts, strict=True))
    return starts_after(sizes), items, votes


@kernel
def _add_up(
    found: Neighbours,
    votes: tuple[Array, Array, Array],
    own: History,
    first_user: int,
    item_count: int,
    out: BestItems,
) -> None:
    neighbours, similarities = found
    indptr, items, values = votes
    best_items, best_scores = out
    half = best_items.shape[1] // 2
    scores = np.zeros(item_count, np.float32)
    met_scores = np.zeros(item_count, np.float32)
    for user in range(len(neighbours)):
        for slot, neighbour in enumerate(neighbours[user]):
            if not similarities[user, slot]:
                break
            for pair in range(indptr[neighbour], indptr[neighbour + 1]):
                scores[items[pair]] += similarities[user, slot] * values[pair]
        met = own.items[own.indptr[first_user + user] : own.indptr[first_user + user + 1]]
        for place, item in enumerate(met):
            met_scores[place] = scores[item]
            scores[item] = 0
        size = select_best(met_scores[: len(met)], ABOVE_ZERO, best_items[user, half:], best_scores[user, half:])
        for slot in range(half, half + size):
            best_items[user, slot] = met[best_items[user, slot]]
        select_best(scores, ABOVE_ZERO, best_items[user, :half], best_scores[user, :half])
        scores.fill(0)


def make_shortlists(found: Neighbours, pairs: Pairs, *, voters: Voters, item_count: int, kept: int) -> BestItems:
    user_count, k = found.numbers.shape
    out = BestItems(np.zeros((user_count, 2 * kept), np.int32), np.zeros((user_count, 2 * kept), np.float32))
    for rows in slices(user_count, max(1, _NEIGHBOURS_AT_ONCE // k)):
        needed = np.unique(found.numbers[rows])
        needed = needed[needed >= 0]
        among_needed = Neighbours(np.searchsorted(needed, found.numbers[rows]), found.similarities[rows])
        part = BestItems(out.items[rows], out.scores[rows])
        _add_up(among_needed, _read_votes(needed, voters), pairs.history(), rows.start, item_count, part)
    return out


@dataclass(frozen=True)
class UserKnnModel(ItemModel[BestItems]):
    kind: ClassVar = "user_knn"
    users_type: ClassVar = BestItems
    least_score: ClassVar = ABOVE_ZERO

    def scorer(self) -> Scorer[BestItems]:
        return self._score

    def _score(self, pairs: Pairs, users: BestItems, rows: Array, out: Array) -> None:
        out[:] = 0
        np.add.at(out, (np.arange(len(rows))[:, None], users.items[rows]), users.scores[rows])
