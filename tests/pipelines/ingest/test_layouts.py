"""What a file is, told without Spark."""

import gzip
import io
import zipfile

import pandas as pd
import pytest

from ingest_support import numbered_events
from support import shop_config
from yeanay import YeanayError
from yeanay.config.sources import Input
from yeanay.ingest.layouts import read_head
from yeanay.ingest.listing import list_files
from yeanay.ingest.preflight import check_first_file
from yeanay_udfs.data.compression import open_text


def archive(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as files:
        for name in names:
            files.writestr(name, "user,item\nu,i\n")
    return content.getvalue()


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_what_pandas_compresses_is_read(tmp_path, suffix):
    numbered_events(3).to_csv(tmp_path / f"log.csv.{suffix}")
    assert open_text(f"{tmp_path}/log.csv.{suffix}", "utf-8").read() == numbered_events(3).to_csv()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.xlsx", archive("[Content_Types].xml"), "is a spreadsheet"),
        ("log.zip", archive("a.csv", "b.csv"), "a zip archive of 2 files, so unzip it first"),
        ("log.csv", gzip.compress(b"user,item\n"), "is compressed with gzip"),
        ("000000_0", pd.DataFrame({"user": [1]}).to_parquet(), "is Parquet"),
        ("log.orc", b"ORC\x11\0", "is ORC"),
        ("log.csv.gz", gzip.compress(b"user,item\nu,i\n")[:-12], "Cannot read"),
        ("log.csv.snappy", b"user,item\nu,i\n", "is not snappy as Spark writes it"),
        ("log.csv", b"user,item,User\nu,i,u\n", "has two columns named user"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_read_is_named_for_what_it_is(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(YeanayError, match=message) as error:
        read_head(f"{tmp_path}/{name}", shop_config().input, len(content))
    assert name in str(error.value)


def test_options_choose_files_and_a_nested_delta_table_is_refused(tmp_path):
    for name in ("a.csv", "b.json", "_day=1/c.csv", "_temporary/d.csv", "~$a.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x")

    def listed(*overrides):
        source = shop_config(f"input.path={tmp_path}", *overrides).input
        return [uri.removeprefix(f"{tmp_path}/") for uri in list_files(source)]

    assert listed("input.options.pathGlobFilter=*.csv") == ["_day=1/c.csv", "a.csv"]
    assert listed("input.options.modifiedBefore='2020-01-01T00:00:00'") == []
    (tmp_path / "table/_delta_log").mkdir(parents=True)
    with pytest.raises(YeanayError, match="table is a Delta table"):
        listed()


def test_a_wrong_column_is_found_without_spark(tmp_path):
    (tmp_path / "day=1").mkdir()
    (tmp_path / "day=1/log.csv").write_text("User Id,sku\n1,2\n")
    check_first_file(Input(path=str(tmp_path), columns={"user": "user id", "item": "sku", "time": "day"}))
    with pytest.raises(YeanayError, match="item is 'skus', which is not a column; did you mean 'sku'"):
        check_first_file(Input(path=str(tmp_path), columns={"user": "user id", "item": "skus"}))
