"""Decides what a night adds and what it may remove. Nothing here reads or writes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Literal, NamedTuple

from yeanay.config.sources import History
from yeanay.ingest.ledger import Ledger, SeenFile, SeenTable
from yeanay.ingest.listing import Listed
from yeanay_udfs.data.input_files import Scan

TableChange = Literal["none", "appended", "other"]
_APPENDS = ("WRITE", "STREAMING UPDATE")
_LEAVE_ROWS_ALONE = ("VACUUM", "SET TBLPROPERTIES", "UNSET TBLPROPERTIES", "ADD COLUMN", "ADD CONSTRAINT", "CLUSTER BY")


class Mode(Enum):
    """How much of the input a night reads, and why."""

    NEW = auto()  # what the ledger does not cover
    AGAIN = auto()  # all of it, since other settings may accept rows that were not stored
    REBUILD = auto()  # all of it, since the ledger cannot say what was read
    RELOAD = auto()  # all of it, in place of what it gave before


class Overlap(IntEnum):
    """How likely it is that `events` already holds a source's rows."""

    NONE = auto()  # they were appended
    POSSIBLE = auto()  # a new file, which might be a cumulative export
    CONTINUED = auto()  # the same, but it starts with what was read under another name, and that part is left out
    LIKELY = auto()  # it took the place of a file that was read
    CERTAIN = auto()  # it is being read again


@dataclass(frozen=True)
class Scope:
    """The stored rows that are removed unless tonight's rows include them."""

    everything: bool = False
    period: bool = False  # those of the period that tonight's rows cover
    sources: frozenset[str] = frozenset()
    origins: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Plan:
    ledger: Ledger  # as it will be
    add: Mapping[str, Overlap] = field(default_factory=dict)  # by file or table
    replace: Scope | None = None
    half_lines: tuple[str, ...] = ()  # files whose last line was stored half written, and is now whole
    reread_origins: frozenset[str] = frozenset()  # their rejects are written afresh

    @property
    def is_empty(self) -> bool:
        return not self.add and not self.replace


@dataclass(frozen=True)
class ScannedFile:
    listed: Listed
    start: str
    scan: Scan


class Commit(NamedTuple):
    """Of a Delta table's history."""

    version: int
    operation: str
    mode: str | None = None


def _unchanged(ledger: Ledger, listing: Mapping[str, Listed]) -> dict[str, SeenFile]:
    return {uri: seen for uri, seen in ledger.files.items() if listing.get(uri) == (seen.size, seen.modified)}


def files_to_scan(ledger: Ledger, listing: Mapping[str, Listed], mode: Mode) -> list[str]:
    """Shorter files first, since a longer one may continue them."""
    skipped = _unchanged(ledger, listing) if mode is Mode.NEW else {}
    return sorted(listing.keys() - skipped, key=lambda uri: (listing[uri].size, uri))


def has_lost_content(ledger: Ledger, listing: Mapping[str, Listed], scanned: Mapping[str, ScannedFile]) -> bool:
    """Whether anything that the input held last night is in none of its files now."""
    present = {seen.content for seen in _unchanged(ledger, listing).values()}
    for file in scanned.values():
        present |= {file.scan.content, *file.scan.prefixes}
    return any(seen.content not in present for seen in ledger.files.values())


def _overlap(uri: str, file: ScannedFile, ledger: Ledger, has_lost: bool, origin_count: int) -> Overlap:
    scan = file.scan
    before = ledger.files.get(uri)
    if scan.continues:
        has_grown = before is not None and before.content == scan.continues
        return Overlap.NONE if has_grown or origin_count == 1 else Overlap.CONTINUED
    is_text = scan.copy is not None and not scan.copy.schema
    starts_as_before = is_text and bool(ledger.contents.get(file.start))
    return Overlap.LIKELY if has_lost or starts_as_before else Overlap.POSSIBLE


def _scope(ledger: Ledger, listing: Mapping[str, Listed], scanned: Mapping[str, ScannedFile]) -> Scope:
    """All that the present files, or earlier files of their names, ever gave."""
    origins = {origin for uri in listing for origin in ledger.origins.get(uri, [])}
    origins |= {file.scan.content.origin for file in scanned.values()}
    return Scope(sources=frozenset(listing), origins=frozenset(origins))


def _next_ledger(
    ledger: Ledger, listing: Mapping[str, Listed], scanned: Mapping[str, ScannedFile], replace: Scope | None
) -> Ledger:
    after = ledger.model_copy(deep=True, update={"files": _unchanged(ledger, listing), "table": None})
    if replace:  # What is removed must be read again, should it ever come back.
        for alike in after.contents.values():
            alike[:] = [each for each in alike if not replace.everything and each.origin not in replace.origins]
    for uri, file in scanned.items():
        content = file.scan.content
        after.files[uri] = SeenFile(size=file.listed.size, modified=file.listed.modified, content=content)
        after.origins[uri] = sorted({*after.origins.get(uri, []), content.origin})
        if content not in after.contents.setdefault(file.start, []):
            after.contents[file.start].append(content)
    return after


