"""Transposes a sparse matrix in blocks of users into blocks of items. Item i is in block i mod the block count."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from yeanay_udfs.runtime.arrays import Array


class SparseRows(NamedTuple):
    """A CSR with any number of values for each entry."""

    indptr: Array
    columns: Array
    values: tuple[Array, ...]


class ItemShare(NamedTuple):
    """What one user block holds of one item block's rows."""

    rows: SparseRows  # by item; the columns are the sender's users
    user_count: int


def split_by_item(by_user: SparseRows, item_blocks: int) -> Iterator[ItemShare]:
    """Each item block's share of a user block."""
    user_count = len(by_user.indptr) - 1
    shape = (user_count, max(by_user.columns.max(initial=0) + 1, item_blocks))
    # SciPy transposes the entries' places, by which every value is then taken.
    places = np.arange(len(by_user.columns), dtype=np.int32)
    by_item = scipy.sparse.csr_array((places, by_user.columns, by_user.indptr.astype(np.int32)), shape).tocsc()
    for owner in range(item_blocks):
        own = by_item[:, owner::item_blocks]
        values = tuple(array.take(own.data) for array in by_user.values)
        yield ItemShare(SparseRows(own.indptr, own.indices, values), user_count)


def join_shares(block: int, shares: Sequence[ItemShare], *, item_count: int, item_blocks: int) -> SparseRows:
    """An item block's rows. Its columns number the users of the senders one after another."""
    size = len(range(block, item_count, item_blocks))
    parts = []
    first = 0
    for rows, user_count in shares:
        places = np.arange(first, first + len(rows.columns), dtype=np.int32)
        padded_indptr = rows.indptr[np.minimum(np.arange(size + 1), len(rows.indptr) - 1)]
        parts.append(scipy.sparse.csr_array((places, rows.columns, padded_indptr), (size, user_count)))
        first += len(places)
    joined = scipy.sparse.hstack(parts, format="csr")
    by_value = zip(*(share.rows.values for share in shares), strict=True)
    values = tuple(np.concatenate(arrays).take(joined.data) for arrays in by_value)
    return SparseRows(joined.indptr.astype(np.int64), joined.indices, values)


def place_rows(whole: Array, block: int, item_blocks: int, rows: Array) -> None:
    """Copy an item block's rows into an array over the whole catalogue."""
    whole[block::item_blocks] = rows
