from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import ABSENT, as_catalogue, as_factors, as_pairs, frozen, random_labels
from yeanay_udfs.models.ease import EaseModel
from yeanay_udfs.models.factors import BiasedFactorModel, BiasedUsers, FactorModel, UserVectors
from yeanay_udfs.models.risk import RiskModel, Settings
from yeanay_udfs.ranking.candidates import Candidates
from yeanay_udfs.ranking.lists import make_lists
from yeanay_udfs.ranking.sides import ItemSide, Plan, UserSide
from yeanay_udfs.ranking.tiles import Tiles
from yeanay_udfs.runtime.arrays import LOWEST, Csr


def lists(labels, scores, popularity, plan):
    users, model = as_factors(scores)
    return make_lists(UserSide(as_pairs(labels), users), ItemSide(as_catalogue(popularity), model), plan=plan)


@given(st.integers(0, 999), st.integers(1, 200), st.integers(1, 12), st.sets(st.sampled_from([1, 0, -1])))
def test_lists_equal_a_stable_sort_after_exclusion(seed, item_count, k, excluded):
    random = np.random.default_rng(seed)
    labels = random_labels(random, 6, item_count, density=random.random())
    scores, popularity = random.integers(-3, 4, labels.shape), random.integers(0, 4, item_count)
    found = lists(labels, scores, popularity, Plan(k, tuple(excluded)))
    for user, own in enumerate(labels):
        is_served = (own == 1).any() and scores[user].any()
        order = np.argsort(-(scores[user] if is_served else popularity), kind="stable")
        expected = [item for item in order if own[item] not in {-1, *excluded}][:k]
        assert found.items[user].tolist() == expected + [-1] * (k - len(expected))
        assert found.from_model[user] == len(expected) * is_served


def test_a_weak_negative_may_be_allowed_but_a_strong_one_never():
    pairs = replace(as_pairs(np.array([[1, -1, -1, ABSENT]])), weak=np.array([False, True, False]))
    users, model = as_factors([[4, 3, 2, 1]])
    found = make_lists(UserSide(pairs, users), ItemSide(as_catalogue([0] * 4), model), plan=Plan(4, ()))
    assert found.items.tolist() == [[0, 1, 3, -1]]
    assert found.counts.short_lists == 1


def test_a_list_without_enough_evidence_is_filled_up_with_popular_items():
    weights = np.zeros((4, 1, 4), np.float32)
    weights[0, 0, 2] = 1
    block = UserSide(as_pairs(np.array([[1, ABSENT, ABSENT, ABSENT]])))
    found = make_lists(block, ItemSide(as_catalogue([9, 1, 8, 5]), frozen(EaseModel(weights))), plan=Plan(3, (1,)))
    assert (found.items.tolist(), found.from_model.tolist()) == ([[2, 3, 1]], [1])


@given(st.integers(0, 999), st.sampled_from(["linear", "exponential"]))
def test_caution_reorders_the_candidates_by_relevance_times_safety(seed, relevance):
    random = np.random.default_rng(seed)
    labels = np.where(np.arange(40) == 0, 1, ABSENT) * np.ones((3, 1), int)
    scores, logits = random.random((3, 40)) + 0.1, random.normal(size=(3, 40))
    users, model = as_factors(scores)
    if relevance == "exponential":
        model = BiasedFactorModel(model.vectors, np.zeros(40, "f"))
    risk = frozen(RiskModel(as_factors(logits)[1].vectors, np.zeros(40, "f"), Settings(0, 0, 0, 0, 0, 0), epochs=0))
    block = UserSide(as_pairs(labels), users, frozen(BiasedUsers(users.vectors, np.zeros(3, "f"))))
    found = make_lists(block, ItemSide(as_catalogue(np.zeros(40)), model, risk), plan=Plan(5, (1,), (3.0,), 20))
    weighed = (scores if relevance == "linear" else np.exp(scores)) * (1 - 1 / (1 + np.exp(-logits))) ** 3
    for user in range(3):
        candidates = 1 + np.argsort(-scores[user, 1:])[:20]
        assert found.items[user].tolist() == candidates[np.argsort(-weighed[user, candidates])][:5].tolist()


@given(
    st.integers(0, 999), st.integers(1, 6), st.sampled_from([1, 10, 1100]), st.booleans(), st.sampled_from([1, 2**-50])
)
def test_skipping_items_by_their_bound_changes_no_list(seed, rank, k, has_bias, unit):
    """In whole units, so that every score is exact and many are tied. Some users and items are far from the rest."""
    random = np.random.default_rng(seed)
    users, items = (
        random.integers(-3, 5, (count, rank)) * random.choice([0, 1, 1, 1, 2, 30], (count, 1)) for count in (220, 3000)
    )
    users, items = unit * users, unit * items
    bias = unit**2 * random.integers(-50, 50, 3000) if has_bias else 0
    model = BiasedFactorModel(items.astype("f"), bias.astype("f")) if has_bias else FactorModel(items.astype("f"))
    labels = random_labels(random, 220, 3000, 0.1)
    popularity, is_blocked = random.random(3000), random.random(3000) < 0.1
    catalogue = as_catalogue(popularity, is_blocked)
    block = UserSide(as_pairs(labels), UserVectors(users.astype("f")))
    found = make_lists(block, ItemSide(catalogue, model), plan=Plan(k, (1, 0)))
    scores = np.where(users.any(axis=1)[:, None], users @ items.T + bias, catalogue.popularity)
    expected = np.argsort(np.where((labels != ABSENT) | is_blocked, np.inf, -scores), axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(found.items, expected)


def test_items_that_cannot_reach_a_list_are_not_scored():
    random, offered = np.random.default_rng(0), []

    class Counting(Candidates):
        def offer(self, scores, items, positions):
            offered.append(scores.size)
            super().offer(scores, items, positions)

    users, items = random.normal(size=(300, 8)), random.normal(size=(20_000, 8)) / np.arange(1, 20_001)[:, None] ** 0.5
    item_side, rows = random.permutation(items).T.astype("f"), np.arange(300)
    best = Counting(rows, Csr.empty(300), 20_000, LOWEST, 10)
    Tiles(item_side, np.arange(20_000, dtype="i"), users.astype("f")).search(best, rows, users.astype("f"))
    assert sum(offered) < 0.2 * 300 * 20_000
    assert best.best(rows >= 0).scores == pytest.approx(-np.sort(-users @ items.T)[:, :10], rel=1e-4)
