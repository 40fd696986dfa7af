"""Measures what a night's events look like beside the earlier ones. No model is involved, so any config can use it."""

from dataclasses import dataclass

import numpy as np

from yeanay.report.record import EventMix
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, Array

_FEWEST_USERS = 20
_POPULAR_SHARE = 0.1
_PRIOR_EVENTS = 3  # A user's or an item's mean label is pulled towards the log's by so many events.


@dataclass(frozen=True)
class Events:
    """Users and items are numbered from 0, in the same way on every night."""

    users: Array
    items: Array
    labels: Array

    def __len__(self) -> int:
        return len(self.users)

    def where(self, is_wanted: Array) -> "Events":
        return Events(self.users[is_wanted], self.items[is_wanted], self.labels[is_wanted])


def _totals(numbers: Array, wanted: Array, weights: Array | None = None) -> Array:
    """Count the events of each number, or sum their weights, and look up the wanted numbers."""
    totals: Array = np.bincount(numbers, weights, minlength=wanted.max() + 1)[wanted]
    return totals


def _share(is_true: Array) -> float:
    return float(is_true.mean()) if len(is_true) else np.nan


def _correlation(first: Array, second: Array) -> float:
    if len(first) < 2 or np.allclose(first, first[0]) or np.allclose(second, second[0]):
        return np.nan
    return float(np.corrcoef(first, second)[0, 1])


def _popular_share(past: Events, night: Events) -> float:
    """Of the night's events on known items, the share on the items that had most events before."""
    counts = np.bincount(past.items)
    least_popular = np.quantile(counts[counts > 0], 1 - _POPULAR_SHARE)
    earlier_events = _totals(past.items, night.items)
    return _share(earlier_events[earlier_events > 0] >= least_popular)


def _taste(past: Events, night: Events) -> float:
    """Correlate each event's item with its user's other items, by popularity.

    Some people keep to what everyone picks, and some to the long tail. Items dealt to users at random give 0.
    """
    users = np.concatenate([past.users, night.users])
    items = np.concatenate([past.items, night.items])
    popularity = np.log1p(np.bincount(items))
    own = popularity[night.items]
    other_sum = _totals(users, night.users, popularity[items]) - own
    other_count = _totals(users, night.users) - 1
    has_others = other_count > 0
    return _correlation(own[has_others], other_sum[has_others] / other_count[has_others])


def _agreement(past: Events, night: Events) -> float:
    """Correlate each event's label with what its user's and its item's earlier labels suggest."""
    deviations = past.labels - past.labels.mean()
    user_bias = _totals(past.users, night.users, deviations) / (_totals(past.users, night.users) + _PRIOR_EVENTS)
    item_bias = _totals(past.items, night.items, deviations) / (_totals(past.items, night.items) + _PRIOR_EVENTS)
    return _correlation(user_bias + item_bias, night.labels)


def measure_mix(past: Events, night: Events) -> EventMix | None:
    """Measure a night against all that came before it. Returns None if there is too little to tell."""
    users = len(np.unique(night.users))
    if users < _FEWEST_USERS:
        return None
    has_past = len(past) > 0
    return EventMix(
        users=users,
        events=len(night),
        positive=_share(night.labels == POSITIVE),
        negative=_share(night.labels == NEGATIVE),
        known_users=_share(_totals(past.users, night.users) > 0) if has_past else np.nan,
        known_items=_share(_totals(past.items, night.items) > 0) if has_past else np.nan,
        popular_items=_popular_share(past, night) if has_past else np.nan,
        taste=_taste(past, night),
        agreement=_agreement(past, night) if has_past else np.nan,
    )
