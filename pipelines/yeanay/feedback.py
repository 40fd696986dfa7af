"""Labelled pairs in blocks of users: what models train on and are scored against."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from yeanay.common.settings import microseconds
from yeanay.spark.executors import Executors
from yeanay_udfs.data.feedback import LABEL_NAMES, Rules, count_recent_positives, feedback_rows, value_sums
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, Array
from yeanay_udfs.runtime.tasks import Blocks

_DAY = microseconds(timedelta(days=1))
_HEAD_SHARE = 0.2
# With recency, a pair's weight falls towards a tenth, halving the rest in every sixteenth of the log's span.
_HALF_LIFE_SHARE, _OLDEST_WEIGHT = 1 / 16, 0.1
_SCHEMA = "user_id string, item_id string, label string, confidence float, weak boolean, rating float, time timestamp"


def time_span(blocks: Blocks) -> tuple[int, int] | None:
    ranges = np.array([arrays["time_range"] for arrays in blocks.each("time_range")])
    first, last = int(ranges[:, 0].min()), int(ranges[:, 1].max())
    return (first, last) if first <= last else None


def shuffle_key(value: Column, data_type: str) -> Column:
    """Whole numbers travel faster than text."""
    return value.try_cast("long" if data_type.endswith("int") else "string")


class Values(NamedTuple):
    """A summary of the ratings, or of the outcomes."""

    size: int = 0
    mean: float = 0.0
    deviation: float = 0.0
    lowest: float = 0.0
    highest: float = 0.0
    direction: float = 0.0  # 1 where positives are rated above negatives, -1 where below, 0 where that is not known
    by_label: dict[str, float] = dict.fromkeys(LABEL_NAMES, np.nan)  # means


@dataclass(frozen=True)
class Origin:
    """What all the feedback of one dataset shares."""

    executors: Executors
    events: Blocks  # as yeanay_udfs.data.events describes them
    rules: Rules
    partitions: int
    id_types: dict[str, str]  # the Spark types of `user_id` and `item_id` in the log
    roles: frozenset[str]  # which of `input.columns` the log has
    window: timedelta | None  # of the popularity list


@dataclass(frozen=True)
class Feedback(Origin):
    pairs: Blocks  # as yeanay_udfs.data.feedback describes them
    split: Blocks | None  # where it is set, only the training part of `events` is this feedback's
    item_ids: pa.Array  # the catalogue, in text order
    find_blocked: Callable[["Feedback"], Array]

    @property
    def item_count(self) -> int:
        return len(self.item_ids)

    @property
    def item_blocks(self) -> int:
        return min(self.partitions, self.item_count)

    @cached_property
    def user_count(self) -> int:
        return int(self.pairs.total("user_count"))

    @cached_property
    def user_offsets(self) -> dict[int, int]:
        """By block, the number of its first user among all."""
        starts = np.cumsum([0, *(arrays["row_count"] for arrays in self.pairs.each("row_count"))])
        return dict(zip(self.pairs.numbers, starts.tolist(), strict=False))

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
        """The first and last time of any pair, without placeholder times."""
        return time_span(self.pairs)

    @property
    def latest(self) -> int:
        return self.span[1] if self.span else 0

    @property
    def recency(self) -> tuple[int, float, float] | None:
        """As `training_weights` takes it."""
        first, last = self.span or (0, 0)
        return (last, (last - first) * _HALF_LIFE_SHARE, _OLDEST_WEIGHT) if first < last else None

    def _summarise(self, kind: str) -> Values:
        blocks = self.executors.map(value_sums, self.pairs, kind=kind)
        counts, sums, squares = blocks.total("sums")
        if not counts.any():
            return Values()
        mean, ranges = sums.sum() / counts.sum(), np.array([arrays["range"] for arrays in blocks.each()])
        deviation = np.sqrt(max(squares.sum() / counts.sum() - mean**2, 0))
        direction = np.sign(sums[POSITIVE + 1] * counts[NEGATIVE + 1] - sums[NEGATIVE + 1] * counts[POSITIVE + 1])
        by_label = dict(zip(LABEL_NAMES, (sums / np.where(counts, counts, np.nan)).tolist(), strict=True))
        lowest, highest = float(ranges[:, 0].min()), float(ranges[:, 1].max())
        return Values(int(counts.sum()), float(mean), float(deviation), lowest, highest, float(direction), by_label)

    @cached_property
    def ratings(self) -> Values:
        return self._summarise("ratings") if "rating" in self.roles else Values()

    @property
    def target(self) -> str:
        """What prediction is about, as `pair_values` takes it."""
        return "ratings" if "rating" in self.roles else "outcome"

    @cached_property
    def targets(self) -> Values:
        return self.ratings if "rating" in self.roles else self._summarise("outcome")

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
    def blocked(self) -> Array:
        """The items that business rules keep out of every list."""
        return self.find_blocked(self)

    @cached_property
    def catalogue(self) -> Blocks:
        """What ranking needs to know of each item."""
        popularity, positives = self.popularity(self.window), self.item_counts[:, POSITIVE + 1]
        in_tail = np.ones(self.item_count, np.int8)
        in_tail[np.argsort(-positives, kind="stable")[: int(np.ceil(_HEAD_SHARE * self.item_count))]] = 0
        order = np.argsort(-popularity, kind="stable").astype(np.int32)
        return self.executors.share(
            {
                "item_ids": self.item_ids,
                "positives": positives,
                "popularity": popularity,
                "popular_order": order[~self.blocked[order]],
                "blocked": self.blocked,
                "novelty": -np.log2(np.maximum(positives, 1) / max(self.user_count, 1)),
                "in_tail": in_tail,
            }
        )

    def as_key(self, value: Column, name: str) -> Column:
        """A caller's id, in the form by which the log's were placed and numbered."""
        return shuffle_key(value, self.id_types[name]).alias(name)

    def with_id_types(self, rows: DataFrame) -> DataFrame:
        """Blocks hold ids as text; tables get them back as the log had them."""
        kinds = {name: kind for suffix, kind in self.id_types.items() for name in rows.columns if name.endswith(suffix)}
        kinds |= {"because": f"array<{self.id_types['item_id']}>"} if "because" in rows.columns else {}
        return rows.withColumns({name: F.col(name).cast(kind) for name, kind in kinds.items()})

    def to_frame(self) -> DataFrame:
        catalogue = self.executors.share({"item_ids": self.item_ids})
        return self.with_id_types(self.executors.to_frame(feedback_rows, _SCHEMA, self.pairs, catalogue))
