"""The default blend, on a synthetic log in which only a mix of signals does well."""

import numpy as np
import pandas as pd
import pytest

from contract import check_lists, fit, lists_of
from support import shop_config, sorted_lists
from yeanay.evaluation.backtest import run_backtest
from yeanay.evaluation.experiment import evaluate_models, metric_rows
from yeanay.evaluation.metrics import measure
from yeanay.models.blend import Blend
from yeanay.scoring.serving import save_pyfunc
from yeanay.scoring.stored_models import load_model, save_model
from yeanay_udfs.serving import Server

DAY = 86_400
HORIZON = 14 * DAY


def settings(*overrides):
    return shop_config("models={blend: {}}", "horizon=14d", "partitions=2", *overrides)


@pytest.fixture(scope="module")
def log(shop):
    """A fifth of the events go to the items that are in fashion, which change every 30 days."""
    random = np.random.default_rng(0)
    in_fashion = 1000 + 20 * ((shop["time"] - shop["time"].min()) // (30 * DAY)) + random.integers(20, size=len(shop))
    return shop.assign(item=shop["item"].where(random.random(len(shop)) > 0.2, in_fashion))


@pytest.fixture(scope="module")
def data(pack, log):
    return pack(log, settings("recommend.caution=auto"))


@pytest.fixture(scope="module")
def blend(data):
    return Blend().fit(data.training, 0)


def test_it_beats_its_members_and_its_own_risk_lowers_the_dislikes(data, blend):
    def measured(model, cautions=(0.0,)):
        found = measure(data.training, data.holdouts, model, data.config.recommend, (10,), cautions=cautions)
        return {caution: found["validation"][caution].plus(found["test"][caution]) for caution in cautions}

    own = measured(blend, (0.0, 16.0))
    for member in ("trending", "neighbours", "graph_filter", "next_item"):
        assert own[0].at("ndcg", 10).value > measured(fit(member, data.training))[0].at("ndcg", 10).value
    assert own[16].dislikes(10) < 0.6 * own[0].dislikes(10)
    assert own[16].hits(10) > 0.8 * own[0].hits(10)


def test_it_is_stored_and_served_with_the_same_lists(data, blend, tmp_path):
    feedback = data.training
    lists = lists_of(feedback, blend, caution=2)
    check_lists(lists, feedback)
    save_model(str(tmp_path / "stored"), blend, feedback, {})
    loaded, _ = load_model(str(tmp_path / "stored"), data, training=True)
    pd.testing.assert_frame_equal(lists_of(feedback, loaded, caution=2), lists)

    server = Server(str(save_pyfunc(tmp_path, feedback, blend, None, 2, data.config) / "artifacts/model.arrow"))
    histories = feedback.to_frame().where("user_id < 100").toPandas().astype({"time": str})
    served = server.recommend(histories).merge(lists.astype(str), on=["user_id", "item_id"])
    assert len(served) > 0.9 * 10 * histories["user_id"].nunique()
    assert set(server.recommend(pd.DataFrame({"item_id": ["no such"], "label": "positive"}))["source"]) == {"fallback"}


def test_no_event_after_the_cut_reaches_anything_fitted_for_it(pack, log, data, blend):
    is_later = log["time"] > log["time"].max() - HORIZON
    random = np.random.default_rng(1)
    scrambled = log.copy()
    for column in ("user", "event", "time"):
        scrambled.loc[is_later, column] = random.permutation(log.loc[is_later, column])
    scrambled.loc[is_later, "item"] = random.integers(2000, size=is_later.sum())
    other = pack(scrambled, data.config)
    assert other.everything.item_count > data.everything.item_count
    lists = lists_of(other.training, Blend().fit(other.training, 0), caution=2)
    pd.testing.assert_frame_equal(lists, lists_of(data.training, blend, caution=2))


def test_every_evaluation_scores_the_twin_and_the_differences(data, blend):
    comparison = evaluate_models(data, data.config).comparison
    assert list(comparison.curves) == ["popularity", "trending", "blend", "blend_likes_only"]
    assert comparison.winner.model == "blend"
    rows = {(name, metric): value for name, _, metric, value, _, _ in metric_rows(comparison, None)}
    gain = rows["blend", "precision_at_10"] - rows["blend_likes_only", "precision_at_10"]
    assert rows["blend", "precision_at_10_minus_twin"] == pytest.approx(gain)
    assert rows["blend", "auc"] > 0.6


def test_the_twin_has_no_signal_but_from_likes(data, blend):
    twin = Blend(negatives=False).fit(data.training, 0)
    dropped = set(blend.items.weights.signals) - set(twin.items.weights.signals)
    assert {"trending: dislike rate", "met_neighbours: flat", "dislike_neighbours: flat"} <= dropped
    assert not [name for name in twin.items.weights.signals if "met" in name or "dislike" in name]


def test_a_backtest_night_is_the_evaluation_of_that_cut(data, blend):
    config = settings("models={blend: {}, blend_likes_only: {type: neighbours}}")
    result = run_backtest(data, config, nights=1)
    halves = measure(data.training, data.holdouts, blend, config.recommend, (10,))
    expected = halves["validation"][0.0].plus(halves["test"][0.0]).at("ndcg", 10)
    assert result.pooled("blend").at("ndcg", 10) == pytest.approx(expected)


def test_it_learns_without_times_or_dislikes(pack, shop):
    config = shop_config("input.columns={user: user, item: item, event: event}", "partitions=1")
    data = pack(shop.query("event == 'purchase'"), config)
    models = (Blend().fit(data.training, 0), fit("popularity", data.training))
    ours, popular = (
        measure(data.training, data.holdouts, model, config.recommend, (10,))["test"][0.0] for model in models
    )
    assert models[0].items.names == ("trending", "neighbours", "graph_filter", "bpr")
    assert ours.at("ndcg", 10).value > 1.5 * popular.at("ndcg", 10).value


def test_members_that_only_describe_still_give_lists(data):
    alone = fit("learned_blend", data.training, members={"graph_filter": {}})
    assert set(lists_of(data.training, alone)["source"]) == {"model"}


def test_a_log_too_small_to_learn_from_gets_fixed_weights(pack):
    rows = [("ann", "a"), ("ann", "b"), ("bob", "a"), ("cy", "c"), ("di", "c")]
    log = pd.DataFrame(rows, columns=["user", "item"]).assign(event="purchase", time=1)
    log.loc[len(log)] = ["ed", "d", "refund", 1]
    feedback = pack(log, shop_config("partitions=3")).everything
    fitted = Blend().fit(feedback, 0)
    assert "too small" in fitted.notes[0]
    lists = sorted_lists(lists_of(feedback, fitted, caution=1))
    assert lists.query("user_id == 'bob'")["item_id"].tolist() == ["b", "c", "d"]


@pytest.mark.slow
def test_where_repeats_are_allowed_it_learns_each_users_habits(pack):
    random = np.random.default_rng(0)
    staples = random.integers(200, size=(150, 3))
    users, days = np.divmod(np.arange(150 * 60), 60)
    items = np.where(random.random(len(users)) < 0.5, staples[users, days % 3], random.integers(200, size=len(users)))
    log = pd.DataFrame({"user": users, "item": items, "event": "purchase", "time": 10**9 + days * DAY})
    feedback = pack(log, settings("recommend.exclude=[negative]", "horizon=7d")).everything
    lists = lists_of(feedback, Blend().fit(feedback, 0), exclude=["negative"], k=3)
    assert (staples[lists["user_id"]] == lists[["item_id"]].to_numpy()).any(axis=1).mean() > 0.95
