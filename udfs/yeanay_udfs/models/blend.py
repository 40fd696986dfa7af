"""A weighted sum of other models' scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.models.base import FoldIn, ItemModel, Scorer
from yeanay_udfs.models.content import ContentModel
from yeanay_udfs.models.reasons import Reasons
from yeanay_udfs.runtime.arrays import Array


@dataclass(frozen=True)
class BlendUsers:
    members: tuple[object, ...]  # each member's user state


def join_members(block: int, members: tuple[object, ...]) -> BlendUsers:
    return BlendUsers(members)


@dataclass(frozen=True)
class Ensemble(ItemModel[BlendUsers | None]):
    """A model made of others. It has no user state if none of them has."""

    members: tuple[ItemModel[Any], ...]

    users_type: ClassVar = BlendUsers

    def fold_in(self) -> FoldIn[BlendUsers] | None:
        fold_ins = [fold_in for member in self.members if (fold_in := member.fold_in())]
        if len(fold_ins) < len(self.members):
            return None
        return lambda pairs: BlendUsers(tuple(fold_in(pairs) for fold_in in fold_ins))

    def new_item_count(self) -> int:
        return max(member.new_item_count() for member in self.members)

    def _explainers(self) -> Sequence[ItemModel[Any]]:
        return self.members

    def explain(self, pairs: Pairs, lists: Array, reasons: Reasons) -> None:
        """Each item gets the reasons of the first member that has any for it."""
        seen_count = min((member.seen_count for member in self.members if isinstance(member, ContentModel)), default=0)
        for member in self._explainers():
            is_open = reasons.items[:, :, 0] < 0
            known = pairs
            if seen_count and not member.new_item_count():
                is_open &= lists < seen_count
                known = pairs.only(pairs.items < seen_count)
            member.explain(known, np.where(is_open, lists, -1), reasons)


@dataclass(frozen=True)
class BlendModel(Ensemble):
    weights: tuple[float, ...]

    kind: ClassVar = "blend"

    def score_scale(self) -> tuple[np.float32, bool]:
        return min(member.least_score for member in self.members), any(member.has_logits for member in self.members)

    def _explainers(self) -> Sequence[ItemModel[Any]]:
        order = np.argsort(np.negative(self.weights), kind="stable")
        return [self.members[number] for number in order if self.weights[number] > 0]

    def scorer(self) -> Scorer[BlendUsers | None]:
        scorers = [member.scorer() for member in self.members]

        def score(pairs: Pairs, users: BlendUsers | None, rows: Array, out: Array) -> None:
            out[:] = 0
            for number, (scorer, weight) in enumerate(zip(scorers, self.weights, strict=True)):
                width = out.shape[1] - self.new_item_count() + self.members[number].new_item_count()
                scores = np.empty((len(rows), width), np.float32)
                known = pairs if width == out.shape[1] else pairs.only(pairs.items < width)
                scorer(known, users.members[number] if users else None, rows, scores)
                scores *= np.float32(weight)
                out[:, :width] += scores

        return score
