"""Copies the part of an input file that has not been read before into scratch storage.

A file is known by its content, not its name. Spark then reads the copy, which cannot change under it, is not
compressed and, if it is text, is UTF-8 without a header.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from yeanay_udfs.data.compression import READ_ERRORS, UnreadableFile, open_text
from yeanay_udfs.data.parquet_files import make_readable
from yeanay_udfs.data.records import (
    LONGEST_RECORD,
    Dialect,
    LineTally,
    RowCount,
    count_continuation_lines,
    count_json_document,
)
from yeanay_udfs.runtime.storage import WholeFile, open_file

_CHUNK = 2**16
_PART_BYTES = 2**24


class InputFile(NamedTuple):
    uri: str
    copy: str  # where the copy goes
    origin: str  # for its rows, unless it continues content that is known
    salt: str = ""  # what is part of the content without being in the file, such as a day=... folder
    encoding: str | None = None  # None for Parquet
    skipped_lines: int = 0  # the header and what is above it
    dialect: Dialect | None = None  # None for JSON and Parquet
    is_json_document: bool = False  # one array or object, not an object on each line
    may_cut: bool = (
        False  # only a quote can make a record span lines, so until one comes the copy may be cut into parts
    )
    most_bytes: int | None = None  # for a preview


class Content(NamedTuple):
    size: int
    digest: str
    origin: str


class Copy(NamedTuple):
    parts: tuple[str, ...]
    rows: RowCount
    is_streamed: bool = False  # parse each part as one stream: quotes span lines, or there are none and it is faster
    escape: str = '"'
    schema: str = ""  # a digest of a Parquet file's


class Prefix(NamedTuple):
    """Known content that a file starts with."""

    content: Content
    half_line: bytes = b""  # the start of a line that was still being written when that content was read


class Scan(NamedTuple):
    content: Content
    copy: Copy | None  # None if the file holds nothing new
    prefixes: tuple[Content, ...] = ()  # the known contents that it starts with
    was_read: bool = False  # one of them is of an earlier night
    continues: Content | None = None  # the one that was left out of the copy
    half_line: Copy | None = None  # what an earlier night took for a whole line; the copy starts with all of that line
    supersedes: tuple[Content, ...] = ()  # tonight's other files that are this one, caught in the middle of a line


class Group(NamedTuple):
    """Files that start alike, shortest first, and the contents of earlier nights that they may continue."""

    files: Sequence[InputFile]
    known: Sequence[Content]


def _chunks(file: InputFile) -> Iterator[bytes]:
    """The file's content. Text comes in whole lines."""
    if file.encoding is None:
        with open_file(file.uri) as stream:
            yield from iter(partial(stream.read, 2**22), b"")
        return
    with open_text(file.uri, file.encoding) as text:
        for _ in range(file.skipped_lines):
            text.readline()
        while start := text.read(_CHUNK):
            rest = text.readline(LONGEST_RECORD)
            last_line = len(start) - start.rfind("\n") - 1 + len(rest)
            if last_line >= LONGEST_RECORD:
                raise UnreadableFile(f"it has a line past the limit of {LONGEST_RECORD:,} characters")
            yield (start + rest).encode()


def _known_prefixes(file: InputFile, known: Iterable[Content]) -> list[Prefix]:
    """The known contents that the file starts with, longest first."""
    waiting = sorted(set(known), reverse=True)
    digest = hashlib.sha256(file.salt.encode())
    position = 0
    found = []
    for chunk in _chunks(file) if waiting else ():
        start = 0
        while waiting and waiting[-1].size <= position + len(chunk):
            content = waiting.pop()
            end = content.size - position
            digest.update(chunk[start:end])
            start = end
            if digest.hexdigest() == content.digest:
                ends_a_line = chunk[end : end + 1] in (b"", b"\n")
                found.append(Prefix(content, b"" if ends_a_line else chunk[:end].rpartition(b"\n")[2]))
        if not waiting:
            break
        digest.update(chunk[start:])
        position += len(chunk)
    return found[::-1]


