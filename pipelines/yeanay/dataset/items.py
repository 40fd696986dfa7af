"""Reads the `items` table, and refuses one that cannot be right."""

import math

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from yeanay.common.columns import find_column, own_columns
from yeanay.common.errors import YeanayError
from yeanay.common.times import parse_time, refuse_dates_as_numbers
from yeanay.config.schema import Config
from yeanay.config.sources import Items
from yeanay.ingest.ids import id_text, with_ids
from yeanay.ingest.sources import read_source
from yeanay.item_table import ItemTable
from yeanay.spark.compute import count_blocks
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics
from yeanay.spark.versions import try_cast
from yeanay_udfs.data.ids import IdRule
from yeanay_udfs.data.item_table import ITEM, pack_items

_BLOCK_ITEMS = 250_000
_NUMBER_LIST = r"^\s*\[[\s\d.,eE+-]*\d[\s\d.,eE+-]*\]\s*$"  # as JSON and NumPy write one
_VECTOR_TYPES = ("array<float>", "array<double>", "array<decimal", "vector")
_SAMPLE_ROWS = 1000


def _named_columns(rows: DataFrame, source: Items) -> dict[str, str]:
    """The table's column for each role. A title or a category that the config does not name need not be there."""
    present = {name.lower() for name in own_columns(rows)}
    implied = {role: role for role in source.implied_roles if role in present}
    return implied | source.columns


def _as_vector(value: Column, kind: str) -> Column:
    if kind == "vector":
        from pyspark.ml.functions import vector_to_array

        value = vector_to_array(value)
    elif kind == "string":
        value = F.split(F.nullif(F.btrim(value, F.lit("[] \t\r\n")), F.lit("")), r"[\s,]+")
    return value.cast("array<float>")


def _as_text(value: Column, kind: str, rule: IdRule) -> Column:
    return id_text(F.array_join(value.cast("array<string>"), ", ") if kind.startswith("array") else value, rule)


def _holds_vectors(rows: DataFrame, name: str, kind: str, rule: IdRule) -> bool:
    if kind != "string":
        return kind.startswith(_VECTOR_TYPES)
    sample = rows.select(id_text(F.col(name), rule).alias(name)).dropna().limit(_SAMPLE_ROWS)
    first = sample.agg(F.bool_and(F.col(name).rlike(_NUMBER_LIST)) & F.bool_or(F.col(name).contains("."))).first()
    return bool(first and first[0])


def _require_sound_values(rows: DataFrame, problems: dict[str, Column], vectors: dict[str, str]) -> int:
    """Count the rows. `problems` marks those that each message is about, and `vectors` has each column's own name."""
    sizes = [F.when(F.col(name).isNotNull(), F.size(name)) for name in vectors]
    found = rows.agg(
        F.count(ITEM),
        F.array(*(F.min(F.when(is_wrong, F.col("written"))) for is_wrong in problems.values())),
        F.array(*(F.struct(F.min(size), F.max(size)) for size in sizes)),
    ).collect()[0]
    for message, example in zip(problems, found[1], strict=True):
        if example is not None:
            raise YeanayError(message.replace("ITEM", f"'{example}'", 1))
    for name, (shortest, longest) in zip(vectors.values(), found[2], strict=True):
        if shortest != longest:
            raise YeanayError(
                f"The vectors in items' column '{name}' have {shortest} to {longest} numbers: use one length."
            )
        if not longest:
            raise YeanayError(
                f"The column '{name}' of items holds no vector: fill it, or take it out of items.features."
            )
    if not found[0]:
        raise YeanayError("No row of items has an id: check items.columns.item.")
    return int(found[0])


def _select(rows: DataFrame, source: Items) -> tuple[DataFrame, dict[str, str]]:
    """A column for each role and each feature, and what the table calls each."""
    roles = _named_columns(rows, source)
    features = {f"feature{number}": name for number, name in enumerate(source.features) if name not in roles.values()}
    found = [F.col(find_column(rows, f"items.columns.{role}", name)).alias(role) for role, name in roles.items()]
    found += [F.col(find_column(rows, "One of items.features", name)).alias(own) for own, name in features.items()]
    return rows.select(*found), roles | features


