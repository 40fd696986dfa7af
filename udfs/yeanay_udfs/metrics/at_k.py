"""Ranking metrics of a block's users, for every k and caution in one pass.

Per-user values are summed into groups by a hash of the user's id. The groups are a fixed-size random sample, from
which the driver gets means, intervals and paired differences between models, however the users were partitioned.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import add
from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.pairs import Pairs, pair_keys
from yeanay_udfs.data.splits import user_draws
from yeanay_udfs.metrics.auc import measure_areas
from yeanay_udfs.ranking.picking import Ranked
from yeanay_udfs.ranking.ranker import Ranker
from yeanay_udfs.ranking.sides import ItemSide, Plan, UserSide, excluded_items
from yeanay_udfs.runtime.arrays import GROUPS, NEGATIVE, POSITIVE, UNKNOWN, Array, Csr, find_sorted, places_within

# After the hash groups comes one group for each band of activity, which starts at so many training pairs.
BANDS = (0, 1, 5, 20, 100)
AT_K = (
    "precision",
    "recall",
    "map",
    "ndcg",
    "graded_ndcg",
    "hit_rate",
    "mrr",
    "fdr",
    "novelty",
    "long_tail",
    "category_diversity",
)
# Whom each mean is over: users with a held-out positive, with either label, and with an AUC of each kind.
WITH_POSITIVE, WITH_LABEL, WITH_AUC, WITH_LIKE_AUC = range(4)
_CELLS = GROUPS * len(BANDS)


class Counts(NamedTuple):
    positives: int = 0
    negatives: int = 0
    unreachable_pairs: int = 0
    unseen_item_pairs: int = 0
    cold_users: int = 0
    short_lists: int = 0


@dataclass(frozen=True)
class Totals:
    """The sums of one holdout's metrics. They add up over blocks."""

    sums: Array  # [cautions, groups and bands, ks, AT_K]
    users: Array  # [groups and bands, whom a mean is over]
    areas: Array  # [groups, the two AUCs]
    best_slot: Array  # [cautions, items that may be listed]: each one's highest place in any list
    counts: Counts

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            sums=self.sums + other.sums,
            users=self.users + other.users,
            areas=self.areas + other.areas,
            best_slot=np.minimum(self.best_slot, other.best_slot),
            counts=Counts(*np.add(self.counts, other.counts).tolist()),
        )


def _diversity(categories: Array) -> Array:
    """Each list's different categories, over its items that have one."""
    ordered = np.sort(categories)
    different = np.count_nonzero(np.diff(ordered, prepend=-1), axis=1)
    shares: Array = different / np.count_nonzero(ordered >= 0, axis=1).clip(1)
    return shares


def _by_group_then_band(cells: Array) -> Array:
    """From sums by cell along the last axis, sums by group and then by band along the first."""
    grid = np.moveaxis(cells, -1, 0).reshape(GROUPS, len(BANDS), *cells.shape[:-1])
    return np.concatenate([grid.sum(axis=1), grid.sum(axis=0)])


def _is_unreachable(held: Pairs, keys: Array, excluded_keys: Array, catalogue: Catalogue) -> Array:
    """The held-out likes and dislikes that no list may hold, because of the user's history or the business rules."""
    is_ruled_out = (held.items >= 0) & ((find_sorted(excluded_keys, keys) >= 0) | catalogue.blocked[held.items])
    if held.is_barred is not None:
        is_ruled_out |= held.is_barred
    is_unreachable: Array = is_ruled_out & (held.label != UNKNOWN)
    return is_unreachable


