"""Tells a cumulative export from an ordinary file, by a sample of the rows. Nothing here needs Spark.

A sample has every row of some events, as `export`, `key` and, where the log has times, `time`. Rows with one key are
alike in all that the config uses.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from yeanay.ingest.listing import hive_folders
from yeanay.ingest.plan import Overlap

# Without times or event ids, new events are often alike old ones, so it takes more to call a file a repeat.
_LARGELY = 0.5
_LARGELY_IF_UNDATED = 0.75
_FEWEST_IN_AN_OVERLAP = 10
_SHARE_IN_AN_OVERLAP = 0.9


class Stored(NamedTuple):
    """What `events` holds, on the sample's scale."""

    counts: pd.Series  # by key, of the sample's keys
    rows: Mapping[str, float]  # by export


def export_of(source: str) -> str:
    """The file itself or, for one of the parts that Spark or Hive writes, its folder."""
    folder, _, name = source.rpartition("/")
    return f"{folder}/" if re.match(r"part[-.]\d|\d{6}_\d", name) else source


def _with_place(sample: pd.DataFrame) -> pd.DataFrame:
    """Alike rows are numbered, so that a row which is stored twice and comes three times repeats twice."""
    return sample.assign(place=sample.groupby(["export", "key"]).cumcount())


def _overlaps_in_time(rows: pd.DataFrame, fewest: int = _FEWEST_IN_AN_OVERLAP) -> bool:
    """Whether there is a period in which nearly all of the rows are repeats, as when each export covers two days."""
    if "time" not in rows or rows["is_repeat"].sum() < fewest:
        return False
    start, end = np.quantile(rows["time"][rows["is_repeat"]], [0.05, 0.95], method="nearest")
    return bool(rows["is_repeat"][rows["time"].between(start, end)].mean() > _SHARE_IN_AN_OVERLAP)


def _repeats_largely(rows: pd.DataFrame, earlier_rows: float, is_dated: bool) -> bool:
    repeats = int(rows["is_repeat"].sum())
    if not is_dated:
        return repeats > _LARGELY_IF_UNDATED * earlier_rows
    return repeats > _LARGELY * min(len(rows), earlier_rows) or _overlaps_in_time(rows)


def _log_of(export: str, is_dated: bool) -> str:
    """Where nothing dates an event but its folder, each folder is a log of its own."""
    return "" if is_dated else "/".join(hive_folders(export))


def repeating_each_other(sample: pd.DataFrame, overlaps: Mapping[str, Overlap], is_dated: bool) -> set[str]:
    """Tonight's exports that largely repeat smaller ones of tonight."""
    sizes = sample["export"].value_counts()
    order = sorted(sizes.index, key=lambda export: (overlaps[export] != Overlap.NONE, sizes[export], export))
    turn = sample["export"].map({export: position for position, export in enumerate(order)})
    rows = _with_place(sample.assign(turn=turn)).sort_values("turn", kind="stable")
    rows["is_repeat"] = rows.duplicated(["key", "place"])
    rows["first_in"] = rows.groupby(["key", "place"])["export"].transform("first")
    rows["is_shared"] = rows.duplicated(["key", "place"], keep=False)
    earlier_rows: dict[str, int] = {}
    found = set()
    for export, own in rows.groupby("export", sort=False):
        log = _log_of(export, is_dated)
        repeated = own["first_in"][own["is_repeat"]].value_counts()
        repeats_one = is_dated and (repeated > _LARGELY * sizes[repeated.index]).any()
        repeats_all = _repeats_largely(own, earlier_rows.get(log, 0), is_dated)
        # Its start has shown it to be cumulative, however few of the remaining rows are repeats.
        is_cumulative = is_dated and overlaps[export] is Overlap.CONTINUED and own["is_shared"].any()
        if overlaps[export] != Overlap.NONE and (repeats_one or repeats_all or is_cumulative):
            found.add(export)
        earlier_rows[log] = earlier_rows.get(log, 0) + int((~own["is_repeat"]).sum())
    return found


def is_in_doubt(overlap: Overlap, is_dated: bool) -> bool:
    """Whether only its rows can say if an export repeats what is stored."""
    return overlap in (Overlap.POSSIBLE, Overlap.CONTINUED) or (overlap is Overlap.LIKELY and not is_dated)


def are_too_few_to_repeat(most_repeats: int, smallest: int, overlaps: set[Overlap]) -> bool:
    """Whether `repeating_stored` would find nothing in dated exports. `smallest` is the least of the samples' sizes."""
    is_unsuspected = overlaps == {Overlap.POSSIBLE}
    return is_unsuspected and most_repeats < _FEWEST_IN_AN_OVERLAP and most_repeats <= _LARGELY * smallest


def repeating_stored(sample: pd.DataFrame, overlaps: Mapping[str, Overlap], stored: Stored, is_dated: bool) -> set[str]:
    """Of the exports in doubt, those that largely repeat what is stored, alone or together."""
    in_doubt = [export for export, overlap in overlaps.items() if is_in_doubt(overlap, is_dated)]
    rows = _with_place(sample[sample["export"].isin(in_doubt)])
    rows["is_repeat"] = rows["place"] < stored.counts.reindex(rows["key"], fill_value=0).to_numpy()
    stored_rows: dict[str, float] = {}
    for export, count in stored.rows.items():
        log = _log_of(export, is_dated)
        stored_rows[log] = stored_rows.get(log, 0) + count
    found = set()
    for log, together in rows.groupby(rows["export"].map({export: _log_of(export, is_dated) for export in in_doubt})):
        total = stored_rows.get(log, 0)
        repeats = together[together["is_repeat"]]
        share = _LARGELY if is_dated else _LARGELY_IF_UNDATED
        if len(repeats.drop_duplicates(["key", "place"])) > share * total:
            found |= set(repeats["export"])
        for export, own in together.groupby("export"):
            # An overwritten export need only repeat what its own name gave.
            earlier_rows = stored.rows.get(export, total) if overlaps[export] is Overlap.LIKELY else total
            is_cumulative = overlaps[export] is Overlap.CONTINUED and _overlaps_in_time(own, fewest=1)
            if is_cumulative or _repeats_largely(own, earlier_rows, is_dated):
                found.add(export)
    return found
