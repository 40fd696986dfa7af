"""The pairs whose value is to be predicted, in the blocks of their users."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from yeanay_udfs.data.catalogue import Catalogue, find_ids
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.values import ValueKind, pair_values
from yeanay_udfs.runtime.arrays import Array


@dataclass(frozen=True)
class Queries:
    users: Array  # rows of the block, or -1 where unknown
    items: Array  # places in the catalogue, or -1
    time: Array


@dataclass(frozen=True)
class Truth:
    """What a holdout says of each query."""

    values: Array
    label: Array
    groups: Array  # of the users, for confidence intervals


@dataclass(frozen=True)
class CallersRows:
    """The caller's own columns for each query, which go back out with its prediction."""

    rows: pa.StructArray


def holdout_queries(pairs: Pairs, *, kind: ValueKind, latest: int, item_count: int) -> tuple[Queries, Truth]:
    own = pair_values(pairs, kind)
    users = own.users()
    time = pairs.time[own.places] if len(pairs.time) else np.full(len(users), latest)
    items = np.where(own.items < item_count, own.items, -1)  # No model predicts for a new item.
    return Queries(users, items, time), Truth(own.values, pairs.label[own.places], pairs.user_groups()[users])


def given_queries(rows: pa.Table, pairs: Pairs, catalogue: Catalogue, *, latest: int) -> tuple[Queries, CallersRows]:
    """From rows of `user_id`, `item_id`, `time` and `given`. A missing time is the log's latest."""
    user_ids, item_ids = (rows[name].cast(pa.large_string()).combine_chunks() for name in ("user_id", "item_id"))
    queries = Queries(
        users=find_ids(user_ids, pairs.user_ids),
        items=find_ids(item_ids, catalogue.seen_ids),
        time=rows["time"].fill_null(latest).to_numpy(),
    )
    return queries, CallersRows(rows["given"].combine_chunks())
