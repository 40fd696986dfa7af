"""What every stage is given, and how a run starts and ends."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

from pyspark.sql import SparkSession

from yeanay.common import terminal
from yeanay.common.errors import YeanayError
from yeanay.common.times import format_time
from yeanay.config.schema import Config
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics, optional_settings, start_session
from yeanay.store.lock import LockLost, lock_warehouse
from yeanay.store.night_run import NightRun
from yeanay.store.tracking import Run, Tracker
from yeanay.store.warehouse import Warehouse, create_root
from yeanay_udfs.runtime import storage

AsOf = datetime | str | None
# The checksum beside each commit is optional, and the only file that Delta writes by renaming.
_WITHOUT_RENAMES = {"spark.databricks.delta.writeChecksumFile.enabled": "false"}


@dataclass(frozen=True)
class Context:
    config: Config
    warehouse: Warehouse
    executors: Executors
    run: Run

    @contextmanager
    def step(self, title: str, metric: str) -> Iterator[terminal.Step]:
        """Show a piece of work on the terminal, and log its time to MLflow. It starts only if the lock is held."""
        self.warehouse.require_lock()
        with terminal.step(title) as current:
            yield current
        self.run.log_metrics({f"{metric}_seconds": current.seconds})


def require_warehouse(config: Config) -> None:
    """Refuse a path at which nothing has run, for commands that only make sense on what is stored."""
    if not storage.exists(f"{config.warehouse.rstrip('/')}/state"):
        raise YeanayError(f"There is no warehouse at {config.warehouse}, so nothing was done: check 'warehouse'.")


def _start_services(config: Config, spark: SparkSession | None, run_name: str) -> tuple[Tracker, SparkSession]:
    """Start MLflow and Spark side by side, since each keeps one core busy for seconds."""
    with ThreadPoolExecutor(1) as pool:
        tracker = pool.submit(Tracker, config)
        try:
            session = spark or start_session(config.spark)
        except Exception:
            with Run(tracker.result(), tracker.result().start(run_name)).active():  # That is a failed run too.
                raise
        return tracker.result(), session


def _clear_killed_run(warehouse: Warehouse, tracker: Tracker) -> None:
    """Under the lock, whatever is still marked as running was killed."""
    if killed := warehouse.read_state("running"):
        tracker.mark_killed(killed["run_id"])
        storage.remove_folder(killed["scratch"])


@contextmanager
def _marked_running(warehouse: Warehouse, run: Run) -> Iterator[Executors]:
    """Give the run its executors, and leave word of both for the next run in case this one is killed."""
    try:
        with Executors(warehouse.spark, warehouse.scratch) as executors:
            warehouse.write_state("running", {"run_id": run.id, "scratch": executors.scratch.folder})
            yield executors
    finally:
        with suppress(LockLost):  # The mark may by now be another run's.
            warehouse.write_state("running", None)


@contextmanager
def open_context(
    config: Config,
    spark: SparkSession | None,
    command: str,
    as_of: int,
    find_run: Callable[[Warehouse], str | None] = lambda _: None,
) -> Iterator[Context]:
    """Lock the warehouse and start an MLflow run, or continue the one that `find_run` names. Never stops a session."""
    run_name = f"{command} {format_time(as_of)}"
    create_root(config)
    with ExitStack() as stack:
        require_lock = stack.enter_context(lock_warehouse(config.warehouse))
        with terminal.step("Start MLflow and Spark"):
            tracker, spark = _start_services(config, spark, run_name)
            warehouse = Warehouse(spark, config, require_lock)
            _clear_killed_run(warehouse, tracker)
            continued = find_run(warehouse)
            run = stack.enter_context(NightRun(tracker, continued or tracker.start(run_name), config, command).active())
            if not continued:
                run.log_config(config)
            stack.enter_context(log_semantics(spark, config.input.timezone))
            if storage.is_object_store(config.warehouse):
                stack.enter_context(optional_settings(spark, _WITHOUT_RENAMES))
            executors = stack.enter_context(_marked_running(warehouse, run))
            executors.verify()
        yield Context(config, warehouse, executors, run)
