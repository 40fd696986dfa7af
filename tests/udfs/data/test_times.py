import numpy as np
import pytest

from yeanay_udfs.data.times import DAY, find_span, join_calendars, make_calendar

YEAR = 365 * DAY
WEEK_IN_2024 = 54 * YEAR + np.arange(1000) * (DAY // 140)
SINCE_1995 = 25 * YEAR + np.arange(1000) * 10 * DAY


def span_of(*parts):
    blocks = np.array_split(np.random.default_rng(0).permutation(np.concatenate(parts).astype(np.int64)), 3)
    return find_span(join_calendars(map(make_calendar, blocks)))


@pytest.mark.parametrize("log", [WEEK_IN_2024, SINCE_1995], ids=["a week", "decades"])
@pytest.mark.parametrize("strays", [[0], [-1, 0, 0], [-70 * YEAR], [8029 * YEAR], [0, 8029 * YEAR], [0] * 3000])
def test_placeholders_are_outside_the_span(log, strays):
    assert span_of(log, strays) == (log[0], log[-1])


def test_a_few_rows_years_from_a_short_log_are_placeholders_too():
    assert span_of(WEEK_IN_2024, [50 * YEAR, 57 * YEAR]) == (WEEK_IN_2024[0], WEEK_IN_2024[-1])


@pytest.mark.parametrize(
    "log",
    [
        [0],
        [0, 5, 99 * DAY],
        [*WEEK_IN_2024, WEEK_IN_2024[-1] + 300 * DAY],
        [*WEEK_IN_2024, *(WEEK_IN_2024[:200] + 3 * YEAR)],
        [SINCE_1995[0] - 2 * YEAR, *SINCE_1995],
    ],
    ids=["one row", "from zero", "a pause", "two seasons", "a slow start"],
)
def test_real_times_are_all_inside(log):
    assert span_of(log) == (min(log), max(log))


def test_a_log_without_times_has_no_span():
    assert span_of([]) is None
