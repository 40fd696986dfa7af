"""Finds the files that a source names."""

import fnmatch
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import unquote

from yeanay.common.columns import column_name
from yeanay.common.errors import YeanayError
from yeanay.config.sources import Source
from yeanay_udfs.runtime import storage

HIVE_FOLDER = r"([^/=]+=[^/]*)/"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_WILDCARD = r"[*?\[{]"


class Listed(NamedTuple):
    size: int
    modified: int  # in nanoseconds since 1970


def _matches(name: str, pattern: str) -> bool:
    """As in Hadoop's globs, {a,b} is either."""
    if choice := re.search(r"\{([^{}]*)\}", pattern):
        before, after = pattern[: choice.start()], pattern[choice.end() :]
        return any(_matches(name, before + option + after) for option in choice[1].split(","))
    return fnmatch.fnmatchcase(name, pattern.replace("[^", "[!"))


def _is_hidden(parts: list[str]) -> bool:
    return any(part.startswith((".", "~$")) or (part.startswith("_") and "=" not in part) for part in parts)


def _nanoseconds(source: Source, option: str, default: float) -> float:
    value = source.option(option.lower())
    if value is None:
        return default
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        raise YeanayError(f"options.{option} is '{value}': give a time such as 2026-03-01T02:00:00.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e9


def _chooser(source: Source) -> Callable[[str, Listed], bool]:
    """Whether the reader options that choose files choose one of this name."""
    pattern = str(source.option("pathglobfilter") or "*")
    after = _nanoseconds(source, "modifiedAfter", float("-inf"))
    before = _nanoseconds(source, "modifiedBefore", float("inf"))
    return lambda name, file: _matches(name, pattern) and after < file.modified < before


def is_delta_table(source: Source) -> bool:
    """Whether the source's path is read as a table, and not file by file."""
    return source.format == "delta" or storage.exists(f"{source.path}/_delta_log")


def list_files(source: Source) -> dict[str, Listed]:
    """Each file that a file, folder or glob names, at any depth. Hidden and empty files are left out."""
    path = source.path or ""
    fixed = path if storage.exists(path) else re.split(f"/[^/]*{_WILDCARD}", path)[0]
    patterns = [part for part in path[len(fixed) :].split("/") if part]
    is_chosen = _chooser(source)
    filesystem, root = storage.locate(fixed)
    top = filesystem.get_file_info(root)
    found = {}
    for entry in [top] if top.is_file else storage.list_entries(fixed, recursive=True):
        parts = [part for part in entry.path[len(root) :].split("/") if part]
        if len(parts) < len(patterns) or not all(map(_matches, parts, patterns)):
            continue
        uri = "/".join([fixed.rstrip("/"), *parts])
        if entry.base_name == "_delta_log" and not _is_hidden(parts[:-1]):
            table = uri.rpartition("/")[0]
            raise YeanayError(f"{table} is a Delta table, whose files are not its rows: make it the path, or move it.")
        file = Listed(entry.size, entry.mtime_ns or 0)
        if entry.is_file and entry.size and not _is_hidden(parts) and is_chosen(entry.base_name, file):
            found[uri] = file
    return dict(sorted(found.items()))


def may_be_empty(path: str) -> bool:
    """A folder or a glob may have nothing on some night, but a missing file is a mistake."""
    return storage.exists(path) or re.search(_WILDCARD, path) is not None


def hive_folders(uri: str) -> list[str]:
    """The folders such as dt=2024-01-01 in a file's path."""
    return re.findall(HIVE_FOLDER, uri)


def folder_columns(uri: str) -> dict[str, str | None]:
    """The columns that a file's Hive folders give it."""
    pairs = (folder.split("=", 1) for folder in hive_folders(uri))
    return {column_name(unquote(name)): None if value == _HIVE_NULL else unquote(value) for name, value in pairs}
