"""Opens the input as a DataFrame of the log's own columns, plus where each row came from."""

import csv
import fnmatch
import io
import re
from collections import defaultdict
from contextlib import suppress
from functools import reduce

import pyarrow as pa
from pyarrow import fs
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from yeanay.config import Setting, Source
from yeanay.errors import YeanayError, first_line, suggest
from yeanay.warehouse import last_version
from yeanay_udfs import storage

SOURCE, MALFORMED = "_source", "_malformed"
_FORMATS = {"tsv": "tsv", "tab": "tsv", "json": "json", "jsonl": "json", "ndjson": "json", "parquet": "parquet"}
_HEAD_BYTES = 2**20
_SPLIT_BYTES = 32 * 2**20


def column_name(name: str) -> str:
    """A name that Delta stores without column mapping, which many other readers cannot open."""
    return re.sub(r"[\s,;{}()=`]+", "_", name.strip().lstrip("\ufeff"))


def column(name: str) -> Column:
    return F.col(f"`{name}`")


def find_column(rows: DataFrame, key: str, wanted: str) -> str:
    """The quoted name of a column, in whichever case the log has it, or the dotted path of a nested field."""
    names = {name.lower(): name for name in rows.columns if name not in (SOURCE, MALFORMED)}
    if found := names.get(column_name(wanted).lower()):
        return f"`{found}`"
    if "." in wanted and wanted.split(".")[0].lower() in names:
        with suppress(AnalysisException):
            rows.select(wanted).schema  # noqa: B018  Connect analyses only when asked.
            return wanted
    raise YeanayError(f"{key} is '{wanted}', which is not a column; {suggest(wanted, names.values())}")


def list_files(path: str) -> dict[str, int]:
    """The sizes of the files that a file, folder or glob names, by URI. Hidden and empty files are left out."""
    fixed = path if storage.exists(path) else re.split(r"/[^/]*[*?\[]", path)[0]
    filesystem, root = storage.locate(fixed)
    entry = filesystem.get_file_info(root)
    if entry.is_file:
        return {path: entry.size} if entry.size else {}
    pattern = [part for part in path[len(fixed) :].split("/") if part]
    found = {}
    for entry in filesystem.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True)):
        parts = entry.path[len(root) :].strip("/").split("/")
        is_hidden = any(part.startswith((".", "_")) for part in parts)
        matches = len(parts) >= len(pattern) and all(map(fnmatch.fnmatchcase, parts, pattern))
        if entry.is_file and entry.size and matches and not is_hidden:
            found["/".join([fixed.rstrip("/"), *parts])] = entry.size
    return dict(sorted(found.items()))


def spark_path(uri: str) -> str:
    """Spark reads every path as a glob."""
    return re.sub(r"([*?\[\]{}\\])", r"\\\1", storage.hadoop_path(uri))


def _file_format(uri: str) -> str:
    suffixes = uri.rpartition("/")[2].lower().split(".")[1:]
    return next((_FORMATS[suffix] for suffix in reversed(suffixes) if suffix in _FORMATS), "csv")


def _head(uri: str, encoding: str) -> str:
    filesystem, path = storage.locate(uri)
    try:
        with filesystem.open_input_stream(path) as stream:
            text: str = stream.read(_HEAD_BYTES).decode(encoding, errors="replace")
    except (OSError, LookupError, pa.ArrowException) as error:
        raise YeanayError(f"Cannot read {uri}: {first_line(error)}.") from None
    if "\0" in text:
        raise YeanayError(f"{uri} is not {encoding} text: set input.options.encoding, or input.format.")
    return text.lstrip("\ufeff")


def _split_line(line: str, separator: str) -> list[str]:
    return next(csv.reader(io.StringIO(line.replace(separator, "\x1f")), delimiter="\x1f", skipinitialspace=True))


