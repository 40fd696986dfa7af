"""`IdRule` in Spark SQL, so that no Python runs for each row. A test holds the two equal."""

from collections.abc import Mapping, Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DecimalType, DoubleType, FloatType, IntegralType

from yeanay.common.columns import column
from yeanay.common.errors import YeanayError
from yeanay.spark.versions import try_cast
from yeanay_udfs.data.ids import FIRST_INEXACT, PADDING, WITH_EXPONENT, WITH_POINT, IdRule


def is_whole_type(kind: DataType) -> bool:
    return isinstance(kind, IntegralType) or (isinstance(kind, DecimalType) and kind.scale == 0)


def unpadded(text: Column) -> Column:
    """Trimming several signs is slow, so it is done only where the first or last sign may be one of them."""
    may_start_padded = (text < "!") | (text > "~")
    may_be_padded = reduce(Column.__or__, map(text.endswith, PADDING), may_start_padded)
    return F.when(may_be_padded, F.btrim(text, F.lit(PADDING))).otherwise(text)


def unless_missing(text: Column, missing_words: Sequence[str]) -> Column:
    return F.when(~text.isin("", *missing_words), text)


def _without_point(text: Column) -> Column:
    number = try_cast(text, "double")
    is_whole = (number == F.rint(number)) & (F.abs(number) < FIRST_INEXACT[8])
    return (
        F.when(~text.contains("."), text)
        .when(text.rlike(WITH_EXPONENT) & is_whole, number.cast("long").cast("string"))
        .otherwise(F.regexp_replace(text, WITH_POINT, "$1"))
    )


def _of_unpadded(text: Column, rule: IdRule) -> Column:
    present = ~text.isin("", *rule.missing)
    return F.when(present, _without_point(text) if rule.strips_floats else text)


def id_text(value: Column, rule: IdRule) -> Column:
    """The id as text, or NULL where it is missing."""
    return _of_unpadded(unpadded(value.cast("string")), rule)


def _of_floats(rows: DataFrame, key: str, value: Column, size: int, rule: IdRule) -> Column:
    number = F.when(~F.isnan(value), value)
    if not rule.strips_floats:
        return number
    largest, has_fractions = rows.select(F.max(F.abs(number)), F.bool_or(number != F.rint(number))).collect()[0]
    if largest is not None and largest >= FIRST_INEXACT[size]:
        raise YeanayError(
            f"{key} holds floats as large as {largest:.6g}, too large to keep every digit of a whole number: export "
            "the ids as text or integers or, if they are right as they are, set input.float_ids to keep."
        )
    return id_text(number, rule) if has_fractions else number.cast("long")


def with_ids(rows: DataFrame, keys: Mapping[str, str], rule: IdRule) -> DataFrame:
    """The rows with ids in these columns. `keys` has the config key of each, for messages.

    Whole numbers keep their type, and floats that are all whole become bigint. Anything else becomes text.
    """
    trimmed = {}
    ids = {}
    for name, key in keys.items():
        kind = rows.schema[name].dataType
        if kind.typeName() in ("struct", "array", "map", "binary"):
            raise YeanayError(
                f"{key} is of type {kind.typeName()}, which is no id: name one of its fields, derive text from it or, "
                "if the file is JSON, write one object a line."
            )
        if isinstance(kind, FloatType | DoubleType):
            ids[name] = _of_floats(rows, key, column(name), 4 if isinstance(kind, FloatType) else 8, rule)
        elif not is_whole_type(kind):
            trimmed[name] = unpadded(column(name).cast("string"))
            ids[name] = _of_unpadded(column(name), rule)
    # In two steps, so that each id is trimmed once.
    for step in filter(None, (trimmed, ids)):
        rows = rows.withColumns(step)
    return rows
