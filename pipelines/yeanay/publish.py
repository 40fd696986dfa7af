"""The one function that replaces the tables that other systems read."""

from collections.abc import Mapping

from pyspark.sql import DataFrame

from yeanay.errors import YeanayError
from yeanay.night import Night
from yeanay.times import format_time


def require_not_in_the_past(night: Night) -> None:
    published = night.warehouse.read_state("published")
    if published and night.record.as_of < published["as_of"]:
        raise YeanayError(
            f"The published tables are as of {format_time(published['as_of'])}, so a run as of "
            f"{format_time(night.record.as_of)} needs tables of its own: add --set destination=NAME."
        )


def publish(night: Night, tables: Mapping[str, DataFrame]) -> None:
    record = night.record
    if record.lists and record.lists["non_finite_scores"]:
        raise YeanayError("Nothing was published: the lists hold scores that are not finite.")
    for name, rows in tables.items():
        night.warehouse.replace(name, rows)
    night.save_record()
    night.warehouse.write_state("published", {"run_id": record.run_id, "as_of": record.as_of})
