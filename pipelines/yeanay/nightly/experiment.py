"""The evaluation loop, which the nightly job and the notebook API share. It needs no warehouse and no MLflow."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from yeanay.config.schema import Config
from yeanay.dataset.blocks import Dataset
from yeanay.evaluation.comparison import Comparison
from yeanay.evaluation.experiment import Experiment
from yeanay.feedback import Feedback
from yeanay.models import Model
from yeanay.models.base import Fitted
from yeanay.scoring.prediction import PredictionResults


@dataclass(frozen=True)
class Results:
    """The models side by side, and the winners."""

    comparison: Comparison
    prediction: PredictionResults | None
    has_risk: bool


def dataset_for(dataset: Dataset, model: Model) -> Dataset:
    """Return the log in as many blocks as the model asks for."""
    return dataset.with_partitions(model.own_partitions)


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

    def fit_on_training(name: str) -> Fitted:
        model = config.models[name]
        return model.fit(dataset_for(dataset, model).training, config.seed)

    def fit_risk_quietly(training: Feedback) -> Fitted:
        return config.recommend.risk.fit(training, config.seed)

    fitted_model = fitted_model or fit_on_training
    experiment = Experiment(dataset, config, fit_risk or fit_risk_quietly)
    for name, model in config.models.items():
        experiment.risk(dataset_for(dataset, model))  # Fitted here, so that it is outside the model's own time.
        with watch(name):
            fitted = fitted_model(name)
            experiment.add(name, fitted)
            if name != "baseline":  # The other predictors fall back on it.
                dataset.executors.release(fitted.users)
    return Results(experiment.comparison(), experiment.prediction(), experiment.has_risk)
