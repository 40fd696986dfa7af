"""Reads meaning into a log's rows: who, what, when, which rule matches, and why a row cannot be used."""

from dataclasses import dataclass

import numpy as np
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from yeanay.common.columns import MALFORMED, column, column_name, find_column
from yeanay.common.errors import YeanayError
from yeanay.common.settings import microseconds
from yeanay.common.times import parse_time, refuse_dates_as_numbers
from yeanay.config.schema import Config, Rule
from yeanay.ingest.expressions import as_numbers, checked, derive, number_columns
from yeanay_udfs.data.feedback import Rules
from yeanay_udfs.runtime.arrays import NEGATIVE, NO_TIME, POSITIVE, UNKNOWN

LABELS = {"positive": POSITIVE, "negative": NEGATIVE, "unknown": UNKNOWN}
RAW, IS_KEPT, PROBLEM = "_raw", "_is_kept", "_problem"
SAMPLE_ROWS = 1000
_FLOAT_MAX = 3e38


def is_usable() -> Column:
    """Of a row as `interpret` gives it."""
    return F.col(IS_KEPT) & F.col(PROBLEM).isNull()


def is_rejected() -> Column:
    return F.col(IS_KEPT) & F.col(PROBLEM).isNotNull()


def rule_table(config: Config, as_of: int) -> Rules:
    """The rules by number. Events that no rule matches have the number after the last."""
    rules = [*config.labels, Rule(label="unknown")]
    fixed = np.array([0 if isinstance(rule.confidence, str) else rule.confidence for rule in rules], np.float32)
    half_life = config.confidence.half_life
    return Rules(
        label=np.array([LABELS[rule.label] for rule in rules], np.int8),
        weak=np.array([rule.weak for rule in rules]),
        confidence=fixed,
        cap=float(config.confidence.cap or max(10, 5 * fixed.max())),
        half_life=float(microseconds(half_life)) if half_life else 0.0,
        as_of=as_of,
        since=as_of - microseconds(config.window) if config.window else NO_TIME,
    )


@dataclass(frozen=True)
class Field:
    """The column that plays a role, carried under a name that the user's SQL cannot disturb."""

    name: str
    value: Column
    data_type: str

    @property
    def is_blank(self) -> Column:
        if self.data_type in ("float", "double"):
            return self.value.isNull() | F.isnan(self.value)
        return self.value.isNull() | (F.trim(self.value) == "") if self.data_type == "string" else self.value.isNull()


def require_columns(frames: dict[str, DataFrame], config: Config) -> None:
    """Each layout of file must have them: in a union, a missing column would pass for empty values."""
    for file, rows in frames.items() if len(frames) > 1 else []:
        try:
            derived = derive(rows, config.input.derive)
            for role, wanted in config.input.columns.model_dump(exclude_none=True).items():
                find_column(derived, f"input.columns.{role}", wanted)
        except YeanayError as error:
            raise YeanayError(f"In {file}, {error}") from None


def _id(field: Field, role: str, config: Config) -> Column:
    if field.data_type.startswith(("struct", "array", "map", "binary")):
        raise YeanayError(f"input.columns.{role} is of type {field.data_type}: derive text from it in input.derive.")
    if config.input.float_ids == "strip" and not field.data_type.endswith("int"):
        return F.regexp_replace(field.value.cast("string"), r"^(\d+)\.0+$", "$1")
    return field.value


def _not_finite(number: Column) -> Column:
    return ~F.coalesce(F.abs(number) < _FLOAT_MAX, F.lit(False))


def _typed_rows(rows: DataFrame, config: Config, sample: list[Row]) -> tuple[DataFrame, dict[str, Field], list[str]]:
    """The rows as the user's SQL sees them, the column of each role, and which columns became numbers."""
    source = config.input
    roles = source.columns.model_dump(exclude_none=True)
    texts = [text for rule in config.labels for text in (rule.when, rule.confidence) if isinstance(text, str)]
    texts += filter(None, [source.where])
    as_text = derive(rows, source.derive)
    paths = {role: find_column(as_text, f"input.columns.{role}", wanted) for role, wanted in roles.items()}
    numbers = number_columns(rows, sample, source.derive, texts or ["1"])
    # Ids, and the rows that are stored, come from the text as it was.
    originals = {f"_{role}": F.col(paths[role]) for role in paths} | {RAW: F.col(RAW)}
    kept = derive(rows.withColumn(RAW, F.struct(*map(column, rows.columns))), source.derive).withColumns(originals)
    kept = kept.withColumns({name: F.col(RAW)[name] for name in rows.columns}) if source.derive else kept
    typed = derive(as_numbers(kept, numbers), source.derive)
    computed = {column_name(name).lower() for name in source.derive}
    for role in ("rating", "time"):
        if role in roles and column_name(roles[role]).lower() in computed:
            typed = typed.withColumn(f"_{role}", F.col(paths[role]))
    types = dict(typed.dtypes)
    return typed, {role: Field(roles[role], F.col(f"_{role}"), types[f"_{role}"]) for role in roles}, numbers


