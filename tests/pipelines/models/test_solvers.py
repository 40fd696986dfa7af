"""Distributed solvers against dense NumPy solutions."""

import numpy as np
import pytest
from pyspark.mllib.evaluation import RankingMetrics

from contract import fit, lists_of
from support import dense, dense_weights, user_state
from yeanay import YeanayError
from yeanay.evaluation.metrics import measure
from yeanay.models.ease import Ease
from yeanay.models.signed_als import SignedAls
from yeanay_udfs.models.factors import random_vectors


@pytest.mark.parametrize(("target", "partitions"), [(0, 1), (-1, 3)])
def test_signed_als_equals_dense_least_squares(shop_data, target, partitions):
    feedback, losses = shop_data.with_partitions(partitions).training, []
    model = SignedAls(rank=4, epochs=2, solver_steps=8, alpha=2, negative_weight=3, negative_target=target)
    fitted = model.fit(feedback, 0, lambda _, figures: losses.append(figures["loss"]))
    labels, confidence, penalty = dense(feedback), dense(feedback, "confidence", 0), model.penalty(feedback)
    weight = 1 + 2 * confidence / confidence[labels == 1].mean() * np.where(labels == -1, 3, 1)
    targets = (labels == 1) + target * (labels == -1)

    def solve(other, weights, wanted):
        return np.array(
            [
                np.linalg.solve(other.T * c @ other + penalty * np.eye(4), other.T @ (c * t))
                for c, t in zip(weights, wanted, strict=True)
            ]
        )

    items = random_vectors(feedback.item_count, 4, 0).astype(float)
    for _ in range(2):
        items = solve(solve(items, weight, targets), weight.T, targets.T)
    users = solve(items, weight, targets)
    np.testing.assert_allclose(fitted.items.vectors, items, atol=1e-4)
    np.testing.assert_allclose(user_state(fitted), users, atol=1e-4)
    loss = (weight * (targets - users @ items.T) ** 2).sum() + penalty * ((users**2).sum() + (items**2).sum())
    assert losses[-1] == pytest.approx(loss / feedback.user_count, rel=1e-4)


@pytest.mark.parametrize(("negatives", "target"), [(True, 0), (True, -2), (False, 0)])
def test_ease_equals_a_ridge_regression_without_the_items_own_channels(shop_data, negatives, target):
    labels, strengths = dense(shop_data.training), dense_weights(shop_data.training)
    weights = (
        Ease(regularization=50, negatives=negatives, negative_target=target).fit(shop_data.training, 0).items.weights
    )
    features = (
        np.stack([labels == label for label in ((1, -1, 0) if negatives else (1,))], axis=2) * strengths[..., None]
    )
    for item in (0, 17, 200):
        others = np.delete(features, item, axis=1).reshape(len(labels), -1)
        wanted = strengths[:, item] * ((labels[:, item] == 1) + target * (labels[:, item] == -1))
        expected = np.linalg.solve(others.T @ others + 50 * np.eye(others.shape[1]), others.T @ wanted)
        np.testing.assert_allclose(np.delete(weights[:, :, item], item, axis=0).ravel(), expected, atol=1e-5)
        assert not weights[item, :, item].any()


def test_ease_refuses_past_its_memory_budget(shop_data):
    with pytest.raises(YeanayError, match=r"past its memory_gb of 0\.001"):
        Ease(memory_gb=0.001).refuse_if_unsuited(shop_data.training)


def test_metrics_equal_sparks_ranking_metrics(spark, shop_data):
    training, test = shop_data.training, shop_data.holdouts["test"]
    model = fit("ease", training)
    lists = lists_of(training, model).groupby("user_id")["item_id"].agg(list)
    liked = test.to_frame().toPandas().query("label == 'positive'").groupby("user_id")["item_id"].agg(list)
    oracle = RankingMetrics(spark.sparkContext.parallelize([(lists[user], items) for user, items in liked.items()]))
    ours = measure(training, {"test": test}, model, shop_data.config.recommend, (3, 10))["test"][0.0]
    theirs = {
        "precision": oracle.precisionAt,
        "recall": oracle.recallAt,
        "ndcg": oracle.ndcgAt,
        "map": oracle.meanAveragePrecisionAt,
    }
    for k in (3, 10):
        assert {name: ours.at(name, k).value for name in theirs} == pytest.approx(
            {name: theirs[name](k) for name in theirs}
        )
