"""A log as the user's SQL sees it: missing values are NULL, numbers are numbers, and derived columns are there."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from yeanay.common.columns import column, column_name
from yeanay.config.schema import Config
from yeanay.ingest.expressions import checked, number_columns, quoted_in, tested_for_null, words_in
from yeanay.ingest.ids import unless_missing
from yeanay.spark.versions import try_cast

ID_ROLES = ("user", "item", "event_id", "session")
_FLOAT_MAX = 3e38
# Not 1,234, whose comma may set off the thousands.
_DECIMAL_COMMA = r"^\s*[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,}))\s*$"


class Expression(NamedTuple):
    text: str
    as_type: str | None = None


def working(name: str) -> str:
    """A name for a working column. No log's column has it, since their spaces are stored as underscores."""
    return f"yeanay {name}"


def as_number(text: Column) -> Column:
    """NULL where the text is no number."""
    with_point = F.when(text.rlike(_DECIMAL_COMMA), F.translate(text, ",", "."))
    return F.coalesce(try_cast(text, "double"), try_cast(with_point, "double"))


def not_finite(number: Column) -> Column:
    return ~F.coalesce(F.abs(number) < _FLOAT_MAX, F.lit(False))


def rule_expressions(config: Config) -> dict[str, Expression]:
    """The SQL of the label rules, by its key in the config."""
    found = {}
    for number, rule in enumerate(config.labels):
        if rule.when:
            found[f"labels.{number}.when"] = Expression(rule.when, "boolean")
        if isinstance(rule.confidence, str):
            found[f"labels.{number}.confidence"] = Expression(rule.confidence, "double")
    return found


def row_expressions(config: Config) -> dict[str, Expression]:
    """Those, and the filter."""
    where = {"input.where": Expression(config.input.where, "boolean")} if config.input.where else {}
    return rule_expressions(config) | where


def inputs_of(names: set[str], config: Config) -> set[str]:
    """These columns, with each derived one replaced by the words of its SQL. All are in lower case."""
    for name, text in reversed(config.input.derive.items()):
        if column_name(name).lower() in names:
            names = (names - {column_name(name).lower()}) | words_in([text])
    return names


def role_columns(config: Config) -> dict[str, set[str]]:
    """The name that each role's column may have, in lower case: its own or, if it is nested, its parent's."""
    roles = config.input.columns.model_dump(exclude_none=True)
    return {role: {column_name(name).lower(), column_name(name.split(".")[0]).lower()} for role, name in roles.items()}


@dataclass(frozen=True)
class View:
    rows: DataFrame
    missing_words: tuple[str, ...]
    unreadable: tuple[tuple[str, Column], ...] = ()  # each column that was read as numbers, and where it held none

    def with_missing_as_null(self, names: set[str]) -> Self:
        texts = [name for name, kind in self.rows.dtypes if kind == "string" and name.lower() in names]
        present = {name: F.when(~F.trim(column(name)).isin(*self.missing_words), column(name)) for name in texts}
        return replace(self, rows=self.rows.withColumns(present)) if present and self.missing_words else self

    def evaluate(self, expressions: Mapping[str, Expression], with_numbers: bool = True) -> Self:
        """Add each expression's value as the working column of its key. The log's columns stay as they are."""
        if not expressions:
            return self
        texts = [expression.text for expression in expressions.values()]
        numbers = number_columns(self.rows, texts) if with_numbers else []
        saved = {name: working(f"text {len(self.unreadable) + at}") for at, name in enumerate(numbers)}
        parsed = {name: working(f"number {len(self.unreadable) + at}") for at, name in enumerate(numbers)}
        filled = {name: unless_missing(F.trim(column(name)), self.missing_words) for name in numbers}
        typed = self.rows
        if numbers:
            as_numbers = {name: as_number(filled[name]) for name in numbers}
            typed = typed.withColumns(as_numbers | {saved[name]: column(name) for name in numbers})
        values = {working(key): checked(typed, key, *expression) for key, expression in expressions.items()}
        values |= {parsed[name]: column(name) for name in numbers}
        values |= {name: column(saved[name]) for name in numbers}
        unreadable = []
        for name in numbers:
            has_value = unless_missing(F.trim(column(saved[name])), self.missing_words).isNotNull()
            unreadable.append((name, not_finite(column(parsed[name])) & has_value))
        return replace(self, rows=typed.withColumns(values), unreadable=(*self.unreadable, *unreadable))

    def derive(self, name: str, text: str, with_numbers: bool) -> Self:
        key = f"input.derive.{name}"
        view = self.evaluate({key: Expression(text)}, with_numbers)
        return replace(view, rows=view.rows.withColumn(column_name(name), column(working(key))))


def derived_view(rows: DataFrame, config: Config) -> View:
    """The log with its derived columns.

    A word such as NA is missing only where a value is needed or looked for, and never if the SQL quotes that word.
    So `country <> 'US'` keeps Namibia.
    """
    texts = [*config.input.derive.values(), *(expression.text for expression in row_expressions(config).values())]
    view = View(rows, tuple(word for word in config.input.missing_words if word not in quoted_in(texts)))
    roles = role_columns(config)
    of_roles = inputs_of({name for role, names in roles.items() if role != "event" for name in names}, config)
    view = view.with_missing_as_null((of_roles & words_in(texts)) | tested_for_null(texts))
    id_columns = {name for role in ID_ROLES for name in roles.get(role, ())}
    for name, text in config.input.derive.items():
        # An id comes from the text as it was, or 007 would lose its zeros.
        view = view.derive(name, text, with_numbers=column_name(name).lower() not in id_columns)
    return view
