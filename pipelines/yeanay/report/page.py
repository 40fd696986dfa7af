"""Fills in the report's template. Jinja escapes every value, so ids, titles and rules stay text."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from yeanay.common.estimates import Estimate
from yeanay.common.times import format_time
from yeanay.config.schema import Config
from yeanay.report.charts import data_uri, trade_chart, training_chart
from yeanay.report.finding import finding, is_clear
from yeanay.report.record import RunRecord
from yeanay.report.samples import Sample
from yeanay_udfs.metrics.at_k import BANDS


def _band_name(start: int) -> str:
    if not start:
        return "none (cold)"
    later_starts = [bound for bound in BANDS if bound > start]
    return f"{start} to {later_starts[0] - 1}" if later_starts else f"{start} or more"


def _direction(difference: Estimate, metric: str) -> str:
    if not is_clear(difference):
        return "even"
    is_better = difference.value < 0 if metric == "fdr" else difference.value > 0
    return "better" if is_better else "worse"


def render(config: Config, record: RunRecord, samples: list[Sample]) -> str:
    """Make the page of a run that the gate has judged. One that was refused before training has no models to show."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"count": "{:,}".format, "time": format_time, "band": _band_name, "direction": _direction}
    template = environment.from_string(files("yeanay.report").joinpath("page.html").read_text(encoding="utf-8"))
    comparison = record.comparison
    losses = training_chart(record.trainings)
    return template.render(
        config=config,
        record=record,
        comparison=comparison,
        finding=finding(comparison, config) if comparison else None,
        twins={name: result.twin for name, result in comparison.results.items()} if comparison else {},
        trade_chart=data_uri(trade_chart(comparison)) if comparison and comparison.curves else None,
        training_chart=data_uri(losses) if losses else None,
        samples=samples,
    )
