"""Every command and model type, and shapes of log that nothing was tuned to. All logs are synthetic.

python benchmarks/wide.py commands [--events N]                  each command, from process start to exit
python benchmarks/wide.py models [--events N] [--connect] [TYPE...]    each model type, through the Python API
python benchmarks/wide.py shapes [SHAPE...]                      a whole night on each shape
"""

import argparse
import os
import tempfile
import uuid
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

from bench import COLUMNS, LABELS, drain, standard_log
from common import print_table, timed
from processes import write_config, write_log, yeanay
from yeanay import Log, YeanayError
from yeanay.models import MODEL_TYPES
from yeanay.session import start_session
from yeanay.synthetic import shop_log


def many_items() -> pd.DataFrame:
    log = shop_log(4_000_000, 28_000, 27_000)
    log.loc[::4, "item"] = np.random.default_rng(0).permutation(1_000_000)
    return log


def many_users() -> pd.DataFrame:
    log = shop_log(12_000_000, 5_000_000, 27_000)
    log.loc[:9_999_999:2, "user"] = np.random.default_rng(0).permutation(5_000_000)
    return log


def one_bot() -> pd.DataFrame:
    log = shop_log(4_000_000, 21_000, 27_000)
    log.loc[::4, "user"] = 0
    return log


def uuid_ids() -> pd.DataFrame:
    log = standard_log(4_000_000)
    ids = [str(uuid.uuid5(uuid.NAMESPACE_OID, str(number))) for number in range(30_000)]
    return log.assign(**{name: pd.Categorical.from_codes(log[name], ids) for name in ("user", "item")})


SHAPES = {shape.__name__: shape for shape in (uuid_ids, one_bot, many_items, many_users)}


def shapes(arguments: argparse.Namespace) -> None:
    steps = ["Ingest", "Label", "Train bpr", "Evaluate bpr", "Rank", "Find similar items", "Publish"]
    print_table(["Shape", "events", "night", *steps, "GB"], [])
    for name in arguments.names or SHAPES:
        with tempfile.TemporaryDirectory() as temporary:
            folder, log = Path(temporary), SHAPES[name]()
            write_log(log, folder / "logs/log.csv")
            night = yeanay("run", write_config(folder, {"bpr": {"epochs": 3}}, similar={"k": 20}))
        seconds = " | ".join(f"{each:.0f}" for each in (night.seconds, *map(night.steps.get, steps)))
        print(f"| {name} | {len(log):,} | {seconds} | {night.memory:.1f} |", flush=True)


def commands(arguments: argparse.Namespace) -> None:
    print_table(["Command", "s", "Delta commits"], [])
    with tempfile.TemporaryDirectory() as temporary:
        folder, log = Path(temporary), standard_log(arguments.events)
        write_log(log, folder / "logs/log.csv")
        write_log(log[:10_000], folder / "pairs.csv")
        split, models = {"by": "time"}, {"bpr": {"epochs": 3}, "mf": {"epochs": 3}}
        predict = {"pairs": {"path": "pairs.csv", "columns": {"user": "user", "item": "item"}}}
        config = write_config(folder, models, split=split, predict=predict, gate={"max_silence": None, "min_volume": 0})
        stages = ["check", "ingest", "label", "train", "evaluate", "recommend", "similar", "predict"]
        commits = 0
        for command in [*stages, "run", "rollback", "tune --model bpr --trials 2", "forget 7"]:
            name, *rest = command.split()
            seconds, before = yeanay(name, config, *rest).seconds, commits
            commits = len(list(folder.glob("warehouse/*/_delta_log/*.json")))
            print(f"| `{command}` | {seconds:.0f} | {commits - before} |", flush=True)


def connect_session() -> SparkSession:
    """A server of its own, in another process."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    warnings.filterwarnings("ignore", "Failed to set")  # It started with them, and they are then set once more.
    settings = {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.driver.host": "127.0.0.1"}
    settings |= {"spark.driver.memory": "4g", "spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    return SparkSession.builder.remote("local[*]").config(map=settings).getOrCreate()


def models(arguments: argparse.Namespace) -> None:
    spark = connect_session() if arguments.connect else start_session()
    kinds = arguments.names or [
        kind for kind in MODEL_TYPES if kind != "blend" and (kind != "neumf" or find_spec("torch"))
    ]
    print_table(["Model", f"fit, {arguments.epochs} epochs", "top 10"], [])
    with tempfile.TemporaryDirectory() as folder:
        standard_log(arguments.events).to_parquet(f"{folder}/log.parquet", row_group_size=10**6)
        seconds, log = timed(lambda: Log(spark.read.parquet(folder), columns=COLUMNS, labels=LABELS))
        print(f"| labelling | {seconds + timed(lambda: drain(log.feedback()))[0]:.1f} | |", flush=True)
        with log:
            for kind in kinds:
                print(f"| `{kind}` | {fit_and_rank(log, kind, arguments.epochs)} |", flush=True)


def fit_and_rank(log: Log, kind: str, epochs: int) -> str:
    settings = {"epochs": epochs} if "epochs" in MODEL_TYPES[kind].model_fields else {}
    try:
        seconds, fitted = timed(lambda: log.fit(kind, **settings))
    except YeanayError as error:
        return f"refused: {str(error).split(':')[0]} |"
    return f"{seconds:.1f} | {timed(lambda: drain(fitted.recommend()))[0]:.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["commands", "models", "shapes"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--connect", action="store_true")
    parsed = parser.parse_args()
    globals()[parsed.what](parsed)
