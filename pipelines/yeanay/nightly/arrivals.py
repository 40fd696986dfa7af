"""Sorts the stored events into the nights on which they arrived, and measures the recent ones for the gate.

An event belongs to the first run that could see it, whatever its own time says. What was there before the recent
runs is cut into days by its times, so that the gate has nights to compare with from the second run on.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from yeanay.common.columns import BATCH
from yeanay.config.schema import Config
from yeanay.ingest.labels import RAW, interpret, is_usable, rule_table
from yeanay.nightly.event_mix import Events, measure_mix
from yeanay.nightly.usual import DAY, RECENT_NIGHTS, SHORTEST_NIGHT, one_per_night
from yeanay.report.record import Arrivals, Night, RunRecord
from yeanay.spark.versions import to_arrow
from yeanay.store.warehouse import Warehouse
from yeanay_udfs.runtime.arrays import Array

# Every event is counted, but their mix is measured on a sample of the users that has about so many.
_SAMPLE_EVENTS = 500_000
_REFUSED = "refused"


class Cut(NamedTuple):
    """What a run could see: the events up to a batch, and up to a time."""

    batch: int
    as_of: int

    @classmethod
    def of(cls, record: RunRecord) -> "Cut":
        return cls(record.batch or 0, record.as_of)


def read_refused(warehouse: Warehouse) -> list[Cut]:
    """Read where the recent refused runs ended."""
    return [Cut(*entry) for entry in warehouse.read_state(warehouse.own_state(_REFUSED)) or []]


def remember_refusal(warehouse: Warehouse, record: RunRecord) -> None:
    """Keep a refused night apart, so that the healthy nights after it cannot water its faults down."""
    cuts = sorted({*read_refused(warehouse), Cut.of(record)})
    warehouse.write_state(warehouse.own_state(_REFUSED), cuts[-RECENT_NIGHTS:])


def _night_number(cuts: Sequence[Cut], has_times: bool) -> Column:
    """Number each event by the first cut that holds it. The days up to the first cut are 0, -1, -2 and so on."""
    time = F.col("time")
    number = F.lit(None)
    for index, cut in reversed(list(enumerate(cuts))):
        is_seen = F.col(RAW)[BATCH] <= cut.batch
        own = F.lit(index)
        if has_times:
            is_seen &= time <= cut.as_of
            if index == 0:
                own = F.ceil((time - cut.as_of) / DAY)
        number = F.when(is_seen, own).otherwise(number)
    return number.cast("long")


def _count_events(events: DataFrame, config: Config, cuts: Sequence[Cut], stored_events: int) -> pa.Table:
    """Count the events by night, rule, user and item, in one pass. Outside the sample, user and item are NULL."""
    user = F.xxhash64(F.col("user_id").cast("string"))
    item = F.xxhash64(F.col("item_id").cast("string"))
    is_sampled = F.pmod(user, F.lit(math.ceil(stored_events / _SAMPLE_EVENTS))) == 0
    rows = interpret(events, config).where(is_usable())
    rows = rows.select(
        _night_number(cuts, "time" in config.roles).alias("night"),
        "rule",
        F.when(is_sampled, user).alias("user"),
        F.when(is_sampled, item).alias("item"),
    )
    counts = to_arrow(rows.groupBy(*rows.columns).count())
    return counts.filter(counts["night"].is_valid())


def _renumber(hashes: pa.ChunkedArray) -> Array:
    numbers: Array = hashes.combine_chunks().dictionary_encode().indices.to_numpy()
    return numbers


def _period(number: int, cuts: Sequence[Cut], has_times: bool) -> tuple[int | None, int]:
    if number > 0:
        return cuts[number - 1].as_of, cuts[number].as_of
    end = cuts[0].as_of + number * DAY
    return end - DAY if has_times else None, end


def _measure_nights(
    counts: pa.Table, config: Config, cuts: Sequence[Cut], first_new: int
) -> tuple[list[Night], list[Night]]:
    """Measure the recent nights that had events, and the new ones, which are numbered from `first_new`."""
    numbers = counts["night"].to_numpy()
    sizes = counts["count"].to_numpy()
    sample = counts.filter(counts["user"].is_valid())
    sample_numbers = sample["night"].to_numpy()
    labels = rule_table(config, cuts[-1].as_of).label[sample["rule"].to_numpy()]
    events = Events(_renumber(sample["user"]), _renumber(sample["item"]), labels)

    def measure(number: int) -> Night:
        start, end = _period(number, cuts, "time" in config.roles)
        mix = measure_mix(events.where(sample_numbers < number), events.where(sample_numbers == number))
        return Night(start=start, end=end, events=int(sizes[numbers == number].sum()), mix=mix)

    recent = np.unique(numbers[numbers < first_new])[-RECENT_NIGHTS:].tolist()
    return [measure(number) for number in recent], [measure(number) for number in range(first_new, len(cuts))]


def _is_rerun(tonight: RunRecord, published: RunRecord) -> bool:
    """Whether the run sees just the published run's events, and too soon after it to expect more."""
    assert tonight.log and published.log
    is_same_log = tonight.batch == published.batch and tonight.log.held_back == published.log.held_back
    return is_same_log and tonight.as_of - published.as_of < SHORTEST_NIGHT


def measure_arrivals(
    events: DataFrame, config: Config, tonight: RunRecord, earlier: Sequence[RunRecord], refused: Sequence[Cut] = ()
) -> Arrivals:
    """Measure the events that came since the last of the `earlier` published runs, and the nights before them."""
    if not earlier:
        return Arrivals(fresh_at=tonight.as_of)
    published = earlier[-1]
    assert tonight.log and published.arrivals
    if _is_rerun(tonight, published):
        return Arrivals(fresh_at=published.arrivals.fresh_at)

    released = [Cut.of(record) for record in one_per_night(earlier)]
    unreleased = [cut for cut in refused if released[-1] < cut < Cut.of(tonight)]
    cuts = [*released, *unreleased, Cut.of(tonight)]
    stored_events = sum(tonight.log.rule_counts) + tonight.log.left_out
    counts = _count_events(events, config, cuts, stored_events)
    usual, new = _measure_nights(counts, config, cuts, first_new=len(released))
    has_news = any(night.events for night in new)
    return Arrivals(new=new, usual=usual, fresh_at=tonight.as_of if has_news else published.arrivals.fresh_at)
