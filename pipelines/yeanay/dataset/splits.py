"""Where a log is cut into training, validation and test. Events are split before they are labelled."""

from datetime import timedelta

import numpy as np

from yeanay.common.settings import microseconds
from yeanay.config.schema import Split
from yeanay.spark.executors import Executors
from yeanay_udfs.data.events import count_times
from yeanay_udfs.runtime.tasks import Blocks

_EDGES = 2**16


def _time_reaching(executors: Executors, events: Blocks, counts: list[int], span: tuple[int, int]) -> list[int]:
    """For each count, the earliest time with that many events at or before it: an exact quantile, by histograms."""
    bounds = [(span[0] - 1, span[1])] * len(counts)
    while any(high - low > 1 for low, high in bounds):
        edges = np.array(
            [np.minimum(low + np.arange(_EDGES + 1) * -((low - high) // _EDGES), high) for low, high in bounds]
        )
        reached = executors.map(count_times, events, edges=edges).total("counts")
        places = [max(1, int(np.searchsorted(row, count))) for row, count in zip(reached, counts, strict=True)]
        bounds = [(int(row[place - 1]), int(row[place])) for row, place in zip(edges, places, strict=True)]
    return [high for _, high in bounds]


def find_cuts(
    executors: Executors, events: Blocks, split: Split, total: int, span: tuple[int, int], latest: int
) -> tuple[float, float]:
    """The last training position and the last validation position, as `split_events` takes them."""
    validation, test = split.validation, split.test
    if isinstance(validation, float) and isinstance(test, float):
        shares = (1 - test - validation, 1 - test)
        if split.by != "time":
            return shares
        first, second = _time_reaching(executors, events, [round(share * total) for share in shares], span)
        return first, second
    cuts = [latest]
    for size in (test, validation):
        if isinstance(size, timedelta):
            cuts.append(cuts[-1] - microseconds(size))
        elif size:
            left = executors.map(count_times, events, edges=np.array(cuts[-1:])).total("counts")[0]
            cuts += _time_reaching(executors, events, [int(left) - round(size * total)], span)
        else:
            cuts.append(cuts[-1])
    return cuts[2], cuts[1] if test else span[1]
