"""The catalogue: the items that a model knows, numbered by their place in it."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from yeanay_udfs.runtime.arrays import Array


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

    def __len__(self) -> int:
        return len(self.blocked)


def find_ids(ids: pa.Array, known: pa.Array) -> Array:
    """Each id's first place among the known ones, or -1."""
    places: Array = pc.index_in(ids, value_set=known).fill_null(-1).to_numpy()
    return places
