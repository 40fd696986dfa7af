import numpy as np
import pytest

from support import ABSENT, as_pairs, frozen
from yeanay_udfs.data.weights import Weighting
from yeanay_udfs.models import sgd, warm_start
from yeanay_udfs.models.factors import random_vectors
from yeanay_udfs.models.sampling import make_histories


def prepared(labels, weights):
    return frozen(make_histories(as_pairs(labels, confidence=weights), weighting=Weighting(negatives=True)))


def warmed(labels, weights, rank, rounds):
    blocks = [prepared(*own) for own in zip(np.array_split(labels, 3), np.array_split(weights, 3), strict=True)]
    vectors = random_vectors(labels.shape[1], rank, 0)
    for number in range(rounds):
        sums = [warm_start.sum_tastes(data, vectors) for data in blocks]
        vectors = warm_start.next_vectors(vectors.shape, sums, is_last=number == rounds - 1)
    return vectors


def test_the_rounds_reach_the_leading_eigenvectors_of_the_weighted_likes():
    random = np.random.default_rng(0)
    is_near = random.integers(3, size=(90, 1)) == random.integers(3, size=30)
    labels = np.where(random.random((90, 30)) < 0.1 + 0.6 * is_near, random.choice([1, 1, 0, -1], (90, 30)), ABSENT)
    weights = random.uniform(0.5, 2, labels.shape)
    likes = weights * (labels == 1)
    totals = likes.sum(axis=0)
    scaled = likes / np.sqrt(totals + 1) / np.sqrt(likes.sum(axis=1, keepdims=True) + 10)
    expected = np.linalg.svd(scaled)[2][:3].T * (totals[:, None] + 1) ** -0.25
    expected *= 0.7 / np.sqrt(np.average(np.square(expected).sum(axis=1), weights=totals))
    vectors = warmed(labels, weights, rank=3, rounds=60)
    assert vectors @ vectors.T == pytest.approx(expected @ expected.T, abs=1e-4)

    data, items = prepared(labels, weights), sgd.Parameters((vectors,), (), np.ones(len(vectors)))
    tastes = warm_start.start_users(0, data, items, 0).vectors[0] - sgd.start_users(0, data, items, 0).vectors[0]
    assert tastes == pytest.approx(2 * likes @ vectors / (likes.sum(axis=1, keepdims=True) + 10), abs=1e-5)


@pytest.mark.parametrize("row", [[1, 1, ABSENT, -1], [-1, -1, ABSENT, ABSENT]], ids=["one taste", "no like"])
def test_a_log_that_spans_less_than_the_rank_gets_no_invented_direction(row):
    labels = np.array([row] * 6)
    vectors = warmed(labels, np.ones(labels.shape), rank=16, rounds=3)
    assert vectors.dtype == np.float32
    assert vectors @ vectors.T == pytest.approx(0.49 * np.outer(labels[0] == 1, labels[0] == 1), abs=1e-3)
