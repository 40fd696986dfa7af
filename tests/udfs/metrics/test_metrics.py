from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import ABSENT, as_catalogue, as_factors, as_pairs, frozen, random_labels
from yeanay.common.estimates import mean_of_groups
from yeanay.evaluation.metrics import Measurement
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.metrics.at_k import measure_block
from yeanay_udfs.ranking.sides import ItemSide, Plan, UserSide

_ = ABSENT


def measured(history, held_out, scores, ks, ratings=None, blocked=None):
    holdout = held_out if isinstance(held_out, Pairs) else as_pairs(np.array(held_out), ratings)
    users, model = as_factors(scores)
    sides = (
        UserSide(as_pairs(np.array(history)), users),
        ItemSide(as_catalogue(np.zeros(len(scores[0])), blocked), model),
    )
    (totals,) = measure_block(*sides, (holdout,), plan=Plan(ks[-1], (1, 0, -1)), ks=ks, auc_share=1.0)
    return Measurement(ks, frozenset({"category_diversity"}), totals)


def values(measurement):
    return {name: estimate.value for name, estimate in measurement.estimates().items()}


def test_one_list_worked_by_hand():
    # Item 0 is in the history, so the list is 1, 2, 3, 4: a miss, a hit, a dislike, a hit. Item 6 is missed.
    ratings = np.array([[0, 0, 4, 1, 5, 0, 4]])
    found = values(
        measured([[1, _, _, _, _, _, _]], [[_, _, 1, -1, 1, _, 1]], [[9, 8, 7, 6, 5, 4, 3]], (2, 4), ratings)
    )
    second, third, fourth = 1 / np.log2([3, 4, 5])
    expected = {
        "precision_at_2": 1 / 2,
        "precision_at_4": 2 / 4,
        "recall_at_4": 2 / 3,
        "map_at_2": (1 / 2) / 2,
        "map_at_4": (1 / 2 + 2 / 4) / 3,
        "ndcg_at_2": second / (1 + second),
        "ndcg_at_4": (second + fourth) / (1 + second + third),
        "graded_ndcg_at_4": (4 * second + 5 * fourth) / (5 + 4 * second + 4 * third),
        "hit_rate_at_2": 1,
        "mrr_at_4": 1 / 2,
        "fdr_at_2": 0,
        "fdr_at_4": 1 / 4,
        "coverage_at_2": 2 / 7,
        "novelty_at_4": (1 + 2 + 3 + 4) / 4,
        "long_tail_at_2": 1 / 2,
        "auc": (1 + 1 + 0) / (3 * 2),  # against the unseen items 1 and 5
        "like_auc": 1 / 3,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_who_and_what_counts():
    history = [[1, _, _], [1, _, _], [1, 1, 1], [_, _, _], [1, _, _]]
    held_out = [[1, 1, _], [_, -1, _], [_, _, 1], [1, _, _], [_, 0, _]]
    measurement = measured(history, held_out, [[3, 2, 1]] * 5, (1,))
    # Users 0 and 3 (cold, so given the fallback) hit; user 1 counts only for FDR; user 2's pair is out of reach.
    assert values(measurement)["precision_at_1"] == 1
    assert values(measurement)["fdr_at_1"] == pytest.approx(1 / 3)
    counts = measurement.counts()
    assert [counts[name] for name in ("users", "negatives", "unreachable_pairs", "cold_users")] == [2, 1, 2, 1]


def test_a_user_with_no_list_scores_zero_on_an_item_that_training_never_saw():
    holdout = replace(as_pairs(np.array([[_, 1], [1, _]])), items=frozen(np.int32([1, -1])))
    measurement = measured([[1, _], [1, 1]], holdout, [[2, 1]] * 2, (1,))
    assert values(measurement)["precision_at_1"] == 0.5
    assert (measurement.counts()["unseen_item_pairs"], measurement.counts()["short_lists"]) == (1, 1)


def test_items_that_may_not_be_listed_lower_no_metric():
    # The user likes item 1, the blocked item 2, and an item that is both unseen and barred.
    holdout = as_pairs(np.array([[_, 1, 1, 1]]))
    holdout = replace(holdout, items=frozen(np.int32([1, 2, -1])), is_barred=np.array([False, True, True]))
    measurement = measured([[1, _, _]], holdout, [[3, 1, 2]], (1,), blocked=[True, False, True])
    assert [values(measurement)[f"{name}_at_1"] for name in ("recall", "ndcg", "coverage")] == [1, 1, 1]
    assert (measurement.counts()["unreachable_pairs"], measurement.counts()["unseen_item_pairs"]) == (2, 0)


@given(st.integers(0, 999))
def test_auc_equals_the_share_of_pairs_in_order(seed):
    random = np.random.default_rng(seed)
    history, held_out = random_labels(random, 5, 90, 0.2), random_labels(random, 5, 90, 0.3)
    history[:, 0] = 1
    scores, areas = random.integers(1, 9, history.shape), []
    for own, seen, held in zip(scores, history != _, held_out, strict=True):
        liked, unseen = own[~seen & (held == 1)], own[~seen & (np.abs(held) != 1)]
        areas.append((np.sign(liked[:, None] - unseen).mean() + 1) / 2)
    assert values(measured(history, held_out, scores, (3,)))["auc"] == pytest.approx(np.mean(areas))


def test_intervals_cover_the_true_mean_95_times_in_100():
    random, covered = np.random.default_rng(0), 0
    for _trial in range(1000):
        groups, hits = random.integers(512, size=2000), random.random(2000) < 0.3
        estimate = mean_of_groups(np.bincount(groups, hits), np.bincount(groups))
        covered += estimate.low <= 0.3 <= estimate.high
    assert 930 <= covered <= 970
