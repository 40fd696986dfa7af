"""Opens what is new in an input: DataFrames of the log's own columns, plus where each row came from."""

import json
import re
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Literal

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from yeanay.common.columns import MALFORMED, ORIGIN, SOURCE, column, column_name, find_column, own_columns
from yeanay.common.errors import YeanayError, first_line
from yeanay.config.sources import Lookup, Setting, Source
from yeanay.ingest.layouts import Head, Layout, list_files, read_head
from yeanay.ingest.ledger import Ledger, SeenFile
from yeanay.spark.executors import Executors
from yeanay.store.warehouse import delta_sql_name, last_version
from yeanay_udfs.data.input_files import LONGEST_RECORD, Content, Copied, InputFile, copy_groups
from yeanay_udfs.runtime import storage

# Read again and replace: what the input still holds unchanged, or also whatever its names held before.
Reload = Literal["unchanged", "all"] | None
_PREVIEW_FILES, _PREVIEW_BYTES = 20, 4 * 2**20
_SETTLED_IN_THE_COPY = ("sep", "delimiter", "header", "encoding", "charset", "inferschema", "mode", "linesep")


@dataclass
class NewRows:
    frames: dict[str, DataFrame] = field(default_factory=dict)  # one for each layout, by the name of a file that has it
    may_repeat: bool = False  # something was rewritten or replaced, so these may include rows that were read before
    version: int | None = None  # of a Delta table
    most_rows: int | None = None  # where the files' lines tell

    def union(self) -> DataFrame:
        return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), self.frames.values())


def _new_origin() -> str:
    return uuid.uuid4().hex[:16]


def _tidy(rows: DataFrame, source: Column, origin: Column) -> DataFrame:
    malformed = column(MALFORMED) if MALFORMED in rows.columns else F.lit(None).cast("string")
    renamed = [column(name).alias(column_name(name)) for name in own_columns(rows)]
    return rows.select(*renamed, source.alias(SOURCE), origin.alias(ORIGIN), malformed.alias(MALFORMED))


def _reader_options(source: Source) -> dict[str, Setting]:
    return {key.lower(): value for key, value in source.options.items() if key.lower() not in _SETTLED_IN_THE_COPY}


def _read_copies(
    spark: SparkSession,
    source: Source,
    layout: Layout,
    multiline: bool,
    paths: list[str],
    base: str,
    known: Sequence[StructField],
) -> DataFrame:
    options = _reader_options(source)
    if layout.format == "parquet":
        return spark.read.options(**options, mergeSchema=True, basePath=base).parquet(*paths)
    reader = spark.read.option("columnNameOfCorruptRecord", MALFORMED)
    if layout.format == "json":
        reader = reader.options(**options, primitivesAsString=True)
        schema = reader.json(paths).schema
        # JSON leaves out what is null, so one night's records may lack a field that earlier ones had.
        present = {column_name(name).lower() for name in schema.names}
        schema = StructType([*schema, *(field for field in known if field.name.lower() not in present)])
        return reader.schema(schema).json(paths)
    # With pruning, which rows count as malformed would depend on the columns that a query uses.
    defaults: dict[str, Setting] = {
        "sep": layout.separator or ",",
        "multiline": multiline,
        "escape": '"',
        "columnpruning": False,
        "maxcolumns": LONGEST_RECORD,  # In a stream, a line with more would fail the job instead of being rejected.
    }
    defaults |= dict.fromkeys(("ignoreleadingwhitespace", "ignoretrailingwhitespace"), layout.separator != "\t")
    schema = StructType([StructField(name, StringType()) for name in (*layout.names, MALFORMED)])
    return reader.schema(schema).options(**(defaults | options)).csv(paths)


def _without_filler(rows: DataFrame, layout: Layout) -> DataFrame:
    """Neither a spreadsheet's empty rows nor the header again, where files were joined, are rows of the log."""
    if layout.format != "csv":
        return rows
    names = layout.names
    is_header = reduce(Column.__and__, (column(name).eqNullSafe(name) for name in names[:2]))
    is_blank = F.coalesce(*map(column, names)).isNull() | F.trim(MALFORMED).eqNullSafe("")
    return rows.where(~is_blank & ~is_header)


