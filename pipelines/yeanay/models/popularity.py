"""The same list for everyone: the most liked items of a recent period."""

from typing import ClassVar

from yeanay.common.settings import Duration
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted, Model, Progress, no_progress
from yeanay_udfs.models.popularity import PopularityModel


class Popularity(Model):
    type: str = "popularity"
    window: Duration | None = None
    """How far back positives count, where there are times. Default: a tenth of the log's span, from 1 to 28 days."""

    finds_similar_items: ClassVar = False

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        return Fitted(PopularityModel(feedback.popularity(self.window)))
