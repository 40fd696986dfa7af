"""Deletes what no later run can need."""

import time
from collections.abc import Sequence

from yeanay.ingest.history import prune_removed_events
from yeanay.nightly.context import Context
from yeanay.nightly.records import read_every_draft
from yeanay.store.releases import Release, read_every_destination, standing_runs
from yeanay_udfs.runtime import storage
from yeanay_udfs.runtime.kernel_cache import package_key

_WEEK_SECONDS = 7 * 86_400
_ALWAYS_KEPT = 3


def releases_to_keep(releases: Sequence[Release], cutoff: float) -> list[Release]:
    """Choose the releases since the cutoff, and those of the last few runs that were published or still stand."""
    always = {*standing_runs(releases)[-_ALWAYS_KEPT:], *(release.run_id for release in releases[-_ALWAYS_KEPT:])}
    return [release for release in releases if release.at > cutoff or release.run_id in always]


def _remove_runs(context: Context, published: set[str], drafted: set[str]) -> None:
    """Keep all of the drafted runs, the final models of the published ones, and nothing of the others."""
    warehouse = context.warehouse
    for run_id in storage.list_folder(f"{warehouse.root}/models"):
        if run_id in drafted:
            continue
        warehouse.require_lock()
        if run_id in published:
            storage.remove_folder(f"{warehouse.run_folder(run_id)}/candidates")
        else:
            context.run.tracker.delete_model(run_id)
            storage.remove_folder(warehouse.run_folder(run_id))


def _compact_weekly(context: Context, now: float) -> None:
    warehouse = context.warehouse
    last = warehouse.read_state("compacted")
    if last and now - last["at"] <= _WEEK_SECONDS:
        return
    if last:  # The first run only starts the clock.
        with context.step("Compact the tables", "compact"):
            for table in warehouse.tables():
                warehouse.compact(table)
                warehouse.vacuum(table)
    warehouse.write_state("compacted", {"at": now})


def clean_up(context: Context) -> None:
    """Remove expired models and the removed events that only they saw, in every destination, and compact the tables."""
    warehouse = context.warehouse
    now = time.time()
    cutoff = now - context.config.retention.total_seconds()
    kept = [release for releases in read_every_destination(warehouse) for release in releases_to_keep(releases, cutoff)]
    drafts = read_every_draft(warehouse)
    drafted = {run_id for draft in drafts for run_id in (draft.run_id, draft.trained_by) if run_id}
    _remove_runs(context, {release.run_id for release in kept}, drafted)
    batches = [release.batch for release in kept] + [draft.batch for draft in drafts if draft.batch]
    prune_removed_events(warehouse, min(batches))
    storage.remove_folder(f"{warehouse.scratch}/checkpoints")
    for key in set(storage.list_folder(f"{warehouse.scratch}/kernels")) - {package_key()}:
        storage.remove_folder(f"{warehouse.scratch}/kernels/{key}")
    _compact_weekly(context, now)