def _copy_files(
    executors: Executors, heads: dict[str, Head], ledger: Ledger, source: Source, preview: bool
) -> tuple[dict[str, Copied], str]:
    folder, root, groups = executors.new_folder(), source.path or "", defaultdict(list)
    for number, (uri, head) in enumerate(heads.items()):
        # Folders such as day=3 are columns of Parquet files.
        parts = [part for part in uri.removeprefix(root).split("/")[:-1] if "=" in part and not head.encoding]
        storage.make_folder("/".join([folder, *parts]))
        salt, copy = "/".join([*parts, *head.layout.names]).lower(), "/".join([folder, *parts, str(number)])
        limit = _PREVIEW_BYTES if preview else None
        may_cut = head.layout.format == "csv" and not _reader_options(source)
        text = head.encoding, head.skipped_lines, head.layout.separator
        groups[head.start].append(InputFile(uri, copy, _new_origin(), salt, *text, limit, may_cut))
    work = [(own, ledger.contents.get(start, [])) for start, own in groups.items()]
    count, copies = min(len(work), 4 * executors.cores), {}
    for arrays in executors.map(copy_groups, executors.numbered(count), groups=work, blocks=count).each():
        for uri, result in json.loads(arrays["results"][0].as_py()).items():
            if isinstance(result, str):
                raise YeanayError(f"Cannot read {uri}: {result}.")
            copies[uri] = Copied(Content(*result[0]), *result[1:])
    return {uri: copies[uri] for uri in heads}, folder


def _mark_reload(ledger: Ledger, listed: dict[str, tuple[int, int]], reload: Reload) -> None:
    fullest: dict[str, int] = defaultdict(int)
    for content in (content for known in ledger.contents.values() for content in known):
        fullest[content.origin] = max(fullest[content.origin], content.size)
    present = [seen.content for uri, seen in ledger.files.items() if listed.get(uri, (0,))[0] >= seen.size]
    unchanged = [seen.content for uri, seen in ledger.files.items() if listed.get(uri) == (seen.size, seen.modified)]
    origins = {
        content.origin
        for content in (present if reload == "all" else unchanged)
        if content.size == fullest[content.origin]
    }
    ledger.drop_origins(
        origins | {origin for uri in listed if reload == "all" for origin in ledger.origins.get(uri, [])}
    )


def _new_files(
    executors: Executors,
    source: Source,
    key: str,
    ledger: Ledger,
    reload: Reload,
    preview: bool,
    known: Sequence[StructField],
) -> NewRows:
    spark, path, new = executors.spark, source.path or "", NewRows()
    listed = list_files(path)
    # On later nights, a folder or a glob may have nothing.
    if not listed and not (ledger.batch and (storage.exists(path) or re.search(r"[*?\[]", path))):
        raise YeanayError(f"{key}.path {path} {'is empty' if storage.exists(path) else 'matches no file'}.")
    if reload:
        _mark_reload(ledger, listed, reload)
    before, known_starts = ledger.files, {start for start, alike in ledger.contents.items() if alike}
    ledger.files = {uri: seen for uri, seen in before.items() if listed.get(uri) == (seen.size, seen.modified)}
    # Shorter files first: a longer one may continue them.
    changed = sorted(listed.keys() - ledger.files, key=lambda uri: (listed[uri][0], uri))[
        : _PREVIEW_FILES if preview else None
    ]
    heads = {uri: head for uri in changed if (head := read_head(uri, source, listed[uri][0]))}
    if not heads:
        return new
    copies, folder = _copy_files(executors, heads, ledger, source, preview)
    by_layout: dict[tuple[Layout, bool], list[tuple[str, str, str]]] = defaultdict(list)
    for uri, copied in copies.items():
        content, alike = copied.content, ledger.contents.setdefault(heads[uri].start, [])
        alike += [] if content in alike else [content]
        ledger.files[uri] = SeenFile(size=listed[uri][0], modified=listed[uri][1], content=content)
        ledger.origins[uri] = sorted({*ledger.origins.get(uri, []), content.origin})
        if copied.new_bytes:
            by_layout[heads[uri].layout, copied.is_streamed] += [(part, uri, content.origin) for part in copied.parts]
    if all(head.layout.format == "csv" for head in heads.values()):
        new.most_rows = sum(copied.new_lines for copied in copies.values())
    ledger.drop_origins({copied.replaces for copied in copies.values() if copied.replaces})
    present = {seen.content.origin for seen in ledger.files.values()}
    has_lost = any(seen.content.origin not in {*present, *ledger.superseded} for seen in before.values())
    whole = [heads[uri] for uri, copied in copies.items() if copied.is_whole]
    starts_as_before = any(head.encoding and head.start in known_starts for head in whole)
    new.may_repeat = bool(whole) and (has_lost or starts_as_before or (bool(reload) and bool(known_starts)))
    for (layout, multiline), own in by_layout.items():
        paths = [storage.hadoop_path(copy) for copy, _, _ in own]
        rows = _read_copies(spark, source, layout, multiline, paths, storage.hadoop_path(folder), known)
        if not own_columns(rows):
            raise YeanayError(f"{own[0][1]} is not JSON lines: it should have one whole object on each line.")
        rows = _without_filler(rows.withColumn("_copy", F.col("_metadata.file_name")), layout)
        if own[0][1] == own[-1][1]:
            rows = rows.withColumns({SOURCE: F.lit(own[0][1]), ORIGIN: F.lit(own[0][2])})
        else:
            names = [{"_copy": copy.rpartition("/")[2], SOURCE: uri, ORIGIN: origin} for copy, uri, origin in own]
            rows = rows.drop(SOURCE, ORIGIN).join(
                F.broadcast(spark.createDataFrame(pa.Table.from_pylist(names))), "_copy"
            )
        new.frames[own[0][1]] = _tidy(rows.drop("_copy"), F.col(SOURCE), F.col(ORIGIN))
    return new


