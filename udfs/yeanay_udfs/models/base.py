"""What a fitted model is: an `ItemModel`, which the driver holds, and for some models a state for each user."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.queries import Queries
from yeanay_udfs.models.reasons import Reasons, compare_with_likes, cosine_likeness
from yeanay_udfs.native.vectors import row_products
from yeanay_udfs.runtime.arrays import LOWEST, Array

# A block's user state: a record whose arrays have a row for each user, or None.
Users = TypeVar("Users")
# scorer(the block's pairs, its user state, some users' rows, out) writes out[those users, all items].
Scorer: TypeAlias = Callable[[Pairs, Users, Array, Array], None]
# Gives the state of one new user, from their pairs.
FoldIn: TypeAlias = Callable[[Pairs], Users]


@dataclass(frozen=True)
class ItemModel(ABC, Generic[Users]):
    """A fitted model's item side. Its fields are stored under their names, so those are part of the storage format.

    An array has a row for each item of the catalogue, unless its name starts with `dense_`.
    """

    kind: ClassVar[str]  # the name under which it is stored
    users_type: ClassVar[type | None] = None
    # A lower score is no evidence, and the fallback list takes over.
    least_score: ClassVar[np.float32] = LOWEST
    # Caution multiplies exp(score) if the scores are logits, and otherwise the score clipped at 0.
    has_logits: ClassVar[bool] = False
    has_own_risk: ClassVar[bool] = False  # whether caution needs no risk model beside it

    @abstractmethod
    def scorer(self) -> Scorer[Users]: ...

    def score_scale(self) -> tuple[np.float32, bool]:
        """`least_score` and `has_logits`, for models whose class does not settle them."""
        return self.least_score, self.has_logits

    def fold_in(self) -> FoldIn[Users] | None:
        """None if the model cannot place a user whom it was not trained on."""
        return None

    def item_vectors(self) -> Array | None:
        """A vector for each item, whose cosines say which items are similar."""
        return None

    def predict(self, queries: Queries, users: Users) -> Array:
        """Each query's value, or NaN where the model has nothing to go by."""
        return np.full(len(queries.users), np.nan, np.float32)

    def new_item_count(self) -> int:
        """How many new items it scores, after those with events. Where that is 0, no pair that it gets has one."""
        return 0

    def explain(self, pairs: Pairs, lists: Array, reasons: Reasons) -> None:
        """Fill in the reasons for each user's listed items, other than -1, if the model has any."""
        vectors = self.item_vectors()
        if vectors is not None:
            compare_with_likes(pairs, lists, cosine_likeness(vectors), reasons)


@dataclass(frozen=True)
class HistoryModel(ItemModel[None]):
    """A model that scores from a user's pairs alone, and so needs no state to serve a new user."""

    def fold_in(self) -> FoldIn[None]:
        return lambda pairs: None


def predict_block(queries: Queries, users: object, model: ItemModel[Any]) -> Array:
    return model.predict(queries, users)


def multiply(user_side: Array, item_side: Array, out: Array) -> None:
    if len(item_side) == 1:  # NumPy's matmul is slow at rank 1.
        np.multiply(user_side, item_side, out=out)
    else:
        np.matmul(user_side, item_side, out=out)


@dataclass(frozen=True)
class Product(Generic[Users]):
    """A scorer that is one product of matrices, so that ranking can bound scores without working them out."""

    user_side: Callable[[Users, Array], Array]  # from the user state and some rows
    item_side: Array  # [rank, items]

    def __call__(self, pairs: Pairs, users: Users, rows: Array, out: Array) -> None:
        multiply(self.user_side(users, rows), self.item_side, out)

    @cached_property
    def _item_rows(self) -> Array:
        return np.array(self.item_side.T, np.float32, order="C")

    def of_pairs(self, users: Users, rows: Array, positions: Array, items: Array) -> Array:
        """The scores of some pairs, whose users are given by their positions in `rows`."""
        return row_products(np.array(self.user_side(users, rows), np.float32), positions, self._item_rows, items)


def same_for_all(scores: Array) -> Product[object]:
    """The scorer that gives every user these scores."""
    return Product(lambda users, rows: np.ones((len(rows), 1), np.float32), scores[None])
