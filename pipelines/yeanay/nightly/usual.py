"""What the recent nights make usual. No one night, lucky or odd, sets the standard."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from yeanay.report.record import Night, RunRecord
from yeanay_udfs.runtime.arrays import Array

DAY = 86_400 * 10**6
SHORTEST_NIGHT = DAY * 20 // 24
RECENT_NIGHTS = 14
_WEEK_DAYS = 7
_CLOSED_SHARE = 0.1  # A period with less than this share of the median's events is one in which business was closed.


def one_per_night(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Thin the runs to the last of each recent night, oldest first, so that reruns do not count as more nights."""
    kept: list[RunRecord] = []
    for run in reversed(runs):
        if not kept or kept[-1].as_of - run.as_of >= SHORTEST_NIGHT:
            kept.append(run)
    return kept[:RECENT_NIGHTS][::-1]


def usual_low(values: Iterable[float]) -> float:
    """Return how low a figure goes on healthy nights, given its values oldest first; NaN if there are none.

    That is the second lowest, so the noisier the figure, the lower. It is never above the last night's value, so that
    a change which was accepted once stays accepted.
    """
    known = [value for value in values if not math.isnan(value)]
    if not known:
        return math.nan
    second_lowest = sorted(known)[:2][-1]
    return min(second_lowest, known[-1])


def _events_in_periods(nights: Sequence[Night], ends: Array, length: int) -> Array:
    """Count the events in periods of one length, taking each night's to be spread evenly over it."""
    events = np.zeros(len(ends))
    for night in nights:
        if night.start is not None and night.start < night.end:
            overlap = np.minimum(ends, night.end) - np.maximum(ends - length, night.start)
            events += night.events * np.maximum(overlap, 0) / (night.end - night.start)
    return events


def usual_volume(nights: Sequence[Night], start: int, end: int, is_empty: bool) -> float:
    """Return how many events a healthy period from `start` to `end` should bring at least.

    It is compared with the periods of its length that ended on each of the recent days, and above all with the one on
    its own day of the week. A period that `is_empty` may be a closed day, unless a week or more shows none.
    """
    starts = [night.start for night in nights if night.start is not None]
    length = end - start
    ends = start - DAY * np.arange(RECENT_NIGHTS)[::-1]
    ends = ends[ends - length >= min(starts, default=start)]
    volumes = np.trim_zeros(_events_in_periods(nights, ends, length), "f")  # The log may have begun since.
    if not len(volumes):
        return 0.0
    is_open = volumes >= _CLOSED_SHARE * np.median(volumes[volumes > 0])
    if is_empty and (len(volumes) < _WEEK_DAYS or not is_open.all()):
        return 0.0

    weeks_ago = end - _WEEK_DAYS * DAY * math.ceil(length / (_WEEK_DAYS * DAY))
    if weeks_ago < ends[-len(volumes)]:
        return float(usual_low(volumes[is_open]))
    (same_weekday,) = _events_in_periods(nights, np.array([weeks_ago]), length)
    usual = min(same_weekday, np.median(volumes[is_open]))
    # A fall that the last night showed against its own day of the week has been accepted.
    if len(volumes) > _WEEK_DAYS and volumes[-1] < volumes[-1 - _WEEK_DAYS]:
        usual *= volumes[-1] / volumes[-1 - _WEEK_DAYS]
    return float(usual)