def _new_table_rows(spark: SparkSession, sql_name: str, shown: str, ledger: Ledger, reload: Reload) -> NewRows:
    """Of a Delta table that was only appended to, the new files; of any other, everything."""
    rows, version, files = spark.table(sql_name), None, []
    try:
        version = last_version(spark, sql_name)
        rows = spark.sql(f"SELECT *, _metadata.file_name AS _file FROM {sql_name} VERSION AS OF {version}")
        files = sorted(uri.rpartition("/")[2] for uri in rows.inputFiles())
    except AnalysisException:
        version = None  # A view, or not Delta.
    if reload == "all":
        ledger.drop_origins(set(ledger.origins.get(shown, [])))
    is_known = bool(ledger.origins.get(shown))
    is_appended = is_known and not reload and version is not None and set(ledger.table_files) <= set(files)
    added = sorted(set(files) - set(ledger.table_files))
    origin = ledger.origins[shown][0] if is_known else _new_origin()
    ledger.origins[shown], ledger.table_files = [origin], files
    if is_appended and not added:
        return NewRows(version=version)
    rows = rows.where(F.col("_file").isin(added)) if is_appended else rows
    frame = _tidy(rows.drop("_file"), F.lit(shown), F.lit(origin))
    return NewRows({shown: frame}, may_repeat=bool(ledger.batch) and not is_appended, version=version)


def read_new(
    executors: Executors, source: Source, key: str = "input", ledger: Ledger | None = None, reload: Reload = None,
    preview: bool = False, known: Sequence[StructField] = (),
) -> NewRows:  # fmt: skip
    """The rows that the ledger does not cover, which is updated to cover them. Without a ledger, all rows."""
    path, spark, has_ledger, ledger = source.path or "", executors.spark, ledger is not None, ledger or Ledger()
    try:
        if source.table:
            return _new_table_rows(spark, source.table, source.table, ledger, reload)
        if source.format == "delta" or storage.exists(f"{path}/_delta_log"):
            return _new_table_rows(spark, delta_sql_name(path), path, ledger, reload)
        new = _new_files(executors, source, key, ledger, reload, preview, known)
    except (AnalysisException, OSError, pa.ArrowException) as error:
        raise YeanayError(f"Cannot read {key} {source.table or path}: {first_line(error)}.") from error
    if not new.frames and not (has_ledger and ledger.batch):
        raise YeanayError(f"{key}.path {path} has no rows.")
    return new


def read_lookup(executors: Executors, source: Lookup, key: str) -> DataFrame:
    """A side table, with a text column for each role under its `columns`."""
    rows = read_new(executors, source, key).union()
    found = {role: find_column(rows, f"{key}.columns.{role}", name) for role, name in source.columns.items()}
    return rows.select(*(F.col(path).cast("string").alias(role) for role, path in found.items()))
