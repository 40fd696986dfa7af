"""Every command and model type through every interface, and odd shapes of log. All logs are synthetic.

python benchmarks/wide.py commands [--events N] [--through cli|api|connect]
python benchmarks/wide.py models [TYPE...] [--events N] [--through cli|api|connect]
python benchmarks/wide.py shapes [SHAPE...]

`cli` is timed from process start to exit. `api` and `connect` work in a session that is already running.
"""

import argparse
import contextlib
import io
import os
import statistics
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession

from bench import COLUMNS, LABELS, drain, standard_log
from common import print_table, served, timed
from processes import write_config, write_log, yeanay
from shapes import SHAPES
from yeanay import Log, Recommender, YeanayError, cli
from yeanay.models import MODEL_TYPES
from yeanay.scoring.serving import why_not_served
from yeanay.spark.delta_jars import delta_jars
from yeanay.spark.session import start_session

EPOCHS = 3
STAGES = ["check", "ingest", "label", "train", "evaluate", "recommend", "similar", "predict"]
COMMANDS = [*STAGES, "run", "rollback", "tune --model bpr --trials 2", "forget 7"]


def show(*cells: object) -> None:
    print(f"| {' | '.join(f'{cell:.1f}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def connect_session() -> SparkSession:
    """A server of its own, in another process, with Delta and otherwise nearly Spark's defaults."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    warnings.filterwarnings("ignore", "Failed to set")  # It started with them, and they are then set once more.
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.extraClassPath": ":".join(delta_jars({})),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.shuffle.partitions": os.cpu_count(),
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": os.cpu_count(),
        "spark.databricks.delta.snapshotPartitions": 1,
    }
    return SparkSession.builder.remote("local[*]").config(map=settings).getOrCreate()


SESSIONS = {"cli": lambda: None, "api": start_session, "connect": connect_session}


def shapes(arguments: argparse.Namespace) -> None:
    steps = ["Ingest", "Label", "Train bpr", "Evaluate bpr", "Rank", "Find similar items", "Publish"]
    print_table(["Shape", "events", "night", *steps, "GB"], [])
    for name in arguments.names or SHAPES:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            log = SHAPES[name]()
            write_log(log, folder / "logs/log.csv")
            night = yeanay("run", write_config(folder, {"bpr": {"epochs": EPOCHS}}, similar={"k": 20}))
        seconds = night.steps
        seconds["Label"] += seconds["Write the feedback"]
        show(name, f"{len(log):,}", night.seconds, *map(seconds.get, steps), float(night.memory))


def commands(arguments: argparse.Namespace) -> None:
    """In this order on one warehouse, so `run` is a night on which no event is new."""
    spark = SESSIONS[arguments.through]()

    def seconds(words: list[str]) -> float:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return timed(lambda: cli.main(words))[0] if spark else yeanay(*words).seconds

    def counts() -> pd.Series:
        jobs = {"Spark jobs": spark._jsc.sc().dagScheduler().numTotalJobs()} if arguments.through == "api" else {}
        return pd.Series(jobs | {"Delta commits": len(list(folder.glob("warehouse/*/_delta_log/*.json")))})

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        log = standard_log(arguments.events)
        write_log(log, folder / "logs/log.csv")
        write_log(log[:10_000], folder / "pairs.csv")
        models = {kind: {"epochs": EPOCHS} for kind in ("bpr", "mf")}
        predict = {"pairs": {"path": "pairs.csv", "columns": {"user": "user", "item": "item"}}}
        gate = {"max_silence": None, "min_volume": 0}
        config = write_config(folder, models, split={"by": "time"}, predict=predict, gate=gate)
        print_table(["Command", "s", *counts().index], [])
        for command in COMMANDS:
            name, *rest = command.split()
            before = counts()
            show(f"`{name}`", seconds([name, str(config), *rest]), *(counts() - before))


def settings_of(kind: str) -> dict:
    if kind == "blend":
        return {"members": {member: settings_of(member) for member in ("signed_als", "item_knn")}}
    return {"epochs": EPOCHS} if "epochs" in MODEL_TYPES[kind].model_fields else {}


def pyfunc_milliseconds(model: Recommender, histories: list[pd.DataFrame]) -> float | str:
    if why_not_served(model._fitted, model._config):
        return "not served"
    pyfunc = served(model._feedback, model._fitted, model._config)
    return 1000 * statistics.median(timed(lambda: pyfunc.predict(own))[0] for own in histories)  # noqa: B023


def models_in_a_session(spark: SparkSession, events: pd.DataFrame, folder: Path, kinds: list[str]) -> None:
    print_table(["Model", "fit", "top 10", "pyfunc, ms a user"], [])
    events.to_parquet(folder / "log.parquet", row_group_size=10**6)
    some = events[events["user"] < 200].drop_duplicates(["user", "item"], keep="last")
    labels = some["event"].map({rule["event"]: rule["label"] for rule in LABELS})
    histories = [
        own for _, own in pd.DataFrame({"item_id": some["item"], "label": labels}, dtype=str).groupby(some["user"])
    ]
    seconds, log = timed(lambda: Log(spark.read.parquet(str(folder)), columns=COLUMNS, labels=LABELS))
    show("labelling", seconds + timed(lambda: drain(log.feedback()))[0], "", "")
    with log:
        for kind in kinds:
            try:
                seconds, model = timed(lambda: log.fit(kind, **settings_of(kind)))  # noqa: B023
            except YeanayError as error:
                show(f"`{kind}`", f"refused: {str(error).split(':')[0]}", "", "")
                continue
            ranking = timed(lambda: drain(model.recommend()))[0]  # noqa: B023
            show(f"`{kind}`", seconds, ranking, pyfunc_milliseconds(model, histories))


def models(arguments: argparse.Namespace) -> None:
    """Through the command line, the types share one night. One that refuses the log stops it, so leave that out."""
    kinds = arguments.names or [kind for kind in MODEL_TYPES if kind != "neumf" or find_spec("torch")]
    spark = SESSIONS[arguments.through]()
    events = standard_log(arguments.events)
    with tempfile.TemporaryDirectory() as temporary:
        if spark:
            models_in_a_session(spark, events, Path(temporary), kinds)
            return
        write_log(events, Path(temporary) / "logs/log.csv")
        config = write_config(Path(temporary), {kind: settings_of(kind) for kind in kinds}, split={"by": "time"})
        steps = yeanay("run", config).steps
    rows = [[f"`{kind}`", *(f"{steps[f'{step} {kind}']:.1f}" for step in ("Train", "Evaluate"))] for kind in kinds]
    print_table(["Model", "train", "evaluate"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["commands", "models", "shapes"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--through", choices=SESSIONS, default="cli")
    parsed = parser.parse_args()
    globals()[parsed.what](parsed)
