"""Keeps the ledger in the warehouse, and in step with the tables after a run that was cut short."""

import re
from typing import Any

from pyspark.sql import functions as F

from yeanay.common.columns import BATCH, INGESTED_AT, ORIGIN, REMOVED_IN
from yeanay.common.errors import YeanayError
from yeanay.ingest.ledger import LEDGER_FORMAT, Extent, Ledger
from yeanay.store.warehouse import LOG_TABLES, Warehouse
from yeanay_udfs.runtime import storage

_OUR_TABLES = re.compile(
    r"(\w+_)?(events|rejects|feedback|metrics|recommendations|similar_items|popular_items|predictions|rankings)"
)


def write_ledger(warehouse: Warehouse, ledger: Ledger) -> None:
    warehouse.write_state("ingest", ledger.model_dump())


def _measure_events(warehouse: Warehouse) -> Extent | None:
    """Delta answers this from its log."""
    if not warehouse.owns("events"):
        return None
    rows, last_batch = warehouse.read("events").select(F.count(F.lit(1)), F.max(BATCH)).collect()[0]
    return Extent(rows, last_batch or 0)


def _from_format_1(warehouse: Warehouse, stored: dict[str, Any]) -> Ledger:
    """In format 1, a run that was cut short could leave rows in `events` that had to go."""
    ledger = Ledger.model_validate(stored | {"format_version": LEDGER_FORMAT})
    conditions = [f"{ORIGIN} = '{origin}'" for origin in stored["superseded"]]
    if ledger.is_writing:
        conditions.append(f"{BATCH} > {ledger.batch}")
    if conditions:
        for table in filter(warehouse.owns, ("events", "rejects")):
            warehouse.delete(table, " OR ".join(conditions))
        write_ledger(warehouse, ledger)
    return ledger


def _stored_ledger(warehouse: Warehouse) -> Ledger | None:
    """None if it is missing or damaged."""
    try:
        stored = warehouse.read_state("ingest")
        if stored is None:
            return None
        if stored["format_version"] > LEDGER_FORMAT:
            raise YeanayError(
                f"The ingest ledger was written by a later yeanay (format {stored['format_version']}): upgrade."
            )
        ledger = _from_format_1(warehouse, stored) if stored["format_version"] == 1 else Ledger.model_validate(stored)
    except (ValueError, KeyError):
        return None
    return ledger.resolved(_measure_events(warehouse)) if ledger.pending else ledger


def _is_disowned(warehouse: Warehouse) -> bool:
    """Whether the warehouse's folder holds stored events, but all its state is lost."""
    if warehouse.catalog or warehouse.owns("events") or not warehouse.exists("events"):
        return False
    return {BATCH, ORIGIN, INGESTED_AT} <= set(warehouse.read("events").columns)


def _disagreement(warehouse: Warehouse, ledger: Ledger | None) -> str | None:
    """What is wrong between the ledger and `events`, with the way out."""
    events = warehouse.location("events")
    file = f"{warehouse.root}/state/ingest.json"
    rebuild = "or run `yeanay ingest --force` to keep the stored events and add whatever of the input they lack"
    if _is_disowned(warehouse):
        return (
            f"{events} holds events, but {warehouse.root}/state with the ledger and the erased users is lost: restore "
            f"it from a backup, {rebuild}, and then repeat every `yeanay forget`."
        )
    if ledger and ledger.batch and warehouse.owns("events") and warehouse.version("events") == ledger.events_version:
        return None
    extent = _measure_events(warehouse)
    if ledger is None:
        is_used = extent is not None and extent.rows > 0
        return f"The ledger {file} is missing or damaged: restore it from a backup, {rebuild}." if is_used else None
    if ledger.agrees_with(extent):
        return None
    if extent is None:
        return (
            f"The ledger {file} has ingested events, but the table {events} is not there: restore it, or register it "
            "in the catalog again, or run `yeanay ingest --force` to start afresh from the present input."
        )
    expected = f"batch {ledger.batch}" + ("" if ledger.rows is None else f" with {ledger.rows:,} events")
    return (
        f"The ledger {file} ends at {expected}, but {events} holds {extent.rows:,} events up to batch "
        f"{extent.last_batch}: restore both from one backup, {rebuild}."
    )


def read_ledger(warehouse: Warehouse) -> Ledger:
    """The ledger that counts. One that disagrees with `events` is refused."""
    ledger = _stored_ledger(warehouse)
    if problem := _disagreement(warehouse, ledger):
        raise YeanayError(problem)
    return ledger or Ledger()


def _rebuilt(warehouse: Warehouse) -> Ledger:
    """A ledger that agrees with the tables, and knows nothing of the input."""
    if _is_disowned(warehouse):
        warehouse.adopt([name for name in storage.list_folder(warehouse.root) if _OUR_TABLES.fullmatch(name)])
    extent = _measure_events(warehouse)
    if extent is None:
        return Ledger(is_writing=True)
    batch = extent.last_batch
    if warehouse.owns("removed_events"):
        batch = max(batch, warehouse.read("removed_events").select(F.max(REMOVED_IN)).collect()[0][0] or 0)
    return Ledger(batch=batch, rows=extent.rows, is_rebuilt=batch > 0, is_writing=True)


def _undo_unfinished_batch(warehouse: Warehouse, ledger: Ledger) -> Ledger:
    if not ledger.is_writing:
        return ledger
    for table, batch_column in zip(LOG_TABLES, (BATCH, BATCH, REMOVED_IN), strict=True):
        # Only a first batch is written to `events` before it counts.
        if warehouse.owns(table) and (table != "events" or not ledger.batch):
            warehouse.delete(table, f"{batch_column} > {ledger.batch}")
    settled = ledger.model_copy(update={"is_writing": False})
    write_ledger(warehouse, settled)
    return settled


def settle_ledger(warehouse: Warehouse, force: bool) -> Ledger:
    """The ledger to ingest from. With `force`, one that disagrees with `events` is rebuilt rather than refused."""
    ledger = _stored_ledger(warehouse)
    if problem := _disagreement(warehouse, ledger):
        if not force:
            raise YeanayError(problem)
        ledger = _rebuilt(warehouse)
    return _undo_unfinished_batch(warehouse, ledger or Ledger())


def prepare_for_erasure(warehouse: Warehouse) -> None:
    """Erasing changes the number of events, and must not wait for a sound ledger."""
    ledger = _stored_ledger(warehouse)
    if ledger and not _disagreement(warehouse, ledger):
        settled = _undo_unfinished_batch(warehouse, ledger)
        write_ledger(warehouse, settled.model_copy(update={"rows": None, "events_version": None}))
    elif _is_disowned(warehouse):
        raise YeanayError(_disagreement(warehouse, ledger))
