"""A night's ingest: plan what the input adds and removes, check that plan, and only then apply it."""

from dataclasses import dataclass, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common import terminal
from yeanay.common.columns import BATCH, INGESTED_AT, MALFORMED, own_columns
from yeanay.common.errors import Refused
from yeanay.common.redaction import redact_text
from yeanay.config.schema import Config
from yeanay.ingest import apply, checks, sorting
from yeanay.ingest.compare import Change, Comparison
from yeanay.ingest.counts import IngestCounts
from yeanay.ingest.ledger import Ledger
from yeanay.ingest.plan import Mode, Overlap, choose_mode
from yeanay.ingest.reading import Frame, Reading
from yeanay.ingest.schemas import common_schema, conformed, schema_for_table, union
from yeanay.ingest.sources import open_source
from yeanay.ingest.state import settle_ledger
from yeanay.spark.executors import Executors
from yeanay.store.erasure import Erased
from yeanay.store.warehouse import Warehouse


@dataclass(frozen=True)
class Staged:
    """Tonight's rows, parsed once. The accepted ones have the schema that `events` will have."""

    accepted: DataFrame
    accepted_rows: dict[str, int]  # by source
    left_out: sorting.LeftOut

    @property
    def accepted_count(self) -> int:
        return sum(self.accepted_rows.values())


def ingest(
    warehouse: Warehouse, executors: Executors, config: Config, reload: bool = False, force: bool = False
) -> IngestCounts:
    """Bring `events` up to date with the input. If this is refused or fails, `events` is as it was."""
    before = settle_ledger(warehouse, force)
    tonight = _with_settings(before, config)
    mode = choose_mode(before, tonight, reload)
    reading = open_source(executors, config.input, "input", tonight, mode, config.input.history)
    if before.batch and not force:
        checks.require_same_log(before, reading.plan.ledger, warehouse.root)
    if reading.plan.is_empty:
        apply.end_batch(warehouse, _next_ledger(reading, has_rejects=False))
        return IngestCounts(input_version=reading.version)
    try:
        with checks.naming_the_cause(reading, config):
            return _ingest_batch(warehouse, executors, config, before, reading, mode, force)
    except BaseException:
        if not before.batch and "events" in warehouse.written:
            warehouse.delete("events", f"{BATCH} > 0")
        raise


def _ingest_batch(
    warehouse: Warehouse,
    executors: Executors,
    config: Config,
    before: Ledger,
    reading: Reading,
    mode: Mode,
    force: bool,
) -> IngestCounts:
    batch = before.batch + 1
    stored = warehouse.read("events") if before.batch else None
    stored_rows = 0 if stored is None else before.rows or stored.count()
    reading = _with_patchy_columns(reading, stored)
    apply.begin_batch(warehouse, before)
    staged = _stage(warehouse, executors, config, reading, stored, batch)

    checks.require_every_row(reading.row_counts, staged.accepted_rows, staged.left_out)
    if not staged.accepted_count and (stored is None or (mode is not Mode.NEW and staged.left_out.rejected > 1)):
        checks.require_usable_rows(staged.left_out)
    if not force and (problem := checks.too_many_rejects(staged.left_out, staged.accepted_count, config)):
        apply.write_rejects(warehouse, staged.left_out.rejects, batch)  # To be looked at, until the next run.
        raise Refused(f"{problem}, so none was ingested (see {warehouse.location('rejects')})")
    change = _compare(executors, config, reading, staged, stored)
    if not force:
        checks.require_small_removal(change, stored_rows, mode, config)

    reread_origins = reading.plan.reread_origins if before.has_rejects else ()
    if staged.left_out.rejected or reread_origins or stored is None:
        may_repeat = change.added_count < staged.accepted_count or Overlap.CERTAIN in reading.plan.add.values()
        apply.write_rejects(warehouse, staged.left_out.rejects, batch, reread_origins, may_repeat)
    after = _next_ledger(reading, has_rejects=staged.left_out.rejected > 0)
    if stored is None:
        apply.commit_first_batch(warehouse, after, change, staged.accepted_count)
    else:
        apply.commit_later_batch(warehouse, before, after, change, stored_rows)
    _say_what_changed(reading, change)
    return _counts(staged, change, reading.version)


