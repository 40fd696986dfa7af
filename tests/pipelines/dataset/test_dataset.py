import pandas as pd
import pytest

from support import SHOP, shop_config
from yeanay import YeanayError, load_config
from yeanay.dataset.ratings import rating_rules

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
    assert data.everything.catalogue.read().popular_order.tolist() == [1, 0, 2]


def test_placeholder_times_move_no_default_cut_or_age(pack):
    start = 20_000 * DAY
    events = [(f"u{n}", "faded", "purchase", start + n * DAY // 25) for n in range(100)]
    events += [(f"v{n}", "rising", "purchase", start + 10 * DAY + 60 * n) for n in range(60)]
    strays = [("stray", "rising", "view", 0), ("late", "faded", "view", start + 900 * DAY)]
    config = shop_config("split={validation: 20m, test: 20m}", "recommend.max_item_age=5d")
    clean, strayed = (pack(log_of(*rows), config, as_of="2030-01-01").training for rows in (events, events + strays))
    assert strayed.span == clean.span
    assert strayed.label_counts["positive"] == clean.label_counts["positive"] == 120
    assert strayed.popularity(None).tolist() == clean.popularity(None).tolist()
    assert strayed.blocked.tolist() == clean.blocked.tolist() == [True, False]


def test_one_time_for_all_events_is_named_as_the_reason_for_an_empty_split(pack):
    data = pack(log_of(("u", "a", "purchase", DAY), ("v", "a", "purchase", DAY)), shop_config("split.test=1d"))
    with pytest.raises(YeanayError, match=r"all events have the same time, so set split.by to random"):
        data.training  # noqa: B018


def test_only_the_dislikes_that_still_stand_outlive_the_window(pack):
    histories = {
        "returned": [("purchase", None), ("refund", None)],
        "bought again": [("purchase", None), ("refund", None), ("purchase", None)],
        "viewed": [("refund", None), ("view", 3)],
        "rated again": [("rate", 1), ("rate", 3)],
        "returned and rated twice": [("refund", None), ("rate", 5), ("rate", 3)],
    }
    rows = [("u", item, *event, day * DAY) for item, own in histories.items() for day, event in enumerate(own)]
    rows += [("u", "cooled", "rate", 5, 98 * DAY), ("u", "cooled", "rate", 3, 99 * DAY)]
    log = pd.DataFrame(rows, columns=["user", "item", "event", "stars", "time"])
    labels = [*SHOP["labels"], {"when": "stars >= 4", "label": "positive"}, {"when": "stars <= 2", "label": "negative"}]
    labels[3:] = [rule | {"event": "rate"} for rule in labels[3:]]
    config = load_config(SHOP | {"labels": labels, "window": "30d"}, ["input.columns.rating=stars"])
    found = pairs(pack(log, config, as_of="1970-04-11").everything).set_index("item_id")["label"].to_dict()
    assert found == dict.fromkeys(["returned", "viewed", "returned and rated twice"], "negative") | {
        "cooled": "unknown"
    }


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([{"when": "Stars >= 4"}, {"when": "liked"}, {"when": "superstars > 0"}], [True, True, False, True]),
        ([{"event": "purchase"}, {"event": "view", "label": "unknown"}], [False, False, False]),
        (
            [
                {"event": "rate", "when": "stars > 3"},
                *({"event": name, "label": "unknown"} for name in ("Rate", "view")),
            ],
            [True, True, False, True],
        ),
    ],
)
def test_an_event_is_a_rating_where_the_rating_decides_its_label(labels, expected):
    settings = SHOP | {"labels": [{"label": "positive"} | rule for rule in labels]}
    config = load_config(settings, ["input.columns.rating=stars", "input.derive={liked: stars > 3}"])
    assert rating_rules(config).tolist() == expected


def steady_log(days, likes_a_day):
    numbers = range(days * likes_a_day)
    return log_of(*((str(n % 200), str(n), "purchase", 10**9 + n * DAY // likes_a_day) for n in numbers))


def test_the_default_split_is_one_cut_with_the_users_in_two_halves(pack):
    log = steady_log(20, 100)
    data = pack(log, shop_config("horizon=3d", "partitions=2"))
    training, validation, test = (pairs(part) for part in data.parts().values())
    assert (len(training), len(validation) + len(test)) == (1700, 300)
    assert not set(validation["user_id"]) & set(test["user_id"])
    assert 100 < len(test) < 200
    rehearsals = data.everything.rehearse(data.everything)
    assert rehearsals[0].known is data.training
    assert [[part.label_counts["positive"] for part in own] for own in rehearsals][:3] == [
        [1700, 300],
        [1400, 300],
        [1100, 300],
    ]


@pytest.mark.parametrize(
    ("days", "likes_a_day", "horizon"), [(12, 2100, 1), (100, 300, 7), (60, 10, 7), (2, 1, 1), (1, 400, 0.25)]
)
def test_the_horizon_is_a_day_widened_until_it_holds_enough_likes(pack, days, likes_a_day, horizon):
    assert pack(steady_log(days, likes_a_day), shop_config()).horizon == horizon * DAY * 10**6


def test_one_old_row_does_not_make_the_horizon_swallow_a_short_log(pack):
    log = pd.concat([steady_log(1, 400), log_of(("u", "a", "purchase", 10**9 - 200 * DAY))])
    assert pack(log, shop_config()).training.label_counts["positive"] == 301


def test_a_horizon_longer_than_the_log_is_named(pack):
    with pytest.raises(YeanayError, match="shorten horizon"):
        pack(steady_log(3, 5), shop_config("horizon=7d")).training  # noqa: B018


@pytest.mark.parametrize("by", ["random", "leave_last_out"])
def test_a_rehearsal_divides_the_training_pairs_and_sees_no_other(pack, by):
    training = pack(steady_log(10, 200), shop_config(f"split.by={by}")).training
    held = []
    for known, later in training.rehearse(training):
        assert set(known.item_ids.to_pylist()) < set(training.item_ids.to_pylist())
        assert known.item_count + later.label_counts["positive"] == training.item_count
        held += set(training.item_ids.to_pylist()) - set(known.item_ids.to_pylist())
    assert len(held) == len(set(held)) > 100


def test_repeats_are_the_distinct_times_of_a_standing_like(pack):
    events = [("u", "a", "purchase", time) for time in (30, 10, 10)] + [("u", "a", "view", 20)]
    events += [("u", "b", "purchase", 1), ("u", "b", "refund", 2), ("u", "c", "purchase", 5)]
    (block,) = pack(log_of(*events), shop_config("recommend.exclude=[negative]")).everything.pairs.each()
    assert (block.repeats.indptr.tolist(), (block.repeats.time // 10**6).tolist()) == ([0, 2, 2, 3], [10, 30, 5])
