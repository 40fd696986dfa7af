"""Reduces a block's events to one labelled pair for each (user, item). docs/input.md gives the rules."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from yeanay_udfs.data.catalogue import find_ids
from yeanay_udfs.data.events import Events
from yeanay_udfs.data.pairs import ItemCounts, Pairs, PairSummary, Visits, pair_keys, summarise
from yeanay_udfs.data.splits import ALL_PARTS, EventParts
from yeanay_udfs.data.times import ALL_TIME, Span
from yeanay_udfs.native.jit import helper, inline, kernel
from yeanay_udfs.runtime.arrays import NEGATIVE, NO_TIME, POSITIVE, UNKNOWN, Array, no_values, row_of_each, starts_of


class Rules(NamedTuple):
    """What each rule says, by its number, and how confidence adds up."""

    label: Array
    weak: Array
    confidence: Array
    cap: float
    half_life: float  # microseconds; 0 is none
    as_of: int
    since: int = NO_TIME  # the start of the training window; earlier events are dislikes, kept to be excluded
    is_rating: Array = np.zeros(0, bool)  # whether a rule's events are ratings, which replace each other; empty if none
    keeps_repeats: bool = False


@dataclass(frozen=True)
class Numbering:
    """The catalogue by which pairs are numbered."""

    item_ids: pa.LargeStringArray
    # For a holdout, which also keeps the pairs of other items: those of them that may not be listed.
    barred_ids: pa.LargeStringArray | None = None


class _Log(NamedTuple):
    """The events as the kernel reads them, and which part of the split it resolves."""

    items: Array
    rule: Array
    confidence: Array
    rating: Array
    time: Array
    parts: Array
    part: int


class _Resolved(NamedTuple):
    items: Array
    label: Array
    confidence: Array
    weak: Array
    rating: Array
    time: Array


@inline
def _is_in_part(log: _Log, event: int) -> bool:
    return log.part == ALL_PARTS or bool(log.parts[event] == log.part)


@inline
def _time_of(log: _Log, event: int) -> int:
    time: int = log.time[event] if len(log.time) else NO_TIME
    return time


@inline
def _latest_rating(log: _Log, first: int, last: int, rules: Rules, replacing: bool) -> tuple[float, int]:
    """The pair's latest rating, the lowest at equal times, and its time. With `replacing`, of those that replace."""
    rating = np.nan
    rated_at = NO_TIME
    for event in range(first, last):
        if np.isnan(log.rating[event]) or not _is_in_part(log, event):
            continue
        if replacing and (rules.weak[log.rule[event]] or not rules.is_rating[log.rule[event]]):
            continue
        time = _time_of(log, event)
        if np.isnan(rating) or time > rated_at or (time == rated_at and log.rating[event] < rating):
            rating = log.rating[event]
            rated_at = time
    return rating, rated_at


@inline
def _decayed(confidence: float, time: int, rules: Rules) -> float:
    if not rules.half_life:
        return confidence
    share = max(0.5 ** ((rules.as_of - time) / rules.half_life), 1e-30)
    return np.float32(min(confidence, rules.cap) * share)  # type: ignore[return-value]


@inline
def _label_pair(log: _Log, first: int, last: int, rules: Rules) -> tuple[int, bool, float]:
    """The label of the pair with these events, whether it is weak, and its confidence."""
    rating, rated_at = np.nan, NO_TIME
    if last - first > 1 and len(log.rating) and len(rules.is_rating):
        rating, rated_at = _latest_rating(log, first, last, rules, True)
    firm_label, firm_time = UNKNOWN, NO_TIME
    has_weak = False
    # Sums of float32 terms in float64 do not depend on the order in which the events arrived.
    weak_net = weak_gross = liked_sum = liked_peak = rejected_sum = rejected_peak = 0.0
    for event in range(first, last):
        rule = log.rule[event]
        label = rules.label[rule]
        if label == UNKNOWN or not _is_in_part(log, event):
            continue
        time = _time_of(log, event)
        if time < rated_at and rules.is_rating[rule] and abs(log.rating[event] - rating) > 0:
            continue  # A later rating has replaced this one.
        confidence = log.confidence[event] if len(log.confidence) else rules.confidence[rule]
        if rules.weak[rule]:
            has_weak = True
            weak_net += label * confidence
            weak_gross += confidence
        elif firm_label == UNKNOWN or time > firm_time or (time == firm_time and label == NEGATIVE):
            firm_label, firm_time = label, time
        confidence = _decayed(confidence, time, rules)
        if label == POSITIVE:
            liked_sum += confidence
            liked_peak = max(liked_peak, confidence)
        else:
            rejected_sum += confidence
            rejected_peak = max(rejected_peak, confidence)
    is_weak = has_weak and firm_label == UNKNOWN
    label = firm_label
    if is_weak:  # 0.1 + 0.2 - 0.3 is zero, whatever float32 makes of it.
        label = POSITIVE if weak_net > 1e-7 * weak_gross else NEGATIVE
    total = liked_sum if label == POSITIVE else rejected_sum
    peak = liked_peak if label == POSITIVE else rejected_peak
    damped = peak * (1 + np.log(total / peak)) if total > peak else peak
    return label, is_weak, min(damped, rules.cap)


