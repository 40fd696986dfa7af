"""Adds what is new in the input to `events`, exactly once, and the rows that cannot be used to `rejects`."""

from collections import Counter

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from yeanay.common import terminal
from yeanay.common.columns import BATCH, INGESTED_AT, MALFORMED, ORIGIN, SOURCE, column, own_columns
from yeanay.common.errors import Refused, YeanayError
from yeanay.common.redaction import redact_text
from yeanay.config.schema import Config
from yeanay.ingest.counts import IngestCounts
from yeanay.ingest.duplicates import IS_DUPLICATE, mark_duplicates
from yeanay.ingest.labels import IS_KEPT, PROBLEM, RAW, interpret, is_rejected, is_usable, require_columns
from yeanay.ingest.ledger import Ledger
from yeanay.ingest.sources import NewRows, Reload, read_new
from yeanay.spark.executors import Executors
from yeanay.store.erasure import Erased
from yeanay.store.warehouse import LOG_TABLES, Warehouse, require_known_format

_FEW_REJECTS = 100


def read_ledger(warehouse: Warehouse) -> Ledger:
    """The ledger, with the tables made to agree with it after a run that was cut short."""
    stored = warehouse.read_state("ingest")
    if stored is None or not warehouse.owns("events"):
        return Ledger()
    require_known_format(stored, "The ingest ledger")
    return _settle(warehouse, Ledger.model_validate(stored))


def _settle(warehouse: Warehouse, ledger: Ledger) -> Ledger:
    conditions = [ledger.later_batches] if ledger.is_writing else []
    conditions += [f"{ORIGIN} IN ({', '.join(map(repr, ledger.superseded))})"] if ledger.superseded else []
    if not conditions:
        return ledger
    for table in filter(warehouse.owns, LOG_TABLES):
        warehouse.delete(table, " OR ".join(conditions))
    settled = ledger.model_copy(update={"is_writing": False, "superseded": []})
    warehouse.write_state("ingest", settled.model_dump())
    return settled


def interpret_new(new: NewRows, config: Config) -> DataFrame:
    require_columns(new.frames, config)
    return interpret(new.union(), config)


def _record(log: DataFrame) -> Column:
    raw = F.col(RAW)
    as_json = F.to_json(F.struct(*(raw[name].alias(name) for name in own_columns(log.select(f"{RAW}.*")))))
    return F.coalesce(raw[MALFORMED], as_json)


def rejects(log: DataFrame) -> DataFrame:
    raw = F.col(RAW)
    return log.where(is_rejected()).select(
        raw[SOURCE].alias("file"),
        F.col(PROBLEM).alias("reason"),
        _record(log).alias("record"),
        F.when(raw[MALFORMED].isNull(), F.col("user_id").cast("string")).alias("user_id"),
        raw[ORIGIN].alias(ORIGIN),
    )


def count_rows(log: DataFrame) -> IngestCounts:
    is_duplicate = F.col(IS_DUPLICATE) if IS_DUPLICATE in log.columns else F.lit(False)
    outcomes, reasons = Counter[str](), Counter[str]()
    for is_kept, problem, duplicate, count in (
        log.groupBy(IS_KEPT, PROBLEM, is_duplicate.alias("duplicate")).count().collect()
    ):
        outcome = "filtered" if not is_kept else "rejected" if problem else "duplicates" if duplicate else "accepted"
        outcomes[outcome] += count
        reasons.update({problem: count} if outcome == "rejected" else {})
    return IngestCounts(read=outcomes.total(), **outcomes, reasons=dict(reasons.most_common()))


def require_usable_rows(log: DataFrame, counts: IngestCounts) -> None:
    if counts.accepted or counts.duplicates:
        return
    if not counts.rejected:
        raise YeanayError("input.where leaves no rows." if counts.read else "The input has no rows.")
    reason = next(iter(counts.reasons))
    example = rejects(log).where(F.col("reason") == reason).take(1)[0]["record"]
    raise YeanayError(f"No row of the input can be used: {reason}, as in {' '.join(example.split())[:200]}")


def _matching_types(rows: DataFrame, stored: DataFrame) -> DataFrame:
    """Tonight's Parquet may follow last night's CSV, and text can hold either."""
    kinds = {name.lower(): kind for name, kind in stored.dtypes}
    casts = {}
    for name, kind in rows.dtypes:
        before = kinds.get(name.lower(), kind)
        if before == "string" or (before == "bigint" and kind.endswith("int")):
            casts[name] = column(name).cast(before)
        elif before != kind and not (before.startswith("struct") and kind.startswith("struct")):
            raise YeanayError(
                f"The column {name} is now {kind}, but earlier events have it as {before}: export it as before."
            )
    return rows.withColumns(casts)


def _reload_for_new_settings(ledger: Ledger, config: Config) -> Reload:
    """Rows that the old settings filtered or rejected were not stored, so the input is read again."""
    reading = config.digest({"input": set(type(config.input).model_fields) - {"path", "table"}})
    labelling = config.digest({"labels": True})
    has_changed = ledger.reading != reading or (ledger.has_rejects and ledger.labelling != labelling)
    ledger.reading, ledger.labelling = reading, labelling
    return "unchanged" if ledger.batch and has_changed else None


