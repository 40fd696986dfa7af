"""The report's charts, as SVG in data URIs. An image runs no script, whatever its labels say."""

import base64
import io
from collections.abc import Mapping

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from yeanay.evaluation.comparison import Comparison
from yeanay.report.record import Training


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
    """Hits against dislikes: a line for each model as its caution grows, and a ring on what was published."""
    figure = Figure(figsize=(9, 4.6))
    figure.subplots_adjust(0.08, 0.12, 0.76, 0.96)
    axes, winner = figure.subplots(), comparison.winner
    for name, curve in comparison.curves.items():
        dislikes, hits = [100 * point.fdr for point in curve], [100 * point.precision for point in curve]
        (line,) = axes.plot(dislikes, hits, marker=".", linewidth=1.3, label=name)
        axes.plot(dislikes[:1], hits[:1], marker="s", color=line.get_color())
        for point, position in zip(curve, zip(dislikes, hits, strict=True), strict=True):
            if (name, point.caution) == winner:
                label = f"chosen: caution {point.caution:g}"
                axes.plot(*position, "o", markersize=15, fillstyle="none", color="black", label=label, zorder=5)
    _tidy(axes, "known dislikes in 100 recommendations (fewer is better)", "hits in 100 recommendations")
    axes.set_xlim(left=0)
    axes.margins(y=0.1)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1.01, 1), labelspacing=0.9)
    return figure


def training_chart(trainings: Mapping[str, Training]) -> Figure | None:
    """Each model has a loss of its own, so each gets its own axes."""
    curves: dict[str, list[float]] = {}
    for name, training in trainings.items():
        for point in training.curve:
            for key in filter(lambda key: key.endswith("loss"), point):
                curves.setdefault(f"{name} {key.removesuffix('loss')}".strip(" _"), []).append(point[key])
    if not curves:
        return None
    rows = -(-len(curves) // 3)
    figure = Figure(figsize=(9, 2.5 * rows))
    figure.subplots_adjust(0.08, 0.2 / rows, 0.98, 1 - 0.12 / rows, wspace=0.38, hspace=0.55)
    for number, (name, losses) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(rows, 3, number)
        axes.plot(range(1, len(losses) + 1), losses)
        axes.set_title(name, fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        _tidy(axes, "epoch", "training loss")
    return figure
