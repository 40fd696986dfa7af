"""Parses the copies of a source's files with Spark's readers."""

from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from yeanay.common.columns import column, column_name
from yeanay.common.errors import YeanayError, first_line
from yeanay.config.sources import Setting, Source
from yeanay.ingest.layouts import Layout
from yeanay.ingest.listing import folder_columns
from yeanay.ingest.reading import FILLER, Frame, Reading, provenance, stored_columns
from yeanay.ingest.scanning import PlannedFiles, spark_options
from yeanay.ingest.view import working
from yeanay.spark.versions import file_name, from_arrow
from yeanay_udfs.data.input_files import Copy
from yeanay_udfs.data.records import LONGEST_RECORD
from yeanay_udfs.runtime import storage

_CORRUPT = working("corrupt record")
_COPY = working("copy")


class _Shape(NamedTuple):
    """Copies of one shape can be read together."""

    layout: Layout
    is_streamed: bool
    escape: str
    schema: str
    folder_names: tuple[str, ...]


def _read_csv(spark: SparkSession, source: Source, shape: _Shape, paths: list[str]) -> tuple[DataFrame, Column]:
    names = shape.layout.names
    options: dict[str, Setting] = {
        "sep": shape.layout.separator or ",",
        "multiline": shape.is_streamed,
        "escape": shape.escape,
        "ignoreleadingwhitespace": shape.layout.separator != "\t",
        "ignoretrailingwhitespace": shape.layout.separator != "\t",
        "columnnameofcorruptrecord": _CORRUPT,
        "columnpruning": False,  # Or which rows are malformed would depend on the columns that a query uses.
        "maxcolumns": LONGEST_RECORD,  # In a stream, a line with more would fail the job instead of being rejected.
    }
    schema = StructType([StructField(name, StringType()) for name in (*names, _CORRUPT)])
    rows = spark.read.schema(schema).options(**(options | spark_options(source))).csv(paths)
    is_header = reduce(Column.__and__, (column(name).eqNullSafe(name) for name in names[:2]))
    is_blank = F.coalesce(*map(column, names)).isNull() | F.trim(column(_CORRUPT)).eqNullSafe("")
    return rows, F.when(is_header | is_blank, FILLER).otherwise(column(_CORRUPT))


def _read_json(spark: SparkSession, source: Source, shape: _Shape, paths: list[str]) -> tuple[DataFrame, Column]:
    options: dict[str, Setting] = {
        "multiline": shape.is_streamed,
        "primitivesasstring": True,
        "columnnameofcorruptrecord": _CORRUPT,
    }
    reader = spark.read.options(**(spark_options(source) | options))
    inferred = [field for field in reader.json(paths).schema if field.name != _CORRUPT]
    # Spark refuses a query that reads nothing but the corrupt records, so it reads a field that is never there too.
    extra = [StructField(name, StringType()) for name in (_CORRUPT, working("nothing"))]
    rows = reader.schema(StructType(inferred + extra)).json(paths)
    return rows, F.coalesce(*(column(field.name) for field in extra))


def _read_parquet(spark: SparkSession, source: Source, shape: _Shape, paths: list[str]) -> tuple[DataFrame, Column]:
    return spark.read.options(**spark_options(source)).parquet(*paths), F.lit(None)


def _with_file_values(rows: DataFrame, values: dict[str, list[str | None]]) -> tuple[DataFrame, list[Column]]:
    """Join on what each copy's rows have in common. `values` has that for each copy, by its path."""
    first, *others = values.values()
    if all(other == first for other in others):
        return rows, [F.lit(value).cast("string") for value in first]
    table = {_COPY: pa.array([path.rpartition("/")[2] for path in values])}
    for position, by_copy in enumerate(zip(*values.values(), strict=True)):
        table[working(f"of file {position}")] = pa.array(by_copy, pa.string())
    by_copy_name = F.broadcast(from_arrow(rows.sparkSession, pa.table(table)))
    named = rows.withColumn(_COPY, file_name(rows))
    return named.join(by_copy_name, _COPY), [column(name) for name in table if name != _COPY]


def _frame(
    spark: SparkSession, source: Source, shape: _Shape, copies: Mapping[str, Copy], origins: Mapping[str, str]
) -> Frame:
    values = {
        part: [uri, origins[uri], *folder_columns(uri).values()] for uri, copy in copies.items() for part in copy.parts
    }
    read = {"csv": _read_csv, "json": _read_json, "parquet": _read_parquet}[shape.layout.format]
    first_file = next(iter(copies))
    try:
        rows, malformed = read(spark, source, shape, [storage.hadoop_path(path) for path in values])
        own = [name for name in rows.columns if not name.startswith(working(""))]
    except PySparkException as error:
        raise YeanayError(f"Cannot read {first_file}: {first_line(error)}.") from None
    columns = stored_columns(rows, own)
    rows, (uri, origin, *folders) = _with_file_values(rows, values)
    taken = {column_name(name).lower() for name in own}  # A file's own column outranks its folder's.
    for name, value in zip(shape.folder_names, folders, strict=True):
        if name.lower() not in taken:
            columns.append(value.alias(name))
    return Frame(first_file, rows.select(*columns, *provenance(uri, origin, malformed)), shape.layout.format == "json")


def read_files(spark: SparkSession, source: Source, planned: PlannedFiles) -> Reading:
    plan, scans, heads = planned
    origins = {uri: scan.content.origin for uri, scan in scans.items()}

    def frames(copies: Mapping[str, Copy]) -> list[Frame]:
        by_shape: dict[_Shape, dict[str, Copy]] = defaultdict(dict)
        for uri, copy in copies.items():
            shape = _Shape(heads[uri].layout, copy.is_streamed, copy.escape, copy.schema, tuple(folder_columns(uri)))
            by_shape[shape][uri] = copy
        return [_frame(spark, source, shape, alike, origins) for shape, alike in by_shape.items()]

    added = {uri: copy for uri in plan.add if (copy := scans[uri].copy)}
    half_lines = {uri: copy for uri in plan.half_lines if (copy := scans[uri].half_line)}
    return Reading(
        plan=plan,
        frames=frames(added),
        half_lines=frames(half_lines),
        row_counts={uri: copy.rows for uri, copy in added.items()},
        copies={part: uri for uri, copy in added.items() for part in copy.parts},
    )
