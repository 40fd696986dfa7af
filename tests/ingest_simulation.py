"""Ingest without Spark: the real listing, scan, plan, judgement of repeats and ledger, applied to a list of rows."""

import csv
import json
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow.parquet as pq

from support import shop_config
from yeanay import YeanayError
from yeanay.ingest.ledger import Extent, Ledger, SeenTable
from yeanay.ingest.listing import list_files
from yeanay.ingest.period import best_start, candidate_starts
from yeanay.ingest.plan import Overlap, appended_spans, choose_mode, plan_table
from yeanay.ingest.repeats import Stored, is_in_doubt, repeating_each_other, repeating_stored
from yeanay.ingest.scanning import Scanner


class Crash(BaseException):
    pass


class Row(NamedTuple):
    event: tuple[str, int]  # its item and time
    source: str
    origin: str
    batch: int


def _parse(copy, layout):
    if layout.format == "parquet":
        records = pq.read_table(copy.parts[0]).to_pylist()
    else:
        lines = Path(copy.parts[0]).read_text().split()
        records = list(map(json.loads, lines) if layout.format == "json" else csv.DictReader(lines, layout.names))
    assert copy.rows.fewest <= len(records) <= copy.rows.most
    return [(record["item"], int(record["time"])) for record in records]


def _take(rows, counts):
    """Of each event, at most as many rows as its count."""
    left = Counter(counts)
    taken = []
    for row in rows:
        left[row.event] -= 1
        if left[row.event] >= 0:
            taken.append(row)
    return taken


def _count(rows):
    return Counter(row.event for row in rows)


def _sample(rows):
    values = [(row.source, repr(row.event), row.event[1]) for row in rows]
    return pd.DataFrame(values, columns=["export", "key", "time"])


def _present(rows, overlaps):
    repeating = repeating_each_other(_sample(rows), overlaps, is_dated=True) if len(overlaps) > 1 else ()
    present = [row for row in rows if row.source not in repeating]
    for export in repeating:
        own = [row for row in rows if row.source == export]
        present += _take(own, _count(own) - _count(present))
    return present


def _is_in_scope(row, scope, start):
    in_period = scope.period and start is not None and row.event[1] >= start
    return scope.everything or in_period or row.source in scope.sources or row.origin in scope.origins


def _period_start(present, vanished):
    if not present:
        return None
    strays = candidate_starts(sorted(row.event[1] for row in present), len(present))
    return best_start(strays, [sum(time < start for _, time in vanished) for start in strays])


def _applied(plan, rows, half_lines, stored):
    stored = [row for row in stored if (row.event, row.origin) not in half_lines]
    present = _present(rows, plan.add)
    repeating = {name for name, each in plan.add.items() if each is not Overlap.NONE and not is_in_doubt(each, True)}
    if stored and rows:
        known = Stored(_sample(stored)["key"].value_counts(), Counter(row.source for row in stored))
        repeating |= repeating_stored(_sample(rows), plan.add, known, is_dated=True)
    repeats = [row for row in present if row.source in repeating]
    added = [row for row in present if row.source not in repeating] + _take(repeats, _count(repeats) - _count(stored))
    removed = []
    if plan.replace:
        vanished = _count(stored) - _count(repeats)
        start = _period_start(present, vanished)
        removed = _take([row for row in stored if _is_in_scope(row, plan.replace, start)], vanished)
    return list((Counter(stored) - Counter(removed)).elements()) + added


class SimulatedTable:
    """Every version of a table, with the commit that made it."""

    def __init__(self):
        self.versions = []
        self.commits = []

    def commit(self, commit, events):
        self.versions.append(list(events))
        self.commits.append(commit._replace(version=len(self.commits)))


class SimulatedIngest:
    def __init__(self, root, history, table=None):
        self.source = shop_config(f"input.path={root}/logs").input
        self.root = root
        self.history = history
        self.table = table
        self.ledger = None
        self.rows = []

    def events(self):
        return sorted(row.event for row in self.rows)

    def read_ledger(self):
        return self.ledger

    def write_ledger(self, ledger):
        self.ledger = ledger

    def _settled(self, force):
        extent = Extent(len(self.rows), max((row.batch for row in self.rows), default=0))
        ledger = Ledger.model_validate_json(self.ledger).resolved(extent) if self.ledger else None
        if ledger.agrees_with(extent) if ledger else not self.rows:
            return ledger or Ledger()
        if not force:
            raise YeanayError("the ledger disagrees")
        return Ledger(batch=extent.last_batch, rows=extent.rows, is_rebuilt=True)

    def _read_files(self, ledger, mode):
        scanner = Scanner(self.source, list_files(self.source), lambda: tempfile.mkdtemp(dir=self.root), map)
        plan, scans, heads = scanner.plan(ledger, mode, self.history)
        rows = []
        half_lines = []
        for uri in plan.add:
            origin = scans[uri].content.origin
            rows += [Row(event, uri, origin, ledger.batch + 1) for event in _parse(scans[uri].copy, heads[uri].layout)]
            if uri in plan.half_lines:
                with suppress(ValueError):
                    half_lines += [(event, origin) for event in _parse(scans[uri].half_line, heads[uri].layout)]
        return plan, rows, half_lines

    def _read_table(self, ledger, mode):
        versions = self.table.versions
        now = SeenTable(id="table", version=len(versions) - 1)
        spans = None
        if ledger.table and mode.name == "NEW":
            spans = appended_spans(self.table.commits, ledger.table.version, now.version)
        events = versions[-1]
        if spans is not None:
            events = [event for start, end in spans for event in versions[end][len(versions[start]) :]]
        change = "other" if spans is None else "appended" if spans else "none"
        plan = plan_table(ledger, "table", now, change, mode, self.history)
        return plan, [Row(event, "table", "table", ledger.batch + 1) for event in events], []

    def night(self, crash_at=None, force=False, reload=False):
        """It writes three times: the ledger with the next one pending, the events, and the next ledger."""
        before = self._settled(force)
        read = self._read_table if self.table else self._read_files
        plan, rows, half_lines = read(before, choose_mode(before, before, reload))
        rows = _applied(plan, rows, half_lines, self.rows)
        after = plan.ledger.model_copy(update={"batch": before.batch + 1, "rows": len(rows), "is_rebuilt": False})
        pending = before.model_copy(update={"rows": len(self.rows), "pending": after})
        writes = [("ledger", pending.model_dump_json()), ("rows", rows), ("ledger", after.model_dump_json())]
        for name, value in writes[:crash_at]:
            setattr(self, name, value)
        if crash_at is not None:
            raise Crash
