"""Business rules, repeats and the training window."""

import pandas as pd
import pytest

from contract import fit, lists_of
from support import shop_config
from yeanay import YeanayError
from yeanay.models.similarity import Measure, SimilarItems

DAY = 86_400
EVENTS = [("u", "a", "purchase", 50), ("u", "b", "purchase", 1), ("u", "c", "refund", 1)]
LOG = pd.DataFrame(
    EVENTS + [("v", item, "purchase", 50) for item in "acdef"], columns=["user", "item", "event", "time"]
)
LOG["time"] *= DAY


def listed(pack, *overrides, model="popularity"):
    config = shop_config(*overrides)
    feedback = pack(LOG, config, as_of="1970-03-01").everything
    lists = lists_of(feedback, fit(model, feedback), **config.recommend.model_dump(exclude={"risk", "model"}))
    return lists.groupby("user_id")["item_id"].agg("".join).to_dict()


def test_rules_apply_before_the_cut(pack, tmp_path):
    (tmp_path / "stock.csv").write_text("sku\nb\nd\nf\n")
    stock = f"recommend.available={{path: {tmp_path}/stock.csv, columns: {{item: sku}}}}"
    assert listed(pack, "recommend.k=1") == {"u": "d", "v": "b"}
    assert listed(pack, "recommend.k=1", "recommend.block=[d]", stock) == {"u": "f", "v": "b"}
    assert listed(pack, "recommend.max_item_age=30d") == {"u": "def"}


def test_similar_items_honour_the_block_list(pack):
    feedback = pack(LOG, shop_config("recommend.block=[a]")).everything
    assert set(SimilarItems.by_measure(feedback, Measure(), 9).to_frame().toPandas()["similar_item_id"]) == set("bcdef")


def test_a_subset_of_users_needs_a_destination(pack, tmp_path):
    (tmp_path / "users.csv").write_text("user_id\nv\n")
    with pytest.raises(YeanayError, match="set a destination"):
        shop_config(f"recommend.users.path={tmp_path}")
    assert listed(pack, f"recommend.users.path={tmp_path}", "destination=trial") == {"v": "b"}


def test_repeats_bring_in_buy_again_which_prefers_the_recent(pack):
    assert "buy_again" in shop_config("recommend.exclude=[negative]").models
    assert listed(pack, "recommend.exclude=[]", model="buy_again")["u"] == "abdef"


def test_the_window_forgets_old_likes_but_not_old_dislikes(pack):
    assert listed(pack, "window=30d") == {"u": "def"}
