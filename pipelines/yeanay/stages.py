"""The stages of a night. Each can run alone, from what the earlier ones stored."""

from collections.abc import Callable

from pyspark.sql import functions as F

from yeanay import ingest as ingestion
from yeanay import publish, ranking
from yeanay.comparison import Comparison, compare
from yeanay.errors import YeanayError
from yeanay.evaluation import measure
from yeanay.feedback import Feedback
from yeanay.model_store import load_model, save_model
from yeanay.models.base import Fitted, Model
from yeanay.models.risk import Risk
from yeanay.night import Night
from yeanay.report.page import render
from yeanay.report.samples import pick_samples
from yeanay.run_record import LogSummary, Training
from yeanay.selection import FEWEST_DISLIKES, cautions_to_measure
from yeanay.tracking import Run
from yeanay.warehouse import write_text
from yeanay_udfs import storage

_METRICS_SCHEMA = "run_id string, model string, split string, metric string, value double, low double, high double"


def ingest(night: Night) -> None:
    with night.step("Ingest", "ingest"):
        counts = night.record.ingest = ingestion.ingest(night.warehouse, night.config)
    night.run.log_metrics({"read": counts.read} | counts.outcomes, "rows_")
    if counts.input_version is not None:
        source = night.config.input
        night.run.log_table("input", source.table or source.path or "", counts.input_version)


def summarise_log(night: Night) -> None:
    dataset, feedback = night.dataset, night.dataset.everything
    log = night.record.log = LogSummary(
        users=feedback.user_count,
        items=feedback.item_count,
        labels=feedback.label_counts,
        rule_counts=dataset.rule_counts.tolist(),
        unmatched=dataset.unmatched_events(),
        held_back=dataset.held_back,
        span=feedback.span,
    )
    night.run.log_metrics(log.labels, "pairs_")
    events = {"events_held_back": log.held_back, "events_unmatched": log.rule_counts[-1]}
    night.run.log_metrics({"users": log.users, "items": log.items} | events)


def label(night: Night) -> None:
    publish.require_not_in_the_past(night)
    with night.step("Label", "label"):
        summarise_log(night)
        night.warehouse.replace("feedback", night.dataset.everything.to_frame())


def fit(
    night: Night, model: Model | Risk, feedback: Feedback, title: str, metric: str, run: Run
) -> tuple[Fitted, Training]:
    curve = []
    with night.step(title, metric, run) as step:

        def progress(total: int, figures: dict[str, float]) -> None:
            curve.append(figures)
            step.advance(total, {"loss": figures["loss"]} if "loss" in figures else {})

        fitted = model.fit(feedback, night.config.seed, progress)
    return fitted, Training(mlflow_run=run.id, seconds=step.seconds, curve=curve, notes=fitted.notes)


def split(night: Night) -> None:
    with night.step("Split", "split"):
        if night.record.log is None:
            summarise_log(night)
        for model in night.config.models.values():
            model.refuse_if_too_large(night.dataset.everything)
        night.dataset.holdouts  # noqa: B018  Built here, so that it is timed here.


def train(night: Night) -> None:
    config = night.config
    split(night)
    for name, model in config.models.items():
        with night.run.tracker.start(name, night.run, {"model": name}).active() as child:
            training = night.dataset_for(name).training
            settings = model.model_dump(mode="json")
            child.log_params(settings | {"partitions": training.partitions, "seed": config.seed})
            night.fitted[name], night.record.trainings[name] = fit(
                night, model, training, f"Train {name}", "train", child
            )
            child.log_curve(night.record.trainings[name].curve)
            save_model(f"{night.folder}/candidates/{name}", night.fitted[name], training, settings)
    night.save_record()


def _needs_risk(night: Night) -> bool:
    caution, dataset = night.config.recommend.caution, night.dataset
    if not caution or not dataset.everything.label_counts["negative"]:
        return False
    validation = dataset.holdouts.get("validation")
    return caution != "auto" or (validation is not None and validation.label_counts["negative"] >= FEWEST_DISLIKES)


