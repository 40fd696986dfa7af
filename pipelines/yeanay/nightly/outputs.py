"""The stages that fit on everything and publish: recommendations, similar items and predictions."""

import tempfile
from pathlib import Path

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.columns import find_column, own_columns
from yeanay.common.errors import YeanayError
from yeanay.common.times import parse_time
from yeanay.config.schema import Similar
from yeanay.evaluation.comparison import Comparison
from yeanay.feedback import Feedback
from yeanay.ingest.sources import read_new
from yeanay.models import parse_models
from yeanay.models.base import Fitted
from yeanay.models.similarity import SimilarItems
from yeanay.nightly import stages
from yeanay.nightly.night import Night
from yeanay.nightly.publish import publish, require_not_in_the_past
from yeanay.nightly.retention import clean_up
from yeanay.report.page import render
from yeanay.report.samples import pick_samples
from yeanay.scoring import ranking, serving
from yeanay.scoring.prediction import Predictor
from yeanay.scoring.stored_models import load_model, read_description, save_model
from yeanay.store.erasure import Erased
from yeanay.store.warehouse import write_text
from yeanay_udfs.runtime import storage


def _similar_items(night: Night) -> DataFrame:
    settings = night.config.similar or Similar()
    fitted, feedback = night.refit(settings.model) if settings.model else (None, night.dataset.everything)
    with night.step("Find similar items", "similar"):
        if fitted:
            return SimilarItems.by_vectors(feedback, fitted.items, settings.k).to_frame()
        return SimilarItems.by_measure(feedback, settings, settings.k).to_frame()


def stored_similar_items(night: Night, folder: str) -> DataFrame:
    return night.warehouse.spark.read.parquet(storage.hadoop_path(f"{folder}/similar_items"))


def similar(night: Night) -> None:
    rows = _similar_items(night)
    with night.step("Publish", "publish"):
        publish(night, {"similar_items": rows})


def _comparison(night: Night) -> Comparison:
    record = night.record
    if record.comparison is None:
        raise YeanayError("The models have not been evaluated yet: run `yeanay evaluate` first.")
    if record.choosing != night.config.digest({"recommend": True, "predict": {"model"}}):
        stages.evaluate(night)  # The choice was made under other settings.
    return record.comparison


def _store_models(night: Night, models: dict[str, str], risk: Fitted | None) -> None:
    """`models` has the model's name for each role."""
    config = night.config
    for role, name in models.items():
        save_model(f"{night.folder}/{role}", *night.refit(name), config.models[name].model_dump(mode="json"))
    if risk:
        save_model(
            f"{night.folder}/risk", risk, night.refit(models["model"])[1], config.recommend.risk.model_dump(mode="json")
        )


def _register(night: Night, feedback: Feedback, fitted: Fitted, risk: Fitted | None, caution: float) -> None:
    with night.step("Register the champion", "register"), tempfile.TemporaryDirectory() as folder:
        reason = serving.why_not_served(fitted, night.config)
        pyfunc = None if reason else serving.save_pyfunc(Path(folder), feedback, fitted, risk, caution, night.config)
        night.run.register(pyfunc, f"{night.folder}/model", reason)
        night.record.not_served = reason


def recommend(night: Night) -> None:
    config, record, comparison = night.config, night.record, _comparison(night)
    require_not_in_the_past(night)
    name, caution = comparison.winner
    fitted, feedback = night.refit(name)
    risk = night.fit(config.recommend.risk, feedback, "Refit the risk model", "refit_risk")[0] if caution else None
    roles = {"model": name} | ({"predictor": record.prediction.winner} if record.prediction else {})
    _store_models(night, roles, risk)
    if record.prediction:  # The baseline must lie in the predictor's blocks.
        own, baseline = night.refit(record.prediction.winner)[1], config.models["baseline"]
        save_model(f"{night.folder}/baseline", baseline.fit(own, config.seed), own, baseline.model_dump(mode="json"))
    with night.step("Rank", "rank"):
        lists = ranking.recommend(feedback, fitted, config.recommend, risk, caution)
        record.lists, tables = lists.counts(), {"recommendations": lists.to_frame()}
    storage.remove_folder(f"{night.folder}/similar_items")
    if config.similar:
        _similar_items(night).write.parquet(storage.hadoop_path(f"{night.folder}/similar_items"))
        tables["similar_items"] = stored_similar_items(night, night.folder)
    with night.step("Report", "report"):
        page = render(config, record, comparison, pick_samples(lists, config.items))
        write_text(night.report_path, page)
        night.run.log_text(page, "report.html")
    with night.step("Publish", "publish"):
        night.save_record()
        publish(night, tables)
    night.run.log_metrics(record.lists, "lists_")
    if not config.destination:
        _register(night, feedback, fitted, risk, caution)
    clean_up(night)


def _published_predictor(night: Night) -> tuple[Predictor, str]:
    published = night.published
    if published is None or published.prediction is None:
        raise YeanayError("No published run can predict: add a model such as mf to the config, and `yeanay run` it.")
    folder, results = night.warehouse.run_folder(published.run_id), published.prediction
    (fitted, feedback), (baseline, _) = (
        load_model(f"{folder}/{role}", night.dataset) for role in ("predictor", "baseline")
    )
    model = parse_models({"stored": read_description(f"{folder}/predictor")["settings"]})["stored"]
    curves = (results.curves.get(name) for name in (results.winner, "baseline"))
    return Predictor(feedback, model, fitted, baseline, *curves), published.run_id


def predict(night: Night) -> None:
    source = night.config.predict and night.config.predict.pairs
    if not source:
        raise YeanayError("Say which pairs to predict: give --pairs FILE, or set predict.pairs.")
    with night.step("Predict", "predict"):
        predictor, run_id = _published_predictor(night)
        rows = read_new(night.executors, source, "predict.pairs").union()
        rows = rows.select(*(F.col(f"`{name}`") for name in own_columns(rows)))
        found = {
            role: F.col(find_column(rows, f"predict.pairs.columns.{role}", name))
            for role, name in source.columns.items()
        }
        time = None
        if "time" in found:
            time = parse_time(found["time"], rows.select(found["time"]).dtypes[0][1], night.config.input.time_format)
        # The table has the user as `user_id` like every other, which is where `forget` looks.
        rows = rows.where(~Erased.read(night.warehouse).includes(found["user"]))
        predicted = predictor.predict(rows, found["user"], found["item"], time)
        ids = [found[role].alias(f"{role}_id") for role in ("user", "item")]
        dropped = [*(found[role] for role in ("user", "item")), *map(F.col, ("user_id", "item_id", "run_id"))]
        others = [F.col(f"`{name}`") for name in predicted.drop(*dropped).columns]
        publish(night, {"predictions": predicted.select(*ids, *others)}, model_run=run_id)
