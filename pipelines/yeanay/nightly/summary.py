"""The lines that end a run in the terminal."""

import shlex

from yeanay.common.terminal import table
from yeanay.evaluation.comparison import Comparison
from yeanay.ingest.counts import IngestCounts
from yeanay.nightly.night import Night
from yeanay.report.finding import finding
from yeanay.report.record import LogSummary, RunRecord
from yeanay.scoring.prediction import PredictionResults

_COLUMNS = {"precision": "precision", "recall": "recall", "ndcg": "nDCG", "fdr": "FDR", "coverage": "coverage"}
_ERRORS = {"rmse": "RMSE", "mae": "MAE", "log_loss": "log loss", "prediction_auc": "AUC"}


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def ingest_lines(counts: IngestCounts) -> list[str]:
    parts = counts.outcomes
    lines = [f"Rows    {counts.read:,} read = {' + '.join(f'{count:,} {name}' for name, count in parts.items())}"]
    return lines + [f"        {count:,} rejected: {reason}" for reason, count in counts.reasons.items()]


def log_lines(log: LogSummary) -> list[str]:
    lines = [f"Pairs   {_listed(log.labels)}; {log.users:,} users, {log.items:,} items"]
    if log.rule_counts[-1]:
        kinds = f": {_listed(log.unmatched)}" if log.unmatched else ""
        lines.append(f"        {log.rule_counts[-1]:,} events match no rule and are unknown{kinds}")
    if log.left_out:
        lines.append(f"        {log.left_out:,} stored events are outside the window or no longer pass the config")
    if log.held_back:
        lines.append(f"        {log.held_back:,} events are after the as-of time and were held back")
    return lines


def model_lines(comparison: Comparison, record: RunRecord) -> list[str]:
    winner, rows = comparison.winner, []
    verdict = (
        f"Winner  {winner.model}{f' with caution {winner.caution:g}' if winner.caution else ''}: {comparison.reason}."
    )
    if not comparison.split:
        return [verdict]
    for name, result in comparison.results.items():
        figures = [comparison.figure(name, metric) for metric in _COLUMNS]
        cells = [f"{figure.value:.4f}" if figure else "-" for figure in figures]
        if ndcg := comparison.figure(name, "ndcg"):
            cells[2] += f" ±{(ndcg.high - ndcg.low) / 2:.4f}"
        caution, seconds = result.option.caution, record.trainings[result.option.model].seconds
        rows.append(
            [
                f"{'*' if name == winner.name else ' '} {name}",
                f"{caution:g}",
                *cells,
                "" if caution else f"{seconds:.1f} s",
            ]
        )
    header = ["  model", "caution", *(f"{title}@{comparison.k}" for title in _COLUMNS.values()), "training"]
    counts = comparison.counts[comparison.split]
    basis = (
        f"Models  on the {comparison.split} split: {counts['users']:,} users with {counts['positives']:,} positives; "
        f"{counts['negatives']:,} negatives could count\n        {counts['cold_users']:,} cold users, "
        f"{counts['unseen_item_pairs']:,} pairs with unseen items, "
        f"{counts['unreachable_pairs']:,} pairs dropped as excluded"
    )
    return [basis, "", table(header, rows), "", verdict]


def prediction_lines(prediction: PredictionResults, split: str) -> list[str]:
    shown = {metric: title for metric, title in _ERRORS.items() if metric in prediction.metrics["baseline"][split]}
    rows = [
        [
            f"{'*' if name == prediction.winner else ' '} {name}",
            *(f"{splits[split][metric].value:.4f}" for metric in shown),
        ]
        for name, splits in prediction.metrics.items()
    ]
    return ["", table(["  prediction", *shown.values()], rows), ""]


def summary(night: Night) -> str:
    record, lines, comparison = night.record, [""], night.record.comparison
    lines += [finding(comparison, night.config), ""] if comparison else []
    lines += ingest_lines(record.ingest) if record.ingest else []
    lines += log_lines(record.log) if record.log else []
    lines += model_lines(comparison, record) if comparison else []
    lines += (
        prediction_lines(record.prediction, comparison.split)
        if record.prediction and comparison and comparison.split
        else []
    )
    notes = [note for each in record.trainings.values() for note in each.notes]
    notes += (
        [f"The champion is registered without a pyfunc to serve: {record.not_served}."] if record.not_served else []
    )
    lines += [f"Note    {note}" for note in dict.fromkeys(notes)]
    outputs = night.warehouse.written | ({"models": night.folder} if record.trainings else {})
    outputs |= {"report": night.report_path} if record.lists else {}
    if lists := record.lists:
        lines.append(
            f"Lists   {lists['rows']:,} rows for {lists['users']:,} users; {lists['fallback_users']:,} got the "
            f"popularity list, {lists['short_lists']:,} a short one"
        )
    tracker = night.run.tracker
    is_file = tracker.uri.startswith("sqlite:")
    outputs = outputs | {
        "MLflow": f"mlflow ui --backend-store-uri {shlex.quote(tracker.uri)}" if is_file else tracker.uri
    }
    return "\n".join([*lines, "", table(["Outputs", f"run {record.run_id}"], [*map(list, outputs.items())], left=2)])
