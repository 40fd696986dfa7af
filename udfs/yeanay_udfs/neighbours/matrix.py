"""The sparse matrix that similarities are measured on, in blocks of users or of items."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from yeanay_udfs.data.by_item import collect_pairs, split_by_item
from yeanay_udfs.data.feedback import pair_values
from yeanay_udfs.runtime.arrays import Array, Arrays, renumber
from yeanay_udfs.runtime.tasks import addressed


class Matrix(NamedTuple):
    """A block's rows, by row and by column. Columns are numbered by their place in `used`."""

    keys: Array  # of the rows; the lower wins a tie, however rows are partitioned
    numbers: Array  # of the rows, over all blocks
    norms: Array
    sizes: Array
    means: Array
    used: Array
    indptr: Array
    columns: Array
    values: Array
    column_indptr: Array
    column_rows: Array
    column_values: Array

    @classmethod
    def of(cls, arrays: Arrays) -> "Matrix":
        return cls(*(arrays[name] for name in cls._fields))


def make_matrix(indptr: Array, columns: Array, values: Array, numbers: Array, keys: Array) -> Arrays:
    (used, compact), sizes = renumber(columns), np.diff(indptr)
    by_row = scipy.sparse.csr_array((values, compact, indptr.astype(np.int32)), (len(numbers), len(used)))
    by_column, exact = by_row.tocsc(), by_row.astype(np.float64)
    return Matrix(
        keys.astype(np.int64),
        numbers.astype(np.int32),
        np.sqrt(exact.power(2).sum(axis=1)),
        sizes.astype(np.float64),
        exact.sum(axis=1) / np.maximum(sizes, 1),
        used,
        indptr,
        compact.view(np.uint32),
        values,
        by_column.indptr.astype(np.int64),
        by_column.indices.astype(np.uint32),
        by_column.data,
    )._asdict()


def user_matrix(block: int, pairs: Arrays, *, kind: str, offsets: dict[int, int]) -> Arrays:
    own = pair_values(pairs, kind)
    numbers = offsets[block] + np.arange(len(own["indptr"]) - 1)
    return make_matrix(own["indptr"], own["items"], own["values"], numbers, pairs["user_hash"].view(np.int64))


def send_to_items(block: int, pairs: Arrays, *, kind: str, item_blocks: int) -> Arrays:
    messages = dict[str, Array]()
    for owner, message in enumerate(split_by_item(pair_values(pairs, kind), item_blocks)):
        messages |= addressed(owner, **message)
    return messages


def item_matrix(block: int, inbox: Arrays, *, item_count: int, item_blocks: int) -> Arrays:
    own = collect_pairs(block, inbox, item_count=item_count, item_blocks=item_blocks)
    numbers = np.arange(block, item_count, item_blocks)
    return make_matrix(own["indptr"], own["columns"], own["values"], numbers, numbers)
