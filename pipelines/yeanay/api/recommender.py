"""What `Log.fit` gives."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.columns import find_column
from yeanay.common.errors import YeanayError
from yeanay.common.times import parse_time
from yeanay.config.loading import load_config
from yeanay.config.schema import Config, Similar
from yeanay.dataset.blocks import Dataset
from yeanay.dataset.items import require_categories
from yeanay.evaluation.experiment import evaluate_models
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted
from yeanay.models.similarity import SimilarItems
from yeanay.scoring.prediction import Predictor
from yeanay.scoring.ranking import Ranking

if TYPE_CHECKING:
    from yeanay.api.log import Log


@dataclass(frozen=True, repr=False)
class Recommender:
    """A model fitted on a whole log."""

    _log: "Log"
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
