"""Matrix factorisation of the observed ratings, to predict others."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from yeanay.feedback import Feedback
from yeanay.models.base import BlockModel, Epochs, Fitted, Progress, Range, Rank, no_progress
from yeanay.models.training import alternate, train_rounds
from yeanay_udfs.data.times import Span
from yeanay_udfs.data.weights import EQUAL
from yeanay_udfs.models import mf, mf_solvers, sgd
from yeanay_udfs.models.alternating import Solver
from yeanay_udfs.models.factors import Factors, random_vectors
from yeanay_udfs.models.ridge import NO_BIAS, Ridge
from yeanay_udfs.runtime.blocks import Blocks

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

    def _scaling(self, feedback: Feedback) -> mf.Scaling:
        span = feedback.span or Span(0, 0)
        return mf.Scaling(
            kind=feedback.target,
            mean=feedback.targets.mean,
            unit=feedback.targets.unit,
            scale=feedback.confidence_scale if self.confidence else EQUAL,
            span=span,
            periods=mf.Periods.over(span, self.periods) if self.temporal else None,
        )

    def _kernel_settings(self) -> mf_solvers.Settings:
        return mf_solvers.Settings(
            learning_rate=self.learning_rate,
            regularization=self.regularization,
            prior=self.prior,
            bias_prior=self.bias_prior,
            temporal_prior=self.temporal_prior,
            biases=self.biases,
            is_temporal=self.temporal,
        )

    def _ridge(self, scaling: mf.Scaling) -> Ridge:
        square = scaling.unit**2
        bias_penalty = self.bias_prior if self.biases else NO_BIAS
        return Ridge(scaling.kind, scaling.scale, self.regularization * square, self.prior * square, bias_penalty)

    def _start_items(self, item_count: int, seed: int) -> Factors:
        biases = [np.zeros(item_count, np.float32)]
        if self.temporal:
            biases.append(np.zeros((item_count, self.periods), np.float32))
        return Factors((_START_SCALE * random_vectors(item_count, self.rank, seed),), tuple(biases))

    def _fit_by_als(
        self, feedback: Feedback, scaling: mf.Scaling, seed: int, progress: Progress
    ) -> tuple[Blocks[Factors], Factors]:
        def report(items: Factors, loss: float) -> None:
            progress(self.epochs, {"loss": loss / max(feedback.targets.size, 1)})

        data = feedback.executors.map(
            mf_solvers.prepare_als, feedback.pairs, scaling=scaling, item_blocks=feedback.item_blocks
        )
        solver = Solver(mf_solvers.solve_users, mf_solvers.solve_items, self._kernel_settings())
        return alternate(feedback, data, solver, self._start_items(feedback.item_count, seed), self.epochs, report)

    def _fit_by_sgd(
        self, feedback: Feedback, scaling: mf.Scaling, seed: int, progress: Progress
    ) -> tuple[Blocks[Factors], Factors]:
        executors = feedback.executors
        item_sizes = feedback.item_counts.sum(axis=1)
        data = executors.map(mf_solvers.prepare_sgd, feedback.pairs, scaling=scaling, item_sizes=item_sizes)
        start_users = mf_solvers.start_temporal_users if self.temporal else sgd.start_users
        merging = sgd.Merging(damping=0.4, stiffness=(1.5 * self.learning_rate, 0.1 * self.learning_rate))
        trainer = sgd.Trainer(mf_solvers.epoch, self._kernel_settings(), start_users, merging)
        factors = self._start_items(feedback.item_count, seed)
        start = sgd.Parameters(factors.vectors, factors.biases, np.ones(feedback.item_count, np.float32))
        users, items = train_rounds(executors, data, trainer, start, self.epochs, seed, progress)
        executors.release(data)
        return users, items

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        scaling = self._scaling(feedback)
        solve = self._fit_by_als if self.solver == "als" else self._fit_by_sgd
        factors, items = solve(feedback, scaling, seed, progress)
        users = feedback.executors.map(mf.finish_users, factors, feedback.pairs, scaling=scaling)
        feedback.executors.release(factors)
        return Fitted(mf.finish_items(items, scaling, self._ridge(scaling)), users)
