"""The evaluation loop, which the nightly job and the notebook API share. It needs no warehouse and no MLflow."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache

from yeanay.common.errors import YeanayError
from yeanay.common.estimates import Estimate
from yeanay.config.schema import Config
from yeanay.dataset.blocks import Dataset
from yeanay.evaluation.comparison import (
    Comparison,
    can_choose_on,
    compare,
    find_rivals,
    is_learned_blend,
    is_plain_yardstick,
)
from yeanay.evaluation.metrics import Measurements, measure
from yeanay.evaluation.selection import FEWEST_DISLIKES, cautions_to_measure
from yeanay.evaluation.similar import next_like_rates
from yeanay.feedback import Feedback
from yeanay.models import Model
from yeanay.models.base import Fitted
from yeanay.scoring.prediction import PredictionResults, Predictor, choose_predictor
from yeanay_udfs.metrics.prediction import Curve


@dataclass(frozen=True)
class Results:
    """The models side by side, and the winners."""

    comparison: Comparison
    prediction: PredictionResults | None
    has_risk: bool
    next_like_rates: dict[str, Estimate] = field(default_factory=dict)  # of the similar items, by split


def dataset_for(dataset: Dataset, model: Model) -> Dataset:
    """Return the log in as many blocks as the model asks for."""
    return dataset.with_partitions(model.own_partitions)


def _needs_risk(dataset: Dataset, caution: float | str) -> bool:
    if not caution or not dataset.everything.label_counts["negative"]:
        return False
    validation = dataset.holdouts.get("validation")
    return caution != "auto" or (validation is not None and validation.label_counts["negative"] >= FEWEST_DISLIKES)


def _require_validation(dataset: Dataset, config: Config, measured: Mapping[str, Measurements]) -> None:
    if len(find_rivals(config)) > 1 and not can_choose_on(measured["popularity"]):
        raise YeanayError(
            "The validation split holds no positive pair that could be recommended, so no model can be chosen: "
            f"{dataset.split_advice('make split.validation larger', 'lengthen horizon')}, or name a recommend.model."
        )


class _Predictors:
    """Measures the models that predict. The baseline must come first, because the others fall back on it."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._errors: dict[str, dict[str, dict[str, Estimate]]] = {}
        self._curves: dict[str, Curve] = {}
        self._baselines: dict[Dataset, Fitted] = {}  # Its users lie in blocks, so each partitioning needs its own.

    def measure(self, name: str, fitted: Fitted, dataset: Dataset) -> None:
        models = self._config.models
        if name == "baseline":
            self._baselines[dataset] = fitted
        if dataset not in self._baselines:
            self._baselines[dataset] = models["baseline"].fit(dataset.training, self._config.seed)
        baseline_curve = self._curves.get("baseline")
        predictor = Predictor(dataset.training, models[name], fitted, self._baselines[dataset], None, baseline_curve)
        calibrated, self._errors[name] = predictor.measure(dataset.holdouts)
        if calibrated.curve:
            self._curves[name] = calibrated.curve

    def results(self) -> PredictionResults | None:
        if not self._errors:
            return None
        winner = choose_predictor(self._errors, self._config.predict.model if self._config.predict else "best")
        return PredictionResults(winner=winner, metrics=self._errors, curves=self._curves)


def evaluate_models(
    dataset: Dataset,
    config: Config,
    fitted_model: Callable[[str], Fitted] | None = None,
    fit_risk: Callable[[Feedback], Fitted] | None = None,
    watch: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> Results:
    """Measure each of the config's models on the holdouts, and choose among them.

    `fitted_model` gives a model's fit on the training split, by name; without it, each is fitted here. `fit_risk`
    does the same for the risk model. `watch` is entered around the work on each model.
    """
    settings = config.recommend
    has_risk = _needs_risk(dataset, settings.caution)
    cautions = cautions_to_measure(settings, has_risk)

    @cache
    def risk_for(blocks: Dataset) -> Fitted | None:
        if not (has_risk and blocks.holdouts):
            return None
        return fit_risk(blocks.training) if fit_risk else settings.risk.fit(blocks.training, config.seed)

    measured = {}
    similar = config.similar
    rates = next_like_rates(dataset, similar) if similar and not similar.model else {}
    predictors = _Predictors(config)
    for name, model in config.models.items():
        blocks = dataset_for(dataset, model)
        is_plain = is_plain_yardstick(name, config)
        # Fitted here, so that it is outside the model's own time.
        risk = None if is_plain or is_learned_blend(model) else risk_for(blocks)
        own = (0.0,) if is_plain else cautions
        with watch(name):
            fitted = fitted_model(name) if fitted_model else model.fit(blocks.training, config.seed)
            measured[name] = measure(blocks.training, blocks.holdouts, fitted, settings, config.ks, risk, own)
            if config.predicts and model.prediction:
                predictors.measure(name, fitted, blocks)
            if similar and similar.model == name:
                rates = next_like_rates(blocks, similar, fitted)
            if name != "baseline":
                dataset.executors.release(fitted.users)
    _require_validation(dataset, config, measured)
    return Results(compare(config, measured, has_risk), predictors.results(), has_risk, rates)


def metric_rows(
    comparison: Comparison, prediction: PredictionResults | None
) -> list[tuple[str, str, str, float, float, float]]:
    """(model, split, metric, value, low, high)."""
    ranked = [(name, result.metrics) for name, result in comparison.results.items()]
    ranked += [(name, comparison.against_twin(name)) for name in comparison.results]
    return [
        (name, split, metric, estimate.value, estimate.low, estimate.high)
        for name, splits in [*ranked, *(prediction.metrics.items() if prediction else ())]
        for split, estimates in splits.items()
        for metric, estimate in estimates.items()
    ]
