"""What ranking is given: the item side, a block's user side, and the plan."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from yeanay_udfs.data.catalogue import Catalogue, find_ids
from yeanay_udfs.data.pairs import Pairs, pair_keys
from yeanay_udfs.models.base import ItemModel
from yeanay_udfs.models.factors import BiasedUsers
from yeanay_udfs.models.risk import RiskModel
from yeanay_udfs.runtime.arrays import NEGATIVE, Array, Csr, starts_of
from yeanay_udfs.runtime.blocks import Source


class Plan(NamedTuple):
    k: int
    excluded_labels: tuple[int, ...]
    cautions: tuple[float, ...] = (0.0,)
    candidates: int = 0  # how many of the best items caution may reorder
    max_per_category: int = 0  # 0 is no limit
    not_self: bool = False


@dataclass(frozen=True)
class ItemSide:
    """What ranking needs that is the same for every block."""

    catalogue: Catalogue
    model: ItemModel[Any]
    risk: RiskModel | None = None


@dataclass(frozen=True)
class UserSide:
    """A block's users."""

    pairs: Pairs
    users: object = None  # the model's user state
    risk_users: BiasedUsers | None = None


@dataclass(frozen=True)
class UserSides:
    """The source of each block's `UserSide`."""

    pairs: Source[Pairs]
    users: Source[object]
    risk_users: Source[BiasedUsers | None]
    numbers: tuple[int, ...]

    def read(self, block: int) -> UserSide:
        return UserSide(self.pairs.read(block), self.users.read(block), self.risk_users.read(block))


def excluded_items(pairs: Pairs, plan: Plan, catalogue: Catalogue, hidden: Array | None = None) -> Csr:
    """What may not be in each user's list, in order of item. A firm dislike never may, nor any `hidden` item met."""
    is_excluded = (pairs.label == NEGATIVE) & ~pairs.weak
    for label in plan.excluded_labels:
        is_excluded |= pairs.label == label
    if hidden is not None:
        is_excluded |= hidden[pairs.items]
    excluded = pairs.select(is_excluded)
    indptr, items = excluded.indptr, excluded.items
    if plan.not_self:
        owners = find_ids(catalogue.item_ids, pairs.user_ids).astype(np.int64)
        selves = np.flatnonzero(owners >= 0)
        keys = np.union1d(pair_keys(excluded, len(catalogue)), owners[selves] * len(catalogue) + selves)
        users, items = np.divmod(keys, len(catalogue))
        indptr = starts_of(users, pairs.user_count)
    return Csr.of(indptr, items, np.ones(len(items), np.float32))
