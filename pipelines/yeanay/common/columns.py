"""The names of a log's columns."""

import re
from collections.abc import Sequence
from contextlib import suppress

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError, suggest

SOURCE = "_source"
ORIGIN = "_origin"
MALFORMED = "_malformed"
BATCH = "_batch"
INGESTED_AT = "_ingested_at"
REMOVED_IN = "_removed_in"
RESERVED = (SOURCE, ORIGIN, MALFORMED, BATCH, INGESTED_AT, REMOVED_IN)


def column_name(name: str) -> str:
    """The name under which a log's column is stored.

    It is none of yeanay's own, and Delta stores it without column mapping, which many other readers cannot open.
    """
    plain = re.sub(r"[\s,;{}()=`]+", "_", name.strip())
    return f"{plain}_" if plain.lower() in RESERVED else plain


def distinct_names(names: Sequence[str]) -> list[str]:
    """Each column's stored name. An unnamed column, or a second of one name, is told apart by its position."""
    stored: dict[str, str] = {}
    for position, name in enumerate(map(column_name, names)):
        while not name or name.lower() in stored:
            name += f"_c{position}"
        stored[name.lower()] = name
    return list(stored.values())


def column(name: str) -> Column:
    return F.col(f"`{name.replace('`', '``')}`")


def own_columns(rows: DataFrame) -> list[str]:
    """Those of the log itself."""
    return [name for name in rows.columns if name not in RESERVED]


def find_column(rows: DataFrame, key: str, wanted: str) -> str:
    """The quoted name of a column, in whichever case the log has it, or the dotted path of a nested field."""
    names = {name.lower(): name for name in own_columns(rows) if " " not in name}  # The others are working columns.
    if found := names.get(column_name(wanted).lower()):
        return f"`{found}`"
    parent, _, field = wanted.partition(".")
    if field and (found := names.get(column_name(parent).lower())):
        with suppress(AnalysisException):
            rows.select(f"`{found}`.{field}").schema  # noqa: B018  Connect analyses only when asked.
            return f"`{found}`.{field}"
    raise YeanayError(f"{key} is '{wanted}', which is not a column; {suggest(wanted, names.values())}")
