import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from oracles import dense_similarity
from support import dense, shop_config, user_state
from yeanay import YeanayError
from yeanay.models import parse_models
from yeanay.models.svd import Svd
from yeanay.scoring.prediction import Predictor, area_under_curve


def model_of(**settings):
    return parse_models({"model": settings})["model"]


def predictor(feedback, **settings):
    model = model_of(**settings)
    return Predictor(feedback, model, model.fit(feedback, 0), model_of(type="baseline").fit(feedback, 0))


@pytest.fixture(scope="module")
def stars(pack):
    """Synthetic ratings with planted tastes, users whose standards drift, and items whose standing changes."""
    random = np.random.default_rng(0)
    users, items = np.nonzero(random.random((200, 90)) < 0.6)
    when, taste, trait = random.uniform(-1, 1, len(users)), random.normal(size=(200, 2)), random.normal(size=(90, 2))
    drift = random.normal(0, 0.8, 200)[users] * when + random.normal(0, 0.5, 90)[items] * np.sign(when)
    rating = 3 + 0.8 * (taste[users] * trait[items]).sum(axis=1) + drift + random.normal(0, 0.2, len(users))
    log = pd.DataFrame({"user": users, "item": items, "stars": rating.round(1), "time": (1e9 + 1e7 * when).astype(int)})
    log["event"] = np.select([rating > 3.5, rating < 2.5], ["purchase", "refund"], "view")
    return pack(log, shop_config("input.columns.rating=stars", "split={by: random, test: 0.15}", "partitions=3"))


def rmse(data, **settings):
    return predictor(data.training, **settings).measure({"test": data.holdouts["test"]})[1]["test"]["rmse"].value


@pytest.fixture(scope="module")
def baseline_rmse(stars):
    return rmse(stars, type="baseline")


@pytest.mark.parametrize(
    "solver", [{"solver": "sgd", "epochs": 15}, {"solver": "als", "epochs": 4}], ids=["sgd", "als"]
)
def test_mf_beats_the_baseline_and_planted_drift_is_learnt(stars, baseline_rmse, solver):
    steady, temporal = (
        rmse(stars, type="mf", rank=4, temporal=flag, temporal_prior=5, **solver) for flag in (False, True)
    )
    assert steady < 0.75 * baseline_rmse
    assert temporal < 0.85 * steady


@pytest.mark.parametrize(
    "settings",
    [
        {"type": "als", "explicit": True, "rank": 4, "epochs": 5},
        {"type": "svd", "fill": "item_mean", "rank": 3, "epochs": 2},
    ],
)
def test_other_predictors_beat_the_baseline(stars, baseline_rmse, settings):
    assert rmse(stars, **settings) < 0.85 * baseline_rmse


@pytest.mark.parametrize(
    ("fill", "solver"),
    [("zero", "full"), ("user_mean", "truncated"), ("item_mean", "truncated"), ("user_mean", "full")],
)
def test_svd_matches_numpy_on_the_filled_matrix(stars, fill, solver):
    ratings = dense(stars.training, "rating", np.nan)
    filler = {
        "zero": 0,
        "user_mean": np.nanmean(ratings, axis=1, keepdims=True),
        "item_mean": np.nanmean(ratings, axis=0),
    }
    left, values, right = np.linalg.svd(np.where(np.isnan(ratings), filler[fill], ratings), full_matrices=False)
    fitted = Svd(rank=3, fill=fill, solver=solver).fit(stars.training, 0)
    np.testing.assert_allclose(fitted.items.dense_singular_values, values[:3], rtol=1e-5)
    np.testing.assert_allclose(
        user_state(fitted) @ fitted.items.vectors.T, left[:, :3] * values[:3] @ right[:3], atol=2e-3
    )


