"""What the user keeps coming back to: the baseline to beat where repeats are allowed."""

from typing import ClassVar

import numpy as np

from yeanay.feedback import Feedback
from yeanay.models.base import Fitted, Model, Progress, no_progress
from yeanay_udfs.models.buy_again import BuyAgainModel, count_returns

_PRIOR_USERS = 3  # An item's rate of returns starts at the log's, with the weight of so many users.


class BuyAgain(Model):
    type: str = "buy_again"
    finds_similar_items: ClassVar = False

    def has_evidence(self, feedback: Feedback) -> bool:
        return feedback.allows_repeats

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        returns = feedback.executors.total(
            feedback.executors.map(count_returns, feedback.pairs, item_count=feedback.item_count)
        )
        likes = feedback.item_likes
        usual_rate = (returns.sum() + 1) / (likes.sum() + 1)
        rates = (returns + _PRIOR_USERS * usual_rate) / (likes + _PRIOR_USERS)
        return Fitted(BuyAgainModel(feedback.clock, rates.astype(np.float32)))
