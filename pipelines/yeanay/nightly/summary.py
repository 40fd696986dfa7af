"""The lines that end a run in the terminal."""

import math
import shlex
from collections.abc import Iterator, Mapping

from yeanay.common.settings import format_microseconds
from yeanay.common.terminal import table
from yeanay.evaluation.comparison import Comparison
from yeanay.ingest.counts import IngestCounts
from yeanay.nightly.context import Context
from yeanay.nightly.records import read_standing, report_path
from yeanay.report.finding import finding
from yeanay.report.news import in_a_thousand, news
from yeanay.report.record import LogSummary, RunRecord, Training
from yeanay.report.tables import ERRORS
from yeanay.scoring.prediction import PredictionResults

_COLUMNS = {"precision": "precision", "recall": "recall", "ndcg": "nDCG", "fdr": "FDR", "coverage": "coverage"}


def _listed(counts: Mapping[str, int], separator: str = ", ") -> str:
    return separator.join(f"{count:,} {name}" for name, count in counts.items())


def _starred(name: str, winner: str) -> str:
    return f"{'*' if name == winner else ' '} {name}"


def _ingest_lines(counts: IngestCounts) -> Iterator[str]:
    yield f"Rows    {counts.read:,} read = {_listed(counts.outcomes, ' + ')} (in this run, not the whole log)"
    for reason, count in counts.reasons.items():
        yield f"        {count:,} rejected: {reason}"


def _log_lines(log: LogSummary) -> Iterator[str]:
    horizon = f"; the horizon is {format_microseconds(log.horizon)}" if log.horizon else ""
    yield f"Pairs   {_listed(log.labels)}; {log.users:,} users, {log.items:,} items{horizon}"
    if log.rule_counts[-1]:
        kinds = f": {_listed(log.unmatched)}" if log.unmatched else ""
        yield f"        {log.rule_counts[-1]:,} events match no rule and are unknown{kinds}"
    if log.left_out:
        yield f"        {log.left_out:,} stored events are outside the window or no longer pass the config"
    if log.held_back:
        yield f"        {log.held_back:,} events are after the as-of time and were held back"


def _metric_cell(comparison: Comparison, name: str, metric: str) -> str:
    figure = comparison.figure(name, metric)
    if figure is None:
        return "-"
    margin = f" ±{(figure.high - figure.low) / 2:.4f}" if metric == "ndcg" else ""
    return f"{figure.value:.4f}{margin}"


def _model_table(comparison: Comparison, trainings: Mapping[str, Training]) -> str:
    header = ["  model", "caution", *(f"{title}@{comparison.k}" for title in _COLUMNS.values()), "training"]
    rows = []
    for name, result in comparison.results.items():
        model, caution = result.option
        cells = [_metric_cell(comparison, name, metric) for metric in _COLUMNS]
        seconds = "" if caution else f"{trainings[model].seconds:.1f} s"
        rows.append([_starred(name, comparison.winner.name), f"{caution:g}", *cells, seconds])
    return table(header, rows)


def _twin_lines(comparison: Comparison) -> Iterator[str]:
    for name, result in comparison.results.items():
        if (
            result.twin
            and not result.option.caution
            and not math.isnan((differences := result.differences[result.twin])["precision"].value)
        ):
            hits, dislikes = (in_a_thousand(differences[metric], "+") for metric in ("precision", "fdr"))
            yield f"Twin    {name} against {result.twin}, in 1,000 slots: {hits} hits, {dislikes} dislikes"


def _model_lines(comparison: Comparison, trainings: Mapping[str, Training]) -> Iterator[str]:
    if comparison.split:
        counts = comparison.counts[comparison.split]
        yield (
            f"Models  on the {comparison.split} split: {counts['users']:,} users with {counts['positives']:,} "
            f"positives; {counts['negatives']:,} negatives could count"
        )
        yield (
            f"        {counts['cold_users']:,} cold users, {counts['unseen_item_pairs']:,} pairs with unseen items, "
            f"{counts['unreachable_pairs']:,} pairs dropped as excluded"
        )
        yield f"\n{_model_table(comparison, trainings)}\n"
        yield from _twin_lines(comparison)
    model, caution = comparison.winner
    with_caution = f" with caution {caution:g}" if caution else ""
    yield f"Winner  {model}{with_caution}: {comparison.reason}."


def _prediction_table(prediction: PredictionResults, split: str) -> str:
    shown = {metric: title for metric, title in ERRORS.items() if metric in prediction.metrics["baseline"][split]}
    rows = []
    for name, by_split in prediction.metrics.items():
        cells = [f"{by_split[split][metric].value:.4f}" for metric in shown]
        rows.append([_starred(name, prediction.winner), *cells])
    return table(["  prediction", *shown.values()], rows)


def _release_lines(record: RunRecord) -> Iterator[str]:
    notes = [note for training in record.trainings.values() for note in training.notes]
    if record.not_served:
        notes.append(f"The champion is registered without a pyfunc to serve: {record.not_served}.")
    for note in dict.fromkeys(notes):
        yield f"Note    {note}"
    if lists := record.lists:
        yield (
            f"Lists   {lists['rows']:,} rows for {lists['users']:,} users; {lists['fallback_users']:,} got the "
            f"fallback list, {lists['short_lists']:,} a short one"
        )
    if record.next_like_rates:
        *_, rate = record.next_like_rates.values()
        yield f"Similar {rate.value:.1%} of held-out users next liked one of the items similar to their last like"
    if record.verdict and record.verdict.problems:
        yield f"Gate    overridden by --force: {'; '.join(record.verdict.problems)}"


def _output_table(context: Context, record: RunRecord) -> str:
    warehouse = context.warehouse
    outputs = dict(warehouse.written)
    if record.lists or (record.trainings and not record.trained_by):
        outputs["models"] = warehouse.run_folder(record.run_id)
    if record.lists:
        outputs["report"] = report_path(warehouse, record.run_id)
    uri = context.run.tracker.uri
    outputs["MLflow"] = f"mlflow ui --backend-store-uri {shlex.quote(uri)}" if uri.startswith("sqlite:") else uri
    return table(["Outputs", f"run {record.run_id}"], list(outputs.items()), left=2)


def summary(context: Context, record: RunRecord) -> str:
    """Say what the run found and where its outputs are."""
    comparison = record.comparison
    lines = [""]
    if comparison:
        lines += [*finding(comparison, context.config), ""]
    if record.changes:
        before = [own for own in read_standing(context.warehouse) if own.run_id != record.run_id]
        lines += [*news(record, before[-1] if before else None), ""]
    if record.ingest:
        lines += _ingest_lines(record.ingest)
    if record.log:
        lines += _log_lines(record.log)
    if comparison:
        lines += _model_lines(comparison, record.trainings)
    if comparison and comparison.split and record.prediction:
        lines += ["", _prediction_table(record.prediction, comparison.split), ""]
    lines += _release_lines(record)
    lines += ["", _output_table(context, record)]
    return "\n".join(lines)
