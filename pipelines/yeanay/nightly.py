"""The nightly job, and its single stages."""

from collections.abc import Callable
from typing import NamedTuple

from pyspark.sql import SparkSession

from yeanay import stages, terminal
from yeanay.config_file import ConfigSource, load_config
from yeanay.night import AsOf, Night, open_night
from yeanay.run_record import RunRecord
from yeanay.summary import summary


class Stage(NamedTuple):
    work: Callable[[Night], None]
    tables: tuple[str, ...]
    resumes: bool = False  # whether, alone, it goes on with the run that trained last


STAGES = {
    "ingest": Stage(stages.ingest, ("events", "rejects")),
    "label": Stage(stages.label, ("feedback",)),
    "train": Stage(stages.train, ()),
    "evaluate": Stage(stages.evaluate, ("metrics",), resumes=True),
    "recommend": Stage(stages.recommend, ("recommendations",), resumes=True),
}


def run(
    config: ConfigSource, spark: SparkSession | None = None, *, as_of: AsOf = None, stage: str | None = None
) -> RunRecord:
    """Go from the raw log to published recommendations, or run one stage from what the earlier ones stored.

    Uses the given session, or else the active one, or else starts one. It never stops a session.
    """
    settings = load_config(config)
    chosen = [STAGES[stage]] if stage else list(STAGES.values())
    with open_night(settings, spark, as_of, stage or "run", resume=chosen[0].resumes) as night:
        for each in chosen:
            each.work(night)
    outputs = {table: night.warehouse.location(table) for each in chosen for table in each.tables}
    outputs |= {"models": night.folder} if night.record.trainings else {}
    outputs |= {"report": night.report_path} if night.record.lists else {}
    terminal.show(summary(night, outputs))
    return night.record
