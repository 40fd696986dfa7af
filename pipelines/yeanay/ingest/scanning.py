"""Finds out what is new in a source's files, copies that to scratch storage, and plans the night from it."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from yeanay.common.errors import YeanayError
from yeanay.config.sources import History, Setting, Source
from yeanay.ingest.layouts import Head, read_head
from yeanay.ingest.ledger import Ledger
from yeanay.ingest.listing import Listed, hive_folders
from yeanay.ingest.plan import Mode, Plan, ScannedFile, files_to_scan, has_lost_content, plan_files
from yeanay_udfs.data.input_files import Group, InputFile, Scan, scan_group
from yeanay_udfs.data.records import Dialect

Scans = dict[str, Scan | str]

_PREVIEW_FILES = 20
_PREVIEW_BYTES = 4 * 2**20
# Options that the listing or the copy has already obeyed, and those that would make Spark drop or guess something.
_NOT_FOR_SPARK = {
    *("pathglobfilter", "recursivefilelookup", "modifiedafter", "modifiedbefore", "basepath", "compression"),
    *("sep", "delimiter", "header", "encoding", "charset", "linesep"),
    *("inferschema", "mode", "ignorecorruptfiles", "ignoremissingfiles", "columnnameofcorruptrecord"),
}


class PlannedFiles(NamedTuple):
    plan: Plan
    scans: Mapping[str, Scan]
    heads: Mapping[str, Head]


def spark_options(source: Source) -> dict[str, Setting]:
    return {key.lower(): value for key, value in source.options.items() if key.lower() not in _NOT_FOR_SPARK}


def _input_file(uri: str, copy: str, head: Head, source: Source, preview: bool) -> InputFile:
    dialect = None
    if head.layout.separator:
        given = {
            name: str(value) for name in ("quote", "escape", "comment") if (value := source.option(name)) is not None
        }
        dialect = Dialect(head.layout.separator, **given)
    return InputFile(
        uri=uri,
        copy=copy,
        origin=uuid.uuid4().hex[:16],
        salt="/".join([*hive_folders(uri), *head.layout.names]).lower(),
        encoding=head.encoding,
        skipped_lines=head.skipped_lines,
        dialect=dialect,
        is_json_document=head.is_json_document,
        may_cut=dialect is not None and not spark_options(source),
        most_bytes=_PREVIEW_BYTES if preview and head.encoding and not head.is_json_document else None,
    )


@dataclass(frozen=True)
class Scanner:
    source: Source
    listing: Mapping[str, Listed]
    new_folder: Callable[[], str]  # in scratch storage
    run_each: Callable[[Callable[[Group], Scans], Sequence[Group]], Iterable[Scans]]  # as on the executors
    preview: bool = False  # only the start of the first few files

    def _heads(self, ledger: Ledger, mode: Mode) -> dict[str, Head]:
        """Of the files that this mode reads. Those without rows are left out."""
        uris = files_to_scan(ledger, self.listing, mode)[: _PREVIEW_FILES if self.preview else None]
        return {uri: head for uri in uris if (head := read_head(uri, self.source, self.listing[uri].size))}

    def _groups(self, heads: Mapping[str, Head], ledger: Ledger) -> list[Group]:
        folder = self.new_folder()
        alike = defaultdict(list)
        for number, (uri, head) in enumerate(heads.items()):
            alike[head.start].append(_input_file(uri, f"{folder}/{number}", head, self.source, self.preview))
        groups = []
        for start, files in alike.items():
            # A file whose first row was half written did not start as it does now.
            last_seen = [ledger.files[file.uri].content for file in files if file.uri in ledger.files]
            groups.append(Group(files, [*ledger.contents.get(start, []), *last_seen]))
        return groups

    def plan(self, ledger: Ledger, mode: Mode, history: History | None) -> PlannedFiles:
        heads = self._heads(ledger, mode)
        scans = {}
        for results in self.run_each(partial(scan_group, read_all=mode is not Mode.NEW), self._groups(heads, ledger)):
            for uri, result in results.items():
                if isinstance(result, str):
                    raise YeanayError(f"Cannot read {uri}: {result.rstrip('.')}.")
                scans[uri] = result
        scanned = {uri: ScannedFile(self.listing[uri], heads[uri].start, scan) for uri, scan in scans.items()}
        if history == "mirror" and mode is Mode.NEW and has_lost_content(ledger, self.listing, scanned):
            return self.plan(ledger, Mode.AGAIN, history)  # Only all the files can say which stored rows are gone.
        return PlannedFiles(plan_files(ledger, self.listing, scanned, mode, history), scans, heads)
