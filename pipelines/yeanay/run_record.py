"""What a run has found out so far. Single stages hand it on through the warehouse, and the report is made from it."""

from typing import Any

from yeanay.comparison import Comparison
from yeanay.model_store import FORMAT_VERSION
from yeanay.settings import Record


class IngestCounts(Record):
    read: int
    accepted: int
    filtered: int
    rejected: int
    reasons: dict[str, int]
    input_version: int | None

    @property
    def outcomes(self) -> dict[str, int]:
        """They add up to `read`."""
        return self.model_dump(exclude={"read", "reasons", "input_version"})


class LogSummary(Record):
    users: int
    items: int
    labels: dict[str, int]  # pairs
    rule_counts: list[int]  # events by rule; the last are those that no rule matches
    unmatched: dict[str, int]  # the same by event type
    held_back: int
    span: tuple[int, int] | None


class Training(Record):
    mlflow_run: str
    seconds: float
    curve: list[dict[str, float]]
    notes: list[str]


class RunRecord(Record):
    format_version: int = FORMAT_VERSION
    run_id: str
    as_of: int
    events_version: int | None = None
    partitions: int | None = None
    fingerprint: str | None = None  # of the settings that the stored models depend on
    ingest: IngestCounts | None = None
    log: LogSummary | None = None
    trainings: dict[str, Training] = {}
    has_risk: bool = False
    recommend: dict[str, Any] | None = None  # the settings under which the comparison was made
    comparison: Comparison | None = None
    lists: dict[str, int] | None = None
