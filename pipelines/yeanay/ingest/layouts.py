"""Finds the input's files, and works out from its first lines how each is laid out."""

import csv
import fnmatch
import hashlib
import re
from typing import NamedTuple

import pyarrow as pa
from pyarrow import fs

from yeanay.common.columns import column_name
from yeanay.common.errors import YeanayError, first_line
from yeanay.config.sources import Source
from yeanay_udfs.data.input_files import LONGEST_RECORD, open_text
from yeanay_udfs.runtime import storage

_FORMATS = {"tsv": "tsv", "tab": "tsv", "json": "json", "jsonl": "json", "ndjson": "json", "parquet": "parquet"}
_SEPARATORS = (",", "\t", ";", "|", "::")
_HEAD_LINES = 30


class Layout(NamedTuple):
    """Files of one layout can be read together."""

    format: str
    names: tuple[str, ...] = ()
    separator: str | None = None


class Head(NamedTuple):
    layout: Layout
    encoding: str | None
    skipped_lines: int
    start: str  # a digest of the first row: a renamed, compressed or longer form of a file has the same


def list_files(path: str) -> dict[str, tuple[int, int]]:
    """The size and time of each file that a file, folder or glob names. Hidden and empty files are left out."""
    fixed = path if storage.exists(path) else re.split(r"/[^/]*[*?\[]", path)[0]
    filesystem, root = storage.locate(fixed)
    top = filesystem.get_file_info(root)
    pattern, found = [part for part in path[len(fixed) :].split("/") if part], {}
    for entry in [top] if top.is_file else filesystem.get_file_info(fs.FileSelector(root, True, True)):
        parts = [part for part in entry.path[len(root) :].split("/") if part]
        is_hidden = any(part.startswith((".", "_")) for part in parts)
        matches = len(parts) >= len(pattern) and all(map(fnmatch.fnmatchcase, parts, pattern))
        if entry.is_file and entry.size and matches and not is_hidden:
            found["/".join([fixed.rstrip("/"), *parts])] = (entry.size, entry.mtime_ns or 0)
    return dict(sorted(found.items()))


def _fields(line: str, separator: str) -> list[str]:
    csv.field_size_limit(LONGEST_RECORD)
    fields = next(csv.reader([line.replace(separator, "\x1f")], delimiter="\x1f", skipinitialspace=True))
    return [column_name(field) for field in fields]


def _delimited(uri: str, lines: list[str], source: Source, is_tsv: bool) -> tuple[Layout, int]:
    """The layout, and how many lines precede the rows. The header is the first line that names a wanted column."""
    given = str(source.option("sep") or source.option("delimiter") or "").replace("\\t", "\t")
    wanted = {column_name(name).lower() for name in source.names or source.named_columns()}

    if source.names and not given:  # Their number tells more than which sign is commonest.
        given = max(
            reversed(_SEPARATORS),
            key=lambda sign: sum(len(_fields(line, sign)) == len(source.names or ()) for line in lines if line.strip()),
        )

    def separator_of(line: str) -> str:
        return given or "\t" * (is_tsv and "\t" in line) or max(_SEPARATORS, key=re.sub(r'"[^"]*"', "", line).count)

    def names_found(at: int) -> int:
        return len(wanted & {field.lower() for field in _fields(lines[at], separator_of(lines[at]))})

    filled = [at for at, line in enumerate(lines) if line.strip()]
    header = max(filled, key=names_found)
    separator = separator_of(lines[header])
    has_header = not source.names or names_found(header) == len(wanted) or str(source.option("header")) == "True"
    fields = [column_name(name) for name in source.names] if source.names else _fields(lines[header], separator)
    names = tuple(field or f"_c{at}" for at, field in enumerate(fields))
    if not source.names and not names_found(header):
        raise YeanayError(
            f"{uri} has no header with the columns {', '.join(sorted(wanted))}: correct them under columns or, if it "
            f"has no header, list its {len(names)} columns under names, as in {lines[header].strip()[:200]}"
        )
    if len({name.lower() for name in names}) < len(names):
        raise YeanayError(f"{uri} has two columns of one name: give every column a name of its own under names.")
    return Layout("csv", names, separator), header + 1 if has_header else 0


def read_head(uri: str, source: Source, size: int) -> Head | None:
    """None for a file without rows."""
    suffixes = reversed(uri.rpartition("/")[2].lower().split(".")[1:])
    by_suffix = next((_FORMATS[suffix] for suffix in suffixes if suffix in _FORMATS), "csv")
    file_format = source.format or by_suffix
    if file_format == "parquet":
        return Head(Layout("parquet"), None, 0, str(size))
    encoding = str(source.option("encoding") or source.option("charset") or "utf-8").lower()
    try:
        with open_text(uri, encoding) as text:
            lines = [text.readline(LONGEST_RECORD) for _ in range(_HEAD_LINES)]
        if "\0" in "".join(lines):
            raise UnicodeError
    except UnicodeError:
        raise YeanayError(f"{uri} is not {encoding} text: set its format, or its encoding under options.") from None
    except (OSError, LookupError, pa.ArrowException) as error:
        raise YeanayError(f"Cannot read {uri}: {first_line(error)}.") from None
    if not "".join(lines).strip():
        return None
    layout, skipped = (
        (Layout("json"), 0) if file_format == "json" else _delimited(uri, lines, source, file_format == "tsv")
    )
    first_row = next((line.strip() for line in lines[skipped:] if line.strip()), "")
    return Head(layout, encoding, skipped, hashlib.sha256(first_row.encode()).hexdigest()[:16]) if first_row else None
