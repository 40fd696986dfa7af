"""`yeanay forget`: erases users from every table, stored model and report, old versions included."""

import re
from collections.abc import Sequence
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from yeanay.common import terminal
from yeanay.common.columns import column
from yeanay.common.errors import YeanayError
from yeanay.common.times import to_microseconds
from yeanay.config.schema import Config
from yeanay.ingest.erased import is_erased, names_erased_user
from yeanay.ingest.labels import RAW, USER_AS_WRITTEN, interpret
from yeanay.ingest.schemas import union
from yeanay.ingest.state import prepare_for_erasure
from yeanay.ingest.view import working
from yeanay.nightly.context import Context, open_context, require_warehouse
from yeanay.nightly.publish import finish_publishing
from yeanay.store.erasure import Erased
from yeanay.store.tracking import Run
from yeanay.store.warehouse import read_text, write_text
from yeanay_udfs.data.erasure import drop_users
from yeanay_udfs.runtime import storage

_SAMPLES = re.compile(r'<section id="samples">.*?</section>', re.DOTALL)
_WITH_USERS = re.compile(r"events|removed_events|rejects|(\w+_)?(feedback|recommendations|predictions|rankings)")
_ERASE = working("erase")


def _marked(context: Context, table: str, erased: Erased) -> DataFrame:
    """The table's rows, with a column that says which to erase."""
    rows = context.warehouse.read(table, exact=True)
    rule = context.config.input.id_rule
    if table == "removed_events":  # The config may use columns that `events` has gained since.
        rows = union([rows, context.warehouse.read("events").limit(0)])
    if table in ("events", "removed_events"):
        log = interpret(rows, context.config, check_times=False)
        return log.select(f"{RAW}.*", is_erased(erased, F.col(USER_AS_WRITTEN), rule).alias(_ERASE))
    if table == "rejects":
        return rows.withColumn(_ERASE, names_erased_user(erased, F.col("user_id"), F.col("record"), rule))
    return rows.withColumn(_ERASE, is_erased(erased, F.col("user_id"), rule))


def _erase_tables(context: Context, erased: Erased) -> dict[str, int]:
    warehouse = context.warehouse
    removed = {}
    for table in filter(_WITH_USERS.fullmatch, warehouse.tables()):
        rows = _marked(context, table, erased)
        removed[table] = rows.where(column(_ERASE)).count()
        if removed[table]:
            # Rewritten, since DELETE would put its condition into Delta's log and may only hide the rows.
            warehouse.replace(table, rows.where(~column(_ERASE)).drop(_ERASE), exact=True)
        warehouse.purge(table)
    return removed


def _erase_files(context: Context, erased: Erased) -> None:
    root = context.warehouse.root
    files = [uri for uri in storage.list_files(f"{root}/models") if uri.split("/")[-2] == "users"]
    id_rule = context.config.input.id_rule
    drop = partial(drop_users, salt=erased.salt, digests=frozenset(erased.digests), id_rule=id_rule)
    context.executors.run_each(drop, files)
    # A report does not record whose histories it shows, so they all go.
    for uri in storage.list_files(f"{root}/reports"):
        page, found = _SAMPLES.subn("", read_text(uri))
        if found:
            run = Run(context.run.tracker, uri.rpartition("/")[2].removesuffix(".html"))
            if not run.replace_text(page, "report.html"):
                raise YeanayError("MLflow's copy of a report could not be replaced: run `yeanay forget` again.")
            write_text(uri, page)


def finish_forgetting(context: Context) -> dict[str, int]:
    """Rows removed by table. Every run calls this first, in case a `forget` was cut short."""
    erased = Erased.read(context.warehouse)
    if not erased.is_unfinished:
        return {}
    with context.step("Erase users", "forget"):
        prepare_for_erasure(context.warehouse)
        removed = _erase_tables(context, erased)
        _erase_files(context, erased)
        erased.is_unfinished = False
        erased.write(context.warehouse)
    return removed


def _id_of(user: object, config: Config) -> str:
    try:
        return config.input.id_rule.make_id(user) or str(user)
    except ValueError as error:
        raise YeanayError(str(error)) from None


def forget(config: Config, users: Sequence[str], spark: SparkSession | None = None) -> dict[str, int]:
    """Erase the users, and keep them out of whatever is read later. Returns the rows removed from each table."""
    require_warehouse(config)
    with open_context(config, spark, "forget", to_microseconds(None)) as context:
        finish_publishing(context)
        erased = Erased.read(context.warehouse)
        erased.add(_id_of(user, config) for user in users)
        erased.write(context.warehouse)
        removed = finish_forgetting(context)
    terminal.show(terminal.table(["table", "rows erased"], [[table, f"{count:,}"] for table, count in removed.items()]))
    if not any(removed.values()):
        terminal.show("No stored row had any of these ids; they will be kept out from now on.")
    return removed