def _read_blocks(executors: Executors, source: Items, config: Config, id_type: str) -> ItemTable:
    rule = config.input.id_rule
    text_rule = IdRule(source.missing_words)
    rows, names = _select(read_source(executors, source, "items"), source)
    rows = with_ids(rows, {ITEM: "items.columns.item"}, rule).dropna(subset=ITEM)
    kinds = dict(rows.dtypes)
    features = [name for name in names if name.startswith("feature")]
    vectors = {name: names[name] for name in features if _holds_vectors(rows, name, kinds[name], text_rule)}
    texts = tuple(name for name in names if name not in (ITEM, "added", *vectors))

    written = F.col(ITEM).cast("string")
    values = {"written": written, ITEM: try_cast(F.col(ITEM), id_type).cast("string")}
    values |= {name: _as_text(F.col(name), kinds[name], text_rule) for name in texts}
    problems = {f"The item ITEM of items cannot be one of the log's, whose ids are of type {id_type}.": F.isnull(ITEM)}
    for name, own_name in vectors.items():
        values[name] = _as_vector(
            id_text(F.col(name), text_rule) if kinds[name] == "string" else F.col(name), kinds[name]
        )
        is_broken = F.exists(name, lambda number: number.isNull() | F.isnan(number) | (F.abs(number) == math.inf))
        problems[f"The item ITEM of items has a vector in '{own_name}' with a missing or infinite number."] = is_broken
    if "added" in names:
        values["has_date"] = id_text(F.col("added"), text_rule).isNotNull()
        values["added"] = parse_time(F.col("added"), kinds["added"], source.time_format)
        is_unreadable = F.col("has_date") & F.isnull("added")
        advice = "write it as in 2024-01-31, or set items.time_format"
        problems[f"The item ITEM of items has no readable date in '{names['added']}': {advice}."] = is_unreadable
        if not source.time_format:
            sample = [row[0] for row in rows.select(F.col("added").cast("string")).take(_SAMPLE_ROWS)]
            refuse_dates_as_numbers(names["added"], sample, "items")
    rows = rows.select(*(value.alias(name) for name, value in values.items()))

    count = _require_sound_values(rows, problems, vectors)
    blocks = max(math.ceil(count / _BLOCK_ITEMS), count_blocks(count, executors.compute))
    executors = executors.for_rows(count)
    rows = rows.drop("written", "has_date")
    return ItemTable(executors, executors.by_key(pack_items, rows, ITEM, blocks, texts=texts, vectors=tuple(vectors)))


def read_items(executors: Executors, config: Config, id_type: str) -> ItemTable | None:
    """`id_type` is the Spark type of the log's item ids."""
    source = config.items
    if source is None:
        return None
    with log_semantics(executors.spark, config.input.timezone):
        table = _read_blocks(executors, source, config, id_type)
    if config.recommend.max_per_category or config.recommend.by_category:
        require_categories(table)
    elif "category" in source.columns:
        _require_one_category_each(table)
    return table


def _require_one_category_each(table: ItemTable) -> None:
    if len(table.torn_ids):
        raise YeanayError(
            f"items gives several categories to {len(table.torn_ids):,} of its items, such as "
            f"'{pc.min(table.torn_ids)}': keep one category for each item, or name that column under items.features."
        )


def require_categories(table: ItemTable | None) -> None:
    if not (table and len(table.category_names)):
        raise YeanayError("No item has a category to cap or to shelve by: name the column in items.columns.category.")
    _require_one_category_each(table)


def require_common_items(table: ItemTable, log_ids: pa.Array) -> None:
    if not (table.rows_of(log_ids) >= 0).any():
        raise YeanayError(
            f"items lists none of the log's items: its ids look like '{table.ids[0]}', and the log's like "
            f"'{log_ids[0]}'. Check items.columns.item."
        )