@helper
def _resolve_user(log: _Log, start: int, end: int, rules: Rules, out: _Resolved, size: int) -> int:
    """Append the pairs of the user with these events to `out`, which holds `size`. Returns its new size."""
    last = start
    while last < end:
        first = last
        is_present = False
        latest = NO_TIME
        while last < end and log.items[last] == log.items[first]:
            if _is_in_part(log, last):
                is_present = True
                latest = max(latest, _time_of(log, last))
            last += 1
        if not is_present:
            continue
        out.items[size] = log.items[first]
        out.label[size], out.weak[size], out.confidence[size] = _label_pair(log, first, last, rules)
        if len(log.rating):
            out.rating[size] = _latest_rating(log, first, last, rules, False)[0]
        if len(log.time):
            out.time[size] = latest
        size += 1
    return size


@kernel
def _resolve(indptr: Array, log: _Log, rules: Rules, out: _Resolved, pair_indptr: Array) -> None:
    for user in range(len(indptr) - 1):
        pair_indptr[user + 1] = _resolve_user(log, indptr[user], indptr[user + 1], rules, out, pair_indptr[user])


def _label_events(events: Events, split: EventParts | None, part: int, rules: Rules) -> Pairs:
    """The pairs, with the block's own item numbers."""
    parts = split.parts if split else no_values(np.int8)
    log = _Log(events.items, events.rule, events.confidence, events.rating, events.time, parts, part)
    size = len(events.items)
    out = _Resolved(
        items=np.empty(size, np.int32),
        label=np.empty(size, np.int8),
        confidence=np.empty(size, np.float32),
        weak=np.empty(size, bool),
        rating=np.empty(len(events.rating), np.float32),
        time=np.empty(len(events.time), np.int64),
    )
    indptr = np.zeros(len(events.indptr), np.int64)
    _resolve(events.indptr, log, rules, out, indptr)
    items, label, confidence, weak, rating, time = (column[: indptr[-1]] for column in out)
    return Pairs(indptr, items, label, confidence, weak, rating, time, events.user_ids, events.user_hash)


def _renumber(pairs: Pairs, numbers: Array) -> tuple[Pairs, Array]:
    """The pairs with these numbers for the block's own, each user's still in order; and their old numbers."""
    if (np.diff(numbers[numbers >= 0]) < 0).any():  # New items come after the others, whatever their ids.
        pairs = pairs.take(pairs.indptr, np.lexsort((numbers[pairs.items], pairs.users())))
    return replace(pairs, items=numbers[pairs.items]), pairs.items


def _find_visits(events: Events, split: EventParts | None, part: int, rules: Rules, pairs: Pairs) -> Visits:
    """The times of the events that made each like. The pairs have the block's own item numbers."""
    is_like = rules.label[events.rule] == POSITIVE
    if split:
        is_like &= split.parts == part
    item_count = len(events.catalogue.ids)
    keys = row_of_each(events.indptr)[is_like].astype(np.int64) * item_count + events.items[is_like]
    owners = np.searchsorted(pair_keys(pairs, item_count), keys)
    still_stands = pairs.label[owners] == POSITIVE
    owners = owners[still_stands]
    times = events.time[is_like][still_stands]
    times = times[np.lexsort((times, owners))]
    is_distinct = (np.diff(owners, prepend=-1) != 0) | (np.diff(times, prepend=0) != 0)
    return Visits(starts_of(owners[is_distinct], len(pairs.items)), times[is_distinct])


def resolve_pairs(
    events: Events, split: EventParts | None, numbering: Numbering, *, part: int, rules: Rules, span: Span = ALL_TIME
) -> tuple[Pairs, tuple[PairSummary, ItemCounts]]:
    """Label the pairs of one part of the split, and count them. Times outside the log's `span` are placeholders."""
    pairs = _label_events(events, split, part, rules)
    if rules.keeps_repeats:
        pairs = replace(pairs, repeats=_find_visits(events, split, part, rules, pairs))
    own_ids = events.catalogue.ids
    pairs, own_items = _renumber(pairs, find_ids(own_ids, numbering.item_ids))
    if numbering.barred_ids is None:
        pairs = pairs.only(pairs.items >= 0)  # The catalogue may be a stored model's.
    else:
        pairs = replace(pairs, is_barred=(find_ids(own_ids, numbering.barred_ids) >= 0)[own_items])
    return pairs, summarise(pairs, len(numbering.item_ids), Span(max(span.first, rules.since), span.last))
