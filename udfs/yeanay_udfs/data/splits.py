"""Assigns each event to training, validation or test."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from yeanay_udfs.data.catalogue import ItemIds
from yeanay_udfs.data.events import Events
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.randomness import hash_ids, mix, to_unit
from yeanay_udfs.runtime.arrays import Array

TRAIN, VALIDATION, TEST = 0, 1, 2
ALL_PARTS = -1
SplitBy = Literal["time", "random", "leave_last_out"]


@dataclass(frozen=True)
class EventParts:
    parts: Array  # of each event
    training_items: ItemIds

    @classmethod
    def of(cls, events: Events, parts: Array) -> "EventParts":
        ids = events.catalogue.ids
        is_trained_on = np.bincount(events.items[parts == TRAIN], minlength=len(ids)) > 0
        return cls(parts, ItemIds(ids.filter(is_trained_on)))


@kernel
def _pair_draws(indptr: Array, items: Array, user_hash: Array, item_hash: Array, seed: np.uint64) -> Array:
    """A number from 0 to 1 for each event, which depends only on its pair and the seed."""
    draws = np.empty(len(items), np.float32)
    for user in range(len(user_hash)):
        salt = mix(user_hash[user] + seed)
        for row in range(indptr[user], indptr[user + 1]):
            draws[row] = to_unit(mix(salt ^ item_hash[items[row]]))
    return draws


@kernel
def _leave_last_out(indptr: Array, times: Array, wanted: Array) -> Array:
    """Give each user's last timestamps to the wanted parts, latest first, while an earlier one stays in training."""
    parts = np.zeros(len(times), np.int8)
    for user in range(len(indptr) - 1):
        own_times = times[indptr[user] : indptr[user + 1]]
        own_parts = parts[indptr[user] : indptr[user + 1]]
        first = own_times.min()
        for part in wanted:
            last = own_times[own_parts == TRAIN].max()
            if last > first:
                own_parts[own_times == last] = part
    return parts


def split_events(events: Events, *, by: SplitBy, cuts: tuple[float, float], seed: np.uint64) -> EventParts:
    """An event is for validation past the first cut, and for test past the second.

    The cuts are times, or for `random` bounds on a hash of the pair. For `leave_last_out` they only switch parts on.
    """
    training_end, validation_end = cuts
    if by == "leave_last_out":
        wanted = [TEST] * (validation_end < 1) + [VALIDATION] * (training_end < validation_end)
        return EventParts.of(events, _leave_last_out(events.indptr, events.time, np.array(wanted, np.int8)))
    position = events.time
    if by == "random":
        position = _pair_draws(events.indptr, events.items, events.user_hash, hash_ids(events.catalogue.ids), seed)
    return EventParts.of(events, (position > training_end).astype(np.int8) + (position > validation_end))
