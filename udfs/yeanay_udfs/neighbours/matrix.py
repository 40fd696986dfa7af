"""The sparse matrix that similarities are measured on, in blocks of users or of items."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from yeanay_udfs.data.by_item import ItemShare, SparseRows, join_shares, split_by_item
from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.events import Events
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.sessions import NO_SESSION, liked_sessions
from yeanay_udfs.data.splits import EventParts
from yeanay_udfs.data.values import ValueKind, pair_values
from yeanay_udfs.runtime.arrays import Array, renumber, row_of_each
from yeanay_udfs.runtime.blocks import Outbox


class Matrix(NamedTuple):
    """A block's rows, as CSR and as CSC. Columns are numbered by their place in `used`."""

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


def make_matrix(indptr: Array, columns: Array, values: Array, numbers: Array, keys: Array) -> Matrix:
    used, compact = renumber(columns)
    sizes = np.diff(indptr)
    by_row = scipy.sparse.csr_array((values, compact, indptr.astype(np.int32)), (len(numbers), len(used)))
    by_column = by_row.tocsc()
    exact = by_row.astype(np.float64)
    return Matrix(
        keys=keys.astype(np.int64),
        numbers=numbers.astype(np.int32),
        norms=np.sqrt(exact.power(2).sum(axis=1)),
        sizes=sizes.astype(np.float64),
        means=exact.sum(axis=1) / np.maximum(sizes, 1),
        used=used,
        indptr=indptr,
        columns=compact.view(np.uint32),
        values=values,
        column_indptr=by_column.indptr.astype(np.int64),
        column_rows=by_column.indices.astype(np.uint32),
        column_values=by_column.data,
    )


def user_matrix(block: int, pairs: Pairs, *, kind: ValueKind, scale: float, offsets: dict[int, int]) -> Matrix:
    """`offsets` has the number of each block's first user."""
    own = pair_values(pairs, kind, scale)
    numbers = offsets[block] + np.arange(pairs.user_count)
    return make_matrix(own.indptr, own.items, own.values, numbers, pairs.user_hash.view(np.int64))


def send_to_items(pairs: Pairs, *, kind: ValueKind, scale: float, item_blocks: int) -> Outbox[ItemShare]:
    own = pair_values(pairs, kind, scale)
    return Outbox(dict(enumerate(split_by_item(SparseRows(own.indptr, own.items, (own.values,)), item_blocks))))


def send_sessions(
    events: Events, split: EventParts | None, pairs: Pairs, catalogue: Catalogue, *, labels: Array, item_blocks: int
) -> Outbox[ItemShare]:
    """As `send_to_items`, with each session's likes in place of each user's."""
    sessions = liked_sessions(events, split, pairs, catalogue, labels)
    has_session = sessions.session != NO_SESSION
    entries = (row_of_each(sessions.indptr)[has_session], sessions.items[has_session])
    shape = (len(sessions.indptr) - 1, catalogue.seen_count)
    baskets = scipy.sparse.csr_array((np.ones(len(entries[0]), bool), entries), shape)  # It merges repeats.
    rows = SparseRows(baskets.indptr, baskets.indices, (np.ones(baskets.nnz, np.float32),))
    return Outbox(dict(enumerate(split_by_item(rows, item_blocks))))


def item_matrix(block: int, shares: Sequence[ItemShare], *, item_count: int, item_blocks: int) -> Matrix:
    rows = join_shares(block, shares, item_count=item_count, item_blocks=item_blocks)
    numbers = np.arange(block, item_count, item_blocks)
    return make_matrix(rows.indptr, rows.columns, rows.values[0], numbers, numbers)
