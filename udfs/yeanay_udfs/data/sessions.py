"""A block's likes, session by session."""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.catalogue import Catalogue, find_ids
from yeanay_udfs.data.events import Events
from yeanay_udfs.data.pairs import Pairs, pair_keys
from yeanay_udfs.data.splits import TRAIN, EventParts
from yeanay_udfs.runtime.arrays import POSITIVE, Array, row_of_each

NO_SESSION = 0


class Sessions(NamedTuple):
    """CSR by session, in order of time. A user's events without a session are one row."""

    indptr: Array
    items: Array
    time: Array
    session: Array


def liked_sessions(
    events: Events, split: EventParts | None, pairs: Pairs, catalogue: Catalogue, labels: Array
) -> Sessions:
    """The positive events of pairs that are still positive. `labels` has each rule's label."""
    users = row_of_each(events.indptr)
    items = find_ids(events.catalogue.ids, catalogue.item_ids)[events.items]
    is_trained_on = split.parts == TRAIN if split else True
    kept = np.flatnonzero((labels[events.rule] == POSITIVE) & is_trained_on)
    places = np.searchsorted(pair_keys(pairs, len(catalogue)), users[kept] * np.int64(len(catalogue)) + items[kept])
    kept = kept[pairs.label[places] == POSITIVE]
    session = events.session[kept] if len(events.session) else np.full(len(kept), NO_SESSION)
    time = events.time[kept] if len(events.time) else np.zeros(len(kept), np.int64)
    order = np.lexsort((time, session, users[kept]))
    starts = np.flatnonzero((np.diff(users[kept], prepend=-1) != 0) | (np.diff(session[order], prepend=0) != 0))
    return Sessions(np.append(starts, len(kept)), items[kept][order], time[order], session[order])
