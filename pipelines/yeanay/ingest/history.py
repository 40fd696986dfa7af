"""The stored events as they were after any batch. A row that a later batch removed waits in `removed_events`."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.columns import BATCH, REMOVED_IN
from yeanay.ingest.schemas import union
from yeanay.ingest.state import read_ledger
from yeanay.store.warehouse import Warehouse


def events_as_of(warehouse: Warehouse, batch: int) -> DataFrame:
    """Exactly the rows that `events` held once this batch was ingested, less those of users erased since."""
    events = warehouse.read("events")
    latest = read_ledger(warehouse).batch
    if batch >= latest:
        return events
    was_ingested = F.col(BATCH) <= batch
    if not warehouse.owns("removed_events"):
        return events.where(was_ingested)
    removed = warehouse.read("removed_events").where(was_ingested & F.col(REMOVED_IN).between(batch + 1, latest))
    return union([events.where(was_ingested), removed.drop(REMOVED_IN)])


def prune_removed_events(warehouse: Warehouse, oldest_batch_needed: int) -> None:
    """Delete the removed rows that no night from this batch on has seen."""
    if warehouse.owns("removed_events"):
        warehouse.delete("removed_events", f"{REMOVED_IN} <= {oldest_batch_needed}")
