"""Reads meaning into a log's rows: who, what, when, which rule matches, and why a row cannot be used."""

from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from yeanay.common.columns import MALFORMED, column, find_column
from yeanay.common.errors import YeanayError, first_line
from yeanay.common.settings import microseconds
from yeanay.common.times import parse_time, refuse_dates_as_numbers
from yeanay.config.schema import Config, Rule
from yeanay.config.sources import Input
from yeanay.ingest.expressions import SAMPLE_ROWS
from yeanay.ingest.ids import unless_missing, with_ids
from yeanay.ingest.view import ID_ROLES, as_number, derived_view, not_finite, row_expressions, working
from yeanay_udfs.data.feedback import Rules
from yeanay_udfs.runtime.arrays import NEGATIVE, NO_TIME, POSITIVE, UNKNOWN

LABELS = {"positive": POSITIVE, "negative": NEGATIVE, "unknown": UNKNOWN}
RAW = "_raw"
IS_KEPT = "_is_kept"
PROBLEM = "_problem"
USER_AS_WRITTEN = "_user_as_written"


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
        cap=config.confidence.cap or max(10.0, 5 * float(fixed.max())),
        half_life=float(microseconds(half_life)) if half_life else 0.0,
        as_of=as_of,
        since=as_of - microseconds(config.window) if config.window else NO_TIME,
    )


@dataclass
class _Meaning:
    """What the rows mean, as it is worked out, and what can be wrong with one. The first problem that holds counts."""

    rows: DataFrame
    columns: dict[str, Column] = field(default_factory=dict)
    problems: list[tuple[Column, str]] = field(default_factory=list)

    def add(self, name: str, value: Column) -> Column:
        """A column of its own is worked out once, however often it is used."""
        self.rows = self.rows.withColumn(working(f"meant {name}"), value)
        self.columns[name] = column(working(f"meant {name}"))
        return self.columns[name]

    def type_of(self, role: str) -> str:
        kind = self.rows.schema[working(role)].dataType
        if kind.typeName() in ("struct", "array", "map", "binary") or (role, kind.typeName()) == ("time", "boolean"):
            raise YeanayError(
                f"input.columns.{role} is of type {kind.typeName()}: name another column, or derive one from it."
            )
        return kind.simpleString()

    def is_blank(self, role: str, source: Input) -> Column:
        value = _value(role)
        if self.type_of(role) in ("float", "double"):
            return value.isNull() | F.isnan(value)
        if self.type_of(role) == "string":
            return unless_missing(F.trim(value), source.missing_words).isNull()
        return value.isNull()


def _value(role_or_key: str) -> Column:
    return column(working(role_or_key))


def _add_rule(meaning: _Meaning, config: Config) -> None:
    event_name = F.lit(None)
    if config.input.columns.event:
        meaning.type_of("event")
        meaning.columns["event"] = _value("event").cast("string")
        meaning.rows = meaning.rows.withColumn(working("event name"), F.lower(F.trim(meaning.columns["event"])))
        event_name = _value("event name")
    first_match = F.lit(len(config.labels))
    for number, rule in reversed(list(enumerate(config.labels))):
        matches = _value(f"labels.{number}.when") if rule.when else F.lit(True)
        if rule.event:
            matches &= event_name.isin([name.strip().lower() for name in rule.event])
        first_match = F.when(matches, number).otherwise(first_match)
    meaning.add("rule", first_match.cast("byte"))


def _add_confidence(meaning: _Meaning, config: Config) -> None:
    confidence = F.lit(0.0)
    for number, rule in enumerate(config.labels):
        if rule.label != "unknown":
            own = _value(f"labels.{number}.confidence") if isinstance(rule.confidence, str) else F.lit(rule.confidence)
            confidence = F.when(meaning.columns["rule"] == number, own).otherwise(confidence)
    meaning.problems.append((not_finite(confidence), "confidence is not a finite number"))
    meaning.problems.append((confidence < 0, "confidence is negative"))
    meaning.columns["confidence"] = confidence.cast("float")


def _add_rating(meaning: _Meaning, source: Input) -> None:
    is_blank = meaning.is_blank("rating", source)
    number = as_number(_value("rating")) if meaning.type_of("rating") == "string" else _value("rating").cast("double")
    rating = meaning.add("rating", F.when(~is_blank, number))
    meaning.problems.append((not_finite(rating) & ~is_blank, f"{source.columns.rating} is not a number"))
    meaning.columns["rating"] = rating.cast("float")


