"""What the races share: a synthetic log in blocks, the same pairs as each peer takes them, and a row of results."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from pyspark.ml.recommendation import ALS

from common import model, packed, timed
from mllib_night import require_native_blas
from yeanay.config.loading import load_config
from yeanay.dataset.blocks import Dataset
from yeanay.feedback import Feedback
from yeanay.synthetic import shop_log

RANK, CORES, ITEMS, EVENTS_A_USER = 64, os.cpu_count(), 27_000, 143
COLUMNS = {name: name for name in ("user", "item", "event", "time")}
LABELS = [
    {"event": "purchase", "label": "positive"},
    {"event": "refund", "label": "negative"},
    {"event": "view", "label": "unknown"},
]


class Race(NamedTuple):
    """In seconds. `first` is yeanay's first call, which compiles its kernels."""

    work: str
    peer: str
    first: float
    later: float
    theirs: float

    def cells(self) -> list[str]:
        ours = [(f"{seconds:.3g} s", f"{self.theirs / seconds:.1f}x") for seconds in (self.first, self.later)]
        return [self.work, self.peer, f"{self.theirs:.3g} s", *ours[0], ", ".join(ours[1])]


def first_and_later(work: Callable[[], object]) -> tuple[float, float]:
    return timed(work)[0], timed(work)[0]


def drain(rows) -> None:
    rows.write.format("noop").mode("overwrite").save()


def standard_log(events: int, seed: int = 0) -> pd.DataFrame:
    return shop_log(events, events // EVENTS_A_USER, min(ITEMS, events // 30), seed)


def matrix(feedback: Feedback, *labels: int) -> scipy.sparse.csr_matrix:
    """Ones at the pairs with these labels, with the users in block order."""
    blocks = []
    for pairs in feedback.pairs.each():
        own = pairs.select(np.isin(pairs.label, labels) & (pairs.items >= 0))
        shape = (pairs.user_count, feedback.item_count)
        blocks.append(scipy.sparse.csr_matrix((np.ones(len(own.items), "f"), own.items, own.indptr), shape))
    return scipy.sparse.vstack(blocks, format="csr")


@contextmanager
def synthetic_data(log: pd.DataFrame, columns: dict[str, str] = COLUMNS, **settings) -> Iterator[Dataset]:
    with tempfile.TemporaryDirectory() as folder:
        log.to_parquet(f"{folder}/log.parquet", row_group_size=10**6)
        config = {"input": {"path": folder, "columns": columns}, "labels": LABELS}
        with packed(load_config(config | {"spark": {"spark.driver.memory": "8g"}} | settings)) as data:
            yield data


class Bench:
    def __init__(self, data: Dataset, events: int) -> None:
        self.events = events
        self.data = data
        self.feedback = data.everything
        self.spark = data.executors.spark

    @cached_property
    def likes(self) -> scipy.sparse.csr_matrix:
        return matrix(self.feedback, 1)

    @cached_property
    def mllib_ratings(self):
        require_native_blas(self.spark)
        als = model(type="als")
        ratings = als.implicit_ratings(self.feedback, als.objective(self.feedback)).cache()
        ratings.count()
        return ratings

    def mllib_als(self, iterations: int):
        # A block for each core is faster than MLlib's default of ten.
        als = ALS(rank=RANK, maxIter=iterations, implicitPrefs=True, numUserBlocks=CORES, numItemBlocks=CORES, seed=0)
        ratings = self.mllib_ratings
        return timed(lambda: als.fit(ratings))