def _is_another_log(before: Ledger, now: Ledger) -> bool:
    if before.location == now.location or before.reading == now.reading:
        return False
    return {seen.content.digest for seen in before.files.values()}.isdisjoint(
        seen.content.digest for seen in now.files.values()
    )


def _still_counting(rows: DataFrame, ledger: Ledger) -> DataFrame:
    return rows.where((F.col(BATCH) <= ledger.batch) & ~F.col(ORIGIN).isin(ledger.superseded))


def _prepare(warehouse: Warehouse, config: Config, new: NewRows, ledger: Ledger) -> DataFrame:
    log, erased = interpret_new(new, config), Erased.read(warehouse)
    if erased.digests:
        is_erased = erased.in_row(F.when(F.col(RAW)[MALFORMED].isNull(), F.col("user_id")), _record(log))
        log = log.withColumn(IS_KEPT, F.col(IS_KEPT) & ~is_erased)
    stored = None
    if ledger.batch and (new.may_repeat or config.input.columns.event_id):
        stored = interpret(_still_counting(warehouse.read("events"), ledger), config)
    return mark_duplicates(log, stored, new.may_repeat)


def _left_out(log: DataFrame) -> DataFrame:
    """The rows that are not accepted. Only a rejected one keeps its content."""
    content = (F.when(is_rejected(), F.col(name)).alias(name) for name in (RAW, "user_id"))
    return log.where(~is_usable() | F.col(IS_DUPLICATE)).select(IS_KEPT, PROBLEM, IS_DUPLICATE, *content)


def _write_batch(
    warehouse: Warehouse, executors: Executors, config: Config, new: NewRows, ledger: Ledger, force: bool
) -> IngestCounts:
    """Write the batch after the ledger's. The accepted rows go first, so that a clean log is parsed only once."""
    log, is_first, number = _prepare(warehouse, config, new, ledger), not ledger.batch, ledger.batch + 1
    batch = {BATCH: F.lit(number), INGESTED_AT: F.current_timestamp()}
    accepted = log.where(is_usable() & ~F.col(IS_DUPLICATE)).select(f"{RAW}.*").drop(MALFORMED)
    accepted = accepted if is_first else _matching_types(accepted, warehouse.read("events"))
    warehouse.append("events", accepted.withColumns(batch), restart=is_first)
    written = warehouse.read("events").where(F.col(BATCH) == number).count()
    is_clean = written == new.most_rows
    left_out = _left_out(log).limit(0) if is_clean else executors.stash(_left_out(log))
    counts = IngestCounts() if is_clean else count_rows(left_out)
    counts = counts.model_copy(update={"read": counts.read + written, "accepted": written})
    if is_first or (ledger.superseded and counts.rejected > 1):
        require_usable_rows(left_out, counts)

    rejected = rejects(left_out)
    if counts.rejected and new.may_repeat:
        rejected = rejected.join(_still_counting(warehouse.read("rejects"), ledger), ["reason", "record"], "left_anti")
    if counts.rejected or is_first:
        warehouse.append("rejects", rejected.withColumns(batch), restart=is_first)
    share = counts.rejected / max(counts.read - counts.filtered, 1)
    if counts.rejected > _FEW_REJECTS and share > config.gate.max_rejected and not force:
        raise Refused(
            f"{share:.0%} of the new rows were rejected, most for '{next(iter(counts.reasons))}', so none was "
            f"ingested (see {warehouse.location('rejects')})"
        )
    return counts


def ingest(
    warehouse: Warehouse, executors: Executors, config: Config, reload: bool = False, force: bool = False
) -> IngestCounts:
    before = read_ledger(warehouse)
    ledger = before.model_copy(deep=True)
    for_settings = _reload_for_new_settings(ledger, config)
    stored = warehouse.read("events") if before.batch else None
    known = [stored.schema[name] for name in own_columns(stored)] if stored else []
    new = read_new(executors, config.input, ledger=ledger, reload="all" if reload else for_settings, known=known)
    ledger.location = redact_text(config.input.table or config.input.path or "")
    if before.batch and not force and _is_another_log(before, ledger):
        raise Refused(
            f"{warehouse.root} holds the events of {before.location}, and {ledger.location} is read differently and "
            "shares none of them, so give it a warehouse of its own"
        )
    if not new.frames:
        warehouse.write_state("ingest", ledger.model_dump())
        _settle(warehouse, ledger)
        return IngestCounts(input_version=new.version)
    warehouse.write_state("ingest", before.model_copy(update={"is_writing": True}).model_dump())
    try:
        counts = _write_batch(warehouse, executors, config, new, ledger, force)
    except YeanayError:
        if "events" in warehouse.written:  # The rejects stay until the next run, to be looked at.
            warehouse.delete("events", before.later_batches)
        raise
    if new.may_repeat and not reload and not config.input.table:
        terminal.say(
            "  Part of the input was rewritten, and its earlier rows are kept. After a correction, use --reload."
        )
    ledger.batch += 1
    ledger.has_rejects |= bool(counts.rejected)
    warehouse.write_state("ingest", ledger.model_dump())
    _settle(warehouse, ledger)
    return counts.model_copy(update={"input_version": new.version})
