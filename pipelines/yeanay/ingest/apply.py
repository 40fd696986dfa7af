"""Writes a batch. Its one commit to `events` is the moment at which it counts; docs/storage.md has the steps."""

from collections.abc import Collection

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.columns import BATCH, INGESTED_AT, ORIGIN, REMOVED_IN
from yeanay.ingest.compare import Change
from yeanay.ingest.ledger import Ledger
from yeanay.ingest.multisets import without
from yeanay.ingest.schemas import changes_types, conformed, schema_for_table, union
from yeanay.ingest.state import write_ledger
from yeanay.store.warehouse import Warehouse


def in_batch(rows: DataFrame, batch: int) -> DataFrame:
    return rows.withColumns({BATCH: F.lit(batch), INGESTED_AT: F.current_timestamp()})


def begin_batch(warehouse: Warehouse, ledger: Ledger) -> None:
    write_ledger(warehouse, ledger.model_copy(update={"is_writing": True}))


def write_rejects(
    warehouse: Warehouse, rejects: DataFrame, batch: int, reread_origins: Collection[str] = (), may_repeat: bool = False
) -> None:
    """With `may_repeat`, a record that is already there is not added again."""
    if not warehouse.owns("rejects"):
        warehouse.replace("rejects", in_batch(rejects, batch))
        return
    if reread_origins:
        warehouse.delete("rejects", f"{ORIGIN} IN ({', '.join(map(repr, sorted(reread_origins)))})")
    if may_repeat:
        rejects = rejects.join(warehouse.read("rejects"), ["reason", "record"], "left_anti")
    warehouse.append("rejects", in_batch(rejects, batch))


def _keep_removed_rows(warehouse: Warehouse, removed: DataFrame, batch: int) -> None:
    rows = removed.withColumn(REMOVED_IN, F.lit(batch))
    if not warehouse.owns("removed_events"):
        warehouse.replace("removed_events", rows)
        return
    earlier = warehouse.read("removed_events")
    schema = schema_for_table(earlier, [rows])
    if changes_types(earlier, schema):
        warehouse.replace("removed_events", union([earlier, rows], schema))
    else:
        warehouse.append("removed_events", conformed(rows, schema))


def _write_events(warehouse: Warehouse, change: Change) -> None:
    """In one commit."""
    stored = warehouse.read("events")
    schema = change.added.schema
    if change.removed is not None and change.removed_count:
        warehouse.replace("events", without(conformed(stored, schema), change.removed).union(change.added))
    elif change.added_count and changes_types(stored, schema):
        warehouse.replace("events", union([stored, change.added], schema))
    elif change.added_count:
        warehouse.append("events", change.added)


def commit_first_batch(warehouse: Warehouse, after: Ledger, change: Change, staged_rows: int) -> None:
    """Its rows were staged in `events` itself, which held nothing to protect, so they are written only once."""
    if change.added_count < staged_rows:
        warehouse.replace("events", change.added)
    end_batch(warehouse, after.model_copy(update={"batch": 1, "rows": change.added_count}))


def commit_later_batch(warehouse: Warehouse, before: Ledger, after: Ledger, change: Change, stored_rows: int) -> None:
    batch = before.batch + 1
    if change.removed is not None and change.removed_count:
        _keep_removed_rows(warehouse, change.removed, batch)
    rows = stored_rows - change.removed_count + change.added_count
    after = after.model_copy(update={"batch": batch, "rows": rows})
    write_ledger(warehouse, before.model_copy(update={"is_writing": True, "rows": stored_rows, "pending": after}))
    _write_events(warehouse, change)
    end_batch(warehouse, after)


def end_batch(warehouse: Warehouse, ledger: Ledger) -> None:
    write_ledger(warehouse, ledger.model_copy(update={"events_version": warehouse.version("events")}))
