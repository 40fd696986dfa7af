"""What a run found. Single stages hand it on as a draft; once the gate has spoken, it is stored and never changes."""

from typing import Any, Literal

from pydantic import model_validator

from yeanay.common.estimates import Estimate
from yeanay.common.settings import Record
from yeanay.evaluation.comparison import Comparison
from yeanay.ingest.counts import IngestCounts
from yeanay.scoring.prediction import PredictionResults
from yeanay.store.warehouse import FORMAT_VERSION


class LogSummary(Record):
    """The whole log, as the run's models saw it."""

    users: int
    items: int
    labels: dict[str, int]  # pairs by label
    events: dict[str, int]  # events by label
    rule_counts: list[int]  # events by rule; the last are those that no rule matches
    unmatched: dict[str, int]  # those, by event type
    held_back: int  # events after the as-of time
    left_out: int = 0  # stored events outside the window, or that the config has since come to filter or reject
    span: tuple[int, int] | None
    horizon: int = 0  # microseconds; 0 without times


class EventMix(Record):
    """What one night's events look like beside all earlier ones. A figure is NaN where it cannot be measured."""

    users: int  # how many users, and how many distinct events, the figures are measured on
    events: int
    positive: float  # shares of the events
    negative: float
    known_users: float
    known_items: float
    popular_items: float  # of the events on known items, the share on the tenth that had most events
    taste: float  # the correlation of an item's popularity with that of its user's other items
    agreement: float  # the correlation of an event's label with its user's and its item's earlier labels


class Night(Record):
    """The events that arrived between two runs."""

    start: int | None  # None for all that the first run of a log without times found
    end: int
    events: int
    mix: EventMix | None = None  # None where there are too few users to tell


class Arrivals(Record):
    """The events that are new since the published run, and recent nights to compare them with, oldest first."""

    new: list[Night] = []  # tonight's come last, after those of any nights that the gate refused
    usual: list[Night] = []
    fresh_at: int  # the as-of time of the last run that found new events

    @property
    def new_events(self) -> int:
        return sum(night.events for night in self.new)


class Outcome(Record):
    """How the lists of an earlier release did on the events that followed it."""

    as_of: int  # the release's
    users: int  # who had a list, and then liked something
    precision: Estimate
    fdr: Estimate


class Changes(Record):
    """Tonight beside the release that was in use."""

    turnover: float | None  # the share of the lists' items that are new to their list; None if no user had both
    outcome: Outcome | None


class Training(Record):
    """One model's fit on the training split."""

    mlflow_run: str
    seconds: float
    curve: list[dict[str, float]]
    notes: list[str]


class Verdict(Record):
    """What the gate said. `--force` turns "refused" into "overridden", and does nothing for "broken"."""

    outcome: Literal["passed", "overridden", "refused", "broken"]
    problems: list[str] = []

    @property
    def allows_publishing(self) -> bool:
        return self.outcome in ("passed", "overridden")


class RunRecord(Record):
    format_version: int = FORMAT_VERSION
    run_id: str
    as_of: int
    batch: int | None = None  # the last batch of events that it saw
    partitions: int | None = None
    fingerprint: str | None = None  # of the settings that the stored models depend on
    trained_by: str | None = None  # the earlier run whose candidate models it uses, if it trained none
    ingest: IngestCounts | None = None
    log: LogSummary | None = None
    arrivals: Arrivals | None = None
    trainings: dict[str, Training] = {}
    has_risk: bool = False
    choosing: str | None = None  # a digest of the settings under which the comparison was made
    comparison: Comparison | None = None
    prediction: PredictionResults | None = None
    next_like_rates: dict[str, Estimate] = {}  # of the similar items, by split
    not_served: str | None = None  # why no pyfunc was registered
    lists: dict[str, int] | None = None
    changes: Changes | None = None
    verdict: Verdict | None = None

    @model_validator(mode="before")
    @classmethod
    def _move_fresh_at(cls, values: Any) -> Any:
        """Records that have no `arrivals` keep this time in `log`."""
        log = values.get("log") if isinstance(values, dict) else None
        if isinstance(log, dict) and "fresh_at" in log:
            return values | {"arrivals": {"fresh_at": log["fresh_at"]}}
        return values
