"""Assigns each event to training, validation or test."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from yeanay_udfs.data.catalogue import ItemIds
from yeanay_udfs.data.events import Events
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.randomness import hash_ids, mix, to_unit
from yeanay_udfs.runtime.arrays import Array

TRAIN, VALIDATION, TEST = 0, 1, 2
ALL_PARTS = -1
SplitBy = Literal["time", "random", "leave_last_out"]


class Cuts(NamedTuple):
    """The last training position and the last validation position.

    An event's position is its time, or under `random` its pair's draw from 0 to 1, or under `leave_last_out` 0 at its
    user's last time, -1 at the one before, and so on.
    """

    training_end: float
    validation_end: float
    turn: float = 0.0  # added to the draws up to `validation_end`, wrapping round, so that other pairs are held out
    halves_users: bool = False  # whether half the users' validation events are for test


@dataclass(frozen=True)
class EventParts:
    parts: Array  # of each event
    training_items: ItemIds

    @classmethod
    def of(cls, events: Events, parts: Array) -> "EventParts":
        ids = events.catalogue.ids
        is_trained_on = np.bincount(events.items[parts == TRAIN], minlength=len(ids)) > 0
        return cls(parts, ItemIds(ids.take(np.flatnonzero(is_trained_on))))


@kernel
def user_draws(user_hash: Array, seed: np.uint64) -> Array:
    """A number from 0 to 1 for each user, which depends only on their id and the seed."""
    draws = np.empty(len(user_hash))
    for user in range(len(user_hash)):
        draws[user] = to_unit(mix(user_hash[user] ^ seed))
    return draws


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
def _steps_from_last(indptr: Array, times: Array, most: int) -> Array:
    """1 for the events at each user's last time, 2 for the time before, up to `most`. The rest and the first get 0."""
    steps = np.zeros(len(times), np.int8)
    for user in range(len(indptr) - 1):
        own_times = times[indptr[user] : indptr[user + 1]]
        own_steps = steps[indptr[user] : indptr[user + 1]]
        first = own_times.min()
        for step in range(1, most + 1):
            last = own_times[own_steps == 0].max()
            if last > first:
                own_steps[own_times == last] = step
    return steps


def _positions(events: Events, by: SplitBy, cuts: Cuts, seed: np.uint64) -> Array:
    if by == "time":
        return events.time
    if by == "leave_last_out":
        steps = _steps_from_last(events.indptr, events.time, -int(cuts.training_end))
        return np.where(steps, 1 - steps, cuts.training_end)
    draws = _pair_draws(events.indptr, events.items, events.user_hash, hash_ids(events.catalogue.ids), seed)
    if not cuts.turn:
        return draws
    return np.where(draws > cuts.validation_end, draws, (draws + cuts.turn) % cuts.validation_end)


def split_events(events: Events, *, by: SplitBy, cuts: Cuts, seed: np.uint64) -> EventParts:
    """An event is for validation past the first cut, and for test past the second."""
    positions = _positions(events, by, cuts, seed)
    parts = (positions > cuts.training_end).astype(np.int8) + (positions > cuts.validation_end)
    if cuts.halves_users:
        is_tested = user_draws(events.user_hash, seed) < 0.5
        parts[(parts == VALIDATION) & np.repeat(is_tested, np.diff(events.indptr))] = TEST
    return EventParts.of(events, parts)
