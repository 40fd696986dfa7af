"""Stores a run's metrics in the table `metrics` and in MLflow."""

from collections.abc import Mapping

from yeanay.common.times import format_time
from yeanay.evaluation.comparison import Comparison
from yeanay.evaluation.experiment import Results, metric_rows
from yeanay.nightly import stages
from yeanay.nightly.context import Context
from yeanay.report.finding import described
from yeanay.report.record import Changes, RunRecord, Training
from yeanay.store.tracking import Run, VersionNotes

_SCHEMA = "run_id string, model string, split string, metric string, value double, low double, high double"
# MLflow shows two decimals, at which most FDRs are 0.00.
_PER_THOUSAND = {"precision": "hits_per_1000", "fdr": "dislikes_per_1000"}


def _mlflow_name(split: str, metric: str) -> str:
    return metric if split == "test" else f"{split}_{metric}"


def _metrics_of(results: Results, name: str) -> dict[str, float]:
    """Of one model at one caution."""
    comparison = results.comparison
    k = comparison.k
    rows = metric_rows(comparison, results.prediction)
    metrics = {_mlflow_name(split, metric): value for model, split, metric, value, _, _ in rows if model == name}
    result = comparison.results[name]
    for split, estimates in result.metrics.items():
        for metric, title in _PER_THOUSAND.items():
            if estimate := estimates.get(f"{metric}_at_{k}"):
                metrics[_mlflow_name(split, title)] = 1000 * estimate.value
    if comparison.split and (differences := result.differences.get("trending")):
        metrics[_mlflow_name(comparison.split, f"ndcg_at_{k}_minus_trending")] = differences["ndcg"].value
    return metrics


def _log_children(
    context: Context, results: Results, trainings: Mapping[str, Training], partitions: int | None
) -> None:
    """A model's run has its metrics at caution 0. At its best caution it gets a run of its own."""
    for name, result in results.comparison.results.items():
        model, caution = result.option
        run = Run(context.run.tracker, trainings[model].mlflow_run)
        if caution:
            with stages.child_run(context, name, model, context.config.models[model], partitions, caution) as child:
                run = child.run
        run.log_metrics(_metrics_of(results, name))
        run.tag("winner", str(name == results.comparison.winner.name).lower())


def store_metrics(context: Context, results: Results, record: RunRecord) -> None:
    run = context.run
    winner = results.comparison.winner
    with context.step("Store the metrics", "store_metrics"):
        rows = [(run.id, *row) for row in metric_rows(results.comparison, results.prediction)]
        if similar := context.config.similar:
            metric = f"next_like_rate_at_{similar.k}"
            rates = results.next_like_rates
            rows += [(run.id, "similar_items", split, metric, *rate) for split, rate in rates.items()]
            run.log_metrics({_mlflow_name(split, f"similar_{metric}"): rate.value for split, rate in rates.items()})
        context.warehouse.write_run_rows("metrics", rows, _SCHEMA, run.id)
        _log_children(context, results, record.trainings, record.partitions)
        for split, counts in results.comparison.counts.items():
            run.log_metrics(counts, f"{split}_")
        errors = results.prediction.metrics[results.prediction.winner] if results.prediction else {}
        of_predictor = {_mlflow_name(split, name): own.value for split in errors for name, own in errors[split].items()}
        run.log_metrics(_metrics_of(results, winner.name) | of_predictor | {"caution": winner.caution})
        run.log_params({"model": winner.model, "caution": f"{winner.caution:g}"})
        run.tag("model", winner.name)


def log_changes(run: Run, changes: Changes | None) -> None:
    if changes and changes.turnover is not None:
        run.log_metrics({"turnover": changes.turnover})
    if changes and changes.outcome:
        figures = {title: 1000 * getattr(changes.outcome, metric).value for metric, title in _PER_THOUSAND.items()}
        run.log_metrics(figures, "last_lists_")


def _main_figures(comparison: Comparison) -> dict[str, str]:
    figures = {}
    if ndcg := comparison.figure(comparison.winner.name, "ndcg"):
        figures[f"ndcg_at_{comparison.k}"] = f"{ndcg.value:.4f}"
    for metric, title in _PER_THOUSAND.items():
        if figure := comparison.figure(comparison.winner.name, metric):
            figures[title] = f"{1000 * figure.value:.1f}"
    return figures


def describe_version(record: RunRecord) -> VersionNotes:
    comparison, log = record.comparison, record.log
    assert comparison and log
    winner = comparison.winner
    tags = {"model": winner.model, "caution": f"{winner.caution:g}", "as_of": format_time(record.as_of)}
    description = f"{described(winner)}, fitted on {log.users:,} users and {log.items:,} items"
    if log.span:
        tags |= {"data_from": format_time(log.span[0]), "data_to": format_time(log.span[1])}
        description += f", from {tags['data_from']} to {tags['data_to']}"
    if figures := _main_figures(comparison):
        description += f". On the {comparison.split} split: {', '.join(map(' '.join, figures.items()))}"
    return VersionNotes(f"{description}.", tags | figures)
