"""`yeanay check`: finds in seconds what would otherwise stop tonight's run."""

from collections import Counter

from pyspark.sql import SparkSession

from yeanay.common import terminal
from yeanay.common.errors import YeanayError, first_line
from yeanay.config.schema import Config
from yeanay.ingest.apply import count_rows, interpret_new, require_usable_rows
from yeanay.ingest.labels import IS_KEPT, PROBLEM, RAW
from yeanay.ingest.sources import read_lookup, read_new
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics, start_session
from yeanay.store.tracking import Tracker
from yeanay.store.warehouse import Warehouse, create_root
from yeanay_udfs.runtime import storage

_PREVIEW_ROWS = 20_000


def _ok(subject: str, detail: str) -> None:
    terminal.show(f"  ok  {subject:<10} {detail}")


def _preview(executors: Executors, config: Config) -> str:
    log = interpret_new(read_new(executors, config.input, preview=True), config).limit(_PREVIEW_ROWS)
    counts = count_rows(log)
    if counts.rejected:  # A filter may well leave nothing of the first rows.
        require_usable_rows(log, counts)
    sample = log.drop(RAW).toArrow().to_pylist()
    kept = [row for row in sample if row[IS_KEPT]]
    matches = Counter(row["rule"] for row in kept if not row[PROBLEM])
    rows = [
        [rule.describe(), f"{'weak ' * rule.weak}{rule.label}", f"{matches[number]:,}"]
        for number, rule in enumerate(config.labels)
    ]
    unmatched = Counter(row.get("event") for row in kept if not row[PROBLEM] and row["rule"] == len(config.labels))
    rows += [
        [f"no rule{f' for event {event}' if event else ''}", "unknown", f"{count:,}"]
        for event, count in unmatched.most_common(10)
    ]
    rows += [
        [problem, "rejected", f"{count:,}"]
        for problem, count in Counter(row[PROBLEM] for row in kept).items()
        if problem
    ]
    rows += [["input.where", "filtered", f"{len(sample) - len(kept):,}"]] if config.input.where else []
    return terminal.table([f"the first {len(sample):,} rows", "label", "rows"], rows, left=2)


def check(config: Config, spark: SparkSession | None = None) -> None:
    """Changes no table and starts no MLflow run."""
    _ok("config", f"models: {', '.join(config.models)}")
    create_root(config)
    _ok("tracking", Tracker(config).uri)
    spark = spark or start_session(config.spark)
    _ok("Spark", spark.version)
    warehouse = Warehouse(spark, config)
    with log_semantics(spark, config.input.timezone), Executors(spark, warehouse.scratch) as executors:
        executors.verify()
        _ok("executors", f"import the kernels and share {warehouse.scratch}")
        try:
            spark.range(1).write.format("delta").save(storage.hadoop_path(f"{executors.folder}/delta"))
        except Exception as error:
            raise YeanayError(f"Spark cannot write Delta in {warehouse.scratch}: {first_line(error)}.") from error
        if config.catalog and not spark.catalog.databaseExists(config.catalog):
            raise YeanayError(f"The catalog schema {config.catalog} does not exist: create it first.")
        _ok("Delta", f"tables go to {config.catalog or warehouse.root}")
        preview = _preview(executors, config)
        _ok("input", config.input.table or config.input.path or "")
        lookups = {
            "items": config.items,
            "recommend.available": config.recommend.available,
            "recommend.users": config.recommend.users,
        }
        for key, source in lookups.items():
            if source:
                _ok(key, f"{read_lookup(executors, source, key).count():,} rows")
    terminal.show(f"\n{preview}")
