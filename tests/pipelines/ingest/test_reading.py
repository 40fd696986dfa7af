"""From files to interpreted rows, without the cost of writing tables."""

import gzip
from datetime import UTC, datetime

import pandas as pd
import pytest

from support import shop_config
from yeanay import YeanayError
from yeanay.ingest.apply import interpret_new
from yeanay.ingest.labels import IS_KEPT, PROBLEM
from yeanay.ingest.sources import read_new
from yeanay.spark.session import log_semantics

HEADER = "user,item,event,time\n"
NOON = int(datetime(2024, 3, 1, 12, tzinfo=UTC).timestamp())
CLEAN = [("007", "a b", 0, NOON * 10**6), ("7", "é,x", 1, NOON * 10**6)]


@pytest.fixture
def read(spark, executors, tmp_path):
    def interpreted(files, *overrides):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        config = shop_config(f"input.path={tmp_path}", *overrides)
        with log_semantics(spark, config.input.timezone):
            return interpret_new(read_new(executors, config.input), config).collect()

    return interpreted


def meaning(rows):
    assert [row[PROBLEM] for row in rows] == [None] * len(rows)
    return sorted((row.user_id, row.item_id, row.rule, row.time) for row in rows)


BODY = f'007,a b,purchase,{NOON}\n7,"é,x",refund,{NOON}\n'
FORMS = {
    "csv": {"log.csv": HEADER + BODY},
    "gzip, odd name": {"log [1].csv.gz": gzip.compress((HEADER + BODY).encode()), "_SUCCESS": "x", "empty.csv": ""},
    "windows": {"log.csv": "\ufeff" + (" User ,ITEM,event,time\n" + BODY + "\n").replace("\n", "\r\n")},
    "semicolons": {"log.csv": f"user;item;event;time\n007;a b; PURCHASE ;{NOON}\n7;é,x;Refund;{NOON}\n"},
    "tsv": {"log.tsv": f"user\titem\tevent\ttime\n007\ta b\tpurchase\t{NOON}\n7\té,x\trefund\t{NOON}\n"},
    "columns in another order": {
        "a.csv": f"{HEADER}007,a b,purchase,{NOON}\n",
        "b/b.csv": f'time,item,user,note,event\n{NOON},"é,x",7,"two\nlines ""quoted""",refund\n',
    },
    "json lines": {
        "log.jsonl": f'{{"user": "007", "item": "a b", "event": "purchase", "time": {NOON}}}\n'
        '{"user": 7, "item": "é,x", "event": "refund", "time": "2024-03-01T13:00:00+01:00"}\n'
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_one(read, form):
    assert meaning(read(FORMS[form])) == CLEAN


def test_a_file_without_a_header(read):
    text = f"007::a b::purchase::{NOON}\n7::é,x::refund::{NOON}\n"
    assert meaning(read({"log.dat": text}, "input.names=[user, item, event, time]")) == CLEAN
    assert read({"log.dat": "u::a|b|c|d::view::1\n"}, "input.names=[user, item, event, time]")[0].item_id == "a|b|c|d"


def test_parquet_keeps_its_types(read):
    log = pd.DataFrame(
        {
            "user": [2**63 - 1],
            "item": ["a"],
            "event": ["refund"],
            "time": pd.to_datetime([NOON], unit="s", utc=True).as_unit("us"),
        }
    )
    assert meaning(read({"log.parquet": log.to_parquet()})) == [(2**63 - 1, "a", 1, NOON * 10**6)]


def test_times_in_every_unit_and_zone(read):
    times = [
        NOON,
        NOON * 10**3,
        NOON * 10**6,
        "2024-03-01T12:00:00Z",
        "2024-03-01 07:00:00-05:00",
        "2024-03-01 21:00:00",
    ]
    rows = read({"log.csv": HEADER + "".join(f"u,i,view,{time}\n" for time in times)}, "input.timezone=Asia/Tokyo")
    assert {row.time for row in rows} == {NOON * 10**6}


def test_day_and_month_are_never_guessed(read):
    log = {"log.csv": HEADER + "u,i,view,01/03/2024 12:00\n"}
    assert "input.time_format" in read(log)[0][PROBLEM]
    assert read(log, "input.time_format=dd/MM/yyyy HH:mm")[0].time == NOON * 10**6
    with pytest.raises(YeanayError, match=r"set input\.time_format, such as yyyyMMdd\."):
        read({"log.csv": HEADER + "u,i,view,20240301\n"})
    with pytest.raises(YeanayError, match="look like a spreadsheet's days"):
        read({"log.csv": HEADER + "u,i,view,45352.5\n"})


def test_a_json_array_is_named(read):
    with pytest.raises(YeanayError, match="is not JSON lines"):
        read({"log.json": '[\n{\n"user": "u"\n}\n]\n'})


def test_text_is_a_number_only_where_the_sql_uses_it_as_one(read):
    rules = (
        "labels=[{when: \"invoice LIKE 'C%'\", label: negative}, {when: 'played > length', label: positive},"
        " {when: '`Star Rating` > 3', label: positive}, {when: '`Star Rating` BETWEEN 1 AND 2', label: negative}]"
    )
    rows = ["C9,1,2,5", "10,10,9,1", "11,9,10,3.5", "12,9,10,1.5", "13,9,10,2.5"]
    text = "user,code,event,time,invoice,played,length,Star Rating\n" + "".join(f"u,007,e,1,{row}\n" for row in rows)
    found = read({"log.csv": text}, rules, "input.derive.item=upper(code)", "input.where=code > 0")
    assert meaning(found) == [("u", "007", rule, 10**6) for rule in range(5)]


def test_each_bad_row_gets_its_reason(read):
    reasons = {
        "u,i,view,1,3,4": None,
        ",i,view,1,3,4": "empty user id",
        "u, ,view,1,3,4": "empty item id",
        "u,i,view,,3,4": "empty time",
        "u,i,view,1,3": "malformed record",
        "u,i,view,1,3,4,5": "malformed record",
        "u,i,view,1,three,4": "played is not a number",
        "u,i,view,1,NaN,4": "played is not a number",
        "u,i,view,1,3,0": "confidence is not a finite number",
        "u,i,view,1,-3,4": "confidence is negative",
    }
    text = "user,item,event,time,played,length\n" + "\n".join(reasons)
    rows = read({"log.csv": text}, "labels=[{label: positive, confidence: played / length}]")
    assert [row[PROBLEM] for row in rows] == list(reasons.values())
    assert rows[0].confidence == 0.75


def test_filtered_rows_are_not_rejected(read):
    rows = read({"log.csv": HEADER + ",i,view,1\nu,i,view,1\n"}, "input.where=user IS NOT NULL")
    assert [row[IS_KEPT] for row in rows] == [False, True]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("input.columns.user=usr", "input.columns.user is 'usr', which is not a column; did you mean 'user'?"),
        ("labels.0.when=stars > 3", 'labels.0.when, "stars > 3", is not valid SQL for this log'),
        ("input.where=user >", 'input.where, "user >", is not valid SQL'),
        ("input.path=/nowhere/*.csv", "input.path /nowhere/*.csv matches no file."),
    ],
)
def test_a_mistake_about_the_input_is_named(read, override, message):
    with pytest.raises(YeanayError) as error:
        read(FORMS["csv"], override)
    assert message in str(error.value)


def test_the_callers_session_gets_its_settings_back(read, spark):
    read(FORMS["csv"], "input.timezone=Asia/Tokyo")
    assert spark.conf.get("spark.sql.ansi.enabled") == "true"
    assert spark.conf.get("spark.sql.session.timeZone") != "Asia/Tokyo"
