"""What has been ingested. Writing it is the moment at which a batch counts; see docs/storage.md."""

from yeanay.common.columns import BATCH
from yeanay.common.settings import Record
from yeanay.store.warehouse import FORMAT_VERSION
from yeanay_udfs.data.input_files import Content


class SeenFile(Record):
    size: int
    modified: int
    content: Content


class Ledger(Record):
    format_version: int = FORMAT_VERSION
    batch: int = 0  # the last one that counts
    is_writing: bool = False  # rows of a later batch may be in the tables, and must go
    superseded: list[str] = []  # origins whose rows must go
    files: dict[str, SeenFile] = {}  # the input as it last was
    contents: dict[str, list[Content]] = {}  # all that was ever read, by its first row
    origins: dict[str, list[str]] = {}  # all that was ever read, by file or table
    table_files: list[str] = []
    location: str = ""
    reading: str = ""  # a digest of the settings that decide which rows are accepted
    labelling: str = ""  # a digest of the label rules, which can reject rows too
    has_rejects: bool = False

    @property
    def later_batches(self) -> str:
        """As a SQL condition: the rows that do not count."""
        return f"{BATCH} > {self.batch}"

    def drop_origins(self, origins: set[str]) -> None:
        """Make their content unknown again, and mark their rows to go."""
        self.superseded = sorted({*self.superseded, *origins})
        self.files = {uri: seen for uri, seen in self.files.items() if seen.content.origin not in origins}
        self.contents = {
            start: [one for one in known if one.origin not in origins] for start, known in self.contents.items()
        }
        self.origins = {name: [one for one in own if one not in origins] for name, own in self.origins.items()}
