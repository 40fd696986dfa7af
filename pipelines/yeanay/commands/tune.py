"""`yeanay tune`: searches each model's own ranges on validation, with the log prepared once."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import optuna
import yaml
from pyspark.sql import SparkSession

from yeanay.common import terminal
from yeanay.common.errors import YeanayError, suggest
from yeanay.common.settings import parse_duration
from yeanay.common.times import to_microseconds
from yeanay.config.schema import Config, Recommend
from yeanay.dataset.blocks import Dataset
from yeanay.evaluation.experiment import dataset_for
from yeanay.evaluation.metrics import Measurement, measure
from yeanay.evaluation.selection import Option, choose
from yeanay.models.base import Model, Range
from yeanay.nightly import stages
from yeanay.nightly.context import AsOf, Context, open_context
from yeanay.nightly.job import recover
from yeanay.store.lock import LockLost

DEFAULT_TRIALS = 20
_RANDOM_TRIALS = 6  # before the search starts to follow what it has found


@dataclass(frozen=True)
class Trial:
    number: int  # 0 has the config's own settings
    model: Model
    validation: Measurement


def _suggest(trial: optuna.Trial, name: str, bounds: Range) -> float:
    if isinstance(bounds.low, int) and isinstance(bounds.high, int):
        return trial.suggest_int(name, bounds.low, bounds.high, log=bounds.log)
    value = trial.suggest_float(name, bounds.low, bounds.high, log=bounds.log)
    return float(f"{value:.3g}")


def _run_trial(context: Context, dataset: Dataset, name: str, model: Model, number: int) -> Trial:
    """Fit on the training split as a night does, and measure on validation alone."""
    config = context.config
    title = f"{name} trial {number}"
    blocks = dataset_for(dataset, model)
    with stages.child_run(context, title, name, model, dataset.partitions) as child:
        fitted, _ = stages.fit_on_training(child, dataset, model, title)
        holdouts = {"validation": blocks.holdouts["validation"]}
        measured = measure(blocks.training, holdouts, fitted, config.recommend, config.ks, with_auc=False)
        context.executors.release(fitted.users)
        validation = measured["validation"][0.0]
        child.run.log_metrics({metric: found.value for metric, found in validation.estimates().items()}, "validation_")
    if not validation.counts()["users"]:
        raise YeanayError("The validation split holds no positive pair to tune on: make split.validation larger.")
    return Trial(number, model, validation)


def _search(context: Context, dataset: Dataset, name: str, count: int | None, deadline: float | None) -> list[Trial]:
    """Climb validation nDCG from the config's settings, for `count` trials or until the deadline."""
    base = context.config.models[name]
    trials = [_run_trial(context, dataset, name, base, 0)]

    def objective(proposal: optuna.Trial) -> float:
        number = proposal.number + 1
        settings = {key: _suggest(proposal, key, bounds) for key, bounds in base.ranges().items()}
        try:
            trials.append(_run_trial(context, dataset, name, base.model_copy(update=settings), number))
        except LockLost:
            raise
        except YeanayError as error:  # Such as a learning rate at which training diverges.
            terminal.say(f"  {name} trial {number} failed: {error}")
            raise optuna.TrialPruned from error
        return trials[-1].validation.at("ndcg", context.config.recommend.k).value

    seconds_left = None if deadline is None else deadline - time.monotonic()
    if seconds_left is None or seconds_left > 0:
        sampler = optuna.samplers.TPESampler(seed=context.config.seed, n_startup_trials=_RANDOM_TRIALS)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.optimize(objective, n_trials=count - 1 if count else None, timeout=seconds_left)
    return trials


def _best_trial(trials: Sequence[Trial], settings: Recommend) -> Trial:
    """Choose by the rule that picks a night's winner, dislikes included."""
    by_option = {Option(str(trial.number), 0): trial for trial in trials}
    measured = {option: trial.validation for option, trial in by_option.items()}
    return by_option[choose(measured, settings).option]


def _result_table(searches: Mapping[str, Sequence[Trial]], settings: Recommend) -> str:
    k = settings.k
    rows = []
    for name, trials in searches.items():
        best = _best_trial(trials, settings)
        changes = [
            f"{trials[0].validation.at(metric, k).value:.4f} -> {best.validation.at(metric, k).value:.4f}"
            for metric in ("ndcg", "fdr")
        ]
        rows.append([name, str(len(trials)), str(best.number), *changes])
    return terminal.table(["model", "trials", "best", f"validation nDCG@{k}", f"FDR@{k}"], rows)


def _settings_to_paste(model: Model) -> dict[str, object]:
    return model.model_dump(mode="json", include={*model.ranges(), *model.model_fields_set})


def _names_to_tune(config: Config, wanted: list[str]) -> list[str]:
    tunable = [name for name, model in config.models.items() if model.ranges()]
    if not config.split.has_validation:
        raise YeanayError("Tuning needs a validation split: add --set split.validation=0.1.")
    if not tunable:
        raise YeanayError("No model in the config has settings to search.")
    for name in wanted:
        if name not in tunable:
            raise YeanayError(f"--model {name} is not a model with settings to search; {suggest(name, tunable)}")
    return wanted or tunable


def _budget_seconds(budget: str | None) -> float | None:
    try:
        return parse_duration(budget).total_seconds() if budget else None
    except ValueError as error:
        raise YeanayError(f"--time {error}.") from None


def _fair_deadline(deadline: float | None, models_left: int) -> float | None:
    """Give the next model an equal share of the time that is left."""
    if deadline is None:
        return None
    now = time.monotonic()
    return now + (deadline - now) / models_left


def tune(
    config: Config,
    spark: SparkSession | None = None,
    *,
    as_of: AsOf = None,
    models: list[str] | None = None,
    trials: int | None = None,
    budget: str | None = None,
) -> dict[str, dict[str, object]]:
    """Return the best settings by model. `trials` is for each model; `budget`, such as 30m, is shared among them."""
    names = _names_to_tune(config, models or [])
    seconds = _budget_seconds(budget)
    if not trials and not seconds:
        trials = DEFAULT_TRIALS
    moment = to_microseconds(as_of)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with open_context(config, spark, "tune", moment) as context:
        recover(context)
        stages.ingest(context)
        snapshot, _ = stages.label(context, moment)
        stages.split(context, snapshot.dataset)
        deadline = time.monotonic() + seconds if seconds else None
        searches = {}
        best = {}
        for done, name in enumerate(names):
            own_deadline = _fair_deadline(deadline, len(names) - done)
            searches[name] = _search(context, snapshot.dataset, name, trials, own_deadline)
            best[name] = _settings_to_paste(_best_trial(searches[name], config.recommend).model)
        text = yaml.safe_dump({"models": best}, sort_keys=False, default_flow_style=None, width=1000)
        context.run.log_text(text, "tuned.yaml")
    terminal.say(f"\n{_result_table(searches, config.recommend)}\n")
    terminal.show(text)
    return best
