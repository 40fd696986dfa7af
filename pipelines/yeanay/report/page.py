"""Fills in the report's template. Jinja escapes every value, so ids, titles and rules stay text."""

from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from yeanay.common.times import format_time
from yeanay.config.schema import Config
from yeanay.report import charts, finding, tables
from yeanay.report.news import news
from yeanay.report.record import RunRecord
from yeanay.report.samples import Sample


def render(config: Config, record: RunRecord, earlier: Sequence[RunRecord], samples: list[Sample]) -> str:
    """Make the page of a run that the gate has judged. `earlier` are the published runs, and the last is in use."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"count": "{:,}".format, "time": format_time}
    template = environment.from_string(files("yeanay.report").joinpath("page.html").read_text(encoding="utf-8"))
    assert record.log and record.verdict
    before = earlier[-1] if earlier else None
    has_dislikes = record.log.labels["negative"] > 0
    titles = {"precision": "hits in 1,000 slots"} | ({"fdr": "dislikes in 1,000 slots"} if has_dislikes else {})
    history = [
        chart for metric in titles if (chart := charts.history_chart([*earlier, record], metric, titles[metric]))
    ]
    return template.render(
        config=config,
        record=record,
        before=before,
        news=list(news(record, before)),
        has_dislikes=has_dislikes,
        history=history,
        samples=samples,
        charts=charts,
        finding=finding,
        tables=tables,
    )
