"""What stops an ingest before it changes the stored events."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import functions as F

from yeanay.common.columns import SOURCE, column
from yeanay.common.errors import Refused, YeanayError, first_line
from yeanay.config.schema import Config
from yeanay.ingest.compare import Change
from yeanay.ingest.expressions import SAMPLE_ROWS, invalid_sql
from yeanay.ingest.ledger import Ledger
from yeanay.ingest.plan import Mode
from yeanay.ingest.reading import Reading
from yeanay.ingest.schemas import union
from yeanay.ingest.sorting import LeftOut
from yeanay.ingest.view import View, row_expressions, working
from yeanay_udfs.data.records import RowCount

_FEW_REJECTS = 100
_MOST_REMOVED = 1 / 20
_SPARK_ERRORS = (PySparkException, Py4JError)


def require_same_log(before: Ledger, after: Ledger, warehouse: str) -> None:
    if not before.location or before.location == after.location or before.reading == after.reading:
        return
    digests = {seen.content.digest for seen in before.files.values()}
    if digests.isdisjoint(seen.content.digest for seen in after.files.values()):
        raise Refused(
            f"{warehouse} holds the events of {before.location}, and {after.location} is read differently and "
            "shares none of them, so give it a warehouse of its own"
        )


def require_every_row(expected: Mapping[str, RowCount], accepted: Mapping[str, int], left_out: LeftOut) -> None:
    """Spark must have given a row for each record that was counted without it."""
    for uri, count in expected.items():
        rows = accepted[uri] + left_out.by_source[uri]
        if not count.fewest <= rows <= count.most:
            raise YeanayError(
                f"{uri} holds {count.fewest:,} records, but Spark read {rows:,} rows from it, so nothing was ingested: "
                "look for a stray quote in it, and check input.options."
            )


def require_usable_rows(left_out: LeftOut) -> None:
    """Say why no row was accepted."""
    if not left_out.rejected:
        raise YeanayError("input.where leaves no rows." if left_out.filtered else "The input has no rows.")
    reason = left_out.reasons.most_common(1)[0][0]
    example = left_out.rejects.where(F.col("reason") == reason).take(1)[0]["record"]
    raise YeanayError(f"No row of the input can be used: {reason}, as in {' '.join(example.split())[:200]}")


def too_many_rejects(left_out: LeftOut, accepted: int, config: Config) -> str | None:
    share = left_out.rejected / max(left_out.rejected + accepted, 1)
    if left_out.rejected <= _FEW_REJECTS or share <= config.gate.max_rejected:
        return None
    return f"{share:.0%} of the new rows were rejected, most for '{left_out.reasons.most_common(1)[0][0]}'"


def describe_removal(change: Change) -> str:
    """How many events a change removes, and where most of them came from."""
    assert change.removed is not None
    sources = change.removed.groupBy(SOURCE).count().orderBy(F.desc("count"), SOURCE).take(4)
    named = ", ".join(f"{count:,} from {source}" for source, count in sources[:3])
    return f"{change.removed_count:,} stored events ({named}{', and more' if len(sources) > 3 else ''})"


def require_small_removal(change: Change, stored_rows: int, mode: Mode, config: Config) -> None:
    if change.removed_count - change.half_line_count <= _MOST_REMOVED * stored_rows:
        return
    way_out = "set input.history to keep"
    if config.input.history == "mirror":
        way_out = "restore them to the input, or unset input.history"
    elif mode is Mode.RELOAD:
        way_out = "run without --reload"
    raise Refused(
        f"Ingest would remove {describe_removal(change)}, which the input no longer holds as they were. That is more "
        f"than a twentieth of all {stored_rows:,}, so nothing was changed. To keep them, {way_out}"
    )


def _failing_sql(reading: Reading, config: Config) -> YeanayError | None:
    """Some SQL, such as a bad regular expression, fails only when it runs. Try each on the first rows."""
    view = View(union([frame.rows for frame in reading.frames]).limit(SAMPLE_ROWS), config.input.missing_words)
    key, text = "", ""
    try:
        view.rows.count()
        for name, text in config.input.derive.items():
            key = f"input.derive.{name}"
            view = view.derive(name, text, with_numbers=True)
            view.rows.select(column(working(key))).collect()
        for key, expression in row_expressions(config).items():
            text = expression.text
            view.evaluate({key: expression}).rows.select(column(working(key))).collect()
    except _SPARK_ERRORS as error:
        return invalid_sql(key, text, error) if key else None
    return None


@contextmanager
def naming_the_cause(reading: Reading, config: Config) -> Iterator[None]:
    """Turn a failure of Spark's on tonight's rows into a sentence that names the file or the key."""
    try:
        yield
    except _SPARK_ERRORS as error:
        for copy in sorted(reading.copies, key=len, reverse=True):
            if "/".join(copy.split("/")[-3:]) in str(error):
                raise YeanayError(
                    f"Cannot read {reading.copies[copy]}: it is damaged, or holds a type that Spark cannot read, or "
                    "input.options do not suit it. Export it again, or move it away."
                ) from error
        if reading.frames and (failure := _failing_sql(reading, config)):
            raise failure from error
        if reading.copies and config.input.options:
            raise YeanayError(f"Spark cannot read the input with these input.options: {first_line(error)}.") from error
        raise
