"""Reads a table: of a Delta table that only gained rows, its new files; of any other, everything."""

from contextlib import suppress
from functools import reduce

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from yeanay.config.sources import History
from yeanay.ingest.ledger import Ledger, SeenTable
from yeanay.ingest.plan import Commit, Mode, TableChange, appended_spans, plan_table, table_origin
from yeanay.ingest.reading import Frame, Reading, provenance, stored_columns
from yeanay.spark.versions import file_name
from yeanay.store.warehouse import last_version

# Past this many runs of appends between compactions, reading everything is quicker.
_MOST_SPANS = 20


def _identify(spark: SparkSession, sql_name: str) -> SeenTable | None:
    """None for a view, or a table that is not Delta."""
    with suppress(AnalysisException):
        version = last_version(spark, sql_name)
        return SeenTable(id=spark.sql(f"DESCRIBE DETAIL {sql_name}").collect()[0]["id"], version=version)
    return None


def _at_version(spark: SparkSession, sql_name: str, version: int) -> DataFrame:
    return spark.read.option("versionAsOf", version).table(sql_name)


def _file_names(rows: DataFrame) -> set[str]:
    return {uri.rpartition("/")[2] for uri in rows.inputFiles()}


def _commits(spark: SparkSession, sql_name: str, since: int) -> list[Commit]:
    # The table may have gained commits since its version was read, so the limit leaves room.
    history = spark.sql(f"DESCRIBE HISTORY {sql_name} LIMIT {last_version(spark, sql_name) - since + 10}")
    commits = []
    for version, operation, parameters in history.select("version", "operation", "operationParameters").collect():
        mode = (parameters or {}).get("mode") or (parameters or {}).get("outputMode")
        commits.append(Commit(version, operation or "", mode))
    return commits


def _appended(spark: SparkSession, sql_name: str, before: SeenTable, now: SeenTable) -> list[DataFrame] | None:
    """The rows that were appended between two versions, or None if more happened or they cannot be found."""
    if before.id != now.id or now.version < before.version:
        return None
    if now.version == before.version:
        return []
    commits = [commit for commit in _commits(spark, sql_name, before.version) if commit.version <= now.version]
    spans = appended_spans(commits, before.version, now.version)
    if spans is None or len(spans) > _MOST_SPANS:
        return None
    found = []
    try:
        for start, end in spans:
            rows = _at_version(spark, sql_name, end)
            old_files = _file_names(_at_version(spark, sql_name, start))
            files = _file_names(rows)
            if not old_files <= files:
                return None
            is_new = file_name(rows).isin(sorted(files - old_files))
            found.append(rows.where(is_new))
    except PySparkException:  # Time travel has ended for these versions.
        return None
    return found


def read_table(
    spark: SparkSession, sql_name: str, name: str, ledger: Ledger, mode: Mode, history: History | None
) -> Reading:
    """`name` is what `_source` and messages call it."""
    rows = spark.table(sql_name)
    now = _identify(spark, sql_name)
    appended = None
    if now and ledger.table and mode is Mode.NEW:
        appended = _appended(spark, sql_name, ledger.table, now)
    change: TableChange = "other" if appended is None else "appended" if appended else "none"
    plan = plan_table(ledger, name, now, change, mode, history)
    version = now.version if now else None
    if change == "none":
        return Reading(plan, version=version)
    if appended:
        rows = reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), appended)
    elif now:
        rows = _at_version(spark, sql_name, now.version)
    ours = provenance(F.lit(name), F.lit(table_origin(ledger, name)), F.lit(None))
    return Reading(plan, [Frame(name, rows.select(*stored_columns(rows, rows.columns), *ours))], version=version)