def _read_delimited(spark: SparkSession, source: Source, files: dict[str, int], is_tsv: bool) -> list[DataFrame]:
    """Spark maps fields by position, so files are grouped by their own header."""
    options = {key.lower(): value for key, value in source.options.items()}
    given_separator = options.pop("sep", None) or options.pop("delimiter", None)
    layouts = defaultdict(list)
    for uri, size in files.items():
        head = _head(uri, str(options.get("encoding", "utf-8")))
        line = next((line for line in head.splitlines() if line.strip()), None)
        if line is None:
            continue
        separator = str(given_separator or ("\t" if is_tsv else max([",", "\t", ";", "|", "::"], key=line.count)))
        separator = separator.replace("\\t", "\t")
        fields = _split_line(line, separator)
        names = [column_name(name) or f"_c{at}" for at, name in enumerate(source.names or fields)]
        if len({name.lower() for name in names}) < len(names):
            raise YeanayError(
                f"{uri} has two columns of one name in '{line[:200]}'; without a header, set input.names."
            )
        has_header = not source.names or [column_name(field) for field in fields] == names
        # A reader that allows line breaks inside quotes cannot share a large file among tasks.
        is_multiline = '"' in head or (size < _SPLIT_BYTES and not uri.endswith(".gz"))
        layouts[tuple(names), separator, has_header, is_multiline].append(spark_path(uri))
    frames = []
    for (layout, separator, has_header, is_multiline), paths in layouts.items():
        schema = StructType([StructField(name, StringType()) for name in (*layout, MALFORMED)])
        defaults: dict[str, Setting] = {
            "sep": separator,
            "header": has_header,
            "multiline": is_multiline,
            "escape": '"',
        }
        defaults |= {"ignoreleadingwhitespace": separator != "\t", "ignoretrailingwhitespace": separator != "\t"}
        reader = spark.read.schema(schema).options(**(defaults | options), columnNameOfCorruptRecord=MALFORMED)
        frames.append(reader.csv(paths))
    return frames


def _read_files(spark: SparkSession, source: Source, files: dict[str, int], file_format: str) -> list[DataFrame]:
    if file_format in ("csv", "tsv"):
        return _read_delimited(spark, source, files, file_format == "tsv")
    reader = spark.read.options(**source.options)
    paths = [spark_path(uri) for uri in files]
    if file_format == "parquet":
        if source.path and source.path not in files and storage.exists(source.path):
            reader = reader.option("basePath", storage.hadoop_path(source.path))  # Keeps day=... folders as columns.
        return [reader.option("mergeSchema", "true").parquet(*paths)]
    return [reader.options(primitivesAsString=True, columnNameOfCorruptRecord=MALFORMED).json(paths)]


def _with_source(rows: DataFrame, source: Column) -> DataFrame:
    own = [name for name in rows.columns if name not in (SOURCE, MALFORMED)]
    malformed = column(MALFORMED) if MALFORMED in rows.columns else F.lit(None).cast("string")
    renamed = [column(name.replace("`", "``")).alias(column_name(name)) for name in own]
    return rows.select(*renamed, source.alias(SOURCE), malformed.alias(MALFORMED))


def _open_table(spark: SparkSession, sql_name: str, shown: str) -> tuple[list[DataFrame], int | None]:
    rows = spark.table(sql_name)
    try:
        version = last_version(spark, sql_name)
    except AnalysisException:  # A view, or a table that is not Delta.
        return [_with_source(rows, F.lit(shown))], None
    return [_with_source(spark.sql(f"SELECT * FROM {sql_name} VERSION AS OF {version}"), F.lit(shown))], version


def open_input(spark: SparkSession, source: Source, key: str = "input") -> tuple[list[DataFrame], int | None]:
    """A frame for each layout of file, and the input's version if it is a Delta table."""
    path = source.path or ""
    try:
        if source.table:
            return _open_table(spark, source.table, source.table)
        if source.format == "delta" or storage.exists(f"{path}/_delta_log"):
            return _open_table(spark, f"delta.`{storage.hadoop_path(path).replace('`', '``')}`", path)
        by_format: dict[str, dict[str, int]] = defaultdict(dict)
        for uri, size in list_files(path).items():
            by_format[source.format or _file_format(uri)][uri] = size
        frames = [rows for name, files in by_format.items() for rows in _read_files(spark, source, files, name)]
    except (AnalysisException, OSError, pa.ArrowException) as error:
        raise YeanayError(f"Cannot read the {key} {source.table or path}: {first_line(error)}.") from error
    if not frames:
        problem = "is empty" if storage.exists(path) else "matches no file"
        raise YeanayError(f"{key}.path {path} {problem}.")
    return [_with_source(rows, F.col("_metadata.file_path")) for rows in frames], None


def union(frames: list[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)
