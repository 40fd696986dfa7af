"""`buy_again` as format 1 stored it: a user's own liked items, by their weight alone."""

from dataclasses import dataclass
from typing import ClassVar

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.weights import Weighting
from yeanay_udfs.models.base import HistoryModel, Scorer
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, Array


@dataclass(frozen=True)
class LikedBeforeModel(HistoryModel):
    weighting: Weighting

    kind: ClassVar = "buy_again"
    least_score: ClassVar = ABOVE_ZERO

    def scorer(self) -> Scorer[None]:
        return self._score

    def _score(self, pairs: Pairs, users: None, rows: Array, out: Array) -> None:
        own = pairs.of_users(rows)
        out[:] = 0
        out[own.users(), own.items] = self.weighting.unscaled(own)
