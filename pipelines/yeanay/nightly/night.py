"""What the stages of one run share: the config, the warehouse, the blocks, the MLflow run and the record."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from yeanay.common import terminal
from yeanay.common.columns import BATCH
from yeanay.common.errors import YeanayError
from yeanay.common.times import format_time, to_microseconds
from yeanay.config.schema import Config
from yeanay.dataset.blocks import Dataset
from yeanay.feedback import Feedback
from yeanay.ingest.apply import read_ledger
from yeanay.models.base import Fitted, Model
from yeanay.models.risk import Risk
from yeanay.report.record import RunRecord, Training
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics, start_session
from yeanay.store.lock import lock_warehouse
from yeanay.store.tracking import Run, Tracker
from yeanay.store.warehouse import Warehouse, create_root, read_json, require_known_format, write_text
from yeanay_udfs.runtime import storage

AsOf = datetime | str | None


def fingerprint(config: Config) -> str:
    """Of the settings that trained models depend on."""
    reading = {"derive", "where", "columns", "time_format", "timezone", "float_ids"}
    return config.digest(
        {"input": reading} | dict.fromkeys(("labels", "confidence", "window", "split", "models", "seed"), True)
    )


@dataclass
class Night:
    config: Config
    warehouse: Warehouse
    executors: Executors
    run: Run
    record: RunRecord
    force: bool = False
    fitted: dict[str, Fitted] = field(default_factory=dict)  # on the training split
    refitted: dict[str, Fitted] = field(default_factory=dict)  # on everything

    @property
    def folder(self) -> str:
        return self.warehouse.run_folder(self.record.run_id)

    @property
    def report_path(self) -> str:
        return f"{self.warehouse.root}/reports/{self.record.run_id}.html"

    @contextmanager
    def step(self, title: str, metric: str, run: Run | None = None) -> Iterator[terminal.Step]:
        with terminal.step(title) as current:
            yield current
        (run or self.run).log_metrics({f"{metric}_seconds": current.seconds})

    @cached_property
    def published(self) -> RunRecord | None:
        """The run whose model was published when this one began."""
        history = self.warehouse.history()
        return read_record(self.warehouse, history[-1]["run_id"]) if history else None

    def _events(self) -> DataFrame:
        """As they were when this run first read them, or for a past night made again, when that one did."""
        record, warehouse = self.record, self.warehouse
        ledger = read_ledger(warehouse)
        if not ledger.batch:
            raise YeanayError(f"There is no table {warehouse.location('events')} yet: run `yeanay ingest` first.")
        if record.batch is None:
            nights = (warehouse.read_state("published") or []) if self.config.destination else []
            record.batch = next(
                (each["batch"] for each in reversed(nights) if each["as_of"] == record.as_of), ledger.batch
            )
            self.run.log_table("events", warehouse.location("events"), warehouse.version("events"))
        events = warehouse.read("events")
        return events if record.batch == ledger.batch else events.where(F.col(BATCH) <= record.batch)

    @cached_property
    def dataset(self) -> Dataset:
        record = self.record
        dataset = Dataset.from_events(self.executors, self._events(), self.config, record.as_of, record.partitions)
        if record.partitions is None:
            record.partitions = dataset.partitions
            self.run.log_params({"partitions": dataset.partitions})
        return dataset

    def dataset_for(self, model: str) -> Dataset:
        return self.dataset.with_partitions(self.config.models[model].own_partitions)

    def fit(
        self, model: Model | Risk, feedback: Feedback, title: str, metric: str, run: Run | None = None
    ) -> tuple[Fitted, Training]:
        curve = []
        with self.step(title, metric, run) as step:

            def progress(total: int, figures: dict[str, float]) -> None:
                curve.append(figures)
                step.advance(total, {name: value for name, value in figures.items() if name.endswith("loss")})

            fitted = model.fit(feedback, self.config.seed, progress)
        return fitted, Training(mlflow_run=(run or self.run).id, seconds=step.seconds, curve=curve, notes=fitted.notes)

    def refit(self, name: str) -> tuple[Fitted, Feedback]:
        """A model fitted on everything, once, whichever outputs need it."""
        feedback = self.dataset_for(name).everything
        if name not in self.refitted:
            self.refitted[name], _ = self.fit(
                self.config.models[name], feedback, f"Refit {name} on everything", f"refit_{name}"
            )
        return self.refitted[name], feedback

    def save_record(self) -> None:
        write_text(f"{self.folder}/run.json", self.record.model_dump_json(indent=1))
        self.warehouse.write_state(self.warehouse.own_state("latest"), {"run_id": self.record.run_id})


def read_record(warehouse: Warehouse, run_id: str) -> RunRecord | None:
    stored = read_json(f"{warehouse.run_folder(run_id)}/run.json")
    if stored is None:
        return None
    require_known_format(stored, warehouse.run_folder(run_id))
    return RunRecord.model_validate(stored)


def _latest_record(warehouse: Warehouse, config: Config, as_of: AsOf) -> RunRecord:
    latest = warehouse.read_state(warehouse.own_state("latest"))
    record = read_record(warehouse, latest["run_id"]) if latest else None
    if record is None:
        raise YeanayError(f"No model has been trained in {warehouse.root} yet: run `yeanay train` first.")
    if record.fingerprint != fingerprint(config):
        raise YeanayError(
            "The columns, labels, split, models or seed changed since training: run `yeanay train` again."
        )
    if as_of and to_microseconds(as_of) != record.as_of:
        raise YeanayError(f"The models were trained as of {format_time(record.as_of)}: give --as-of to `yeanay train`.")
    return record


def _clear_killed_run(warehouse: Warehouse, tracker: Tracker) -> None:
    """Under the lock, whatever is still marked as running was killed."""
    if killed := warehouse.read_state("running"):
        tracker.mark_killed(killed["run_id"])
        storage.remove_folder(killed["scratch"])


@contextmanager
def open_night(
    config: Config, spark: SparkSession | None, as_of: AsOf, title: str, resume: bool = False, force: bool = False
) -> Iterator[Night]:
    """A new run, or with `resume` the one that trained last. The session is never stopped."""
    moment = to_microseconds(as_of)
    create_root(config)
    with ExitStack() as stack:
        stack.enter_context(lock_warehouse(config.warehouse))
        with terminal.step("Start MLflow and Spark"):
            # Each takes seconds, and keeps one core busy.
            opening = stack.enter_context(ThreadPoolExecutor(1)).submit(Tracker, config)
            try:
                spark = spark or start_session(config.spark)
            finally:  # A session that does not start is a failed run too.
                tracker = opening.result()
                if not resume:
                    run = stack.enter_context(tracker.start(f"{title} {format_time(moment)}").active())
                    run.log_config(config)
                    run.log_params({"as_of": format_time(moment)})
                    record = RunRecord(run_id=run.id, as_of=moment, fingerprint=fingerprint(config))
            warehouse = Warehouse(spark, config)
            _clear_killed_run(warehouse, tracker)
            if resume:
                record = _latest_record(warehouse, config, as_of)
                run = stack.enter_context(Run(tracker, record.run_id).active())
            stack.enter_context(log_semantics(spark, config.input.timezone))
            stack.callback(warehouse.write_state, "running", None)
            executors = stack.enter_context(Executors(spark, warehouse.scratch))
            warehouse.write_state("running", {"run_id": run.id, "scratch": executors.folder})
            executors.verify()
        yield Night(config, warehouse, executors, run, record, force)
