"""The report's charts, as SVG in data URIs. Each is as wide as a phone, and leaves its legend to the page."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.dates import DateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from yeanay.common.estimates import Estimate
from yeanay.evaluation.comparison import Comparison
from yeanay.report.record import RunRecord, Training

_MOST_DATES = 4


def _chart(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3.4, 2.7), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    return figure, axes


def data_uri(figure: Figure) -> str:
    image = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "yeanay"}):
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def legend_of(figure: Figure) -> dict[str, str]:
    """The colour of each named line."""
    lines = (line for line in figure.axes[0].lines if not str(line.get_label()).startswith("_"))
    return {str(line.get_label()): to_hex(line.get_color()) for line in lines}


def with_legend(figure: Figure) -> Figure:
    """For showing a chart by itself."""
    figure.set_size_inches(8, 4)
    figure.legend(frameon=False, loc="outside right upper")
    return figure


def trade_chart(comparison: Comparison) -> Figure:
    """Plot hits against dislikes: a line for each model as its caution grows, and a ring on the winner."""
    figure, axes = _chart("dislikes in 1,000 slots", "hits in 1,000 slots")
    for name, curve in comparison.curves.items():
        dislikes = [1000 * point.fdr for point in curve]
        hits = [1000 * point.precision for point in curve]
        (line,) = axes.plot(dislikes, hits, marker=".", markersize=3, linewidth=1.1, label=name)
        axes.plot(dislikes[:1], hits[:1], marker="s", markersize=5, color=line.get_color())
        for point, x, y in zip(curve, dislikes, hits, strict=True):
            if (name, point.caution) == comparison.winner:
                axes.plot(x, y, "o", markersize=12, fillstyle="none", color="black", zorder=5)
    axes.margins(0.08)
    return figure


def _plot_nights(axes: Axes, label: str, colour: str, nights: Mapping[int, Estimate]) -> list[float]:
    """Returns the days that it drew."""
    days = [float(date2num(datetime.fromtimestamp(as_of / 10**6, UTC))) for as_of in sorted(nights)]
    if days:
        values, lows, highs = ([1000 * nights[as_of][part] for as_of in sorted(nights)] for part in range(3))
        axes.plot(days, values, marker="o", markersize=3.5, color=colour, label=label)
        axes.vlines(days, lows, highs, color=colour, alpha=0.35)
    return days


def history_chart(records: Sequence[RunRecord], metric: str, title: str) -> Figure | None:
    """Plot a figure by night: as held out beforehand, and as the published lists then got it. None for one night."""
    held_out = {}
    for record in records:
        if record.comparison and (estimate := record.comparison.figure(record.comparison.winner.name, metric)):
            held_out[record.as_of] = estimate
    outcomes = (record.changes.outcome for record in records if record.changes and record.changes.outcome)
    followed = {outcome.as_of: getattr(outcome, metric) for outcome in outcomes}
    if len(held_out) < 2 and not followed:
        return None
    figure, axes = _chart("night", title)
    days = _plot_nights(axes, "on held-out events, before publishing", "#8a93a3", held_out)
    days += _plot_nights(axes, "the published lists, on the events that followed", "#1f62c4", followed)
    first, last = min(days), max(days)
    # Nights that are too close together for their labels share one.
    ticks = [first]
    for day in sorted(days):
        if day - ticks[-1] > (last - first) / _MOST_DATES:
            ticks.append(day)
    axes.set_xticks(ticks)
    axes.xaxis.set_major_formatter(DateFormatter("%d %b" if last - first > 0.9 * (len(ticks) - 1) else "%H:%M"))
    axes.margins(x=0.1)
    axes.set_ylim(bottom=0)
    return figure


def training_charts(trainings: Mapping[str, Training]) -> Iterator[tuple[str, Figure]]:
    """Plot each loss on axes of its own, since losses do not compare. A fixed blend has one for each member."""
    curves: dict[str, list[float]] = {}
    for name, training in trainings.items():
        for figures in training.curve:
            for key, value in figures.items():
                if key.endswith("loss"):
                    curves.setdefault(f"{name} {key.removesuffix('loss')}".strip(" _"), []).append(value)
    for title, losses in curves.items():
        figure, axes = _chart("epoch", "training loss")
        axes.plot(range(1, len(losses) + 1), losses)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        yield title, figure
