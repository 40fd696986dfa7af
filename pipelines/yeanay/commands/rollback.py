"""`yeanay rollback`: publishes an earlier model's lists, made afresh under today's dislikes, erasures and rules."""

from pyspark.sql import SparkSession

from yeanay.common import terminal
from yeanay.common.errors import YeanayError
from yeanay.common.times import format_time
from yeanay.config.schema import Config
from yeanay.nightly import outputs, stages
from yeanay.nightly.job import recover
from yeanay.nightly.night import AsOf, Night, open_night, read_record
from yeanay.nightly.publish import publish
from yeanay.report.record import RunRecord
from yeanay.scoring import ranking
from yeanay.scoring.stored_models import load_model
from yeanay_udfs.runtime import storage


def _target(night: Night, wanted: str | None) -> RunRecord:
    """By default, the run that was first published before the one that is now."""
    published = [entry["run_id"] for entry in night.warehouse.history()]
    runs = list(dict.fromkeys(published))
    earlier = runs[: runs.index(published[-1])] if runs else []
    candidates = [run_id for run_id in runs if run_id.startswith(wanted)] if wanted else earlier
    stored = [record for run_id in candidates if (record := read_record(night.warehouse, run_id))]
    if stored and not (wanted and len(stored) > 1):
        return stored[-1]
    kept = [
        f"{run_id} (as of {format_time(record.as_of)})"
        for run_id in runs
        if (record := read_record(night.warehouse, run_id))
    ]
    problem = f"--to {wanted} is not one stored run" if wanted else "There is no earlier model to roll back to"
    raise YeanayError(f"{problem}; the published runs that are stored are: {', '.join(kept[-10:]) or 'none'}.")


def rollback(config: Config, spark: SparkSession | None = None, *, to: str | None = None, as_of: AsOf = None) -> str:
    """Returns the id of the run that is published again."""
    with open_night(config, spark, as_of, "rollback") as night:
        recover(night)
        target = _target(night, to)
        assert target.comparison is not None
        try:
            stages.ingest(night)
        except YeanayError as error:  # A broken input is a common reason to roll back.
            terminal.say(f"  Going on with the events already stored: {error}")
        folder, winner = night.warehouse.run_folder(target.run_id), target.comparison.winner
        with night.step("Rank", "rank"):
            model, feedback = load_model(f"{folder}/model", night.dataset)
            risk = load_model(f"{folder}/risk", night.dataset)[0] if winner.caution else None
            lists = ranking.recommend(feedback, model, config.recommend, risk, winner.caution)
            night.record.lists = lists.counts()
        with night.step("Publish", "publish"):
            tables = {"recommendations": lists.to_frame()}
            if storage.exists(f"{folder}/similar_items"):
                tables["similar_items"] = outputs.stored_similar_items(night, folder)
            publish(night, tables, model_run=target.run_id)
        if not config.destination:
            night.run.tracker.crown(target.run_id)
        night.run.tag("model_run", target.run_id)
    terminal.show(f"Published {winner.name} of run {target.run_id}, as of {format_time(target.as_of)}, again.")
    return target.run_id
