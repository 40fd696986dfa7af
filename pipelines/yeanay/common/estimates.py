"""A mean over users, with its 95% interval."""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.runtime.arrays import Array

_Z_95 = 1.96


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def mean_of_groups(sums: Array, sizes: Array, bounds: tuple[float, float] = (-np.inf, np.inf)) -> Estimate:
    """The mean over users and its 95% interval, from sums over random groups of them (a ratio estimator)."""
    total, groups = sizes.sum(), np.count_nonzero(sizes)
    if not total:
        return Estimate(np.nan, np.nan, np.nan)
    mean = float(sums.sum() / total)
    margin = _Z_95 * np.sqrt(np.square(sums - mean * sizes).sum() * groups / max(groups - 1, 1)) / total
    return Estimate(
        mean, float(min(mean, max(mean - margin, bounds[0]))), float(max(mean, min(mean + margin, bounds[1])))
    )
