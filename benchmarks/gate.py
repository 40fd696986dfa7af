"""Replays ten consecutive nights of four real logs through the gate, and on some of them tries faulty feeds.

python benchmarks/gate.py [LOG...]

Each day's rows arrive as one batch, and the run is at midnight UTC. The nights use the job's own functions and the
gate's defaults, with no warehouse or MLflow. It fails if a healthy night is refused or a fault is published.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

from common import print_table
from logs import LABELS, news, retail, tweets, video
from yeanay.common.columns import BATCH
from yeanay.config.loading import load_config
from yeanay.config.schema import Config
from yeanay.dataset.blocks import Dataset
from yeanay.evaluation.experiment import evaluate_models
from yeanay.nightly import gate
from yeanay.nightly.arrivals import measure_arrivals
from yeanay.nightly.stages import summarise_log
from yeanay.report.record import RunRecord, Verdict
from yeanay.scoring import ranking
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics, start_session

DAY = 86_400
NIGHTS = 10
FAULTY_NIGHTS = (1, 8)  # the first with a published run before it, and one with a week of them
SETTINGS = {
    "input": {"table": "events", "columns": {"user": "user", "item": "item", "time": "time"}},
    "labels": LABELS,
    "models": {"signed_als": {"rank": 8, "epochs": 2}},
    "split": {"validation": 0.1, "test": 0},
    "recommend": {"model": "signed_als", "caution": 0},
    "partitions": 1,
}


# name: (reader, the last day that the log covers in full)
LOGS = {
    "retail": (retail, "2011-12-08"),
    "video": (video, "2022-05-07"),
    "tweets": (tweets, "2013-08-31"),
    "news": (news, "2017-10-16"),
}
FAULTS: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "columns swapped": lambda rows: rows.assign(user=rows["item"], item=rows["user"]),
    "items shuffled": lambda rows: rows.assign(item=np.random.default_rng(0).permutation(rows["item"])),
    "labels flipped": lambda rows: rows.assign(sign=-rows["sign"]),
    "85% of rows lost": lambda rows: rows.sample(frac=0.15, random_state=0),
}


def run_night(spark: SparkSession, config: Config, log: pd.DataFrame, day: int, earlier: list[RunRecord]) -> RunRecord:
    """Run the night that ends this day as far as the gate lets it go, and return its record."""
    with tempfile.TemporaryDirectory() as folder, Executors(spark, folder) as executors:
        log.to_parquet(Path(folder) / "events.parquet", index=False)
        events = spark.read.parquet(f"{folder}/events.parquet")
        record = RunRecord(run_id=str(day), as_of=(day + 1) * DAY * 10**6 - 1, batch=day)
        dataset = Dataset.from_events(executors, events, config, record.as_of)
        record.log = summarise_log(dataset)
        record.arrivals = measure_arrivals(events, config, record, earlier)
        record.verdict = gate.judge(config.gate, record, earlier)
        if record.verdict.allows_publishing:
            record.comparison = evaluate_models(dataset, config).comparison
            fitted = config.models[config.recommend.model].fit(dataset.everything, config.seed)
            record.lists = ranking.Ranking(dataset.everything, fitted, config.recommend).lists().counts()
            record.verdict = gate.judge(config.gate, record, earlier)
    return record


def replay(spark: SparkSession, name: str) -> dict[str, list[Verdict]]:
    """Return the verdicts on the healthy nights, and on each fault."""
    read, last_date = LOGS[name]
    config = load_config(SETTINGS)
    log = read()
    last_day = int(pd.Timestamp(last_date).timestamp()) // DAY
    first_day = last_day - NIGHTS + 1
    log[BATCH] = np.maximum(log["time"] // DAY, first_day)
    verdicts: dict[str, list[Verdict]] = {kind: [] for kind in ("healthy", *FAULTS)}
    published: list[RunRecord] = []
    for night, day in enumerate(range(first_day, last_day + 1)):
        past = log[log[BATCH] < day]
        today = log[log[BATCH] == day]
        feeds = {kind: spoil(today) for kind, spoil in FAULTS.items()} if night in FAULTY_NIGHTS else {}
        if not (log["sign"] < 0).any():
            feeds.pop("labels flipped", None)
        for kind, rows in (feeds | {"healthy": today}).items():
            record = run_night(spark, config, pd.concat([past, rows]), day, published)
            verdicts[kind].append(record.verdict)
            said = "; ".join(record.verdict.problems) or "passed"
            print(f"{name}, night {night + 1}, {kind}, {len(rows):,} rows: {said}", file=sys.stderr)
        if record.verdict.allows_publishing:
            published.append(record)
    return verdicts


def main(names: list[str]) -> None:
    started = time.perf_counter()
    spark = start_session()
    with log_semantics(spark, "UTC"):
        by_log = {name: replay(spark, name) for name in names or LOGS}
    rows = []
    mistakes = 0
    for name, by_kind in by_log.items():
        rows.append([name])
        for kind, verdicts in by_kind.items():
            refused = sum(not verdict.allows_publishing for verdict in verdicts)
            mistakes += refused if kind == "healthy" else len(verdicts) - refused
            rows[-1].append(f"{refused} of {len(verdicts)}" if verdicts else "no dislikes")
    print_table(["Nights refused", "healthy", *FAULTS], rows)
    print(f"\n{time.perf_counter() - started:.0f} s")
    if mistakes:
        sys.exit(f"The gate misjudged {mistakes} nights.")


if __name__ == "__main__":
    main(sys.argv[1:])
