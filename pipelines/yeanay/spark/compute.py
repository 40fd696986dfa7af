"""What kind of Spark a session is, and how large the blocks may be there."""

import math
import re
from typing import NamedTuple

from pyspark.sql import SparkSession

_FEWEST_BLOCK_EVENTS = 20_000
_MOST_BLOCK_EVENTS = 10_000_000
# A cluster gets a block for every so many events up to so many blocks, and from there on larger blocks.
_CLUSTER_BLOCK_EVENTS, _CLUSTER_BLOCKS = 500_000, 64
# A task needs so much for Python itself, and so much for each event of its block: see docs/deploying.md.
_TASK_BYTES, _EVENT_BYTES = 2**29, 350
_CONNECT_TASK_BYTES = 2**30  # Connect does not tell, and this is what Databricks' serverless compute allows.


class Compute(NamedTuple):
    is_connect: bool
    local_cores: int | None  # None on a cluster, whose cores come and go
    task_bytes: int | None  # the memory that a Python worker may use, where that is limited


def _in_bytes(size: str) -> int:
    """A size as Spark's memory settings write it; without a unit, in MiB."""
    number, unit = re.findall(r"(\d+)\s*([kmgt]?)", size.lower())[0]
    return int(number) << 10 * (1 + "kmgt".index(unit or "m"))


def find_compute(spark: SparkSession) -> Compute:
    if type(spark).__module__.startswith("pyspark.sql.connect"):
        return Compute(True, None, _CONNECT_TASK_BYTES)
    context = spark.sparkContext
    settings = dict(context.getConf().getAll())
    task_bytes = None
    if memory := settings.get("spark.executor.pyspark.memory"):
        task_bytes = _in_bytes(memory) // int(settings.get("spark.executor.cores", 1))
    is_local = re.fullmatch(r"local(\[.*\])?", str(context.master))
    return Compute(False, context.defaultParallelism if is_local else None, task_bytes)


def most_block_events(compute: Compute) -> int:
    if compute.task_bytes is None:
        return _MOST_BLOCK_EVENTS
    return min(max((compute.task_bytes - _TASK_BYTES) // _EVENT_BYTES, 100_000), _MOST_BLOCK_EVENTS)


def count_blocks(events: int, compute: Compute) -> int:
    """As many as keep a block within memory, and more to keep the cores busy. On a cluster only the data counts."""
    needed = math.ceil(events / most_block_events(compute))
    if cores := compute.local_cores:
        wanted = math.ceil(needed / cores) * cores
    else:
        wanted = max(needed, min(math.ceil(events / _CLUSTER_BLOCK_EVENTS), _CLUSTER_BLOCKS), 2)
    return max(1, min(wanted, events // _FEWEST_BLOCK_EVENTS))
