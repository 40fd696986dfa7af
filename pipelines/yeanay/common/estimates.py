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
    total = float(sizes.sum())
    groups = np.count_nonzero(sizes)
    if not total:
        return Estimate(np.nan, np.nan, np.nan)
    mean = float(sums.sum() / total)
    variance = np.square(sums - mean * sizes).sum() * groups / max(groups - 1, 1) / total**2
    return with_interval(mean, variance, bounds)


def with_interval(value: float, variance: float, bounds: tuple[float, float]) -> Estimate:
    """The normal 95% interval, cut to the bounds."""
    margin = _Z_95 * np.sqrt(variance)
    low = min(value, max(value - margin, bounds[0]))
    high = max(value, min(value + margin, bounds[1]))
    return Estimate(value, float(low), float(high))