def _add_time(meaning: _Meaning, source: Input) -> None:
    time = meaning.add("time", parse_time(_value("time"), meaning.type_of("time"), source.time_format))
    meaning.problems.append((time.isNull() & meaning.is_blank("time", source), "empty time"))
    meaning.problems.append((time.isNull(), "unreadable time (see input.time_format)"))


def _check_times(rows: DataFrame, source: Input) -> None:
    """Refuse a format that Spark does not know, and dates that would pass for counts of seconds."""
    if source.time_format:
        try:
            rows.sparkSession.range(1).select(
                parse_time(F.col("id").cast("string"), "string", source.time_format)
            ).first()
        except PySparkException as error:
            raise YeanayError(
                f"input.time_format '{source.time_format}' is not a Spark datetime pattern such as dd/MM/yyyy HH:mm: "
                f"{first_line(error)}."
            ) from None
    elif source.columns.time not in source.derive:
        sample = rows.select(_value("time").cast("string")).limit(SAMPLE_ROWS).collect()
        refuse_dates_as_numbers(str(source.columns.time), [row[0] for row in sample])


def interpret(rows: DataFrame, config: Config, check_times: bool = True) -> DataFrame:
    """Each row as `_raw`, with `_is_kept` by `input.where`, its `_problem` if any, and what it means.

    That is `user_id`, `item_id`, `rule` and, where the config has them, `event`, `confidence`, `rating`, `time`,
    `session` and `event_id`. Evaluate the result under `session.log_semantics`.
    """
    source = config.input
    roles: dict[str, str] = source.columns.model_dump(exclude_none=True)
    view = derived_view(rows.withColumn(working("raw"), F.struct(*map(column, rows.columns))), config)
    paths = {role: find_column(view.rows, f"input.columns.{role}", name) for role, name in roles.items()}
    view = view.evaluate(row_expressions(config))
    of_roles = {working(role): F.col(path) for role, path in paths.items()}
    with_roles = view.rows.withColumns(of_roles | {working(USER_AS_WRITTEN): F.col(paths["user"]).cast("string")})
    id_keys = {working(role): f"input.columns.{role}" for role in ID_ROLES if role in roles}
    meaning = _Meaning(with_ids(with_roles, id_keys, source.id_rule))

    meaning.columns[USER_AS_WRITTEN] = _value(USER_AS_WRITTEN)
    is_malformed = F.col(MALFORMED).isNotNull() if MALFORMED in rows.columns else F.lit(False)
    meaning.problems.append((is_malformed, "malformed record"))
    for role in ("user", "item"):
        meaning.columns[f"{role}_id"] = _value(role)
        meaning.problems.append((_value(role).isNull(), f"empty {role} id"))
    meaning.problems += [(is_unreadable, f"{name} is not a number") for name, is_unreadable in view.unreadable]
    _add_rule(meaning, config)
    if any(isinstance(rule.confidence, str) for rule in config.labels):
        _add_confidence(meaning, config)
    if "rating" in roles:
        _add_rating(meaning, source)
    if "time" in roles:
        _add_time(meaning, source)
    if "time" in roles and check_times:
        _check_times(with_roles, source)
    if "event_id" in roles:
        meaning.columns["event_id"] = _value("event_id").cast("string")
    if "session" in roles:
        session = _value("session").cast("string")
        meaning.columns["session"] = F.when(session.isNull(), F.lit(0)).otherwise(F.xxhash64(session))

    is_kept = F.lit(True)
    if source.where:
        # Where the filter has no answer because the row is broken, the row is rejected rather than filtered.
        is_unreadable = reduce(Column.__or__, (holds for _, holds in view.unreadable), F.lit(False))
        is_kept = is_malformed | F.coalesce(_value("input.where"), is_unreadable, F.lit(False))
    # Always true. Spark pushes no filter below it, where the filter would parse each time and match each rule again.
    is_kept &= F.spark_partition_id() >= 0
    problem = F.coalesce(*(F.when(holds, reason) for holds, reason in meaning.problems))
    named = [value.alias(name) for name, value in meaning.columns.items()]
    return meaning.rows.select(_value("raw").alias(RAW), is_kept.alias(IS_KEPT), problem.alias(PROBLEM), *named)
