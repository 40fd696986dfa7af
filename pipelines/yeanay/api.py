"""For notebooks: the same labels, models and metrics on the caller's DataFrame, with no YAML, warehouse or MLflow."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from typing import Any, Literal, Self

import pandas as pd
from matplotlib.figure import Figure
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.columns import column, column_name, find_column
from yeanay.common.errors import YeanayError
from yeanay.common.times import parse_time, to_microseconds
from yeanay.config.loading import load_config
from yeanay.config.schema import Config, Similar
from yeanay.dataset.blocks import Dataset
from yeanay.evaluation.comparison import Comparison
from yeanay.evaluation.experiment import Experiment, metric_rows
from yeanay.feedback import Feedback
from yeanay.ingest.labels import PROBLEM, RAW, interpret, is_rejected
from yeanay.models.base import Fitted
from yeanay.models.similarity import SimilarItems
from yeanay.nightly.night import AsOf
from yeanay.report.charts import data_uri, trade_chart
from yeanay.report.finding import finding
from yeanay.scoring import ranking
from yeanay.scoring.prediction import PredictionResults, Predictor
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics

Settings = Mapping[str, Any]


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
        wide = rows[rows["split"] == self.comparison.split].pivot(index="model", columns="metric", values="value")
        main = [f"{name}_at_{self.comparison.k}" for name in ("precision", "recall", "ndcg", "fdr", "coverage")]
        return wide.reindex(list(self.comparison.results)).filter([*main, "rmse", "mae", "log_loss", "prediction_auc"])

    def plot(self) -> Figure:
        """Hits against dislikes."""
        return trade_chart(self.comparison)

    def __repr__(self) -> str:
        return f"{finding(self.comparison, self.config)}\n{self.table().round(4)}"

    def _repr_html_(self) -> str:
        table = self.table().to_html(float_format="{:.4f}".format, na_rep="")
        return f'<p>{escape(finding(self.comparison, self.config))}</p>{table}<img src="{data_uri(self.plot())}">'


class Log:
    """Labelled events. Keyword settings are the config's keys, such as `split`, `derive`, `where` and `seed`.

    DataFrames that it and its models return read from `scratch`, so use or save them before `close`. On a cluster,
    `scratch` must be a folder or URI that the driver and the executors share.
    """

    def __init__(
        self, events: DataFrame, *, columns: Mapping[str, str], labels: Sequence[Settings], scratch: str | None = None,
        as_of: AsOf = None, **settings: Any,
    ) -> None:  # fmt: skip
        reading: dict[str, Any] = {
            key: settings.pop(key)
            for key in ("derive", "where", "time_format", "timezone", "float_ids")
            if key in settings
        }
        self._settings: dict[str, Any] = {
            "input": {"table": "events", "columns": dict(columns), **reading},
            "labels": list(labels),
            **settings,
        }
        self._events = events.select(*(column(name).alias(column_name(name)) for name in events.columns))
        self._temporary = None if scratch else tempfile.TemporaryDirectory(prefix="yeanay-")
        self._executors = Executors(events.sparkSession, self._temporary.name if self._temporary else str(scratch))
        self._config = self._with_models({}, model="popularity")
        self._executors.verify()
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
        self._executors.close()
        if self._temporary:
            self._temporary.cleanup()

    @contextmanager
    def _semantics(self) -> Iterator[None]:
        with log_semantics(self._executors.spark, self._config.input.timezone):
            yield

    def _with_models(self, models: Mapping[str, Settings | None], **recommend: Any) -> Config:
        chosen = self._settings.get("recommend", {}) | {
            key: value for key, value in recommend.items() if value is not None
        }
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
        models: Mapping[str, Settings | None],
        *,
        k: int | None = None,
        caution: float | Literal["auto"] | None = None,
    ) -> Evaluation:
        """Fit each model on the training split, and measure it beside popularity. Settings are as under `models`."""
        first = None if self._config.split.validation else next(iter(models), "popularity")
        config = self._with_models(models, k=k, caution=caution, model=first)
        experiment = Experiment(
            self._dataset, config, lambda training: config.recommend.risk.fit(training, config.seed)
        )
        for name, model in config.models.items():
            experiment.add(name, model.fit(self._dataset.with_partitions(model.own_partitions).training, config.seed))
        return Evaluation(config, experiment.comparison(), experiment.prediction())

    def fit(self, type: str = "bpr", **settings: Any) -> "Recommender":
        """A model of this type, fitted on everything."""
        config = self._with_models({type: settings}, model=type)
        dataset = self._dataset.with_partitions(config.models[type].own_partitions)
        return Recommender(self, config, dataset, config.models[type].fit(dataset.everything, config.seed))

    def similar_items(self, k: int = 20, **settings: Any) -> DataFrame:
        """From the neighbourhood engine. Settings are as under `similar`: `measure`, `shrinkage` and so on."""
        similar = (
            load_config(self._settings | {"recommend": {"model": "bpr"}, "similar": {"k": k, **settings}}).similar
            or Similar()
        )
        return SimilarItems.by_measure(self._dataset.everything, similar, similar.k).to_frame()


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

    def recommend(self, k: int | None = None, *, caution: float = 0, because: int | None = None) -> DataFrame:
        """Every user's list, as in the `recommendations` table. `Log.evaluate` finds a good caution."""
        settings = self._log._with_models({}, model="popularity", k=k, caution=caution, because=because).recommend
        if settings.caution == "auto":
            raise YeanayError("caution is a number here: `Log.evaluate(...).caution` is the one that auto chooses.")
        return ranking.recommend(
            self._feedback, self._fitted, settings, self._risk if caution else None, caution
        ).to_frame()

    def similar_items(self, k: int = 20) -> DataFrame:
        """By the cosine of the model's item vectors."""
        return SimilarItems.by_vectors(self._feedback, self._fitted.items, Similar(k=k).k).to_frame()

    @cached_property
    def _predictor(self) -> Predictor:
        name, seed = self._config.recommend.model, self._config.seed
        if not self._config.models[name].prediction:
            raise YeanayError(f"{name} ranks items but does not predict values: use mf, svd, item_knn or user_knn.")
        config = load_config(self._config.model_dump() | {"predict": {"model": name}})
        predictor = Predictor(
            self._feedback, config.models[name], self._fitted, config.models["baseline"].fit(self._feedback, seed)
        )
        if self._feedback.target == "ratings":
            return predictor
        # Probabilities are calibrated on validation, which takes a fit that has not seen it.
        quiet = config.model_copy(update={"recommend": config.recommend.model_copy(update={"caution": 0})})
        experiment = Experiment(self._dataset, quiet, lambda _: self._risk)
        for each in dict.fromkeys(("baseline", name)):
            experiment.add(
                each,
                config.models[each].fit(
                    self._dataset.with_partitions(config.models[each].own_partitions).training, seed
                ),
            )
        return replace(predictor, curve=experiment.curves[name], baseline_curve=experiment.curves["baseline"])

    def predict(
        self, pairs: DataFrame, user: str = "user_id", item: str = "item_id", time: str | None = None
    ) -> DataFrame:
        """The pairs with a `prediction`: the rating or, for a log without ratings, the probability of a positive."""
        names = {"user": user, "item": item} | ({"time": time} if time else {})
        pairs = pairs.toDF(*map(column_name, pairs.columns))
        found = {role: F.col(find_column(pairs, role, name)) for role, name in names.items()}
        with self._log._semantics():
            at = (
                parse_time(found["time"], pairs.select(found["time"]).dtypes[0][1], self._config.input.time_format)
                if time
                else None
            )
            return self._predictor.predict(pairs, found["user"], found["item"], at)
