"""Ranking metrics of a block's users, for every k and caution in one pass.

Per-user values are summed into groups by a hash of the user's id. The groups are a fixed-size random sample, from
which the driver gets means, intervals and paired differences between models, however the users were partitioned.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from yeanay_udfs.arrays import NEGATIVE, POSITIVE, Array, Arrays
from yeanay_udfs.jit import inline, kernel
from yeanay_udfs.topk import Lists, Plan, Ranker

GROUPS = 512
# After the hash groups comes one group for each band of activity, which starts at so many training pairs.
BANDS = (0, 1, 5, 20, 100)
AT_K = ("precision", "recall", "map", "ndcg", "graded_ndcg", "hit_rate", "mrr", "fdr", "novelty", "long_tail")
PRECISION, RECALL, MAP, NDCG, GRADED_NDCG, HIT_RATE, MRR, FDR, NOVELTY, LONG_TAIL = range(len(AT_K))
# Whom each mean is over: users with a held-out positive, with either label, and with an AUC of each kind.
WITH_POSITIVE, WITH_LABEL, WITH_AUC, WITH_LIKE_AUC = range(4)
COUNTS = ("positives", "negatives", "unreachable_pairs", "unseen_item_pairs", "cold_users", "short_lists")


@inline
def _is_reachable(scores: Array, item: int) -> bool:
    """An item that training never saw is a miss; one that the exclusions rule out does not count at all."""
    return bool(item < 0 or scores[item] != -np.inf)


@kernel
def _list_metrics(
    items: Array, labels: Array, gains: Array, positives: int, best_gains: Array, ks: Array, discounts: Array,
    novelty: Array, in_tail: Array, values: Array,
) -> None:  # fmt: skip
    """Write one list's metrics to values[k, metric]. `labels` and `gains` hold the user's held-out pairs by item."""
    values[:] = 0
    hits = dislikes = listed = next_k = 0
    precisions = dcg = ideal = graded = graded_ideal = reciprocal = surprise = tail = 0.0
    for slot in range(ks[-1]):
        item = items[slot]
        if slot < positives:
            ideal, graded_ideal = ideal + discounts[slot], graded_ideal + best_gains[slot] * discounts[slot]
        if item >= 0:
            listed, surprise, tail = listed + 1, surprise + novelty[item], tail + in_tail[item]
            dislikes += labels[item] == NEGATIVE
            if labels[item] == POSITIVE:
                hits += 1
                precisions += hits / (slot + 1)
                dcg, graded = dcg + discounts[slot], graded + gains[item] * discounts[slot]
                reciprocal = max(reciprocal, 1 / (slot + 1))
        k = slot + 1
        if k < ks[next_k]:
            continue
        values[next_k, FDR] = dislikes / k
        if positives:
            values[next_k, PRECISION] = hits / k
            values[next_k, RECALL] = hits / positives
            values[next_k, MAP] = precisions / min(k, positives)
            values[next_k, NDCG] = dcg / ideal
            values[next_k, GRADED_NDCG] = graded / graded_ideal if graded_ideal else 0.0
            values[next_k, HIT_RATE] = hits > 0
            values[next_k, MRR] = reciprocal
            values[next_k, NOVELTY] = surprise / max(listed, 1)
            values[next_k, LONG_TAIL] = tail / max(listed, 1)
        next_k += 1


@kernel
def _beaten(scores: Array, score: np.float32) -> float:
    """How many of the scores are lower, with half a point for a tie."""
    points = np.int32(0)
    for other in range(len(scores)):
        points = np.int32(points + np.int32(scores[other] < score) + np.int32(scores[other] <= score))
    return float(points) / 2


@kernel
def _areas(scores: Array, liked: Array, rejected: Array) -> tuple[float, float]:
    """The AUC of the liked scores against the user's other rankable items, and against the rejected; else NaN."""
    excluded = 2 * _beaten(scores, np.float32(-np.inf))
    rivals = len(scores) - excluded - len(liked) - len(rejected)
    over_all = over_rejected = 0.0
    for score in liked:
        over_all += _beaten(scores, score)
        over_rejected += _beaten(rejected, score)
    over_rivals = over_all - over_rejected - len(liked) * (excluded + len(liked) / 2)
    return (
        over_rivals / (len(liked) * rivals) if len(liked) and rivals else np.nan,
        over_rejected / (len(liked) * len(rejected)) if len(liked) and len(rejected) else np.nan,
    )


