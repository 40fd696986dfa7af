"""The user's SQL over a log whose columns may all be text.

Text files are stored as text, so that `007` and `C536379` survive. A column becomes a number only for the SQL that
treats it as one, and Spark's analyser is asked which those are.
"""

import contextlib
import io
import re
from collections.abc import Mapping, Sequence

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from yeanay.common.columns import column, column_name
from yeanay.common.errors import YeanayError, first_line

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_COMPARES = r"\s*(?:<=>|[=!<>]=?|<>)\s*"


def sql(text: str) -> Column:
    """`Customer ID` in backticks finds the column that is stored as Customer_ID."""
    return F.expr(re.sub(r"('[^']*')|`([^`]+)`", lambda found: found[1] or f"`{column_name(found[2])}`", text))


def checked(rows: DataFrame, key: str, text: str, as_type: str | None = None) -> Column:
    """The expression, or a sentence on what is wrong with it."""
    try:
        expression = sql(text).cast(as_type) if as_type else sql(text)
        rows.select(expression).schema  # noqa: B018  Connect analyses only when asked.
    except PySparkException as error:
        problem = re.sub(r"^\[[\w.]+\] ", "", first_line(error))
        raise YeanayError(f'{key}, "{text}", is not valid SQL for this log: {problem}.') from None
    return expression


def derive(rows: DataFrame, derived: Mapping[str, str]) -> DataFrame:
    for name, text in derived.items():
        rows = rows.withColumn(column_name(name), checked(rows, f"input.derive.{name}", text))
    return rows


def as_numbers(rows: DataFrame, names: Sequence[str]) -> DataFrame:
    return rows.withColumns({name: column(name).try_cast("double") for name in names}) if names else rows


def _analysed_plan(rows: DataFrame, derived: Mapping[str, str], texts: Sequence[str]) -> str:
    """The plan's lines for the expressions alone, or nothing where they do not fit these types."""
    output = io.StringIO()
    try:
        with contextlib.redirect_stdout(output):
            for name, text in derived.items():
                rows = rows.withColumn(column_name(name), sql(text))
            rows.select(F.struct(*map(sql, texts)).alias("probe")).explain(extended=True)
    except AnalysisException:
        return ""
    return output.getvalue().split("== Analyzed Logical Plan ==")[-1].split("== Optimized")[0]


def number_columns(
    rows: DataFrame, sample: Sequence[Row], derived: Mapping[str, str], texts: Sequence[str]
) -> list[str]:
    """The text columns that the expressions use as numbers.

    They are those that Spark would cast to a number anyway, and those that mostly hold numbers and that nothing
    treats as text, such as both sides of `play_ms > duration_ms`.
    """
    code = re.sub(r"'[^']*'|\"[^\"]*\"", "''", " ; ".join([*texts, *derived.values()]))
    code = re.sub(r"`([^`]+)`", lambda found: column_name(found[1]), code)
    code = re.sub(r"[\w.]+\s+is\s+(not\s+)?null", "", code, flags=re.IGNORECASE)

    def appears(pattern: str, name: str, text: str) -> bool:
        return re.search(pattern.replace("NAME", rf"(?<!\w){re.escape(name)}(?!\w)"), text, re.IGNORECASE) is not None

    def mostly_numbers(name: str) -> bool:
        values = [row[name] for row in sample if row[name]]
        return 2 * sum(_NUMBER.fullmatch(value) is not None for value in values) >= len(values)

    used = [name for name, kind in rows.dtypes if kind == "string" and appears("NAME", name, code)]
    if not used:
        return []
    likely = [
        name
        for name in used
        if mostly_numbers(name) and not appears(rf"NAME{_COMPARES}''|''{_COMPARES}NAME", name, code)
    ]
    empty = rows.sparkSession.createDataFrame([], rows.schema)
    as_text = _analysed_plan(empty, derived, texts)
    as_number = _analysed_plan(as_numbers(empty, likely), derived, texts)
    return [
        name
        for name in used
        if appears(r"\bcast\(NAME#\d+ as (\w*int|double|float|decimal)", name, as_text)
        or (name in likely and as_number and not appears(r"cast\(NAME#\d+ as (string|date|timestamp)", name, as_number))
    ]
