"""A model's arrays as Parquet: a row for each user or item, with nested lists for the other axes."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.runtime.storage import WholeFile, open_file


def _to_column(array: Array) -> pa.Array:
    values = pa.array(array.ravel())
    for size in reversed(array.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values


def _to_array(column: pa.ChunkedArray) -> Array:
    values = column.combine_chunks()
    shape = [len(column)]
    while pa.types.is_fixed_size_list(values.type):
        shape.append(values.type.list_size)
        values = values.flatten()
    array: Array = values.to_numpy(zero_copy_only=False).reshape(shape)
    return array


def to_table(arrays: Mapping[str, Array], **ids: pa.Array) -> pa.Table:
    return pa.table(ids | {name: _to_column(array) for name, array in arrays.items()})


def to_arrays(table: pa.Table) -> dict[str, Array]:
    return {name: _to_array(table[name]) for name in table.column_names}


def write_table(uri: str, table: pa.Table) -> None:
    with WholeFile(uri) as file:  # Factors do not compress, and trying triples the time.
        pq.write_table(table, file, compression="none", use_dictionary=False, write_statistics=False)


def read_table(uri: str, columns: list[str] | None = None) -> pa.Table:
    with open_file(uri) as file:
        return pq.read_table(file, columns=columns)
