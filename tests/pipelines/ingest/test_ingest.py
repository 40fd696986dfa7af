"""Exactly once, night after night."""

import gzip
from types import SimpleNamespace

import pandas as pd
import pytest
from deltalake import write_deltalake

from support import read_table, shop_config
from yeanay import YeanayError
from yeanay.common.times import to_microseconds
from yeanay.dataset.blocks import Dataset
from yeanay.ingest.apply import ingest
from yeanay.spark.session import log_semantics
from yeanay.store.warehouse import Warehouse

HEADER = "user,item,event,time\n"


@pytest.fixture
def site(spark, executors, tmp_path):
    logs = tmp_path / "logs"
    logs.mkdir()

    def night(*overrides, **flags):
        config = shop_config(f"input.path={logs}", f"warehouse={tmp_path}", *overrides)
        with log_semantics(spark, "UTC"):
            counts = ingest(Warehouse(spark, config), executors, config, **flags)
        assert counts.read == sum(counts.outcomes.values())
        return {name: count for name, count in counts.outcomes.items() if count}

    return SimpleNamespace(
        logs=logs, night=night, root=tmp_path, items=lambda: sorted(read_table(tmp_path, "events")["item"])
    )


def rows(*items):
    return "".join(f"u,{item},purchase,{ord(item[0])}\n" for item in items)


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


def test_a_half_written_line_a_correction_and_a_changed_filter(site):
    (site.logs / "log.csv").write_text(HEADER + rows("a", "b")[:-2])
    site.night()
    (site.logs / "log.csv").write_text(HEADER + rows("a", "b", "c"))
    site.night()
    assert sorted(read_table(site.root, "events")["time"]) == ["97", "98", "99"]
    (site.logs / "log.csv").write_text(HEADER + rows("a", "x", "c"))
    assert site.night("input.where=item != 'c'", reload=True) == {"accepted": 2, "filtered": 1}
    assert site.items() == ["a", "x"]
    site.night()
    assert site.items() == ["a", "c", "x"]


def test_an_event_id_removes_redeliveries(site):
    (site.logs / "1.csv").write_text("id," + HEADER + "1,u,a,view,1\n1,u,a,view,2\n,u,b,view,1\n,u,b,view,1\n")
    assert site.night("input.columns.event_id=id") == {"accepted": 3, "duplicates": 1}
    (site.logs / "2.csv").write_text("id,shop," + HEADER + "2,s,u,c,view,3\n1,s,u,a,view,4\n")
    assert site.night("input.columns.event_id=id") == {"accepted": 1, "duplicates": 1}


def test_a_table_that_is_appended_to_and_then_rewritten(site):
    def write(items, mode):
        write_deltalake(
            site.logs, pd.DataFrame({"user": "u", "item": list(items), "event": "view", "time": 1}), mode=mode
        )

    write("aab", "append")
    assert site.night() == {"accepted": 3}
    write("a", "append")
    assert site.night() == {"accepted": 1}
    assert site.night() == {}
    write("aaac", "overwrite")
    assert site.night() == {"accepted": 1, "duplicates": 3}


def test_too_many_rejects_consume_nothing(site):
    (site.logs / "log.csv").write_text(HEADER + rows("a") + "u,i,view,yesterday\n" * 200)
    with pytest.raises(YeanayError, match="of the new rows were rejected, most for 'unreadable time"):
        site.night()
    assert site.items() == []
    assert site.night(force=True) == {"accepted": 1, "rejected": 200}
    assert len(read_table(site.root, "rejects")) == 200


def test_ids_that_a_spreadsheet_changed_in_some_files(pack):
    log = pd.DataFrame({"user": ["17850", "17850.0"], "item": ["a", "b"], "event": "purchase", "time": 1})
    with pytest.raises(YeanayError, match=r"set input\.float_ids to strip"):
        pack(log, shop_config())
    assert pack(log, shop_config("input.float_ids=strip")).everything.user_count == 1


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
    (site.logs / "quoted.tsv").write_text(HEADER.replace(",", "\t") + 'u\t"c"\tview\t3\n' + odd)
    assert site.night() == {"accepted": 5, "rejected": 4}
    assert site.items() == list("aabbc")
    assert read_table(site.root, "rejects")["record"].value_counts().tolist() == [2, 2]
