"""For notebooks: the same labels, models and metrics on the caller's DataFrame, with no YAML, warehouse or MLflow."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from typing import Any, Literal, Self

import pandas as pd
from matplotlib.figure import Figure
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.columns import column_name, find_column
from yeanay.common.errors import YeanayError
from yeanay.common.times import parse_time, to_microseconds
from yeanay.config.loading import load_config
from yeanay.config.schema import Config, Similar
from yeanay.dataset.blocks import Dataset
from yeanay.dataset.items import require_categories
from yeanay.evaluation.backtest import run_backtest
from yeanay.evaluation.comparison import Comparison
from yeanay.evaluation.experiment import dataset_for, evaluate_models, metric_rows
from yeanay.evaluation.similar import find_similar
from yeanay.feedback import Feedback
from yeanay.ingest.labels import PROBLEM, RAW, interpret, is_rejected
from yeanay.ingest.reading import stored_columns
from yeanay.models.base import Fitted
from yeanay.models.similarity import SimilarItems
from yeanay.nightly.context import AsOf
from yeanay.report.charts import data_uri, trade_chart, with_legend
from yeanay.report.finding import finding
from yeanay.scoring.prediction import PredictionResults, Predictor
from yeanay.scoring.ranking import Ranking
from yeanay.scoring.visitors import popular_items
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics
from yeanay_udfs.runtime.storage import hadoop_path

Settings = Mapping[str, Any]
_DEFAULT_MODELS: Mapping[str, Settings | None] = {"blend": {}}
_INPUT_KEYS = ("derive", "where", "time_format", "timezone", "float_ids")


@dataclass(frozen=True)
class Evaluation:
    """Models side by side. A notebook shows it as a sentence, a table and a plot."""

    config: Config
    comparison: Comparison
    prediction: PredictionResults | None

    @property
    def winner(self) -> str:
        return self.comparison.winner.model

    @property
    def caution(self) -> float:
        return self.comparison.winner.caution

    def to_pandas(self) -> pd.DataFrame:
        """Every metric, as in the `metrics` table."""
        columns = ["model", "split", "metric", "value", "low", "high"]
        return pd.DataFrame(metric_rows(self.comparison, self.prediction), columns=columns)

    def table(self) -> pd.DataFrame:
        """The main metrics of the reported split, with a row for each model."""
        rows = self.to_pandas()
        reported = rows[rows["split"] == self.comparison.split]
        wide = reported.pivot(index="model", columns="metric", values="value")
        main = [f"{name}_at_{self.comparison.k}" for name in ("precision", "recall", "ndcg", "fdr", "coverage")]
        return wide.reindex(list(self.comparison.results)).filter([*main, "rmse", "mae", "log_loss", "prediction_auc"])

    def plot(self) -> Figure:
        """Hits against dislikes."""
        return with_legend(trade_chart(self.comparison))

    def __repr__(self) -> str:
        return "\n".join([*finding(self.comparison, self.config), str(self.table().round(4))])

    def _repr_html_(self) -> str:
        table = self.table().to_html(float_format="{:.4f}".format, na_rep="")
        sentence = "<br>".join(map(escape, finding(self.comparison, self.config)))
        return f'<p>{sentence}</p>{table}<img src="{data_uri(self.plot())}">'


class Log:
    """Labelled events. Keyword settings are the config's keys, such as `split`, `derive`, `where` and `seed`.
    A side table, such as `items`, may be a Spark or a pandas frame, alone or as the section's `table`.

    DataFrames that it and its models return read from `scratch`, so use or save them before `close`. On a cluster,
    `scratch` must be a folder or URI that the driver and the executors share.
    """

    def __init__(
        self,
        events: DataFrame,
        *,
        columns: Mapping[str, str],
        labels: Sequence[Settings],
        scratch: str | None = None,
        as_of: AsOf = None,
        **settings: Any,
    ) -> None:
        reading = {key: settings.pop(key) for key in _INPUT_KEYS if key in settings}
        source = {"table": "events", "columns": dict(columns), **reading}
        self._settings: dict[str, Any] = {"input": source, "labels": list(labels), **settings}
        self._events = events.select(*stored_columns(events, events.columns))
        self._temporary = None
        if not scratch:
            self._temporary = tempfile.TemporaryDirectory(prefix="yeanay-")
            scratch = self._temporary.name
        self._executors = Executors(events.sparkSession, str(scratch))
        self._executors.verify()
        self._store_side_tables()
        self._config = self._with_models({}, model="popularity")
        with self._semantics():
            self._dataset = Dataset.from_events(self._executors, self._events, self._config, to_microseconds(as_of))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        feedback = self._dataset.everything
        pairs = ", ".join(f"{count:,} {label}" for label, count in feedback.label_counts.items())
        sizes = f"{feedback.user_count:,} users, {feedback.item_count:,} items"
        return f"Log({sizes}; pairs: {pairs}; {self._rejected:,} rows rejected)"

    def close(self) -> None:
        """Delete the scratch files."""
        self._executors.close()
        if self._temporary:
            self._temporary.cleanup()

    def _as_source(self, section: Any) -> Any:
        """A side table's settings, with a frame, given alone or as their `table`, saved to scratch storage."""
        settings = dict(section) if isinstance(section, Mapping) else {"table": section}
        frame = settings.pop("table", None)
        if not hasattr(frame, "columns"):  # Spark 3.5 has no class that covers its classic and its Connect frames.
            return section
        return settings | {"path": self._executors.scratch.save_frame(frame), "format": "parquet"}

    def _store_side_tables(self) -> None:
        recommend = dict(self._settings.get("recommend") or {})
        recommend |= {key: self._as_source(recommend[key]) for key in ("available", "users") if key in recommend}
        self._settings |= {"items": self._as_source(self._settings.get("items")), "recommend": recommend}

    def _as_frame(self, rows: DataFrame | pd.DataFrame) -> DataFrame:
        if isinstance(rows, pd.DataFrame):
            rows = self._executors.spark.read.parquet(hadoop_path(self._executors.scratch.save_frame(rows)))
        return rows.toDF(*map(column_name, rows.columns))

    def _semantics(self) -> AbstractContextManager[None]:
        return log_semantics(self._executors.spark, self._config.input.timezone)

    def _with_models(self, models: Mapping[str, Settings | None], **recommend: object) -> Config:
        """Make a config of the log's settings, these models, and those `recommend` settings that are not None."""
        given = {key: value for key, value in recommend.items() if value is not None}
        chosen = self._settings.get("recommend", {}) | given
        return load_config(self._settings | {"models": dict(models), "recommend": chosen})

    @cached_property
    def _rejected(self) -> int:
        with self._semantics():
            return self.rejects().count()

    def rejects(self) -> DataFrame:
        """The rows that cannot be used, each with its `reason`."""
        with self._semantics():
            log = interpret(self._events, self._config)
            return log.where(is_rejected()).select(f"{RAW}.*", F.col(PROBLEM).alias("reason"))

    def feedback(self) -> DataFrame:
        """One labelled row for each pair."""
        return self._dataset.everything.to_frame()

    def split(self) -> dict[str, DataFrame]:
        """The feedback of `train`, `validation` and `test`. Events are split first and labelled after."""
        return {name: feedback.to_frame() for name, feedback in self._dataset.parts().items()}

    def evaluate(
        self,
        models: Mapping[str, Settings | None] = _DEFAULT_MODELS,
        *,
        k: int | None = None,
        caution: float | Literal["auto"] | None = None,
    ) -> Evaluation:
        """Fit each model on the training split, and measure it beside the baselines. Settings are as under `models`."""
        # With no validation to choose on, the first model is the winner.
        named = None if self._config.split.has_validation else next(iter(models), "popularity")
        config = self._with_models(models, k=k, caution=caution, model=named)
        results = evaluate_models(self._dataset, config)
        return Evaluation(config, results.comparison, results.prediction)

    def backtest(
        self,
        models: Mapping[str, Settings | None] = _DEFAULT_MODELS,
        *,
        nights: int = 3,
        k: int | None = None,
        caution: float | None = None,
    ) -> pd.DataFrame:
        """Replay the last horizons, as `yeanay backtest` does. A row with `against` is a paired difference."""
        config = self._with_models(models, k=k, caution=caution, model="popularity")
        return pd.DataFrame(run_backtest(self._dataset, config, nights).rows())

    def fit(self, type: str = "blend", **settings: Any) -> "Recommender":
        """A model of this type, fitted on everything."""
        config = self._with_models({type: settings}, model=type)
        model = config.models[type]
        dataset = dataset_for(self._dataset, model)
        return Recommender(self, config, dataset, model.fit(dataset.everything, config.seed))

    def similar_items(self, k: int = 20, **settings: Any) -> DataFrame:
        """From the neighbourhood engine. Settings are as under `similar`: `measure`, `shrinkage` and so on."""
        config = load_config(self._settings | {"recommend": {"model": "popularity"}, "similar": {"k": k, **settings}})
        assert config.similar is not None
        if config.similar.model:
            raise YeanayError("Similar items by a model come from that model: use `log.fit(type).similar_items()`.")
        return find_similar(self._dataset.everything, config.similar).to_frame()

    def popular_items(self, k: int | None = None) -> DataFrame:
        """What is trending, overall and in each category, as in the `popular_items` table."""
        settings = self._with_models({}, model="popularity", k=k).recommend
        return popular_items(self._dataset.everything, settings)


