"""Copies the input into `events`, and the rows that cannot be used into `rejects`."""

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from yeanay.config import Config
from yeanay.errors import YeanayError
from yeanay.labels import IS_KEPT, PROBLEM, RAW, SAMPLE_ROWS, interpret, require_columns
from yeanay.run_record import IngestCounts
from yeanay.sources import MALFORMED, SOURCE, column, open_input, union
from yeanay.warehouse import Warehouse

INGESTED_AT = "_ingested_at"


def read_log(warehouse: Warehouse, config: Config) -> tuple[DataFrame, int | None]:
    """The input's rows as `interpret` gives them, and its version."""
    frames, version = open_input(warehouse.spark, config.input)
    require_columns(frames, config)
    return interpret(union(frames), config), version


def _is_accepted() -> Column:
    return F.col(IS_KEPT) & F.col(PROBLEM).isNull()


def _is_rejected() -> Column:
    return F.col(IS_KEPT) & F.col(PROBLEM).isNotNull()


def _own_columns(log: DataFrame) -> list[str]:
    return [name for name in log.select(f"{RAW}.*").columns if name not in (SOURCE, MALFORMED)]


def rejects(log: DataFrame) -> DataFrame:
    raw = F.col(RAW)
    record = F.coalesce(raw[MALFORMED], F.to_json(F.struct(*(raw[name].alias(name) for name in _own_columns(log)))))
    return log.where(_is_rejected()).select(
        raw[SOURCE].alias("file"), F.col(PROBLEM).alias("reason"), record.alias("record")
    )


def require_usable_rows(log: DataFrame) -> None:
    """Stop before `events` is touched when nothing would be left in it."""
    if log.where(_is_accepted()).select(RAW).take(1):
        return
    if examples := rejects(log).take(SAMPLE_ROWS):
        reasons = [row["reason"] for row in examples]
        example = examples[reasons.index(max(reasons, key=reasons.count))]
        raise YeanayError(
            f"No row of the input can be used: {example['reason']}, as in {example['record'][:200].strip()}"
        )
    raise YeanayError("input.where leaves no rows." if log.select(RAW).take(1) else "The input has no rows.")


def ingest(warehouse: Warehouse, config: Config) -> IngestCounts:
    log, version = read_log(warehouse, config)
    require_usable_rows(log)
    seen = Observation()
    counted = log.observe(
        seen,
        F.count(F.lit(1)).alias("read"),
        F.count_if(_is_accepted()).alias("accepted"),
        F.count_if(_is_rejected()).alias("rejected"),
    )
    accepted = counted.where(_is_accepted()).select(f"{RAW}.*")
    kept_columns = map(column, [*_own_columns(log), SOURCE])
    warehouse.replace("events", accepted.select(*kept_columns, F.current_timestamp().alias(INGESTED_AT)))
    counts = seen.get
    # A clean log is read only once.
    warehouse.replace("rejects", rejects(log) if counts["rejected"] else rejects(log).limit(0))
    reasons = warehouse.read("rejects").groupBy("reason").count().collect() if counts["rejected"] else []
    filtered = counts["read"] - counts["accepted"] - counts["rejected"]
    return IngestCounts(**counts, filtered=filtered, reasons=dict(sorted(map(tuple, reasons))), input_version=version)
