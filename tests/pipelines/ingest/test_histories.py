"""Random histories of a source, with crashes and lost ledgers, against a plain model of what `events` should hold.

Many histories run through the plan alone, and a few through Spark and Delta.
"""

import gzip
import itertools
import os
import random
import shutil
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from ingest_simulation import Crash, SimulatedIngest, SimulatedTable
from ingest_support import START, Site
from support import read_table
from yeanay import YeanayError
from yeanay.ingest.plan import Commit

SIZES = st.integers(10, 15)  # Fewer rows that are in two files may be merely alike, and are then both kept.
PICKS = st.integers(0, 99)
FORMATS = st.sampled_from(["csv", "json", "parquet"])


def as_frame(events):
    return pd.DataFrame([("u", item, "view", time) for item, time in events], columns=["user", "item", "event", "time"])


class RealIngest:
    def __init__(self, executors, root, history, table=None):
        (root / "logs").rmdir()
        self.site = Site(executors, root)
        self.history = history
        self.ledger = root / "state/ingest.json"

    def events(self):
        if not self.site.warehouse.exists("events"):
            return []
        stored = read_table(self.site.root, "events")
        return sorted(zip(stored["item"], map(int, stored["time"]), strict=True))

    def read_ledger(self):
        return self.ledger.read_text()

    def write_ledger(self, ledger):
        self.ledger.unlink()
        if ledger:
            self.ledger.write_text(ledger)

    def night(self, crash_at=None, **flags):
        writes = itertools.count()

        def before_each_write():
            if crash_at is not None and next(writes) > crash_at:
                raise Crash

        self.site.night(f"input.history={self.history or 'null'}", before_each_write=before_each_write, **flags)


class History(RuleBasedStateMachine):
    """Subclasses change the source, and say in `expect` what a night makes of it."""

    histories = (None, "mirror", "keep")

    def __init__(self, make_ingest):
        super().__init__()
        self.make_ingest = make_ingest
        self.root = Path(tempfile.mkdtemp())
        self.logs = self.root / "logs"
        self.logs.mkdir()
        self.serial = itertools.count(1)
        self.expected = set()
        self.ledgers = []

    def teardown(self):
        try:
            if self.ledgers:
                self.night()
        finally:
            shutil.rmtree(self.root)

    def new_events(self, count):
        return [(f"i{number}", START + 60 * number) for number in itertools.islice(self.serial, count)]

    @rule()
    def night(self, **flags):
        """Forced, since these logs are so small that every removal is a large one."""
        self.ingest.night(force=True, **flags)
        self.expect()
        assert self.ingest.events() == sorted(self.expected)
        self.ledgers.append((self.ingest.read_ledger(), len(self.expected)))

    @rule(step=st.integers(0, 3))
    def crash(self, step):
        before = self.ingest.events()
        with suppress(Crash):
            self.ingest.night(crash_at=step, force=True)
        after_the_crash = self.ingest.events()
        with suppress(Crash):  # The ledger still agrees with the tables, so nothing needs to be forced to start.
            self.ingest.night(crash_at=0, force=after_the_crash == before)
        self.night()
        assert after_the_crash in (before, self.ingest.events())

    @rule(pick=PICKS)
    def lose_the_ledger_or_restore_a_stale_one(self, pick):
        stale = [ledger for ledger, count in self.ledgers if count != len(self.expected)]
        if not self.expected:
            return
        self.ingest.write_ledger([None, *stale][pick % (len(stale) + 1)])
        with pytest.raises(YeanayError, match="ledger"):
            self.ingest.night()
        assert self.ingest.events() == sorted(self.expected)
        self.night()


