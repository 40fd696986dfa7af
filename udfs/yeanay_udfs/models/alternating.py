"""The half-steps of any solver that alternates between users and items.

A user block sends each item block the factors of only those users who have a pair there, so no task holds a matrix of
all users.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from yeanay_udfs.data.by_item import ItemShare, SparseRows, split_by_item
from yeanay_udfs.models.factors import Factors
from yeanay_udfs.runtime.arrays import Array, renumber

Settings = TypeVar("Settings")


@dataclass(frozen=True)
class Solver(Generic[Settings]):
    """A model's part in ALS.

    Each function takes some rows' pairs, those rows' last factors, the other side's factors, the Gram matrix of the
    whole other side and the settings. It returns the rows' new factors and their loss.
    """

    solve_users: Callable[[SparseRows, Factors | None, Factors, Array, Settings], tuple[Factors, float]]
    solve_items: Callable[[SparseRows, Factors, Factors, Array, Settings], tuple[Factors, float]]
    settings: Settings


@dataclass(frozen=True)
class UserRows:
    pairs: SparseRows
    sent: tuple[Array, ...]  # for each item block, the users who have a pair there


@dataclass(frozen=True)
class Routed:
    """A user block's pairs, and their transpose for the item blocks, which number only the users sent to them."""

    rows: UserRows
    messages: dict[int, ItemShare]


@dataclass(frozen=True)
class UserSums:
    gram: Array
    loss: float

    def __add__(self, other: "UserSums") -> "UserSums":
        return UserSums(self.gram + other.gram, self.loss + other.loss)


@dataclass(frozen=True)
class SolvedUsers:
    users: Factors
    sums: UserSums
    messages: dict[int, Factors]


def route_pairs(pairs: SparseRows, item_blocks: int) -> Routed:
    sent = []
    messages = {}
    for owner, share in enumerate(split_by_item(pairs, item_blocks)):
        users, places = renumber(share.rows.columns)
        sent.append(users)
        messages[owner] = ItemShare(share.rows._replace(columns=places), len(users))
    return Routed(UserRows(pairs, tuple(sent)), messages)


def gram_matrix(vectors: Array) -> Array:
    return (vectors.T @ vectors).astype(np.float64)


def update_users(
    rows: UserRows, previous: Factors | None, items: Factors, *, solver: Solver[Settings], gram: Array
) -> SolvedUsers:
    users, loss = solver.solve_users(rows.pairs, previous, items, gram, solver.settings)
    messages = {owner: users.take(sent) for owner, sent in enumerate(rows.sent)}
    return SolvedUsers(users, UserSums(gram_matrix(users.vectors[0]), loss), messages)


def update_items(
    block: int,
    pairs: SparseRows,
    inbox: Sequence[Factors],
    items: Factors,
    *,
    solver: Solver[Settings],
    gram: Array,
    item_blocks: int,
) -> Factors:
    users = Factors(
        vectors=tuple(map(np.concatenate, zip(*(sent.vectors for sent in inbox), strict=True))),
        biases=tuple(map(np.concatenate, zip(*(sent.biases for sent in inbox), strict=True))),
    )
    own = items.take(slice(block, None, item_blocks))
    return solver.solve_items(pairs, own, users, gram, solver.settings)[0]
