"""Exactly once, night after night."""

import gzip
import shutil

import pandas as pd
import pytest
from deltalake import write_deltalake

from ingest_support import numbered_events
from support import read_table, shop_config
from yeanay import YeanayError
from yeanay.common.times import to_microseconds
from yeanay.dataset.blocks import Dataset
from yeanay.ingest.history import events_as_of
from yeanay.spark.session import log_semantics
from yeanay.store.warehouse import Warehouse

HEADER = "user,item,event,time\n"


def rows(*items):
    return "".join(f"u,{item},purchase,{ord(item[0])}\n" for item in items)


@pytest.mark.slow
def test_seven_nights_equal_one_load(spark, executors, pack, shop, site):
    log = shop.head(2100).drop(columns="stars").astype(str)
    day = [log[number * 300 : (number + 1) * 300].to_csv(index=False, header=False) for number in range(7)]
    live, latest = site.logs / "app.log", site.logs / "latest.csv"
    live.write_text(HEADER + day[1])
    assert site.night() == {"accepted": 300}
    assert site.night() == {}
    live.write_text(HEADER + day[1] + day[2] + "broken\n")  # It grew.
    assert site.night() == {"accepted": 300, "rejected": 1}
    (site.logs / "app.log.1.gz").write_bytes(gzip.compress(live.read_bytes()))  # It was rotated.
    live.write_text(HEADER + day[3])
    assert site.night() == {"accepted": 300}
    latest.write_text(HEADER + day[4])
    (site.logs / "copy of latest.csv").write_text(HEADER + day[4])
    assert site.night() == {"accepted": 300}
    (site.logs / "copy of latest.csv").unlink()
    latest.write_text(HEADER + day[5] + day[4])  # It was overwritten, with an overlap.
    assert site.night() == {"accepted": 300, "duplicates": 300}
    latest.write_text(HEADER + day[6])
    assert site.night() == {"accepted": 300}
    (site.logs / "backfill.jsonl").write_text(log[:300].to_json(orient="records", lines=True))
    assert site.night() == {"accepted": 300}
    config = shop_config(f"warehouse={site.root}")
    with log_semantics(spark, "UTC"):
        nightly = Dataset.from_events(executors, Warehouse(spark, config).read("events"), config, to_microseconds(None))
    tables = (
        data.everything.to_frame().toPandas().sort_values(["user_id", "item_id"], ignore_index=True)
        for data in (nightly, pack(log, config))
    )
    pd.testing.assert_frame_equal(*tables)
    assert len(read_table(site.root, "rejects")) == 1


@pytest.mark.slow
def test_a_half_written_line_a_correction_and_a_changed_filter(site):
    (site.logs / "log.csv").write_text(HEADER + rows("a", "b")[:-2])
    site.night()
    (site.logs / "log.csv").write_text(HEADER + rows("a", "b", "c"))
    site.night()
    assert sorted(read_table(site.root, "events")["time"]) == ["97", "98", "99"]
    (site.logs / "log.csv").write_text(HEADER + rows("a", "x", "c"))
    with pytest.raises(YeanayError, match=r"would remove 1 stored events \(1 from .*log\.csv\).*without --reload"):
        site.night(reload=True)
    assert site.items() == ["a", "b", "c"]
    assert site.night("input.where=item != 'x'", reload=True, force=True) == {
        "duplicates": 2,
        "filtered": 1,
        "removed": 1,
    }
    (site.logs / "log.csv").write_text(HEADER + rows("a", "x", "c", "d"))
    assert site.night() == {"accepted": 2, "duplicates": 2}
    assert site.items() == ["a", "c", "d", "x"]
    assert sorted(row.item for row in events_as_of(site.warehouse, 2).collect()) == ["a", "b", "c"]


def test_an_event_id_removes_redeliveries(site):
    (site.logs / "1.csv").write_text("id," + HEADER + "1,u,a,view,1\n1,u,a,view,2\n,u,b,view,1\n,u,b,view,1\n")
    assert site.night("input.columns.event_id=id") == {"accepted": 3, "duplicates": 1}
    (site.logs / "2.csv").write_text("id,shop," + HEADER + "2,s,u,c,view,3\n1,s,u,a,view,4\n")
    assert site.night("input.columns.event_id=id") == {"accepted": 1, "duplicates": 1}


def test_too_many_rejects_consume_nothing(site):
    (site.logs / "log.csv").write_text(HEADER + rows("a") + "u,i,view,yesterday\n" * 200)
    with pytest.raises(YeanayError, match="of the new rows were rejected, most for 'unreadable time"):
        site.night()
    assert site.items() == []
    assert site.night(force=True) == {"accepted": 1, "rejected": 200}
    assert len(read_table(site.root, "rejects")) == 200


def test_another_log_is_not_mixed_in(site):
    (site.logs / "log.csv").write_text(HEADER + rows("a"))
    (site.root / "other.csv").write_text(rows("b"))
    site.night()
    with pytest.raises(YeanayError, match="give it a warehouse of its own"):
        site.night(f"input.path={site.root}/other.csv", "input.names=[user, item, event, time]")
    with pytest.raises(YeanayError, match="matches no file"):
        site.night(f"input.path={site.root}/typo")


