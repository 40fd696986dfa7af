"""The report's charts, as SVG in data URIs. An image runs no script, whatever its labels say."""

import base64
import io
import math
from collections.abc import Mapping

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from yeanay.evaluation.comparison import Comparison
from yeanay.report.record import Training

_CHARTS_IN_A_ROW = 3


def _tidy(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def data_uri(figure: Figure) -> str:
    image = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "yeanay"}):
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def trade_chart(comparison: Comparison) -> Figure:
    """Plot hits against dislikes: a line for each model as its caution grows, and a ring on the winner."""
    figure = Figure(figsize=(9, 4.6))
    figure.subplots_adjust(left=0.08, bottom=0.12, right=0.76, top=0.96)
    axes = figure.subplots()
    for name, curve in comparison.curves.items():
        dislikes = [100 * point.fdr for point in curve]
        hits = [100 * point.precision for point in curve]
        (line,) = axes.plot(dislikes, hits, marker=".", linewidth=1.3, label=name)
        axes.plot(dislikes[:1], hits[:1], marker="s", color=line.get_color())
        for point, x, y in zip(curve, dislikes, hits, strict=True):
            if (name, point.caution) == comparison.winner:
                label = f"chosen: caution {point.caution:g}"
                axes.plot(x, y, "o", markersize=15, fillstyle="none", color="black", label=label, zorder=5)
    _tidy(axes, "known dislikes in 100 recommendations (fewer is better)", "hits in 100 recommendations")
    axes.set_xlim(left=0)
    axes.margins(y=0.1)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1.01, 1), labelspacing=0.9)
    return figure


def _loss_curves(trainings: Mapping[str, Training]) -> dict[str, list[float]]:
    """Gather the losses by epoch. A blend has one curve for each member."""
    curves: dict[str, list[float]] = {}
    for name, training in trainings.items():
        for figures in training.curve:
            for key, value in figures.items():
                if key.endswith("loss"):
                    title = f"{name} {key.removesuffix('loss')}".strip(" _")
                    curves.setdefault(title, []).append(value)
    return curves


def training_chart(trainings: Mapping[str, Training]) -> Figure | None:
    """Plot each model's loss on axes of its own, since losses do not compare. None if no model has one."""
    curves = _loss_curves(trainings)
    if not curves:
        return None
    rows = math.ceil(len(curves) / _CHARTS_IN_A_ROW)
    figure = Figure(figsize=(9, 2.5 * rows))
    figure.subplots_adjust(left=0.08, bottom=0.2 / rows, right=0.98, top=1 - 0.12 / rows, wspace=0.38, hspace=0.55)
    for number, (title, losses) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(rows, _CHARTS_IN_A_ROW, number)
        axes.plot(range(1, len(losses) + 1), losses)
        axes.set_title(title, fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        _tidy(axes, "epoch", "training loss")
    return figure