class Scoreboard:
    """One holdout's likes and dislikes, and the sums of the lists that have been held against them.

    A liked item that training never saw is a miss. A pair that no list may hold does not count at all.
    """

    def __init__(
        self, held: Pairs, pairs: Pairs, excluded_keys: Array, catalogue: Catalogue, ks: tuple[int, ...], cautions: int
    ) -> None:
        self._ks = ks
        self._catalogue = catalogue
        self._categories = np.full(len(catalogue) + 1, -1, np.int32)  # The last is for empty slots.
        if catalogue.categories is not None:
            self._categories[:-1] = catalogue.categories
        keys = pair_keys(held, len(catalogue))
        is_known = held.items >= 0
        is_unreachable = _is_unreachable(held, keys, excluded_keys, catalogue)
        is_liked = (held.label == POSITIVE) & ~is_unreachable
        is_rejected = (held.label == NEGATIVE) & ~is_unreachable & is_known
        gains = np.nan_to_num(held.rating, nan=1).clip(0) if len(held.rating) else np.ones(len(keys), np.float32)

        # The pairs that a list can hit.
        self._targets = held.select((is_liked | is_rejected) & is_known)
        self._keys = keys[self._targets.places]
        self._labels = held.label[self._targets.places]
        self._gains = gains[self._targets.places]

        self._seen_targets = Csr(self._targets.indptr, self._targets.items, self._labels).only(
            self._targets.items < catalogue.seen_count
        )
        likers = held.users()[is_liked]
        self._likes = np.bincount(likers, minlength=held.user_count)
        self.is_judged = (self._likes > 0) | (np.diff(self._targets.indptr) > 0)
        self._discounts = 1 / np.log2(np.arange(ks[-1]) + 2.0)
        self._ideal = [np.append(0, np.cumsum(self._discounts))[np.minimum(self._likes, k)] for k in ks]
        self._graded_ideal = self._ideal_gains(likers, gains[is_liked]) if len(held.rating) else self._ideal

        bands = np.searchsorted(BANDS, np.diff(pairs.indptr), side="right") - 1
        self._cells = pairs.user_groups() * len(BANDS) + bands
        self._counts = Counts(
            positives=int(is_liked.sum()),
            negatives=int(is_rejected.sum()),
            unreachable_pairs=int(is_unreachable.sum()),
            unseen_item_pairs=int(((held.label != UNKNOWN) & ~is_known & ~is_unreachable).sum()),
            cold_users=int((self.is_judged & (bands == 0)).sum()),
        )
        self._short_lists = 0
        self._sums = np.zeros((cautions, len(ks), len(AT_K), _CELLS))
        self._best_slot = np.full((cautions, len(catalogue) + 1), ks[-1], np.int16)  # The last is for empty slots.
        self._areas = np.full((held.user_count, 2), np.nan)

    def _ideal_gains(self, users: Array, gains: Array) -> list[Array]:
        """For each k, each user's ideal DCG with these gains."""
        slots = places_within(users)
        descending = gains[np.lexsort((-gains, users))]
        terms = descending * self._discounts[np.minimum(slots, self._ks[-1] - 1)]
        return [np.bincount(users, terms * (slots < k), len(self._likes)) for k in self._ks]

    def _by_cell(self, users: Array, values: Array | None = None) -> Array:
        return np.bincount(self._cells[users], values, _CELLS)

    def _sums_at_each_k(self, rows: Array, items: Array) -> Iterator[dict[str, Array]]:
        """Most metrics are a sum over the hits, which are few."""
        own = slice(self._targets.indptr[rows[0]], self._targets.indptr[rows[-1] + 1])
        found = find_sorted(self._keys[own], rows[:, None] * len(self._catalogue) + items)
        lines, all_slots = np.nonzero((found >= 0) & (items >= 0))
        labels = self._labels[own][found[lines, all_slots]]
        gains = self._gains[own][found[lines, all_slots]]

        has_likes = self._likes[rows] > 0
        listed = items[has_likes]
        novelty = np.append(self._catalogue.novelty, 0)[listed]
        in_tail = np.append(self._catalogue.in_tail, 0)[listed]
        categories = self._categories[listed]
        lengths = np.count_nonzero(listed >= 0, axis=1)

        for k, ideal, graded_ideal in zip(self._ks, self._ideal, self._graded_ideal, strict=True):
            is_hit = (all_slots < k) & (labels == POSITIVE)
            is_dislike = (all_slots < k) & (labels == NEGATIVE)
            users = rows[lines[is_hit]]
            slots = all_slots[is_hit]
            earlier_hits = places_within(users)
            likes = self._likes[users]
            discounts = self._discounts[slots]
            yield {
                "precision": self._by_cell(users) / k,
                "recall": self._by_cell(users, 1 / likes),
                "map": self._by_cell(users, (earlier_hits + 1) / (slots + 1) / np.minimum(likes, k)),
                "ndcg": self._by_cell(users, discounts / ideal[users]),
                "graded_ndcg": self._by_cell(users, gains[is_hit] * discounts / graded_ideal[users].clip(1e-300)),
                "hit_rate": self._by_cell(users[earlier_hits == 0]),
                "mrr": self._by_cell(users, (earlier_hits == 0) / (slots + 1)),
                "fdr": self._by_cell(rows[lines[is_dislike]]) / k,
                "novelty": self._by_cell(rows[has_likes], novelty[:, :k].sum(axis=1) / lengths.clip(1, k)),
                "long_tail": self._by_cell(rows[has_likes], in_tail[:, :k].sum(axis=1) / lengths.clip(1, k)),
                "category_diversity": self._by_cell(rows[has_likes], _diversity(categories[:, :k])),
            }

    def add_lists(self, lists: Ranked) -> None:
        judged = np.flatnonzero(self.is_judged[lists.rows])
        if not len(judged):
            return
        self._short_lists += int(np.count_nonzero(lists.items[0, judged, self._ks[-1] - 1] < 0))
        for caution, items in enumerate(lists.items[:, judged, : self._ks[-1]]):
            for place, sums in enumerate(self._sums_at_each_k(lists.rows[judged], items)):
                self._sums[caution, place] += [sums[name] for name in AT_K]
            for slot, listed in enumerate(items.T):
                self._best_slot[caution, listed] = np.minimum(self._best_slot[caution, listed], slot)

    def add_scores(self, rows: Array, scores: Array) -> None:
        measure_areas(rows, scores, *self._seen_targets, self._areas)

    def totals(self) -> Totals:
        counted = (self._likes > 0, self.is_judged, *~np.isnan(self._areas.T))
        groups = self._cells // len(BANDS)
        return Totals(
            sums=_by_group_then_band(self._sums).swapaxes(0, 1),
            users=_by_group_then_band(np.array([self._by_cell(np.flatnonzero(is_in)) for is_in in counted])),
            areas=np.column_stack([np.bincount(groups, np.nan_to_num(areas), GROUPS) for areas in self._areas.T]),
            best_slot=self._best_slot[:, :-1][:, ~self._catalogue.blocked],
            counts=self._counts._replace(short_lists=self._short_lists),
        )


