"""Matrix factorisation of the observed ratings, to predict others."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from yeanay.feedback import Feedback
from yeanay.models.base import BlockModel, Epochs, Fitted, Progress, Range, Rank, no_progress
from yeanay.models.training import alternate, train_rounds
from yeanay_udfs.data.feedback import training_weights
from yeanay_udfs.models import mf, sgd

# Near zero a product of factors has no gradient, and SGD would spend its first epochs getting away.
_START_SCALE = 5


class Mf(BlockModel):
    type: str = "mf"
    solver: Literal["sgd", "als"] = "sgd"
    rank: Rank = 32
    epochs: Epochs = 30
    learning_rate: float = Field(default=0.55, gt=0)
    regularization: float = Field(default=0.03, ge=0)
    """A row's penalty for each of its ratings."""
    prior: float = Field(default=6.0, ge=0)
    """A row's penalty however few ratings it has."""
    bias_prior: float = Field(default=5.0, ge=0)
    biases: bool = True
    confidence: bool = False
    """Weigh each rating by its pair's confidence."""
    temporal: bool = False
    """An item bias for each period, and a user bias and factors that drift."""
    periods: int = Field(default=12, ge=1, le=1000)
    temporal_prior: float = Field(default=40.0, ge=0)
    """The prior of a drifting user bias. Drifting factors and a period's item bias have 4 times as much."""

    search: ClassVar = {
        "rank": Range(8, 128),
        "learning_rate": Range(0.1, 1.0),
        "regularization": Range(0.005, 0.15),
        "prior": Range(0.5, 20.0),
    }

    @property
    def prediction(self) -> Literal["purpose"]:
        return "purpose"

    def unmet_need(self, roles: set[str]) -> str | None:
        return "sets temporal, which needs input.columns.time" if self.temporal and "time" not in roles else None

    def _confidence_scale(self, feedback: Feedback) -> float:
        if not self.confidence:
            return 0.0
        weights = feedback.executors.map(training_weights, feedback.pairs, negatives=False, recency=None)
        return feedback.label_counts["positive"] / (float(weights.total("positive_sum")) or 1.0)

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        executors, targets, (first, last) = feedback.executors, feedback.targets, feedback.span or (0, 0)
        periods = mf.Periods(first, (last - first + 1) / self.periods, self.periods) if self.temporal else None
        # In units of the ratings' deviation, one set of settings suits five stars, ten points and 0 or 1.
        unit, is_als = targets.deviation or 1.0, self.solver == "als"
        data = executors.map(
            mf.prepare, feedback.pairs, kind=feedback.target, mean=targets.mean, unit=unit, periods=periods,
            scale=self._confidence_scale(feedback), item_sizes=feedback.item_counts.sum(axis=1),
            item_blocks=feedback.item_blocks * is_als,
        )  # fmt: skip
        settings = mf.Settings(
            self.learning_rate,
            self.regularization,
            self.prior,
            self.bias_prior,
            self.temporal_prior,
            self.biases,
            self.temporal,
        )
        items = sgd.start_vectors(feedback.item_count, self.rank, seed)
        items["vectors"] *= _START_SCALE
        items |= {"period_bias": np.zeros((feedback.item_count, self.periods), np.float32)} if periods else {}
        if is_als:
            del items["steps"]
            users = alternate(
                feedback, data, (mf.solve_users, mf.solve_items), settings, items=items, epochs=self.epochs,
                report=lambda loss: progress(self.epochs, {"loss": loss / max(targets.size, 1)}),
            )  # fmt: skip
        else:
            users, items = train_rounds(
                executors, data, mf.epoch, settings, items=items, epochs=self.epochs, seed=seed, progress=progress,
                start_users=mf.start_users,
                merging=sgd.Merging(0.4, (1.5 * self.learning_rate, 0.1 * self.learning_rate)),
            )  # fmt: skip
            executors.release(data)
        items = {name: array * np.float32(unit) for name, array in items.items()} | {"mean": targets.mean}
        items |= {"period_start": periods.start, "period_length": periods.length} if periods else {}
        return Fitted("factors", items, executors.map(mf.finish_users, users, feedback.pairs, unit=unit), "exponential")
