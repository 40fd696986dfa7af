"""The same scores for everyone."""

from dataclasses import dataclass
from typing import ClassVar

from yeanay_udfs.models.base import HistoryModel, Scorer, same_for_all
from yeanay_udfs.runtime.arrays import Array


@dataclass(frozen=True)
class PopularityModel(HistoryModel):
    scores: Array

    kind: ClassVar = "popularity"

    def scorer(self) -> Scorer[None]:
        return same_for_all(self.scores)
