"""The mean plus a bias for the user and one for the item: what every prediction must beat, and its fallback."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from yeanay.feedback import Feedback
from yeanay.models.base import Epochs, Fitted, Model, Progress, no_progress
from yeanay_udfs.models.baseline import BaselineModel, ItemResiduals, UserBiases, fit_user_biases


class Baseline(Model):
    type: str = "baseline"
    epochs: Epochs = 4
    prior: float = Field(default=5.0, gt=0)
    """Each bias is shrunk as if by so many more pairs at the mean."""

    finds_similar_items: ClassVar = False

    @property
    def prediction(self) -> Literal["purpose"]:
        return "purpose"

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        executors = feedback.executors
        mean = feedback.targets.mean
        bias = np.zeros(feedback.item_count, np.float32)
        for _ in range(self.epochs):
            shared = executors.share(bias)
            fits = executors.map(
                fit_user_biases, feedback.pairs, shared, kind=feedback.target, mean=mean, prior=self.prior
            )
            sizes, sums = executors.total(fits.part(ItemResiduals), lambda block: block.sums)
            bias = (sums / (sizes + self.prior)).astype(np.float32)
        return Fitted(BaselineModel(mean, bias, sizes), fits.part(UserBiases))
