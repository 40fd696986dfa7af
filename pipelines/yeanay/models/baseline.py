"""The mean plus a bias for the user and one for the item: what every prediction must beat, and its fallback."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from yeanay.feedback import Feedback
from yeanay.models.base import Epochs, Fitted, Model, Progress, no_progress
from yeanay_udfs.models import sgd
from yeanay_udfs.models.prediction import fit_biases


class Baseline(Model):
    type: str = "baseline"
    epochs: Epochs = 4
    prior: float = Field(default=5.0, gt=0)
    """Each bias is shrunk as if by so many more pairs at the mean."""

    has_item_vectors: ClassVar = False

    @property
    def prediction(self) -> Literal["purpose"]:
        return "purpose"

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        executors, mean, bias = feedback.executors, feedback.targets.mean, np.zeros(feedback.item_count, np.float32)
        for _ in range(self.epochs):
            shared = executors.share({"bias": bias})
            users = executors.map(fit_biases, feedback.pairs, shared, kind=feedback.target, mean=mean, prior=self.prior)
            sizes, sums = users.total("item_sums")
            bias = (sums / (sizes + self.prior)).astype(np.float32)
        items = {"mean": mean, "bias": bias, "size": sizes, "scores": bias + np.float32(mean)}
        return Fitted("constant", items, executors.map(sgd.keep_users, users), fold_in="history")
