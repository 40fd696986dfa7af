import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from support import ABSENT, as_catalogue, as_factors, as_pairs, frozen, random_labels
from yeanay_udfs.topk import Plan, make_lists


def lists(labels, scores, popularity, plan, risk=({}, {})):
    return make_lists(0, as_pairs(labels), as_catalogue(popularity), *as_factors(scores), *risk, plan=plan)


@given(st.integers(0, 999), st.integers(1, 200), st.integers(1, 12), st.sets(st.sampled_from([1, 0, -1])))
def test_lists_equal_a_stable_sort_after_exclusion(seed, item_count, k, excluded):
    random = np.random.default_rng(seed)
    labels = random_labels(random, 6, item_count, density=random.random())
    scores, popularity = random.integers(-3, 4, labels.shape), random.integers(0, 4, item_count)
    found = lists(labels, scores, popularity, Plan("factors", k, tuple(excluded)))
    for user, own in enumerate(labels):
        is_served = (own == 1).any() and scores[user].any()
        order = np.argsort(-(scores[user] if is_served else popularity), kind="stable")
        expected = [item for item in order if own[item] not in {-1, *excluded}][:k]
        assert found["items"][user].tolist() == expected + [-1] * (k - len(expected))
        assert found["from_model"][user] == len(expected) * is_served


def test_a_weak_negative_may_be_allowed_but_a_strong_one_never():
    pairs = as_pairs(np.array([[1, -1, -1, ABSENT]])) | frozen({"weak": np.array([False, True, False])})
    model = as_factors([[4, 3, 2, 1]])
    found = make_lists(0, pairs, as_catalogue([0] * 4), *model, {}, {}, plan=Plan("factors", 4, ()))
    assert found["items"].tolist() == [[0, 1, 3, -1]]
    assert found["short_lists"] == 1


def test_a_list_without_enough_evidence_is_filled_up_with_popular_items():
    weights = np.zeros((4, 1, 4), np.float32)
    weights[0, 0, 2] = 1
    pairs, model = as_pairs(np.array([[1, ABSENT, ABSENT, ABSENT]])), frozen({"weights": weights})
    found = make_lists(0, pairs, as_catalogue([9, 1, 8, 5]), {}, model, {}, {}, plan=Plan("channels", 3, (1,)))
    assert (found["items"].tolist(), found["from_model"].tolist()) == ([[2, 3, 1]], [1])


@given(st.integers(0, 999), st.sampled_from(["linear", "exponential"]))
def test_caution_reorders_the_candidates_by_relevance_times_safety(seed, relevance):
    random = np.random.default_rng(seed)
    labels = np.where(np.arange(40) == 0, 1, ABSENT) * np.ones((3, 1), int)
    scores, logits = random.random((3, 40)) + 0.1, random.normal(size=(3, 40))
    risk = [side | frozen({"bias": np.zeros(len(side["vectors"]), np.float32)}) for side in as_factors(logits)]
    found = lists(labels, scores, np.zeros(40), Plan("factors", 5, (1,), (3.0,), 20, relevance), risk)
    weighed = (scores if relevance == "linear" else np.exp(scores)) * (1 - 1 / (1 + np.exp(-logits))) ** 3
    for user in range(3):
        candidates = 1 + np.argsort(-scores[user, 1:])[:20]
        assert found["items"][user].tolist() == candidates[np.argsort(-weighed[user, candidates])][:5].tolist()
