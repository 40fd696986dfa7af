"""Works out from a file's name and first lines how it is laid out."""

import csv
import hashlib
import re
from typing import Literal, NamedTuple

from yeanay.common.columns import column_name, distinct_names
from yeanay.common.errors import YeanayError, first_line
from yeanay.config.sources import Source
from yeanay_udfs.data.compression import READ_ERRORS, open_bytes, open_text
from yeanay_udfs.data.records import LONGEST_RECORD

_FORMATS = {
    **dict.fromkeys(("tsv", "tab"), "tsv"),
    **dict.fromkeys(("json", "jsonl", "ndjson"), "json"),
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
}
_SEPARATORS = (",", "\t", ";", "|", "::")
_HEAD_LINES = 30
_EXPORT_IT = "which is not read: export it as CSV or Parquet"
# How other kinds of file begin, and what to say of each.
_OTHER_KINDS = {
    rb"PK\x03\x04.*(\[Content_Types\]|xl/|docProps/|_rels/|opendocument)": f"a spreadsheet (xlsx or ods), {_EXPORT_IT}",
    rb"\xd0\xcf\x11\xe0": f"an Excel spreadsheet, {_EXPORT_IT}",
    rb"PK\x03\x04": "a zip archive: unzip it, or end its name in .zip",
    rb"\x1f\x8b": "compressed with gzip: end its name in .gz",
    rb"BZh\d1AY": "compressed with bzip2: end its name in .bz2",
    rb"\xfd7zXZ": "compressed with xz: end its name in .xz",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd: end its name in .zst",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or rar archive: unpack it first",
    rb".{257}ustar[\0 ]": "a tar archive: unpack it first",
    rb"PAR1[\x00-\x1f]": "Parquet: end its name in .parquet, or set its format to parquet",
    rb"ORC[\x00-\x1f]": f"ORC, {_EXPORT_IT}",
    rb"Obj\x01": f"Avro, {_EXPORT_IT}",
    rb"ARROW1\0|FEA1": f"Feather (Arrow), {_EXPORT_IT}",
    rb"\x89HDF": f"HDF5, {_EXPORT_IT}",
    rb"SQLite format 3\0": f"a SQLite database, {_EXPORT_IT}",
    rb"\x80[\x02-\x05]": f"a pickle, {_EXPORT_IT}",
    rb"<\?xml": f"XML, {_EXPORT_IT}",
    rb"%PDF-": f"a PDF, {_EXPORT_IT}",
}


class Layout(NamedTuple):
    format: Literal["csv", "json", "parquet"]
    names: tuple[str, ...] = ()
    separator: str | None = None


class Head(NamedTuple):
    layout: Layout
    start: str  # a digest of the first row: a renamed, compressed or longer form of a file has the same
    encoding: str | None = None
    skipped_lines: int = 0
    is_json_document: bool = False


def _fields(line: str, separator: str) -> list[str]:
    csv.field_size_limit(LONGEST_RECORD)
    fields = next(csv.reader([line.replace(separator, "\x1f")], delimiter="\x1f", skipinitialspace=True))
    return [column_name(field) for field in fields]


def _separator_of(line: str, is_tsv: bool) -> str:
    if is_tsv and "\t" in line:
        return "\t"
    outside_quotes = re.sub(r'"[^"]*"', "", line)
    return max(_SEPARATORS, key=outside_quotes.count)


def _given_separator(source: Source, lines: list[str]) -> str | None:
    """That of the options or, where the config lists the names, the one that gives most lines as many fields."""
    if option := source.option("sep") or source.option("delimiter"):
        return str(option).replace("\\t", "\t")
    if not source.names:
        return None
    width = len(source.names)
    filled = [line for line in lines if line.strip()]
    return max(reversed(_SEPARATORS), key=lambda sign: sum(len(_fields(line, sign)) == width for line in filled))


def _delimited(uri: str, lines: list[str], source: Source, is_tsv: bool) -> tuple[Layout, int]:
    """The layout, and how many lines precede the rows. The header is the line that names most wanted columns."""
    given = _given_separator(source, lines)
    wanted = {column_name(name).lower() for name in source.names or source.named_columns()}

    def wanted_in(line: str) -> set[str]:
        return wanted & {field.lower() for field in _fields(line, given or _separator_of(line, is_tsv))}

    header = max((line for line in lines if line.strip()), key=lambda line: len(wanted_in(line)))
    separator = given or _separator_of(header, is_tsv)
    fields = source.names or _fields(header, separator)
    if not source.names and not wanted_in(header):
        raise YeanayError(
            f"{uri} has no header with the columns {', '.join(sorted(wanted))}: correct them under columns or, if it "
            f"has no header, list its {len(fields)} columns under names, as in {header.strip()[:200]}"
        )
    names = [column_name(field).lower() for field in fields]
    if repeated := sorted(name for name in wanted if names.count(name) > 1):
        raise YeanayError(f"{uri} has two columns named {repeated[0]}: give each a name of its own under names.")
    has_header = not source.names or wanted_in(header) == wanted or source.is_on("header")
    return Layout("csv", tuple(distinct_names(fields)), separator), lines.index(header) + 1 if has_header else 0


def _first_lines(uri: str, encoding: str) -> list[str]:
    not_text = YeanayError(f"{uri} is not {encoding} text: set its format, or its encoding under options.")
    try:
        with open_bytes(uri) as file:
            start = file.read(512)
        for signature, kind in _OTHER_KINDS.items():
            if re.match(signature, start, re.DOTALL):
                raise YeanayError(f"{uri} is {kind}.")
        with open_text(uri, encoding) as text:
            lines = [text.readline(LONGEST_RECORD) for _ in range(_HEAD_LINES)]
    except UnicodeError:
        raise not_text from None
    except (*READ_ERRORS, LookupError) as error:
        raise YeanayError(f"Cannot read {uri}: {first_line(error)}.") from None
    if "\0" in "".join(lines):
        raise not_text
    return lines


def _format_of(uri: str, source: Source) -> str:
    suffixes = reversed(uri.rpartition("/")[2].lower().split(".")[1:])
    return source.format or next((_FORMATS[suffix] for suffix in suffixes if suffix in _FORMATS), "csv")


def first_fields(uri: str, source: Source) -> list[str]:
    """Those of a delimited file's first line that has several, and none for another format."""
    file_format = _format_of(uri, source)
    lines = _first_lines(uri, "utf-8") if file_format in ("csv", "tsv") else []
    split = (_fields(line, _separator_of(line, file_format == "tsv")) for line in lines if line.strip())
    return next((fields for fields in split if len(fields) > 1), [])


def read_head(uri: str, source: Source, size: int) -> Head | None:
    """None for a file without rows."""
    file_format = _format_of(uri, source)
    if file_format == "parquet":
        return Head(Layout("parquet"), start=str(size))
    encoding = str(source.option("encoding") or source.option("charset") or "utf-8").lower()
    lines = _first_lines(uri, encoding)
    if not "".join(lines).strip():
        return None
    if file_format == "json":
        layout, skipped = Layout("json"), 0
    else:
        layout, skipped = _delimited(uri, lines, source, is_tsv=file_format == "tsv")
    first_row = next((line.strip() for line in lines[skipped:] if line.strip()), "")
    if not first_row and not lines[-1]:
        return None
    is_array = re.match(r"\[\s*([{\]]|$)", first_row) is not None
    is_json_document = file_format == "json" and (is_array or source.is_on("multiline"))
    return Head(layout, hashlib.sha256(first_row.encode()).hexdigest()[:16], encoding, skipped, is_json_document)
