"""What a Spark task runs: read a block's inputs, call a kernel, and write or emit what it gives."""

import functools
import gc
import itertools
import operator
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from threadpoolctl import ThreadpoolController

from yeanay_udfs.runtime import kernel_cache
from yeanay_udfs.runtime.blocks import Blocks, FirstSource, Source
from yeanay_udfs.runtime.records import write_record
from yeanay_udfs.runtime.storage import WholeFile

BLOCK_COLUMN = "_block"
_BATCH_ROWS = 100_000
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
Result = TypeVar("Result", covariant=True)
Settings = ParamSpec("Settings")


@functools.cache
def thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  Its BLAS, which numba calls, must be loaded to be found.

    return ThreadpoolController()


@functools.cache
def _freeze_heap(kernel_name: str) -> None:
    """PySpark collects garbage after every task, and walking what numba has loaded takes longer than a small task."""
    gc.collect()
    gc.freeze()


@dataclass(frozen=True)
class Call(Generic[Result]):
    """`kernel(*what each input gives for a block, **settings)`."""

    kernel: Callable[..., Result]
    inputs: Sequence[Source[object]]
    settings: Mapping[str, object]
    numbers: tuple[int, ...] = ()  # of the blocks; those of `gather` come from its rows
    kernel_folder: str | None = None  # where a cluster's workers share what they have compiled

    def run(self, block: int, *first: object) -> Result:
        return self.kernel(*first, *(source.read(block) for source in self.inputs), **self.settings)

    def _run(self, block: int, *first: object) -> Result:
        """In a Spark worker."""
        kernel_cache.share_through(self.kernel_folder)
        result = self.run(block, *first)
        _freeze_heap(getattr(self.kernel, "__qualname__", ""))
        return result

    def store(self, output: Blocks[object], blocks: Iterable[int]) -> Iterator[int]:
        """Write each block's result."""
        with thread_pools().limit(limits=1):
            for block in blocks:
                write_record(output.path(block), self._run(block))
                yield block

    def store_batches(self, output: Blocks[object], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """`store`, for `mapInArrow`."""
        yield as_batch(self.store(output, _block_numbers(batches)))

    def emit(self: "Call[Iterable[pa.Table]]", batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Hand the tables that the kernel yields to Spark."""
        with thread_pools().limit(limits=1):
            for block in _block_numbers(batches):
                for table in self._run(block):
                    yield from table.to_batches(max_chunksize=_BATCH_ROWS)

    def gather(self, output: Blocks[object], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Call the kernel with each block's share of a partition's rows, and write its result."""
        received = list(batches)
        if not received:
            return
        blocks = []
        for block, rows in rows_by_block(pa.Table.from_batches(received)):
            write_record(output.path(block), self._run(block, rows))
            blocks.append(block)
        yield as_batch(blocks)


def rows_by_block(rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    blocks = pc.unique(rows[BLOCK_COLUMN]).to_pylist()
    for block in blocks:
        own = rows if len(blocks) == 1 else rows.filter(pc.equal(rows[BLOCK_COLUMN], block))
        yield block, own.drop_columns(BLOCK_COLUMN)


@overload
def bind(
    kernel: Callable[Concatenate[A, B, C, D, Settings], Result],
    first: FirstSource[A],
    second: Source[B],
    third: Source[C],
    fourth: Source[D],
    /,
    *_: Settings.args,
    **settings: Settings.kwargs,
) -> Call[Result]: ...
@overload
def bind(
    kernel: Callable[Concatenate[A, B, C, Settings], Result],
    first: FirstSource[A],
    second: Source[B],
    third: Source[C],
    /,
    *_: Settings.args,
    **settings: Settings.kwargs,
) -> Call[Result]: ...
@overload
def bind(
    kernel: Callable[Concatenate[A, B, Settings], Result],
    first: FirstSource[A],
    second: Source[B],
    /,
    *_: Settings.args,
    **settings: Settings.kwargs,
) -> Call[Result]: ...
@overload
def bind(
    kernel: Callable[Concatenate[A, Settings], Result],
    first: FirstSource[A],
    /,
    *_: Settings.args,
    **settings: Settings.kwargs,
) -> Call[Result]: ...
def bind(kernel: Callable[..., Result], first: FirstSource[object], /, *others: Any, **settings: Any) -> Call[Result]:
    """A kernel with its inputs, for each block of the first. The overloads let mypy match them to its parameters."""
    return Call(kernel, (first, *others), settings, first.numbers)


def call_once(function: Callable[[Any], Any], item: Any) -> Any:
    result = function(item)
    _freeze_heap("call_once")
    return result


def call_each(
    function: Callable[[Any], Any], items: Sequence[Any], positions: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Call the function on the items at these positions. The results travel to the driver pickled."""
    for batch in positions:
        results = [pickle.dumps(call_once(function, items[position])) for position in batch["id"].to_pylist()]
        yield pa.RecordBatch.from_pydict({"result": pa.array(results, pa.binary())})


def _block_numbers(batches: Iterable[pa.RecordBatch]) -> Iterator[int]:
    for batch in batches:
        yield from batch[BLOCK_COLUMN].to_pylist()


def as_batch(blocks: Iterable[int]) -> pa.RecordBatch:
    return pa.RecordBatch.from_pydict({BLOCK_COLUMN: pa.array(list(blocks), pa.int32())})


def echo(block: int, token: int) -> int:
    """The least that a kernel does, to check that an executor can run one."""
    import numba  # noqa: F401  Every kernel needs it.

    return token


def add_up(figure: Callable[[Any], Any], blocks: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, map(figure, blocks))


def same(value: A) -> A:
    return value


def write_parquet(uri: str, tables: Iterable[pa.Table | pa.RecordBatch]) -> bool:
    """Returns whether there was anything to write."""
    tables = iter(tables)
    first = next(tables, None)
    if first is not None:
        with WholeFile(uri) as file, pq.ParquetWriter(file, first.schema, write_statistics=False) as writer:
            for table in itertools.chain([first], tables):
                writer.write(table)
    return first is not None


def write_partition(folder: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Write a partition's rows, whose last column is its number. A retried task writes the same file."""
    for number, own in itertools.groupby(batches, lambda batch: batch[BLOCK_COLUMN][0].as_py()):
        write_parquet(
            f"{folder}/{number}.parquet", (pa.Table.from_batches([batch]).drop_columns(BLOCK_COLUMN) for batch in own)
        )
        yield as_batch([number])


def serialise(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield pa.RecordBatch.from_pydict({"batch": pa.array([batch.serialize().to_pybytes()], pa.binary())})
