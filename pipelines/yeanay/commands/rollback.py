"""`yeanay rollback`: publishes an earlier model's lists, made afresh under today's dislikes, erasures and rules."""

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from yeanay.common import terminal
from yeanay.common.errors import YeanayError
from yeanay.common.times import format_time, to_microseconds
from yeanay.config.schema import Config
from yeanay.nightly import gate, stages
from yeanay.nightly.context import AsOf, Context, open_context, require_warehouse
from yeanay.nightly.job import recover
from yeanay.nightly.publish import new_release, publish, require_not_in_the_past
from yeanay.nightly.records import is_sealed, read_record
from yeanay.nightly.release import list_tables, stored_tables
from yeanay.report.record import RunRecord, Verdict
from yeanay.scoring.stored_models import load_ranking
from yeanay.store.lock import LockLost
from yeanay.store.releases import read_releases, standing_runs
from yeanay.store.warehouse import Warehouse

_RUNS_SHOWN = 10


def _find_target(warehouse: Warehouse, wanted: str | None) -> RunRecord:
    """Find the published run whose id starts with `wanted`, or else the standing run before the one in use."""
    releases = read_releases(warehouse)
    published = dict.fromkeys(release.run_id for release in releases)
    stored = [run_id for run_id in published if is_sealed(warehouse, run_id)]
    if wanted:
        matches = [run_id for run_id in stored if run_id.startswith(wanted)]
    else:
        matches = [run_id for run_id in standing_runs(releases)[:-1] if run_id in stored][-1:]
    if len(matches) == 1 and (target := read_record(warehouse, matches[0])):
        return target

    problem = f"--to {wanted} is not one stored run" if wanted else "There is no earlier model to roll back to"
    records = filter(None, (read_record(warehouse, run_id) for run_id in stored[-_RUNS_SHOWN:]))
    choices = ", ".join(f"{record.run_id} (as of {format_time(record.as_of)})" for record in records)
    if destination := warehouse.prefix.rstrip("_"):
        problem += f" in the destination '{destination}'"
    advice = f"These published runs are stored, and --to takes one: {choices}" if choices else "Run `yeanay run` first"
    raise YeanayError(f"{problem}. {advice}.")


def _try_to_ingest(context: Context) -> None:
    try:
        stages.ingest(context)
    except LockLost:
        raise
    except YeanayError as error:  # A broken input is a common reason to roll back.
        terminal.say(f"  Going on with the events already stored: {error}")


def rollback(config: Config, spark: SparkSession | None = None, *, to: str | None = None, as_of: AsOf = None) -> str:
    """Publish a new release that points at an earlier run's model, and return that run's id."""
    moment = to_microseconds(as_of)
    require_warehouse(config)
    with open_context(config, spark, "rollback", moment) as context:
        recover(context)
        require_not_in_the_past(context, moment)
        target = _find_target(context.warehouse, to)
        assert target.comparison is not None
        winner = target.comparison.winner
        context.run.tag("model_run", target.run_id)
        _try_to_ingest(context)
        with context.step("Rank", "rank"):
            snapshot = stages.read_snapshot(context, moment)
            ranking = load_ranking(context.warehouse.run_folder(target.run_id), snapshot.dataset, winner.caution)
            lists = ranking.lists()
        if defects := list(gate.list_defects(lists.counts())):
            raise gate.refusal(Verdict(outcome="broken", problems=defects))
        tables = list_tables(context, lists) | stored_tables(context, target.run_id)
        if context.warehouse.owns(context.warehouse.table_name("rankings")):
            tables["rankings"] = ranking.order(context.warehouse.read("rankings"), F.col("user_id"), F.col("item_id"))
        publish(context, tables, target.run_id, new_release(context, target.run_id, moment, snapshot.batch))
    terminal.show(f"Published {winner.name} of run {target.run_id}, as of {format_time(target.as_of)}, again.")
    return target.run_id
