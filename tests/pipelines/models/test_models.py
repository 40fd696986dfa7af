"""The contract that every model keeps. A new model is one line in MODELS."""

import numpy as np
import pandas as pd
import pytest

from contract import MODELS, NO_RANKING_FLOOR, check_lists, fit, lists_of
from support import shop_config, user_ids, user_state
from yeanay.evaluation.metrics import measure
from yeanay.models import MODEL_TYPES
from yeanay.scoring.stored_models import load_model, save_model
from yeanay_udfs.stored.values import model_to_values


@pytest.fixture(scope="module", params=MODELS)
def fitted(request, shop_data):
    return request.param, fit(request.param, shop_data.training)


@pytest.fixture(scope="module")
def likes(shop_data):
    pairs = shop_data.training.to_frame().where("label = 'positive'").toPandas()
    return pairs[["user_id", "item_id"]].astype({"item_id": str})


def at_10(data, model, metric="ndcg"):
    return measure(data.training, data.holdouts, model, data.config.recommend, (10,))["test"][0.0].at(metric, 10).value


def test_every_type_is_under_contract():
    assert {settings.get("type", name) for name, settings in MODELS.items()} == set(MODEL_TYPES)


def test_lists_are_whole_have_reasons_and_survive_storage(fitted, shop_data, likes, tmp_path):
    name, model = fitted
    lists = lists_of(shop_data.training, model, because=2)
    check_lists(lists, shop_data.training)
    reasons = lists.explode("because").rename(columns={"item_id": "listed", "because": "item_id"})
    is_trend = reasons["item_id"] == "trending"
    assert is_trend.all() if name in {"popularity", "trending", "buy_again", "baseline"} else is_trend.mean() < 0.3
    assert len(reasons[~is_trend].merge(likes)) == (~is_trend).sum()
    assert (lists["source"] == "model").mean() > 0.95 or name == "buy_again"
    save_model(str(tmp_path), model, shop_data.training, {})
    assert {file.suffix for file in tmp_path.rglob("*.*")} == {".json", ".parquet"}
    pd.testing.assert_frame_equal(
        lists_of(shop_data.training, load_model(str(tmp_path), shop_data, training=True)[0], because=2), lists
    )


def test_a_stored_model_follows_its_ids_to_their_new_spelling(pack, tmp_path):
    """`1.0` and `1` become one item, and `NA` none. The users become numbers, which hash to other blocks."""
    rows = [(f"{user}.0", item) for user in range(12) for item in (f"{user % 4}.0", "1", "NA")]
    log = pd.DataFrame(rows, columns=["user", "item"]).assign(event="purchase", time=1)
    as_spelt = shop_config("partitions=3", "input.float_ids=keep", "input.options.nullValue=none")
    before = pack(log, as_spelt).everything
    model = fit("signed_als", before)
    save_model(str(tmp_path), model, before, {})
    log = log.query("item != 'NA'").astype({"user": float, "item": float}).astype({"user": int, "item": int})
    loaded, after = load_model(str(tmp_path), pack(log, shop_config("partitions=3")))
    assert after.item_ids.to_pylist() == ["0", "1", "1.0", "2", "3", "NA"]
    assert after.blocked.tolist() == [False, False, True, False, False, True]
    vectors = dict(zip(user_ids(before), user_state(model), strict=True))
    np.testing.assert_array_equal(user_state(loaded), [vectors[f"{user}.0"] for user in user_ids(after)])


def test_the_planted_tastes_are_found(fitted, shop_data):
    name, model = fitted
    if name in {"popularity", *NO_RANKING_FLOOR}:
        assert at_10(shop_data, model) > 0
    else:
        assert at_10(shop_data, model) > 1.5 * at_10(shop_data, fit("popularity", shop_data.training))


def test_the_same_seed_gives_the_same_model(fitted, shop_data):
    name, model = fitted
    np.testing.assert_equal(model_to_values(fit(name, shop_data.training).items), model_to_values(model.items))


@pytest.fixture(scope="module")
def odd_users(pack, tmp_path_factory):
    """More partitions than users, among whom one rejects everything and one likes all but one item."""
    events = [("hater", item, "refund") for item in "ab"] + [("fan", item, "purchase") for item in "abcde"]
    events += [("glutton", item, "purchase") for item in "abcdef"] + [("window", "f", "view"), ("new", "a", "purchase")]
    log = pd.DataFrame(events, columns=["user", "item", "event"]).assign(time=1)
    log["stars"] = log["event"].map({"purchase": 5.0, "view": 3.0, "refund": 1.0})
    items = tmp_path_factory.mktemp("items") / "items.csv"
    items.write_text("item_id,title\na,red mug\nb,red cup\nf,\n")
    return pack(log, shop_config("partitions=7", "input.columns.rating=stars", f"items.path={items}")).everything


@pytest.mark.parametrize("name", MODELS)
def test_odd_users_are_served(name, odd_users):
    lists = lists_of(odd_users, fit(name, odd_users, epochs=1))
    assert lists.groupby("user_id").size().to_dict() == {"fan": 1, "hater": 4, "new": 5, "window": 5}
    without_likes = set(lists.query("user_id in ('hater', 'window')")["source"])
    assert without_likes == ({"model"} if name == "learned_blend" else {"fallback"})
    assert np.isfinite(lists["score"]).all()


@pytest.fixture(scope="module")
def two_tastes(pack):
    """Likes of a go with x just as those of b go with y. Two users like a and b, each one of them far more firmly."""
    rows = [(f"{pair}{number}", item, 1) for pair in ("ax", "by") for number in range(30) for item in pair]
    rows += [("keen on a", "a", 10), ("keen on a", "b", 1), ("keen on b", "a", 1), ("keen on b", "b", 10)]
    log = pd.DataFrame(rows, columns=["user", "item", "strength"]).assign(event="purchase", time=1)
    return pack(log, shop_config("labels.0.confidence=strength", "partitions=1")).everything


@pytest.mark.parametrize(
    ("name", "settings"),
    [("ease", {}), ("item_knn", {}), ("user_knn", {"k": 60}), ("svd", {"rank": 2}), ("neighbours", {})],
)
def test_a_firmer_like_counts_for_more(name, settings, two_tastes):
    lists = lists_of(two_tastes, fit(name, two_tastes, **settings), k=1).set_index("user_id")["item_id"]
    assert (lists["keen on a"], lists["keen on b"]) == ("x", "y")


@pytest.mark.parametrize(
    ("name", "leaning"),
    [
        ("bpr", {"few_likes": 0, "liked_over_rejected": 3, "unseen_over_rejected": 2}),
        ("signed_als", {"negative_weight": 1}),
    ],
)
def test_negatives_lower_the_dislikes(name, leaning, shop_data):
    with_negatives, without = (fit(name, shop_data.training, negatives=flag, **leaning) for flag in (True, False))
    assert at_10(shop_data, with_negatives, "fdr") < 0.8 * at_10(shop_data, without, "fdr")


def test_bpr_has_most_of_its_quality_after_one_epoch(shop_data):
    first, last = (at_10(shop_data, fit("bpr", shop_data.training, epochs=count, few_likes=0)) for count in (1, 20))
    assert first > 0.85 * last


def test_bpr_learns_as_well_in_32_partitions_as_in_one(shop_data):
    one, many = (shop_data.with_partitions(count) for count in (1, 32))
    assert at_10(many, fit("bpr", many.training, epochs=30)) > 0.9 * at_10(one, fit("bpr", one.training, epochs=30))
