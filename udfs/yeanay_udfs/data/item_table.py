"""A block of the `items` table, with one row for each item however often the table names it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from yeanay_udfs.data.terms import Texts
from yeanay_udfs.runtime.arrays import END_OF_TIME, Array

ITEM = "item"


@dataclass(frozen=True)
class ItemFacts:
    ids: pa.LargeStringArray
    titles: pa.LargeStringArray
    categories: pa.LargeStringArray
    added: Array  # END_OF_TIME where it is not known
    torn_ids: pa.LargeStringArray  # of the items that the table gives several categories


@dataclass(frozen=True)
class ItemVectors:
    columns: tuple[Array, ...]  # zeros where an item has no vector, and no axes where none of the block has one


def _as_text(column: pa.ChunkedArray) -> pa.LargeStringArray:
    return column.cast(pa.large_string()).combine_chunks()


def _commonest(rows: pa.Table, name: str, ids: pa.Array) -> pa.LargeStringArray:
    """Each item's commonest value of a column, and of equally common ones the first in text order."""
    if name not in rows.column_names:
        return pa.nulls(len(ids), pa.large_string())
    given = rows.select([ITEM, name]).drop_null()
    if len(rows) > len(ids):
        counted = given.group_by([ITEM, name]).aggregate([([], "count_all")])
        given = counted.sort_by([("count_all", "descending"), (name, "ascending")])
    return _as_text(given[name]).take(pc.index_in(ids, value_set=_as_text(given[ITEM])))


def _torn_ids(rows: pa.Table) -> pa.LargeStringArray:
    if "category" not in rows.column_names:
        return pa.array([], pa.large_string())
    counted = rows.group_by(ITEM).aggregate([("category", "count_distinct")])
    return _as_text(counted.filter(pc.greater(counted["category_count_distinct"], 1))[ITEM])


def _summed_vectors(column: pa.ChunkedArray, numbers: Array, item_count: int) -> Array:
    vectors = column.combine_chunks()
    sizes = pc.list_value_length(vectors).fill_null(0).to_numpy()
    sums = np.zeros((item_count, sizes.max(initial=0)), np.float32)
    if sums.size:
        np.add.at(sums, numbers[sizes > 0], vectors.flatten().to_numpy().reshape(-1, sums.shape[1]))
    return sums


def pack_items(
    rows: pa.Table, *, texts: tuple[str, ...], vectors: tuple[str, ...]
) -> tuple[ItemFacts, Texts, ItemVectors]:
    """From rows with `item`, any of `title`, `category` and `added`, and the named columns of features."""
    ids = _as_text(rows[ITEM]).unique().sort()
    numbers = pc.index_in(rows[ITEM], value_set=ids).to_numpy()
    added = np.full(len(ids), END_OF_TIME)
    if "added" in rows.column_names:
        np.minimum.at(added, numbers, rows["added"].fill_null(END_OF_TIME).to_numpy())
    values = {name: _commonest(rows, name, ids) for name in {"title", "category", *texts}}
    facts = ItemFacts(ids, values["title"], values["category"], added, _torn_ids(rows))
    summed = tuple(_summed_vectors(rows[name], numbers, len(ids)) for name in vectors)
    return facts, Texts(tuple(values[name] for name in texts)), ItemVectors(summed)
