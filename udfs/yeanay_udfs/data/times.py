"""Finds the period that a log covers, without its placeholder times.

Exports write 0, 1900 or 9999 where a time is unknown. Whatever is derived from the log's period, such as a half-life
or a popularity window, must not hang on those rows. They are known by the long silence between them and the rest.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from yeanay_udfs.runtime.arrays import END_OF_TIME, NO_TIME, Array

DAY = 86_400_000_000
_FIRST_DAY, _LAST_DAY = -30_000, 80_000  # 1887 and 2189. Times beyond them are counted on those days.
_STRAY_SHARE = 0.05
_SHORTEST_SILENCE, _ERA_SILENCE = 365, 3650  # days


class Span(NamedTuple):
    """In microseconds since 1970, with both ends included."""

    first: int
    last: int


ALL_TIME = Span(NO_TIME, END_OF_TIME)


class Clock(NamedTuple):
    """The moment of a fit, and the unit in which it measures age. A log without times has no horizon."""

    latest: int = 0
    horizon: int = 0

    def ages(self, times: Array) -> Array:
        """In horizons. A later time has the age 0."""
        ages: Array = np.maximum(float(self.latest) - times, 0) / (self.horizon or np.inf)
        return ages.astype(np.float32)


def halved(times: Array) -> Array:
    """1 halved so many times, but never so small as to be a denormal number, which is slow."""
    shares: Array = np.exp2(-np.minimum(times, 40), dtype=np.float32)
    return shares


def span_of(times: Array) -> Span | None:
    return Span(int(times.min()), int(times.max())) if len(times) else None


def join_spans(spans: Iterable[Span | None]) -> Span | None:
    return span_of(np.array([span for span in spans if span]))


class Calendar(NamedTuple):
    """The days that have events, ascending, with each day's number of events and its first and last time."""

    days: Array
    counts: Array
    firsts: Array
    lasts: Array


def _by_day(days: Array, counts: Array | None, firsts: Array, lasts: Array) -> Calendar:
    places = days - _FIRST_DAY
    totals = np.bincount(places, counts).astype(np.int64)
    earliest = np.full(len(totals), END_OF_TIME)
    latest = np.full(len(totals), NO_TIME)
    np.minimum.at(earliest, places, firsts)
    np.maximum.at(latest, places, lasts)
    used = np.flatnonzero(totals)
    return Calendar(used + _FIRST_DAY, totals[used], earliest[used], latest[used])


def make_calendar(times: Array) -> Calendar:
    return _by_day(np.clip(times // DAY, _FIRST_DAY, _LAST_DAY), None, times, times)


def join_calendars(calendars: Iterable[Calendar]) -> Calendar:
    return _by_day(*(np.concatenate(columns) for columns in zip(*calendars, strict=True)))


def _split_at_silences(calendar: Calendar, days: float) -> list[Calendar]:
    """The stretches between silences of more than so many days."""
    cuts = np.flatnonzero(np.diff(calendar.days) > days) + 1
    return [Calendar(*columns) for columns in zip(*(np.split(column, cuts) for column in calendar), strict=True)]


def find_span(calendar: Calendar) -> Span | None:
    """The first and last real time, or None for a log without times.

    Two kinds of time are placeholders. One is whatever precedes a silence of ten years. The other is a few rows at
    either end, beyond a silence of more than a year and more than half the length of the log's main part.
    """
    if not len(calendar.days):
        return None
    eras = _split_at_silences(calendar, _ERA_SILENCE)
    largest = max(era.counts.sum() for era in eras)
    era = next(era for era in reversed(eras) if era.counts.sum() > _STRAY_SHARE * largest)
    shares = np.cumsum(era.counts) / era.counts.sum()
    start, end = era.days[np.searchsorted(shares, [_STRAY_SHARE, 1 - _STRAY_SHARE])]
    stretches = _split_at_silences(era, max(_SHORTEST_SILENCE, (end - start) / 2))
    kept = [stretch for stretch in stretches if stretch.days[-1] >= start and stretch.days[0] <= end]
    return Span(int(kept[0].firsts[0]), int(kept[-1].lasts[-1]))
