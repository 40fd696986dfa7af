"""What became of the rows that an ingest read."""

from yeanay.common.settings import Record


class IngestCounts(Record):
    read: int = 0
    accepted: int = 0
    filtered: int = 0
    rejected: int = 0
    duplicates: int = 0
    removed: int = 0  # of the stored events
    reasons: dict[str, int] = {}  # for rejecting, commonest first
    input_version: int | None = None

    @property
    def outcomes(self) -> dict[str, int]:
        """They add up to `read`."""
        return self.model_dump(include={"accepted", "filtered", "rejected", "duplicates"})
