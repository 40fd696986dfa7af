"""The report's tables, as text. A column that means nothing for the log is left out."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from yeanay.common.estimates import Estimate
from yeanay.config.schema import Config
from yeanay.evaluation.comparison import Comparison
from yeanay.report.finding import claims, has_dislikes, is_clear
from yeanay.report.record import LogSummary
from yeanay.scoring.prediction import PredictionResults
from yeanay_udfs.metrics.at_k import BANDS

ERRORS = {"rmse": "RMSE", "mae": "MAE", "log_loss": "log loss", "prediction_auc": "AUC"}
_TITLES = {"ndcg": "nDCG", "precision": "hits in 1,000 slots", "fdr": "dislikes in 1,000 slots", "recall": "recall"}
_VARIETY = {
    "coverage": "share of the catalogue listed",
    "long_tail": "share outside the top 20% of items",
    "category_diversity": "categories for each item",
    "novelty": "novelty in bits",
}


class Cell(NamedTuple):
    text: str
    interval: str = ""
    style: str = ""  # better or worse


class Row(NamedTuple):
    title: str
    cells: list[Cell]
    is_chosen: bool = False
    detail: str = ""


class Table(NamedTuple):
    header: list[str]
    rows: list[Row]


def _formatted(estimate: Estimate, metric: str, sign: str = "") -> list[str]:
    is_in_thousands = metric in ("precision", "fdr")
    return [f"{1000 * value:{sign}.1f}" if is_in_thousands else f"{value:{sign}.4f}" for value in estimate]


def _figure(estimate: Estimate | None, metric: str = "") -> Cell:
    if estimate is None:
        return Cell("not measured")
    value, low, high = _formatted(estimate, metric)
    return Cell(value, f"{low} to {high}" if estimate.high > estimate.low else "")


def _difference(difference: Estimate, metric: str) -> Cell:
    value, low, high = _formatted(difference, metric, "+")
    if not is_clear(difference):
        return Cell(value, f"{low} to {high}, no clear difference")
    is_better = difference.value < 0 if metric == "fdr" else difference.value > 0
    return Cell(value, f"{low} to {high}", "better" if is_better else "worse")


def _compared(comparison: Comparison) -> dict[str, str]:
    metrics = ("precision", "fdr", "ndcg") if has_dislikes(comparison) else ("precision", "ndcg")
    return {metric: _TITLES[metric] + f"@{comparison.k}" * (metric == "ndcg") for metric in metrics}


def _by_model(comparison: Comparison, header: Iterable[str], cells: Mapping[str, list[Cell]]) -> Table:
    rows = [Row(name, own, name == comparison.winner.name) for name, own in cells.items()]
    return Table(["model", *header], rows)


def claim_table(comparison: Comparison) -> Table:
    metrics = _compared(comparison)
    rows = [
        Row(
            claim.subject,
            [_difference(claim.differences[metric], metric) for metric in metrics],
            detail=f"{claim.model} minus {claim.other}",
        )
        for claim in claims(comparison)
    ]
    return Table(["", *metrics.values()], rows)


def model_table(comparison: Comparison) -> Table:
    metrics = _compared(comparison) | {"recall": f"recall@{comparison.k}"}
    cells = {name: [_figure(comparison.figure(name, own), own) for own in metrics] for name in comparison.results}
    table = _by_model(comparison, metrics.values(), cells)
    cautions = (comparison.results[row.title].option.caution for row in table.rows)
    rows = [row._replace(detail=f"caution {own:g}" * bool(own)) for row, own in zip(table.rows, cautions, strict=True)]
    return table._replace(rows=rows)


def difference_tables(comparison: Comparison) -> Iterator[tuple[str, Table]]:
    metrics = _compared(comparison)
    results = comparison.results
    others = {
        "Against the trending list": dict.fromkeys(results, "trending"),
        "Against popularity": dict.fromkeys(results, "popularity"),
        "Against the likes-only form": {name: result.twin or "" for name, result in results.items()},
    }
    for title, other in others.items():
        found = {name: results[name].differences.get(other[name]) for name in results}
        cells = {name: [_difference(own[metric], metric) for metric in metrics] for name, own in found.items() if own}
        if cells:
            yield title, _by_model(comparison, metrics.values(), cells)


def variety_table(comparison: Comparison) -> Table:
    metrics = {metric: title for metric, title in _VARIETY.items() if comparison.figure("popularity", metric)}
    cells = {name: [_figure(comparison.figure(name, metric)) for metric in metrics] for name in comparison.results}
    return _by_model(comparison, metrics.values(), cells)


def _band_name(start: int) -> str:
    later_starts = [bound for bound in BANDS if bound > start]
    if not start:
        return "no pairs"
    return f"{start} to {later_starts[0] - 1} pairs" if later_starts else f"{start} or more pairs"


def activity_tables(comparison: Comparison) -> Iterator[tuple[str, Table]]:
    for metric, title in _compared(comparison).items():
        if bands := comparison.results["popularity"].by_activity.get(metric):
            header = (f"{_band_name(start)} ({users:,} users)" for start, users, _ in bands)
            cells = {
                name: [_figure(Estimate(mean, mean, mean), metric) for _, _, mean in result.by_activity[metric]]
                for name, result in comparison.results.items()
            }
            yield title, _by_model(comparison, header, cells)


def prediction_table(prediction: PredictionResults, split: str) -> Table:
    metrics = {metric: title for metric, title in ERRORS.items() if metric in prediction.metrics["baseline"][split]}
    rows = [
        Row(name, [_figure(splits[split].get(metric)) for metric in metrics], name == prediction.winner)
        for name, splits in prediction.metrics.items()
    ]
    return Table(["model", *metrics.values()], rows)


def rule_table(config: Config, log: LogSummary) -> Table:
    rows = []
    for rule, count in zip(config.labels, log.rule_counts, strict=False):
        label = "weak " * rule.weak + rule.label
        confidence = "none" if rule.label == "unknown" else str(rule.confidence)
        rows.append(Row(rule.describe(), [Cell(label), Cell(confidence), Cell(f"{count:,}")]))
    if log.rule_counts[-1]:
        cells = [Cell("unknown"), Cell("none"), Cell(f"{log.rule_counts[-1]:,}")]
        rows.append(Row("no rule", cells, detail=", ".join(log.unmatched)))
    return Table(["rule", "label", "confidence", "events"], rows)
