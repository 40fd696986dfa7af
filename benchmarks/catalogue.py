"""What a catalogue adds, on real logs.

python benchmarks/catalogue.py new-items | features [LOG...] | similar [LOG...]
"""

import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
from pyspark.sql import SparkSession

import logs
from common import print_table
from replay import LOGS, PAIR, Night, listed, open_log, score
from yeanay.config.schema import Similar
from yeanay.evaluation.similar import next_like_rates
from yeanay.spark.session import start_session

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


if __name__ == "__main__":
    measure = {"new-items": new_items, "features": features, "similar": similar}[sys.argv[1]]
    measure(start_session({}), *sys.argv[2:])
