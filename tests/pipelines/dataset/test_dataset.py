import pandas as pd
import pytest

from support import shop_config
from yeanay import YeanayError

DAY = 86_400


def pairs(feedback):
    return feedback.to_frame().toPandas().sort_values(["user_id", "item_id"], ignore_index=True)


def log_of(*events):
    return pd.DataFrame(events, columns=["user", "item", "event", "time"])


def test_events_are_split_before_they_are_labelled(pack):
    log = log_of(("u", "a", "purchase", DAY), ("u", "b", "purchase", 8 * DAY), ("u", "a", "refund", 10 * DAY))
    data = pack(log, shop_config("split={validation: 2d, test: 1d}"))
    assert data.training.label_counts == {"positive": 1, "negative": 0, "unknown": 0}
    assert data.training.item_ids.to_pylist() == ["a"]
    assert [holdout.label_counts["negative"] for holdout in data.holdouts.values()] == [0, 1]
    assert pairs(data.everything)["label"].tolist() == ["negative", "positive"]


@pytest.mark.parametrize("split", ["{validation: 0.2, test: 0.1}", "{validation: 0.2, test: 100s}"])
def test_shares_of_a_time_split_are_exact_despite_an_outlier(pack, split):
    log = log_of(*((str(number % 7), str(number), "purchase", 10**9 * bool(number) + number) for number in range(1000)))
    data = pack(log, shop_config(f"split={split}", "partitions=2"))
    assert [part.label_counts["positive"] for part in (data.training, *data.holdouts.values())] == [700, 200, 100]


def test_the_split_does_not_depend_on_the_partitions(shop_data):
    pd.testing.assert_frame_equal(pairs(shop_data.training), pairs(shop_data.with_partitions(1).training))


def test_late_and_unmatched_events_are_counted(pack):
    log = log_of(("u", "a", "purchase", 1), ("u", "b", "share", 2), ("v", "a", "purchase", 3 * DAY))
    data = pack(log, shop_config("partitions=4"), as_of="1970-01-02")
    assert (data.held_back, data.unmatched_events(), data.everything.user_count) == (1, {"share": 1}, 1)
    with pytest.raises(YeanayError, match="all 3 are after the as-of time"):
        pack(log, shop_config(), as_of="1969-01-01")


def test_64_bit_ids_come_out_as_they_went_in(pack):
    ids = [-(2**63), 2**63 - 2, 2**63 - 1]
    found = pairs(pack(log_of(*((number, number, "view", 1) for number in ids)), shop_config()).everything)
    assert found["user_id"].tolist() == found["item_id"].tolist() == ids


def test_popularity_counts_a_recent_window(pack):
    old = [(str(user), "classic", "purchase", 0) for user in range(9)]
    data = pack(log_of(*old, ("0", "new", "purchase", 99 * DAY), ("0", "rare", "purchase", 0)), shop_config())
    assert data.everything.catalogue.read()["popular_order"].tolist() == [1, 0, 2]
