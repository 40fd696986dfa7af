"""Gives frames whose columns have drifted apart one schema, which can hold the values of each."""

import json
import re
from collections.abc import Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from yeanay.common.columns import column, distinct_names
from yeanay.common.times import FULL_TIME
from yeanay.ingest.ids import is_whole_type
from yeanay_udfs.data.ids import FIRST_INEXACT

_NESTED = (T.StructType, T.ArrayType, T.MapType)
_PLAIN = (T.StringType, T.NumericType, T.BooleanType, T.BinaryType, T.DateType, T.TimestampType, T.TimestampNTZType)


def storable(kind: T.DataType) -> T.DataType:
    """The nearest type that Delta stores and other readers open."""
    if isinstance(kind, T.StructType):
        names = distinct_names(kind.names)
        return T.StructType(
            [T.StructField(name, storable(old.dataType)) for name, old in zip(names, kind, strict=True)]
        )
    if isinstance(kind, T.ArrayType):
        return T.ArrayType(storable(kind.elementType))
    if isinstance(kind, T.MapType):
        return T.MapType(kind.keyType, storable(kind.valueType))
    return kind if isinstance(kind, _PLAIN) else T.StringType()


def wider_type(left: T.DataType, right: T.DataType) -> T.DataType:
    """Text can hold anything, and becomes a number or a time again where the config uses it as one."""
    if left.simpleString() == right.simpleString():
        return left
    if isinstance(left, T.StructType) and isinstance(right, T.StructType):
        fields = {field.name.lower(): field for field in left}
        for field in right:
            known = fields.get(field.name.lower(), field)
            fields[field.name.lower()] = T.StructField(known.name, wider_type(known.dataType, field.dataType))
        return T.StructType(list(fields.values()))
    if isinstance(left, T.ArrayType) and isinstance(right, T.ArrayType):
        return T.ArrayType(wider_type(left.elementType, right.elementType))
    if is_whole_type(left) and is_whole_type(right):
        has_decimal = isinstance(left, T.DecimalType) or isinstance(right, T.DecimalType)
        return T.DecimalType(38, 0) if has_decimal else T.LongType()
    if isinstance(left, T.NumericType) and isinstance(right, T.NumericType):
        return T.DoubleType()
    return T.StringType()


def _without_nan(value: Column, kind: T.DataType) -> Column:
    return F.when(~F.isnan(value), value) if isinstance(kind, T.FloatType | T.DoubleType) else value


def _converted(value: Column, old: T.DataType, new: T.DataType) -> Column:
    if old.simpleString() == new.simpleString():
        return value
    if isinstance(old, T.StructType) and isinstance(new, T.StructType):
        return F.when(value.isNotNull(), F.struct(*_fields(value, old, new)))
    if isinstance(old, T.ArrayType) and isinstance(new, T.ArrayType):
        return F.transform(value, lambda element: _converted(element, old.elementType, new.elementType))
    if isinstance(new, T.StringType) and isinstance(old, _NESTED):
        return F.to_json(value)
    if isinstance(new, T.StringType) and isinstance(old, T.TimestampType):
        return F.date_format(value, FULL_TIME)
    if isinstance(new, T.StringType) and isinstance(old, T.TimestampNTZType):
        return F.date_format(value, FULL_TIME.removesuffix("[XXX]"))
    if isinstance(new, T.StringType) or (isinstance(old, T.NumericType) and isinstance(new, T.NumericType)):
        return _without_nan(value, old).cast(new)
    return F.lit(None).cast(new)  # Only a column without values takes another's type in any other way.


def _fields(parent: Column | None, old: T.StructType, new: T.StructType) -> list[Column]:
    """The fields of a struct, or without a parent the columns of a frame, as the new schema has them."""
    present = {field.name.lower(): field for field in old}
    values = []
    for field in new:
        value = F.lit(None).cast(field.dataType)
        if found := present.get(field.name.lower()):
            stored = column(found.name) if parent is None else parent[found.name]
            value = _converted(stored, found.dataType, field.dataType)
        values.append(value.alias(field.name))
    return values


def _needed_types(rows: DataFrame, disputed: set[str]) -> dict[str, T.DataType]:
    """The type that the values of each disputed column need. A column without values needs none."""
    fields = [field for field in rows.schema if field.name.lower() in disputed]
    figures = []
    for field in fields:
        value = _without_nan(column(field.name), field.dataType)
        is_whole = F.lit(False)
        if isinstance(field.dataType, T.DoubleType):  # As pandas writes whole numbers once a column has had a gap.
            is_whole = (value == F.rint(value)) & (F.abs(value) < FIRST_INEXACT[8])
        figures.append(F.struct(F.count(value), F.bool_and(is_whole)))
    found = rows.select(*figures).collect()[0] if fields else ()
    return {
        field.name.lower(): T.LongType() if is_whole else field.dataType
        for field, (values, is_whole) in zip(fields, found, strict=True)
        if values
    }


def common_schema(frames: Sequence[DataFrame]) -> T.StructType:
    """Every frame's columns, spelt and ordered as in the first that has each."""
    alike: dict[str, list[T.StructField]] = {}
    for rows in frames:
        for field in rows.schema:
            alike.setdefault(field.name.lower(), []).append(field)
    disputed = {name for name, fields in alike.items() if len({each.dataType.simpleString() for each in fields}) > 1}
    needs = [_needed_types(rows, disputed) for rows in frames]
    schema = T.StructType()
    for name, fields in alike.items():
        kinds = [needed[name] for needed in needs if name in needed] or [fields[0].dataType]
        schema.add(fields[0].name, reduce(wider_type, kinds))
    return schema


def schema_for_table(stored: DataFrame, frames: Sequence[DataFrame]) -> T.StructType:
    """The schema that a table needs in order to take the frames' rows."""
    schema = common_schema([stored, *frames])
    if "timestamp_ntz" in stored.schema.simpleString():
        return schema
    # Times without a zone would need a newer Delta protocol than the table has.
    as_text = re.sub(r'(?i)(type":)"timestamp_ntz"', r'\1"string"', schema.json())
    return T.StructType.fromJson(json.loads(as_text))


def conformed(rows: DataFrame, schema: T.StructType) -> DataFrame:
    is_same = rows.schema.simpleString() == schema.simpleString()
    return rows if is_same else rows.select(*_fields(None, rows.schema, schema))


def changes_types(stored: DataFrame, schema: T.StructType) -> bool:
    """Whether the stored rows have to be rewritten, since Delta only adds columns."""
    return any(schema[field.name].dataType.simpleString() != field.dataType.simpleString() for field in stored.schema)


def union(frames: Sequence[DataFrame], schema: T.StructType | None = None) -> DataFrame:
    schema = schema or common_schema(frames)
    return reduce(lambda left, right: left.union(right), [conformed(rows, schema) for rows in frames])
