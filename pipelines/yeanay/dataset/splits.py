"""Where a log is cut into training, validation and test. Events are split before they are labelled."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from yeanay.common.settings import microseconds
from yeanay.config.schema import Split
from yeanay.spark.executors import Executors
from yeanay_udfs.data.events import Events, count_times
from yeanay_udfs.data.splits import Cuts, SplitBy
from yeanay_udfs.data.times import DAY, Calendar, Span, find_span
from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.runtime.blocks import Blocks

_EDGES = 2**16
_HORIZONS = np.append(
    np.array([1, 10, 60, 600, 3600, 3 * 3600, 6 * 3600, 12 * 3600]) * 10**6,
    np.array([1, 2, 4, 7, 14, 28, 56, 91, 182, 364]) * DAY,
)
_ENOUGH_LIKES = 2000
_MOST_REHEARSALS = 5
_REHEARSED_PAIRS = 4_000_000
_MANY_USERS = 20_000
_MOST_CUTS = 8  # Some horizons have no likes, such as a shop's closed days.


def _time_reaching(executors: Executors, events: Blocks[Events], counts: list[int], extent: Span) -> list[int]:
    """For each count, the earliest time with that many events at or before it: an exact quantile, by histograms."""
    bounds = [(extent.first - 1, extent.last)] * len(counts)
    while any(high - low > 1 for low, high in bounds):
        edges = np.array([_edges(low, high) for low, high in bounds])
        reached = executors.total(executors.map(count_times, events, edges=edges))
        places = [max(1, int(np.searchsorted(row, count))) for row, count in zip(reached, counts, strict=True)]
        bounds = [(int(row[place - 1]), int(row[place])) for row, place in zip(edges, places, strict=True)]
    return [high for _, high in bounds]


def _edges(low: int, high: int) -> Array:
    step = (high - low + _EDGES - 1) // _EDGES
    edges: Array = np.minimum(low + np.arange(_EDGES + 1) * step, high)
    return edges


def find_cuts(executors: Executors, events: Blocks[Events], split: Split, calendar: Calendar, horizon: int) -> Cuts:
    validation, test = split.validation, split.test
    if split.by == "leave_last_out":
        return Cuts(-bool(validation) - bool(test), -bool(test))
    if split.by == "random":
        assert isinstance(validation, float) and isinstance(test, float), "Only a time split takes durations."
        return Cuts(1 - test - validation, 1 - test)
    total = int(calendar.counts.sum())
    extent = Span(int(calendar.firsts[0]), int(calendar.lasts[-1]))  # with the placeholder times
    last = (find_span(calendar) or extent).last
    if validation is None or test is None:
        return Cuts(last - horizon, extent.last, halves_users=True)
    if isinstance(validation, float) and isinstance(test, float):
        counts = [round((1 - test - validation) * total), round((1 - test) * total)]
        training_end, validation_end = _time_reaching(executors, events, counts, extent)
        return Cuts(training_end, validation_end)

    def cut_before(end: int, size: float | timedelta) -> int:
        if isinstance(size, timedelta):
            return min(end, last) - microseconds(size)
        if not size:
            return end
        left = executors.total(executors.map(count_times, events, edges=np.array([end])))[0]
        return _time_reaching(executors, events, [int(left) - round(size * total)], extent)[0]

    validation_end = cut_before(extent.last, test)
    return Cuts(cut_before(validation_end, validation), validation_end)


def find_horizon(executors: Executors, events: Blocks[Events], is_like: Array, last: int) -> int:
    """A day, widened until it holds enough of the log's last likes to measure on. `is_like` is by rule.

    It is narrowed where it would hold more than a quarter of them, so that there is a past to learn from.
    """
    edges = last - np.append(_HORIZONS, 0)
    *earlier, total = executors.total(executors.map(count_times, events, edges=edges, rules=is_like))
    held = total - np.array(earlier)
    is_enough = (_HORIZONS >= DAY) & (held >= min(_ENOUGH_LIKES, total / 10))
    fewest = held[held > 0].min(initial=total)  # Many likes may share the last time, as where times are dates.
    leaves_a_past = held <= max(total / 4, fewest)
    return int(min(_HORIZONS[is_enough].min(initial=_HORIZONS[-1]), _HORIZONS[leaves_a_past].max()))


def count_rehearsals(by: SplitBy, pairs: int, users: int) -> int:
    """Weights are steadier for each further cut, but a large log can afford few, and needs few."""
    if by != "time" and users > _MANY_USERS:  # Such cuts differ only by chance.
        return 1
    return min(max(_REHEARSED_PAIRS // max(pairs, 1), 1), _MOST_REHEARSALS)


def rehearsal_cuts(by: SplitBy, end: float, horizon: int) -> Iterator[Cuts]:
    """Ways to hold out some of the events up to a position, the most like a night first."""
    if by == "leave_last_out":  # Going back further would leave histories too short to resemble the real ones.
        yield Cuts(end - 1, end)
        return
    for number in range(_MOST_CUTS):
        if by == "time":
            yield Cuts(end - (number + 1) * horizon, end - number * horizon)
        else:
            yield Cuts(0.9 * end, end, turn=0.1 * end * number)
