"""The only module that reads and writes yeanay's Delta tables and its small state files."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from yeanay.config import Config
from yeanay.errors import YeanayError, first_line
from yeanay_udfs import storage

# These are the same for every destination.
_LOG_TABLES = ("events", "rejects")


def read_json(uri: str) -> Any:
    if not storage.exists(uri):
        return None
    with storage.open_file(uri) as file:
        return json.loads(file.read())


def write_text(uri: str, text: str) -> None:
    storage.make_folder(uri.rpartition("/")[0])
    with storage.WholeFile(uri) as file:
        file.write(text.encode())


def write_json(uri: str, value: Any) -> None:
    write_text(uri, json.dumps(value, indent=1))


def create_root(config: Config) -> None:
    try:
        storage.make_folder(config.warehouse)
    except (OSError, ValueError) as error:
        raise YeanayError(f"The warehouse {config.warehouse} cannot be written: {first_line(error)}.") from None


class Warehouse:
    def __init__(self, spark: SparkSession, config: Config) -> None:
        self.spark = spark
        self.root = config.warehouse.rstrip("/")
        self.catalog = config.catalog
        self.prefix = f"{config.destination}_" if config.destination else ""
        self.scratch = (config.scratch or f"{self.root}/scratch").rstrip("/")

    def location(self, table: str) -> str:
        name = table if table in _LOG_TABLES else self.prefix + table
        return f"{self.catalog}.{name}" if self.catalog else f"{self.root}/{name}"

    def _spark_path(self, table: str) -> str:
        return storage.hadoop_path(self.location(table))

    def _sql_name(self, table: str) -> str:
        return self.location(table) if self.catalog else f"delta.`{self._spark_path(table).replace('`', '``')}`"

    def exists(self, table: str) -> bool:
        if self.catalog:
            return self.spark.catalog.tableExists(self.location(table))
        return storage.exists(f"{self.location(table)}/_delta_log")

    def read(self, table: str, version: int | None = None) -> DataFrame:
        reader = self.spark.read.format("delta").options(**({} if version is None else {"versionAsOf": version}))
        return reader.table(self.location(table)) if self.catalog else reader.load(self._spark_path(table))

    def version(self, table: str) -> int:
        return last_version(self.spark, self._sql_name(table))

    def replace(self, table: str, rows: DataFrame, where: str | None = None) -> None:
        """Replace the table, or its rows that meet a condition, in one commit."""
        # Statistics would copy user ids into Delta's log, from where they cannot be erased.
        writer = rows.write.format("delta").mode("overwrite").option("delta.dataSkippingNumIndexedCols", "0")
        writer = writer.option("replaceWhere", where) if where else writer.option("overwriteSchema", "true")
        if not self.catalog:
            writer.save(self._spark_path(table))
            return
        try:
            writer.saveAsTable(self.location(table))
        except AnalysisException as error:
            raise YeanayError(f"Cannot write {self.location(table)}: {first_line(error)}.") from error

    def write_run_rows(self, table: str, rows: Sequence[tuple[Any, ...]], schema: str, run_id: str) -> None:
        """Add one run's rows, in place of any that it wrote before."""
        names = [field.split()[0] for field in schema.split(",")]
        # Through Arrow they stay in the JVM; a plain list would start a Python worker to read it.
        frame = self.spark.createDataFrame(
            pa.table({name: [row[at] for row in rows] for at, name in enumerate(names)}), schema
        )
        self.replace(table, frame.coalesce(1), f"run_id = '{run_id}'" if self.exists(table) else None)

    def run_folder(self, run_id: str) -> str:
        return f"{self.root}/models/{run_id}"

    def read_state(self, name: str) -> Any:
        return read_json(f"{self.root}/state/{self.prefix}{name}.json")

    def write_state(self, name: str, value: Any) -> None:
        write_json(f"{self.root}/state/{self.prefix}{name}.json", value)


def last_version(spark: SparkSession, sql_name: str) -> int:
    return int(spark.sql(f"DESCRIBE HISTORY {sql_name} LIMIT 1").collect()[0]["version"])
