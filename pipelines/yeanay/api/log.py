"""A labelled log in a notebook."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, Literal, Self

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.api.evaluation import Evaluation
from yeanay.api.recommender import Recommender
from yeanay.common.columns import column_name
from yeanay.common.errors import YeanayError
from yeanay.common.times import to_microseconds
from yeanay.config.loading import load_config
from yeanay.config.schema import Config
from yeanay.dataset.blocks import Dataset
from yeanay.evaluation.backtest import run_backtest
from yeanay.evaluation.experiment import dataset_for, evaluate_models
from yeanay.evaluation.similar import find_similar
from yeanay.ingest.labels import PROBLEM, RAW, interpret, is_rejected
from yeanay.ingest.reading import stored_columns
from yeanay.nightly.context import AsOf
from yeanay.scoring.visitors import popular_items
from yeanay.spark.executors import Executors
from yeanay.spark.scratch import read_rows
from yeanay.spark.session import log_semantics

Settings = Mapping[str, Any]
_DEFAULT_MODELS: Mapping[str, Settings | None] = {"blend": {}}
_INPUT_KEYS = ("derive", "where", "time_format", "timezone", "float_ids")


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
            rows = read_rows(self._executors.spark, self._executors.scratch.save_frame(rows))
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

    def fit(self, type: str = "blend", **settings: Any) -> Recommender:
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