def measure_block(
    block: UserSide, items: ItemSide, holdouts: tuple[Pairs, ...], *, plan: Plan, ks: tuple[int, ...], auc_share: float
) -> tuple[Totals, ...]:
    """Rank once, and hold the lists against each holdout. AUC is measured on a share of the users."""
    catalogue = items.catalogue
    excluded_keys = pair_keys(excluded_items(block.pairs, plan, catalogue), len(catalogue))
    boards = [Scoreboard(held, block.pairs, excluded_keys, catalogue, ks, len(plan.cautions)) for held in holdouts]
    judged = np.flatnonzero(np.any([board.is_judged for board in boards], axis=0))

    def watch(rows: Array, scores: Array) -> None:
        for board in boards:
            board.add_scores(rows, scores)

    ranker = Ranker(items, plan)
    is_watched = user_draws(block.pairs.user_hash, np.uint64(0))[judged] < auc_share
    watched = ranker.rank(judged[is_watched], block, plan.k, watch)
    for lists in chain(watched, ranker.rank(judged[~is_watched], block, plan.k)):
        for board in boards:
            board.add_lists(lists)
    return tuple(board.totals() for board in boards)


def add_totals(blocks: Iterable[tuple[Totals, ...]]) -> tuple[Totals, ...]:
    return reduce(lambda summed, block: tuple(map(add, summed, block)), blocks)
