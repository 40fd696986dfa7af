"""What makes two rows one event: the columns that the config uses, whatever the format spelt them as."""

from collections.abc import Collection

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from yeanay.common.columns import SOURCE, own_columns
from yeanay.config.schema import Config
from yeanay.ingest.expressions import words_in
from yeanay.ingest.labels import RAW, interpret, is_usable
from yeanay.ingest.listing import HIVE_FOLDER
from yeanay.ingest.multisets import KEY
from yeanay.ingest.view import as_number, inputs_of, role_columns, rule_expressions

IS_USABLE = "is_usable"


def is_dated(config: Config) -> bool:
    """Whether anything in a row tells an event from the same thing done again."""
    return bool(config.input.columns.time or config.input.columns.event_id)


def _plain_text(value: Column, config: Config) -> Column:
    """The same for 5, 5.0 and "5", and for True and "true"."""
    text = F.trim(value.cast("string"))
    plain = F.coalesce(as_number(text).cast("string"), F.lower(text))
    return F.when(~text.isin("", *config.input.missing_words), plain)


def _key(rows: DataFrame, config: Config, ignored: Collection[str]) -> Column:
    inputs = {role: inputs_of(names, config) for role, names in role_columns(config).items()}
    parts = {"user": F.col("user_id").cast("string"), "item": F.col("item_id").cast("string")}
    parts |= {role: F.col(role) for role in ("time", "event_id") if role in inputs}
    optional = {"event": F.lower(F.trim("event")), "rating": F.col("rating"), "session": F.col("session")}
    parts |= {role: value for role, value in optional.items() if role in inputs and inputs[role].isdisjoint(ignored)}
    in_rules = inputs_of(words_in(expression.text for expression in rule_expressions(config).values()), config)
    in_roles = {name for names in role_columns(config).values() for name in names}
    for position, (name, kind) in enumerate(rows.select(*(f"`{name}`" for name in own_columns(rows))).dtypes):
        if name.lower() in in_rules - in_roles - set(ignored) and "<" not in kind:
            parts[f"column_{position}"] = _plain_text(F.col(RAW)[name], config)
        elif name.lower() in in_rules - set(ignored) and "<" in kind:
            parts["rule"] = F.col("rule")  # It stands for the nested fields that the rules use.
    if not is_dated(config):
        parts["folders"] = F.regexp_extract_all(F.col(RAW)[SOURCE], F.lit(HIVE_FOLDER))
    return F.struct(*(value.alias(name) for name, value in parts.items()))


def identified(rows: DataFrame, config: Config, ignored: Collection[str]) -> DataFrame:
    """Each row as `_raw`, with its key and whether the config can use it. `ignored` columns are no part of the key."""
    log = interpret(rows, config, check_times=False)
    return log.select(RAW, _key(rows, config, ignored).alias(KEY), is_usable().alias(IS_USABLE))
