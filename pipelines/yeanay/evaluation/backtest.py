"""Replays the log's last horizons: each night's models know only its past, and are scored on what came next."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from yeanay.common.errors import YeanayError
from yeanay.common.estimates import Estimate
from yeanay.common.settings import format_microseconds
from yeanay.common.times import format_time
from yeanay.config.schema import Config
from yeanay.dataset.blocks import Dataset
from yeanay.evaluation.comparison import COMPARED, likes_only_twin
from yeanay.evaluation.experiment import dataset_for
from yeanay.evaluation.metrics import Measurement, measure

POOLED = "all"


class Row(NamedTuple):
    """One figure. Unless `against` is empty, it is the paired difference from that model."""

    model: str
    night: str  # its cut, or POOLED
    metric: str
    against: str
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Backtest:
    config: Config
    horizon: int
    nights: dict[int, dict[str, Measurement]]  # by cut, the earliest first, and then by model

    def pooled(self, name: str) -> Measurement:
        """Over all nights. A user's nights are in one group, so the intervals allow for their being alike."""
        return reduce(Measurement.plus, (night[name] for night in self.nights.values()))

    def difference(self, name: str, other: str, metric: str) -> Estimate:
        return self.pooled(name).minus(self.pooled(other), metric, self.config.recommend.k)

    def yardsticks(self, name: str) -> list[str]:
        return [other for other in ("trending", likes_only_twin(name, self.config.models)) if other and other != name]

    def rows(self) -> Iterator[Row]:
        k = self.config.recommend.k
        for name in self.config.models:
            by_night = {format_time(cut): night[name] for cut, night in self.nights.items()}
            for night, measurement in (by_night | {POOLED: self.pooled(name)}).items():
                for metric in (*COMPARED, "recall"):
                    yield Row(name, night, f"{metric}_at_{k}", "", *measurement.at(metric, k))
            for other in self.yardsticks(name):
                for metric in COMPARED:
                    yield Row(name, POOLED, f"{metric}_at_{k}", other, *self.difference(name, other, metric))


def require_replayable(config: Config, nights: int) -> None:
    if "time" not in config.roles:
        raise YeanayError("A backtest replays the log in order of time: set input.columns.time.")
    if config.split.by != "time":
        raise YeanayError(f"A backtest cuts the log by time, and split.by is {config.split.by}: set it to time.")
    if nights < 1:
        raise YeanayError(f"A backtest needs at least one night, not {nights}.")


def _cuts(dataset: Dataset, nights: int) -> list[int]:
    span = dataset.span
    assert span
    most = max(span.last - span.first - 1, 0) // dataset.horizon
    if nights > most:
        raise YeanayError(
            f"The log has a past for only {most} nights of {format_microseconds(dataset.horizon)}, not {nights}: "
            "ask for fewer, or shorten horizon."
        )
    return [span.last - number * dataset.horizon for number in range(nights, 0, -1)]


def _measure_night(dataset: Dataset, config: Config, name: str, cut: int) -> Measurement:
    """At the config's caution where that is a number. `auto` would take a validation split, so it counts as 0."""
    settings = config.recommend
    model = config.models[name]
    known, later = dataset_for(dataset, model).night(cut)
    fitted = model.fit(known, config.seed)
    caution = 0.0 if settings.caution == "auto" or not known.label_counts["negative"] else settings.caution
    risk = None
    if caution and not fitted.items.has_own_risk:
        risk = known.remember(settings.risk, lambda: settings.risk.fit(known, config.seed))
    measured = measure(known, {"night": later}, fitted, settings, (settings.k,), risk, [caution], with_auc=False)
    dataset.executors.release(fitted.users)
    return measured["night"][caution]


def run_backtest(
    dataset: Dataset, config: Config, nights: int, watch: Callable[[str], AbstractContextManager[object]] = nullcontext
) -> Backtest:
    """A night with no like before it, or none in it, is left out. `watch` is entered around each night's work."""
    require_replayable(config, nights)
    for model in config.models.values():
        model.refuse_if_unsuited(dataset.everything)
    measured = {}
    for cut in _cuts(dataset, nights):
        with watch(f"Night of {format_time(cut)}"):
            if all(part.label_counts["positive"] for part in dataset.night(cut)):
                measured[cut] = {name: _measure_night(dataset, config, name, cut) for name in config.models}
    if not measured:
        raise YeanayError("None of these nights has likes both before and after its cut: lengthen horizon.")
    return Backtest(config, dataset.horizon, measured)
