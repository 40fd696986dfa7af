"""What the members tell a blend, against dense NumPy."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

from support import ABSENT, as_pairs, frozen, random_labels
from yeanay.models.graph_filter import leading_directions
from yeanay_udfs.data.pairs import Visits
from yeanay_udfs.data.times import ALL_TIME, Clock
from yeanay_udfs.data.trends import count_trends
from yeanay_udfs.data.weights import Weighting
from yeanay_udfs.models import content, graph_filter
from yeanay_udfs.models.buy_again import BuyAgainModel
from yeanay_udfs.models.graph import GraphModel
from yeanay_udfs.models.sampling import Meeting, make_histories
from yeanay_udfs.models.signals import Batch, Shortlists
from yeanay_udfs.runtime.arrays import Csr, starts_after, unit_rows

USERS, ITEMS = 12, 30


@pytest.fixture
def log():
    random = np.random.default_rng(0)
    return random_labels(random, USERS, ITEMS), random.permuted(np.tile(np.arange(ITEMS), (USERS, 1)), axis=1)


def described(model, pairs, is_candidate):
    nothing = Csr.of(np.zeros(pairs.user_count + 1), np.zeros(0), np.zeros(0))
    shortlists = Shortlists(starts_after(is_candidate.sum(axis=1)), np.nonzero(is_candidate)[1].astype(np.int32))
    return model.describe(Batch(pairs, nothing), shortlists)


def test_a_graph_spreads_the_history_under_each_emphasis(log):
    labels, times = log
    random = np.random.default_rng(1)
    neighbours = random.permuted(np.tile(np.arange(ITEMS, dtype=np.int32), (ITEMS, 1)), axis=1)[:, :6].copy()
    strengths = random.random(neighbours.shape, np.float32)
    graph = np.zeros((ITEMS, ITEMS))
    np.put_along_axis(graph, neighbours, strengths, axis=1)
    model = frozen(GraphModel(neighbours, strengths, "likes", 1.0, "recent", True, True))
    pairs = as_pairs(labels, times=times)
    is_candidate = random.random(labels.shape) < 0.5
    likes = labels == 1
    steps = ((times[:, None, :] > times[:, :, None]) & likes[:, None, :]).sum(axis=2)
    recent = likes * 0.5 ** (steps / 8) @ graph
    expected = {"flat": likes @ graph, "recent": recent, "last": likes * 0.5 ** (steps / 0.7) @ graph}
    scores = described(model, pairs, is_candidate).scores
    for name, values in (expected | {"two steps": recent @ graph}).items():
        np.testing.assert_allclose(scores[name], values[is_candidate], rtol=1e-4)
    alone = np.empty(labels.shape, np.float32)
    model.scorer()(pairs, None, np.arange(USERS), alone)
    np.testing.assert_allclose(alone, recent, rtol=1e-4)


def test_the_graph_filter_projects_on_the_leading_singular_vectors(log):
    labels, _ = log
    likes = labels == 1
    counts = likes.sum(axis=0)
    normalised = likes / np.sqrt(np.outer(likes.sum(axis=1) + 1, counts + 1))
    exact = np.linalg.svd(normalised)[2][:3].T
    pairs = as_pairs(labels)
    rows = frozen(graph_filter.normalise(pairs, counts, evidence="likes", scale=1.0))
    start = np.random.default_rng(0).standard_normal((ITEMS, 8), np.float32)
    found = leading_directions(lambda basis: graph_filter.gram_product(rows, basis), start, rounds=5)[:, :3]
    np.testing.assert_allclose(found @ found.T, exact @ exact.T, atol=1e-3)

    weights = (counts + 1) ** 0.4
    vectors, inward = (np.ascontiguousarray(array, np.float32) for array in (exact * weights[:, None], weights**-2))
    scores = described(frozen(graph_filter.GraphFilterModel(vectors, inward, "likes", 1.0)), pairs, ~likes).scores
    for name, rank in (("flat broad", 1), ("flat fine", 3)):
        expected = likes / weights @ exact[:, :rank] @ exact[:, :rank].T * weights
        np.testing.assert_allclose(scores[name], expected[~likes], atol=1e-5)


def test_trends_decay_the_likes_and_add_up_over_blocks(log):
    labels, times = log
    settings = {"clock": Clock(29, 10), "span": ALL_TIME, "half_lives": (0.5,), "negatives": True, "item_count": ITEMS}
    first, second = (count_trends(as_pairs(labels[part], times=times[part]), **settings) for part in np.s_[:5, 5:])
    trends = first + second
    ages = (29 - times) / 10
    np.testing.assert_allclose(trends.likes[0], ((labels == 1) * 0.5 ** (ages / 0.5)).sum(axis=0), rtol=1e-5)
    np.testing.assert_allclose(trends.first_age, np.where(labels != ABSENT, ages, 0).max(axis=0), rtol=1e-5)


def test_buy_again_puts_a_habit_above_one_late_purchase_and_an_old_habit():
    labels = np.array([[1, 1, 1, -1, ABSENT]])
    visits = Visits(np.array([0, 3, 4, 7, 7]), np.array([70, 80, 90, 100, -400, -390, -380]))
    pairs = replace(as_pairs(labels, times=np.array([[90, 100, -380, 100, 0]])), repeats=visits)
    model = BuyAgainModel(Clock(100, 10), np.ones(5, np.float32))
    pairs = replace(pairs, confidence=(1 + np.log([3, 1, 3, 1])).astype(np.float32))
    scores = np.empty((1, 5), np.float32)
    model.scorer()(pairs, None, np.arange(1), scores)
    assert scores[0, 0] > scores[0, 1] > scores[0, 2] > scores[0, 3] == scores[0, 4] == 0
    facts = described(model, pairs, np.ones((1, 5), bool)).facts
    np.testing.assert_allclose(facts["visits"], np.log1p([3, 1, 3, 0, 0]))


def test_only_users_with_few_likes_have_their_dislikes_count_as_met():
    pairs = as_pairs(np.array([[1, -1, ABSENT], [1, -1, 1]]), confidence=np.array([1, 4, 1]))
    liked, rejected = make_histories(pairs, weighting=Weighting(negatives=True), meeting=Meeting(2, 0.25))
    assert (liked.items.tolist(), liked.weights.tolist()) == ([0, 1, 0, 2], [1, 0.25, 1, 1])
    assert (rejected.indptr.tolist(), rejected.weights.tolist()) == ([0, 0, 1], [4])
    twin = make_histories(pairs, weighting=Weighting(negatives=False), meeting=Meeting(2, 0.25))
    assert (twin.liked.items.tolist(), twin.rejected.items.tolist()) == ([0, 0, 2], [])


def test_content_scores_are_sums_of_cosines_whether_searched_for_or_not(monkeypatch):
    random = np.random.default_rng(0)
    labels = random_labels(random, 6, 20, density=0.2)
    features = unit_rows(random.random((25, 12)) * (random.random((25, 12)) < 0.4)).astype(np.float32)
    terms = scipy.sparse.csr_array(features)
    arrays = (terms.indptr, np.append(terms.indices, 0), np.append(terms.data, 0))
    model = content.ContentModel(np.ones(20), *arrays, 12, np.zeros(25, np.float32), 1.0, negative_weight=0.5)
    expected = np.select([labels == 1, labels == -1], [1, -0.5]) @ features[:20] @ features.T

    def scores():
        out = np.empty((6, 25), np.float32)
        model.scorer()(as_pairs(labels), None, np.arange(6), out)
        return out

    np.testing.assert_allclose(scores(), expected, atol=1e-5)
    monkeypatch.setattr(content, "_MOST_SCORED_ITEMS", 0)
    is_open = np.pad(np.abs(labels) != 1, [(0, 0), (0, 5)], constant_values=True) & (expected > 0)
    np.testing.assert_allclose(scores()[is_open], expected[is_open], atol=1e-5)
    cosines = features @ features.T - 9 * np.eye(25)
    nearest = model.nearest(np.arange(25), np.ones(25, bool), 3)
    np.testing.assert_allclose(nearest.similarities, -np.sort(-cosines)[:, :3].clip(max=0), atol=1e-5)
