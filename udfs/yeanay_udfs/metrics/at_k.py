"""Ranking metrics of a block's users, for every k and caution in one pass.

Per-user values are summed into groups by a hash of the user's id. The groups are a fixed-size random sample, from
which the driver gets means, intervals and paired differences between models, however the users were partitioned.
"""

from collections.abc import Iterator

import numpy as np

from yeanay_udfs.data.feedback import pair_keys, pair_users, select_pairs
from yeanay_udfs.metrics.auc import measure_areas
from yeanay_udfs.ranking.topk import Lists, Plan, Ranker, excluded_pairs
from yeanay_udfs.runtime.arrays import GROUPS, NEGATIVE, POSITIVE, UNKNOWN, Array, Arrays, find_sorted

# After the hash groups comes one group for each band of activity, which starts at so many training pairs.
BANDS = (0, 1, 5, 20, 100)
AT_K = ("precision", "recall", "map", "ndcg", "graded_ndcg", "hit_rate", "mrr", "fdr", "novelty", "long_tail")
# Whom each mean is over: users with a held-out positive, with either label, and with an AUC of each kind.
WITH_POSITIVE, WITH_LABEL, WITH_AUC, WITH_LIKE_AUC = range(4)
COUNTS = ("positives", "negatives", "unreachable_pairs", "unseen_item_pairs", "cold_users", "short_lists")


def _places_within(users: Array) -> Array:
    """0, 1, 2... along each run of one user."""
    places: Array = np.arange(len(users))
    return places - np.maximum.accumulate(np.where(np.diff(users, prepend=-1) != 0, places, 0))


