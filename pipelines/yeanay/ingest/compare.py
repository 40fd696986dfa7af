"""Carries a plan down to the rows: which of tonight's are added, and which of the stored ones are removed."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from yeanay.common.columns import BATCH, ORIGIN, SOURCE, column
from yeanay.config.schema import Config
from yeanay.ingest.identity import IS_USABLE, identified, is_dated
from yeanay.ingest.labels import RAW, interpret
from yeanay.ingest.multisets import COUNT, KEY, count_keys, surplus, take, without
from yeanay.ingest.period import period_start
from yeanay.ingest.plan import Overlap, Plan, Scope
from yeanay.ingest.repeats import (
    Stored,
    are_too_few_to_repeat,
    export_of,
    is_in_doubt,
    repeating_each_other,
    repeating_stored,
)
from yeanay.ingest.schemas import union
from yeanay.spark.executors import Executors
from yeanay.spark.versions import from_arrow, to_arrow

_SAMPLE_ROWS = 200_000


@dataclass(frozen=True)
class Change:
    added: DataFrame
    added_count: int
    removed: DataFrame | None = None  # half lines too
    removed_count: int = 0
    half_line_count: int = 0


def _raw(name: str) -> Column:
    return F.col(RAW)[name]


def _part(name: str) -> Column:
    return column(KEY)[name]


@dataclass(frozen=True)
class Comparison:
    """Tonight's accepted rows beside the stored ones. All the frames have the schema of `events`."""

    executors: Executors
    config: Config
    plan: Plan
    staged: DataFrame
    staged_rows: Mapping[str, int]  # by source
    stored: DataFrame | None
    half_lines: DataFrame | None

    def _identified(self, rows: DataFrame) -> DataFrame:
        # A column that some stored rows never had cannot tell them from a re-export, unless they are to be replaced.
        return identified(rows, self.config, () if self.plan.replace else self.plan.ledger.patchy_columns)

    @cached_property
    def _new(self) -> DataFrame:
        return self._identified(self.staged)

    @cached_property
    def _exports(self) -> dict[str, str]:
        """The export that each source is part of. What was appended to a file stands alone."""
        overlaps = {source: self.plan.add[source] for source, count in self.staged_rows.items() if count}
        return {source: source if each is Overlap.NONE else export_of(source) for source, each in overlaps.items()}

    @cached_property
    def _overlaps(self) -> dict[str, Overlap]:
        by_overlap = sorted(self._exports, key=self.plan.add.__getitem__)
        return {self._exports[source]: self.plan.add[source] for source in by_overlap}

    def _is_from(self, exports: Collection[str]) -> Column:
        return _raw(SOURCE).isin([source for source, export in self._exports.items() if export in exports])

    @property
    def _sampling_step(self) -> int:
        return max(math.ceil(sum(self.staged_rows.values()) / _SAMPLE_ROWS), 1)

    def _sampled(self, rows: DataFrame) -> DataFrame:
        times = [_part("time").alias("time")] if self.config.input.columns.time else []
        hashed = rows.select(_raw(SOURCE).alias("source"), F.xxhash64(KEY).alias("key"), *times)
        return hashed.where(F.col("key") % self._sampling_step == 0)

    @cached_property
    def _sample(self) -> pd.DataFrame:
        sample = to_arrow(self._sampled(self._new)).to_pandas()
        return sample.assign(export=sample["source"].map(self._exports))

    def _present(self) -> DataFrame:
        """Tonight's rows, less those that one export repeats of another."""
        if len(self._overlaps) < 2 or max(self._overlaps.values()) is Overlap.NONE:
            return self._new
        repeating = repeating_each_other(self._sample, self._overlaps, is_dated(self.config))
        if not repeating:
            return self._new
        ordinary = self._new.where(~self._is_from(repeating))
        repeats = self._new.where(self._is_from(repeating))
        in_folders = [source for source, export in self._exports.items() if export != source]
        folder = F.regexp_replace(_raw(SOURCE), "[^/]*$", "")
        export = F.when(_raw(SOURCE).isin(in_folders), folder).otherwise(_raw(SOURCE))
        fullest = repeats.groupBy(KEY, export).count().groupBy(KEY).agg(F.max("count").alias("fullest"))
        lacking = (F.col("fullest") - F.coalesce(COUNT, F.lit(0))).alias(COUNT)
        counts = fullest.join(count_keys(ordinary), KEY, "left").select(KEY, lacking)
        return self.executors.scratch.stash(ordinary.union(take(repeats, counts, _raw(SOURCE))))

    def _in_sample(self, rows: DataFrame, name: str) -> DataFrame:
        values = from_arrow(self.executors.spark, pa.table({name: self._sample[name].unique()}))
        return rows.join(F.broadcast(values), name, "left_semi")

    def _at_sampled_times(self, stored: DataFrame) -> DataFrame:
        """The stored rows that the sample could repeat. Times alone are far quicker to compare than whole rows."""
        if "time" not in self._sample:
            return stored
        log = interpret(stored, self.config, check_times=False)
        return self.executors.scratch.stash(self._in_sample(log, "time").select(f"{RAW}.*"))

    def _has_other_times(self, stored: DataFrame, exports: set[str]) -> bool:
        """Whether a large `events` shares too few times with the sample to be repeated by it. It reads one column."""
        stored_rows = self.plan.ledger.rows or 0
        if "time" not in self._sample or stored_rows < _SAMPLE_ROWS:
            return False
        times = interpret(stored, self.config, check_times=False).select("time")
        sizes = self._sample["export"].value_counts().filter(list(exports))
        smallest = min([*sizes, stored_rows // self._sampling_step])
        overlaps = {self._overlaps[export] for export in exports}
        return are_too_few_to_repeat(self._in_sample(times, "time").count(), smallest, overlaps)

    def _repeating_stored(self, stored: DataFrame) -> set[str]:
        """The exports whose rows are added only where `events` lacks them."""
        dated = is_dated(self.config)
        in_doubt = {export for export, overlap in self._overlaps.items() if is_in_doubt(overlap, dated)}
        known = {export for export, overlap in self._overlaps.items() if overlap is not Overlap.NONE} - in_doubt
        if not in_doubt or self._sample.empty or self._has_other_times(stored, in_doubt):
            return known
        old = self._sampled(self._identified(self._at_sampled_times(stored)))
        found = to_arrow(self._in_sample(old, "key").groupBy("key").count()).to_pandas()
        if found.empty:
            return known
        rows: dict[str, float] = defaultdict(float)
        for source, count in stored.groupBy(SOURCE).count().collect():
            rows[export_of(source)] += count / self._sampling_step
        counts = found.set_index("key")["count"]
        return known | repeating_stored(self._sample, self._overlaps, Stored(counts, rows), dated)

    def _stored_half_lines(self, stored: DataFrame, half_lines: DataFrame) -> DataFrame:
        origins = [row[0] for row in half_lines.select(ORIGIN).collect()]
        candidates = self._identified(stored.where(F.col(ORIGIN).isin(origins)))
        found = take(candidates, count_keys(self._identified(half_lines).where(IS_USABLE)), _raw(BATCH).desc())
        return self.executors.scratch.stash(found.select(f"{RAW}.*"))

    def _replaced(self, old: DataFrame, present: DataFrame, differences: DataFrame, scope: Scope) -> DataFrame:
        """The stored rows that tonight's lack, within the scope. Those that the config cannot use are left alone."""
        in_scope = F.lit(scope.everything) | _raw(SOURCE).isin([*scope.sources]) | _raw(ORIGIN).isin([*scope.origins])
        if scope.period and not self.config.input.columns.time:
            in_scope = F.lit(True)
        elif scope.period:
            vanished = differences.where(F.col(COUNT) > 0).select(_part("time").alias("time"))
            start = period_start(present.select(_part("time").alias("time")), vanished)
            in_scope = F.lit(False) if start is None else _part("time") >= start
        if self.config.input.columns.event_id:  # A corrected event replaces the stored one, wherever that lies.
            corrected = differences.where(F.col(COUNT) < 0).select(_part("event_id").alias("corrected")).distinct()
            old = old.join(corrected, _part("event_id") == F.col("corrected"), "left")
            in_scope |= F.col("corrected").isNotNull()
        replaced = take(old.where(F.col(IS_USABLE) & in_scope), differences, _raw(BATCH).desc())
        return self.executors.scratch.stash(replaced.select(f"{RAW}.*"))

    def _without_redeliveries(self, added: DataFrame, kept: DataFrame | None) -> DataFrame:
        """One row for each event id that `events` lacks, and all those without an id."""
        has_id = _part("event_id").isNotNull()
        same_id = Window.partitionBy(_part("event_id")).orderBy(KEY, _raw(SOURCE))
        firsts = added.where(has_id).withColumn("place", F.row_number().over(same_id)).where("place = 1").drop("place")
        if kept is not None:
            known = self._identified(kept).select(_part("event_id").alias("known"))
            firsts = firsts.join(known, _part("event_id") == F.col("known"), "left_anti")
        return firsts.union(added.where(~has_id))

    def _against_stored(self, present: DataFrame, stored: DataFrame) -> tuple[DataFrame, DataFrame | None]:
        """Tonight's rows that are not stored, and the stored rows that they replace."""
        if not self.plan.replace and set(self._overlaps.values()) <= {Overlap.NONE}:
            return present, None
        repeating = self._repeating_stored(stored)
        if not repeating and not self.plan.replace:
            return present, None
        old = self._identified(stored)
        repeats = present.where(self._is_from(repeating))
        differences = surplus(old, repeats)
        differences = self.executors.scratch.stash(
            differences if self.plan.replace else differences.where(F.col(COUNT) < 0)
        )
        lacking = take(repeats, differences.withColumn(COUNT, -F.col(COUNT)), _raw(SOURCE))
        added = present.where(~self._is_from(repeating)).union(lacking)
        return added, self._replaced(old, present, differences, self.plan.replace) if self.plan.replace else None

    def change(self) -> Change:
        staged_count = sum(self.staged_rows.values())
        if self._is_plain_append():
            return Change(self.staged, staged_count)
        added = self._present()
        kept = self.stored
        removed = []
        half_line_count = 0
        if kept is not None and self.half_lines is not None:
            removed.append(self._stored_half_lines(kept, self.half_lines))
            half_line_count = removed[-1].count()
            kept = without(kept, removed[-1])
        if kept is not None:
            added, replaced = self._against_stored(added, kept)
            if replaced is not None:
                removed.append(replaced)
                kept = without(kept, replaced)
        if self.config.input.columns.event_id:
            added = self._without_redeliveries(added, kept)
        rows, added_count = self.staged, staged_count
        if added is not self._new:
            rows = self.executors.scratch.stash(added.select(f"{RAW}.*"))
            added_count = rows.count()
        if not removed:
            return Change(rows, added_count)
        all_removed = union(removed)
        return Change(rows, added_count, all_removed, all_removed.count(), half_line_count)

    def _is_plain_append(self) -> bool:
        if self.config.input.columns.event_id or self.half_lines is not None:
            return False
        if self.stored is None:
            return len(self._overlaps) < 2
        return not self.plan.replace and set(self._overlaps.values()) <= {Overlap.NONE}
