"""Where a log is cut into training, validation and test. Events are split before they are labelled."""

from datetime import timedelta

import numpy as np

from yeanay.common.settings import microseconds
from yeanay.config.schema import Split
from yeanay.spark.executors import Executors
from yeanay_udfs.data.events import Events, count_times
from yeanay_udfs.data.times import Calendar, Span, find_span
from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.runtime.blocks import Blocks, sum_arrays

_EDGES = 2**16


def _time_reaching(executors: Executors, events: Blocks[Events], counts: list[int], extent: Span) -> list[int]:
    """For each count, the earliest time with that many events at or before it: an exact quantile, by histograms."""
    bounds = [(extent.first - 1, extent.last)] * len(counts)
    while any(high - low > 1 for low, high in bounds):
        edges = np.array([_edges(low, high) for low, high in bounds])
        reached = sum_arrays(executors.map(count_times, events, edges=edges))
        places = [max(1, int(np.searchsorted(row, count))) for row, count in zip(reached, counts, strict=True)]
        bounds = [(int(row[place - 1]), int(row[place])) for row, place in zip(edges, places, strict=True)]
    return [high for _, high in bounds]


def _edges(low: int, high: int) -> Array:
    step = (high - low + _EDGES - 1) // _EDGES
    edges: Array = np.minimum(low + np.arange(_EDGES + 1) * step, high)
    return edges


def find_cuts(executors: Executors, events: Blocks[Events], split: Split, calendar: Calendar) -> tuple[float, float]:
    """The last training position and the last validation position, as `split_events` takes them."""
    validation, test = split.validation, split.test
    if split.by != "time":
        assert isinstance(validation, float) and isinstance(test, float), "Only a time split takes durations."
        return 1 - test - validation, 1 - test
    total = int(calendar.counts.sum())
    extent = Span(int(calendar.firsts[0]), int(calendar.lasts[-1]))  # with the placeholder times
    if isinstance(validation, float) and isinstance(test, float):
        counts = [round((1 - test - validation) * total), round((1 - test) * total)]
        training_end, validation_end = _time_reaching(executors, events, counts, extent)
        return training_end, validation_end

    def cut_before(end: int, size: float | timedelta) -> int:
        if isinstance(size, timedelta):
            return min(end, (find_span(calendar) or extent).last) - microseconds(size)
        if not size:
            return end
        left = sum_arrays(executors.map(count_times, events, edges=np.array([end])))[0]
        return _time_reaching(executors, events, [int(left) - round(size * total)], extent)[0]

    validation_end = cut_before(extent.last, test)
    return cut_before(validation_end, validation), validation_end
