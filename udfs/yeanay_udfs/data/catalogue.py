"""The catalogue: the items that can be listed, numbered by their place in it.

The items that have events come first. The *new* ones after them are known from the `items` table alone, so most models
have no row for them.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from yeanay_udfs.runtime.arrays import Array, Csr, starts_after, starts_of


@dataclass(frozen=True)
class ItemIds:
    ids: pa.LargeStringArray


@dataclass(frozen=True)
class Catalogue:
    """What ranking and its metrics need to know of each item."""

    item_ids: pa.LargeStringArray
    positives: Array
    popularity: Array
    popular_order: Array  # the fallback list: the items that are not blocked, the most popular first
    blocked: Array
    novelty: Array
    in_tail: Array
    new_count: int = 0
    categories: Array | None = None  # places in `category_names`, or -1
    category_names: pa.LargeStringArray | None = None

    def __len__(self) -> int:
        return len(self.blocked)

    @property
    def seen_count(self) -> int:
        """How many items have events."""
        return len(self) - self.new_count

    @property
    def seen_ids(self) -> pa.LargeStringArray:
        return self.item_ids[: self.seen_count]

    @cached_property
    def popular_by_category(self) -> Csr:
        """The fallback list, cut up by category. The values are the items' places in that list."""
        assert self.categories is not None and self.category_names is not None
        categories = self.categories[self.popular_order]
        places = np.argsort(categories, kind="stable")[np.count_nonzero(categories < 0) :]
        return Csr(starts_of(categories[places], len(self.category_names)), self.popular_order[places], places)

    def category_heads(self, categories: Array, lengths: Array | int) -> Csr:
        """The start of each of these categories' fallback lists."""
        indptr, items, places = self.popular_by_category
        sizes = np.minimum(np.diff(indptr)[categories], lengths)
        heads = starts_after(sizes)
        entries = np.arange(heads[-1]) + np.repeat(indptr[categories] - heads[:-1], sizes)
        return Csr(heads, items[entries], places[entries])


def find_ids(ids: pa.Array, known: pa.Array) -> Array:
    """Each id's first place among the known ones, or -1."""
    places: Array = pc.index_in(ids, value_set=known).fill_null(-1).to_numpy()
    return places


def unite_ids(blocks: Iterable[ItemIds]) -> ItemIds:
    ids = pa.array([], pa.large_string())
    for block in blocks:
        ids = pc.unique(pa.concat_arrays([ids, block.ids]))
    return ItemIds(ids)
