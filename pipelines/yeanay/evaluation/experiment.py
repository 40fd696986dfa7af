"""Measures fitted models on the holdouts, and compares them. The nightly job and the notebook API both use it."""

from collections.abc import Callable

from yeanay.common.errors import YeanayError
from yeanay.common.estimates import Estimate
from yeanay.config.schema import Config
from yeanay.dataset.blocks import Dataset
from yeanay.evaluation.comparison import Comparison, can_choose_on, compare
from yeanay.evaluation.metrics import Measurements, measure
from yeanay.evaluation.selection import FEWEST_DISLIKES, cautions_to_measure
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted
from yeanay.scoring.prediction import PredictionResults, Predictor, choose_predictor
from yeanay_udfs.models.prediction import Curve


def _needs_risk(dataset: Dataset, caution: float | str) -> bool:
    if not caution or not dataset.everything.label_counts["negative"]:
        return False
    validation = dataset.holdouts.get("validation")
    return caution != "auto" or (validation is not None and validation.label_counts["negative"] >= FEWEST_DISLIKES)


class Experiment:
    def __init__(self, dataset: Dataset, config: Config, fit_risk: Callable[[Feedback], Fitted]) -> None:
        self.dataset, self.config, self.fit_risk = dataset, config, fit_risk
        self.has_risk = _needs_risk(dataset, config.recommend.caution)
        self.measured: dict[str, Measurements] = {}
        self.errors: dict[str, dict[str, dict[str, Estimate]]] = {}
        self.curves: dict[str, Curve] = {}
        # Their users lie in blocks, so there is one of each for every partition count.
        self._risks: dict[int, Fitted] = {}
        self._baselines: dict[int, Fitted] = {}

    def risk(self, dataset: Dataset) -> Fitted | None:
        if self.has_risk and dataset.holdouts and dataset.partitions not in self._risks:
            self._risks[dataset.partitions] = self.fit_risk(dataset.training)
        return self._risks.get(dataset.partitions)

    def add(self, name: str, fitted: Fitted) -> None:
        """Models come in the config's order, in which the baseline precedes those that fall back on it."""
        config, model = self.config, self.config.models[name]
        dataset = self.dataset.with_partitions(model.own_partitions)
        training, cautions = dataset.training, cautions_to_measure(config.recommend, self.has_risk)
        self.measured[name] = measure(
            training, dataset.holdouts, fitted, config.recommend, config.ks, self.risk(dataset), cautions
        )
        if not (config.predicts and model.prediction):
            return
        if dataset.partitions not in self._baselines:
            self._baselines[dataset.partitions] = (
                fitted if name == "baseline" else config.models["baseline"].fit(training, config.seed)
            )
        predictor = Predictor(
            training, model, fitted, self._baselines[dataset.partitions], None, self.curves.get("baseline")
        )
        predictor, self.errors[name] = predictor.measure(dataset.holdouts)
        self.curves |= {name: predictor.curve} if predictor.curve else {}

    def comparison(self) -> Comparison:
        has_rivals = self.config.recommend.model == "best" and len(self.measured) > 1
        if has_rivals and not can_choose_on(self.measured["popularity"]):
            raise YeanayError(
                "The validation split holds no positive pair that could be recommended, so no model can be chosen: "
                f"{self.dataset.split_advice('make split.validation larger')}, or name a recommend.model."
            )
        return compare(self.config, self.measured, self.has_risk)

    def prediction(self) -> PredictionResults | None:
        if not self.errors:
            return None
        winner = choose_predictor(self.errors, self.config.predict.model if self.config.predict else "best")
        return PredictionResults(winner=winner, metrics=self.errors, curves=self.curves)


def metric_rows(
    comparison: Comparison, prediction: PredictionResults | None
) -> list[tuple[str, str, str, float, float, float]]:
    """(model, split, metric, value, low, high)."""
    ranked = [(name, result.metrics) for name, result in comparison.results.items()]
    return [
        (name, split, metric, estimate.value, estimate.low, estimate.high)
        for name, splits in [*ranked, *(prediction.metrics.items() if prediction else ())]
        for split, estimates in splits.items()
        for metric, estimate in estimates.items()
    ]
