"""What has been ingested, and whether that agrees with the `events` table. docs/storage.md has the format."""

from typing import NamedTuple

from yeanay.common.settings import Record
from yeanay.config.sources import History
from yeanay_udfs.data.input_files import Content

LEDGER_FORMAT = 2


class SeenFile(Record):
    size: int
    modified: int
    content: Content


class SeenTable(Record):
    id: str  # Delta's, which changes when a table is dropped and made again
    version: int


class Extent(NamedTuple):
    """What the `events` table says of itself."""

    rows: int
    last_batch: int


class Ledger(Record):
    format_version: int = LEDGER_FORMAT
    batch: int = 0  # the last one that counts
    rows: int | None = None  # of `events` after that batch; None where that is not known
    events_version: int | None = None  # Delta's, at which `events` was last seen to agree with this ledger
    files: dict[str, SeenFile] = {}  # the input as it last was
    contents: dict[str, list[Content]] = {}  # all that was ever read, by its first row
    origins: dict[str, list[str]] = {}  # all that was ever read, by file or table
    table: SeenTable | None = None
    patchy_columns: list[str] = []  # those that the input lacked for some of the stored rows
    location: str = ""
    reading: str = ""  # a digest of the settings that decide which rows are accepted
    labelling: str = ""  # a digest of the label rules, which can reject rows too
    history: History | None = None
    has_rejects: bool = False
    is_rebuilt: bool = False  # it was lost or stale, and does not know what the stored rows came from
    is_writing: bool = False  # `rejects` and `removed_events` may hold rows of a batch that does not count
    pending: "Ledger | None" = None  # the next ledger, which counts as soon as `events` has changed to agree with it

    def agrees_with(self, extent: Extent | None) -> bool:
        """`extent` is None where there is no `events` table."""
        if not self.batch:  # The table may hold a first batch that was cut short.
            return extent is None or extent.last_batch <= 1
        if extent is None:
            return False
        return extent.last_batch <= self.batch and self.rows in (None, extent.rows)

    def resolved(self, extent: Extent | None) -> "Ledger":
        """The ledger that counts after a run that may have been cut short."""
        if self.pending and self.pending.agrees_with(extent) and not self.agrees_with(extent):
            return self.pending
        return self.model_copy(update={"pending": None})