@dataclass(frozen=True, repr=False)
class Recommender:
    """A model fitted on a whole log."""

    _log: Log
    _config: Config
    _dataset: Dataset
    _fitted: Fitted

    def __repr__(self) -> str:
        return f"Recommender({self._config.models[self._config.recommend.model]})"

    @property
    def _feedback(self) -> Feedback:
        return self._dataset.everything

    @cached_property
    def _risk(self) -> Fitted:
        return self._config.recommend.risk.fit(self._feedback, self._config.seed)

    def _ranking(self, caution: float, **recommend: object) -> Ranking:
        settings = self._log._with_models({}, model="popularity", caution=caution, **recommend).recommend
        if settings.caution == "auto":
            raise YeanayError("caution is a number here: `Log.evaluate(...).caution` is the one that auto chooses.")
        if settings.max_per_category or settings.by_category:
            require_categories(self._feedback.item_table)
        risk = self._risk if caution and not self._fitted.items.has_own_risk else None
        return Ranking(self._feedback, self._fitted, settings, risk, caution)

    def recommend(
        self,
        k: int | None = None,
        *,
        caution: float = 0,
        because: int | None = None,
        max_per_category: int | None = None,
    ) -> DataFrame:
        """Every user's list, as in the `recommendations` table. `Log.evaluate` finds a good caution."""
        return self._ranking(caution, k=k, because=because, max_per_category=max_per_category).lists().to_frame()

    def by_category(self, k: int | None = None, categories: int | None = None, *, caution: float = 0) -> DataFrame:
        """Each user's best items in each of their best categories, as in the `category_recommendations` table."""
        given = {name: value for name, value in (("k", k), ("categories", categories)) if value is not None}
        configured = self._config.recommend.by_category
        return self._ranking(caution, by_category=(configured.model_dump() if configured else {}) | given).shelves()

    def rank(
        self, pairs: DataFrame | pd.DataFrame, user: str = "user_id", item: str = "item_id", *, caution: float = 0
    ) -> DataFrame:
        """Each user's given items in order, as in the `rankings` table."""
        pairs = self._log._as_frame(pairs)
        columns = (F.col(find_column(pairs, role, name)) for role, name in (("user", user), ("item", item)))
        with self._log._semantics():
            return self._ranking(caution).order(pairs, *columns)

    def similar_items(self, k: int = 20) -> DataFrame:
        """By the cosine of the model's item vectors or, for `content`, of the items' features."""
        settings = Similar(k=k)
        return SimilarItems.by_model(self._feedback, self._fitted.items, settings.k).to_frame()

    @cached_property
    def _predictor(self) -> Predictor:
        name = self._config.recommend.model
        if not self._config.models[name].prediction:
            raise YeanayError(f"{name} ranks items but does not predict values: use mf, svd, item_knn or user_knn.")
        config = load_config(self._config.model_dump() | {"predict": {"model": name}})
        baseline = config.models["baseline"].fit(self._feedback, config.seed)
        predictor = Predictor(self._feedback, config.models[name], self._fitted, baseline)
        if self._feedback.target == "ratings":
            return predictor
        # Probabilities are calibrated on validation, which takes a fit that has not seen it, and no risk model.
        without_caution = config.model_copy(update={"recommend": config.recommend.model_copy(update={"caution": 0})})
        prediction = evaluate_models(self._dataset, without_caution).prediction
        assert prediction is not None
        return replace(predictor, curve=prediction.curves[name], baseline_curve=prediction.curves["baseline"])

    def predict(
        self, pairs: DataFrame | pd.DataFrame, user: str = "user_id", item: str = "item_id", time: str | None = None
    ) -> DataFrame:
        """The pairs with a `prediction`: the rating or, for a log without ratings, the probability of a positive."""
        pairs = self._log._as_frame(pairs)
        user_column = F.col(find_column(pairs, "user", user))
        item_column = F.col(find_column(pairs, "item", item))
        with self._log._semantics():
            times = None
            if time:
                time_column = F.col(find_column(pairs, "time", time))
                _, time_type = pairs.select(time_column).dtypes[0]
                times = parse_time(time_column, time_type, self._config.input.time_format)
            return self._predictor.predict(pairs, user_column, item_column, times)
