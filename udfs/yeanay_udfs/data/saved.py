"""A model's arrays as Parquet: a row for each user or item, with its id, and nested lists for the other axes."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from yeanay_udfs.data.feedback import catalogue_numbers
from yeanay_udfs.runtime.arrays import Array, Arrays
from yeanay_udfs.runtime.storage import WholeFile, exists, open_file


def _to_column(array: Array) -> pa.Array:
    values = pa.array(array.ravel())
    for size in reversed(array.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values


def _to_array(column: pa.ChunkedArray) -> Array:
    values, shape = column.combine_chunks(), [len(column)]
    while pa.types.is_fixed_size_list(values.type):
        shape.append(values.type.list_size)
        values = values.flatten()
    array: Array = values.to_numpy(zero_copy_only=False).reshape(shape)
    return array


def _write(uri: str, table: pa.Table) -> None:
    with WholeFile(uri) as file:  # Factors do not compress, and trying triples the time.
        pq.write_table(table, file, compression="none", use_dictionary=False, write_statistics=False)


def _read(uri: str) -> pa.Table:
    with open_file(uri) as file:
        return pq.read_table(file)


def write_rows(uri: str, arrays: Arrays) -> None:
    _write(
        uri,
        pa.table({name: array if isinstance(array, pa.Array) else _to_column(array) for name, array in arrays.items()}),
    )


def read_rows(uri: str) -> Arrays:
    table = _read(uri)
    return {
        name: table[name].combine_chunks() if name.endswith("_id") else _to_array(table[name])
        for name in table.column_names
    }


def save_users(block: int, users: Arrays, pairs: Arrays, *, folder: str) -> Arrays:
    """Only those who have pairs: the others' state is no more than its random start."""
    rows = np.flatnonzero(np.diff(pairs["indptr"]))
    write_rows(
        f"{folder}/{block}.parquet",
        {"user_id": pairs["user_ids"].take(rows)} | {name: users[name][rows] for name in users},
    )
    return {"saved": np.int64(len(rows))}


def load_users(block: int, pairs: Arrays, *, folder: str, any_file: str) -> Arrays:
    """The block's users as they are today. Those whom the model lacks get zeros."""
    stored = read_rows(f"{folder}/{block}.parquet" if exists(f"{folder}/{block}.parquet") else f"{folder}/{any_file}")
    rows = catalogue_numbers(pairs["user_ids"], stored.pop("user_id"))
    return {
        name: np.concatenate([array, np.zeros((1, *array.shape[1:]), array.dtype)])[rows]
        for name, array in stored.items()
    }
