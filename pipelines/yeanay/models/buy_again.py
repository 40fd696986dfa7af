"""What the user liked before, the surest and latest first: the baseline to beat where repeats are allowed."""

from typing import ClassVar

from yeanay.feedback import Feedback
from yeanay.models.base import Fitted, Model, Progress, no_progress


class BuyAgain(Model):
    type: str = "buy_again"
    has_item_vectors: ClassVar = False

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        latest, half_life, floor = feedback.recency or (0, 0.0, 1.0)
        return Fitted("history", {"latest": latest, "half_life": half_life, "floor": floor}, fold_in="history")
