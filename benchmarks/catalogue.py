"""What a catalogue adds on real logs, and what a large one costs.

python benchmarks/catalogue.py new-items | features [LOG...] | similar [LOG...] | million
"""

import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

import logs
from common import print_table
from processes import write_config, write_log, yeanay
from replay import LOGS, PAIR, Night, listed, open_log, score
from yeanay.config.schema import Similar
from yeanay.evaluation.similar import next_like_rates
from yeanay.spark.session import start_session
from yeanay.synthetic import shop_catalogue, shop_log

RARE = 5  # events
SHRINKAGES = (0, 5, 10, 25, 50, 100, 300)


def new_items(spark: SparkSession) -> None:
    """A tenth of beauty's items lose all their events. Only they may be listed, and their likes are the truth."""
    log = logs.beauty()
    is_new = log["item"].astype(int) * 2654435761 % 2**32 < 0.1 * 2**32
    past = log[~is_new]
    night = Night(past, log[is_new & log["user"].isin(past["user"].unique())].drop_duplicates(PAIR), split="random")
    available = log.loc[is_new, ["item"]].drop_duplicates().rename(columns={"item": "item_id"})
    with open_log(spark, night, {"available": available}, items=logs.items_of("beauty")) as opened:
        rows = [[model, score(listed(opened.fit(model)), night)[0]] for model in ("blend", "content")]
    print_table(["Model", "nDCG"], rows)


def features(spark: SparkSession, *names: str) -> None:
    for name in names or ("beauty", "retail", "grocery"):
        figures = defaultdict(list)
        for night in LOGS[name]():
            counts = night.past["item"].value_counts()
            rare = replace(night, truth=night.truth[~night.truth["item"].isin(counts.index[counts >= RARE])])
            for title, items in (("without", None), ("with", logs.items_of(name))):
                with open_log(spark, night, items=items) as opened:
                    lists = listed(opened.fit())
                figures[title].append([score(lists, night)[0], score(lists, rare)[0]])
        rows = [[name, title, *np.mean(by_night, axis=0).tolist()] for title, by_night in figures.items()]
        print_table(["Log", "Features", "nDCG", f"nDCG on items with under {RARE} events"], rows)


def similar(spark: SparkSession, *names: str) -> None:
    """On the validation split of each log's earliest night."""
    rows = []
    for name in names or ("retail", "video", "tweets", "news", "grocery", "beauty", "music"):
        *_, night = LOGS[name]()
        with open_log(spark, night) as opened:
            rates = (next_like_rates(opened._dataset, Similar(shrinkage=shrinkage)) for shrinkage in SHRINKAGES)
            rows.append([name, *(rate["validation"].value for rate in rates)])
    print_table(["Log", *(f"shrinkage {shrinkage}" for shrinkage in SHRINKAGES)], rows)


def million() -> None:
    """A synthetic default night with similar items by content, in which 100,000 of a million items have events."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_log(shop_log(2_000_000, 20_000, 100_000), folder / "logs/log.csv")
        items = shop_catalogue(100_000, new_items=900_000)
        words = np.random.default_rng(0).zipf(1.3, (len(items), 6)) % 200_000
        for column in words.T:
            items["title"] += " w" + pd.Series(column).astype(str)
        items.to_parquet(folder / "items.parquet")
        settings = {
            "items": {"path": "items.parquet", "columns": {"item": "item"}, "features": ["brand"]},
            "split": {},
            "recommend": {"max_per_category": 3, "by_category": {}},
            "similar": {"k": 10, "model": "content"},
        }
        night = yeanay("run", write_config(folder, {"blend": {}, "content": {}}, **settings))
    print_table(["Step", "seconds"], [[step, round(seconds)] for step, seconds in night.steps.items() if seconds > 1])
    print(f"{night.seconds:.0f} s; {night.memory:.1f} GB in all, {night.driver_memory:.1f} in the driver's Python")


if __name__ == "__main__":
    if sys.argv[1] == "million":
        million()
    else:
        measure = {"new-items": new_items, "features": features, "similar": similar}[sys.argv[1]]
        measure(start_session({}), *sys.argv[2:])
