"""Labelled pairs in blocks of users: what models train on and are scored against."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.executors import Executors
from yeanay.settings import microseconds
from yeanay_udfs.arrays import NEGATIVE, POSITIVE, Array
from yeanay_udfs.feedback import LABEL_NAMES, count_recent_positives, feedback_rows, rating_sums
from yeanay_udfs.tasks import Blocks

_DAY = microseconds(timedelta(days=1))
_HEAD_SHARE = 0.2


def time_span(blocks: Blocks) -> tuple[int, int] | None:
    ranges = np.array([arrays["time_range"] for arrays in blocks.each("time_range")])
    first, last = int(ranges[:, 0].min()), int(ranges[:, 1].max())
    return (first, last) if first <= last else None


class Ratings(NamedTuple):
    size: int = 0
    mean: float = 0.0
    deviation: float = 0.0
    lowest: float = 0.0
    highest: float = 0.0
    direction: float = 0.0  # 1 where positives are rated above negatives, -1 where below, 0 where that is not known


@dataclass(frozen=True)
class Feedback:
    executors: Executors
    pairs: Blocks  # as yeanay_udfs.feedback describes them
    events: Blocks  # as yeanay_udfs.events describes them; where `split` is set, only its training part is this data's
    split: Blocks | None
    item_ids: pa.Array  # the catalogue, in text order
    partitions: int
    id_types: dict[str, str]  # the Spark types of `user_id` and `item_id` in the log
    roles: frozenset[str]  # which of `input.columns` the log has
    window: timedelta | None  # of the popularity list

    @property
    def item_count(self) -> int:
        return len(self.item_ids)

    @cached_property
    def user_count(self) -> int:
        return int(self.pairs.total("user_count"))

    @cached_property
    def label_counts(self) -> dict[str, int]:
        counts = dict(zip(LABEL_NAMES, map(int, self.pairs.total("label_counts")), strict=True))
        return {label: counts[label] for label in ("positive", "negative", "unknown")}

    @cached_property
    def item_counts(self) -> Any:
        """Pairs by item and label, in the columns negative, unknown, positive."""
        return self.pairs.total("item_counts")

    @cached_property
    def span(self) -> tuple[int, int] | None:
        return time_span(self.pairs)

    @cached_property
    def ratings(self) -> Ratings:
        if "rating" not in self.roles:
            return Ratings()
        blocks = self.executors.map(rating_sums, self.pairs)
        counts, sums, squares = blocks.total("sums")
        if not counts.any():
            return Ratings()
        mean, ranges = sums.sum() / counts.sum(), np.array([arrays["range"] for arrays in blocks.each()])
        deviation = np.sqrt(max(squares.sum() / counts.sum() - mean**2, 0))
        direction = np.sign(sums[POSITIVE + 1] * counts[NEGATIVE + 1] - sums[NEGATIVE + 1] * counts[POSITIVE + 1])
        return Ratings(
            int(counts.sum()), *map(float, (mean, deviation, ranges[:, 0].min(), ranges[:, 1].max(), direction))
        )

    def popularity(self, window: timedelta | None) -> Array:
        """Each item's positives within the window, plus a fraction for its all-time count, which breaks ties."""
        all_time: Array = self.item_counts[:, POSITIVE + 1].astype(np.float32)
        if self.span is None:
            return all_time
        first, last = self.span
        length = microseconds(window) if window else min(max((last - first) // 10, _DAY), 28 * _DAY)
        recent = self.executors.map(count_recent_positives, self.pairs, since=last - length, item_count=self.item_count)
        scores: Array = (recent.total("counts") + all_time / (all_time.max() + 1)).astype(np.float32)
        return scores

    @cached_property
    def catalogue(self) -> Blocks:
        """What ranking needs to know of each item."""
        popularity, positives = self.popularity(self.window), self.item_counts[:, POSITIVE + 1]
        in_tail = np.ones(self.item_count, np.int8)
        in_tail[np.argsort(-positives, kind="stable")[: int(np.ceil(_HEAD_SHARE * self.item_count))]] = 0
        return self.executors.share(
            {
                "item_ids": self.item_ids,
                "positives": positives,
                "popularity": popularity,
                "popular_order": np.argsort(-popularity, kind="stable").astype(np.int32),
                "novelty": -np.log2(np.maximum(positives, 1) / max(self.user_count, 1)),
                "in_tail": in_tail,
            }
        )

    def with_id_types(self, rows: DataFrame) -> DataFrame:
        """Blocks hold ids as text; tables get them back as the log had them."""
        kinds = {name: kind for suffix, kind in self.id_types.items() for name in rows.columns if name.endswith(suffix)}
        return rows.withColumns({name: F.col(name).cast(kind) for name, kind in kinds.items()})

    def to_frame(self) -> DataFrame:
        schema = (
            "user_id string, item_id string, label string, confidence float, weak boolean, rating float, time timestamp"
        )
        rows = self.executors.to_frame(
            feedback_rows, schema, self.pairs, self.executors.share({"item_ids": self.item_ids})
        )
        return self.with_id_types(rows)
