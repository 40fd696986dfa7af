"""The nightly job, and its single stages. Stages return values; only this module puts them into the run's record."""

from functools import partial

from pyspark.sql import SparkSession

from yeanay.common import terminal
from yeanay.common.errors import YeanayError, suggest
from yeanay.common.times import format_time, to_microseconds
from yeanay.config.loading import ConfigSource, load_config
from yeanay.config.schema import Similar
from yeanay.evaluation.experiment import Results
from yeanay.nightly import gate, records, release, stages
from yeanay.nightly.arrivals import measure_arrivals, read_refused, remember_refusal
from yeanay.nightly.changes import measure_changes
from yeanay.nightly.context import AsOf, Context, open_context
from yeanay.nightly.forget import finish_forgetting
from yeanay.nightly.given_pairs import predict, rank
from yeanay.nightly.metrics import describe_version, log_changes, store_metrics
from yeanay.nightly.publish import finish_publishing, new_release, publish, require_not_in_the_past, write_report
from yeanay.nightly.retention import clean_up
from yeanay.nightly.stages import Snapshot
from yeanay.nightly.summary import summary
from yeanay.report.page import render
from yeanay.report.record import RunRecord
from yeanay.report.samples import pick_samples
from yeanay.scoring.ranking import Lists
from yeanay.store.warehouse import Warehouse

_STAGES = ("ingest", "label", "train", "evaluate", "recommend", "similar", "predict", "rank")
_AFTER_TRAINING = ("evaluate", "recommend")


def _night(context: Context, record: RunRecord, reload: bool, force: bool) -> None:
    """Ingest, label, check the log, train, evaluate, build a release, check it, and publish."""
    record.ingest = stages.ingest(context, reload, force)
    require_not_in_the_past(context, record.as_of)
    snapshot = _label(context, record)
    earlier = records.read_standing(context.warehouse)
    _check_log(context, record, snapshot, earlier, force)
    stages.write_feedback(context, snapshot.dataset)

    candidates, record.trainings = stages.train(context, snapshot.dataset)
    records.save_draft(context.warehouse, record)
    # Each candidate is popped, so that its memory is free once it has been measured.
    results = stages.evaluate(context, snapshot.dataset, record.trainings, candidates.pop)
    _keep_results(context, record, results)

    _release(context, record, snapshot, results, earlier, force)


def _release(
    context: Context, record: RunRecord, snapshot: Snapshot, results: Results, earlier: list[RunRecord], force: bool
) -> None:
    """Build a release and, if the gate lets it pass, store and publish it."""
    draft = release.build_release(context, snapshot.dataset, results)
    record.lists = draft.lists.counts()
    context.run.log_metrics(record.lists, "lists_")
    if earlier:
        with context.step("Compare with the last lists", "changes"):
            record.changes = measure_changes(context, snapshot.events, draft.lists, record, earlier[-1])
        log_changes(context.run, record.changes)
    _pass_gate(context, record, earlier, force, draft.lists)

    release.store_models(context, draft)
    if not context.config.destination:
        record.not_served = release.register_model(context, draft, describe_version(record))
    report = _report(context, record, earlier, draft.lists)
    records.seal_record(context.warehouse, record)
    tables = release.list_tables(context, draft.lists) | release.stored_tables(context, record.run_id)
    publish(context, tables, record.run_id, new_release(context, record.run_id, record.as_of, snapshot.batch), report)
    clean_up(context)


def _label(context: Context, record: RunRecord) -> Snapshot:
    snapshot, record.log = stages.label(context, record.as_of)
    record.batch = snapshot.batch
    record.partitions = snapshot.dataset.partitions
    return snapshot


def _check_log(context: Context, record: RunRecord, snapshot: Snapshot, earlier: list[RunRecord], force: bool) -> None:
    """Put the new events before the gate, so that a bad log is refused before it costs any training."""
    with context.step("Check the new events", "arrivals"):
        refused = read_refused(context.warehouse)
        record.arrivals = measure_arrivals(snapshot.events, context.config, record, earlier, refused)
    context.run.log_metrics({"events_new": record.arrivals.new_events})
    _pass_gate(context, record, earlier, force)


def _pass_gate(
    context: Context, record: RunRecord, earlier: list[RunRecord], force: bool, lists: Lists | None = None
) -> None:
    """Judge all that the record holds so far. A refused run stores its record and its report, and raises."""
    verdict = gate.judge(context.config.gate, record, earlier, force)
    record.verdict = verdict
    if verdict.problems:
        context.run.tag("gate", f"{verdict.outcome}: {'; '.join(verdict.problems)}")
    if verdict.allows_publishing:
        return
    write_report(context, record.run_id, _report(context, record, earlier, lists))
    records.seal_record(context.warehouse, record)
    remember_refusal(context.warehouse, record)
    raise gate.refusal(verdict)


def _report(context: Context, record: RunRecord, earlier: list[RunRecord], lists: Lists | None) -> str:
    with context.step("Report", "report"):
        samples = pick_samples(lists) if lists else []
        return render(context.config, record, earlier, samples)


