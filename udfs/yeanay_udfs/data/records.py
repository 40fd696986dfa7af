"""Counts the records of a text file without Spark, so that what Spark reads can be checked, and finds its quoting."""

import csv
import json
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.compression import UnreadableFile, open_text

LONGEST_RECORD = 1_000_000
_BLANKS = "".join(map(chr, range(33)))  # what Spark trims from a line to see whether it is empty
_MOST_VOTES = 1000


class Dialect(NamedTuple):
    """Of delimited text. Without an `escape`, the file's own quoting decides."""

    separator: str
    quote: str = '"'
    escape: str | None = None
    comment: str = ""


class RowCount(NamedTuple):
    """A reader may skip an empty line or give a row for it, so there are two bounds."""

    fewest: int
    most: int


def _well_quoted_line(dialect: Dialect, inside_quotes: str) -> re.Pattern[str]:
    separator = re.escape(dialect.separator)
    field = rf'(?: *+"(?:{inside_quotes})*+" *|(?! *")(?:(?!{separator}).)*+)'
    return re.compile(rf"{field}(?:{separator}{field})*+")


@dataclass
class LineTally:
    """What the lines of a file have shown so far."""

    dialect: Dialect | None
    lines: int = 0
    skippable: int = 0  # empty lines and comments
    has_quote: bool = False
    may_span_lines: bool = False
    backslash_votes: int = 0  # lines that make sense only with \" for a quote, less those that do only with ""
    voters: int = 0

    def add(self, chunk: bytes) -> None:
        """Take in whole lines, of which the file's last may lack its line break."""
        if not chunk:
            return
        comment = self.dialect.comment if self.dialect else ""
        characters = np.frombuffer(chunk, np.uint8)
        first_characters = np.append(characters[0], characters[1:][characters[:-1] == ord("\n")])
        self.lines += len(first_characters)
        if comment or first_characters.min() <= ord(" "):
            lines = (line.strip(_BLANKS) for line in chunk.decode().removesuffix("\n").split("\n"))
            self.skippable += sum(not line or line[0] == comment for line in lines)
        if self.dialect and self.dialect.quote and self.dialect.quote.encode() in chunk:
            self._add_quotes(chunk, self.dialect)

    def _add_quotes(self, chunk: bytes, dialect: Dialect) -> None:
        quote = dialect.quote.encode()
        has_backslash = (dialect.escape or "\\").encode() + quote in chunk and dialect.escape != dialect.quote
        self.has_quote = True
        self.may_span_lines = (
            self.may_span_lines or has_backslash or any(line.count(quote) % 2 for line in chunk.split(b"\n"))
        )
        if has_backslash and self.voters < _MOST_VOTES:
            with_backslash = _well_quoted_line(dialect, r'[^"\\]|\\.')
            with_doubling = _well_quoted_line(dialect, r'[^"]|""')
            for line in chunk.decode().split("\n"):
                if '\\"' in line:
                    self.backslash_votes += bool(with_backslash.fullmatch(line)) - bool(with_doubling.fullmatch(line))
                    self.voters += 1

    @property
    def escape(self) -> str:
        """What comes before a quote within quotes: a backslash as Spark writes it, or a quote as all others do."""
        dialect = self.dialect or Dialect(",")
        return dialect.escape or ("\\" if self.backslash_votes > 0 else dialect.quote)

    @property
    def rows(self) -> RowCount:
        return RowCount(self.lines - self.skippable, self.lines)


def count_continuation_lines(uri: str, dialect: Dialect, escape: str) -> int:
    """How many lines continue a quoted field.

    It is 0 unless every quote is in order: a stray one would swallow the rows after it, so then lines stand alone.
    """
    csv.field_size_limit(LONGEST_RECORD)
    escaped = re.compile(f"{re.escape(escape)}[{re.escape(escape + dialect.quote)}]")
    with open_text(uri, "utf-8") as text:
        lines = (line.replace(dialect.separator, "\x1f") for line in text)
        if escape != dialect.quote:
            lines = (escaped.sub("", line) for line in lines)
        reader = csv.reader(lines, delimiter="\x1f", quotechar=dialect.quote, skipinitialspace=True, strict=True)
        try:
            records = sum(1 for _ in reader)
        except csv.Error:
            return 0
        return reader.line_num - records


def count_json_document(uri: str) -> int:
    """The records of a file that is one JSON array or object."""
    with open_text(uri, "utf-8") as text:
        try:
            document = json.load(text)
        except json.JSONDecodeError as error:
            raise UnreadableFile(f"it is neither JSON lines nor one whole JSON document ({error})") from None
    return len(document) if isinstance(document, list) else 1
