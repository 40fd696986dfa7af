"""A summary of the values that prediction is about."""

from typing import NamedTuple

import numpy as np

from yeanay.spark.executors import Executors
from yeanay_udfs.data.pairs import LABEL_NAMES, Pairs
from yeanay_udfs.data.values import ValueKind, sum_values
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE
from yeanay_udfs.runtime.blocks import Blocks


class Values(NamedTuple):
    """A summary of the ratings, or of the outcomes."""

    size: int = 0
    mean: float = 0.0
    deviation: float = 0.0
    lowest: float = 0.0
    highest: float = 0.0
    direction: float = 0.0  # 1 where positives are rated above negatives, -1 where below, 0 where that is not known
    by_label: dict[str, float] = dict.fromkeys(LABEL_NAMES, np.nan)  # means

    @property
    def unit(self) -> float:
        """Models fit in this unit, so that one set of settings suits five stars, a hundred points and 0 or 1."""
        return self.deviation or 1.0


def summarise_values(executors: Executors, pairs: Blocks[Pairs], kind: ValueKind) -> Values:
    blocks = list(executors.map(sum_values, pairs, kind=kind).each())
    counts, sums, squares = np.sum([block.sums for block in blocks], axis=0)
    if not counts.any():
        return Values()
    mean = float(sums.sum() / counts.sum())
    means = sums / np.where(counts, counts, np.nan)
    return Values(
        size=int(counts.sum()),
        mean=mean,
        deviation=float(np.sqrt(max(squares.sum() / counts.sum() - mean**2, 0))),
        lowest=min(block.lowest for block in blocks),
        highest=max(block.highest for block in blocks),
        direction=float(np.nan_to_num(np.sign(means[POSITIVE + 1] - means[NEGATIVE + 1]))),
        by_label=dict(zip(LABEL_NAMES, means.tolist(), strict=True)),
    )
