"""Fills in the report's template. Jinja escapes every value, so ids, titles and rules stay text."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from yeanay.common.estimates import Estimate
from yeanay.common.times import format_time
from yeanay.config.schema import Config
from yeanay.evaluation.comparison import Comparison, likes_only_twin
from yeanay.report.charts import data_uri, trade_chart, training_chart
from yeanay.report.finding import finding
from yeanay.report.record import RunRecord
from yeanay.report.samples import Sample
from yeanay_udfs.metrics.at_k import BANDS


def _band_name(start: int) -> str:
    following = [bound for bound in BANDS if bound > start]
    return "none (cold)" if not start else f"{start} to {following[0] - 1}" if following else f"{start} or more"


def _verdict(difference: Estimate, metric: str) -> str:
    if not (difference.low > 0 or difference.high < 0):
        return "even"
    return "better" if (difference.value > 0) != (metric == "fdr") else "worse"


def render(config: Config, record: RunRecord, comparison: Comparison, samples: list[Sample]) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"count": "{:,}".format, "time": format_time, "band": _band_name, "verdict": _verdict}
    training = training_chart(record.trainings)
    return environment.from_string(files("yeanay.report").joinpath("page.html").read_text(encoding="utf-8")).render(
        config=config,
        record=record,
        comparison=comparison,
        finding=finding(comparison, config),
        twins={name: likes_only_twin(each.option.model, config.models) for name, each in comparison.results.items()},
        trade_chart=data_uri(trade_chart(comparison)) if comparison.curves else None,
        training_chart=training and data_uri(training),
        samples=samples,
    )
