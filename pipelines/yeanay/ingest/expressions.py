"""The user's SQL over a log whose columns may all be text.

Text files are stored as text, so that `007` and `C536379` survive. A column becomes a number only for the SQL that
treats it as one. Spark's analyser is asked which those are: a timestamp can stand wherever text can, but not where a
number must, so a column is used as a number if the SQL is valid with a double in its place and not with a timestamp.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DoubleType, StringType, TimestampType

from yeanay.common.columns import RESERVED, column, column_name
from yeanay.common.errors import YeanayError, first_line

SAMPLE_ROWS = 1000
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TOKEN = re.compile(rf"(?P<text>{_TEXT})|`(?P<quoted>[^`]+)`|(?P<word>\w+)")


def _with_stored_names(text: str) -> str:
    def stored(token: re.Match[str]) -> str:
        if token["quoted"] or token[0].lower() in RESERVED:
            return f"`{column_name(token['quoted'] or token[0])}`"
        return token[0]

    return _TOKEN.sub(stored, text)


def sql(text: str) -> Column:
    """`Customer ID` in backticks finds the column that is stored as Customer_ID."""
    return F.expr(_with_stored_names(text))


def words_in(texts: Iterable[str]) -> set[str]:
    """What may be the stored name of a column in this SQL, in lower case."""
    tokens = (token for text in texts for token in _TOKEN.finditer(text))
    return {column_name(token["quoted"] or token["word"]).lower() for token in tokens if not token["text"]}


def quoted_in(texts: Iterable[str]) -> set[str]:
    """The literal texts in this SQL."""
    return {token["text"][1:-1] for text in texts for token in _TOKEN.finditer(text) if token["text"]}


def tested_for_null(texts: Iterable[str]) -> set[str]:
    """The columns of which this SQL asks whether they have a value."""
    test = r"(`[^`]+`|\w+)\s+is\s+(?:not\s+)?null|\b(?:coalesce|nvl2?|ifnull|isnull|isnotnull)\s*\(([^()]*)"
    return words_in(found[1] or found[2] for text in texts for found in re.finditer(test, text, re.IGNORECASE))


def invalid_sql(key: str, text: str, error: Exception) -> YeanayError:
    # Without Spark's error class, or all that a failed job says before the cause.
    problem = re.sub(r"^\[[\w.]+\] |^.*Exception: ", "", first_line(error))
    return YeanayError(f'{key}, "{text}", is not valid SQL for this log: {problem}.')


def checked(rows: DataFrame, key: str, text: str, as_type: str | None = None) -> Column:
    """The expression, or a sentence on what is wrong with it."""
    try:
        expression = sql(text).cast(as_type) if as_type else sql(text)
        # A filter takes no aggregate, window or generator, any of which would change the number of rows.
        rows.where(expression.isNull()).schema  # noqa: B018  Connect analyses only when asked.
    except PySparkException as error:
        raise invalid_sql(key, text, error) from None
    return expression


@lru_cache(maxsize=1024)
def _is_valid(spark: SparkSession, text: str, types: tuple[tuple[str, DataType], ...]) -> bool:
    empty = spark.range(0).select(*(F.lit(None).cast(kind).alias(name) for name, kind in types))
    try:
        empty.select(sql(text)).schema  # noqa: B018  Connect analyses only when asked.
    except AnalysisException:
        return False
    return True


def _needs_number(spark: SparkSession, text: str, types: Mapping[str, DataType], name: str) -> bool:
    def is_valid_as(kind: DataType) -> bool:
        return _is_valid(spark, text, tuple({**types, name: kind}.items()))

    is_a_flag = re.search(rf"{re.escape(name)}`?\s*[=!<>]+\s*(true|false)\b", text, re.IGNORECASE)
    return not is_a_flag and not is_valid_as(TimestampType()) and is_valid_as(DoubleType())


def _mostly_numbers(rows: DataFrame, names: Sequence[str]) -> list[str]:
    sample = rows.select(*map(column, names)).limit(SAMPLE_ROWS).collect()
    found = []
    for position, name in enumerate(names):
        values = [row[position] for row in sample if row[position]]
        if 2 * sum(_NUMBER.fullmatch(value) is not None for value in values) >= len(values):
            found.append(name)
    return found


def number_columns(rows: DataFrame, texts: Iterable[str]) -> list[str]:
    """The text columns that this SQL uses as numbers.

    Where it only compares columns with one another, as in `play_ms > duration_ms`, their values decide.
    """
    spark = rows.sparkSession
    numbers: set[str] = set()
    for text in texts:
        words = words_in([text])
        types = {field.name: field.dataType for field in rows.schema if field.name.lower() in words}
        text_columns = [name for name, kind in types.items() if isinstance(kind, StringType)]
        numbers |= {name for name in text_columns if _needs_number(spark, text, types, name)}
        if len(text_columns) > 1 and not numbers.issuperset(text_columns):
            likely = _mostly_numbers(rows, text_columns)
            types |= dict.fromkeys(likely, DoubleType())
            numbers |= {name for name in likely if _needs_number(spark, text, types, name)}
    return sorted(numbers)