class FileHistory(History):
    @initialize(history=st.sampled_from(History.histories), size=SIZES, file_format=FORMATS)
    def start(self, history, size, file_format):
        self.history = history
        self.ingest = self.make_ingest(self.root, history)
        self.files = {}
        self.add_a_file(size, file_format)
        self.night()

    def present(self):
        return {event for events in self.files.values() for event in events}

    def expect(self):
        self.expected = self.present() | (set() if self.history == "mirror" else self.expected)

    def write(self, name, events, cut=0):
        frame = as_frame(events)
        if ".parquet" in name:
            content = frame.to_parquet()
        else:
            text = frame.to_json(orient="records", lines=True) if ".json" in name else frame.to_csv(index=False)
            content = text.encode()[: -cut or None]
        (self.logs / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        os.utime(self.logs / name, (0, next(self.serial)))
        self.files[name] = events

    def pick(self, pick, suffix=""):
        names = sorted(name for name in self.files if name.endswith(suffix))
        return names[pick % len(names)] if names else None

    @rule(size=SIZES, file_format=FORMATS)
    def add_a_file(self, size, file_format):
        self.write(f"{next(self.serial)}.{file_format}", self.new_events(size))

    @rule(pick=PICKS, size=SIZES)
    def append(self, pick, size):
        name = self.pick(pick)
        self.write(name, self.files[name] + self.new_events(size))

    @rule(pick=PICKS, size=SIZES, cut=st.integers(1, 5))
    def catch_a_line_half_written(self, pick, size, cut):
        if name := self.pick(pick, ".csv"):
            self.night()
            events = self.files[name] + self.new_events(size)
            self.write(name, events, cut)
            self.ingest.night(force=True)
            self.write(name, events)
            self.night()

    @rule(pick=PICKS, size=SIZES, compress=st.booleans())
    def rotate(self, pick, size, compress):
        name = self.pick(pick)
        suffix = ".gz" if compress and not name.endswith((".gz", ".parquet")) else ""
        self.write(f"{next(self.serial)}-{name}{suffix}", self.files[name])
        self.write(name, self.new_events(size))

    @rule(pick=PICKS, size=SIZES)
    def overwrite(self, pick, size):
        self.write(self.pick(pick), self.new_events(size))

    @rule(pick=PICKS)
    def copy(self, pick):
        name = self.pick(pick)
        self.write(f"{next(self.serial)}-{name}", self.files[name])

    @precondition(lambda self: len(self.files) > 1)
    @rule(pick=PICKS)
    def delete(self, pick):
        name = self.pick(pick)
        (self.logs / name).unlink()
        del self.files[name]

    @rule(size=SIZES, file_format=FORMATS, is_shuffled=st.booleans(), same_name=st.booleans())
    def export_a_snapshot(self, size, file_format, is_shuffled, same_name):
        events = sorted(self.expected | self.present(), key=lambda event: event[1]) + self.new_events(size)
        if is_shuffled:
            random.Random(size).shuffle(events)
        self.write(f"snapshot{'' if same_name else next(self.serial)}.{file_format}", events)


class TableHistory(History):
    @initialize(history=st.sampled_from(History.histories), size=SIZES)
    def start(self, history, size):
        self.history = history
        self.table = SimulatedTable()
        self.ingest = self.make_ingest(self.root, history, self.table)
        self.rows = []
        self.append(size)
        self.night()

    def expect(self):
        start = min(time for _, time in self.rows)
        kept = {"mirror": set(), "keep": self.expected, None: {event for event in self.expected if event[1] < start}}
        self.expected = kept[self.history] | set(self.rows)

    def commit(self, operation, mode, change):
        self.table.commit(Commit(0, operation, mode), self.rows)
        if isinstance(self.ingest, RealIngest):
            change()

    @rule(size=SIZES)
    def append(self, size):
        events = self.new_events(size)
        self.rows += events
        self.commit("WRITE", "Append", lambda: write_deltalake(self.logs, as_frame(events), mode="append"))

    @rule()
    def compact(self):
        self.commit("OPTIMIZE", None, lambda: DeltaTable(self.logs).optimize.compact())

    @rule(pick=PICKS)
    def update(self, pick):
        item, time = self.rows[pick % len(self.rows)]
        self.rows[pick % len(self.rows)] = (f"{item}x", time)
        self.commit(
            "UPDATE", None, lambda: DeltaTable(self.logs).update({"item": f"'{item}x'"}, predicate=f"time = {time}")
        )

    @precondition(lambda self: len(self.rows) > 1)
    @rule(pick=PICKS)
    def delete(self, pick):
        _, time = self.rows.pop(pick % len(self.rows))
        self.commit("DELETE", None, lambda: DeltaTable(self.logs).delete(f"time = {time}"))

    @rule(kept=st.integers(0, 6), size=SIZES)
    def overwrite_with_recent_rows(self, kept, size):
        self.rows = self.rows[max(len(self.rows) - kept, 0) :] + self.new_events(size)
        self.commit("WRITE", "Overwrite", lambda: write_deltalake(self.logs, as_frame(self.rows), mode="overwrite"))


@pytest.mark.parametrize("history", [FileHistory, TableHistory])
def test_the_plan_keeps_each_event_once(history):
    many = settings(max_examples=40, stateful_step_count=20)
    run_state_machine_as_test(partial(history, SimulatedIngest), settings=many)


@pytest.mark.slow
@pytest.mark.parametrize("history", [FileHistory, TableHistory])
def test_ingest_keeps_each_event_once(history, executors):
    few = settings(max_examples=3, stateful_step_count=7, phases=[Phase.generate])
    run_state_machine_as_test(partial(history, partial(RealIngest, executors)), settings=few)