def plan_files(
    ledger: Ledger,
    listing: Mapping[str, Listed],
    scanned: Mapping[str, ScannedFile],
    mode: Mode,
    history: History | None,
) -> Plan:
    """Files add events. Only `--reload` and `history: mirror` remove any."""
    replace = None
    if history == "mirror" and mode is not Mode.NEW:
        replace = Scope(everything=True)
    elif mode is Mode.RELOAD:
        replace = _scope(ledger, listing, scanned)
    has_lost = has_lost_content(ledger, listing, scanned)
    superseded = {content for file in scanned.values() for content in file.scan.supersedes}
    unchanged = _unchanged(ledger, listing)
    after = _next_ledger(ledger, listing, scanned, replace)
    origin_count = len({origin for origins in after.origins.values() for origin in origins})
    add = {}
    for uri, file in scanned.items():
        if not file.scan.copy or file.scan.content in superseded:
            continue
        is_replaced = replace is not None and (replace.everything or uri in ledger.origins)
        is_known = file.scan.was_read or uri in unchanged or is_replaced
        is_read_again = ledger.is_rebuilt or (mode is not Mode.NEW and is_known)
        add[uri] = Overlap.CERTAIN if is_read_again else _overlap(uri, file, ledger, has_lost, origin_count)
    return Plan(
        ledger=after,
        add=add,
        replace=replace,
        half_lines=tuple(uri for uri in add if scanned[uri].scan.half_line),
        reread_origins=_scope(ledger, listing, scanned).origins if mode is not Mode.NEW else frozenset(),
    )


def plan_table(
    ledger: Ledger, name: str, now: SeenTable | None, change: TableChange, mode: Mode, history: History | None
) -> Plan:
    """A table is the truth for the period that it covers."""
    origin = table_origin(ledger, name)
    after = ledger.model_copy(update={"table": now, "files": {}, "origins": ledger.origins | {name: [origin]}})
    if change == "none":
        return Plan(after)
    if change == "appended":
        return Plan(after, {name: Overlap.NONE})
    if history == "keep" and mode is not Mode.RELOAD:
        return Plan(after, {name: Overlap.LIKELY if mode is Mode.NEW else Overlap.CERTAIN})
    replace = Scope(everything=True) if history == "mirror" else Scope(period=True)
    return Plan(after, {name: Overlap.CERTAIN}, replace, reread_origins=frozenset([origin]))


def table_origin(ledger: Ledger, name: str) -> str:
    known = ledger.origins.get(name)
    return known[0] if known else hashlib.sha256(name.encode()).hexdigest()[:16]


def appended_spans(commits: Sequence[Commit], since: int, now: int) -> list[tuple[int, int]] | None:
    """The runs of versions, each from after its first to its last, in which a Delta table gained rows.

    None unless the commits after version `since` are all known, and only append rows or move them between files.
    """
    later = sorted(commit for commit in commits if commit.version > since)
    if now < since or [commit.version for commit in later] != list(range(since + 1, now + 1)):
        return None
    spans: list[tuple[int, int]] = []
    has_compacted = False
    for commit in later:
        if commit.operation in _APPENDS and commit.mode == "Append":
            start = spans.pop()[0] if spans and spans[-1][1] == commit.version - 1 else commit.version - 1
            spans.append((start, commit.version))
        elif commit.operation == "OPTIMIZE":
            has_compacted = True
        elif commit.operation.startswith("VACUUM") and has_compacted and spans:
            return None  # The appended files may be gone.
        elif not commit.operation.startswith(_LEAVE_ROWS_ALONE):
            return None
    return spans


def choose_mode(ledger: Ledger, settings: Ledger, reload: bool) -> Mode:
    """`settings` is the ledger with tonight's digests. Rows that were filtered or rejected are not stored."""
    if reload:
        return Mode.RELOAD
    if ledger.is_rebuilt:
        return Mode.REBUILD
    # New rules may accept rejected rows, or use a column in which a table has changed unnoticed.
    rules_matter = ledger.has_rejects or ledger.table is not None
    has_new_rules = ledger.labelling != settings.labelling and rules_matter
    has_changed = (ledger.reading, ledger.history) != (settings.reading, settings.history) or has_new_rules
    return Mode.AGAIN if ledger.batch and has_changed else Mode.NEW
