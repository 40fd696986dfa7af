"""Business rules, repeats and the training window."""

import pandas as pd
import pytest

from contract import fit, lists_of
from support import shop_config
from yeanay import YeanayError
from yeanay.evaluation.metrics import measure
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


def test_likes_of_new_items_that_are_not_available_are_no_misses(pack, tmp_path):
    (tmp_path / "stock.csv").write_text("item_id\nd\n")
    later = pd.DataFrame({"user": "u", "item": ["d", "new"], "event": "purchase", "time": 55 * DAY})
    config = shop_config(f"recommend.available.path={tmp_path}", "split={validation: 1d, test: 0}")
    data = pack(pd.concat([LOG, later]), config)
    measured = measure(data.training, data.holdouts, fit("popularity", data.training), config.recommend, (10,))
    assert measured["validation"][0.0].at("recall", 10).value == 1


def test_the_block_list_is_read_as_ids_are(pack):
    log = pd.DataFrame({"user": "u", "item": [1, 2, 3], "event": "purchase", "time": 1})
    assert pack(log, shop_config("recommend.block=[1.0, ' 3', NA]")).everything.blocked.tolist() == [True, False, True]


def test_similar_items_honour_the_block_list(pack):
    feedback = pack(LOG, shop_config("recommend.block=[a]")).everything
    assert set(SimilarItems.by_measure(feedback, Measure(), 9).to_frame().toPandas()["similar_item_id"]) == set("bcdef")


def test_a_subset_of_users_needs_a_destination(pack, tmp_path):
    (tmp_path / "users.csv").write_text("user_id\nv\nnewcomer\nnewcomer\n")
    with pytest.raises(YeanayError, match="set a destination"):
        shop_config(f"recommend.users.path={tmp_path}")
    trial = [f"recommend.users.path={tmp_path}", "destination=trial", "recommend.block=[c]", "recommend.because=1"]
    assert listed(pack, *trial) == {"v": "b", "newcomer": "adefb"}


def test_repeats_bring_in_buy_again_which_prefers_the_recent(pack):
    assert "buy_again" in shop_config("recommend.exclude=[negative]").models
    assert listed(pack, "recommend.exclude=[]", model="buy_again")["u"] == "abdef"


def test_the_window_forgets_old_likes_but_not_old_dislikes(pack):
    assert listed(pack, "window=30d") == {"u": "def"}
