"""A run's folder in scratch storage, and Parquet files in which Spark and Python hand each other rows."""

import itertools
import uuid
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError, first_line
from yeanay.spark.versions import to_arrow
from yeanay_udfs.runtime import storage, tasks
from yeanay_udfs.runtime.tasks import BLOCK_COLUMN


def write_rows(rows: DataFrame, folder: str) -> None:
    """As Parquet, into an empty folder. Spark's own writer renames its files, which an object store does by copying."""
    if not storage.is_object_store(folder):
        rows.write.mode("overwrite").parquet(storage.hadoop_path(folder))
        return
    storage.make_folder(folder)
    numbered = rows.withColumn(BLOCK_COLUMN, F.spark_partition_id())
    if not numbered.mapInArrow(partial(tasks.write_partition, folder), f"{BLOCK_COLUMN} int").collect():
        tasks.write_parquet(f"{folder}/empty.parquet", [to_arrow(rows.limit(0))])


def read_rows(spark: SparkSession, folder: str) -> DataFrame:
    return spark.read.parquet(storage.hadoop_path(folder))


class Scratch:
    def __init__(self, spark: SparkSession, root: str) -> None:
        self.spark = spark
        self.root = root
        self.folder = f"{root}/{uuid.uuid4().hex}"
        self._serial = itertools.count()

    def close(self) -> None:
        storage.remove_folder(self.folder)

    def new_folder(self) -> str:
        folder = f"{self.folder}/{next(self._serial)}"
        storage.make_folder(folder)
        return folder

    def stash(self, rows: DataFrame) -> DataFrame:
        """The rows, worked out once and read back."""
        folder = self.new_folder()
        write_rows(rows, folder)
        return self.spark.read.schema(rows.schema).parquet(storage.hadoop_path(folder))

    def save_frame(self, rows: DataFrame | pd.DataFrame) -> str:
        """Write a caller's frame as Parquet, and return its folder."""
        folder = self.new_folder()
        if not isinstance(rows, pd.DataFrame):
            write_rows(rows, folder)
            return folder
        try:
            table = pa.Table.from_pandas(rows, preserve_index=any(rows.index.names))
        except (pa.ArrowException, ValueError) as error:
            raise YeanayError(
                f"The pandas frame cannot be read ({first_line(error)}): give each column one type."
            ) from None
        with storage.WholeFile(f"{folder}/rows.parquet") as file:
            pq.write_table(table, file, coerce_timestamps="us", allow_truncated_timestamps=True)
        return folder
