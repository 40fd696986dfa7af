"""Named arrays in one Arrow IPC file: a single row, with a list for each array."""

import json
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from yeanay_udfs.runtime.arrays import Array


def _to_column(name: str, array: Array | pa.Array) -> tuple[pa.Field, pa.Array]:
    metadata = None
    if not isinstance(array, pa.Array):
        metadata = {"shape": json.dumps(array.shape)}
        if array.dtype == bool:  # Arrow packs booleans into bits, which could not be mapped.
            metadata["is_bool"] = "true"
            array = array.view(np.uint8)
        array = pa.array(array.ravel())
    column = pa.LargeListArray.from_arrays([0, len(array)], array)
    return pa.field(name, column.type, metadata=metadata), column


def _from_column(field: pa.Field, column: pa.Array) -> Array | pa.Array:
    if not field.metadata:
        return column.values
    array = column.values.to_numpy(zero_copy_only=False).reshape(json.loads(field.metadata[b"shape"]))
    array.flags.writeable = False
    return array.view(bool) if b"is_bool" in field.metadata else array


def write_arrays(file: pa.NativeFile, arrays: Mapping[str, Array | pa.Array], note: str = "") -> None:
    """Write NumPy and Arrow arrays, and a note that can be read without them."""
    columns = [_to_column(name, array) for name, array in arrays.items()]
    schema = pa.schema([field for field, _ in columns], metadata={"note": note})
    with pa.ipc.new_file(file, schema) as writer:
        writer.write_batch(pa.record_batch([column for _, column in columns], schema=schema))


class ArrayReader:
    """Reads an open file's arrays. They are read-only, and mapped where the file is local."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file
        self._schema = pa.ipc.open_file(file).schema

    @property
    def names(self) -> list[str]:
        return list(self._schema.names)

    @property
    def note(self) -> str:
        return str(self._schema.metadata[b"note"].decode())

    def read(self, names: Iterable[str]) -> dict[str, Array | pa.Array]:
        wanted = [self._schema.get_field_index(name) for name in names]
        if not wanted:
            return {}
        batch = pa.ipc.open_file(self._file, options=pa.ipc.IpcReadOptions(included_fields=wanted)).get_batch(0)
        return {field.name: _from_column(field, column) for field, column in zip(batch.schema, batch, strict=True)}
