"""What the benchmarks share: a session, logs packed into blocks, and timing."""

import io
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np

from yeanay.common.times import to_microseconds
from yeanay.config.loading import load_config
from yeanay.config.schema import Config
from yeanay.dataset.blocks import Dataset
from yeanay.feedback import Feedback
from yeanay.ingest.sources import read_source
from yeanay.models import Model, parse_models
from yeanay.models.base import Fitted
from yeanay.scoring.serving import save_pyfunc
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics, start_session

CONF = Path(__file__).parent.parent / "conf"
SEEDS = range(5)
_STARS = ["input.names=[user_id, movie_id, rating, ts]"]
# name: (config, file under YEANAY_DATA, overrides)
LOGS = {
    "ML-1M": ("movielens", "ml-1m/ratings.csv.gz", []),
    "ML-1M with times": ("movielens", "ml-1m/ratings_first_2999_users.dat.gz", [*_STARS, "input.columns.time=ts"]),
    "ML-100K": ("movielens", "ml-100k/u.data", _STARS),
    "Online Retail": ("retail", "online-retail/online_retail.csv.gz", []),
    "KuaiRand": ("video", "kuairand/log.csv.gz", []),
    "MovieTweetings": (
        "movielens",
        "movietweetings/ratings.dat.gz",
        [*_STARS, "labels.0.when=rating >= 7", "labels.1.when=rating <= 4"],
    ),
}


def data_path(name: str) -> Path:
    if "YEANAY_DATA" not in os.environ:
        raise SystemExit("Set YEANAY_DATA to the folder of real logs; docs/accuracy.md lists them.")
    return Path(os.environ["YEANAY_DATA"]) / name


def real_config(log: str, *overrides: str) -> Config:
    conf, file, own = LOGS[log]
    return load_config(CONF / f"{conf}.yaml", [f"input.path={data_path(file)}", *own, *overrides])


@contextmanager
def packed(config: Config) -> Iterator[Dataset]:
    spark = start_session(config.spark)
    with tempfile.TemporaryDirectory() as scratch, Executors(spark, scratch) as executors, log_semantics(spark, "UTC"):
        yield Dataset.from_events(executors, read_source(executors, config.input), config, to_microseconds(None))


def model(**settings: object) -> Model:
    return parse_models({"model": settings})["model"]


def served(feedback: Feedback, fitted: Fitted, config: Config) -> Any:
    import mlflow

    with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
        return mlflow.pyfunc.load_model(save_pyfunc(Path(folder), feedback, fitted, None, 0, config))


def user_vectors(fitted: Fitted) -> np.ndarray:
    """Of all users, in block order."""
    return np.concatenate([users.vectors for users in fitted.users.each()])


def mean_ndcg(hits: np.ndarray, likes: np.ndarray) -> float:
    """From hits[user, rank] and each user's number of held-out likes. It shares nothing with yeanay's own metrics."""
    k = hits.shape[1]
    discounts = 1 / np.log2(np.arange(k) + 2)
    ideal = np.cumsum(discounts)[np.minimum(likes, k) - 1]
    return float(np.mean(hits @ discounts / ideal))


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def print_table(header: list[str], rows: list[list[Any]]) -> None:
    """In Markdown, as the docs show it."""
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print(
            "| " + " | ".join(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row) + " |",
            flush=True,
        )


def mean_rows(figures: dict[str, list[list[float]]]) -> list[list[Any]]:
    """A row for each name, with its figures averaged over the seeds."""
    return [[name, *np.mean(by_seed, axis=0).tolist()] for name, by_seed in figures.items()]