def _keep_results(context: Context, record: RunRecord, results: Results) -> None:
    record.comparison = results.comparison
    record.prediction = results.prediction
    record.has_risk = results.has_risk
    record.next_like_rates = results.next_like_rates
    record.choosing = records.choosing_digest(context.config)
    store_metrics(context, results, record)
    records.save_draft(context.warehouse, record)


def _stage_from_events(context: Context, record: RunRecord, stage: str) -> None:
    """Run a single stage that needs only the stored events."""
    if stage == "train":
        snapshot = _label(context, record)
        _, record.trainings = stages.train(context, snapshot.dataset)
        records.save_draft(context.warehouse, record)
        return
    require_not_in_the_past(context, record.as_of)
    if stage == "label":
        stages.write_feedback(context, _label(context, record).dataset)
    elif stage == "similar":
        settings = context.config.similar or Similar()
        dataset = _label(context, record).dataset
        models = release.refit(context, dataset, [settings.model])
        similar_items = release.find_similar_items(context, dataset, settings, models)
        publish(context, {"similar_items": similar_items}, record.run_id)
    elif stage == "rank":
        rankings, model_run = rank(context, record.as_of)
        publish(context, {"rankings": rankings}, model_run)
    else:
        predictions, model_run = predict(context, record.as_of)
        publish(context, {"predictions": predictions}, model_run)


def _follow_up(context: Context, sealed: RunRecord) -> RunRecord:
    """Start this run's record from that of a run which cannot go on, and whose candidates it uses."""
    record = sealed.model_copy(update=dict.fromkeys(("lists", "changes", "verdict", "not_served")), deep=True)
    record.run_id = context.run.id
    record.trained_by = sealed.trained_by or sealed.run_id
    context.run.tag("trained_by", record.trained_by)
    context.run.log_params({"as_of": format_time(record.as_of), "partitions": record.partitions})
    if record.log:
        context.run.log_metrics({"users": record.log.users, "items": record.log.items})
    for name, training in record.trainings.items():
        with stages.child_run(context, name, name, context.config.models[name], record.partitions) as child:
            training.mlflow_run = child.run.id
    return record


def _stage_from_training(context: Context, draft: RunRecord, stage: str, force: bool) -> RunRecord:
    """Run `evaluate` or `recommend` on the models that were trained last."""
    if stage == "recommend":
        if draft.comparison is None:
            raise YeanayError("The models have not been evaluated yet: run `yeanay evaluate` first.")
        require_not_in_the_past(context, draft.as_of)
    record = draft if draft.run_id == context.run.id else _follow_up(context, draft)
    snapshot = stages.read_snapshot(context, record.as_of, record.batch, record.partitions)

    if stage == "recommend" and record.comparison and record.choosing == records.choosing_digest(context.config):
        results = Results(record.comparison, record.prediction, record.has_risk, record.next_like_rates)
        if record is not draft:
            _keep_results(context, record, results)
    else:
        load = partial(stages.load_candidate, context, snapshot.dataset, record.trained_by or record.run_id)
        results = stages.evaluate(context, snapshot.dataset, record.trainings, load)
        _keep_results(context, record, results)

    if stage == "recommend":
        earlier = records.read_standing(context.warehouse)
        _check_log(context, record, snapshot, earlier, force)
        _release(context, record, snapshot, results, earlier, force)
    return record


def recover(context: Context) -> None:
    """Finish what a killed run began."""
    finish_publishing(context)
    finish_forgetting(context)


def run(
    config: ConfigSource,
    spark: SparkSession | None = None,
    *,
    as_of: AsOf = None,
    stage: str | None = None,
    reload: bool = False,
    force: bool = False,
) -> RunRecord:
    """Go from the raw log to published recommendations, or run one stage from what the earlier ones stored.

    `reload` reads the input again in place of what it gave before; `force` overrides the gate. Uses the given
    session, or else the active one, or else starts one. It never stops a session.
    """
    if stage and stage not in _STAGES:
        raise YeanayError(f"'{stage}' is not a stage; {suggest(stage, _STAGES)}")
    settings = load_config(config)
    moment = to_microseconds(as_of)
    read_draft = partial(records.read_draft, config=settings, as_of=moment if as_of else None)

    def run_to_continue(warehouse: Warehouse) -> str | None:
        if stage not in _AFTER_TRAINING:
            return None
        # MLflow can change neither a run's parameters nor which metrics it has, so other results need another run.
        draft = read_draft(warehouse)
        is_evaluated_again = stage == "evaluate" and draft.comparison is not None
        is_outdated = is_evaluated_again or draft.choosing != records.choosing_digest(settings)
        return None if is_outdated or records.is_sealed(warehouse, draft.run_id) else draft.run_id

    with open_context(settings, spark, stage or "run", moment, run_to_continue) as context:
        recover(context)
        record = RunRecord(run_id=context.run.id, as_of=moment, fingerprint=records.training_digest(settings))
        record.choosing = records.choosing_digest(settings)
        if stage is None:
            _night(context, record, reload, force)
        elif stage == "ingest":
            record.ingest = stages.ingest(context, reload, force)
        elif stage in _AFTER_TRAINING:
            record = _stage_from_training(context, read_draft(context.warehouse), stage, force)
        else:
            _stage_from_events(context, record, stage)
    terminal.show(summary(context, record))
    return record