def _with_settings(ledger: Ledger, config: Config) -> Ledger:
    source = config.input
    settings = {
        "location": redact_text(source.table or source.path or ""),
        "reading": config.digest({"input": set(type(source).model_fields) - {"path", "table", "history"}}),
        "labelling": config.digest({"labels": True}),
        "history": source.history,
    }
    return ledger.model_copy(update=settings)


def _next_ledger(reading: Reading, has_rejects: bool) -> Ledger:
    ledger = reading.plan.ledger
    return ledger.model_copy(update={"has_rejects": ledger.has_rejects or has_rejects, "is_rebuilt": False})


def _with_patchy_columns(reading: Reading, stored: DataFrame | None) -> Reading:
    """Note in the plan's ledger the columns that some of tonight's files or the stored events lack."""

    def names(rows: DataFrame) -> set[str]:
        return {name.lower() for name in own_columns(rows)}

    earlier = [] if stored is None else [names(stored)]
    every_column = set().union(*earlier, *(names(frame.rows) for frame in reading.frames))
    complete = every_column.intersection(
        *earlier, *(names(frame.rows) for frame in reading.frames if not frame.is_json)
    )
    patchy = sorted({*reading.plan.ledger.patchy_columns, *(every_column - complete)})
    ledger = reading.plan.ledger.model_copy(update={"patchy_columns": patchy})
    return replace(reading, plan=replace(reading.plan, ledger=ledger))


def _stage(
    warehouse: Warehouse, executors: Executors, config: Config, reading: Reading, stored: DataFrame | None, batch: int
) -> Staged:
    frames = reading.frames
    all_rows = [frame.rows for frame in frames]
    if stored is None:
        schema = common_schema(all_rows)
    else:
        as_read = stored.drop(BATCH, INGESTED_AT).withColumn(MALFORMED, F.lit(None).cast("string"))
        schema = schema_for_table(as_read, all_rows)
        frames = frames or [Frame("", as_read.limit(0))]
    log = sorting.interpret_frames(frames, schema, config, Erased.read(warehouse))
    accepted = apply.in_batch(sorting.accepted_rows(log), batch)
    if stored is None:
        warehouse.replace("events", accepted)
        accepted = warehouse.read("events")
    else:
        accepted = executors.scratch.stash(accepted)
    accepted_rows = sorting.count_by_source(accepted, list(reading.plan.add))
    # Where every line was accepted, the input need not be parsed again to find the others.
    if reading.row_counts and all(accepted_rows[uri] == count.most for uri, count in reading.row_counts.items()):
        return Staged(accepted, accepted_rows, sorting.nothing_left_out(log))
    return Staged(
        accepted, accepted_rows, sorting.count_left_out(executors.scratch.stash(sorting.unaccepted_rows(log)))
    )


def _compare(
    executors: Executors, config: Config, reading: Reading, staged: Staged, stored: DataFrame | None
) -> Change:
    schema = staged.accepted.schema
    half_lines = [frame.rows.where(F.col(MALFORMED).isNull()) for frame in reading.half_lines]
    return Comparison(
        executors=executors,
        config=config,
        plan=reading.plan,
        staged=staged.accepted,
        staged_rows=staged.accepted_rows,
        stored=None if stored is None else conformed(stored, schema),
        half_lines=union(half_lines, schema) if half_lines else None,
    ).change()


def _say_what_changed(reading: Reading, change: Change) -> None:
    if change.removed_count > change.half_line_count:
        terminal.say(f"  Removed {checks.describe_removal(change)}, which the input no longer holds as they were.")
    elif reading.copies and Overlap.LIKELY in reading.plan.add.values():
        terminal.say(
            "  Part of the input was rewritten, and its earlier rows are kept. After a correction, use --reload."
        )


def _counts(staged: Staged, change: Change, input_version: int | None) -> IngestCounts:
    left_out = staged.left_out
    return IngestCounts(
        read=staged.accepted_count + left_out.filtered + left_out.rejected,
        accepted=change.added_count,
        filtered=left_out.filtered,
        rejected=left_out.rejected,
        duplicates=staged.accepted_count - change.added_count,
        removed=change.removed_count,
        reasons=dict(left_out.reasons.most_common()),
        input_version=input_version,
    )