def _matches(rows: DataFrame, rule: Rule, number: int) -> Column:
    condition = checked(rows, f"labels.{number}.when", rule.when, "boolean") if rule.when else F.lit(True)
    if rule.event:
        condition &= F.col("_event_name").isin([name.strip().lower() for name in rule.event])
    return condition


def interpret(rows: DataFrame, config: Config) -> DataFrame:
    """Each row as `_raw`, with `_is_kept` by `input.where`, its `_problem` if any, and what it means.

    That is `user_id`, `item_id`, `rule` and, where the config has them, `event`, `confidence`, `rating`, `time`,
    `session` and `event_id`. Evaluate the result under `session.log_semantics`.
    """
    sample = rows.limit(SAMPLE_ROWS).collect()
    typed, fields, numbers = _typed_rows(rows, config, sample)
    user, item, rating, time = fields["user"], fields["item"], fields.get("rating"), fields.get("time")
    is_malformed = F.col(MALFORMED).isNotNull() if MALFORMED in rows.columns else F.lit(False)
    problem = F.when(is_malformed, "malformed record")
    problem = problem.when(user.is_blank, "empty user id").when(item.is_blank, "empty item id")
    unreadable = F.lit(False)
    for name in numbers:
        is_bad = (F.trim(F.col(RAW)[name]) != "") & _not_finite(column(name))
        problem, unreadable = problem.when(is_bad, f"{name} is not a number"), unreadable | is_bad
    meaning = {"user_id": _id(user, "user", config), "item_id": _id(item, "item", config)}

    if "event" in fields:
        meaning["event"] = fields["event"].value.cast("string")
        typed = typed.withColumn("_event_name", F.lower(F.trim(meaning["event"])))
    rule = F.lit(len(config.labels))
    for number in reversed(range(len(config.labels))):
        rule = F.when(_matches(typed, config.labels[number], number), number).otherwise(rule)
    typed = typed.withColumn("_rule", rule.cast("byte"))
    meaning["rule"] = F.col("_rule")
    if any(isinstance(each.confidence, str) for each in config.labels):
        confidence = F.lit(0.0)
        for number, each in enumerate(config.labels):
            if each.label != "unknown":
                own = checked(typed, f"labels.{number}.confidence", str(each.confidence), "double")
                confidence = F.when(F.col("_rule") == number, own).otherwise(confidence)
        problem = problem.when(_not_finite(confidence), "confidence is not a finite number")
        problem = problem.when(confidence < 0, "confidence is negative")
        meaning["confidence"] = confidence.cast("float")
    if rating:
        number_rating = rating.value.cast("double")
        problem = problem.when(~rating.is_blank & _not_finite(number_rating), f"{rating.name} is not a number")
        meaning["rating"] = number_rating.cast("float")
    if time:
        if not config.input.time_format and time.name in rows.columns:
            refuse_dates_as_numbers(time.name, [row[time.name] for row in sample])
        typed = typed.withColumn("_parsed_time", parse_time(time.value, time.data_type, config.input.time_format))
        meaning["time"] = F.col("_parsed_time")
        problem = problem.when(time.is_blank, "empty time")
        problem = problem.when(meaning["time"].isNull(), "unreadable time (see input.time_format)")
    if "event_id" in fields:
        meaning["event_id"] = F.when(~fields["event_id"].is_blank, fields["event_id"].value.cast("string"))
    if "session" in fields:
        session = fields["session"]
        meaning["session"] = F.when(session.is_blank, F.lit(0)).otherwise(F.xxhash64(session.value.cast("string")))

    is_kept = F.lit(True)
    if config.input.where:
        # Where the filter has no answer because the row is broken, the row is rejected rather than filtered.
        is_kept = is_malformed | F.coalesce(
            checked(typed, "input.where", config.input.where, "boolean"), unreadable, F.lit(False)
        )
    # Always true. Spark pushes no filter below it, where the filter would parse each time and match each rule again.
    is_kept &= F.spark_partition_id() >= 0
    named = [value.alias(name) for name, value in meaning.items()]
    return typed.select(RAW, is_kept.alias(IS_KEPT), problem.alias(PROBLEM), *named)
