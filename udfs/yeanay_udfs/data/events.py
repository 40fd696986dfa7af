"""A block's events, numbered and sorted by pair.

A block holds every event of its users. Users and items are numbered in the order of their ids as text, so nothing
depends on how rows arrived.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from yeanay_udfs.data.catalogue import ItemIds, find_ids
from yeanay_udfs.data.times import Calendar, make_calendar
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.randomness import hash_ids
from yeanay_udfs.runtime.arrays import END_OF_TIME, Array, no_values, starts_of

_WHOLE_NUMBER = r"^\d+$"
_ROUNDED_BY_SPREADSHEET = r"^\d(\.\d+)?E\+\d+$"


@dataclass(frozen=True)
class Events:
    """CSR by user, and then in order of item. A column that the log lacks is empty."""

    indptr: Array
    items: Array  # places in `catalogue`
    rule: Array
    confidence: Array
    rating: Array
    time: Array
    session: Array
    user_ids: pa.LargeStringArray
    user_hash: Array
    catalogue: ItemIds  # the block's own items


@dataclass(frozen=True)
class EventSummary:
    held_back: int  # events after the as-of time
    most_events: int  # of one user
    id_forms: Array  # [users, items][whole numbers, numbers that a spreadsheet rounded]
    rule_counts: Array
    calendar: Calendar


def _number_ids(column: pa.ChunkedArray) -> tuple[Array, pa.LargeStringArray]:
    """Each row's number, and the distinct ids in text order."""
    if pa.types.is_string(column.type):
        column = column.cast(pa.large_string())
    encoded = column.combine_chunks().dictionary_encode()
    ids = encoded.dictionary.cast(pa.large_string())
    order = pc.sort_indices(ids).to_numpy()
    numbers = np.empty(len(ids), np.int32)
    numbers[order] = np.arange(len(ids))
    return numbers[encoded.indices.to_numpy()], ids.take(order)


@kernel
def _sort_twice(
    users: Array, items: Array, user_cursor: Array, item_cursor: Array, by_item: Array, order: Array
) -> None:
    for row in range(len(users)):
        place = item_cursor[items[row]]
        item_cursor[items[row]] += 1
        by_item[place, 0] = row
        by_item[place, 1] = users[row]
    for place in range(len(users)):
        user = by_item[place, 1]
        order[user_cursor[user]] = by_item[place, 0]
        user_cursor[user] += 1


def _sort_by_pair(users: Array, items: Array, user_count: int) -> tuple[Array, Array]:
    """Each user's start, and the stable order by (user, item): a counting sort by item, then one by user."""
    indptr = starts_of(users, user_count)
    order = np.empty(len(users), np.int32)
    _sort_twice(users, items, indptr.copy(), starts_of(items), np.empty((len(users), 2), np.int32), order)
    return indptr, order


def _count_id_forms(ids: pa.Array) -> list[int]:
    matches = (pc.match_substring_regex(ids, form) for form in (_WHOLE_NUMBER, _ROUNDED_BY_SPREADSHEET))
    return [pc.sum(is_match, min_count=0).as_py() for is_match in matches]


def pack_events(rows: pa.Table, *, as_of: int) -> tuple[Events, EventSummary]:
    """Pack rows with `user_id`, `item_id`, `rule` and, if the log has them, the other columns of `Events`."""
    arrived = rows.num_rows
    if "time" in rows.column_names and pc.max(rows["time"]).as_py() > as_of:
        rows = rows.filter(pc.less_equal(rows["time"], as_of))
    users, user_ids = _number_ids(rows["user_id"])
    items, item_ids = _number_ids(rows["item_id"])
    indptr, order = _sort_by_pair(users, items, len(user_ids))

    def column(name: str, dtype: type) -> Array:
        return rows[name].to_numpy()[order] if name in rows.column_names else no_values(dtype)

    events = Events(
        indptr=indptr,
        items=items[order],
        rule=column("rule", np.int8),
        confidence=column("confidence", np.float32),
        rating=column("rating", np.float32),
        time=column("time", np.int64),
        session=column("session", np.int64),
        user_ids=user_ids,
        user_hash=hash_ids(user_ids),
        catalogue=ItemIds(item_ids),
    )
    summary = EventSummary(
        held_back=arrived - rows.num_rows,
        most_events=int(np.diff(indptr).max(initial=0)),
        id_forms=np.array([_count_id_forms(user_ids), _count_id_forms(item_ids)]),
        rule_counts=np.bincount(events.rule),
        calendar=make_calendar(events.time),
    )
    return events, summary


def count_times(events: Events, *, edges: Array, rules: Array | None = None) -> Array:
    """How many events are at or before each edge. `rules` says for each rule whether its events count."""
    times = events.time if rules is None else events.time[rules[events.rule]]
    return np.searchsorted(np.sort(times), edges, side="right")


def first_times(events: Events, catalogue: ItemIds, *, since: int) -> Array:
    """Each catalogue item's first event in this block, or END_OF_TIME. Times before `since` are placeholders."""
    firsts = np.full(len(events.catalogue.ids) + 1, END_OF_TIME)  # The last is for items that the block lacks.
    np.minimum.at(firsts, events.items, np.where(events.time < since, END_OF_TIME, events.time))
    return firsts[find_ids(catalogue.ids, events.catalogue.ids)]


def earliest(blocks: Iterable[Array]) -> Array:
    return reduce(np.minimum, blocks)
