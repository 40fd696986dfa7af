"""A weighted sum of other models' scores."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.models.base import FoldIn, ItemModel, Scorer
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


@dataclass(frozen=True)
class BlendModel(Ensemble):
    weights: tuple[float, ...]

    kind: ClassVar = "blend"

    def score_scale(self) -> tuple[np.float32, bool]:
        return min(member.least_score for member in self.members), any(member.has_logits for member in self.members)

    def scorer(self) -> Scorer[BlendUsers | None]:
        scorers = [member.scorer() for member in self.members]

        def score(pairs: Pairs, users: BlendUsers | None, rows: Array, out: Array) -> None:
            out[:] = 0
            scores = np.empty_like(out)
            for number, (scorer, weight) in enumerate(zip(scorers, self.weights, strict=True)):
                scorer(pairs, users.members[number] if users else None, rows, scores)
                scores *= np.float32(weight)
                out += scores

        return score
