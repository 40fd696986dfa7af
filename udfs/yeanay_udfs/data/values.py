"""A block's pairs as a sparse matrix of numbers."""

from typing import Literal, NamedTuple

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.weights import EQUAL, pair_weights
from yeanay_udfs.runtime.arrays import POSITIVE, UNKNOWN, Array, row_of_each

# positives: 1 for a like. signed: also -1 for a dislike. ratings: the rating. rated: 1 where there is a rating.
# outcome: 1 for a like, and 0 for every other pair.
ValueKind = Literal["positives", "signed", "ratings", "rated", "outcome"]


class Values(NamedTuple):
    """CSR by user."""

    indptr: Array
    items: Array
    values: Array
    places: Array  # among the block's pairs

    def users(self) -> Array:
        return row_of_each(self.indptr)


def pair_values(pairs: Pairs, kind: ValueKind, scale: float = EQUAL) -> Values:
    """The pairs that have a value of this kind. With a `scale`, likes and dislikes count by their weight."""
    if kind in ("ratings", "rated"):
        kept = pairs.select(~np.isnan(pairs.rating))
        values = pairs.rating[kept.places] if kind == "ratings" else np.ones(len(kept.places))
    elif kind == "outcome":
        kept = pairs.select(np.ones(len(pairs.label), bool))
        values = pairs.label == POSITIVE
    else:
        kept = pairs.select(pairs.label == POSITIVE if kind == "positives" else pairs.label != UNKNOWN)
        weighted = pairs.label * pair_weights(pairs.label, pairs.confidence, scale) if scale else pairs.label
        values = weighted[kept.places]
    return Values(kept.indptr, kept.items, values.astype(np.float32), kept.places)


class ValueSums(NamedTuple):
    sums: Array  # [count, sum, sum of squares][label + 1]
    lowest: float
    highest: float


def sum_values(pairs: Pairs, *, kind: ValueKind) -> ValueSums:
    own = pair_values(pairs, kind)
    values = own.values.astype(np.float64)
    sums = [np.bincount(pairs.label[own.places] + 1, terms, 3) for terms in (None, values, values * values)]
    return ValueSums(np.array(sums, np.float64), values.min(initial=np.inf), values.max(initial=-np.inf))


def sum_by_item(pairs: Pairs, *, kind: ValueKind, scale: float, item_count: int) -> Array:
    """[count, sum][items] of the values."""
    own = pair_values(pairs, kind, scale)
    return np.array([np.bincount(own.items, terms, item_count) for terms in (None, own.values)])
