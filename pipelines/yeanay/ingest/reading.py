"""What a reader of files or tables gives: a plan, and the rows that it speaks of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pyspark.sql import Column, DataFrame

from yeanay.common.columns import MALFORMED, ORIGIN, SOURCE, column, distinct_names
from yeanay.ingest.plan import Plan
from yeanay.ingest.schemas import storable
from yeanay_udfs.data.records import RowCount

# In `_malformed`, this marks what is no row of the log: an empty row, or the header again where files were joined.
FILLER = ""


class Frame(NamedTuple):
    """The rows of all sources that have one layout: the log's own columns, `_source`, `_origin` and `_malformed`."""

    source: str  # one of them, for messages
    rows: DataFrame
    is_json: bool = False  # JSON leaves out what is null, so its rows may lack any column


@dataclass(frozen=True)
class Reading:
    plan: Plan
    frames: Sequence[Frame] = ()
    half_lines: Sequence[Frame] = ()  # as they were stored
    row_counts: Mapping[str, RowCount] = field(default_factory=dict)  # of each file, counted without Spark
    copies: Mapping[str, str] = field(default_factory=dict)  # the file that each copy in scratch storage is of
    version: int | None = None  # of a Delta table


def stored_columns(rows: DataFrame, names: Sequence[str]) -> list[Column]:
    """The log's own columns, under names and with types that Delta stores."""
    columns = []
    for name, stored_name in zip(names, distinct_names(names), strict=True):
        kind = rows.schema[name].dataType
        value = column(name)
        if storable(kind).simpleString() != kind.simpleString():
            value = value.cast(storable(kind))
        columns.append(value.alias(stored_name))
    return columns


def provenance(source: Column, origin: Column, malformed: Column) -> list[Column]:
    return [source.alias(SOURCE), origin.alias(ORIGIN), malformed.cast("string").alias(MALFORMED)]
