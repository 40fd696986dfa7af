"""Finds where the period that a table covers begins. A few placeholder times or very late rows do not move it."""

from collections.abc import Sequence

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

_MOST_EARLY_ROWS = 10_000
_MOST_STRAY_SHARE = 0.05
_FENCE = 20  # in quartile ranges before the first quartile
# An early row is a stray if more than so many stored events, which the table lacks, lie between it and the next.
_VANISHED_FOR_EACH_STRAY = 5


def candidate_starts(earliest: Sequence[int], rows: int) -> dict[int, int]:
    """Times at which the period may begin, each with how many of the table's rows it would leave before it."""
    most_strays = min(max(int(_MOST_STRAY_SHARE * rows), 1), len(earliest) - 1)
    positions = {*range(min(most_strays, 16) + 1), *np.geomspace(1, max(most_strays, 1), 32).astype(int)}
    times = sorted({earliest[position] for position in positions if position <= most_strays})
    return {time: int(np.searchsorted(earliest, time)) for time in times}


def best_start(strays: dict[int, int], vanished_before: Sequence[int]) -> int:
    scores = np.array(vanished_before) - _VANISHED_FOR_EACH_STRAY * np.array(list(strays.values()))
    return list(strays)[int(np.argmax(scores))]


def period_start(table: DataFrame, vanished: DataFrame) -> int | None:
    """Both have `time`: the table's rows, and the stored events that it lacks. None if the table is empty."""
    rows, quartiles = table.select(F.count("time"), F.percentile_approx("time", [0.25, 0.75])).collect()[0]
    if not rows:
        return None
    fence = quartiles[0] - _FENCE * (quartiles[1] - quartiles[0])
    plausible = table.where(F.col("time") >= fence).select("time")
    earliest = [row[0] for row in plausible.orderBy("time").limit(_MOST_EARLY_ROWS).collect()]
    strays = candidate_starts(earliest, rows)
    vanished_before = vanished.select(*(F.count_if(F.col("time") < time) for time in strays)).collect()[0]
    return best_start(strays, vanished_before)
