"""The log, shuffled once into blocks of users. Every split and every model reads these blocks."""

import math
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from yeanay.config import Config
from yeanay.errors import YeanayError
from yeanay.executors import Executors
from yeanay.feedback import Feedback, time_span
from yeanay.labels import IS_KEPT, PROBLEM, RAW, interpret, rule_table
from yeanay.splits import find_cuts
from yeanay.times import format_time
from yeanay_udfs.events import TEST, TRAIN, VALIDATION, pack_events, split_events
from yeanay_udfs.feedback import ALL_PARTS, resolve_pairs
from yeanay_udfs.randomness import stream
from yeanay_udfs.tasks import Blocks

_MOST_BLOCK_EVENTS = 10_000_000
_FEWEST_BLOCK_EVENTS = 20_000


def default_partitions(events: int, cores: int) -> int:
    """A block for each core, or as many rounds of them as keep a block within memory."""
    rounds = math.ceil(events / (_MOST_BLOCK_EVENTS * cores))
    return max(1, min(rounds * cores, events // _FEWEST_BLOCK_EVENTS))


def shuffle_key(name: str, data_type: str) -> Column:
    """Whole numbers travel faster than text."""
    return F.col(name).cast("long" if data_type.endswith("int") else "string").alias(name)


def _catalogue(blocks: Blocks) -> pa.Array:
    ids = pa.array([], pa.large_string())
    for arrays in blocks.each("item_ids"):
        ids = pc.unique(pa.concat_arrays([ids, arrays["item_ids"]]))
    return ids.sort()


class Dataset:
    def __init__(self, executors: Executors, labelled: DataFrame, config: Config, as_of: int, partitions: int) -> None:
        self.executors, self.labelled, self.config = executors, labelled, config
        self.as_of, self.partitions = as_of, partitions
        self.id_types = {name: kind for name, kind in labelled.dtypes if name.endswith("_id")}
        ids = [shuffle_key(name, kind) for name, kind in self.id_types.items()]
        rows = labelled.select(*ids, *(name for name in labelled.columns if name not in ("event", *self.id_types)))
        self.events = executors.by_user(pack_events, rows, partitions, as_of=as_of)
        self.held_back = int(self.events.total("held_back"))
        self.rule_counts = np.zeros(len(config.labels) + 1, np.int64)
        for arrays in self.events.each("rule_counts"):
            self.rule_counts[: len(arrays["rule_counts"])] += arrays["rule_counts"]
        if not self.rule_counts.any():
            late = f"all {self.held_back:,} are after the as-of time, {format_time(as_of)}"
            raise YeanayError(f"No event can be used: {late if self.held_back else 'none passes the config'}.")
        self._repacked = {partitions: self}

    @classmethod
    def from_events(
        cls, executors: Executors, events: DataFrame, config: Config, as_of: int, partitions: int | None = None
    ) -> "Dataset":
        usable = interpret(events, config).where(F.col(IS_KEPT) & F.col(PROBLEM).isNull()).drop(RAW, IS_KEPT, PROBLEM)
        partitions = partitions or config.partitions or default_partitions(events.count(), executors.cores)
        return cls(executors, usable, config, as_of, partitions)

    def with_partitions(self, partitions: int | None) -> "Dataset":
        partitions = partitions or self.partitions
        if partitions not in self._repacked:
            self._repacked[partitions] = Dataset(self.executors, self.labelled, self.config, self.as_of, partitions)
        return self._repacked[partitions]

    def unmatched_events(self) -> dict[str, int]:
        """The commonest event types that no rule matches."""
        if not self.rule_counts[-1] or "event" not in self.labelled.columns:
            return {}
        unmatched = self.labelled.where(F.col("rule") == len(self.config.labels))
        if "time" in unmatched.columns:
            unmatched = unmatched.where(F.col("time") <= self.as_of)
        commonest = unmatched.groupBy("event").count().orderBy(F.desc("count"), "event").take(20)
        return {event or "(empty)": count for event, count in commonest}

    @cached_property
    def _split(self) -> Blocks:
        split, total = self.config.split, int(self.rule_counts.sum())
        cuts = find_cuts(self.executors, self.events, split, total, time_span(self.events) or (0, 0))
        return self.executors.map(split_events, self.events, by=split.by, cuts=cuts, seed=stream(self.config.seed))

    def _feedback(self, part: int, split: Blocks | None, item_ids: pa.Array) -> Feedback:
        catalogue, rules = self.executors.share({"item_ids": item_ids}), rule_table(self.config, self.as_of)
        pairs = self.executors.map(resolve_pairs, self.events, split, catalogue, part=part, rules=rules)
        roles = frozenset(self.config.input.columns.model_dump(exclude_none=True))
        window = getattr(self.config.models["popularity"], "window", None)
        return Feedback(
            self.executors, pairs, self.events, split, item_ids, self.partitions, self.id_types, roles, window
        )

    @cached_property
    def everything(self) -> Feedback:
        return self._feedback(ALL_PARTS, None, _catalogue(self.events))

    @cached_property
    def training(self) -> Feedback:
        """Its catalogue is the items that training saw, so that not even an item's existence leaks from later."""
        training = self._feedback(TRAIN, self._split, _catalogue(self._split))
        if not training.label_counts["positive"]:
            if not self.everything.label_counts["positive"]:
                raise YeanayError(
                    "No pair is positive under these label rules; `yeanay check` shows what each matches."
                )
            raise YeanayError(
                "The split leaves no positive pair to train on: make split.validation or split.test smaller."
            )
        return training

    @cached_property
    def holdouts(self) -> dict[str, Feedback]:
        sizes = (("validation", VALIDATION, self.config.split.validation), ("test", TEST, self.config.split.test))
        return {name: self._feedback(part, self._split, self.training.item_ids) for name, part, size in sizes if size}
