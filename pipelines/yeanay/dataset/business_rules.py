"""Which items may be recommended."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from yeanay.common.errors import YeanayError
from yeanay.common.settings import microseconds
from yeanay.config.schema import Config
from yeanay.ingest.sources import read_lookup
from yeanay.item_table import ItemTable
from yeanay.spark.executors import Executors
from yeanay.spark.versions import to_arrow
from yeanay_udfs.data.catalogue import ItemIds
from yeanay_udfs.data.events import Events, earliest, first_times
from yeanay_udfs.runtime.arrays import END_OF_TIME, Array
from yeanay_udfs.runtime.blocks import Blocks


class BusinessRules:
    def __init__(self, executors: Executors, config: Config, item_table: ItemTable | None) -> None:
        self._item_table = item_table
        self._executors = executors
        self._settings = config.recommend
        self._id_rule = config.input.id_rule

    @cached_property
    def _available(self) -> pa.Array | None:
        if self._settings.available is None:
            return None
        listed = read_lookup(self._executors, self._settings.available, "recommend.available", self._id_rule)
        return to_arrow(listed.distinct())["item"].combine_chunks().cast(pa.large_string())

    def require_available(self, log_ids: pa.Array) -> None:
        known = pa.concat_arrays([log_ids, self._item_table.ids]) if self._item_table else log_ids
        if self._available is not None and not pc.any(pc.is_in(known, self._available)).as_py():
            raise YeanayError("recommend.available lists none of the catalogue's items: write its ids as the log does.")

    def barred(self, item_ids: pa.Array) -> Array:
        """Whether each item is on the block list, or is not available."""
        block_list = pa.array(map(self._id_rule.make_id, self._settings.block), pa.large_string())
        is_barred: Array = np.array(pc.is_in(item_ids, block_list))
        if self._available is not None:
            is_barred |= ~np.array(pc.is_in(item_ids, self._available))
        return is_barred

    def too_old(self, item_ids: pa.Array, events: Blocks[Events], since: int, now: int) -> Array:
        """Whether each item is past `max_item_age`, or has no known age.

        Age counts from the date that it was added, or from its first event at or after `since` if that is earlier.
        """
        if not self._settings.max_item_age:
            return np.zeros(len(item_ids), bool)
        found = self._executors.map(first_times, events, self._executors.share(ItemIds(item_ids)), since=since)
        first = earliest(self._executors.condense(found, earliest))
        if self._item_table:
            first = np.minimum(first, self._item_table.added[self._item_table.rows_of(item_ids)])
        is_too_old: Array = (first < now - microseconds(self._settings.max_item_age)) | (first == END_OF_TIME)
        return is_too_old
