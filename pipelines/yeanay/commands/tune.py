"""`yeanay tune`: searches each model's own ranges on validation, with the log prepared once."""

import time
from typing import Any

import optuna
import yaml
from pyspark.sql import SparkSession

from yeanay.common import terminal
from yeanay.common.errors import YeanayError, suggest
from yeanay.common.settings import parse_duration
from yeanay.config.schema import Config
from yeanay.evaluation.metrics import Measurement, measure
from yeanay.evaluation.selection import Option, choose
from yeanay.models.base import Model, Range
from yeanay.nightly import stages
from yeanay.nightly.job import recover
from yeanay.nightly.night import AsOf, Night, open_night

DEFAULT_TRIALS = 20


def _suggest(trial: optuna.Trial, name: str, bounds: Range) -> float:
    if isinstance(bounds.low, int) and isinstance(bounds.high, int):
        return trial.suggest_int(name, bounds.low, bounds.high, log=bounds.log)
    return float(f"{trial.suggest_float(name, bounds.low, bounds.high, log=bounds.log):.3g}")


def _run_trial(night: Night, name: str, model: Model, number: int) -> Measurement:
    config, dataset = night.config, night.dataset_for(name)
    with night.run.tracker.start(f"{name} trial {number}", night.run, {"model": name}).active() as child:
        child.log_params(model.model_dump(mode="json"))
        fitted, training = night.fit(model, dataset.training, f"{name} trial {number}", "train", child)
        validation = {"validation": dataset.holdouts["validation"]}
        measured = measure(dataset.training, validation, fitted, config.recommend, config.ks, with_auc=False)
        night.executors.release(fitted.users)
        child.log_curve(training.curve)
        measurement = measured["validation"][0.0]
        child.log_metrics({metric: found.value for metric, found in measurement.estimates().items()}, "validation_")
    if not measurement.counts()["users"]:
        raise YeanayError("The validation split holds no positive pair to tune on: make split.validation larger.")
    return measurement


def _tune_model(night: Night, name: str, trials: int | None, seconds: float | None) -> tuple[Model, list[str]]:
    """The search climbs nDCG; the rule that picks a night's winner, dislikes included, then picks the trial."""
    base, settings, started = night.config.models[name], night.config.recommend, time.monotonic()
    models = {"0": base}
    measured = {Option("0", 0): _run_trial(night, name, base, 0)}  # What the config has now is the one to beat.

    def objective(trial: optuna.Trial) -> float:
        number = trial.number + 1
        model = base.model_copy(update={key: _suggest(trial, key, bounds) for key, bounds in base.ranges().items()})
        try:
            measurement = _run_trial(night, name, model, number)
        except YeanayError as error:  # Such as a rate at which training diverges.
            terminal.say(f"  {name} trial {number} failed: {error}")
            raise optuna.TrialPruned from error
        models[str(number)], measured[Option(str(number), 0)] = model, measurement
        return measurement.at("ndcg", settings.k).value

    sampler = optuna.samplers.TPESampler(seed=night.config.seed, n_startup_trials=6)
    left = None if seconds is None else seconds - (time.monotonic() - started)
    if left is None or left > 0:
        optuna.create_study(direction="maximize", sampler=sampler).optimize(objective, trials and trials - 1, left)
    best = choose(measured, settings.k, settings.allowance).option
    figures = [
        " -> ".join(f"{measured[option].at(metric, settings.k).value:.4f}" for option in (Option("0", 0), best))
        for metric in ("ndcg", "fdr")
    ]
    return models[best.model], [name, str(len(models)), best.model, *figures]


def _names_to_tune(config: Config, wanted: list[str]) -> list[str]:
    tunable = [name for name, model in config.models.items() if model.ranges()]
    if not config.split.validation:
        raise YeanayError("Tuning needs a validation split: add --set split.validation=0.1.")
    if not tunable:
        raise YeanayError("No model in the config has settings to search.")
    for name in wanted:
        if name not in tunable:
            raise YeanayError(f"--model {name} is not a model with settings to search; {suggest(name, tunable)}")
    return wanted or tunable


def tune(
    config: Config,
    spark: SparkSession | None = None,
    *,
    as_of: AsOf = None,
    models: list[str] | None = None,
    trials: int | None = None,
    budget: str | None = None,
) -> dict[str, dict[str, Any]]:
    """The best settings by model. `trials` is for each model; `budget`, such as 30m, is shared among them."""
    names = _names_to_tune(config, models or [])
    try:
        seconds = parse_duration(budget).total_seconds() if budget else None
    except ValueError as error:
        raise YeanayError(f"--time {error}.") from None
    trials = trials or (None if seconds else DEFAULT_TRIALS)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    best, rows = {}, []
    with open_night(config, spark, as_of, "tune") as night:
        recover(night)
        stages.ingest(night)
        stages.split(night)
        deadline = time.monotonic() + seconds if seconds else None
        for done, name in enumerate(names):
            share = deadline and (deadline - time.monotonic()) / (len(names) - done)
            model, row = _tune_model(night, name, trials, share)
            best[name] = model.model_dump(mode="json", include={*model.ranges(), *model.model_fields_set})
            rows.append(row)
        text = yaml.safe_dump({"models": best}, sort_keys=False, default_flow_style=None, width=1000)
        night.run.log_text(text, "tuned.yaml")
    k = config.recommend.k
    terminal.say(f"\n{terminal.table(['model', 'trials', 'best', f'validation nDCG@{k}', f'FDR@{k}'], rows)}\n")
    terminal.show(text)
    return best
