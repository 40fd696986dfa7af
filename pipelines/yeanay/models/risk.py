"""The risk model behind caution: P(negative | the user meets the item), a logistic MF of observed pairs only."""

import math

from pydantic import Field

from yeanay.common.settings import Section
from yeanay.feedback import Feedback
from yeanay.models.base import Epochs, Fitted, Progress, Rank, no_progress
from yeanay.models.training import train_rounds
from yeanay_udfs.models import risk, sgd

_LOGIT_PER_DEVIATION = 1.7  # A logistic curve this wide matches the normal one.


class Risk(Section):
    rank: Rank = 32
    epochs: Epochs = 15
    learning_rate: float = Field(default=1.0, gt=0)
    regularization: float = Field(default=0.04, ge=0)
    rating_weight: float = Field(default=0.2, ge=0, le=1)
    """How much the ratings, where there are any, count beside the labels."""

    def _settings(self, feedback: Feedback) -> risk.Settings:
        counts = feedback.label_counts
        ratings = feedback.ratings
        prior = math.log((counts["negative"] + 1) / (counts["positive"] + counts["unknown"] + 1))
        # The labels say which way the ratings run.
        slope = _LOGIT_PER_DEVIATION * -ratings.direction / ratings.deviation if ratings.deviation else 0.0
        weight = self.rating_weight if slope else 0.0
        return risk.Settings(self.learning_rate, self.regularization, prior, weight, ratings.mean, slope)

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        executors = feedback.executors
        settings = self._settings(feedback)
        merging = sgd.Merging(stiffness=(1.5 * self.learning_rate, 0.3 * self.learning_rate))
        trainer = sgd.Trainer(risk.epoch, settings, sgd.start_users, merging)
        start = sgd.start_parameters(feedback.item_count, self.rank, seed)
        factors, items = train_rounds(executors, feedback.pairs, trainer, start, self.epochs, seed, progress)
        users = executors.map(risk.finish_users, factors)
        executors.release(factors)
        return Fitted(risk.RiskModel(items.vectors[0], items.biases[0] + settings.prior, settings, self.epochs), users)
