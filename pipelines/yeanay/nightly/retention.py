"""Deletes what no later run can need."""

import time

from yeanay.nightly.night import Night
from yeanay_udfs.runtime import storage

_WEEK = 7 * 86_400
_ALWAYS_KEPT = 3


def clean_up(night: Night) -> None:
    warehouse, now = night.warehouse, time.time()
    cutoff, kept, latest = now - night.config.retention.total_seconds(), set[str](), set[str]()
    for name in warehouse.state_names():  # Of every destination.
        if name.endswith("published"):
            history = warehouse.read_state(name)
            kept |= {entry["run_id"] for entry in history if entry["at"] > cutoff or entry in history[-_ALWAYS_KEPT:]}
        elif name.endswith("latest"):
            latest.add(warehouse.read_state(name)["run_id"])
    for run_id in set(storage.list_folder(f"{warehouse.root}/models")) - latest:
        if run_id not in kept:
            night.run.tracker.retire(run_id)
        storage.remove_folder(warehouse.run_folder(run_id) + ("/candidates" if run_id in kept else ""))
    storage.remove_folder(f"{warehouse.scratch}/checkpoints")
    compacted = warehouse.read_state("compacted")
    if compacted and now - compacted["at"] > _WEEK:
        with night.step("Compact the tables", "compact"):
            for table in warehouse.tables():
                warehouse.compact(table)
                warehouse.vacuum(table)
    if not compacted or now - compacted["at"] > _WEEK:
        warehouse.write_state("compacted", {"at": now})
