"""An exchange between many blocks, as the two sides of a Spark shuffle. A row is a piece of a message."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import pyarrow as pa

from yeanay_udfs.runtime.blocks import Blocks, Sender
from yeanay_udfs.runtime.records import from_bytes, to_bytes, write_record
from yeanay_udfs.runtime.tasks import BLOCK_COLUMN, as_batch

ORDER = (BLOCK_COLUMN, "sender", "start")
SCHEMA = f"{BLOCK_COLUMN} int, sender int, start long, piece binary"
_PIECE_BYTES = 2**14  # Spark hands Python up to 100,000 rows at once, and a column holds at most 2 GB.


def send(block: int, sender: Sender[object]) -> Iterator[pa.Table]:
    rows = []
    for target, message in sender.messages.items():
        content = to_bytes(message)
        starts = range(0, len(content), _PIECE_BYTES)
        rows += [(target, block, start, content[start : start + _PIECE_BYTES].to_pybytes()) for start in starts]
    types = (pa.int32(), pa.int32(), pa.int64(), pa.binary())
    columns = [pa.array(values, kind) for values, kind in zip(zip(*rows, strict=True), types, strict=True)]
    yield pa.table(columns, names=[*ORDER, "piece"])


def _rows(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, int, pa.Buffer]]:
    for batch in batches:
        pieces = (piece.as_buffer() for piece in batch["piece"])
        yield from zip(batch[BLOCK_COLUMN].to_pylist(), batch["sender"].to_pylist(), pieces, strict=True)


def receive(output: Blocks[Any], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Write each target's messages as one record, from rows that are sorted by ORDER."""
    targets = []
    for target, rows in groupby(_rows(batches), lambda row: row[0]):
        by_sender = groupby(rows, lambda row: row[1])
        messages = tuple(from_bytes(b"".join(piece for _, _, piece in pieces)) for _, pieces in by_sender)
        write_record(output.path(target), messages)
        targets.append(target)
    yield as_batch(targets)
