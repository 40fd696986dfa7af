"""What a run has found out so far. Single stages hand it on through the warehouse, and the report is made from it."""

from yeanay.common.settings import Record
from yeanay.evaluation.comparison import Comparison
from yeanay.ingest.counts import IngestCounts
from yeanay.scoring.prediction import PredictionResults
from yeanay.store.warehouse import FORMAT_VERSION


class LogSummary(Record):
    users: int
    items: int
    labels: dict[str, int]  # pairs
    events: dict[str, int]  # by label
    new_events: dict[str, int]  # since the published run
    fresh_at: int  # the as-of time of the last run that found new events
    rule_counts: list[int]  # events by rule; the last are those that no rule matches
    unmatched: dict[str, int]  # the same by event type
    held_back: int
    left_out: int = 0  # stored events outside the window, or that the config has since come to filter or reject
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
    batch: int | None = None  # the last batch of events that it saw
    partitions: int | None = None
    fingerprint: str | None = None  # of the settings that the stored models depend on
    ingest: IngestCounts | None = None
    log: LogSummary | None = None
    trainings: dict[str, Training] = {}
    has_risk: bool = False
    choosing: str | None = None  # a digest of the settings under which the comparison was made
    comparison: Comparison | None = None
    prediction: PredictionResults | None = None
    not_served: str | None = None  # why no pyfunc was registered
    lists: dict[str, int] | None = None