@kernel
def _add_users(
    lists: Lists, groups: Array, bands: Array, indptr: Array, items: Array, label: Array, rating: Array, ks: Array,
    novelty: Array, in_tail: Array, with_auc: bool, sums: Array, areas: Array, users: Array, counts: Array,
    listed: Array,
) -> None:  # fmt: skip
    labels, gains = np.zeros(len(novelty), np.int8), np.zeros(len(novelty), np.float32)
    discounts, values = 1 / np.log2(np.arange(ks[-1]) + 2.0), np.empty((len(ks), len(AT_K)))
    for position, user in enumerate(lists.rows):
        scores, first, last, group = lists.all_scores[position], indptr[user], indptr[user + 1], groups[user]
        own_gains = np.empty(last - first, np.float32)
        liked, rejected = np.empty(last - first, np.float32), np.empty(last - first, np.float32)
        positives = negatives = known_positives = 0
        for pair in range(first, last):
            item = items[pair]
            if label[pair] != POSITIVE and label[pair] != NEGATIVE:
                continue
            if not _is_reachable(scores, item):
                counts[2] += 1
                continue
            counts[3] += item < 0
            if label[pair] == POSITIVE:
                gain = max(rating[pair], 0) if len(rating) and not np.isnan(rating[pair]) else 1
                own_gains[positives] = gain
                positives += 1
                if item >= 0:
                    labels[item], gains[item], liked[known_positives] = POSITIVE, gain, scores[item]
                    known_positives += 1
            elif item >= 0:
                labels[item], rejected[negatives] = NEGATIVE, scores[item]
                negatives += 1
        if not positives and not negatives:
            continue
        band = GROUPS + bands[user]
        for target in (group, band):
            users[target, WITH_POSITIVE] += positives > 0
            users[target, WITH_LABEL] += 1
        counts[0] += positives
        counts[1] += negatives
        counts[4] += bands[user] == 0
        counts[5] += lists.items[0, position, ks[-1] - 1] < 0
        best_gains = -np.sort(-own_gains[:positives])
        for caution in range(len(lists.items)):
            own = lists.items[caution, position]
            _list_metrics(own, labels, gains, positives, best_gains, ks, discounts, novelty, in_tail, values)
            for at in range(len(ks)):
                for metric in range(len(AT_K)):
                    sums[caution, group, at, metric] += values[at, metric]
                    sums[caution, band, at, metric] += values[at, metric]
            for slot in range(ks[-1]):
                if own[slot] >= 0:
                    listed[caution, own[slot]] = min(listed[caution, own[slot]], slot)
        if with_auc:
            for kind, area in enumerate(_areas(scores, liked[:known_positives], rejected[:negatives])):
                if not np.isnan(area):
                    areas[group, kind] += area
                    users[group, WITH_AUC + kind] += 1
        for pair in range(first, last):
            labels[items[pair]] = 0


def measure_lists(
    batches: Iterable[Lists], pairs: Arrays, catalogue: Arrays, holdouts: Sequence[Arrays], cautions: int,
    ks: tuple[int, ...], with_auc: bool,
) -> Arrays:  # fmt: skip
    """The first axis of every result is the holdout."""
    item_count, parts = len(catalogue["popularity"]), len(holdouts)
    totals: Arrays = {
        "sums": np.zeros((parts, cautions, GROUPS + len(BANDS), len(ks), len(AT_K))),
        "areas": np.zeros((parts, GROUPS, 2)),
        "users": np.zeros((parts, GROUPS + len(BANDS), 4), np.int64),
        "counts": np.zeros((parts, len(COUNTS)), np.int64),
        "best_slot": np.full((parts, cautions, item_count), ks[-1], np.int16),
    }
    groups = (pairs["user_hash"] % np.uint64(GROUPS)).astype(np.int64)
    bands = np.searchsorted(BANDS, np.diff(pairs["indptr"]), side="right") - 1
    for lists in batches:
        for part, held in enumerate(holdouts):
            _add_users(
                lists, groups, bands, held["indptr"], held["items"], held["label"], held["rating"], np.array(ks),
                catalogue["novelty"], catalogue["in_tail"], with_auc, *(total[part] for total in totals.values()),
            )  # fmt: skip
    return totals


def measure_block(
    block: int, pairs: Arrays, catalogue: Arrays, users: Arrays, items: Arrays, risk_users: Arrays,
    risk_items: Arrays, *holdouts: Arrays, plan: Plan, ks: tuple[int, ...], with_auc: bool,
) -> Arrays:  # fmt: skip
    """Rank once, and hold the lists against each holdout."""
    rows = np.flatnonzero(sum(np.diff(holdout["indptr"]) for holdout in holdouts))
    batches = Ranker(catalogue, items, risk_items, plan).rank(rows, pairs, users, risk_users, plan.k)
    return measure_lists(batches, pairs, catalogue, holdouts, len(plan.cautions), ks, with_auc)
