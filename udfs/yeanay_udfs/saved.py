"""A model's arrays as Parquet: a row for each user or item, with its id, and nested lists for the other axes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from yeanay_udfs.arrays import Array, Arrays
from yeanay_udfs.storage import WholeFile, open_file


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


def write_rows(uri: str, id_name: str, ids: pa.Array, arrays: Arrays) -> None:
    table = pa.table({id_name: ids} | {name: _to_column(array) for name, array in arrays.items()})
    with WholeFile(uri) as file:  # Factors do not compress, and trying triples the time.
        pq.write_table(table, file, compression="none", use_dictionary=False, write_statistics=False)


def read_rows(uri: str, id_name: str, ids: pa.Array) -> Arrays:
    """The arrays with their rows in the order of `ids`, which must be the ids that were saved."""
    with open_file(uri) as file:
        table = pq.read_table(file)
    rows = pc.index_in(ids, value_set=table[id_name].combine_chunks())
    if rows.null_count or len(ids) != table.num_rows:
        raise ValueError(f"{uri} was saved for other data")
    return {name: _to_array(table[name])[rows.to_numpy()] for name in table.column_names if name != id_name}


def save_users(block: int, users: Arrays, pairs: Arrays, *, folder: str) -> Arrays:
    write_rows(f"{folder}/{block}.parquet", "user_id", pairs["user_ids"], users)
    return {"saved": np.int64(len(pairs["user_ids"]))}


def load_users(block: int, pairs: Arrays, *, folder: str) -> Arrays:
    return read_rows(f"{folder}/{block}.parquet", "user_id", pairs["user_ids"])
