"""The models side by side, and the winner: what `evaluate` works out and later stages and the report read."""

import math
from collections.abc import Mapping

from yeanay.common.estimates import Estimate
from yeanay.common.settings import Record
from yeanay.config.schema import Config
from yeanay.evaluation.metrics import Measurement, Measurements
from yeanay.evaluation.selection import Choice, Option, choose
from yeanay.models import BASELINES, Model
from yeanay.models.blend import Blend

COMPARED = ("precision", "ndcg", "fdr")


class Result(Record):
    """One model at one caution."""

    option: Option
    metrics: dict[str, dict[str, Estimate]]  # by split, then by name
    # The rest is on the reported split. Paired differences are by the other model's name, then by metric.
    differences: dict[str, dict[str, Estimate]]
    by_activity: dict[str, list[tuple[int, int, float]]]
    twin: str | None = None  # the model's likes-only form


class CurvePoint(Record):
    caution: float
    precision: float
    ndcg: float
    fdr: float


class Comparison(Record):
    k: int
    split: str | None  # the one that is reported: test, or validation where there is no test
    winner: Option
    reason: str
    results: dict[str, Result]
    curves: dict[str, list[CurvePoint]]
    counts: dict[str, dict[str, int]]  # by split

    def figure(self, name: str, metric: str) -> Estimate | None:
        return self.results[name].metrics[self.split].get(f"{metric}_at_{self.k}") if self.split else None

    def against_twin(self, name: str) -> dict[str, dict[str, Estimate]]:
        """What dislikes add to a model that has a twin, in the form of `Result.metrics`."""
        result = self.results[name]
        if not (self.split and result.twin):
            return {}
        differences = result.differences[result.twin].items()
        known = {metric: difference for metric, difference in differences if not math.isnan(difference.value)}
        return {self.split: {f"{metric}_at_{self.k}_minus_twin": found for metric, found in known.items()}}


def likes_only_twin(name: str, models: Mapping[str, Model]) -> str | None:
    """A model of the same type that ignores negatives, if this one uses them."""
    if not getattr(models[name], "negatives", False):
        return None
    if isinstance(model := models[name], Blend):
        return next((other for other in models if models[other] == model.twin()), None)
    twins = (other for other in models if models[other].type == model.type)
    return next((other for other in twins if not getattr(models[other], "negatives", True)), None)


def can_choose_on(measured: Measurements) -> bool:
    """Whether the validation split has a user with a like that could be recommended."""
    return "validation" in measured and measured["validation"][0.0].counts()["users"] > 0


def _choose(config: Config, measured: Mapping[str, Measurements], names: list[str], has_risk: bool) -> Choice:
    """The best of the named models and their cautions, on validation."""
    settings = config.recommend
    fixed = None if settings.caution == "auto" else settings.caution * has_risk
    alone = "it has no rival in the config" if settings.model == "best" else "the config names it"
    if len(names) == 1 and fixed is not None:
        return Choice(Option(names[0], fixed), alone)
    if len(names) == 1 and not can_choose_on(measured[names[0]]):
        return Choice(Option(names[0], 0.0), f"{alone}, and caution is 0 with no validation to set it on")
    options = {
        Option(name, caution): measurement
        for name in names
        for caution, measurement in measured[name]["validation"].items()
        if fixed in (None, caution)
    }
    choice = choose(options, settings)
    if choice.is_trade:
        return choice
    basis = "it has the best validation nDCG" if len(names) > 1 else alone
    if not options[choice.option].counts()["negatives"]:
        return Choice(choice.option, basis)
    return Choice(choice.option, f"{basis}; {'caution is 0 because ' if fixed is None else ''}{choice.reason}")


def _result(config: Config, measured: Mapping[str, Measurements], option: Option, split: str | None) -> Result:
    """`split` is the reported one."""
    metrics = {name: cautions[option.caution].estimates() for name, cautions in measured[option.model].items()}
    if split is None:
        return Result(option=option, metrics=metrics, differences={}, by_activity={})
    k = config.recommend.k
    own = measured[option.model][split][option.caution]
    twin = likes_only_twin(option.model, config.models)
    yardsticks = {"popularity", "trending", twin, option.model}
    others = (measured.keys() & yardsticks) - {option.name}
    differences = {
        other: {metric: own.minus(measured[other][split][0.0], metric, k) for metric in COMPARED}
        for other in sorted(others)
    }
    by_activity = {metric: own.by_activity(metric, k) for metric in ("ndcg", "fdr")}
    return Result(option=option, metrics=metrics, differences=differences, by_activity=by_activity, twin=twin)


def _curve(by_caution: Mapping[float, Measurement], k: int) -> list[CurvePoint]:
    return [
        CurvePoint(caution=caution, **{metric: measurement.at(metric, k).value for metric in COMPARED})
        for caution, measurement in by_caution.items()
    ]


def is_learned_blend(model: Model) -> bool:
    return isinstance(model, Blend) and model.is_learned


def is_plain_yardstick(name: str, config: Config) -> bool:
    """A baseline beside a learned blend is measured without caution, which spares a night the separate risk model."""
    rivals = find_rivals(config)
    return name in BASELINES and name not in rivals and all(is_learned_blend(config.models[own]) for own in rivals)


def find_rivals(config: Config) -> list[str]:
    """The models that may win.

    A learned blend knows all that the baselines and its twin do, and its final fit also learns from the holdout. That
    one of them led it on a single night says little about the next, so they are only yardsticks beside it.
    """
    if config.recommend.model != "best":
        return [config.recommend.model]
    blends = [name for name, model in config.models.items() if is_learned_blend(model)]
    yardsticks = {*BASELINES, *(likes_only_twin(name, config.models) for name in blends)} if blends else set()
    return [name for name in config.models if name not in yardsticks]


def compare(config: Config, measured: Mapping[str, Measurements], has_risk: bool) -> Comparison:
    """Choose the winner, and describe each model without caution and at its own best."""
    k = config.recommend.k
    rivals = find_rivals(config)
    winner, reason, _ = _choose(config, measured, rivals, has_risk)
    split = next(reversed(measured[winner.model]), None)
    results = {}
    for name in measured:
        has_caution = has_risk and not is_plain_yardstick(name, config)
        best = winner if name == winner.model else _choose(config, measured, [name], has_caution).option
        for option in dict.fromkeys([Option(name, 0.0), best]):
            results[option.name] = _result(config, measured, option, split)
    return Comparison(
        k=k,
        split=split,
        winner=winner,
        reason=reason,
        results=results,
        curves={name: _curve(splits[split], k) for name, splits in measured.items() if split},
        counts={name: cautions[0.0].counts() for name, cautions in measured[winner.model].items()},
    )
