"""New items, categories, given items and reasons, through the notebook API."""

import numpy as np
import pandas as pd
import pytest

import yeanay
from contract import MODELS
from support import SHOP, sorted_lists
from yeanay.scoring.serving import save_pyfunc
from yeanay.scoring.stored_models import load_model, save_model
from yeanay.synthetic import shop_catalogue
from yeanay_udfs.serving import Server

ITEMS = shop_catalogue(300, new_items=27).rename(columns={"item": "item_id"})
ITEMS.loc[ITEMS["item_id"] % 50 == 7, "category"] = None
CATEGORY = ITEMS.set_index("item_id")["category"]
NEW = set(range(297, 324))
LEARNED = {"members": {"trending": {}, "neighbours": {}, "content": {"widen": True}}, "weights": "learned"}
SETTINGS = {
    "learned": ("blend", LEARNED),
    "fixed": ("blend", {"members": {"content": {}, "item_knn": {}}}),
    "signed_als": ("signed_als", MODELS["signed_als"]),
}


def open_log(spark, events, **settings):
    columns = {name: name for name in events.columns if name != "stars"}
    settings = {"split": {"by": "random"}, "partitions": 2} | settings
    return yeanay.Log(spark.createDataFrame(events), columns=columns, labels=SHOP["labels"], **settings)


@pytest.fixture(scope="module")
def log(spark, shop):
    recommend = {"risk": {"rank": 4, "epochs": 2}}
    with open_log(
        spark, shop.drop(columns="time"), items={"table": ITEMS, "features": "brand"}, recommend=recommend
    ) as opened:
        yield opened


@pytest.fixture(scope="module")
def feedback(log):
    return log.feedback().toPandas()


@pytest.fixture(scope="module", params=SETTINGS)
def model(request, log):
    kind, settings = SETTINGS[request.param]
    return log.fit(kind, **settings)


def pandas(frame):
    return sorted_lists(frame.toPandas())


def test_a_capped_list_is_the_best_that_the_cap_admits(model):
    long = pandas(model.recommend(k=40 if model._fitted.items.has_own_risk else 324))
    categories = long["item_id"].map(CATEGORY)
    admitted = long[categories.isna() | (long.groupby(["user_id", categories]).cumcount() < 1)]
    expected = admitted[admitted["source"] == "model"].groupby("user_id").head(8)
    capped = pandas(model.recommend(k=8, max_per_category=1))
    assert (capped.groupby("user_id").size() == 8).all()
    assert capped.groupby(["user_id", capped["item_id"].map(CATEGORY)]).size().max() == 1
    found = capped.merge(expected.assign(rank=expected.groupby("user_id").cumcount() + 1), on=["user_id", "rank"])
    assert len(found) > 1000 and (found["item_id_x"] == found["item_id_y"]).all()


def test_given_items_get_the_order_and_the_scores_of_the_lists(model, feedback):
    lists = pandas(model.recommend(caution=2)).query("source == 'model' and user_id < 40")
    disliked = feedback.query("label == 'negative' and user_id < 40")
    others = pd.DataFrame({"user_id": [0, 9999, 9999, 9999], "item_id": [5000, 5000, 296, 0]})
    pairs = pd.concat([lists, lists, disliked, others])[["user_id", "item_id"]].sample(frac=1, random_state=0)
    ranked = pandas(model.rank(pairs, caution=2))
    assert len(ranked) == len(pairs.drop_duplicates())
    both = lists.merge(ranked, on=["user_id", "item_id"])
    np.testing.assert_allclose(both["score_x"], both["score_y"], atol=1e-3)
    assert (both["rank_x"] == both["rank_y"]).mean() > 0.98
    assert set(disliked.merge(ranked)["source"]) == {"excluded"}
    assert ranked.query("user_id == 9999")[["item_id", "source"]].values.tolist() == [
        [0, "fallback"],
        [296, "fallback"],
        [5000, "unknown"],
    ]


def test_shelves_hold_the_best_unmet_items_of_the_best_categories(model, feedback):
    shelves = model.by_category(k=3, categories=2).toPandas().sort_values(["user_id", "category", "rank"])
    assert (shelves["item_id"].map(CATEGORY) == shelves["category"]).all()
    assert shelves.groupby("user_id")["category"].nunique().eq(2).all()
    assert shelves.merge(feedback, on=["user_id", "item_id"]).empty
    assert shelves.groupby(["user_id", "category"]).size().eq(3).mean() > 0.99
    lists = pandas(model.recommend()).query("source == 'model'")
    lists = lists.assign(category=lists["item_id"].map(CATEGORY)).dropna()
    best = (
        lists[lists["category"] == lists.groupby("user_id")["category"].transform("first")].groupby("user_id").head(3)
    )
    assert len(best.merge(shelves, on=["user_id", "category", "item_id"])) > 0.99 * len(best)


