"""Copies the part of an input file that has not been read before into scratch storage.

A file is known by its content, not its name. Spark then reads the copy, which cannot change under it, is not
compressed and is plain UTF-8 that starts at the header.
"""

import csv
import hashlib
import io
import json
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from yeanay_udfs.runtime.arrays import Arrays
from yeanay_udfs.runtime.storage import WholeFile, locate

LONGEST_RECORD = 1_000_000
_CHUNK, _PART_BYTES = 2**16, 2**24


class InputFile(NamedTuple):
    uri: str
    copy: str
    origin: str  # for its rows, unless it continues content that is known
    salt: str = ""  # what is part of the content without being in the file, such as a day=... folder
    encoding: str | None = None  # None for Parquet
    skipped_lines: int = 0  # the header and what is above it
    separator: str | None = None
    most_bytes: int | None = None  # for a preview
    may_cut: bool = False  # only a " can make a record span lines, so until one comes the copy may be cut into parts


class Content(NamedTuple):
    size: int
    digest: str
    origin: str


class Copied(NamedTuple):
    content: Content
    new_bytes: int
    is_whole: bool  # it continues nothing that is known
    replaces: str | None  # an origin whose last line was read while only half written
    is_streamed: bool  # parse each part as one stream: quotes span lines, or there are none and it is faster
    new_lines: int
    parts: list[str]


class UnreadableFile(Exception):
    pass


def open_text(uri: str, encoding: str) -> io.TextIOWrapper:
    filesystem, path = locate(uri)
    return io.TextIOWrapper(filesystem.open_input_stream(path), "utf-8-sig" if encoding == "utf-8" else encoding)


def _chunks(file: InputFile) -> Iterator[bytes]:
    if file.encoding is None:
        filesystem, path = locate(file.uri)
        with filesystem.open_input_stream(path, compression=None) as stream:
            yield from iter(lambda: stream.read(2**22), b"")
        return
    with open_text(file.uri, file.encoding) as text:
        for _ in range(file.skipped_lines):
            text.readline()
        while start := text.read(_CHUNK):
            rest = text.readline(LONGEST_RECORD)
            if len(rest) + len(start) - start.rfind("\n") - 1 >= LONGEST_RECORD:
                raise UnreadableFile(f"it has a line past the limit of {LONGEST_RECORD:,} characters")
            yield (start + rest).encode()


def _known_start(file: InputFile, known: list[Content]) -> tuple[Content | None, bool]:
    """The longest known content that the file starts with, and whether that ended in the middle of a line."""
    wanted: dict[int, dict[str, Content]] = {}
    for content in known:
        wanted.setdefault(content.size, {})[content.digest] = content
    sizes, digest, position = sorted(wanted, reverse=True), hashlib.sha256(file.salt.encode()), 0
    found, is_cut = None, False
    for chunk in _chunks(file) if known else ():
        start = 0
        while sizes and sizes[-1] <= position + len(chunk):
            end = sizes[-1] - position
            digest.update(chunk[start:end])
            start = end
            if match := wanted[sizes.pop()].get(digest.hexdigest()):
                found, is_cut = match, end < len(chunk) and b"\n" not in chunk[max(end - 1, 0) : end + 1]
        if not sizes:
            break
        digest.update(chunk[start:])
        position += len(chunk)
    return found, is_cut


def _has_quoted_line_breaks(uri: str, separator: str) -> bool:
    """Only if every quote is in order. Otherwise a stray one would swallow the rows after it, so lines stand alone."""
    csv.field_size_limit(LONGEST_RECORD)
    with open_text(uri, "utf-8") as text:
        lines = (line.replace(separator, "\x1f") for line in text)
        reader = csv.reader(lines, delimiter="\x1f", skipinitialspace=True, strict=True)
        try:
            return sum(1 for _ in reader) < reader.line_num
        except csv.Error:
            return False


def copy_new_part(file: InputFile, known: list[Content]) -> Copied:
    start, is_cut = _known_start(file, known)
    continued = None if is_cut else start
    skip, digest, size = continued.size if continued else 0, hashlib.sha256(file.salt.encode()), 0
    is_plain, has_open_quote, lines, last, parts = file.may_cut, False, 0, b"", [file.copy]
    with ExitStack() as stack:
        copy = stack.enter_context(WholeFile(file.copy))
        for chunk in _chunks(file):
            digest.update(chunk)
            new, size = chunk[max(skip - size, 0) :], size + len(chunk)
            if is_plain and copy.tell() > _PART_BYTES:
                stack.close()
                parts.append(f"{file.copy}-{len(parts)}")
                copy = stack.enter_context(WholeFile(parts[-1]))
            copy.write(new)
            lines, last = lines + int(np.count_nonzero(np.frombuffer(new, np.uint8) == ord("\n"))), new[-1:]
            if file.separator and not has_open_quote and b'"' in new:
                is_plain, has_open_quote = False, any(line.count(b'"') % 2 for line in new.split(b"\n"))
            if file.encoding and file.most_bytes and size > file.most_bytes:
                break
    content = Content(size, digest.hexdigest(), continued.origin if continued else file.origin)
    replaces = start.origin if start and is_cut else None
    is_streamed = is_plain or (has_open_quote and _has_quoted_line_breaks(parts[-1], file.separator or ""))
    return Copied(content, size - skip, start is None, replaces, is_streamed, lines + (last not in b"\n"), parts)


def copy_groups(block: int, _: Arrays, *, groups: list[tuple[list[InputFile], list[Content]]], blocks: int) -> Arrays:
    """Files that start alike form a group, with the known contents that start so. They are taken in turn."""
    results: dict[str, Any] = {}
    for files, known in groups[block::blocks]:
        seen = list(known)
        for file in files:
            try:
                copied = results[file.uri] = copy_new_part(file, seen)
                seen.append(copied.content)
            except UnicodeError:
                results[file.uri] = f"it is not {file.encoding} text, so set the encoding under options"
            except (UnreadableFile, OSError, pa.ArrowException) as error:
                results[file.uri] = str(error)
    return {"results": pa.array([json.dumps(results)])}
