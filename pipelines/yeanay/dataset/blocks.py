"""The log, shuffled once into blocks of users. Every split and every model reads these blocks."""

import math
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError
from yeanay.common.times import format_time
from yeanay.config.schema import Config
from yeanay.dataset.business_rules import BusinessRules
from yeanay.dataset.splits import find_cuts
from yeanay.feedback import Feedback, Origin, shuffle_key, time_span
from yeanay.ingest.labels import LABELS, interpret, is_usable, rule_table
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics
from yeanay_udfs.data.events import TEST, TRAIN, VALIDATION, count_rules_after, pack_events, split_events
from yeanay_udfs.data.feedback import ALL_PARTS, resolve_pairs
from yeanay_udfs.data.times import ALL_TIME, Calendar, find_span, join_calendars
from yeanay_udfs.native.randomness import stream
from yeanay_udfs.runtime.arrays import NEGATIVE, Array
from yeanay_udfs.runtime.tasks import Blocks

_MOST_BLOCK_EVENTS = 10_000_000
_FEWEST_BLOCK_EVENTS = 20_000
_MOST_USER_EVENTS = 10_000_000
_IDS, _VALUES = ("user_id", "item_id"), ("rule", "confidence", "rating", "time", "session")


def default_partitions(events: int, cores: int) -> int:
    """A block for each core, or as many rounds of them as keep a block within memory."""
    rounds = math.ceil(events / (_MOST_BLOCK_EVENTS * cores))
    return max(1, min(rounds * cores, events // _FEWEST_BLOCK_EVENTS))


def _catalogue(blocks: Blocks) -> pa.Array:
    ids = pa.array([], pa.large_string())
    for arrays in blocks.each("item_ids"):
        ids = pc.unique(pa.concat_arrays([ids, arrays["item_ids"]]))
    return ids.sort()


class Dataset:
    left_out = 0  # events that the config does not let through

    def __init__(self, executors: Executors, labelled: DataFrame, config: Config, as_of: int, partitions: int) -> None:
        self.executors, self.labelled, self.config = executors, labelled, config
        self.as_of, self.partitions, self.rules = as_of, partitions, rule_table(config, as_of)
        with log_semantics(executors.spark, config.input.timezone):
            id_types = {name: kind for name, kind in labelled.dtypes if name in _IDS}
            ids = [shuffle_key(F.col(name), kind).alias(name) for name, kind in id_types.items()]
            rows = labelled.select(*ids, *(name for name in _VALUES if name in labelled.columns))
            self.events = executors.by_user(pack_events, rows, partitions, as_of=as_of)
        self.held_back = int(self.events.total("held_back"))
        self.rule_counts = np.zeros(len(config.labels) + 1, np.int64)
        for arrays in self.events.each("rule_counts"):
            self.rule_counts[: len(arrays["rule_counts"])] += arrays["rule_counts"]
        self._require_sound_events()
        calendars = (Calendar(**arrays) for arrays in self.events.each(*Calendar._fields))
        self.span = find_span(join_calendars(calendars))  # of the events, without placeholder times
        window = getattr(config.models["popularity"], "window", None)
        self._origin = Origin(executors, self.events, self.rules, partitions, id_types, frozenset(config.roles), window)
        self._business_rules = BusinessRules(executors, config.recommend)
        self._repacked = {partitions: self}

    @classmethod
    def from_events(
        cls, executors: Executors, events: DataFrame, config: Config, as_of: int, partitions: int | None = None
    ) -> "Dataset":
        usable, rules = interpret(events, config).where(is_usable()), rule_table(config, as_of)
        if config.window:  # A firm dislike outlives the window, because it must always be left out of the lists.
            firm_dislikes = np.flatnonzero((rules.label == NEGATIVE) & ~rules.weak).tolist()
            usable = usable.where((F.col("time") >= rules.since) | F.col("rule").isin(firm_dislikes))
        count = events.count()
        dataset = cls(
            executors,
            usable,
            config,
            as_of,
            partitions or config.partitions or default_partitions(count, executors.cores),
        )
        dataset.left_out = count - dataset.held_back - int(dataset.rule_counts.sum())
        return dataset

    def _require_sound_events(self) -> None:
        if not self.rule_counts.any():
            late = f"all {self.held_back:,} are after the as-of time, {format_time(self.as_of)}"
            none = (
                f"none is within the window before {format_time(self.as_of)}"
                if self.config.window
                else "none passes the config"
            )
            raise YeanayError(f"No event can be used: {late if self.held_back else none}.")
        if (most := max(arrays["most_events"] for arrays in self.events.each("most_events"))) > _MOST_USER_EVENTS:
            raise YeanayError(
                f"One user has {most:,} events, past the limit of {_MOST_USER_EVENTS:,}: filter them with input.where."
            )
        forms = self.events.total("id_forms") * (self.config.input.float_ids != "keep")
        for role, (whole, with_point, rounded) in zip(("user", "item"), forms, strict=True):
            if whole and (with_point or rounded):
                looks = (
                    "17850.0: set input.float_ids to strip"
                    if with_point
                    else "1.2E+11, which a spreadsheet rounded: export them as text"
                )
                raise YeanayError(
                    f"Some {role} ids are whole numbers and others look like {looks}, or set input.float_ids to keep."
                )

    def with_partitions(self, partitions: int | None) -> "Dataset":
        partitions = partitions or self.partitions
        if partitions not in self._repacked:
            self._repacked[partitions] = Dataset(self.executors, self.labelled, self.config, self.as_of, partitions)
        return self._repacked[partitions]

    def events_by_label(self, rule_counts: Array) -> dict[str, int]:
        return {name: int(rule_counts[self.rules.label == label].sum()) for name, label in LABELS.items()}

    def events_after(self, time: int) -> dict[str, int]:
        counts = self.executors.map(count_rules_after, self.events, time=time, rule_count=len(self.rule_counts))
        return self.events_by_label(counts.total("counts"))

    def unmatched_events(self) -> dict[str, int]:
        """The commonest event types that no rule matches."""
        if not self.rule_counts[-1] or "event" not in self.labelled.columns:
            return {}
        unmatched = self.labelled.where(F.col("rule") == len(self.config.labels))
        if "time" in unmatched.columns:
            unmatched = unmatched.where(F.col("time") <= self.as_of)
        commonest = unmatched.groupBy("event").count().orderBy(F.desc("count"), "event").take(20)
        return {event or "(empty)": count for event, count in commonest}

    def split_advice(self, resizing: str) -> str:
        """What to do about a part of the split that is empty: resize it, unless no size could help."""
        if self.config.split.by != "random" and self.span and self.span.first == self.span.last:
            return "all events have the same time, so set split.by to random"
        return resizing

    @cached_property
    def _split(self) -> Blocks:
        split, total = self.config.split, int(self.rule_counts.sum())
        cuts = find_cuts(
            self.executors, self.events, split, total, time_span(self.events) or (0, 0), (self.span or ALL_TIME).last
        )
        return self.executors.map(split_events, self.events, by=split.by, cuts=cuts, seed=stream(self.config.seed))

    def _feedback(self, part: int, item_ids: pa.Array) -> Feedback:
        split, catalogue = None if part == ALL_PARTS else self._split, self.executors.share({"item_ids": item_ids})
        pairs = self.executors.map(
            resolve_pairs,
            self.events,
            split,
            catalogue,
            part=part,
            rules=self.rules,
            keep_unseen=part in (VALIDATION, TEST),
            span=self.span or ALL_TIME,
        )

        def find_blocked(feedback: Feedback) -> Array:
            return self._business_rules.blocked(
                item_ids, self.events, (self.span or ALL_TIME).first, feedback.latest if split else self.as_of
            )

        return Feedback(**vars(self._origin), pairs=pairs, split=split, item_ids=item_ids, find_blocked=find_blocked)

    @cached_property
    def everything(self) -> Feedback:
        return self._feedback(ALL_PARTS, _catalogue(self.events))

    def over(self, item_ids: pa.Array) -> Feedback:
        """Everything that concerns these items, which are a stored model's catalogue."""
        return self.everything if item_ids.equals(self.everything.item_ids) else self._feedback(ALL_PARTS, item_ids)

    @cached_property
    def training(self) -> Feedback:
        """Its catalogue is the items that training saw, so that not even an item's existence leaks from later."""
        training = self._feedback(TRAIN, _catalogue(self._split))
        if not training.label_counts["positive"]:
            if not self.everything.label_counts["positive"]:
                raise YeanayError(
                    "No pair is positive under these label rules; `yeanay check` shows what each matches."
                )
            advice = self.split_advice("make split.validation or split.test smaller")
            raise YeanayError(f"The split leaves no positive pair to train on: {advice}.")
        return training

    def _held_out(self, item_ids: pa.Array) -> dict[str, Feedback]:
        sizes = (("validation", VALIDATION, self.config.split.validation), ("test", TEST, self.config.split.test))
        return {name: self._feedback(part, item_ids) for name, part, size in sizes if size}

    @cached_property
    def holdouts(self) -> dict[str, Feedback]:
        return self._held_out(self.training.item_ids)

    def parts(self) -> dict[str, Feedback]:
        """Each part with all its items, to be looked at."""
        return {"train": self.training} | self._held_out(self.everything.item_ids)
