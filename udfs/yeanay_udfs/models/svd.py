"""Products with a rating matrix A whose gaps are filled, which is never made dense.

Filled with each user's mean it is S + m 1', and with each item's mean S + 1 m', where the sparse S holds the ratings
less that mean.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import scipy.sparse

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.queries import Queries
from yeanay_udfs.data.values import ValueKind, pair_values
from yeanay_udfs.data.weights import EQUAL
from yeanay_udfs.models.base import FoldIn
from yeanay_udfs.models.factors import FactorModel, UserVectors, pair_products
from yeanay_udfs.runtime.arrays import Array, slices

_VALUES_AT_ONCE = 2**23


class Filling(NamedTuple):
    """How a block's pairs become rows of A."""

    fill: Array  # the items' side of the outer product: zeros, ones or each item's mean
    values: ValueKind
    by_user_mean: bool
    scale: float = EQUAL

    def rows(self, pairs: Pairs) -> tuple[scipy.sparse.csr_array, Array]:
        """S, and the users' side of the outer product. A user with no value at all is no row of the matrix."""
        own = pair_values(pairs, self.values, self.scale)
        users = own.users()
        sizes = np.diff(own.indptr)
        user_side = (sizes > 0).astype(np.float64)
        if self.by_user_mean:
            user_side = np.bincount(users, own.values, len(sizes)) / np.maximum(sizes, 1)
        values = own.values - user_side[users] * self.fill[own.items]
        return scipy.sparse.csr_array((values, own.items, own.indptr), (len(sizes), len(self.fill))), user_side


def gram(pairs: Pairs, filling: Filling) -> Array:
    """This block's term of A'A."""
    sparse, user_side = filling.rows(pairs)
    cross = np.outer(sparse.T @ user_side, filling.fill)
    filled = user_side @ user_side * np.outer(filling.fill, filling.fill)
    product: Array = (sparse.T @ sparse).toarray() + cross + cross.T + filled
    return product


def gram_times(pairs: Pairs, filling: Filling, basis: Array) -> Array:
    """This block's term of A'A Q."""
    sparse, user_side = filling.rows(pairs)
    product = np.zeros(basis.shape)
    for part in slices(len(user_side), max(1, _VALUES_AT_ONCE // basis.shape[1])):
        rows = sparse[part]
        projected = rows @ basis + np.outer(user_side[part], filling.fill @ basis)
        product += rows.T @ projected + np.outer(filling.fill, user_side[part] @ projected)
    return product


@dataclass(frozen=True)
class SvdModel(FactorModel[UserVectors]):
    filling: Filling
    dense_singular_values: Array

    kind: ClassVar = "svd"

    def fold_in(self) -> FoldIn[UserVectors]:
        return lambda pairs: project(pairs, self)

    def predict(self, queries: Queries, users: UserVectors) -> Array:
        return pair_products(queries, users.vectors, self.vectors)


def project(pairs: Pairs, model: SvdModel) -> UserVectors:
    """A V, which is U times the singular values."""
    sparse, user_side = model.filling.rows(pairs)
    filled = np.outer(user_side, model.filling.fill.astype(np.float32) @ model.vectors)
    return UserVectors((sparse.astype(np.float32) @ model.vectors + filled).astype(np.float32))
