"""The blend's two regressions find planted weights."""

import numpy as np
import scipy.special

from yeanay_udfs.ranking.examples import Examples, join_examples
from yeanay_udfs.ranking.learning import learn_weights

USERS, CANDIDATES = 60_000, 12
RELEVANCE = np.array([[0.5, 0.0], [1.0, -0.5], [0.0, 0.0]])  # [signals, contexts]
RISK = np.array([0.0, 0.0, 1.0])


def planted(users=USERS):
    """Each user takes one candidate by the softmax of its relevance, and rejects it with the chance of its risk."""
    random = np.random.default_rng(0)
    signals = random.normal([5, 0, -2], [2, 1, 1], (users, CANDIDATES, 3))
    contexts = np.column_stack([np.ones(users), random.uniform(0, 4, users)])
    logits = np.einsum("ucs,sk,uk->uc", signals, RELEVANCE, contexts)
    taken = np.argmax(logits + random.gumbel(size=logits.shape), axis=1)
    is_rejected = random.random(users) < scipy.special.expit(signals[np.arange(users), taken] @ RISK + 1)
    labels = np.zeros((users, CANDIDATES), np.int8)
    labels[np.arange(users), taken] = np.where(is_rejected, -1, 1)
    rows = signals.reshape(-1, 3).astype(np.float32)
    multiples = np.ones(len(rows), np.float32)
    return Examples(("a", "b", "c"), rows, labels.ravel(), multiples, np.full(users, CANDIDATES), np.float32(contexts))


def test_planted_weights_are_found_in_the_signals_own_units():
    weights = learn_weights(planted(), {})
    np.testing.assert_allclose(weights.dense_relevance[:2], RELEVANCE[:2], atol=0.1)
    at_usual_length = weights.dense_risk @ [1, 2]
    np.testing.assert_allclose(at_usual_length[:3], RISK, atol=0.25)
    assert abs(at_usual_length @ [5, 0, -2, 1] - -1) < 0.25


def test_with_few_examples_the_weights_stay_near_the_prior():
    assert abs(learn_weights(planted(users=2), {"c": 3.0}).dense_relevance[2] @ [1, 2] - 3) < 0.3
    without = learn_weights(None, {"c": 3.0})
    assert (without.signals, without.dense_relevance.tolist()) == (("c",), [[3, 0]])


def test_examples_are_joined_on_the_signals_that_all_have():
    first = planted(users=2)
    second = first._replace(names=("c", "x", "a"))
    joined = join_examples([first, second])
    assert joined.names == ("a", "c")
    np.testing.assert_array_equal(joined.signals, np.vstack([first.signals[:, [0, 2]], first.signals[:, [2, 0]]]))
