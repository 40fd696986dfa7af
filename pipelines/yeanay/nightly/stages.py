"""The stages up to the choice of a winner. Each can run alone, from what the earlier ones stored."""

from collections import defaultdict

from yeanay.evaluation.comparison import Comparison
from yeanay.evaluation.experiment import Experiment, metric_rows
from yeanay.ingest import apply as ingestion
from yeanay.nightly import gate, publish
from yeanay.nightly.night import Night
from yeanay.report.record import LogSummary
from yeanay.scoring.stored_models import load_model, save_model
from yeanay.store.tracking import Run

_METRICS_SCHEMA = "run_id string, model string, split string, metric string, value double, low double, high double"


def ingest(night: Night, reload: bool = False) -> None:
    with night.step("Ingest", "ingest"):
        counts = night.record.ingest = ingestion.ingest(
            night.warehouse, night.executors, night.config, reload, night.force
        )
    night.run.log_metrics({"read": counts.read} | counts.outcomes, "rows_")
    if counts.input_version is not None:
        source = night.config.input
        night.run.log_table("input", source.table or source.path or "", counts.input_version)


def _summarise_log(night: Night) -> None:
    dataset, feedback, before = night.dataset, night.dataset.everything, night.published and night.published.log
    events = dataset.events_by_label(dataset.rule_counts)
    if before and before.span and feedback.span:
        new_events = dataset.events_after(before.span[1])
    else:
        new_events = {label: max(count - (before.events[label] if before else 0), 0) for label, count in events.items()}
    log = night.record.log = LogSummary(
        users=feedback.user_count,
        items=feedback.item_count,
        labels=feedback.label_counts,
        events=events,
        new_events=new_events,
        fresh_at=before.fresh_at if before and not any(new_events.values()) else night.record.as_of,
        rule_counts=dataset.rule_counts.tolist(),
        unmatched=dataset.unmatched_events(),
        held_back=dataset.held_back,
        left_out=dataset.left_out,
        span=feedback.span,
    )
    night.run.log_metrics(log.labels, "pairs_")
    counts = {"events_held_back": log.held_back, "events_unmatched": log.rule_counts[-1]}
    night.run.log_metrics({"users": log.users, "items": log.items} | counts)


def label(night: Night, gated: bool = False) -> None:
    """In a whole night, a log that the gate will refuse stops the run here, before it costs any training."""
    publish.require_not_in_the_past(night)
    with night.step("Label", "label"):
        _summarise_log(night)
        if gated:
            publish.pass_gate(night, gate.log_problems(night.config, night.record, night.published))
        night.warehouse.replace("feedback", night.dataset.everything.to_frame())


def split(night: Night) -> None:
    with night.step("Split", "split"):
        if night.record.log is None:
            _summarise_log(night)
        for model in night.config.models.values():
            model.refuse_if_too_large(night.dataset.everything)
        night.dataset.holdouts  # noqa: B018  Built here, so that it is timed here.


def train(night: Night) -> None:
    config = night.config
    split(night)
    for name, model in config.models.items():
        with night.run.tracker.start(name, night.run, {"model": name}).active() as child:
            training, settings = night.dataset_for(name).training, model.model_dump(mode="json")
            child.log_params(settings | {"partitions": training.partitions, "seed": config.seed})
            night.fitted[name], night.record.trainings[name] = night.fit(
                model, training, f"Train {name}", "train", child
            )
            child.log_curve(night.record.trainings[name].curve)
            save_model(f"{night.folder}/candidates/{name}", night.fitted[name], training, settings)
    night.save_record()


def _log_metrics(night: Night, comparison: Comparison) -> None:
    """Test metrics have their plain names. The parent run has those of what is published."""
    prediction, winner = night.record.prediction, comparison.winner
    by_model: dict[str, dict[str, float]] = defaultdict(dict)
    published = {"caution": winner.caution}
    for name, split_name, metric, value, _, _ in metric_rows(comparison, prediction):
        option, key = comparison.results[name].option, metric if split_name == "test" else f"{split_name}_{metric}"
        by_model[option.model] |= (
            {f"cautious_{key}": value, "caution": option.caution} if option.caution else {key: value}
        )
        is_error = prediction is not None and metric in prediction.metrics.get(name, {}).get(split_name, {})
        if name == (prediction.winner if prediction and is_error else winner.name):
            published[key] = value
    for name, training in night.record.trainings.items():
        child = Run(night.run.tracker, training.mlflow_run)
        child.log_metrics(by_model[name])
        child.tag("winner", str(name == winner.model).lower())
    for split_name, counts in comparison.counts.items():
        night.run.log_metrics(counts, f"{split_name}_")
    night.run.log_metrics(published)
    night.run.tag("model", winner.name)


def evaluate(night: Night) -> None:
    config, record = night.config, night.record
    experiment = Experiment(
        night.dataset,
        config,
        lambda training: night.fit(config.recommend.risk, training, "Train the risk model", "risk")[0],
    )
    for name in config.models:
        experiment.risk(night.dataset_for(name))  # Outside the model's own time.
        child = Run(night.run.tracker, record.trainings[name].mlflow_run)
        with child.active(), night.step(f"Evaluate {name}", "evaluate", child):
            fitted = (
                night.fitted.pop(name, None)
                or load_model(f"{night.folder}/candidates/{name}", night.dataset, training=True)[0]
            )
            experiment.add(name, fitted)
            night.executors.release(fitted.users if name != "baseline" else None)
    with night.step("Choose and store metrics", "choose"):
        record.comparison, record.prediction, record.has_risk = (
            experiment.comparison(),
            experiment.prediction(),
            experiment.has_risk,
        )
        record.choosing = config.digest({"recommend": True, "predict": {"model"}})
        rows = [(record.run_id, *row) for row in metric_rows(record.comparison, record.prediction)]
        night.warehouse.write_run_rows("metrics", rows, _METRICS_SCHEMA, record.run_id)
        _log_metrics(night, record.comparison)
        night.save_record()
