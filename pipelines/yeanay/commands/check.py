"""`yeanay check`: finds in seconds what would otherwise stop tonight's run."""

import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as F

from yeanay.common import terminal
from yeanay.common.columns import MALFORMED
from yeanay.common.errors import YeanayError, first_line
from yeanay.config.schema import Config
from yeanay.dataset.items import read_items
from yeanay.ingest.checks import naming_the_cause, require_usable_rows
from yeanay.ingest.labels import IS_KEPT, PROBLEM, RAW
from yeanay.ingest.ledger import Ledger
from yeanay.ingest.reading import FILLER
from yeanay.ingest.schemas import common_schema
from yeanay.ingest.sorting import count_left_out, interpret_frames, unaccepted_rows
from yeanay.ingest.sources import open_source, read_lookup
from yeanay.ingest.state import read_ledger
from yeanay.spark.compute import most_block_events
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics, start_session
from yeanay.store.tracking import Tracker
from yeanay.store.warehouse import Warehouse, create_root, read_text, write_text
from yeanay_udfs.runtime import storage
from yeanay_udfs.runtime.kernel_cache import machine_folder

_PREVIEW_ROWS = 20_000


def _ok(subject: str, detail: str) -> None:
    terminal.show(f"  ok  {subject:<10} {detail}")


def _first_rows(executors: Executors, config: Config) -> list[Row]:
    """The input's first rows, each with its event, its rule and whether it can be used."""
    reading = open_source(executors, config.input, "input", Ledger(), preview=True)
    with naming_the_cause(reading, config):
        schema = common_schema([frame.rows for frame in reading.frames])
        log = interpret_frames(reading.frames, schema, config)
        log = log.where(~F.col(RAW)[MALFORMED].eqNullSafe(FILLER)).limit(_PREVIEW_ROWS)
        event = F.col("event") if config.input.columns.event else F.lit(None)
        rows = log.select(IS_KEPT, PROBLEM, "rule", event.alias("event")).collect()
        problems = [row[PROBLEM] for row in rows if row[IS_KEPT]]
        if problems and all(problems):  # A filter may well leave nothing of the first rows.
            require_usable_rows(count_left_out(unaccepted_rows(log)))
    return rows


def _label_table(sample: list[Row], config: Config) -> str:
    kept = [row for row in sample if row[IS_KEPT]]
    usable = [row for row in kept if not row[PROBLEM]]
    matches = Counter(row["rule"] for row in usable)
    unmatched = Counter(row["event"] for row in usable if row["rule"] == len(config.labels))
    problems = Counter(row[PROBLEM] for row in kept if row[PROBLEM])
    lines = []
    for number, rule in enumerate(config.labels):
        lines.append([rule.describe(), f"weak {rule.label}" if rule.weak else rule.label, f"{matches[number]:,}"])
    for event, count in unmatched.most_common(10):
        lines.append([f"no rule for event {event}" if event else "no rule", "unknown", f"{count:,}"])
    for problem, count in problems.items():
        lines.append([problem, "rejected", f"{count:,}"])
    if config.input.where:
        lines.append(["input.where", "filtered", f"{len(sample) - len(kept):,}"])
    return terminal.table([f"the first {len(sample):,} rows", "label", "rows"], lines, left=2)


def _check_storage(folder: str) -> None:
    """Python reads and writes the stores with credentials of its own, which need not be Spark's."""
    probe = f"{folder.rstrip('/')}/.check-{uuid.uuid4().hex}"
    try:
        write_text(f"{probe}/probe", "probe")
        is_sound = read_text(f"{probe}/probe") == "probe" and storage.list_folder(probe) == ["probe"]
        storage.remove_folder(probe)
    except (OSError, ValueError) as error:
        raise YeanayError(
            f"Python cannot write, read, list and delete in {folder} ({first_line(error)}): check the credentials in "
            "its environment, since Spark's Hadoop settings do not reach it."
        ) from None
    if not is_sound:
        raise YeanayError(f"{folder} does not give back what was just written there: use other storage.")


def _describe_compute(executors: Executors) -> str:
    compute = executors.compute
    if compute.local_cores:
        kind = f"{compute.local_cores} local cores"
    elif compute.is_connect:
        kind = "Connect"
    else:
        kind = "a cluster"
    return f"{executors.spark.version}, {kind}; a block holds at most {most_block_events(compute):,} events"


def check(config: Config, spark: SparkSession | None = None) -> None:
    """Changes no table and starts no MLflow run."""
    _ok("config", f"models: {', '.join(config.models)}")
    create_root(config)
    for folder in filter(None, (config.warehouse, config.scratch)):
        _check_storage(folder)
        _ok("storage", folder)
    _ok("cache", str(machine_folder() or "no folder is writable, so every run compiles its kernels"))
    with ThreadPoolExecutor(1) as pool:
        connecting = pool.submit(Tracker, config)
        spark = spark or start_session(config.spark)
    tracker = connecting.result()
    _ok("tracking", f"{tracker.uri}, experiment {tracker.experiment}")
    tracker.require_registry()
    _ok("registry", tracker.model_name)
    warehouse = Warehouse(spark, config)
    with log_semantics(spark, config.input.timezone), Executors(spark, warehouse.scratch) as executors:
        _ok("Spark", _describe_compute(executors))
        executors.verify(always=True)
        _ok("executors", f"import the kernels and share {warehouse.scratch}")
        try:
            spark.range(1).write.format("delta").save(storage.hadoop_path(f"{executors.scratch.folder}/delta"))
        except Exception as error:
            raise YeanayError(f"Spark cannot write Delta in {warehouse.scratch}: {first_line(error)}.") from error
        if config.catalog and not spark.catalog.databaseExists(config.catalog):
            raise YeanayError(f"The catalog schema {config.catalog} does not exist: create it first.")
        _ok("Delta", f"tables go to {config.catalog or warehouse.root}")
        read_ledger(warehouse)
        preview = _label_table(_first_rows(executors, config), config)
        _ok("input", config.input.table or config.input.path or "")
        if table := read_items(executors, config, "string"):
            _ok("items", f"{len(table.ids):,} items in {len(table.category_names):,} categories")
        lookups = {
            "recommend.available": config.recommend.available,
            "recommend.users": config.recommend.users,
        }
        for key, source in lookups.items():
            if source:
                _ok(key, f"{read_lookup(executors, source, key, config.input.id_rule).count():,} rows")
    terminal.show(f"\n{preview}")