class Scoreboard:
    """One holdout's likes and dislikes, and the sums of the lists that have been held against them.

    A liked item that training never saw is a miss. A pair that the exclusions rule out does not count at all.
    """

    def __init__(
        self, held: Arrays, pairs: Arrays, excluded_keys: Array, catalogue: Arrays, ks: tuple[int, ...], cautions: int
    ) -> None:
        self.ks, self.catalogue, self.item_count = ks, catalogue, len(catalogue["blocked"])
        label, users, user_count = held["label"], pair_users(held), len(held["indptr"]) - 1
        is_known, keys = held["items"] >= 0, pair_keys(held, self.item_count)
        is_excluded = find_sorted(excluded_keys, keys) >= 0
        is_unreachable = (label != UNKNOWN) & is_known & (is_excluded | catalogue["blocked"][held["items"]])
        is_liked, is_rejected = (label == POSITIVE) & ~is_unreachable, (label == NEGATIVE) & ~is_unreachable & is_known
        gain = np.nan_to_num(held["rating"], nan=1).clip(0) if len(held["rating"]) else np.ones(len(label), np.float32)
        self.held = select_pairs(
            held | {"key": keys, "gain": gain}, (is_liked | is_rejected) & is_known, "key", "label", "gain"
        )
        self.likes = np.bincount(users[is_liked], minlength=user_count)
        self.is_judged = (self.likes > 0) | (np.diff(self.held["indptr"]) > 0)
        self.discounts = 1 / np.log2(np.arange(ks[-1]) + 2.0)
        self.ideal = [np.append(0, np.cumsum(self.discounts))[np.minimum(self.likes, k)] for k in ks]
        self.graded_ideal = self._graded_ideal(users[is_liked], gain[is_liked]) if len(held["rating"]) else self.ideal
        bands = np.searchsorted(BANDS, np.diff(pairs["indptr"]), side="right") - 1
        self.cells = (pairs["user_hash"] % np.uint64(GROUPS)).astype(np.int64) * len(BANDS) + bands
        self.counts = {
            "positives": is_liked.sum(),
            "negatives": is_rejected.sum(),
            "unreachable_pairs": is_unreachable.sum(),
            "unseen_item_pairs": np.count_nonzero((label != UNKNOWN) & ~is_known),
            "cold_users": np.count_nonzero(self.is_judged & (bands == 0)),
            "short_lists": 0,
        }
        self.sums = np.zeros((cautions, len(ks), len(AT_K), GROUPS * len(BANDS)))
        self.best_slot = np.full((cautions, self.item_count + 1), ks[-1], np.int16)
        self.areas = np.full((user_count, 2), np.nan)

    def _graded_ideal(self, users: Array, gains: Array) -> list[Array]:
        slots, gains = _places_within(users), gains[np.lexsort((-gains, users))]
        terms = gains * self.discounts[np.minimum(slots, self.ks[-1] - 1)]
        return [np.bincount(users, terms * (slots < k), len(self.likes)) for k in self.ks]

    def _by_cell(self, users: Array, values: Array | None = None) -> Array:
        return np.bincount(self.cells[users], values, GROUPS * len(BANDS))

    def _sums_at_each_k(self, rows: Array, items: Array) -> Iterator[dict[str, Array]]:
        """Most metrics are a sum over the hits, which are few."""
        own = slice(self.held["indptr"][rows[0]], self.held["indptr"][rows[-1] + 1])
        found = find_sorted(self.held["key"][own], rows[:, None] * self.item_count + items)
        lines, all_slots = np.nonzero((found >= 0) & (items >= 0))
        label, gain = (self.held[name][own][found[lines, all_slots]] for name in ("label", "gain"))
        liking = self.likes[rows] > 0
        listed = items[liking]
        novelty, in_tail = (np.append(self.catalogue[name], 0)[listed] for name in ("novelty", "in_tail"))
        lengths = np.count_nonzero(listed >= 0, axis=1)
        for k, ideal, graded_ideal in zip(self.ks, self.ideal, self.graded_ideal, strict=True):
            is_hit, is_dislike = (all_slots < k) & (label == POSITIVE), (all_slots < k) & (label == NEGATIVE)
            users, slots = rows[lines[is_hit]], all_slots[is_hit]
            earlier, likes, discounts = _places_within(users), self.likes[users], self.discounts[slots]
            yield {
                "precision": self._by_cell(users) / k,
                "recall": self._by_cell(users, 1 / likes),
                "map": self._by_cell(users, (earlier + 1) / (slots + 1) / np.minimum(likes, k)),
                "ndcg": self._by_cell(users, discounts / ideal[users]),
                "graded_ndcg": self._by_cell(users, gain[is_hit] * discounts / graded_ideal[users].clip(1e-300)),
                "hit_rate": self._by_cell(users[earlier == 0]),
                "mrr": self._by_cell(users, (earlier == 0) / (slots + 1)),
                "fdr": self._by_cell(rows[lines[is_dislike]]) / k,
                "novelty": self._by_cell(rows[liking], novelty[:, :k].sum(axis=1) / lengths.clip(1, k)),
                "long_tail": self._by_cell(rows[liking], in_tail[:, :k].sum(axis=1) / lengths.clip(1, k)),
            }

    def add_lists(self, lists: Lists) -> None:
        judged = np.flatnonzero(self.is_judged[lists.rows])
        self.counts["short_lists"] += np.count_nonzero(lists.items[0, judged, self.ks[-1] - 1] < 0)
        for caution, items in enumerate(lists.items[:, judged, : self.ks[-1]] if len(judged) else ()):
            for at, sums in enumerate(self._sums_at_each_k(lists.rows[judged], items)):
                self.sums[caution, at] += [sums[name] for name in AT_K]
            for slot, listed in enumerate(items.T):
                self.best_slot[caution, listed] = np.minimum(self.best_slot[caution, listed], slot)

    def add_scores(self, rows: Array, scores: Array) -> None:
        measure_areas(rows, scores, self.held, self.areas)

    def totals(self) -> Arrays:
        def by_group_then_band(cells: Array) -> Array:
            grid = np.moveaxis(cells, -1, 0).reshape(GROUPS, len(BANDS), *cells.shape[:-1])
            return np.concatenate([grid.sum(axis=1), grid.sum(axis=0)])

        counted = (self.likes > 0, self.is_judged, *~np.isnan(self.areas.T))
        areas = [np.bincount(self.cells // len(BANDS), np.nan_to_num(own), GROUPS) for own in self.areas.T]
        return {
            "sums": by_group_then_band(self.sums).swapaxes(0, 1),
            "areas": np.column_stack(areas),
            "users": by_group_then_band(np.array([self._by_cell(np.flatnonzero(own)) for own in counted])),
            "counts": np.array([self.counts[name] for name in COUNTS]),
            "best_slot": self.best_slot[:, :-1],
        }


def measure_block(
    block: int, pairs: Arrays, catalogue: Arrays, users: Arrays, items: Arrays, risk_users: Arrays,
    risk_items: Arrays, *holdouts: Arrays, plan: Plan, ks: tuple[int, ...], with_auc: bool,
) -> Arrays:  # fmt: skip
    """Rank once, and hold the lists against each holdout, which is the first axis of every result."""
    excluded_keys = pair_keys(excluded_pairs(pairs, plan), len(catalogue["blocked"]))
    boards = [Scoreboard(held, pairs, excluded_keys, catalogue, ks, len(plan.cautions)) for held in holdouts]
    rows = np.flatnonzero(np.any([board.is_judged for board in boards], axis=0))

    def watch(rows: Array, scores: Array) -> None:
        for board in boards:
            board.add_scores(rows, scores)

    ranker = Ranker(catalogue, items, risk_items, plan)
    for lists in ranker.rank(rows, pairs, users, risk_users, plan.k, watch if with_auc else None):
        for board in boards:
            board.add_lists(lists)
    totals = [board.totals() for board in boards]
    return {name: np.array([own[name] for own in totals]) for name in totals[0]}
