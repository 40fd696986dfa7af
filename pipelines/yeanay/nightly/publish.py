"""Replaces the tables that other systems read.

No transaction spans tables, so a publication counts from the commit of its first and largest table. The others are
staged before that, and written after it. Every run begins by finishing a publication that counts.
"""

import time
import uuid
from collections.abc import Mapping

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError
from yeanay.common.settings import Record
from yeanay.common.times import format_time
from yeanay.nightly.context import Context
from yeanay.nightly.records import report_path
from yeanay.spark.scratch import read_rows, write_rows
from yeanay.store.releases import RELEASES, Release, read_releases, standing_runs
from yeanay.store.tracking import Run
from yeanay.store.warehouse import Warehouse, read_text, write_text
from yeanay_udfs.runtime import storage

_PENDING = "publishing"
_REPORT = "report.html"


class Publication(Record):
    """What has yet to be carried out."""

    tables: list[str]  # the exact names of the staged ones
    first: str | None = None  # the table whose commit makes it count, which bears the mark
    mark: str = ""
    history_name: str  # the state that lists the destination's releases
    history: list[Release] = []  # that list with the new release; empty if the tables are no release
    report_of: str | None = None  # the run whose report is staged


def require_not_in_the_past(context: Context, as_of: int) -> None:
    releases = read_releases(context.warehouse)
    if releases and as_of < releases[-1].as_of and not context.config.destination:
        raise YeanayError(
            f"The published tables are as of {format_time(releases[-1].as_of)}, so a run as of "
            f"{format_time(as_of)} needs tables of its own: add --set destination=NAME."
        )


def write_report(context: Context, run_id: str, page: str) -> None:
    context.warehouse.require_lock()
    write_text(report_path(context.warehouse, run_id), page)
    Run(context.run.tracker, run_id).log_text(page, _REPORT)


def _staged(warehouse: Warehouse, name: str = "") -> str:
    return f"{warehouse.root}/staged/{name}"


def _carry_out(context: Context, publication: Publication) -> None:
    """Replace each table in one commit, and add the release to the list. Doing it twice does no harm."""
    warehouse = context.warehouse
    for table in publication.tables:
        rows = read_rows(warehouse.spark, _staged(warehouse, table))
        warehouse.replace(table, rows, exact=True)
    if publication.history:
        warehouse.write_state(publication.history_name, [release.model_dump() for release in publication.history])
    if publication.history and publication.history_name == RELEASES:
        before, after = (set(standing_runs(own)) for own in (publication.history[:-1], publication.history))
        earlier_runs = {release.run_id for release in publication.history[:-1]}
        for run_id in (before ^ after) & earlier_runs:
            context.run.tracker.mark_rolled_back(run_id, run_id not in after)
    if publication.report_of:
        write_report(context, publication.report_of, read_text(_staged(warehouse, _REPORT)))


def _settle(context: Context) -> None:
    """Once nothing is pending, drop what was staged and point `champion` at the model of the last release."""
    storage.remove_folder(_staged(context.warehouse))
    if releases := read_releases(context.warehouse, RELEASES):  # A destination has no champion.
        context.run.tracker.set_champion(releases[-1].run_id)


def finish_publishing(context: Context) -> None:
    """Carry out any committed publication, and point `champion` at the model of the last release."""
    warehouse = context.warehouse
    if pending := warehouse.read_state(_PENDING):
        publication = Publication.model_validate(pending)
        if publication.first is None or warehouse.has_commit(publication.first, publication.mark):
            _carry_out(context, publication)
        warehouse.write_state(_PENDING, None)
    _settle(context)


def new_release(context: Context, model_run: str, as_of: int, batch: int) -> Release:
    """Describe lists that this run made with the model which `model_run` stored."""
    return Release(run_id=model_run, published_by=context.run.id, as_of=as_of, batch=batch, at=time.time())


def publish(
    context: Context,
    tables: Mapping[str, DataFrame],
    model_run: str,
    release: Release | None = None,
    report: str | None = None,
) -> None:
    """Replace the tables together, with `model_run` as their `run_id`. New lists come with their release."""
    warehouse = context.warehouse
    stamped = {
        warehouse.table_name(table): rows.withColumn("run_id", F.lit(model_run)) for table, rows in tables.items()
    }
    first, *others = stamped
    mark = uuid.uuid4().hex
    publication = Publication(tables=others, first=first, mark=mark, history_name=warehouse.own_state(RELEASES))
    with context.step("Publish", "publish"):
        for name in others:
            write_rows(stamped[name], _staged(warehouse, name))
        if release:
            publication.history = [*read_releases(warehouse), release]
        if report:
            write_text(_staged(warehouse, _REPORT), report)
            publication.report_of = context.run.id
        warehouse.write_state(_PENDING, publication.model_dump())
        warehouse.replace(first, stamped[first], exact=True, mark=mark)
        _carry_out(context, publication)
        warehouse.write_state(_PENDING, None)
        _settle(context)
