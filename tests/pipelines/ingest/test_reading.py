"""From files to interpreted rows, without the cost of writing tables."""

import gzip
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import shop_config
from yeanay import YeanayError
from yeanay.ingest.checks import naming_the_cause
from yeanay.ingest.labels import IS_KEPT, PROBLEM, RAW
from yeanay.ingest.ledger import Ledger
from yeanay.ingest.schemas import common_schema
from yeanay.ingest.sorting import interpret_frames
from yeanay.ingest.sources import open_source
from yeanay.spark.session import log_semantics

HEADER = "user,item,event,time\n"
NOON = int(datetime(2024, 3, 1, 12, tzinfo=UTC).timestamp())
CLEAN = [("007", "a b", 0, NOON * 10**6), ("7", "é,x", 1, NOON * 10**6)]


@pytest.fixture
def read(spark, executors, tmp_path):
    def interpreted(files, *overrides):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        config = shop_config(f"input.path={tmp_path}", *overrides)
        with log_semantics(spark, config.input.timezone):
            reading = open_source(executors, config.input, "input", Ledger())
            with naming_the_cause(reading, config):
                schema = common_schema([frame.rows for frame in reading.frames])
                rows = interpret_frames(reading.frames, schema, config).collect()
        assert sum(count.fewest for count in reading.row_counts.values()) <= len(rows)
        assert sum(count.most for count in reading.row_counts.values()) >= len(rows)
        return [row for row in rows if row[RAW]["_malformed"] != ""]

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
    "a json array": {
        "log.json": f'[\n{{"user": " 007", "item": "a b", "event": "purchase", "time": {NOON}}},\n'
        f'{{"user": 7.0, "item": "é,x", "event": "refund",\n"time": {NOON}}}\n]'
    },
    "unused columns of odd names": {
        "log.csv": f",_user,_time,_source,_batch,note,Note,a.b,{HEADER}"
        + "".join(f"0,x,5,x,x,x,x,x,{line}\n" for line in BODY.splitlines())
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
        "2024/03/01 21:00",
    ]
    rows = read({"log.csv": HEADER + "".join(f"u,i,view,{time}\n" for time in times)}, "input.timezone=Asia/Tokyo")
    assert {row.time for row in rows} == {NOON * 10**6}


def test_a_placeholder_at_the_edge_of_the_calendar_is_read(site):
    times = pa.array([datetime.min, datetime(2024, 3, 1), datetime.max], pa.timestamp("us", "UTC"))
    log = pa.table({"user": ["u"] * 3, "item": ["i"] * 3, "event": ["view"] * 3, "time": times})
    pq.write_table(log, site.logs / "log.parquet")
    assert site.night() == {"accepted": 3}


def test_day_and_month_are_never_guessed(read):
    log = {"log.csv": HEADER + "u,i,view,01/03/2024 12:00\n"}
    assert "input.time_format" in read(log)[0][PROBLEM]
    assert read(log, "input.time_format=dd/MM/yyyy HH:mm")[0].time == NOON * 10**6
    with pytest.raises(YeanayError, match=r"set input\.time_format, such as yyyyMMdd\."):
        read({"log.csv": HEADER + "u,i,view,0\n" + "u,i,view,20240301\n" * 2})
    with pytest.raises(YeanayError, match="look like a spreadsheet's days"):
        read({"log.csv": HEADER + "u,i,view,45352.5\n"})


def test_json_that_is_neither_lines_nor_an_array_is_named(read):
    with pytest.raises(YeanayError, match="is not JSON lines"):
        read({"log.json": '{\n"user": "u"\n}\n'})
    with pytest.raises(YeanayError, match=r"log\.json: it is neither JSON lines nor one whole JSON document"):
        read({"log.json": '[\n{"user": "u"},\n'})


def test_text_is_a_number_only_where_the_sql_uses_it_as_one(read):
    rules = (
        "labels=[{when: \"invoice LIKE 'C%'\", label: negative}, {when: 'played > length', label: positive},"
        " {when: '`Star Rating` > 3', label: positive}, {when: '`Star Rating` BETWEEN 1 AND 2', label: negative}]"
    )
    rows = ["C9,1,2,5", "10,10,9,1", "11,9,10,3.5", "12,9,10,1.5", "13,9,10,2.5"]
    text = "user,code,event,time,invoice,played,length,Star Rating\n" + "".join(f"u,007,e,1,{row}\n" for row in rows)
    found = read({"log.csv": text}, rules, "input.derive.item=upper(code)", "input.where=code > 0")
    assert meaning(found) == [("u", "007", rule, 10**6) for rule in range(5)]


def test_a_decimal_comma_is_read_unless_it_may_set_off_thousands(read):
    text = "user;item;event;time;stars\n" + "".join(f"u;i;e;1;{stars}\n" for stars in ("3,5", "0,125", "2", "1,250"))
    rows = read({"log.csv": text}, "input.columns.rating=stars", "labels=[{when: stars > 3, label: positive}]")
    assert [(row.rating, row.rule) for row in rows[:3]] == [(3.5, 0), (0.125, 1), (2, 1)]
    assert rows[3][PROBLEM] == "stars is not a number"


