"""A table is the truth for the period that it covers."""

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

from ingest_support import START, numbered_events
from support import read_table
from yeanay import YeanayError


@pytest.mark.slow
def test_appends_and_compactions_are_read_alone_and_every_change_counts(site, spark):
    table = f"delta.`{site.logs}`"
    writer = spark.createDataFrame(numbered_events(100)).coalesce(1).write.format("delta")
    writer.option("delta.enableDeletionVectors", "true").save(str(site.logs))
    assert site.night() == {"accepted": 100}
    spark.sql(f"INSERT INTO {table} VALUES ('u0', 'i0', 'purchase', {START})")
    spark.sql(f"OPTIMIZE {table}")
    spark.sql(f"INSERT INTO {table} VALUES ('u0', 'new', 'purchase', {START + 60})")
    assert site.night() == {"accepted": 2}
    assert site.night() == {}
    spark.sql(f"DELETE FROM {table} WHERE item = 'i50'")
    spark.sql(f"UPDATE {table} SET event = 'refund' WHERE item = 'i7'")
    assert site.night() == {"accepted": 1, "duplicates": 100, "removed": 2}
    stored = read_table(site.root, "events")
    assert sorted(stored["item"]) == sorted(row.item for row in spark.table(table).collect())
    assert stored["item"][stored["event"] == "refund"].tolist() == ["i7"]
    assert stored["_batch"].value_counts().to_dict() == {1: 98, 2: 2, 3: 1}


@pytest.mark.slow
def test_a_rolling_table_keeps_the_past_despite_stray_times(site):
    write_deltalake(site.logs, numbered_events(100))
    site.night()
    strays = numbered_events(2).assign(item=["placeholder", "late"], time=[0, START + 30])
    write_deltalake(site.logs, pd.concat([strays, numbered_events(150, 50)], ignore_index=True), mode="overwrite")
    assert site.night() == {"accepted": 52, "duplicates": 50}
    with pytest.raises(YeanayError, match=r"would remove 50 stored events.*twentieth of all 152.*--force"):
        site.night("input.history=mirror")
    write_deltalake(site.logs, numbered_events(150, 50).assign(event="refund"), mode="overwrite")
    assert site.night("input.history=keep") == {"accepted": 100}


def test_a_corrected_event_replaces_the_stored_one_of_its_id(site):
    write_deltalake(site.logs, numbered_events(100).assign(id=range(100)))
    site.night("input.columns.event_id=id")
    DeltaTable(site.logs).update({"time": str(START + 9000)}, predicate="id = 0")
    write_deltalake(site.logs, numbered_events(1).assign(id=5), mode="append")  # A redelivery.
    assert site.night("input.columns.event_id=id") == {"accepted": 1, "duplicates": 100, "removed": 1}
    times = read_table(site.root, "events").set_index("id")["time"]
    assert (len(times), times[0], times[5]) == (100, START + 9000, START + 300)
