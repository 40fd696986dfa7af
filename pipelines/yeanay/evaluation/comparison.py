"""The models side by side, and the winner: what `evaluate` works out and later stages and the report read."""

from collections.abc import Mapping

from yeanay.common.estimates import Estimate
from yeanay.common.settings import Record
from yeanay.config.schema import Config
from yeanay.evaluation.metrics import Measurement, Measurements
from yeanay.evaluation.selection import Choice, Option, choose
from yeanay.models import Model


class Result(Record):
    """One model at one caution."""

    option: Option
    metrics: dict[str, dict[str, Estimate]]  # by split, then by name
    # The rest is on the reported split. Paired differences are by the other model's name, then by metric.
    differences: dict[str, dict[str, Estimate]]
    by_activity: dict[str, list[tuple[int, int, float]]]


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


def likes_only_twin(name: str, models: Mapping[str, Model]) -> str | None:
    """A model of the same type that ignores negatives, if this one uses them."""
    if not getattr(models[name], "negatives", False):
        return None
    twins = (other for other, model in models.items() if model.type == models[name].type)
    return next((other for other in twins if not getattr(models[other], "negatives", True)), None)


def can_choose_on(measured: Measurements) -> bool:
    """Whether the validation split has a user with a like that could be recommended."""
    return "validation" in measured and measured["validation"][0.0].counts()["users"] > 0


def _choose(config: Config, measured: Mapping[str, Measurements], names: list[str], has_risk: bool) -> Choice:
    settings = config.recommend
    fixed = None if settings.caution == "auto" else settings.caution * has_risk
    can_choose = can_choose_on(measured[names[0]])
    if len(names) == 1 and (fixed is not None or not can_choose):
        why = "the config names it" + (
            "" if fixed is not None else ", and caution is 0 with no validation to set it on"
        )
        return Choice(Option(names[0], fixed or 0.0), why)
    options = {
        Option(name, caution): measurement
        for name in names
        for caution, measurement in measured[name]["validation"].items()
        if fixed in (None, caution)
    }
    choice = choose(options, settings.k, settings.allowance)
    basis = "it has the best validation nDCG" if len(names) > 1 else "the config names it"
    if choice.is_trade:
        return choice
    return Choice(choice.option, f"{basis}; {'caution is 0 because ' if fixed is None else ''}{choice.reason}")


def compare(config: Config, measured: Mapping[str, Measurements], has_risk: bool) -> Comparison:
    k, named = config.recommend.k, config.recommend.model
    winner, reason, _ = _choose(config, measured, list(measured) if named == "best" else [named], has_risk)
    splits = list(measured["popularity"])
    split = splits[-1] if splits else None
    options = [Option(name, 0.0) for name in measured]
    for name in measured:
        options.append(winner if name == winner.model else _choose(config, measured, [name], has_risk).option)

    def reported(option: Option) -> Measurement:
        return measured[option.model][splits[-1]][option.caution]

    def result(option: Option) -> Result:
        others = {"popularity", likes_only_twin(option.model, config.models), option.model} - {option.name}
        return Result(
            option=option,
            metrics={name: measured[option.model][name][option.caution].estimates() for name in splits},
            differences={
                other: {
                    name: reported(option).minus(reported(Option(other, 0.0)), name, k)
                    for name in ("precision", "ndcg", "fdr")
                }
                for other in sorted(filter(None, others))
                if split
            },
            by_activity={name: reported(option).by_activity(name, k) for name in ("ndcg", "fdr") if split},
        )

    def curve(name: str) -> list[CurvePoint]:
        return [
            CurvePoint(
                caution=caution, **{metric: point.at(metric, k).value for metric in ("precision", "ndcg", "fdr")}
            )
            for caution, point in measured[name][splits[-1]].items()
        ]

    ordered = sorted(set(options), key=lambda option: (list(measured).index(option.model), option.caution))
    return Comparison(
        k=k,
        split=split,
        winner=winner,
        reason=reason,
        results={option.name: result(option) for option in ordered},
        curves={name: curve(name) for name in measured if split},
        counts={name: measured[winner.model][name][0.0].counts() for name in splits},
    )
