"""Arithmetic on frames in which one `_key` may stand on several rows."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from yeanay.common.columns import column
from yeanay.ingest.view import working

KEY = working("key")
COUNT = working("count")
_PLACE = working("place")


def count_keys(rows: DataFrame) -> DataFrame:
    return rows.groupBy(KEY).agg(F.count(F.lit(1)).alias(COUNT))


def surplus(left: DataFrame, right: DataFrame) -> DataFrame:
    """For each key, how many more rows the left has than the right, unless that is none. It may be negative."""
    signed = left.select(KEY, F.lit(1).alias(COUNT)).union(right.select(KEY, F.lit(-1).alias(COUNT)))
    return signed.groupBy(KEY).agg(F.sum(COUNT).alias(COUNT)).where(F.col(COUNT) != 0)


def take(rows: DataFrame, counts: DataFrame, *order: Column) -> DataFrame:
    """Of each key, the first rows in this order, and at most as many as its count."""
    wanted = rows.join(counts.where(F.col(COUNT) > 0), KEY)
    placed = wanted.withColumn(_PLACE, F.row_number().over(Window.partitionBy(KEY).orderBy(*order, KEY)))
    return placed.where(F.col(_PLACE) <= F.col(COUNT)).select(*map(column, rows.columns))


def fingerprint(rows: DataFrame) -> Column:
    """A hash of whole rows. Spark's hash skips NULLs and takes no maps, so both are spelt out."""
    values = []
    for name, kind in rows.dtypes:
        values.append(column(name).isNull())
        values.append(F.to_json(column(name)) if "<" in kind else column(name))
    return F.xxhash64(*values)


def without(rows: DataFrame, removed: DataFrame) -> DataFrame:
    """The rows, less one for each removed row. Unlike `exceptAll`, it shuffles only those that are alike one."""
    keyed = rows.withColumn(KEY, fingerprint(rows))
    removed = removed.select(fingerprint(rows).alias(KEY))
    untouched = keyed.join(removed, KEY, "left_anti")
    touched = keyed.join(removed, KEY, "left_semi")
    return untouched.unionByName(take(touched, surplus(touched, removed))).drop(KEY)
