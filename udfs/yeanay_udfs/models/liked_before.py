"""`buy_again` as format 1 stored it: a user's own liked items, by their weight alone."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.weights import Weighting
from yeanay_udfs.models.base import HistoryModel, Scorer
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, Array, row_of_each


@dataclass(frozen=True)
class LikedBeforeModel(HistoryModel):
    weighting: Weighting

    kind: ClassVar = "buy_again"
    least_score: ClassVar = ABOVE_ZERO

    def scorer(self) -> Scorer[None]:
        return self._score

    def _score(self, pairs: Pairs, users: None, rows: Array, out: Array) -> None:
        indptr = pairs.indptr[rows[0] : rows[-1] + 2]  # The rows ascend, though with gaps.
        places = slice(indptr[0], indptr[-1])
        owners = rows[0] + row_of_each(indptr)
        is_wanted = np.isin(owners, rows)
        weights = self.weighting.unscaled(pairs, places)
        out[:] = 0
        out[np.searchsorted(rows, owners[is_wanted]), pairs.items[places][is_wanted]] = weights[is_wanted]
