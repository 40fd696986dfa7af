"""Labelled pairs in blocks of users: what models train on and are scored against."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError
from yeanay.common.settings import microseconds
from yeanay.item_table import ItemTable
from yeanay.spark.executors import Executors
from yeanay.spark.versions import try_cast
from yeanay.values import Values, summarise_values
from yeanay_udfs.data.catalogue import Catalogue, ItemIds
from yeanay_udfs.data.events import Events
from yeanay_udfs.data.feedback import Rules
from yeanay_udfs.data.ids import IdRule
from yeanay_udfs.data.pairs import LABEL_NAMES, ItemCounts, Pairs, PairSummary, count_recent_positives, feedback_rows
from yeanay_udfs.data.splits import EventParts
from yeanay_udfs.data.times import DAY, Clock, Span, join_spans
from yeanay_udfs.data.trends import HALF_LIVES, Trends, count_trends
from yeanay_udfs.data.values import ValueKind
from yeanay_udfs.data.weights import Weighting, sum_like_weights
from yeanay_udfs.runtime.arrays import POSITIVE, Array
from yeanay_udfs.runtime.blocks import Blocks, Numbers
from yeanay_udfs.runtime.tasks import bind

Result = TypeVar("Result")
_HEAD_SHARE = 0.2
# With recency, a pair's weight falls towards a tenth, halving the rest every four horizons.
_HALF_LIFE_HORIZONS = 4
_OLDEST_WEIGHT = 0.1
_TRENDING_HALF_LIFE = 0.1  # horizons
_SCHEMA = "user_id string, item_id string, label string, confidence float, weak boolean, rating float, time timestamp"


def key_type(data_type: str) -> str:
    """The type in which ids are shuffled and hashed. Whole numbers travel faster than text."""
    return "long" if data_type.endswith("int") else "string"


@dataclass(frozen=True)
class Origin:
    """What all the feedback of one dataset shares."""

    executors: Executors
    events: Blocks[Events]
    rules: Rules
    partitions: int
    id_types: dict[str, str]  # the Spark types of `user_id` and `item_id` in the log
    id_rule: IdRule
    roles: frozenset[str]  # which of `input.columns` the log has
    horizon: int  # microseconds; 0 in a log without times
    fallback_half_life: timedelta | None  # that of the `trending` model
    excluded_labels: tuple[int, ...]  # of the pairs whose item may not be listed again
    item_table: ItemTable | None


class Rehearsal(NamedTuple):
    """An earlier stand-in for a fit: what was known at a cut, and the pairs that followed, over the same catalogue."""

    known: "Feedback"
    later: "Feedback"


@dataclass(frozen=True)
class Feedback(Origin):
    resolved: Blocks[tuple[Pairs, tuple[PairSummary, ItemCounts]]]
    split: Blocks[EventParts] | None  # where it is set, only one part of `events` is this feedback's
    item_ids: pa.Array  # of the items that have events: in text order, or a stored model's
    new_item_ids: pa.Array  # of the catalogue's other items, which are numbered after those
    all_pairs: Blocks[Pairs]  # `pairs`, and any with an item that was still new when a stored model was fitted
    find_blocked: Callable[["Feedback"], Array]
    rehearse: Callable[["Feedback"], list[Rehearsal]]  # the newest first; they hold none but this feedback's events
    _memory: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def remember(self, key: Hashable, work: Callable[[], Result]) -> Result:
        """Do the work once for this feedback, however many models ask for it."""
        if key not in self._memory:
            self._memory[key] = work()
        result: Result = self._memory[key]
        return result

    @property
    def pairs(self) -> Blocks[Pairs]:
        return self.resolved.part(Pairs)

    @property
    def block_numbers(self) -> Numbers:
        return Numbers(self.resolved.numbers)

    @cached_property
    def summaries(self) -> list[PairSummary]:
        return list(self.resolved.part(PairSummary).each())

    @property
    def item_count(self) -> int:
        return len(self.item_ids)

    @cached_property
    def all_item_ids(self) -> pa.Array:
        return pa.concat_arrays([self.item_ids, self.new_item_ids])

    @cached_property
    def table_rows(self) -> Array:
        """Each of all the items' row in the item table, or -1."""
        assert self.item_table
        return self.item_table.rows_of(self.all_item_ids)

    @property
    def item_blocks(self) -> int:
        return min(self.partitions, self.item_count)

    @property
    def user_count(self) -> int:
        return sum(summary.user_count for summary in self.summaries)

    @property
    def user_offsets(self) -> dict[int, int]:
        """By block, the number of its first user among all."""
        starts = accumulate((summary.row_count for summary in self.summaries), initial=0)
        return dict(zip(self.resolved.numbers, starts, strict=False))

    @cached_property
    def label_counts(self) -> dict[str, int]:
        counts = np.sum([summary.label_counts for summary in self.summaries], axis=0)
        return {label: int(counts[LABEL_NAMES.index(label)]) for label in ("positive", "negative", "unknown")}

    @cached_property
    def item_counts(self) -> Array:
        """Pairs by item and label, in the columns negative, unknown, positive."""
        return self.executors.total(self.resolved.part(ItemCounts), lambda block: block.counts)

    @property
    def item_likes(self) -> Array:
        return self.item_counts[:, POSITIVE + 1]

    @cached_property
    def span(self) -> Span | None:
        """The first and last time of any pair, without placeholder times."""
        return join_spans(summary.span for summary in self.summaries)

    @property
    def latest(self) -> int:
        return self.span.last if self.span else 0

    @property
    def clock(self) -> Clock:
        return Clock(self.latest, self.horizon) if self.span else Clock()

    @property
    def allows_repeats(self) -> bool:
        return POSITIVE not in self.excluded_labels

    @property
    def confidence_scale(self) -> float:
        """Turns a confidence into a weight, so that the positives average 1."""
        return self._scale_for(sum(summary.like_confidence for summary in self.summaries))

    def _scale_for(self, like_weights: float) -> float:
        return self.label_counts["positive"] / (like_weights or 1.0)

    @property
    def has_unequal_likes(self) -> bool:
        """Whether the positives differ in confidence."""
        lowest, highest = zip(*(summary.like_confidence_range for summary in self.summaries), strict=True)
        return bool(min(lowest) < max(highest))

    @property
    def recency(self) -> Weighting:
        """The unscaled weights of the likes, lowered by their age where the log has more than one time."""
        if self.span is None or self.span.first == self.span.last:
            return Weighting()
        half_life = float(self.horizon * _HALF_LIFE_HORIZONS)
        return Weighting(latest=self.span.last, half_life=half_life, floor=_OLDEST_WEIGHT)

    def weighting(self, negatives: bool, recency: bool) -> Weighting:
        """The weights to train on, scaled so that the positives average 1."""
        if not (recency and self.recency.half_life):
            return Weighting(self.confidence_scale, negatives)
        sums = self.executors.map(sum_like_weights, self.pairs, weighting=self.recency)
        return self.recency._replace(scale=self._scale_for(self.executors.total(sums)), negatives=negatives)

    @cached_property
    def ratings(self) -> Values:
        return summarise_values(self.executors, self.pairs, "ratings") if "rating" in self.roles else Values()

    def require_ratings(self) -> Values:
        if not self.ratings.size:
            where = "every pair of the training split" if self.split else "every pair"
            raise YeanayError(
                f"The rating is blank for {where}, so there is none to learn from: fill the column that "
                "input.columns.rating names, or remove that key."
            )
        return self.ratings

    @property
    def target(self) -> ValueKind:
        """What prediction is about."""
        return "ratings" if "rating" in self.roles else "outcome"

    @cached_property
    def targets(self) -> Values:
        return (
            self.require_ratings()
            if "rating" in self.roles
            else summarise_values(self.executors, self.pairs, "outcome")
        )

    def popularity(self, window: timedelta | None) -> Array:
        """Each item's positives within the window, plus a fraction for its all-time count, which breaks ties."""
        if self.span is None:
            return self.item_likes.astype(np.float32)
        first, last = self.span
        length = microseconds(window) if window else min(max((last - first) // 10, DAY), 28 * DAY)
        recent = self.executors.map(count_recent_positives, self.pairs, since=last - length, item_count=self.item_count)
        return self._with_ties_broken(self.executors.total(recent))

    def trends(self, negatives: bool = True, half_lives: tuple[float, ...] = HALF_LIVES) -> Trends | None:
        """None in a log without times."""
        span = self.span
        if span is None:
            return None

        def count() -> Trends:
            blocks = self.executors.map(
                count_trends,
                self.pairs,
                clock=self.clock,
                span=span,
                half_lives=half_lives,
                negatives=negatives,
                item_count=self.item_count,
            )
            return self.executors.total(blocks)

        return self.remember(("trends", negatives, half_lives), count)

    def trending(self, half_life: timedelta | None) -> Array:
        """Each item's likes, halved for each half-life of their age, plus a fraction for its all-time count."""
        horizons = microseconds(half_life) / self.horizon if half_life and self.horizon else _TRENDING_HALF_LIFE
        half_lives = HALF_LIVES if horizons in HALF_LIVES else (horizons,)  # A blend needs those anyway.
        trends = self.trends(half_lives=half_lives)
        if trends is None:
            return self.item_likes.astype(np.float32)
        return self._with_ties_broken(trends.likes[half_lives.index(horizons)])

    def _with_ties_broken(self, recent_likes: Array) -> Array:
        scores: Array = (recent_likes + self.item_likes / (self.item_likes.max() + 1)).astype(np.float32)
        return scores

    @cached_property
    def blocked(self) -> Array:
        """The items that business rules keep out of every list."""
        return self.find_blocked(self)

    @property
    def has_categories(self) -> bool:
        return bool(self.item_table and len(self.item_table.category_names))

    @cached_property
    def catalogue(self) -> Blocks[Catalogue]:
        new_count = len(self.new_item_ids)
        popularity = np.pad(self.trending(self.fallback_half_life), (0, new_count))
        likes = np.pad(self.item_likes, (0, new_count))
        order = np.argsort(-popularity, kind="stable").astype(np.int32)
        head = np.argsort(-self.item_likes, kind="stable")[: int(np.ceil(_HEAD_SHARE * self.item_count))]
        in_tail = np.ones(len(likes), np.int8)
        in_tail[head] = 0
        table = self.item_table if self.has_categories else None
        catalogue = Catalogue(
            item_ids=self.all_item_ids,
            positives=likes,
            popularity=popularity,
            popular_order=order[~self.blocked[order]],
            blocked=self.blocked,
            novelty=-np.log2(np.maximum(likes, 1) / max(self.user_count, 1)),
            in_tail=in_tail,
            new_count=new_count,
            categories=table.categories[self.table_rows] if table else None,
            category_names=table.category_names if table else None,
        )
        return self.executors.share(catalogue)

    def as_key(self, value: Column, name: str) -> Column:
        """A caller's `user_id` or `item_id`, in the form by which the log's were placed and numbered."""
        return try_cast(value, key_type(self.id_types[name])).alias(name)

    def with_id_types(self, rows: DataFrame) -> DataFrame:
        """Blocks hold ids as text; tables get them back as the log had them."""
        item_type = self.id_types["item_id"]
        types = self.id_types | {"similar_item_id": item_type}
        return rows.withColumns({name: F.col(name).cast(types[name]) for name in rows.columns if name in types})

    def to_frame(self) -> DataFrame:
        call = bind(feedback_rows, self.pairs, self.executors.share(ItemIds(self.all_item_ids)))
        return self.with_id_types(self.executors.to_frame(call, _SCHEMA))