def test_a_stored_model_and_a_pyfunc_know_events_on_what_were_new_items(model, log, spark, shop, tmp_path):
    everything = log._dataset.everything
    save_model(str(tmp_path / "stored"), model._fitted, everything, {})
    refunds = pd.DataFrame({"user": 1, "item": sorted(NEW), "event": "refund"})
    with open_log(spark, pd.concat([shop[refunds.columns], refunds])) as later:
        loaded, today = load_model(str(tmp_path / "stored"), later._dataset)
        settings = later._config.recommend.model_copy(update={"k": 324, "because": 1})
        lists = pandas(yeanay.scoring.ranking.Ranking(today, loaded, settings).lists().to_frame().where("user_id < 3"))
    assert {user: len(NEW & set(own)) for user, own in lists.groupby("user_id")["item_id"]} == {0: 27, 1: 0, 2: 27}

    (tmp_path / "served").mkdir()
    folder = save_pyfunc(tmp_path / "served", everything, model._fitted, None, 0, log._config)
    server = Server(str(next(folder.rglob("model.arrow"))))
    history = [("0", "positive"), ("9", "positive"), ("297", "positive"), ("306", "negative")]
    rows = pd.DataFrame(
        history + [(item, "candidate") for item in ("306", "x", "1", "18")], columns=["item_id", "label"]
    )
    assert server.recommend(rows)["item_id"].tolist() == ["18", "1", "x", "306"]
    assert not {"297", "306"} & set(server.recommend(rows[:4], k=320)["item_id"])


@pytest.mark.parametrize("features", ["words", "vectors"])
def test_new_items_go_to_those_who_like_their_kind(spark, shop, features):
    items = ITEMS[["item_id", "title"]]
    if features == "vectors":
        noisy = np.eye(9)[ITEMS["item_id"] % 9] + np.random.default_rng(0).normal(1, 0.1, (len(ITEMS), 9))
        items = {"table": spark.createDataFrame(ITEMS[["item_id"]].assign(own=noisy.tolist())), "features": ["own"]}
    available = pd.DataFrame({"item_id": sorted(NEW)})
    with open_log(spark, shop.drop(columns="time"), items=items, recommend={"available": available}) as opened:
        lists = pandas(opened.fit("blend", **LEARNED).recommend(k=3, because=1))
        similar = opened.fit("content").similar_items(2).toPandas()
    bought = shop.query("event == 'purchase'")
    favourite = (bought["item"] % 9).groupby(bought["user"]).agg(lambda aisles: aisles.mode()[0])
    assert set(lists["item_id"]) == NEW
    first = lists.query("rank == 1")
    assert (first["item_id"] % 9 == first["user_id"].map(favourite)).mean() > 0.7
    explained = first.query("source == 'model'")
    assert (explained["because"].str[0].astype(int) % 9 == explained["item_id"] % 9).mean() > 0.95
    assert set(similar["item_id"]) >= NEW and set(similar["similar_item_id"]) <= NEW
    assert (similar["item_id"] % 9 == similar["similar_item_id"] % 9)[similar["rank"] == 1].mean() > 0.95


def test_new_items_change_nothing_for_a_model_without_content(log, spark, shop):
    with open_log(spark, shop.drop(columns="time")) as plain:
        expected = pandas(plain.fit("bpr", rank=4, epochs=2).recommend())
    pd.testing.assert_frame_equal(pandas(log.fit("bpr", rank=4, epochs=2).recommend()), expected)


def test_popular_items_overall_and_by_category(log, feedback):
    popular = log.popular_items(3).toPandas()
    likes = feedback.query("label == 'positive'")["item_id"].value_counts()
    assert set(popular["category"].dropna()) == set(CATEGORY.dropna())
    for category, own in popular.sort_values("rank").groupby("category", dropna=False):
        rivals = likes if pd.isna(category) else likes[likes.index.map(CATEGORY) == category]
        assert likes[own["item_id"]].tolist() == rivals.head(3).tolist()


def test_evaluation_sees_the_capped_lists(spark, shop):
    with open_log(spark, shop, items=ITEMS, recommend={"max_per_category": 1, "k": 5, "caution": 0}) as opened:
        rows = opened.evaluate({"item_knn": {}}).to_pandas()
    assert rows.query("metric == 'category_diversity_at_5'")["value"].tolist() == pytest.approx([1] * 6)


def test_bought_together_counts_baskets_and_nobody_is_offered_themselves(spark):
    baskets = [("a", 1, "ab"), ("a", 2, "c"), ("b", 1, "ab"), ("b", 2, "c"), ("c", 1, "d"), ("c", None, "ab")]
    rows = [(user, item, "purchase", session) for user, session, items in baskets for item in items]
    events = pd.DataFrame(rows, columns=["user", "item", "event", "session"])
    with open_log(spark, events, recommend={"not_self": True, "exclude": []}) as opened:
        together = opened.similar_items(within="session", shrinkage=0).toPandas().sort_values("item_id")
        lists = pandas(opened.fit("popularity").recommend(because=1))
    assert together[["item_id", "similar_item_id", "score"]].values.tolist() == [["a", "b", 1], ["b", "a", 1]]
    assert lists.groupby("user_id")["item_id"].sum().to_dict() == {"a": "bcd", "b": "acd", "c": "abd"}
    assert lists.query("user_id == 'a'")["because"].str[0].tolist() == ["bought before", "bought before", "trending"]
