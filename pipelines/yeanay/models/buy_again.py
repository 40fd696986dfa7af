"""What the user liked before, the surest and latest first: the baseline to beat where repeats are allowed."""

from typing import ClassVar

from yeanay.feedback import Feedback
from yeanay.models.base import Fitted, Model, Progress, no_progress
from yeanay_udfs.models.buy_again import BuyAgainModel


class BuyAgain(Model):
    type: str = "buy_again"
    has_item_vectors: ClassVar = False

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        return Fitted(BuyAgainModel(feedback.recency))
