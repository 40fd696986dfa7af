"""`yeanay predict` and `yeanay rank`: what the published model makes of given pairs."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from yeanay.common.columns import column, find_column, own_columns
from yeanay.common.errors import YeanayError
from yeanay.common.times import parse_time
from yeanay.config.sources import Pairs
from yeanay.dataset.blocks import Dataset
from yeanay.ingest.erased import is_erased
from yeanay.ingest.ids import with_ids
from yeanay.ingest.sources import read_source
from yeanay.ingest.view import working
from yeanay.models import parse_models
from yeanay.nightly import stages
from yeanay.nightly.context import Context
from yeanay.nightly.records import read_record
from yeanay.report.record import RunRecord
from yeanay.scoring.prediction import PredictionResults, Predictor
from yeanay.scoring.stored_models import load_model, load_ranking, read_description
from yeanay.store.erasure import Erased
from yeanay.store.releases import read_releases


def _load_predictor(folder: str, dataset: Dataset, results: PredictionResults) -> Predictor:
    fitted, feedback = load_model(f"{folder}/predictor", dataset)
    baseline, _ = load_model(f"{folder}/baseline", dataset)
    settings = read_description(f"{folder}/predictor").settings
    model = parse_models({"stored": settings})["stored"]
    curve = results.curves.get(results.winner)
    return Predictor(feedback, model, fitted, baseline, curve, results.curves.get("baseline"))


def _read_pairs(context: Context, source: Pairs, key: str) -> tuple[DataFrame, dict[str, Column]]:
    """The rows, without those of erased users, and the column of each role."""
    pairs = read_source(context.executors, source, key)
    pairs = pairs.select(*map(column, own_columns(pairs)))
    columns = {role: F.col(find_column(pairs, f"{key}.columns.{role}", name)) for role, name in source.columns.items()}
    is_gone = is_erased(Erased.read(context.warehouse), columns["user"], context.config.input.id_rule)
    return pairs.where(~is_gone), columns


def _published_record(context: Context) -> RunRecord | None:
    releases = read_releases(context.warehouse)
    if not releases and (destination := context.config.destination):
        raise YeanayError(
            f"Nothing has been published to the destination '{destination}', which does not use the models of "
            f"others: run `yeanay run --set destination={destination}` first, or leave the destination out."
        )
    return read_record(context.warehouse, releases[-1].run_id) if releases else None


def _predict_pairs(context: Context, predictor: Predictor, source: Pairs) -> DataFrame:
    pairs, columns = _read_pairs(context, source, "predict.pairs")
    id_rule = context.config.input.id_rule
    roles = ("user", "item")
    pairs = pairs.withColumns({working(role): columns[role] for role in roles})
    pairs = with_ids(pairs, {working(role): f"predict.pairs.columns.{role}" for role in roles}, id_rule)
    user, item = (column(working(role)) for role in roles)
    time = None
    if "time" in columns:
        _, time_type = pairs.select(columns["time"]).dtypes[0]
        time = parse_time(columns["time"], time_type, context.config.input.time_format)
    predicted = predictor.predict(pairs, user, item, time)
    # The table has the user as `user_id` like every other, which is where `forget` looks.
    replaced = [user, item, columns["user"], columns["item"], *map(F.col, ("user_id", "item_id", "run_id"))]
    others = predicted.drop(*replaced).columns
    return predicted.select(user.alias("user_id"), item.alias("item_id"), *map(column, others))


def predict(context: Context, as_of: int) -> tuple[DataFrame, str]:
    """Return the rows of `predictions`, and the run whose model made them."""
    source = context.config.predict.pairs if context.config.predict else None
    if not source:
        raise YeanayError("Say which pairs to predict: give --pairs FILE, or set predict.pairs.")
    published = _published_record(context)
    if published is None or published.prediction is None:
        raise YeanayError(
            "No published model predicts values: add a model such as mf to the config, and `yeanay run` it."
        )
    with context.step("Predict", "predict"):
        dataset = stages.read_snapshot(context, as_of).dataset
        predictor = _load_predictor(context.warehouse.run_folder(published.run_id), dataset, published.prediction)
        return _predict_pairs(context, predictor, source), published.run_id


def rank(context: Context, as_of: int) -> tuple[DataFrame, str]:
    """Return the rows of `rankings`, and the run whose model made them."""
    source = context.config.rank.pairs
    if not source:
        raise YeanayError("Say which pairs to rank: give --pairs FILE, or set rank.pairs.")
    published = _published_record(context)
    if published is None or published.comparison is None:
        raise YeanayError("No model has been published to rank with: run `yeanay run` first.")
    with context.step("Rank the pairs", "rank"):
        pairs, columns = _read_pairs(context, source, "rank.pairs")
        dataset = stages.read_snapshot(context, as_of).dataset
        folder = context.warehouse.run_folder(published.run_id)
        ranking = load_ranking(folder, dataset, published.comparison.winner.caution)
        return ranking.order(pairs, columns["user"], columns["item"]), published.run_id
