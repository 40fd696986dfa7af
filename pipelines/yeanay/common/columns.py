"""The names of a log's columns."""

import re
from contextlib import suppress

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError, suggest

SOURCE, ORIGIN, MALFORMED, BATCH, INGESTED_AT = "_source", "_origin", "_malformed", "_batch", "_ingested_at"
REMOVED_IN = "_removed_in"
_OURS = (SOURCE, ORIGIN, MALFORMED, BATCH, INGESTED_AT, REMOVED_IN)


def column_name(name: str) -> str:
    """A name that Delta stores without column mapping, which many other readers cannot open."""
    return re.sub(r"[\s,;{}()=`]+", "_", name.strip())


def column(name: str) -> Column:
    return F.col(f"`{name.replace('`', '``')}`")


def own_columns(rows: DataFrame) -> list[str]:
    """Those of the log itself."""
    return [name for name in rows.columns if name not in _OURS]


def find_column(rows: DataFrame, key: str, wanted: str) -> str:
    """The quoted name of a column, in whichever case the log has it, or the dotted path of a nested field."""
    names = {name.lower(): name for name in own_columns(rows)}
    if found := names.get(column_name(wanted).lower()):
        return f"`{found}`"
    if "." in wanted and wanted.split(".")[0].lower() in names:
        with suppress(AnalysisException):
            rows.select(wanted).schema  # noqa: B018  Connect analyses only when asked.
            return wanted
    raise YeanayError(f"{key} is '{wanted}', which is not a column; {suggest(wanted, names.values())}")
