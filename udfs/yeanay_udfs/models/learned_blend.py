"""A blend whose weights were learned. It ranks only its members' candidates: see `ranking.shortlists`."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from yeanay_udfs.models.base import Scorer
from yeanay_udfs.models.blend import BlendUsers, Ensemble
from yeanay_udfs.runtime.arrays import Array

# What is known of the user. Each signal has a weight for each of these, so that it can count more for some people.
CONTEXTS = ("everyone", "history length")


class Weights(NamedTuple):
    signals: tuple[str, ...]
    dense_relevance: Array  # [signals, contexts]
    dense_risk: Array  # likewise, and then the intercept


NO_WEIGHTS = Weights((), np.zeros((0, len(CONTEXTS)), np.float32), np.zeros((1, len(CONTEXTS)), np.float32))


@dataclass(frozen=True)
class LearnedBlendModel(Ensemble):
    names: tuple[str, ...]  # of the members
    weights: Weights

    kind: ClassVar = "learned_blend"
    has_logits: ClassVar = True
    has_own_risk: ClassVar = True

    def item_vectors(self) -> Array | None:
        """Those of the last member that has any."""
        found = (member.item_vectors() for member in reversed(self.members))
        return next((vectors for vectors in found if vectors is not None), None)

    def scorer(self) -> Scorer[BlendUsers | None]:
        raise TypeError("A learned blend does not score the whole catalogue.")
