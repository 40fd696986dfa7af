"""The one seam to the executors.

Data and model state live in scratch storage as one file a block. A task reads its block's files, calls a kernel and
writes a new file, so nothing passes through the JVM between rounds, nothing is cached, and a lost executor loses
nothing. Classic Spark starts the tasks with `mapPartitions`; Spark Connect, which has no RDDs, with `mapInArrow`.
"""

import itertools
import pickle
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Concatenate, Self, TypeVar, overload

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

import yeanay_udfs
from yeanay.common.errors import YeanayError, first_line
from yeanay_udfs.runtime import storage, tasks
from yeanay_udfs.runtime.blocks import Blocks, FirstSource, Numbers, Source
from yeanay_udfs.runtime.records import write_record
from yeanay_udfs.runtime.tasks import BLOCK_COLUMN, A, B, C, Call, D, Settings

Item = TypeVar("Item")
Result = TypeVar("Result")
_BLOCK_SCHEMA = f"{BLOCK_COLUMN} int"


@cache
def _as_zip(wheel: Path) -> str:
    return str(shutil.copy(wheel, Path(tempfile.mkdtemp()) / "yeanay.zip"))


class Executors:
    """Runs kernels over blocks. Leaving the `with` block deletes all that they wrote."""

    def __init__(self, spark: SparkSession, scratch: str) -> None:
        self.spark = spark
        self.scratch = scratch
        self.folder = f"{scratch}/{uuid.uuid4().hex}"
        self.is_connect = type(spark).__module__.startswith("pyspark.sql.connect")
        self._serial = itertools.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        storage.remove_folder(self.folder)

    @cached_property
    def cores(self) -> int:
        if not self.is_connect:
            return self.spark.sparkContext.defaultParallelism
        # Connect does not tell, but a range is cut into that many parts.
        parts = self.spark.range(100_000).select(F.spark_partition_id().alias("part"))
        return int(parts.groupBy().max().collect()[0][0]) + 1

    def new_folder(self) -> str:
        folder = f"{self.folder}/{next(self._serial)}"
        storage.make_folder(folder)
        return folder

    def _numbers_frame(self, numbers: tuple[int, ...], task_count: int) -> DataFrame:
        positions = self.spark.range(0, len(numbers), 1, task_count)
        listed = F.from_json(F.lit(str(list(numbers))), "array<int>")
        return positions.select(F.get(listed, F.col("id").cast("int")).alias(BLOCK_COLUMN))

    def share(self, record: Result) -> Blocks[Result]:
        """Store something item-sized that every block reads."""
        blocks: Blocks[Result] = Blocks(self.new_folder(), (0,), shared=True)
        write_record(blocks.path(0), record)
        return blocks

    @overload
    def map(
        self,
        kernel: Callable[Concatenate[A, B, C, D, Settings], Result],
        first: FirstSource[A],
        second: Source[B],
        third: Source[C],
        fourth: Source[D],
        /,
        *_: Settings.args,
        **settings: Settings.kwargs,
    ) -> Blocks[Result]: ...
    @overload
    def map(
        self,
        kernel: Callable[Concatenate[A, B, C, Settings], Result],
        first: FirstSource[A],
        second: Source[B],
        third: Source[C],
        /,
        *_: Settings.args,
        **settings: Settings.kwargs,
    ) -> Blocks[Result]: ...
    @overload
    def map(
        self,
        kernel: Callable[Concatenate[A, B, Settings], Result],
        first: FirstSource[A],
        second: Source[B],
        /,
        *_: Settings.args,
        **settings: Settings.kwargs,
    ) -> Blocks[Result]: ...
    @overload
    def map(
        self,
        kernel: Callable[Concatenate[A, Settings], Result],
        first: FirstSource[A],
        /,
        *_: Settings.args,
        **settings: Settings.kwargs,
    ) -> Blocks[Result]: ...
    def map(
        self, kernel: Callable[..., Result], first: FirstSource[object], /, *others: Any, **settings: Any
    ) -> Blocks[Result]:
        """Store `kernel(*what each input gives for a block, **settings)`, for each block of the first input."""
        call = Call(kernel, (first, *others), settings)
        output: Blocks[Result] = Blocks(self.new_folder(), first.numbers)
        # Blocks are about equal in size, and a task costs more to start than a small block does to run.
        task_count = min(len(first.numbers), self.cores)
        if self.is_connect:
            numbers = self._numbers_frame(first.numbers, task_count)
            numbers.mapInArrow(partial(call.store_batches, output), _BLOCK_SCHEMA).collect()
        else:
            numbered = self.spark.sparkContext.parallelize(first.numbers, task_count)
            numbered.mapPartitions(partial(call.store, output)).collect()
        return output

    def run_each(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Call a function on each item on the executors, and return the results in order. They must be small."""
        if not items:
            return []
        task_count = min(len(items), 4 * self.cores)
        if not self.is_connect:
            spread = self.spark.sparkContext.parallelize(items, task_count)
            return spread.map(partial(tasks.call_once, function)).collect()
        positions = self.spark.range(0, len(items), 1, task_count)
        results = positions.mapInArrow(partial(tasks.call_each, function, items), "result binary")
        return [pickle.loads(row.result) for row in results.collect()]

    def to_frame(self, call: Call[Iterable[pa.Table]], schema: str | StructType) -> DataFrame:
        """The rows of the Arrow tables that a bound kernel yields for each block. Use it while its inputs exist."""
        return self._numbers_frame(call.numbers, len(call.numbers)).mapInArrow(call.emit, schema)

    def by_user(
        self,
        kernel: Callable[..., Result],
        rows: DataFrame,
        partitions: int,
        *inputs: FirstSource[object],
        **settings: object,
    ) -> Blocks[Result]:
        return self.by_key(kernel, rows, "user_id", partitions, *inputs, **settings)

    def by_key(
        self,
        kernel: Callable[..., Result],
        rows: DataFrame,
        key: str,
        partitions: int,
        *inputs: FirstSource[object],
        **settings: object,
    ) -> Blocks[Result]:
        """Store `kernel(a block's rows as an Arrow table, ...)`, with the rows placed by a hash of the key column."""
        # The same hash as repartition's, so that each task gets one block.
        block = F.pmod(F.hash(key), F.lit(partitions))
        if inputs and len(inputs[0].numbers) < partitions:  # Whoever hashes to an empty block is unknown in any.
            block = F.when(block.isin(*inputs[0].numbers), block).otherwise(inputs[0].numbers[0])
            return self.by_block(kernel, rows, block, *inputs, **settings)
        return self._gather(Call(kernel, inputs, settings), rows.repartition(partitions, key), block)

    def by_block(
        self,
        kernel: Callable[..., Result],
        rows: DataFrame,
        block: Column,
        *inputs: FirstSource[object],
        **settings: object,
    ) -> Blocks[Result]:
        """Like `by_key`, for rows that know their block."""
        placed = rows.withColumn(BLOCK_COLUMN, block.cast("int")).repartition(len(inputs[0].numbers), BLOCK_COLUMN)
        return self._gather(Call(kernel, inputs, settings), placed, F.col(BLOCK_COLUMN))

    def _gather(self, call: Call[Result], rows: DataFrame, block: Column) -> Blocks[Result]:
        output: Blocks[Result] = Blocks(self.new_folder(), ())
        written = rows.withColumn(BLOCK_COLUMN, block).mapInArrow(partial(call.gather, output), _BLOCK_SCHEMA)
        return Blocks(output.folder, tuple(sorted(row[0] for row in written.collect())))

    def stash(self, rows: DataFrame) -> DataFrame:
        """The rows, worked out once and read back from scratch storage."""
        folder = storage.hadoop_path(self.new_folder())
        rows.write.mode("overwrite").parquet(folder)
        return self.spark.read.schema(rows.schema).parquet(folder)

    def save_frame(self, rows: DataFrame | pd.DataFrame) -> str:
        """Write a caller's frame to scratch storage as Parquet, and return its folder."""
        folder = self.new_folder()
        if isinstance(rows, DataFrame):
            rows.write.mode("overwrite").parquet(storage.hadoop_path(folder))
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

    def release(self, *all_blocks: Blocks[object] | None) -> None:
        """Delete blocks that are no longer needed, with every other part of their files."""
        for blocks in filter(None, all_blocks):
            storage.remove_folder(blocks.folder)

    def allow_checkpoints(self) -> None:
        """Without a folder for them, MLlib silently skips its checkpoints and overflows the stack on long fits."""
        if not self.is_connect and self.spark.sparkContext.getCheckpointDir() is None:
            self.spark.sparkContext.setCheckpointDir(f"{self.scratch}/checkpoints")

    def verify(self) -> None:
        """Fail in one sentence where the executors cannot import the kernels or see the scratch folder."""
        wheel = Path(yeanay_udfs.__path__[0]).parent
        if wheel.suffix == ".whl" and not self.is_connect:
            # --py-files ships a wheel, but the executors' Python looks only into what is called a zip.
            self.spark.sparkContext.addPyFile(_as_zip(wheel))
        try:
            self.map(tasks.echo, Numbers.up_to(self.cores), self.share(1)).total(int)
        except Exception as error:
            if missing := re.search(r"No module named '[\w.]+'", str(error)):
                raise YeanayError(
                    f"The executors' Python says \"{missing[0]}\": install yeanay's dependencies there, and install "
                    "its wheel or pass it with --py-files."
                ) from error
            if "FileNotFoundError" in str(error) or isinstance(error, FileNotFoundError):
                raise YeanayError(
                    f"The executors cannot see {self.scratch}: set 'scratch' to storage that the driver shares."
                ) from error
            raise
