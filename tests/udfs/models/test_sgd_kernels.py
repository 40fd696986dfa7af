"""Single steps of the other SGD kernels, against their gradients."""

import numpy as np
import pytest

from support import ABSENT, as_pairs, frozen
from yeanay_udfs.models import item2vec, mf, risk, sgd


def sigmoid(value):
    return 1 / (1 + np.exp(-value))


def stepped(epoch, data, settings):
    before = sgd.start_vectors(1, 4, 1), sgd.start_vectors(2, 4, 2)
    users, items = ({name: array.copy() for name, array in side.items()} for side in before)
    epoch(frozen(data), users, items, np.uint64(3), settings)
    return before[0]["vectors"][0], before[1]["vectors"][0], users, items


def test_the_risk_step():
    pairs = as_pairs(np.array([[-1, ABSENT]]), np.array([[1.0, 0]]))
    p, q, users, items = stepped(risk.epoch, pairs, risk.Settings(0.5, 0.1, -2.0, 0.2, 3.0, -1.5))
    error = 1 - sigmoid(p @ q - 2) + 0.2 * (-1.5 * (1 - 3) - p @ q)
    rate = 0.5 / np.sqrt(1 + error**2 + 1e-3)
    assert users["vectors"][0] == pytest.approx(p + rate * (error * q - 0.1 * p), abs=1e-6)
    assert items["bias"] == pytest.approx([rate * error, 0], abs=1e-6)


@pytest.mark.parametrize("biases", [True, False])
def test_the_mf_step_weighs_by_confidence(biases):
    pairs = as_pairs(np.array([[1, ABSENT]]), np.array([[5.0, 0]]))
    data = mf.prepare(
        0, pairs, kind="ratings", mean=3, unit=1, scale=2, periods=None, item_sizes=np.array([4, 1]), item_blocks=0
    )
    p, q, users, items = stepped(mf.epoch, data, mf.Settings(0.5, 0.1, 2.0, 3.0, 0.0, biases, False))
    error = 2 * (2 - p @ q)
    rate = 0.5 / np.sqrt(1 + error**2 + 1e-3)
    assert users["vectors"][0] == pytest.approx((p + rate * error * q) / (1 + rate * (0.1 + 2)), abs=1e-6)
    assert items["vectors"][0] == pytest.approx((q + rate * error * p) / (1 + rate * (0.1 + 2 / 4)), abs=1e-6)
    assert users["bias"][0] == pytest.approx(biases * rate * error / (1 + rate * 3), abs=1e-6)


@pytest.mark.parametrize("is_cbow", [False, True])
def test_word2vec_pulls_contexts_to_their_neighbours_and_noise_away(is_cbow):
    data = {
        "indptr": np.array([0, 2]),
        "items": np.int32([0, 1]),
        "time": np.array([1, 2]),
        "keep": np.ones(3),
        "noise": np.int32([2]),
    }
    vectors = sgd.start_vectors(3, 4, 0)["vectors"]
    items = {"vectors": vectors.copy(), "contexts": np.zeros((3, 4), np.float32), "steps": np.ones(3, np.float32)}
    _, samples = item2vec.epoch(frozen(data), {}, items, np.uint64(1), item2vec.Settings(is_cbow, 1, 1, 0.5))
    assert samples == 2
    assert items["contexts"][0] == pytest.approx(0.5 * 0.5 / np.sqrt(1.251) * vectors[1], abs=1e-6)
    assert items["contexts"][2] @ (vectors[0] + vectors[1]) < 0


def test_thinning_drops_frequent_items_and_shuffles_only_within_a_time():
    given = frozen({"items": np.int32([0] * 4000 + [*range(1, 41)]), "time": np.repeat([0, 1, 2], [4000, 20, 20])})
    keep, out = frozen({"keep": np.array([0.25] + [1.0] * 40)})["keep"], np.empty(4040, np.int32)
    _, size = item2vec.thin(given["items"], given["time"], keep, np.uint64(5), out)
    assert size - 40 == pytest.approx(1000, rel=0.1)
    assert sorted(out[size - 20 : size]) == list(range(21, 41)) != out[size - 20 : size].tolist()