def test_a_later_night_of_json_may_lack_a_field_or_be_all_broken(site):
    line = '{"user": "u", "item": "a", "event": "view", "time": 1}\n'
    for text, expected in (
        (line, "accepted"),
        (line.replace('"event": "view", ', ""), "accepted"),
        ("{cut\n", "rejected"),
    ):
        with (site.logs / "log.jsonl").open("a") as file:
            file.write(text)
        assert site.night() == {expected: 1}


def test_the_events_of_another_warehouse_survive_every_attempt(site):
    (site.logs / "log.csv").write_text(HEADER + rows("a"))
    write_deltalake(site.root / "events", pd.DataFrame({"item": ["theirs"], "_batch": [1]}))
    for _ in range(2):
        with pytest.raises(YeanayError, match="was not made from"):
            site.night()
    assert site.items() == ["theirs"]


def test_a_file_reads_the_same_as_a_stream_and_line_by_line(site):
    odd = "#u\ta\tview\t1\n \n\n\t\t\t\nshort\tline\n" + "x\t" * 30_000 + "x\nu\tb\tview\t2"
    (site.logs / "plain.tsv").write_text(HEADER.replace(",", "\t") + odd)
    (site.logs / "quoted.tsv").write_text(HEADER.replace(",", "\t") + 'u\t"c"\tview\t3\n' + odd.replace("u\t", "v\t"))
    assert site.night() == {"accepted": 5, "rejected": 4}
    assert site.items() == list("aabbc")
    assert read_table(site.root, "rejects")["record"].value_counts().tolist() == [2, 2]


def test_snapshots_in_any_format_and_order_double_nothing(site):
    def snapshot(size):
        return numbered_events(size).sample(frac=1, random_state=size)

    snapshot(10).to_parquet(site.logs / "1.parquet")
    snapshot(40).assign(coupon=5).to_csv(site.logs / "2.csv")
    assert site.night() == {"accepted": 40, "duplicates": 10}
    later = pd.concat([snapshot(200), numbered_events(1)]).assign(coupon=[{"code": 1}] * 201)
    later.assign(time=pd.to_datetime(later["time"], unit="s")).to_parquet(site.logs / "3.parquet")
    assert site.night() == {"accepted": 161, "duplicates": 40}
    numbered_events(210, 199).to_json(site.logs / "ordinary.json", orient="records", lines=True)
    assert site.night() == {"accepted": 11}  # One row that is merely alike is kept.
    assert site.items() == sorted([*numbered_events(210)["item"], "i0", "i199"])


def test_without_times_a_days_folder_makes_events_new(site):
    for day in (1, 2):
        (site.logs / f"dt={day}").mkdir()
        numbered_events(5).drop(columns="time").to_parquet(site.logs / f"dt={day}/part.parquet")
        assert site.night("input.columns.time=null") == {"accepted": 5}
    numbered_events(7).drop(columns="time").to_parquet(site.logs / "dt=2/part.parquet")
    assert site.night("input.columns.time=null") == {"accepted": 2, "duplicates": 5}


def test_stored_columns_widen(site):
    numbered_events(2).assign(user=[7, 8], coupon=None).to_parquet(site.logs / "1.parquet")
    site.night()
    numbered_events(4, 2).assign(user=["7", "a9"], coupon=pd.Timestamp("2024-01-01")).to_parquet(
        site.logs / "2.parquet"
    )
    assert site.night() == {"accepted": 2}
    assert sorted(read_table(site.root, "events")["user"]) == ["7", "7", "8", "a9"]


def test_a_file_of_which_spark_misses_rows_stops_the_run(site):
    (site.logs / "log.csv").write_text(HEADER + 'u,"a,view,1\n' + rows("b", "c"))
    with pytest.raises(YeanayError, match=r"log\.csv holds 3 records, but Spark read 1 rows"):
        site.night("input.options.multiLine=true")
    assert site.items() == []


def test_a_ledger_that_disagrees_with_the_tables_is_refused(site):
    ledger = site.root / "state/ingest.json"
    (site.logs / "1.csv").write_text(HEADER + rows("a"))
    site.night()
    stale = ledger.read_text()
    (site.logs / "1.csv").unlink()
    (site.logs / "2.csv").write_text(HEADER + rows("b"))
    site.night()
    ledger.write_text(stale)
    with pytest.raises(YeanayError, match=r"ends at batch 1 with 1 events, but .* holds 2 events up to batch 2"):
        site.night()
    shutil.rmtree(site.root / "state")
    with pytest.raises(YeanayError, match="state with the ledger and the erased users is lost"):
        site.night()
    (site.logs / "3.csv").write_text(HEADER + rows("c"))
    assert site.night(force=True) == {"accepted": 1, "duplicates": 1}
    assert site.items() == ["a", "b", "c"]
    (site.root / "events").rename(site.root / "elsewhere")
    with pytest.raises(YeanayError, match="is not there: restore it, or register it in the catalog again"):
        site.night()
