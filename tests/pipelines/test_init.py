import pandas as pd
import pytest
import yaml

import yeanay
from yeanay.commands.guessing import Profile, guess_columns, guess_label, rating_thresholds
from yeanay.commands.init import init

ID = Profile(missing=0, distinct=500, numbers=1, times=0, lowest=1, highest=900)
TIME = ID._replace(times=1)


def test_a_log_gets_a_config_that_says_what_is_left_to_fill_in(spark, shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = 'x: "y" # {z}'
    log = shop.drop(columns="stars").rename(columns={"user": "Customer ID", "item": "sku", "time": "created_at"})
    log.loc[::10, "Customer ID"] = None
    log.loc[1::100, "event"] = odd
    log.to_csv("my log.csv", index=False)
    path = init("my log.csv", spark=spark)
    text = path.read_text()
    config = yaml.safe_load(text)
    assert config["input"]["columns"] == {"user": "Customer_ID", "item": "sku", "event": "event", "time": "created_at"}
    labels = {rule["event"]: rule["label"] for rule in config["labels"]}
    assert labels == {"purchase": "positive", "view": "unknown", "refund": "negative", odd: "FILL_IN"}
    assert f"# {(log['event'] == 'refund').sum():,} events" in text
    with pytest.raises(yeanay.YeanayError, match=r"labels\.3\.label is still FILL_IN"):
        yeanay.load_config(path)
    filled = yeanay.load_config(path, ["labels.3.label=unknown"])
    assert (filled.input.where, filled.horizon) == ("Customer_ID IS NOT NULL", pd.Timedelta(days=28))
    with pytest.raises(yeanay.YeanayError, match="exists already"):
        init("my log.csv", spark=spark)


def test_ratings_without_a_header(spark, shop, tmp_path):
    shop[["user", "item", "stars", "time"]].to_csv(tmp_path / "u.data", sep="\t", header=False, index=False)
    config = yeanay.load_config(init(str(tmp_path / "u.data"), tmp_path / "u.yaml", spark))
    assert config.roles == {"user", "item", "rating", "time"}
    assert [(rule.when, rule.label) for rule in config.labels] == [
        ("rating <= 1", "negative"),
        ("rating >= 5", "positive"),
    ]


def test_a_tie_between_columns_is_left_to_the_user():
    profiles = {"userId": ID, "video_id": ID, "product_id": ID, "play_time_ms": ID, "time_ms": TIME, "day": TIME}
    guesses = guess_columns(profiles)
    assert (guesses["user"], guesses["item"], guesses["time"]) == (["userId"], ["video_id", "product_id"], ["time_ms"])


def test_words_and_scales():
    words = ("dislike", "is_like", "RemoveFromCart", "addtocart", "thumbs_up", "skipped", "page_view", "update")
    labels = ["negative", "positive", "negative", "weak positive", "positive", "weak negative", "unknown", None]
    assert list(map(guess_label, words)) == labels
    assert [rating_thresholds(scale) for scale in (range(1, 6), range(11), (0, 1))] == [(4, 2), (7, 4), (1, 0)]
