"""Which items may be recommended, and to whom."""

from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError
from yeanay.common.settings import microseconds
from yeanay.config.schema import Recommend
from yeanay.ingest.sources import read_lookup
from yeanay.spark.executors import Executors
from yeanay_udfs.data.events import first_times
from yeanay_udfs.runtime.arrays import END_OF_TIME, Array
from yeanay_udfs.runtime.tasks import Blocks


class BusinessRules:
    def __init__(self, executors: Executors, settings: Recommend) -> None:
        self.executors, self.settings = executors, settings

    @cached_property
    def _available(self) -> pa.Array | None:
        if self.settings.available is None:
            return None
        listed = read_lookup(self.executors, self.settings.available, "recommend.available")
        return listed.distinct().toArrow()["item"].combine_chunks().cast(pa.large_string())

    def blocked(self, item_ids: pa.Array, events: Blocks, since: int, now: int) -> Array:
        """A mask over the catalogue. An item's age counts from its first event at or after `since`."""
        is_blocked: Array = np.array(pc.is_in(item_ids, pa.array(self.settings.block, pa.large_string())))
        if self._available is not None:
            is_available = np.array(pc.is_in(item_ids, self._available))
            if not is_available.any():
                raise YeanayError(
                    "recommend.available lists none of the log's items: are its ids written the same way?"
                )
            is_blocked |= ~is_available
        if self.settings.max_item_age:
            found = self.executors.map(first_times, events, self.executors.share({"item_ids": item_ids}), since=since)
            oldest = now - microseconds(self.settings.max_item_age)
            first = reduce(np.minimum, (arrays["first"] for arrays in found.each()))
            is_blocked |= (first < oldest) | (first == END_OF_TIME)
        return is_blocked

    def for_chosen_users(self, lists: DataFrame) -> DataFrame:
        if self.settings.users is None:
            return lists
        chosen = read_lookup(self.executors, self.settings.users, "recommend.users")
        return lists.join(chosen, F.col("user_id").cast("string") == F.col("user"), "left_semi")
