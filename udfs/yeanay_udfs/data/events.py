"""A block's labelled events: numbered, sorted by pair and split.

A block holds every event of its users. `indptr` delimits each user's events; `items` numbers the block's own
`item_ids`. Users and items are numbered in the order of their ids as text, so nothing depends on how rows arrived.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from yeanay_udfs.data.times import make_calendar
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.randomness import hash_ids, mix, to_unit
from yeanay_udfs.runtime.arrays import NO_TIME, Array, Arrays, starts_of

TRAIN, VALIDATION, TEST = 0, 1, 2
# A whole number, and what a spreadsheet makes of a short one and of a long one.
_ID_FORMS = (r"^\d+$", r"^\d+\.0+$", r"^\d(\.\d+)?E\+\d+$")


def number_ids(column: pa.ChunkedArray) -> tuple[Array, pa.LargeStringArray]:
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
        by_item[place, 0], by_item[place, 1] = row, users[row]
    for place in range(len(users)):
        user = by_item[place, 1]
        order[user_cursor[user]] = by_item[place, 0]
        user_cursor[user] += 1


def sort_pairs(users: Array, items: Array, user_count: int) -> tuple[Array, Array]:
    """Each user's start and the stable order by (user, item): a counting sort by item, then one by user."""
    indptr, order = starts_of(users, user_count), np.empty(len(users), np.int32)
    _sort_twice(users, items, indptr.copy(), starts_of(items), np.empty((len(users), 2), np.int32), order)
    return indptr, order


def _count_matches(ids: pa.Array, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(ids, pattern), min_count=0).as_py())


def pack_events(block: int, rows: pa.Table, *, as_of: int) -> Arrays:
    """Columns `user_id`, `item_id`, `rule`, and where the log has them `confidence`, `rating`, `time`, `session`."""
    arrived = rows.num_rows
    if "time" in rows.column_names and pc.max(rows["time"]).as_py() > as_of:
        rows = rows.filter(pc.less_equal(rows["time"], as_of))
    users, user_ids = number_ids(rows["user_id"])
    items, item_ids = number_ids(rows["item_id"])
    indptr, order = sort_pairs(users, items, len(user_ids))
    events = {name: rows[name].to_numpy()[order] for name in rows.column_names if not name.endswith("_id")}
    times = events.get("time", np.empty(0, np.int64))
    events |= make_calendar(times)._asdict()
    return events | {
        "indptr": indptr,
        "items": items[order],
        "user_ids": user_ids,
        "user_hash": hash_ids(user_ids),
        "item_ids": item_ids,
        "held_back": np.int64(arrived - rows.num_rows),
        "time_range": np.array([times.min(initial=-NO_TIME - 1), times.max(initial=NO_TIME)]),
        "most_events": np.diff(indptr).max(initial=0),
        "id_forms": np.array([[_count_matches(ids, form) for form in _ID_FORMS] for ids in (user_ids, item_ids)]),
        "rule_counts": np.bincount(events["rule"]),
    }


def count_rules_after(block: int, events: Arrays, *, time: int, rule_count: int) -> Arrays:
    return {"counts": np.bincount(events["rule"][events["time"] > time], minlength=rule_count)}


def first_times(block: int, events: Arrays, catalogue: Arrays, *, since: int) -> Arrays:
    """When this block first met each item of the catalogue. Times before `since` are placeholders."""
    own = np.full(len(events["item_ids"]) + 1, -NO_TIME - 1)
    np.minimum.at(own, events["items"], np.where(events["time"] < since, -NO_TIME - 1, events["time"]))
    return {"first": own[pc.index_in(catalogue["item_ids"], events["item_ids"]).fill_null(-1).to_numpy()]}


def count_times(block: int, events: Arrays, *, edges: Array) -> Arrays:
    """For each row of ascending edges, how many events are at or before each edge."""
    times = np.sort(events["time"])
    return {"counts": np.searchsorted(times, edges, side="right")}


@kernel
def _pair_draws(indptr: Array, items: Array, user_hash: Array, item_hash: Array, seed: np.uint64) -> Array:
    draws = np.empty(len(items), np.float32)
    for user in range(len(user_hash)):
        salt = mix(user_hash[user] + seed)
        for row in range(indptr[user], indptr[user + 1]):
            draws[row] = to_unit(mix(salt ^ item_hash[items[row]]))
    return draws


@kernel
def _last_timestamps(indptr: Array, times: Array, parts: Array) -> Array:
    """Give each user's last timestamps to `parts`, latest first, while something earlier stays in training."""
    assigned = np.zeros(len(times), np.int8)
    for user in range(len(indptr) - 1):
        own, own_parts = times[indptr[user] : indptr[user + 1]], assigned[indptr[user] : indptr[user + 1]]
        first = own.min()
        for part in parts:
            last = own[own_parts == TRAIN].max()
            if last > first:
                own_parts[own == last] = part
    return assigned


def split_events(block: int, events: Arrays, *, by: str, cuts: tuple[float, float], seed: np.uint64) -> Arrays:
    """Each event's part. It is validation past the first cut and test past the second.

    The cuts are times, or for `random` bounds on a hash of the pair. For `leave_last_out` they only switch parts on.
    """
    if by == "leave_last_out":
        wanted = [part for part, is_on in ((TEST, cuts[1] < 1), (VALIDATION, cuts[0] < cuts[1])) if is_on]
        parts = _last_timestamps(events["indptr"], events["time"], np.array(wanted, np.int8))
    else:
        position = events["time"] if by == "time" else _pair_draws(
            events["indptr"], events["items"], events["user_hash"], hash_ids(events["item_ids"]), seed
        )  # fmt: skip
        parts = (position > cuts[0]).astype(np.int8) + (position > cuts[1])
    in_training = np.bincount(events["items"][parts == TRAIN], minlength=len(events["item_ids"])) > 0
    return {"parts": parts, "item_ids": events["item_ids"].filter(in_training)}
