"""Stores a run's metrics in the table `metrics` and in MLflow."""

from collections import defaultdict
from collections.abc import Mapping

from yeanay.evaluation.experiment import Results, metric_rows
from yeanay.nightly.context import Context
from yeanay.report.record import Training
from yeanay.store.tracking import Run

_SCHEMA = "run_id string, model string, split string, metric string, value double, low double, high double"


def _mlflow_name(split: str, metric: str) -> str:
    return metric if split == "test" else f"{split}_{metric}"


def _metrics_by_model(results: Results) -> dict[str, dict[str, float]]:
    """Gather what each model's child run shows. Its metrics at its best caution start with `cautious_`."""
    by_model: dict[str, dict[str, float]] = defaultdict(dict)
    for name, split, metric, value, _, _ in metric_rows(results.comparison, results.prediction):
        option = results.comparison.results[name].option
        own = by_model[option.model]
        if option.caution:
            own["caution"] = option.caution
            own[f"cautious_{_mlflow_name(split, metric)}"] = value
        else:
            own[_mlflow_name(split, metric)] = value
    return by_model


def _winning_metrics(results: Results) -> dict[str, float]:
    """Gather what the parent run shows: the winner's ranking metrics, and the best predictor's errors."""
    winner = results.comparison.winner
    sources = [results.comparison.results[winner.name].metrics, results.comparison.against_twin(winner.name)]
    if results.prediction:
        sources.append(results.prediction.metrics[results.prediction.winner])
    metrics = {"caution": winner.caution}
    for by_split in sources:
        for split, estimates in by_split.items():
            metrics |= {_mlflow_name(split, metric): estimate.value for metric, estimate in estimates.items()}
    return metrics


def store_metrics(context: Context, results: Results, trainings: Mapping[str, Training]) -> None:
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
        by_model = _metrics_by_model(results)
        for name, training in trainings.items():
            child = Run(run.tracker, training.mlflow_run)
            child.log_metrics(by_model[name])
            child.tag("winner", str(name == winner.model).lower())
        for split, counts in results.comparison.counts.items():
            run.log_metrics(counts, f"{split}_")
        run.log_metrics(_winning_metrics(results))
        run.tag("model", winner.name)
