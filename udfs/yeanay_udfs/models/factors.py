"""What the factor models share: a score is user vector . item vector, plus the item's bias if there is one."""

from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from yeanay_udfs.data.queries import Queries
from yeanay_udfs.models.base import ItemModel, Product, Scorer
from yeanay_udfs.runtime.arrays import Array, slices

PREDICTION_ROWS = 2**16  # queries at a time


@dataclass(frozen=True)
class Factors:
    """What training learns for the users of a block, or for the items. Each array has a row for each of them.

    Most models have one array of vectors and one of biases. A model with more says what they are.
    """

    vectors: tuple[Array, ...]
    biases: tuple[Array, ...]

    def arrays(self) -> tuple[Array, ...]:
        return self.vectors + self.biases

    def take(self, rows: Array | slice) -> "Factors":
        return Factors(tuple(array[rows] for array in self.vectors), tuple(array[rows] for array in self.biases))


def random_vectors(rows: int, rank: int, *keys: int) -> Array:
    """Small starting vectors, which depend only on the keys."""
    return np.random.default_rng(keys).standard_normal((rows, rank), np.float32) * np.float32(0.1 / rank**0.5)


@dataclass(frozen=True)
class UserVectors:
    vectors: Array


@dataclass(frozen=True)
class BiasedUsers(UserVectors):
    bias: Array


def keep_vectors(users: Factors) -> UserVectors:
    return UserVectors(users.vectors[0])


def factor_scorer(vectors: Array, bias: Array | None = None) -> Product[UserVectors]:
    """A user's own bias moves every item alike, so it is left out."""
    if bias is None:
        return Product(lambda users, rows: users.vectors[rows], np.ascontiguousarray(vectors.T))

    def user_side(users: UserVectors, rows: Array) -> Array:
        own = users.vectors[rows]
        # Someone without a vector scores 0 throughout, and so gets the fallback.
        return np.column_stack([own, own.any(axis=1)])

    return Product(user_side, np.ascontiguousarray(np.column_stack([vectors, bias]).T))


def pair_products(queries: Queries, user_vectors: Array, item_vectors: Array) -> Array:
    """Each query's dot product. That of an unknown user or item means nothing."""
    products = np.empty(len(queries.users), np.float32)
    for part in slices(len(products), PREDICTION_ROWS):
        products[part] = np.einsum("pr,pr->p", user_vectors[queries.users[part]], item_vectors[queries.items[part]])
    return products


VectorUsers = TypeVar("VectorUsers", bound=UserVectors)


@dataclass(frozen=True)
class FactorModel(ItemModel[VectorUsers]):
    vectors: Array

    users_type: ClassVar[type | None] = UserVectors

    def scorer(self) -> Scorer[VectorUsers]:
        return factor_scorer(self.vectors)

    def item_vectors(self) -> Array:
        return self.vectors


@dataclass(frozen=True)
class BiasedFactorModel(FactorModel[VectorUsers]):
    bias: Array

    has_logits: ClassVar = True

    def scorer(self) -> Scorer[VectorUsers]:
        return factor_scorer(self.vectors, self.bias)