@pytest.mark.parametrize("side", ["item", "user"])
def test_any_pairs_get_a_prediction_and_keep_their_columns(spark, stars, side):
    feedback = stars.training
    user, item = feedback.pairs.read(0).user_ids[0].as_py(), feedback.item_ids[0].as_py()
    rows = [
        (user, item, "known"),
        (user, item, "again"),
        ("nobody", item, "user"),
        (user, "999", "item"),
        (None, None, "both"),
    ]
    pairs = spark.createDataFrame(rows, "who string, what string, note string")
    found = (
        predictor(feedback, type=f"{side}_knn", measure="msd", k=7)
        .predict(pairs, F.col("who"), F.col("what"))
        .toPandas()
        .set_index("note")
    )
    assert found["source"].to_dict() == {"known": "model", "again": "model"} | dict.fromkeys(
        ("user", "item", "both"), "baseline"
    )
    assert found["prediction"]["both"] == pytest.approx(feedback.ratings.mean)
    ratings = dense(feedback, "rating", np.nan)
    ratings = ratings.T if side == "item" else ratings
    weights = np.where(np.isnan(ratings[:, 0]), 0, dense_similarity(ratings, "msd")[0])
    voters = np.argsort(-weights)[:7]
    assert found["prediction"]["known"] == pytest.approx(
        np.average(ratings[voters, 0], weights=weights[voters]), rel=1e-4
    )


def test_errors_equal_those_of_the_predictions(stars):
    chosen, test = predictor(stars.training, type="baseline"), stars.holdouts["test"]
    found = chosen.predict(test.to_frame(), F.col("user_id"), F.col("item_id")).toPandas()
    error, metrics = found["prediction"] - found["rating"], chosen.measure({"test": test})[1]["test"]
    liked, rejected = (found[found["label"] == label]["prediction"].to_numpy() for label in ("positive", "negative"))
    assert metrics["rmse"].value == pytest.approx(np.sqrt((error**2).mean()), rel=1e-5)
    assert metrics["mae"].value == pytest.approx(error.abs().mean(), rel=1e-5)
    assert metrics["prediction_auc"].value == pytest.approx((liked[:, None] > rejected).mean(), abs=2e-3)


def test_explicit_als_predicts_alike_on_any_scale(pack, shop):
    config = shop_config("input.columns.rating=stars", "split.by=random")
    small = shop.query("user < 100")
    errors = [
        rmse(pack(small.assign(stars=scale * small["stars"]), config), type="als", explicit=True, rank=4, epochs=2)
        for scale in (1, 20)
    ]
    assert errors[1] == pytest.approx(20 * errors[0], rel=1e-3)


def test_blank_ratings_are_refused_by_every_model_that_needs_them(pack, shop):
    feedback = pack(shop.head(50).assign(stars=np.nan), shop_config("input.columns.rating=stars")).everything
    needing = [{"type": kind} for kind in ("baseline", "mf", "svd")]
    for settings in [*needing, {"type": "als", "explicit": True}, {"type": "item_knn", "measure": "msd"}]:
        with pytest.raises(YeanayError, match="The rating is blank for every pair"):
            model_of(**settings).fit(feedback, 0)


def test_auc_by_hand():
    assert area_under_curve(np.array([0, 1, 1]), np.array([1, 1, 0])).value == (1.5 + 2) / 4


def test_without_ratings_predictions_are_calibrated_probabilities(pack, shop):
    data = pack(shop, shop_config("split={by: random, validation: 0.2, test: 0.2}"))
    calibrated, metrics = predictor(data.training, type="svd", rank=4, epochs=2, fill="item_mean").measure(
        data.holdouts
    )
    found = calibrated.predict(data.parts()["test"].to_frame(), F.col("user_id"), F.col("item_id")).toPandas()
    is_positive = found["label"] == "positive"
    assert metrics["test"]["log_loss"].value == pytest.approx(
        -np.log(found["prediction"].where(is_positive, 1 - found["prediction"])).mean(), rel=1e-4
    )
    assert metrics["test"]["prediction_auc"].low > 0.55
    by_quarter = (
        found.assign(truth=is_positive)
        .groupby(pd.qcut(found["prediction"], 4), observed=True)[["prediction", "truth"]]
        .mean()
    )
    np.testing.assert_allclose(by_quarter["prediction"], by_quarter["truth"], atol=0.05)
