"""Finds the new rows that `events` already has."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from yeanay.common.columns import SOURCE, own_columns
from yeanay.ingest.labels import RAW, is_usable

IS_DUPLICATE = "_is_duplicate"
_KEY = "_key"


def _row_digest(log: DataFrame) -> Column:
    """JSON leaves out nulls, so a column that only some files have makes no difference."""
    names = sorted(own_columns(log.select(f"{RAW}.*")), key=str.lower)
    return F.md5(F.to_json(F.struct(*(F.col(RAW)[name].cast("string").alias(name.lower()) for name in names))))


def _numbered(new: DataFrame, stored: DataFrame | None, key: Column, stored_key: Column) -> DataFrame:
    """Each row's `_place` among the new rows of its key, and how many rows of that key are `_stored`."""
    # Rows without a key are spread by their content, or they would all meet in one task.
    new = new.withColumn(_KEY, F.when(is_usable(), key))
    same_key = Window.partitionBy(F.coalesce(_KEY, _row_digest(new))).orderBy(_row_digest(new), F.col(RAW)[SOURCE])
    new = new.withColumn("_place", F.when(F.col(_KEY).isNotNull(), F.row_number().over(same_key)))
    if stored is None:
        return new.withColumn("_stored", F.lit(0))
    counts = stored.groupBy(stored_key.alias(_KEY)).agg(F.count(F.lit(1)).alias("_stored"))
    return new.join(counts, _KEY, "left").fillna({"_stored": 0})


def _marked(numbered: DataFrame, is_duplicate: Column) -> DataFrame:
    before = F.col(IS_DUPLICATE) if IS_DUPLICATE in numbered.columns else F.lit(False)
    return numbered.withColumn(IS_DUPLICATE, before | F.coalesce(is_duplicate, F.lit(False))).drop(
        _KEY, "_place", "_stored"
    )


def mark_duplicates(new: DataFrame, stored: DataFrame | None, may_repeat: bool) -> DataFrame:
    """Both are interpreted logs. Rows that are merely alike stay, unless the input was rewritten."""
    new = new.withColumn(IS_DUPLICATE, F.lit(False))
    if may_repeat and stored is not None:
        # As multisets: a row that is stored twice and now comes three times adds one.
        repeats = _marked(
            _numbered(new, stored, _row_digest(new), _row_digest(stored)), F.col("_place") <= F.col("_stored")
        )
        # Without times the same row can be a new event, so only an export that repeats most of the log is taken as one.
        if "time" in new.columns or 2 * repeats.where(IS_DUPLICATE).count() > stored.count():
            new = repeats
    if "event_id" in new.columns:
        numbered = _numbered(new, stored, F.col("event_id"), F.col("event_id"))
        new = _marked(numbered, (F.col("_place") > 1) | (F.col("_stored") > 0))
    return new