def _risk_fitter(night: Night) -> Callable[[Feedback], Fitted]:
    """Its users lie in blocks, so there is one risk model for each partition count."""
    by_partitions: dict[int, Fitted] = {}

    def fit_once(training: Feedback) -> Fitted:
        if training.partitions not in by_partitions:
            risk = night.config.recommend.risk
            by_partitions[training.partitions], _ = fit(
                night, risk, training, "Train the risk model", "risk", night.run
            )
        return by_partitions[training.partitions]

    return fit_once


def _log_comparison(night: Night, comparison: Comparison) -> None:
    """Test metrics have their plain names. The parent run has those of the published lists."""
    for name, result in comparison.results.items():
        child = Run(night.run.tracker, night.record.trainings[result.option.model].mlflow_run)
        for split, estimates in result.metrics.items():
            values, prefix = (
                {metric: estimate.value for metric, estimate in estimates.items()},
                "" if split == "test" else f"{split}_",
            )
            child.log_metrics(values, ("cautious_" if result.option.caution else "") + prefix)
            if name == comparison.winner.name:
                night.run.log_metrics(values, prefix)
        child.log_metrics({"caution": result.option.caution})
        child.tag("winner", str(result.option.model == comparison.winner.model).lower())
    for split, counts in comparison.counts.items():
        night.run.log_metrics(counts, f"{split}_")
    night.run.tag("model", comparison.winner.name)
    night.run.log_metrics({"caution": comparison.winner.caution})


def evaluate(night: Night) -> None:
    config, record, measured = night.config, night.record, {}
    record.has_risk, fit_risk = _needs_risk(night), _risk_fitter(night)
    for name in config.models:
        dataset = night.dataset_for(name)
        risk = fit_risk(dataset.training) if record.has_risk and dataset.holdouts else None
        child = Run(night.run.tracker, record.trainings[name].mlflow_run)
        with child.active(), night.step(f"Evaluate {name}", "evaluate", child):
            fitted = night.fitted.pop(name, None) or load_model(f"{night.folder}/candidates/{name}", dataset.training)
            cautions = cautions_to_measure(config.recommend, record.has_risk)
            measured[name] = measure(
                dataset.training, dataset.holdouts, fitted, config.recommend, config.ks, risk, cautions
            )
    with night.step("Choose and store metrics", "choose"):
        comparison = record.comparison = compare(config, measured, record.has_risk)
        record.recommend = config.recommend.model_dump(mode="json")
        rows = [
            (record.run_id, name, split, metric, *estimate)
            for name, result in comparison.results.items()
            for split, estimates in result.metrics.items()
            for metric, estimate in estimates.items()
        ]
        night.warehouse.write_run_rows("metrics", rows, _METRICS_SCHEMA, record.run_id)
        _log_comparison(night, comparison)
        night.save_record()


def recommend(night: Night) -> None:
    config, record = night.config, night.record
    if record.comparison is None:
        raise YeanayError("The models have not been evaluated yet: run `yeanay evaluate` first.")
    if record.recommend != config.recommend.model_dump(mode="json"):
        evaluate(night)  # The choice was made under other `recommend` settings.
    publish.require_not_in_the_past(night)
    name, caution = record.comparison.winner
    model, feedback, risk = config.models[name], night.dataset_for(name).everything, None
    fitted, _ = fit(night, model, feedback, f"Refit {name} on everything", "refit", night.run)
    if caution:
        risk, _ = fit(night, config.recommend.risk, feedback, "Refit the risk model", "refit_risk", night.run)
    with night.step("Rank", "rank"):
        lists = ranking.recommend(feedback, fitted, config.recommend, risk, caution)
        record.lists = lists.counts()
    with night.step("Report", "report"):
        page = render(config, record, record.comparison, pick_samples(lists, config.items))
        write_text(night.report_path, page)
        night.run.log_text(page, "report.html")
    with night.step("Publish", "publish"):
        save_model(f"{night.folder}/model", fitted, feedback, model.model_dump(mode="json"))
        storage.remove_folder(f"{night.folder}/risk")
        if risk:
            save_model(f"{night.folder}/risk", risk, feedback, config.recommend.risk.model_dump(mode="json"))
        publish.publish(night, {"recommendations": lists.to_frame().withColumn("run_id", F.lit(record.run_id))})
    night.run.log_metrics(record.lists, "lists_")
