"""The one seam to the executors.

Data and model state live in scratch storage as one file a block. A task reads its block's files, calls a kernel and
writes a new file, so nothing is cached, and a lost executor loses nothing. Beyond a few blocks, what goes from all
blocks to all is a Spark shuffle, and sums are taken on the executors.
"""

import copy
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, Concatenate, Self, TypeVar, overload

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from yeanay.spark.compute import find_compute
from yeanay.spark.runners import DriverRunner, Placing, SparkRunner
from yeanay.spark.scratch import Scratch
from yeanay.spark.versions import require_supported_spark
from yeanay_udfs.runtime import storage, tasks
from yeanay_udfs.runtime.blocks import Blocks, FirstSource, Inbox, Runs, Sender, Source
from yeanay_udfs.runtime.records import write_record
from yeanay_udfs.runtime.tasks import A, B, C, Call, D, Settings

Item = TypeVar("Item")
Result = TypeVar("Result")

SMALL_LOG = 250_000  # rows
_FEW_SENDERS = 4  # Up to so many, reading each other's files takes less time than a shuffle.
_DRIVER_READS = 2  # the most blocks that the driver adds up itself
_SUMMED_AT_ONCE = 16


class Executors:
    """Runs kernels over blocks. Leaving the `with` block deletes all that they wrote."""

    def __init__(self, spark: SparkSession, scratch: str) -> None:
        require_supported_spark(spark.version)
        self.spark = spark
        self.compute = find_compute(spark)
        self.scratch = Scratch(spark, scratch)
        self._block_storage = self.scratch
        self._cluster = SparkRunner(self.scratch, self.compute)
        self._runner: SparkRunner | DriverRunner = self._cluster
        self._cleanup = ExitStack()
        self._cleanup.callback(self.scratch.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    @cached_property
    def _on_driver(self) -> "Executors":
        own = copy.copy(self)
        own._runner = DriverRunner(self.scratch)
        if not storage.is_local(self.scratch.root):
            folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="yeanay-"))
            own._block_storage = Scratch(self.spark, folder)
        return own

    def for_rows(self, count: int) -> "Executors":
        """These executors or, for so few rows, the driver in their place. Neither can read the other's blocks."""
        return self._on_driver if count <= SMALL_LOG else self

    def verify(self, always: bool = False) -> None:
        """A local Spark shares the driver's files and Python, so it is tried only where that is asked for."""
        if always or not self.compute.local_cores or ".whl/" in tasks.__file__:
            self._cluster.verify()

    def share(self, record: Result) -> Blocks[Result]:
        """Store something item-sized that every block reads."""
        blocks: Blocks[Result] = Blocks(self._block_storage.new_folder(), (0,), shared=True)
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
        output: Blocks[Result] = Blocks(self._block_storage.new_folder(), first.numbers)
        self._runner.store(Call(kernel, (first, *others), settings), output)
        return output

    def condense(self, blocks: Blocks[Item], join: Callable[[Iterable[Item]], Item]) -> Iterator[Item]:
        """One or two records, left from joining runs of blocks on the executors. The order depends on nothing else."""
        levels = []
        while len(blocks.numbers) > _DRIVER_READS:
            blocks = self.map(join, Runs(blocks, _SUMMED_AT_ONCE))
            levels.append(blocks)
        yield from blocks.each()
        self.release(*levels)

    @overload
    def total(self, blocks: Blocks[Item]) -> Item: ...

    @overload
    def total(self, blocks: Blocks[Item], figure: Callable[[Item], Result]) -> Result: ...

    def total(self, blocks: Blocks[Any], figure: Callable[[Any], Any] = tasks.same) -> Any:
        """The sum of the blocks, or of a figure of each."""
        if len(blocks.numbers) <= _DRIVER_READS:
            return tasks.add_up(figure, blocks.each())
        sums = self.map(partial(tasks.add_up, figure), Runs(blocks, _SUMMED_AT_ONCE))
        total = self.total(sums)
        self.release(sums)
        return total

    @contextmanager
    def exchange(self, senders: Blocks[Sender[Item]], count: int) -> Iterator[Source[Sequence[Item]]]:
        """Gives each of `count` blocks the messages that are for it, in the order of their senders."""
        if len(senders.numbers) <= _FEW_SENDERS or self._runner is not self._cluster:
            yield Inbox(senders, count)
            return
        received: Blocks[Sequence[Item]] = Blocks(self.scratch.new_folder(), tuple(range(count)))
        self._cluster.shuffle(senders, received)
        yield received
        self.release(received)

    def run_each(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Call a function on each item on the executors, and return the results in order. They must be small."""
        return self._runner.run_each(function, items) if items else []

    def to_frame(self, call: Call[Iterable[pa.Table]], schema: str | StructType) -> DataFrame:
        """The rows of the Arrow tables that a bound kernel yields for each block. Use it while its inputs exist."""
        return self._runner.to_frame(call, schema)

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
        return self._gather(Call(kernel, inputs, settings), rows, Placing(block, F.col(key), partitions))

    def by_block(
        self,
        kernel: Callable[..., Result],
        rows: DataFrame,
        block: Column,
        *inputs: FirstSource[object],
        **settings: object,
    ) -> Blocks[Result]:
        """Like `by_key`, for rows that know their block."""
        block = block.cast("int")
        return self._gather(Call(kernel, inputs, settings), rows, Placing(block, block, len(inputs[0].numbers)))

    def _gather(self, call: Call[Result], rows: DataFrame, placing: Placing) -> Blocks[Result]:
        output: Blocks[Result] = Blocks(self._block_storage.new_folder(), ())
        return Blocks(output.folder, tuple(sorted(self._runner.gather(call, rows, placing, output))))

    def release(self, *all_blocks: Blocks[object] | None) -> None:
        """Delete blocks that are no longer needed, with every other part of their files."""
        for blocks in filter(None, all_blocks):
            storage.remove_folder(blocks.folder)

    def allow_checkpoints(self) -> None:
        """Without a folder for them, MLlib silently skips its checkpoints and overflows the stack on long fits."""
        if not self.compute.is_connect and self.spark.sparkContext.getCheckpointDir() is None:
            self.spark.sparkContext.setCheckpointDir(f"{self.scratch.root}/checkpoints")