def test_each_bad_row_gets_its_reason(read):
    reasons = {
        "u,i,view,1,3,4": None,
        ",i,view,1,3,4": "empty user id",
        "u, ,view,1,3,4": "empty item id",
        "u,i,view,,3,4": "empty time",
        "u,i,view,1,3": "malformed record",
        "u,i,view,1,3,4,5": "malformed record",
        "u,i,view,1,three,4": "played is not a number",
        "u,i,view,1,inf,4": "played is not a number",
        "u,i,view,1,NaN,4": "confidence is not a finite number",
        "NULL,i,view,1,3,4": "empty user id",
        "u,\\N,view,1,3,4": "empty item id",
        "u,i,view,NA,3,4": "empty time",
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
        ("input.where=item RLIKE '('", "input.where, \"item RLIKE '('\", is not valid SQL"),
        ("labels.0.when=max(time) > 0", 'labels.0.when, "max(time) > 0", is not valid SQL'),
        ("input.derive.time=array(1)", "input.columns.time is of type array"),
        ("input.time_format=YYYY-ww", "input.time_format 'YYYY-ww' is not a Spark datetime pattern"),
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


def test_a_missing_word_is_text_where_no_value_is_needed(read):
    text = "user,item,event,time,country,returned,stars\nNA,i,view,1,NA,\\N,NULL\nu,i,view,1,NA,yes,4\n"
    rules = "labels=[{when: returned IS NULL, label: positive}]"
    rows = read({"log.csv": text}, rules, "input.where=country <> 'US'", "input.columns.rating=stars")
    assert [(row[IS_KEPT], row.user_id, row.rule, row.rating) for row in rows] == [
        (True, None, 0, None),
        (True, "u", 1, 4),
    ]
    assert read({}, "input.options.nullValue='-'")[0].user_id == "NA"


def test_sql_sees_the_logs_own_columns_and_what_is_derived_in_place(read):
    text = "user;item;event;time;stars;_user;_source\nu;i;e;1;3,5;robot;web\nu;i;e;1;2,5;x;app\n"
    overrides = (
        "input.derive.stars=replace(stars, ',', '.')",
        "input.columns.rating=stars",
        "labels=[{when: stars > 3, label: positive}]",
        "input.where=_user = 'robot' AND _source = 'web'",
    )
    rows = read({"log.csv": text}, *overrides)
    assert [(row[IS_KEPT], row[PROBLEM], row.rule, row.rating) for row in rows] == [
        (True, None, 0, 3.5),
        (False, None, 1, 2.5),
    ]


def test_hive_folders_are_text_columns_in_every_format_and_layout(read):
    row = pd.DataFrame({"item": ["i"], "event": "view", "time": 1})
    files = {
        "user=007/part.csv": row.to_csv(index=False),
        "user=008/part.csv": row.to_csv(index=False),
        "user=a%3Ab/deeper/part.json": row.to_json(orient="records", lines=True),
        "shop=1/user=01/part.parquet": row.to_parquet(),
        "user=__HIVE_DEFAULT_PARTITION__/part.parquet": row.to_parquet(),
        "beside.parquet": row.assign(user="own").to_parquet(),
    }
    assert {row.user_id for row in read(files)} == {"007", "008", "a:b", "01", None, "own"}
    assert {row.user_id for row in read({}, "input.options.pathGlobFilter=*.{json,csv}")} == {"007", "008", "a:b"}
    with pytest.raises(YeanayError, match=r"In .*lacking\.parquet, input\.columns\.user is 'user', which is not"):
        read({"lacking.parquet": row.to_parquet()})


def test_what_spark_writes_in_each_compression(read, spark, tmp_path):
    items = ['12" pizza', 'frame, 5" by 7", oak', "back\\slash", 'two\nlines "quoted"']
    log = pd.DataFrame({"user": "u", "item": [*items, "x" * 300_000], "event": "view", "time": 1})
    codecs = ("none", "snappy", "deflate", "lz4")
    for codec in codecs:
        rows = spark.createDataFrame(log.assign(user=codec)).coalesce(1)
        rows.write.csv(str(tmp_path / codec), header=True, compression=codec)
    assert [row[:2] for row in meaning(read({}))] == sorted((codec, item) for codec in codecs for item in log["item"])


def test_parquet_whose_schema_drifts(read):
    noon = pd.to_datetime([NOON], unit="s").as_unit("ns")
    row = pd.DataFrame({"user": [2**60], "item": "i", "event": "refund", "time": noon, "stars": 5, "coupon": 5})
    files = {
        "1.parquet": row.assign(clock=noon.time),
        "2.parquet": row.assign(user=7.0, stars=None, coupon="SPRING", item=" i "),
        "3.parquet": row.assign(user=8, stars=2.5, coupon=[{"odd name": noon[0]}], event=float("nan")),
    }
    rows = read({name: log.to_parquet() for name, log in files.items()}, "input.columns.rating=stars")
    assert meaning(rows) == [(7, "i", 1, NOON * 10**6), (8, "i", 3, NOON * 10**6), (2**60, "i", 1, NOON * 10**6)]
    assert {row.rating for row in rows} == {5, None, 2.5}


def test_damaged_parquet_is_named(read):
    content = pd.DataFrame({"user": range(999), "item": "i", "event": "view", "time": 1}).to_parquet()
    for damaged in (content[:-20], content[:4] + bytes(60) + content[64:]):
        with pytest.raises(YeanayError, match=r"Cannot read .*log\.parquet: "):
            read({"log.parquet": damaged})
