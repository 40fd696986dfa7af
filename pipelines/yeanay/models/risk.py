"""The risk model behind caution: P(negative | the user meets the item), a logistic MF of observed pairs only."""

import math
from functools import partial

from pydantic import Field

from yeanay.feedback import Feedback
from yeanay.models.base import Epochs, Fitted, Progress, Rank, no_progress
from yeanay.settings import Section
from yeanay.training import train_rounds
from yeanay_udfs import risk, sgd


class Risk(Section):
    rank: Rank = 32
    epochs: Epochs = 20
    learning_rate: float = Field(default=0.3, gt=0)
    regularization: float = Field(default=0.03, ge=0)

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        """Its factors score the logit of the risk."""
        counts = feedback.label_counts
        prior = math.log((counts["negative"] + 1) / (counts["positive"] + counts["unknown"] + 1))
        users, items = train_rounds(
            feedback.executors,
            feedback.pairs,
            risk.epoch,
            risk.Settings(self.learning_rate, self.regularization, prior),
            items=sgd.start_vectors(feedback.item_count, self.rank, seed),
            start_users=partial(sgd.start_users, rank=self.rank, seed=seed),
            epochs=self.epochs,
            seed=seed,
            progress=progress,
        )
        return Fitted("factors", items | {"bias": items["bias"] + prior}, users)
