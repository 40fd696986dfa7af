"""Builds a release: the winners fitted on everything, and the tables that they give."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pyspark.sql import DataFrame

from yeanay.config.schema import Similar
from yeanay.dataset.blocks import Dataset
from yeanay.evaluation.experiment import Results, dataset_for
from yeanay.evaluation.similar import find_similar
from yeanay.feedback import Feedback
from yeanay.models import Model
from yeanay.models.base import Fitted
from yeanay.models.risk import Risk
from yeanay.nightly import stages
from yeanay.nightly.context import Context
from yeanay.scoring import ranking, serving
from yeanay.scoring.stored_models import save_model
from yeanay.scoring.visitors import popular_items
from yeanay.spark.scratch import read_rows, write_rows
from yeanay.store.tracking import VersionNotes
from yeanay_udfs.runtime import storage


@dataclass(frozen=True)
class FinalModel:
    """A model fitted on everything."""

    settings: Model | Risk
    fitted: Fitted
    feedback: Feedback


@dataclass(frozen=True)
class Draft:
    """A release that the gate has yet to see. Nothing of it is in the warehouse."""

    models: Mapping[str, FinalModel]  # by role: model and, where needed, risk, predictor and baseline
    caution: float
    lists: ranking.Lists
    similar_items: DataFrame | None


def refit(context: Context, dataset: Dataset, names: Iterable[str | None]) -> dict[str, FinalModel]:
    """Fit each named model on everything, once however often it is named."""
    models = {}
    for name in dict.fromkeys(filter(None, names)):
        settings = context.config.models[name]
        feedback = dataset_for(dataset, settings).everything
        fitted, _ = stages.fit(context, settings, feedback, f"Refit {name} on everything", f"refit_{name}")
        models[name] = FinalModel(settings, fitted, feedback)
    return models


def find_similar_items(
    context: Context, dataset: Dataset, settings: Similar, models: Mapping[str, FinalModel]
) -> DataFrame:
    with context.step("Find similar items", "similar"):
        if settings.model:
            model = models[settings.model]
            return find_similar(model.feedback, settings, model.fitted).to_frame()
        return find_similar(dataset.everything, settings).to_frame()


def build_release(context: Context, dataset: Dataset, results: Results) -> Draft:
    """Refit the winners on everything, and make every user's list."""
    config = context.config
    name, caution = results.comparison.winner
    predictor = results.prediction.winner if results.prediction else None
    refitted = refit(context, dataset, [name, predictor, config.similar.model if config.similar else None])
    model = refitted[name]
    roles = {"model": model}
    risk = None
    if caution and not model.fitted.items.has_own_risk:
        risk, _ = stages.fit(context, config.recommend.risk, model.feedback, "Refit the risk model", "refit_risk")
        roles["risk"] = FinalModel(config.recommend.risk, risk, model.feedback)
    if predictor:
        roles["predictor"] = refitted[predictor]
        baseline = config.models["baseline"]
        feedback = refitted[predictor].feedback  # The baseline must lie in the predictor's blocks.
        roles["baseline"] = FinalModel(baseline, baseline.fit(feedback, config.seed), feedback)
    with context.step("Rank", "rank"):
        lists = ranking.Ranking(model.feedback, model.fitted, config.recommend, risk, caution).lists()
    similar_items = find_similar_items(context, dataset, config.similar, refitted) if config.similar else None
    return Draft(roles, caution, lists, similar_items)


def list_tables(context: Context, lists: ranking.Lists) -> dict[str, DataFrame]:
    """The lists, and the other tables that are made afresh with them."""
    settings = context.config.recommend
    tables = {"recommendations": lists.to_frame(), "popular_items": popular_items(lists.feedback, settings)}
    if settings.by_category:
        with context.step("Rank by category", "rank_by_category"):
            tables["category_recommendations"] = lists.ranking.shelves()
    return tables


def stored_tables(context: Context, run_id: str) -> dict[str, DataFrame]:
    """Read the tables that a run stored with its model, because a rollback does not make them afresh."""
    folder = f"{context.warehouse.run_folder(run_id)}/similar_items"
    if not storage.exists(folder):
        return {}
    return {"similar_items": read_rows(context.warehouse.spark, folder)}


def store_models(context: Context, draft: Draft) -> None:
    """Write the models, and the similar items, into this run's folder."""
    folder = context.warehouse.run_folder(context.run.id)
    with context.step("Store the models", "store_models"):
        for role, model in draft.models.items():
            save_model(f"{folder}/{role}", model.fitted, model.feedback, model.settings.model_dump(mode="json"))
        storage.remove_folder(f"{folder}/similar_items")  # An attempt that was killed may have left some.
        if draft.similar_items is not None:
            write_rows(draft.similar_items, f"{folder}/similar_items")


def register_model(context: Context, draft: Draft, notes: VersionNotes) -> str | None:
    """Add the model to MLflow's registry, not yet as the champion. Returns why it has no pyfunc, if it has none."""
    model = draft.models["model"]
    risk = draft.models["risk"].fitted if "risk" in draft.models else None
    not_served = serving.why_not_served(model.fitted, context.config)
    if not_served:
        notes = notes._replace(tags=notes.tags | {"not_served": not_served})
    with context.step("Register the model", "register"), tempfile.TemporaryDirectory() as folder:
        pyfunc = None
        if not not_served:
            pyfunc = serving.save_pyfunc(
                Path(folder), model.feedback, model.fitted, risk, draft.caution, context.config
            )
        context.run.register(pyfunc, f"{context.warehouse.run_folder(context.run.id)}/model", notes)
    return not_served
