"""The two ways in which kernels are run: as Spark tasks or, for a small log, in the driver's own threads."""

import os
import pickle
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

import yeanay_udfs
from yeanay.common.errors import YeanayError
from yeanay.spark.compute import Compute
from yeanay.spark.scratch import Scratch
from yeanay.spark.versions import to_arrow
from yeanay_udfs.runtime import shuffle, storage, tasks
from yeanay_udfs.runtime.blocks import Blocks, Numbers, Sender
from yeanay_udfs.runtime.records import write_record
from yeanay_udfs.runtime.tasks import BLOCK_COLUMN, Call, bind

Item = TypeVar("Item")
Result = TypeVar("Result")

_BLOCK_SCHEMA = f"{BLOCK_COLUMN} int"
_MOST_TASKS = 1000  # for work that is not in blocks


@cache
def _as_zip(wheel: Path) -> str:
    return str(shutil.copy(wheel, Path(tempfile.mkdtemp()) / "yeanay.zip"))


class Placing(NamedTuple):
    """Each row's block, and a shuffle that brings a block's rows together."""

    block: Column
    key: Column
    partitions: int


class SparkRunner:
    """Starts tasks with `mapPartitions`, which is the quickest way, or with `mapInArrow`.

    Connect has no RDDs, and Databricks' volumes cannot be reached from them.
    """

    def __init__(self, scratch: Scratch, compute: Compute) -> None:
        self._scratch = scratch
        self._spark = scratch.spark
        self._compute = compute
        self._has_rdds = not (compute.is_connect or storage.is_mounted_store(scratch.root))
        self._kernel_folder = None if compute.local_cores else f"{scratch.root}/kernels"

    def _on_cluster(self, call: Call[Result]) -> Call[Result]:
        return replace(call, kernel_folder=self._kernel_folder)

    def _numbers_frame(self, numbers: tuple[int, ...], task_count: int) -> DataFrame:
        positions = self._spark.range(0, len(numbers), 1, task_count)
        listed = F.from_json(F.lit(str(list(numbers))), "array<int>")
        return positions.select(F.get(listed, F.col("id").cast("int")).alias(BLOCK_COLUMN))

    def store(self, call: Call[Result], output: Blocks[Result]) -> None:
        """On one machine a task takes several blocks. A cluster gets a task for each, so that it can grow to them."""
        call = self._on_cluster(call)
        task_count = min(len(output.numbers), self._compute.local_cores or len(output.numbers))
        if self._has_rdds:
            numbered = self._spark.sparkContext.parallelize(output.numbers, task_count)
            numbered.mapPartitions(partial(call.store, output)).collect()
        else:
            numbers = self._numbers_frame(output.numbers, task_count)
            numbers.mapInArrow(partial(call.store_batches, output), _BLOCK_SCHEMA).collect()

    def run_each(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        task_count = min(len(items), 4 * (self._compute.local_cores or _MOST_TASKS // 4))
        if self._has_rdds:
            spread = self._spark.sparkContext.parallelize(items, task_count)
            return spread.map(partial(tasks.call_once, function)).collect()
        positions = self._spark.range(0, len(items), 1, task_count)
        results = positions.mapInArrow(partial(tasks.call_each, function, items), "result binary")
        return [pickle.loads(row.result) for row in results.collect()]

    def to_frame(self, call: Call[Iterable[pa.Table]], schema: str | StructType) -> DataFrame:
        return self._numbers_frame(call.numbers, len(call.numbers)).mapInArrow(self._on_cluster(call).emit, schema)

    def gather(self, call: Call[Result], rows: DataFrame, placing: Placing, output: Blocks[Result]) -> list[int]:
        """Call the kernel with each block's rows. Returns the blocks that had any."""
        placed = rows.repartition(placing.partitions, placing.key).withColumn(BLOCK_COLUMN, placing.block)
        written = placed.mapInArrow(partial(self._on_cluster(call).gather, output), _BLOCK_SCHEMA)
        return [row[0] for row in written.collect()]

    def shuffle(self, senders: Blocks[Sender[Any]], output: Blocks[Any]) -> None:
        """Write each target's messages as one record."""
        pieces = self.to_frame(bind(shuffle.send, Numbers(senders.numbers), senders), shuffle.SCHEMA)
        placed = pieces.repartition(len(output.numbers), BLOCK_COLUMN).sortWithinPartitions(*shuffle.ORDER)
        placed.mapInArrow(partial(shuffle.receive, output), _BLOCK_SCHEMA).collect()

    def verify(self) -> None:
        """Fail in one sentence where the executors cannot import the kernels or see the scratch folder."""
        wheel = Path(yeanay_udfs.__path__[0]).parent
        if wheel.suffix == ".whl" and not self._compute.is_connect:
            # --py-files ships a wheel, but the executors' Python looks only into what is called a zip.
            self._spark.sparkContext.addPyFile(_as_zip(wheel))
        token: Blocks[int] = Blocks(self._scratch.new_folder(), (0,), shared=True)
        write_record(token.path(0), 1)
        echoes: Blocks[int] = Blocks(self._scratch.new_folder(), (0, 1))
        try:
            self.store(bind(tasks.echo, Numbers(echoes.numbers), token), echoes)
            list(echoes.each())
        except Exception as error:
            if missing := re.search(r"No module named '[\w.]+'", str(error)):
                raise YeanayError(
                    f"The executors' Python says \"{missing[0]}\": install yeanay's dependencies there, and install "
                    "its wheel or pass it with --py-files."
                ) from error
            if "FileNotFoundError" in str(error) or isinstance(error, FileNotFoundError):
                raise YeanayError(
                    f"The executors cannot see {self._scratch.root}: set 'scratch' to storage that the driver shares."
                ) from error
            raise


class DriverRunner:
    """For a log so small that starting a Spark job takes longer than a kernel does. The results are the same."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch

    def run_each(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        with tasks.thread_pools().limit(limits=1), ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(function, items))

    def store(self, call: Call[Result], output: Blocks[Result]) -> None:
        self.run_each(lambda block: write_record(output.path(block), call.run(block)), output.numbers)

    def to_frame(self, call: Call[Iterable[pa.Table]], schema: str | StructType) -> DataFrame:
        spark = self._scratch.spark
        folder = self._scratch.new_folder()
        written = self.run_each(
            lambda block: tasks.write_parquet(f"{folder}/{block}.parquet", call.run(block)), call.numbers
        )
        if not any(written):
            return spark.createDataFrame([], schema)
        return spark.read.schema(schema).parquet(storage.hadoop_path(folder))

    def gather(self, call: Call[Result], rows: DataFrame, placing: Placing, output: Blocks[Result]) -> list[int]:
        blocks = dict(tasks.rows_by_block(to_arrow(rows.withColumn(BLOCK_COLUMN, placing.block))))
        self.run_each(lambda block: write_record(output.path(block), call.run(block, blocks[block])), list(blocks))
        return list(blocks)
