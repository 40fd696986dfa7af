"""The versions of Spark that yeanay runs on, and stand-ins for what Spark 3.5 lacks."""

import re

import pyarrow as pa
import pyspark
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from yeanay.common.errors import YeanayError
from yeanay_udfs.runtime import tasks

_OLDEST, _NEWEST = (3, 5), (4, 3)
# By Spark's version: the Java versions that it runs on, and the Delta releases that are built for it.
_JAVAS = {(3, 5): (8, 11, 17), (4, 0): (17, 21), (4, 1): (17, 21)}
_NEWEST_JAVAS = (17, 21, 25)
_DELTAS = {(3, 5): ((3, 2), (3, 3)), (4, 0): ((4, 0), (4, 4)), (4, 1): ((4, 1), (4, 5)), (4, 2): ((4, 3), (4, 5))}
_NEWEST_DELTAS = ((4, 5), (4, 99))


def release_of(version: str) -> tuple[int, int]:
    major, minor = re.findall(r"\d+", version)[:2]
    return int(major), int(minor)


SPARK = release_of(pyspark.__version__)
_IS_SPARK_3 = SPARK < (4, 0)


def require_supported_spark(version: str) -> None:
    """A later minor release is let through, since Spark keeps its interfaces within a major one."""
    if not _OLDEST <= release_of(version) < (_NEWEST[0] + 1, 0):
        raise YeanayError(f"This is Spark {version}, and yeanay needs 3.5 or 4.x: use one of those.")


def supported_javas() -> tuple[int, ...]:
    return _JAVAS.get(SPARK, _NEWEST_JAVAS)


def delta_artifact(delta: str) -> str:
    """Delta's coordinates in Maven, for the installed Spark."""
    oldest, newest = _DELTAS.get(SPARK, _NEWEST_DELTAS)
    if not oldest <= release_of(delta) <= newest:
        raise YeanayError(
            f"delta-spark {delta} does not work with Spark {pyspark.__version__}: install delta-spark "
            f"{'.'.join(map(str, newest if SPARK in _DELTAS else oldest))}."
        )
    if _IS_SPARK_3:
        return f"io.delta:delta-spark_2.12:{delta}"
    for_spark = "" if release_of(delta) == (4, 0) else f"_{SPARK[0]}.{SPARK[1]}"
    return f"io.delta:delta-spark{for_spark}_2.13:{delta}"


def try_cast(value: Column, kind: str) -> Column:
    """NULL where the value is not of this type."""
    if not _IS_SPARK_3:
        return value.try_cast(kind)
    # A plain cast gives NULL too, since ANSI mode is off, but it would cut 1.5 down to 1.
    is_whole = kind == "long" or kind.endswith("int")
    return F.when(~value.cast("string").contains(".") | F.lit(not is_whole), value.cast(kind))


def file_name(rows: DataFrame) -> Column:
    metadata = rows["_metadata"] if _IS_SPARK_3 else rows.metadataColumn("_metadata")
    return metadata["file_name"]


def to_arrow(rows: DataFrame) -> pa.Table:
    if not _IS_SPARK_3:
        return rows.toArrow()
    schema = to_arrow_schema(rows.schema)
    serialised = rows.mapInArrow(tasks.serialise, "batch binary").collect()
    return pa.Table.from_batches([pa.ipc.read_record_batch(pa.py_buffer(row[0]), schema) for row in serialised], schema)


def from_arrow(spark: SparkSession, table: pa.Table, schema: str | None = None) -> DataFrame:
    """Through Arrow the rows stay in the JVM; a plain list starts a Python worker to read it."""
    if not _IS_SPARK_3:
        return spark.createDataFrame(table, schema) if schema else spark.createDataFrame(table)
    rows = list(zip(*table.to_pydict().values(), strict=True))
    return spark.createDataFrame(rows, schema or from_arrow_schema(table.schema))
