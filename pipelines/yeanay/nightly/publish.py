"""The one gated function that replaces the tables which other systems read."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.errors import Refused, YeanayError
from yeanay.common.times import format_time
from yeanay.nightly import gate
from yeanay.nightly.night import Night
from yeanay_udfs.runtime import storage


def require_not_in_the_past(night: Night) -> None:
    history = night.warehouse.history()
    if history and night.record.as_of < history[-1]["as_of"] and not night.config.destination:
        raise YeanayError(
            f"The published tables are as of {format_time(history[-1]['as_of'])}, so a run as of "
            f"{format_time(night.record.as_of)} needs tables of its own: add --set destination=NAME."
        )


def pass_gate(night: Night, problems: Iterable[str]) -> None:
    if found := "; ".join(problems):
        night.run.tag("gate", f"{'overridden' if night.force else 'refused'}: {found}")
        if not night.force:
            raise Refused(f"Nothing was published, because {found}")


def _staged(night: Night, table: str = "") -> str:
    return f"{night.warehouse.root}/staged/{table}"


def finish_publishing(night: Night) -> None:
    """Replace each table from its staged copy, in one commit. Every run calls this first, to roll a crash forward."""
    warehouse = night.warehouse
    if intent := warehouse.read_state("publishing"):
        for table in intent["tables"]:
            warehouse.replace(
                table, warehouse.spark.read.parquet(storage.hadoop_path(_staged(night, table))), exact=True
            )
        if intent["history"]:
            warehouse.write_state(intent["history_name"], intent["history"])
        warehouse.write_state("publishing", None)
    storage.remove_folder(_staged(night))


def publish(night: Night, tables: Mapping[str, DataFrame], model_run: str | None = None) -> None:
    """`model_run` is the run whose stored model made the lists, where that is not this one."""
    record, warehouse = night.record, night.warehouse
    require_not_in_the_past(night)
    if problems := "; ".join(gate.list_problems(record)):
        raise YeanayError(f"Nothing was published, because {problems}.")
    history: list[dict[str, Any]] = []
    if "recommendations" in tables:
        if not model_run:
            pass_gate(
                night,
                [
                    *gate.log_problems(night.config, record, night.published),
                    *gate.model_problems(night.config, record, night.published),
                ],
            )
        entry = {"run_id": model_run or record.run_id, "as_of": record.as_of, "batch": record.batch, "at": time.time()}
        history = [*warehouse.history(), entry]
    for table, rows in tables.items():
        staged = storage.hadoop_path(_staged(night, warehouse.table_name(table)))
        rows.withColumn("run_id", F.lit(model_run or record.run_id)).write.mode("overwrite").parquet(staged)
    names = [warehouse.table_name(table) for table in tables]
    warehouse.write_state(
        "publishing", {"tables": names, "history": history, "history_name": warehouse.own_state("published")}
    )
    finish_publishing(night)
