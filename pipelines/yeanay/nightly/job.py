"""The nightly job, and its single stages."""

from pyspark.sql import SparkSession

from yeanay.common import terminal
from yeanay.common.errors import YeanayError, suggest
from yeanay.config.loading import ConfigSource, load_config
from yeanay.nightly import outputs, stages
from yeanay.nightly.forget import finish_forgetting
from yeanay.nightly.night import AsOf, Night, open_night
from yeanay.nightly.publish import finish_publishing
from yeanay.nightly.summary import summary
from yeanay.report.record import RunRecord

_STAGES = {
    "ingest": stages.ingest,
    "label": stages.label,
    "train": stages.train,
    "evaluate": stages.evaluate,
    "recommend": outputs.recommend,
    "similar": outputs.similar,
    "predict": outputs.predict,
}
_AFTER_TRAINING = ("evaluate", "recommend")


def recover(night: Night) -> None:
    """Finish what a killed run began."""
    finish_publishing(night)
    finish_forgetting(night)


def run(
    config: ConfigSource,
    spark: SparkSession | None = None,
    *,
    as_of: AsOf = None,
    stage: str | None = None,
    reload: bool = False,
    force: bool = False,
) -> RunRecord:
    """Go from the raw log to published recommendations, or run one stage from what the earlier ones stored.

    `reload` reads the input again in place of what it gave before; `force` overrides the gate. Uses the given
    session, or else the active one, or else starts one. It never stops a session.
    """
    if stage and stage not in _STAGES:
        raise YeanayError(f"'{stage}' is not a stage; {suggest(stage, _STAGES)}")
    with open_night(load_config(config), spark, as_of, stage or "run", stage in _AFTER_TRAINING, force) as night:
        recover(night)
        if stage is None:
            stages.ingest(night, reload)
            stages.label(night, gated=True)
            stages.train(night)
            stages.evaluate(night)
            outputs.recommend(night)
        elif stage == "ingest":
            stages.ingest(night, reload)
        else:
            _STAGES[stage](night)
    terminal.show(summary(night))
    return night.record
