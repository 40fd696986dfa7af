"""The only module that reads and writes yeanay's Delta tables and its small state files."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, DataFrameWriter, SparkSession

from yeanay.common.columns import BATCH
from yeanay.common.errors import YeanayError, first_line
from yeanay.config.schema import Config
from yeanay.spark.versions import from_arrow
from yeanay_udfs.runtime import storage

FORMAT_VERSION = 1
# These are the same for every destination.
LOG_TABLES = ("events", "rejects", "removed_events")
_DELETION_VECTORS = "delta.enableDeletionVectors"
_RETENTION = "delta.deletedFileRetentionDuration"
_NO_TIME = "interval 0 hours"


def require_known_format(description: dict[str, Any], place: str) -> None:
    if description["format_version"] > FORMAT_VERSION:
        raise YeanayError(f"{place} was written by a later yeanay (format {description['format_version']}): upgrade.")


def read_text(uri: str) -> str:
    with storage.open_file(uri) as file:
        return str(file.read(), "utf-8")


def read_json(uri: str) -> Any:
    """None only if there is no such file."""
    try:
        return json.loads(read_text(uri))
    except FileNotFoundError:
        return None


def write_text(uri: str, text: str) -> None:
    storage.make_folder(uri.rpartition("/")[0])
    with storage.WholeFile(uri) as file:
        file.write(text.encode())


def write_json(uri: str, value: Any) -> None:
    write_text(uri, json.dumps(value, indent=1))


def create_root(config: Config) -> None:
    try:
        storage.make_folder(config.warehouse)
        storage.exists(config.warehouse)
    except (OSError, ValueError) as error:
        raise YeanayError(
            f"The warehouse {config.warehouse} cannot be written ({first_line(error)}): check its path and permissions."
        ) from None


def delta_sql_name(path: str) -> str:
    return f"delta.`{storage.hadoop_path(path).replace('`', '``')}`"


def last_version(spark: SparkSession, sql_name: str) -> int:
    return int(spark.sql(f"DESCRIBE HISTORY {sql_name} LIMIT 1").collect()[0]["version"])


def _commits(path: str) -> list[int]:
    """The versions in the log of the Delta table at this path."""
    names = storage.list_folder(f"{path}/_delta_log")
    return [int(name.removesuffix(".json")) for name in names if re.fullmatch(r"\d+\.json", name)]


class Warehouse:
    """Methods take a table by its name in the docs, and add the destination's prefix unless told that it is `exact`."""

    def __init__(self, spark: SparkSession, config: Config, require_lock: Callable[[], None] = lambda: None) -> None:
        self.spark = spark
        self.require_lock = require_lock  # raises if the run has lost its lock; called before each write
        self.root = config.warehouse.rstrip("/")
        self.catalog = config.catalog
        self.prefix = f"{config.destination}_" if config.destination else ""
        self.scratch = (config.scratch or f"{self.root}/scratch").rstrip("/")
        self.written: dict[str, str] = {}  # by this run: each table's location

    def table_name(self, table: str) -> str:
        return table if table in LOG_TABLES else self.prefix + table

    def location(self, table: str, exact: bool = False) -> str:
        name = table if exact else self.table_name(table)
        return f"{self.catalog}.{name}" if self.catalog else f"{self.root}/{name}"

    def _sql_name(self, table: str, exact: bool = False) -> str:
        return self.location(table, exact) if self.catalog else delta_sql_name(self.location(table, exact))

    def exists(self, table: str, exact: bool = False) -> bool:
        location = self.location(table, exact)
        if self.catalog:
            return self.spark.catalog.tableExists(location)
        # A write that was killed can leave the folder without a commit.
        return bool(_commits(location))

    def _own_tables(self) -> list[str]:
        return self.read_state("tables") or []

    def adopt(self, exact_names: Sequence[str]) -> None:
        """Record that these tables are yeanay's, to write and to erase users from."""
        self.write_state("tables", list(dict.fromkeys([*self._own_tables(), *exact_names])))

    def owns(self, exact_name: str) -> bool:
        return exact_name in self._own_tables() and self.exists(exact_name, exact=True)

    def tables(self) -> list[str]:
        """The exact names of those that yeanay made, for any destination."""
        return [name for name in self._own_tables() if self.exists(name, exact=True)]

    def read(self, table: str, exact: bool = False) -> DataFrame:
        return self.spark.table(self._sql_name(table, exact))

    def version(self, table: str) -> int:
        if self.catalog:
            return last_version(self.spark, self._sql_name(table))
        return max(_commits(self.location(table)))

    def _write(self, name: str, rows: DataFrame, mode: str, **options: str) -> None:
        self.require_lock()
        location = self.location(name, exact=True)
        if name not in self._own_tables():
            if self.exists(name, exact=True):
                raise YeanayError(
                    f"{location} exists but was not made from {self.root}: use another place or, if that warehouse "
                    "has lost its folder `state`, restore it."
                )
            self.adopt([name])
        writer: DataFrameWriter = rows.write.format("delta").mode(mode).options(**options)
        # With them, other readers fail and a deleted row stays in its file. Databricks turns them on by default.
        writer = writer.option(_DELETION_VECTORS, "false")
        # Statistics on other columns would copy user ids into Delta's log, from where they cannot be erased.
        if BATCH in rows.columns:
            writer = writer.option("delta.dataSkippingStatsColumns", BATCH)
        else:
            writer = writer.option("delta.dataSkippingNumIndexedCols", "0")
        try:
            if self.catalog:
                writer.saveAsTable(location)
            else:
                writer.save(storage.hadoop_path(location))
        except AnalysisException as error:
            raise YeanayError(f"Cannot write {location}: {first_line(error)}.") from error
        self.written[name] = location

    def replace(self, table: str, rows: DataFrame, exact: bool = False, mark: str | None = None) -> None:
        """In one commit, which `has_commit` finds by its mark."""
        options = {"overwriteSchema": "true"} | ({"userMetadata": mark} if mark else {})
        self._write(table if exact else self.table_name(table), rows, "overwrite", **options)

    def has_commit(self, exact_name: str, mark: str) -> bool:
        if not self.exists(exact_name, exact=True):
            return False
        history = self.spark.sql(f"DESCRIBE HISTORY {self._sql_name(exact_name, exact=True)}")
        return any(commit["userMetadata"] == mark for commit in history.collect())

    def append(self, table: str, rows: DataFrame) -> None:
        self._write(self.table_name(table), rows, "append", mergeSchema="true")

    def delete(self, table: str, condition: str) -> None:
        """The condition goes into Delta's log, so it must not name a user."""
        self.require_lock()
        self.spark.sql(f"DELETE FROM {self._sql_name(table)} WHERE {condition}").collect()

    def write_run_rows(self, table: str, rows: Sequence[tuple[Any, ...]], schema: str, run_id: str) -> None:
        """Add one run's rows, in place of any that it wrote before."""
        names = [field.split()[0] for field in schema.split(",")]
        arrow = pa.table({name: [row[at] for row in rows] for at, name in enumerate(names)})
        options = {"replaceWhere": f"run_id = '{run_id}'"} if self.exists(table) else {}
        self._write(self.table_name(table), from_arrow(self.spark, arrow, schema).coalesce(1), "overwrite", **options)

    def compact(self, exact_name: str) -> None:
        self.require_lock()
        self.spark.sql(f"OPTIMIZE {self._sql_name(exact_name, exact=True)}").collect()

    def vacuum(self, exact_name: str) -> None:
        """Delete the files that no version within the table's retention needs."""
        self.require_lock()
        self.spark.sql(f"VACUUM {self._sql_name(exact_name, exact=True)}").collect()

    def purge(self, exact_name: str) -> None:
        """Delete all that the present version does not show.

        The retention is set on the table, since serverless compute forbids the setting that `RETAIN 0 HOURS` needs.
        """
        self.require_lock()
        name = self._sql_name(exact_name, exact=True)
        detail = self.spark.sql(f"DESCRIBE DETAIL {name}").collect()[0]
        if "deletionVectors" in detail["tableFeatures"]:
            self.spark.sql(f"REORG TABLE {name} APPLY (PURGE)").collect()
        before = detail["properties"].get(_RETENTION, _NO_TIME)  # It is left so by a purge that was cut short.
        self.spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('{_RETENTION}' = '{_NO_TIME}')").collect()
        self.vacuum(exact_name)
        restore = f"UNSET TBLPROPERTIES ('{_RETENTION}')"
        if before != _NO_TIME:
            restore = f"SET TBLPROPERTIES ('{_RETENTION}' = '{before}')"
        self.spark.sql(f"ALTER TABLE {name} {restore}").collect()

    def run_folder(self, run_id: str) -> str:
        return f"{self.root}/models/{run_id}"

    def own_state(self, name: str) -> str:
        """The name of a state that each destination has for itself."""
        return self.prefix + name

    def state_names(self) -> list[str]:
        return [
            name.removesuffix(".json") for name in storage.list_folder(f"{self.root}/state") if name.endswith(".json")
        ]

    def read_state(self, name: str) -> Any:
        return read_json(f"{self.root}/state/{name}.json")

    def write_state(self, name: str, value: Any) -> None:
        self.require_lock()
        write_json(f"{self.root}/state/{name}.json", value)