def _write_parquet(path: str, chunks: Iterable[bytes]) -> Copy:
    with WholeFile(path) as copy:
        for chunk in chunks:
            copy.write(chunk)
    rows, schema = make_readable(path)
    return Copy((path,), RowCount(rows, rows), schema=schema)


def _write_text(file: InputFile, path: str, chunks: Iterable[bytes]) -> Copy:
    tally = LineTally(file.dialect)
    parts = [path]
    with ExitStack() as stack:
        copy = stack.enter_context(WholeFile(path))
        for chunk in chunks:
            if file.may_cut and not tally.has_quote and copy.tell() > _PART_BYTES:
                stack.close()
                parts.append(f"{path}-{len(parts)}")
                copy = stack.enter_context(WholeFile(parts[-1]))
            copy.write(chunk)
            tally.add(chunk)
    if file.is_json_document:
        records = count_json_document(path)
        return Copy((path,), RowCount(records, records), is_streamed=True)
    continuations = 0
    if file.dialect and tally.may_span_lines:
        continuations = count_continuation_lines(parts[-1], file.dialect, tally.escape)
    rows = RowCount(max(tally.rows.fewest - continuations, 0), tally.rows.most - continuations)
    is_streamed = continuations > 0 or (file.may_cut and not tally.has_quote)
    return Copy(tuple(parts), rows, is_streamed, tally.escape)


def _copy_from(file: InputFile, skip: int, origin: str) -> tuple[Content, Copy]:
    """Copy all but the first `skip` bytes, and digest all of them."""
    digest = hashlib.sha256(file.salt.encode())
    size = 0

    def new_chunks() -> Iterator[bytes]:
        nonlocal size
        for chunk in _chunks(file):
            digest.update(chunk)
            yield chunk[max(skip - size, 0) :]
            size += len(chunk)
            if file.most_bytes and size > file.most_bytes:
                return

    copy = _write_text(file, file.copy, new_chunks()) if file.encoding else _write_parquet(file.copy, new_chunks())
    return Content(size, digest.hexdigest(), origin), copy


def scan_file(file: InputFile, earlier: Sequence[Content], tonight: Sequence[Content], read_all: bool) -> Scan:
    """Copy what the file holds beyond the contents of earlier nights and of tonight's other files.

    With `read_all`, what earlier nights read is copied again.
    """
    prefixes = _known_prefixes(file, [*earlier, *tonight])
    contents = tuple(prefix.content for prefix in prefixes)
    was_read = any(content in earlier for content in contents)
    cut = [prefix.content for prefix in takewhile(lambda prefix: prefix.half_line, prefixes)]
    supersedes = tuple(content for content in cut if content in tonight)
    prefixes = [prefix for prefix in prefixes if prefix.content in earlier or prefix.content not in supersedes]
    origin = prefixes[0].content.origin if prefixes else file.origin
    half_line = None
    if prefixes and prefixes[0].half_line:
        half_line = _write_text(file, f"{file.copy}-half", [prefixes[0].half_line])
    if read_all:
        prefixes = [prefix for prefix in prefixes if prefix.content in tonight and prefix.content not in supersedes]
    continues = prefixes[0].content if prefixes else None
    if continues and file.encoding is None:  # A Parquet file cannot grow, so it is that content.
        return Scan(continues, None, contents, was_read, continues)
    skip = continues.size - len(prefixes[0].half_line) if continues else 0
    content, copy = _copy_from(file, skip, origin)
    has_rows = copy.rows.fewest > 0
    return Scan(content, copy if has_rows else None, contents, was_read, continues, half_line, supersedes)


def scan_group(group: Group, *, read_all: bool) -> dict[str, Scan | str]:
    """Each file's scan, or what is wrong with the file."""
    results: dict[str, Scan | str] = {}
    tonight: list[Content] = []
    for file in group.files:
        try:
            scan = scan_file(file, group.known, tonight, read_all)
        except UnicodeError:
            results[file.uri] = f"it is not {file.encoding} text, so set the encoding under options"
        except READ_ERRORS as error:
            results[file.uri] = str(error)
        else:
            results[file.uri] = scan
            tonight.append(scan.content)
    return results
