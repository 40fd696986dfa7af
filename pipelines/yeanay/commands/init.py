"""`yeanay init`: looks at a log and writes a first config, with comments on what it guessed and what it could not."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from yeanay.commands.guessing import MOST_EVENT_TYPES, Profile, guess_columns, guess_label, rating_thresholds
from yeanay.common import terminal
from yeanay.common.columns import column, own_columns
from yeanay.common.errors import YeanayError
from yeanay.common.settings import format_microseconds
from yeanay.common.times import parse_time, to_microseconds
from yeanay.config.loading import FILL_IN, load_config
from yeanay.config.sources import Source
from yeanay.dataset.blocks import Dataset
from yeanay.ingest.ids import id_text
from yeanay.ingest.layouts import first_fields
from yeanay.ingest.listing import is_delta_table, list_files
from yeanay.ingest.sources import read_source
from yeanay.ingest.view import as_number
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics, start_session
from yeanay_udfs.data.ids import IdRule

_SAMPLE_ROWS = 100_000
_REAL_TIMES = (to_microseconds("1990-01-01"), to_microseconds("2100-01-01"))
_USUAL_ORDER = ("user", "item", "rating", "time")  # of a file without a header
_NOTABLE_SHARE = 0.01


class _UnknownLog(Source):
    header: list[str] = []

    def named_columns(self) -> list[str]:
        return self.header


def _yaml(value: object) -> str:
    """On one line, and quoted where it has to be, so that a log's text stays text in a value and in a comment."""
    is_plain = not isinstance(value, str) or re.fullmatch(r"[A-Za-z_./][\w./-]*", value)
    style = None if is_plain else '"'
    return yaml.safe_dump([value], default_flow_style=True, default_style=style, width=2**30, allow_unicode=True)[1:-2]


def _open(path: str) -> _UnknownLog:
    """A first line in which a field is a number is no header."""
    source = _UnknownLog(path=path)
    listing = {} if is_delta_table(source) else list_files(source)
    fields = first_fields(min(listing), source) if listing else []
    if not any(re.fullmatch(r"[\d.]+", field) for field in fields):
        return _UnknownLog(path=path, header=[field for field in fields if field][:1])
    names = _USUAL_ORDER if len(fields) == len(_USUAL_ORDER) else [f"column{at + 1}" for at in range(len(fields))]
    return _UnknownLog(path=path, names=list(names))


def _text(name: str) -> Column:
    return id_text(column(name), IdRule())


def _profile(rows: DataFrame) -> dict[str, Profile]:
    kinds = {name: kind for name, kind in rows.dtypes if name in own_columns(rows) and "<" not in kind}

    def figures(name: str) -> Column:
        text = _text(name)
        number = as_number(text)
        time = (
            parse_time(text, "string", None)
            if kinds[name] == "boolean"
            else parse_time(column(name), kinds[name], None)
        )
        filled = F.greatest(F.count(text), F.lit(1))
        shares = (F.count(number) / filled, F.count_if(time.between(*_REAL_TIMES)) / filled)
        return F.struct(
            F.avg(text.isNull().cast("int")), F.approx_count_distinct(text), *shares, F.min(number), F.max(number)
        )

    sample = rows.sample(fraction=min(_SAMPLE_ROWS / max(rows.count(), 1), 1.0), seed=0)
    found = sample.agg(*map(figures, kinds)).collect()[0]
    return {name: Profile(*values) for name, values in zip(kinds, found, strict=True)}


def _counts(rows: DataFrame, value: Column, most: int) -> dict[str, int]:
    counted = rows.groupBy(value.alias("value")).count().dropna().orderBy(F.desc("count"), "value")
    return dict(map(tuple, counted.take(most)))


def _rule(key: str, condition: str, label: str, comment: str) -> str:
    strength = ", weak: true, confidence: 0.5" if label.startswith("weak") else ""
    return f"  - {{{key}: {_yaml(condition)}, label: {label.removeprefix('weak ')}{strength}}}  # {comment}"


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else f"`{name}`"


def _condition_rules(rows: DataFrame, conditions: Mapping[str, tuple[Column, str]]) -> Iterator[str]:
    """From each rule's SQL, with the same as a column, and its label."""
    counts = rows.agg(*(F.count_if(holds) for holds, _ in conditions.values())).collect()[0] if conditions else ()
    for (sql, (_, label)), count in zip(conditions.items(), counts, strict=True):
        yield _rule("when", sql, label, f"{count:,} events")


