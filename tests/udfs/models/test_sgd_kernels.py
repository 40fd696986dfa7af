"""Single steps of the other SGD kernels, against their gradients."""

from dataclasses import replace

import numpy as np
import pytest

from support import ABSENT, as_pairs, frozen
from yeanay_udfs.data.times import Span
from yeanay_udfs.models import item2vec, mf, mf_solvers, risk, sgd


def sigmoid(value):
    return 1 / (1 + np.exp(-value))


def stepped(epoch, data, settings):
    before = sgd.start_parameters(1, 4, 1), sgd.start_parameters(2, 4, 2)
    users, items = (side.apply(np.copy) for side in before)
    epoch(frozen(data), users, items, np.uint64(3), settings)
    return before[0].vectors[0][0], before[1].vectors[0][0], users, items


def test_the_risk_step():
    pairs = as_pairs(np.array([[-1, ABSENT]]), np.array([[1.0, 0]]))
    p, q, users, items = stepped(risk.epoch, pairs, risk.Settings(0.5, 0.1, -2.0, 0.2, 3.0, -1.5))
    error = 1 - sigmoid(p @ q - 2) + 0.2 * (-1.5 * (1 - 3) - p @ q)
    rate = 0.5 / np.sqrt(1 + error**2 + 1e-3)
    assert users.vectors[0][0] == pytest.approx(p + rate * (error * q - 0.1 * p), abs=1e-6)
    assert items.biases[0] == pytest.approx([rate * error, 0], abs=1e-6)


@pytest.mark.parametrize("biases", [True, False])
def test_the_mf_step_weighs_by_confidence(biases):
    pairs = as_pairs(np.array([[1, ABSENT]]), np.array([[5.0, 0]]))
    scaling = mf.Scaling("ratings", mean=3, unit=1, scale=2.0, span=Span(0, 0), periods=None)
    data = mf_solvers.prepare_sgd(pairs, scaling=scaling, item_sizes=np.array([4, 1]))
    p, q, users, items = stepped(mf_solvers.epoch, data, mf_solvers.Settings(0.5, 0.1, 2.0, 3.0, 0.0, biases, False))
    error = 2 * (2 - p @ q)
    rate = 0.5 / np.sqrt(1 + error**2 + 1e-3)
    assert users.vectors[0][0] == pytest.approx((p + rate * error * q) / (1 + rate * (0.1 + 2)), abs=1e-6)
    assert items.vectors[0][0] == pytest.approx((q + rate * error * p) / (1 + rate * (0.1 + 2 / 4)), abs=1e-6)
    assert users.biases[0][0] == pytest.approx(biases * rate * error / (1 + rate * 3), abs=1e-6)


@pytest.mark.parametrize("is_cbow", [False, True])
def test_word2vec_pulls_contexts_to_their_neighbours_and_noise_away(is_cbow):
    data = item2vec.Sequences(
        np.array([0, 2]), np.int32([0, 1]), np.array([1, 2]), keep=np.ones(3), noise=np.int32([2])
    )
    items = item2vec.start_items(3, 4, 0)
    vectors = items.vectors[0].copy()
    _, samples = item2vec.epoch(frozen(data), None, items, np.uint64(1), item2vec.Settings(is_cbow, 1, 1, 0.5))
    assert samples == 2
    assert items.vectors[1][0] == pytest.approx(0.5 * 0.5 / np.sqrt(1.251) * vectors[1], abs=1e-6)
    assert items.vectors[1][2] @ (vectors[0] + vectors[1]) < 0


def test_thinning_drops_frequent_items_and_shuffles_only_within_a_time():
    given = frozen((np.int32([0] * 4000 + [*range(1, 41)]), np.repeat([0, 1, 2], [4000, 20, 20])))
    out = np.empty(4040, np.int32)
    _, size = item2vec.thin(*given, frozen(np.array([0.25] + [1.0] * 40)), np.uint64(5), out)
    assert size - 40 == pytest.approx(1000, rel=0.1)
    assert sorted(out[size - 20 : size]) == list(range(21, 41)) != out[size - 20 : size].tolist()


def test_a_placeholder_time_does_not_move_a_users_clock():
    pairs = replace(as_pairs(np.array([[1, 1, 1]])), time=np.array([0, 10**15, 10**15 + 2 * 10**6]))
    clocks = mf.Clocks.of(pairs, Span(10**15, 2 * 10**15))
    assert (clocks.centre.tolist(), clocks.spread.tolist()) == ([10**15 + 10**6], [10**6])


def test_a_taste_is_the_direction_of_the_weighted_likes_less_the_dislikes():
    pairs = as_pairs(np.array([[1, 1, -1, 0]]), confidence=np.array([4, 1, 2, 9]))
    model = item2vec.Item2VecModel(np.eye(4, dtype=np.float32), np.zeros(4), 5, negative_weight=0.25, scale=0.5)
    votes = np.array([4, 1, -0.25 * 2, 0])
    assert item2vec.taste_vectors(pairs, model).vectors[0] == pytest.approx(5 * votes / np.linalg.norm(votes))
