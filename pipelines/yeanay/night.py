"""What the stages of one run share: the config, the warehouse, the blocks, the MLflow run and the record."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from pyspark.sql import SparkSession

from yeanay import terminal
from yeanay.config import Config
from yeanay.dataset import Dataset
from yeanay.errors import YeanayError
from yeanay.executors import Executors
from yeanay.model_store import require_known_format
from yeanay.models.base import Fitted
from yeanay.run_record import RunRecord
from yeanay.session import log_semantics, start_session
from yeanay.times import format_time, to_microseconds
from yeanay.tracking import Run, Tracker
from yeanay.warehouse import Warehouse, create_root, read_json, write_text

AsOf = datetime | str | None


def fingerprint(config: Config) -> str:
    decisive = {"input": {"derive", "where", "columns", "time_format", "timezone"}} | dict.fromkeys(
        ("labels", "confidence", "split", "models", "seed"), True
    )
    return hashlib.sha256(config.model_dump_json(include=decisive).encode()).hexdigest()[:16]


@dataclass
class Night:
    config: Config
    warehouse: Warehouse
    executors: Executors
    run: Run
    record: RunRecord
    fitted: dict[str, Fitted] = field(default_factory=dict)  # on the training split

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
    def dataset(self) -> Dataset:
        """The events as they were when this run first read them, whatever was ingested since."""
        record, warehouse = self.record, self.warehouse
        if not warehouse.exists("events"):
            raise YeanayError(f"There is no table {warehouse.location('events')} yet: run `yeanay ingest` first.")
        if record.events_version is None:
            record.events_version = warehouse.version("events")
        events = warehouse.read("events", record.events_version)
        dataset = Dataset.from_events(self.executors, events, self.config, record.as_of, record.partitions)
        if record.partitions is None:
            record.partitions = dataset.partitions
            self.run.log_params({"partitions": dataset.partitions})
            self.run.log_table("events", warehouse.location("events"), record.events_version)
        return dataset

    def dataset_for(self, model: str) -> Dataset:
        return self.dataset.with_partitions(self.config.models[model].own_partitions)

    def save_record(self) -> None:
        write_text(f"{self.folder}/run.json", self.record.model_dump_json(indent=1))
        self.warehouse.write_state("latest", {"run_id": self.record.run_id})


def read_record(warehouse: Warehouse, run_id: str) -> RunRecord | None:
    stored = read_json(f"{warehouse.run_folder(run_id)}/run.json")
    if stored is None:
        return None
    require_known_format(stored, warehouse.run_folder(run_id))
    return RunRecord.model_validate(stored)


def _latest_record(warehouse: Warehouse, config: Config, as_of: AsOf) -> RunRecord:
    latest = warehouse.read_state("latest")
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


@contextmanager
def open_night(
    config: Config, spark: SparkSession | None, as_of: AsOf, title: str, resume: bool = False
) -> Iterator[Night]:
    """A new run, or with `resume` the one that trained last. The session is never stopped."""
    moment = to_microseconds(as_of)
    create_root(config)
    with ExitStack() as stack:
        with terminal.step("Start MLflow and Spark"):
            tracker = Tracker(config)
            if not resume:
                run = stack.enter_context(tracker.start(f"{title} {format_time(moment)}").active())
                run.log_config(config)
                run.log_params({"as_of": format_time(moment)})
                record = RunRecord(run_id=run.id, as_of=moment, fingerprint=fingerprint(config))
            spark = spark or start_session(config.spark)
            warehouse = Warehouse(spark, config)
            if resume:
                record = _latest_record(warehouse, config, as_of)
                run = stack.enter_context(Run(tracker, record.run_id).active())
            stack.enter_context(log_semantics(spark, config.input.timezone))
            executors = stack.enter_context(Executors(spark, warehouse.scratch))
            executors.verify()
        yield Night(config, warehouse, executors, run, record)
