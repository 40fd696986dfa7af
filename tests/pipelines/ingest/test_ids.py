"""One rule makes an id, in Python and in SQL, and erasure finds it under every spelling."""

import itertools

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from yeanay import YeanayError
from yeanay.config.sources import Available
from yeanay.ingest.erased import is_erased, names_erased_user
from yeanay.ingest.ids import with_ids
from yeanay.ingest.sources import read_lookup
from yeanay.spark.session import log_semantics
from yeanay.store.erasure import Erased
from yeanay_udfs.data.ids import MISSING_WORDS, IdRule


def ids_in_spark(spark, values, rule):
    rows = spark.createDataFrame(pd.DataFrame({"id": values}))
    with log_semantics(spark, "UTC"):
        return [row[0] for row in with_ids(rows, {"id": "the.key"}, rule).select(F.col("id").cast("string")).collect()]


@pytest.mark.parametrize("rule", [IdRule(), IdRule(("-",), strips_floats=False)])
def test_sql_and_python_make_the_same_ids_of_text(spark, rule):
    pieces = ["", " ", "\t", "\u00a0", "\n", "0", "7", "-", ".", ".0", "1.785", "E7", "E16", "é", "NA", "\x01"]
    texts = [*MISSING_WORDS, *map("".join, itertools.product(pieces, repeat=3))]
    assert ids_in_spark(spark, texts, rule) == [rule.make_id(text) for text in texts]


def test_floats_are_whole_numbers_unless_they_have_lost_digits(spark):
    assert ids_in_spark(spark, [17850.0, 1.785e12, np.nan], IdRule()) == ["17850", "1785000000000", None]
    assert ids_in_spark(spark, [1.5, 2.0], IdRule()) == ["1.5", "2"]
    for too_large in (np.float64([2**53]), np.float32([2**24])):
        with pytest.raises(YeanayError, match=r"the\.key holds floats as large as"):
            ids_in_spark(spark, too_large, IdRule())


def test_a_side_table_has_the_logs_ids(executors, tmp_path):
    (tmp_path / "1.csv").write_text('item_id\n7.0\n" a "\n007\n')
    listed = read_lookup(executors, Available(path=str(tmp_path)), "available", IdRule())
    assert [row.item for row in listed.collect()] == ["7", "a", "007"]


def test_an_erased_user_is_found_in_any_spelling_and_in_a_broken_record(spark):
    erased = Erased(salt="s")
    erased.add(["guest 42", "7", "Doe, Jane", "auth|9", "{é}", '5" tall'])
    records = {
        "guest 42,i,1,too,many": True,
        "i;7.0;1": True,
        'i,"Doe, Jane",1,2': True,
        "i,auth|9": True,
        '{"user": "{\\u00e9}", "item": ': True,
        'i,"5"" tall",': True,
        "guest 421,i,17,7.5": False,
    }
    rows = spark.createDataFrame(pd.DataFrame({"record": list(records)}))
    found = rows.select(names_erased_user(erased, F.lit(None).cast("string"), F.col("record"), IdRule()))
    assert [row[0] for row in found.collect()] == list(records.values())


def test_users_erased_under_an_old_spelling_stay_erased(spark):
    erased = Erased(salt="s", has_old_spellings=True)
    erased.add(["7.0", "1.785E7", "u1  "])
    users = {"7": True, "7.0": True, "17850000": True, "u1  ": True, "007": False, "u2": False}
    found = spark.createDataFrame(pd.DataFrame({"user": list(users)})).select(
        is_erased(erased, F.col("user"), IdRule())
    )
    assert [row[0] for row in found.collect()] == list(users.values())
