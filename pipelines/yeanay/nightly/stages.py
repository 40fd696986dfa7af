"""The stages up to the choice of a winner. Each takes values and returns values."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame

from yeanay.common.errors import YeanayError
from yeanay.common.settings import format_microseconds
from yeanay.common.times import format_time
from yeanay.dataset.blocks import Dataset
from yeanay.evaluation.experiment import Results, dataset_for, evaluate_models
from yeanay.feedback import Feedback
from yeanay.ingest import job as ingestion
from yeanay.ingest.counts import IngestCounts
from yeanay.ingest.history import events_as_of
from yeanay.ingest.state import read_ledger
from yeanay.models import Model
from yeanay.models.base import Fitted
from yeanay.models.risk import Risk
from yeanay.nightly.context import Context
from yeanay.report.record import LogSummary, Training
from yeanay.scoring.stored_models import load_model, save_model
from yeanay.store.releases import RELEASES, read_releases
from yeanay.store.tracking import Run


@dataclass(frozen=True)
class Snapshot:
    """The events that a run works on: those stored up to a batch, labelled and in blocks."""

    batch: int
    events: DataFrame
    dataset: Dataset


def ingest(context: Context, reload: bool = False, force: bool = False) -> IngestCounts:
    """Add what is new in the input to `events`."""
    with context.step("Ingest", "ingest"):
        counts = ingestion.ingest(context.warehouse, context.executors, context.config, reload, force)
    context.run.log_metrics({"read": counts.read} | counts.outcomes, "rows_")
    if counts.input_version is not None:
        source = context.config.input
        context.run.log_table("input", source.table or source.path or "", counts.input_version)
    return counts


def _batch_to_read(context: Context, as_of: int) -> int:
    """Return the last batch, or for a past night that is made again, the last that this night saw."""
    warehouse = context.warehouse
    last_batch = read_ledger(warehouse).batch
    if not last_batch:
        raise YeanayError(f"There is no table {warehouse.location('events')} yet: run `yeanay ingest` first.")
    if context.config.destination:
        for release in reversed(read_releases(warehouse, RELEASES)):
            if release.as_of == as_of:
                return release.batch
    return last_batch


def read_snapshot(context: Context, as_of: int, batch: int | None = None, partitions: int | None = None) -> Snapshot:
    """Read and label the events. A run that goes on from an earlier stage gives that stage's batch and partitions."""
    batch = batch or _batch_to_read(context, as_of)
    events = events_as_of(context.warehouse, batch)
    dataset = Dataset.from_events(context.executors, events, context.config, as_of, partitions)
    return Snapshot(batch, events, dataset)


def summarise_log(dataset: Dataset) -> LogSummary:
    feedback = dataset.everything
    return LogSummary(
        users=feedback.user_count,
        items=feedback.item_count,
        labels=feedback.label_counts,
        events=dataset.events_by_label(dataset.rule_counts),
        rule_counts=dataset.rule_counts.tolist(),
        unmatched=dataset.unmatched_events(),
        held_back=dataset.held_back,
        left_out=dataset.left_out,
        span=feedback.span,
        horizon=dataset.horizon,
    )


def label(context: Context, as_of: int) -> tuple[Snapshot, LogSummary]:
    """Label the stored events, and tell MLflow what was read."""
    with context.step("Label", "label"):
        snapshot = read_snapshot(context, as_of)
        log = summarise_log(snapshot.dataset)
    run = context.run
    run.log_table("events", context.warehouse.location("events"), context.warehouse.version("events"))
    run.log_params({"as_of": format_time(as_of), "partitions": snapshot.dataset.partitions})
    if log.horizon:
        run.log_params({"horizon_used": format_microseconds(log.horizon)})
    run.log_metrics(log.labels, "pairs_")
    run.log_metrics({"users": log.users, "items": log.items})
    run.log_metrics({"held_back": log.held_back, "unmatched": log.rule_counts[-1]}, "events_")
    return snapshot, log


def write_feedback(context: Context, dataset: Dataset) -> None:
    with context.step("Write the feedback", "feedback"):
        context.warehouse.replace("feedback", dataset.everything.to_frame())


def split(context: Context, dataset: Dataset) -> None:
    """Build the holdouts, after refusing any model that the log is too large for."""
    with context.step("Split", "split"):
        for model in context.config.models.values():
            model.refuse_if_unsuited(dataset.everything)
        dataset.holdouts  # noqa: B018  Built here, so that it is timed here.


def fit(context: Context, model: Model | Risk, feedback: Feedback, title: str, metric: str) -> tuple[Fitted, Training]:
    """Fit a model under a progress bar."""
    curve = []
    with context.step(title, metric) as step:

        def progress(epochs: int, figures: dict[str, float]) -> None:
            if figures:
                curve.append(figures)
            step.advance(epochs, {name: value for name, value in figures.items() if name.endswith("loss")})

        fitted = model.fit(feedback, context.config.seed, progress)
    return fitted, Training(mlflow_run=context.run.id, seconds=step.seconds, curve=curve, notes=fitted.notes)


@contextmanager
def child_run(
    context: Context, title: str, name: str, model: Model, partitions: int | None, caution: float = 0
) -> Iterator[Context]:
    """Give the context with a new MLflow run under its own, for one model of a log in this many blocks."""
    with context.run.start_child(title, name).active() as child:
        shared = {
            "partitions": model.own_partitions or partitions,
            "seed": context.config.seed,
            "caution": f"{caution:g}",
        }
        child.log_params(model.model_dump(mode="json") | shared)
        yield replace(context, run=child)


def fit_on_training(context: Context, dataset: Dataset, model: Model, title: str) -> tuple[Fitted, Training]:
    """Fit a model on the training split, and log its curve to the context's run."""
    feedback = dataset_for(dataset, model).training
    fitted, training = fit(context, model, feedback, title, "train")
    context.run.log_curve(training.curve)
    return fitted, training


def _candidate_folder(context: Context, run_id: str, name: str) -> str:
    return f"{context.warehouse.run_folder(run_id)}/candidates/{name}"


def train(context: Context, dataset: Dataset) -> tuple[dict[str, Fitted], dict[str, Training]]:
    """Fit and store every model on the training split."""
    split(context, dataset)
    candidates = {}
    trainings = {}
    for name, model in context.config.models.items():
        with child_run(context, name, name, model, dataset.partitions) as child:
            candidates[name], trainings[name] = fit_on_training(child, dataset, model, f"Train {name}")
            folder = _candidate_folder(context, context.run.id, name)
            save_model(folder, candidates[name], dataset_for(dataset, model).training, model.model_dump(mode="json"))
    return candidates, trainings


def load_candidate(context: Context, dataset: Dataset, run_id: str, name: str) -> Fitted:
    """Load a model that `train` stored in the given run."""
    fitted, _ = load_model(_candidate_folder(context, run_id, name), dataset, training=True)
    return fitted


def evaluate(
    context: Context, dataset: Dataset, trainings: Mapping[str, Training], candidate: Callable[[str], Fitted]
) -> Results:
    """Measure the candidates, each under its own MLflow run, and choose the winner."""

    def fit_risk(training: Feedback) -> Fitted:
        fitted, _ = fit(context, context.config.recommend.risk, training, "Train the risk model", "risk")
        return fitted

    @contextmanager
    def watch(name: str) -> Iterator[None]:
        child = Run(context.run.tracker, trainings[name].mlflow_run)
        with child.active(), replace(context, run=child).step(f"Evaluate {name}", "evaluate"):
            yield

    return evaluate_models(dataset, context.config, candidate, fit_risk, watch)
