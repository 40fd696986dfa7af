"""Weighted matrix factorisation in which a negative's target can be -1, which MLlib cannot do."""

import math
from typing import ClassVar

import numpy as np
from pydantic import Field

from yeanay.feedback import Feedback
from yeanay.models.base import Epochs, Fitted, Progress, Range, Rank, WeightedModel, no_progress
from yeanay.models.training import alternate, keep_user_vectors
from yeanay_udfs.models import weighted_als
from yeanay_udfs.models.alternating import Solver
from yeanay_udfs.models.factors import Factors, random_vectors


class SignedAls(WeightedModel):
    type: str = "signed_als"
    rank: Rank = 64
    epochs: Epochs = 10
    regularization: float = Field(default=1.3, gt=0)
    """In units of the noise in the matrix, so that one value suits small and large logs."""
    alpha: float = Field(default=3.0, ge=0)
    """An observed pair counts 1 + alpha x its weight times as much as an unobserved one."""
    negative_weight: float = Field(default=0.3, ge=0)
    """Multiplies a negative's weight."""
    negative_target: float = Field(default=-1.0, ge=-10, le=0)
    solver_steps: int = Field(default=2, ge=1, le=1024)
    """Conjugate gradient steps for each row in each epoch."""

    search: ClassVar = {
        "rank": Range(16, 192),
        "regularization": Range(0.3, 10.0),
        "alpha": Range(0.3, 40.0),
        "negative_weight": Range(0.1, 10.0),
        "negative_target": Range(-1.0, 0.0, log=False),
    }

    def penalty(self, feedback: Feedback) -> float:
        """Chance alone gives an item with n likes a singular value near root n; this takes the typical like's item."""
        likes = feedback.item_likes.astype(np.float64)
        typical_likes = float(likes @ likes) / max(float(likes.sum()), 1)
        return self.regularization * math.sqrt((1 + self.alpha) * max(typical_likes, 1))

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        executors = feedback.executors
        objective = weighted_als.Objective(
            self.weighting(feedback), self.alpha, self.negative_weight, self.negative_target
        )
        penalty = self.penalty(feedback)

        def report(items: Factors, loss: float) -> None:
            loss += penalty * float(np.square(items.vectors[0], dtype=np.float64).sum())
            progress(self.epochs, {"loss": loss / max(feedback.user_count, 1)})

        data = executors.map(
            weighted_als.prepare, feedback.pairs, objective=objective, item_blocks=feedback.item_blocks
        )
        solver = Solver(weighted_als.solve, weighted_als.solve, weighted_als.Settings(penalty, self.solver_steps))
        start = Factors((random_vectors(feedback.item_count, self.rank, seed),), ())
        users, items = alternate(feedback, data, solver, start, self.epochs, report)
        model = weighted_als.WeightedAlsModel(items.vectors[0], objective, penalty)
        return Fitted(model, keep_user_vectors(executors, users))
