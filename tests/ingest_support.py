"""What the tests of ingest share."""

import pandas as pd

from support import read_table, shop_config
from yeanay.ingest.job import ingest
from yeanay.spark.session import log_semantics
from yeanay.store.warehouse import Warehouse

START = 1_704_067_200


def numbered_events(stop, start=0):
    """Synthetic events a minute apart, each of an item of its own."""
    rows = [(f"u{number % 7}", f"i{number}", "purchase", START + 60 * number) for number in range(start, stop)]
    return pd.DataFrame(rows, columns=["user", "item", "event", "time"])


class Site:
    """A folder `logs`, and a warehouse that ingests it."""

    def __init__(self, executors, root):
        self.executors = executors
        self.root = root
        self.logs = root / "logs"
        self.logs.mkdir()
        self.warehouse = Warehouse(executors.spark, self.config())

    def config(self, *overrides):
        return shop_config(f"input.path={self.logs}", f"warehouse={self.root}", *overrides)

    def night(self, *overrides, before_each_write=lambda: None, **flags):
        """The counts that are not zero."""
        config = self.config(*overrides)
        warehouse = Warehouse(self.executors.spark, config, before_each_write)
        with log_semantics(self.executors.spark, "UTC"):
            counts = ingest(warehouse, self.executors, config, **flags)
        assert counts.read == sum(counts.outcomes.values())
        return {name: count for name, count in (counts.outcomes | {"removed": counts.removed}).items() if count}

    def items(self):
        return sorted(read_table(self.root, "events")["item"])