def _label_lines(rows: DataFrame, roles: Mapping[str, str], profiles: Mapping[str, Profile]) -> Iterator[str]:
    """The first rule that matches an event decides, so dislikes come first."""
    conditions: dict[str, tuple[Column, str]] = {}
    if rating := roles.get("rating"):
        value = as_number(_text(rating))
        like, dislike = rating_thresholds([float(own) for own in _counts(rows, value, 1000)])
        if dislike < like:
            conditions[f"{_quoted(rating)} <= {dislike:g}"] = (value <= dislike, "negative")
        conditions[f"{_quoted(rating)} >= {like:g}"] = (value >= like, "positive")
    for name, profile in profiles.items():
        if profile.is_flag and name not in roles.values() and (label := guess_label(name)) and label != "unknown":
            conditions[f"{_quoted(name)} = 1"] = (_text(name) == "1", label)
        if name.lower() in ("quantity", "qty") and (profile.lowest or 0) < 0:
            conditions[f"{_quoted(name)} < 0"] = (as_number(_text(name)) < 0, "negative")
    order = ("negative", "positive", "weak negative", "weak positive")
    yield from _condition_rules(rows, dict(sorted(conditions.items(), key=lambda entry: order.index(entry[1][1]))))
    if event := roles.get("event"):
        for name, count in _counts(rows, F.lower(F.trim(column(event))), 2 * MOST_EVENT_TYPES).items():
            label = guess_label(name)
            yield _rule(
                "event", name, label or FILL_IN, f"{count:,} events" + ": positive, negative or unknown?" * (not label)
            )
    elif not any(label.endswith("positive") for _, label in conditions.values()):
        yield "  - {label: positive}  # Nothing tells the other events apart, so each counts as a like."


def _column_lines(guesses: Mapping[str, list[str]], profiles: Mapping[str, Profile]) -> Iterator[str]:
    for role, names in guesses.items():
        if len(names) == 1:
            yield f"    {role}: {_yaml(names[0])}"
        elif role in ("user", "item") or (names and role != "session"):
            yield f"    {role}: {FILL_IN}  # one of {', '.join(map(_yaml, names or profiles))}"
        elif role == "time":
            yield "    # time: ...  # None was recognised. Times make the lists much better: if there are any, name"
            yield "    #            # their column, and under input their form, as in time_format: dd/MM/yyyy HH:mm"


def _horizon_line(executors: Executors, rows: DataFrame, settings: dict[str, object]) -> str:
    """Only the times decide it, so every event may count as a like."""
    config = load_config(settings | {"labels": [{"label": "positive"}]})
    horizon = Dataset.from_events(executors, rows, config, to_microseconds(None)).horizon
    return f"horizon: {format_microseconds(horizon)}  # How long a night's lists are in use. A guess."


def _config_lines(executors: Executors, source: _UnknownLog, written_path: str) -> Iterator[str]:
    rows = executors.scratch.stash(read_source(executors, source))
    profiles = _profile(rows)
    guesses = guess_columns(profiles)
    roles = {role: names[0] for role, names in guesses.items() if len(names) == 1}
    yield f"# Written by `yeanay init` from {rows.count():,} rows. These are guesses: read them before you run it."
    yield f"input:\n  path: {_yaml(written_path)}"
    if source.names:
        yield f"  names: [{', '.join(source.names)}]  # The file has no header. Check what its columns are."
    for role in ("user", "item"):
        if role in roles and (missing := profiles[roles[role]].missing) > _NOTABLE_SHARE:
            condition = f"{_quoted(roles[role])} IS NOT NULL"
            yield f"  where: {_yaml(condition)}  # About {missing:.0%} of the rows have no {role}."
            break
    yield "  columns:"
    yield from _column_lines(guesses, profiles)
    yield "# The first rule that matches an event labels it, and any other is unknown. A firm label outranks weak ones."
    yield "labels:"
    labels = list(_label_lines(rows, roles, profiles))
    yield from labels
    if not any("positive" in line for line in labels):
        yield f"  - {{label: {FILL_IN}}}  # No event looks like a like: make one positive, and drop this."
    if roles.keys() >= {"user", "item", "time"}:
        timed = {role: roles[role] for role in ("user", "item", "time")}
        yield _horizon_line(executors, rows, {"input": {"table": "log", "columns": timed}})
    yield "recommend:\n  k: 10"
    yield "  # exclude: [negative]  # Use this if people come back for the same items, as in a grocery."
    yield "# items: {path: items.csv, columns: {item: id, title: name, category: department}}  # Also ranks new items."


def init(log: str, out: Path | None = None, spark: SparkSession | None = None) -> Path:
    """Write the config, by default into the current folder under the log's name, and return its path."""
    is_uri = re.match(r"\w{2,}:/", log)
    path = log if is_uri else os.path.abspath(os.path.expanduser(log))
    stem = re.sub(r"\W+", "_", Path(path).name.partition(".")[0]).strip("_")
    out = out or Path(f"{stem or 'log'}.yaml")
    if out.exists():
        raise YeanayError(f"{out} exists already, and was left as it is: name another file with --out.")
    source = _open(path)
    spark = spark or start_session()
    written_path = path if is_uri or os.path.isabs(log) else os.path.relpath(path, out.absolute().parent)
    with (
        TemporaryDirectory(prefix="yeanay-") as scratch,
        Executors(spark, scratch) as executors,
        log_semantics(spark, "UTC"),
    ):
        text = "\n".join(_config_lines(executors, source, written_path)) + "\n"
    out.write_text(text, encoding="utf-8")
    terminal.show(text)
    if unfilled := text.count(FILL_IN):
        terminal.show(
            f"Wrote {out}. The log does not tell what belongs in {unfilled} place(s): replace each {FILL_IN}."
        )
        terminal.show(f"Then try it with `yeanay check {out}`.")
    else:
        terminal.show(f"Wrote {out}. Try it with `yeanay check {out}`, and then `yeanay run {out}`.")
    return out
