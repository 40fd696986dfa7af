"""What a Spark task runs: read a block's inputs, call a kernel, and write or emit what it gives."""

import functools
import gc
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import ThreadpoolController

from yeanay_udfs.runtime.arrays import Arrays
from yeanay_udfs.runtime.storage import read_arrays, write_arrays

BLOCK_COLUMN = "_block"


@dataclass(frozen=True)
class Blocks:
    """Named arrays in scratch storage, one file a block. A shared one has a single file that every block reads."""

    folder: str
    numbers: tuple[int, ...]
    shared: bool = False

    def path(self, block: int) -> str:
        return f"{self.folder}/{0 if self.shared else block}.arrow"

    def read(self, block: int = 0, *names: str) -> Arrays:
        return read_arrays(self.path(block), names)

    def each(self, *names: str) -> Iterator[Arrays]:
        """One block at a time, in block order, so that sums over them are repeatable."""
        return (self.read(block, *names) for block in self.numbers)

    def total(self, name: str) -> Any:
        return sum(arrays[name] for arrays in self.each(name))


def addressed(target: int, /, **arrays: Any) -> Arrays:
    """Arrays that a kernel sends to another block, which reads them through an `Inbox`."""
    return {f"to {target}: {name}": array for name, array in arrays.items()}


@dataclass(frozen=True)
class Inbox:
    """An exchange: each of `count` targets reads, by name, a list of what every sender addressed to it."""

    senders: Blocks
    count: int

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(range(self.count))

    def read(self, block: int) -> Arrays:
        messages = [read_arrays(self.senders.path(sender), prefix=f"to {block}: ") for sender in self.senders.numbers]
        return {name: [message[name] for message in messages] for name in messages[0]}


@functools.cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  Its BLAS, which numba calls, must be loaded to be found.

    return ThreadpoolController()


@functools.cache
def _freeze_heap(kernel_name: str) -> None:
    """PySpark collects garbage after every task, and walking what numba has loaded takes longer than a small task."""
    gc.collect()
    gc.freeze()


@dataclass(frozen=True)
class Call:
    """`kernel(block number, *each input's arrays, **settings)`; an input of None is passed as no arrays."""

    kernel: Callable[..., Any]
    inputs: Sequence[Blocks | Inbox | None]
    settings: dict[str, Any]

    def _call(self, block: int, *first: Any) -> Any:
        arrays = [source.read(block) if source else {} for source in self.inputs]
        result = self.kernel(block, *first, *arrays, **self.settings)
        _freeze_heap(self.kernel.__qualname__)
        return result

    def store(self, output: Blocks, blocks: Iterable[int]) -> Iterator[int]:
        with _thread_pools().limit(limits=1):
            for block in blocks:
                write_arrays(output.path(block), self._call(block))
                yield block

    def store_batches(self, output: Blocks, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield as_batch(self.store(output, block_numbers(batches)))

    def emit(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with _thread_pools().limit(limits=1):
            for block in block_numbers(batches):
                for table in self._call(block):
                    yield from table.to_batches(max_chunksize=100_000)

    def gather(self, output: Blocks, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Call the kernel with each block's share of a partition's rows."""
        received = list(batches)
        if not received:
            return
        rows = pa.Table.from_batches(received)
        blocks = pc.unique(rows[BLOCK_COLUMN]).to_pylist()
        for block in blocks:
            own = rows if len(blocks) == 1 else rows.filter(pc.equal(rows[BLOCK_COLUMN], block))
            write_arrays(output.path(block), self._call(block, own.drop_columns(BLOCK_COLUMN)))
        yield as_batch(blocks)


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
        yield pa.record_batch({"result": pa.array(results, pa.binary())})


def block_numbers(batches: Iterable[pa.RecordBatch]) -> Iterator[int]:
    for batch in batches:
        yield from batch[BLOCK_COLUMN].to_pylist()


def as_batch(blocks: Iterable[int]) -> pa.RecordBatch:
    return pa.record_batch({BLOCK_COLUMN: pa.array(list(blocks), pa.int32())})


def echo(block: int, arrays: Arrays) -> Arrays:
    import numba  # noqa: F401  Every kernel needs it.

    return arrays
