"""Sorts tonight's rows into accepted, filtered and rejected, and counts each kind."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from yeanay.common.columns import MALFORMED, ORIGIN, SOURCE, find_column, own_columns
from yeanay.common.errors import YeanayError
from yeanay.config.schema import Config
from yeanay.ingest.erased import names_erased_user
from yeanay.ingest.expressions import words_in
from yeanay.ingest.labels import IS_KEPT, PROBLEM, RAW, USER_AS_WRITTEN, interpret, is_rejected, is_usable
from yeanay.ingest.reading import FILLER, Frame
from yeanay.ingest.schemas import union
from yeanay.ingest.view import inputs_of, role_columns, row_expressions
from yeanay.store.erasure import Erased

_OUTCOME = "outcome"


@dataclass(frozen=True)
class LeftOut:
    """The rows that are not accepted."""

    rejects: DataFrame
    by_source: Counter[str] = field(default_factory=Counter)  # filler too
    filtered: int = 0
    reasons: Counter[str] = field(default_factory=Counter)

    @property
    def rejected(self) -> int:
        return self.reasons.total()


def _require_columns(frames: Sequence[Frame], schema: StructType, config: Config) -> None:
    """Beside other files or the stored events, a missing column would pass for empty values."""
    every_column = {name.lower() for name in schema.names}
    for frame in frames:
        own = {name.lower() for name in own_columns(frame.rows)}
        for role, names in role_columns(config).items():
            needed = inputs_of(names, config) & every_column
            if needed and needed.isdisjoint(own) and not frame.is_json:
                try:
                    find_column(frame.rows, f"input.columns.{role}", min(needed))
                except YeanayError as error:
                    raise YeanayError(f"In {frame.source}, {error}") from None
    if not frames or any(frame.is_json for frame in frames):
        return
    tonight = {name.lower() for frame in frames for name in frame.rows.columns}
    for key, expression in row_expressions(config).items():
        if lacking := inputs_of(words_in([expression.text]), config) & every_column - tonight:
            raise YeanayError(
                f"{key} uses the column {min(lacking)}, which {frames[0].source} lacks: export it, or change {key}."
            )


def _record(log: DataFrame) -> Column:
    raw = F.col(RAW)
    own = (raw[name].alias(name) for name in own_columns(log.select(f"{RAW}.*")))
    return F.coalesce(raw[MALFORMED], F.to_json(F.struct(*own)))


def _readable_user() -> Column:
    return F.when(F.col(RAW)[MALFORMED].isNull(), F.col("user_id").cast("string"))


def interpret_frames(
    frames: Sequence[Frame], schema: StructType, config: Config, erased: Erased | None = None
) -> DataFrame:
    """All the frames' rows, as `interpret` gives them. Those of erased users are filtered."""
    if set(schema.names) == {SOURCE, ORIGIN, MALFORMED}:
        raise YeanayError(f"{frames[0].source} is not JSON lines: it should have one whole object on each line.")
    _require_columns(frames, schema, config)
    log = interpret(union([frame.rows for frame in frames], schema), config)
    if erased and erased.digests:
        user = F.when(_readable_user().isNotNull(), F.col(USER_AS_WRITTEN))
        is_erased = names_erased_user(erased, user, _record(log), config.input.id_rule)
        log = log.withColumn(IS_KEPT, F.col(IS_KEPT) & ~is_erased)
    return log


def accepted_rows(log: DataFrame) -> DataFrame:
    return log.where(is_usable()).select(f"{RAW}.*").drop(MALFORMED)


def unaccepted_rows(log: DataFrame) -> DataFrame:
    """With each row's outcome. Only a rejected one keeps its content."""
    raw = F.col(RAW)
    outcome = F.when(raw[MALFORMED] == FILLER, "filler").when(is_rejected(), "rejected").otherwise("filtered")
    content = {"reason": F.col(PROBLEM), "record": _record(log), "user_id": _readable_user()}
    return log.where(~is_usable()).select(
        outcome.alias(_OUTCOME),
        raw[SOURCE].alias("file"),
        *(F.when(outcome == "rejected", value).alias(name) for name, value in content.items()),
        raw[ORIGIN].alias(ORIGIN),
    )


def _rejects(unaccepted: DataFrame) -> DataFrame:
    return unaccepted.where(F.col(_OUTCOME) == "rejected").drop(_OUTCOME)


def nothing_left_out(log: DataFrame) -> LeftOut:
    return LeftOut(_rejects(unaccepted_rows(log)).limit(0))


def count_left_out(unaccepted: DataFrame) -> LeftOut:
    by_source: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    filtered = 0
    for source, outcome, reason, count in unaccepted.groupBy("file", _OUTCOME, "reason").count().collect():
        by_source[source] += count
        if outcome == "rejected":
            reasons[reason] += count
        elif outcome == "filtered":
            filtered += count
    return LeftOut(_rejects(unaccepted), by_source, filtered, reasons)


def count_by_source(rows: DataFrame, sources: Sequence[str]) -> dict[str, int]:
    if len(sources) == 1:  # Parquet's footers say this much.
        return {sources[0]: rows.count()}
    counted = rows.groupBy(SOURCE).count().collect()
    return dict.fromkeys(sources, 0) | {row[SOURCE]: row["count"] for row in counted}
