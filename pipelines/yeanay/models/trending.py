"""What is liked now: a baseline, the fallback of every other model, and a member of the default blend."""

from typing import ClassVar

import numpy as np

from yeanay.common.settings import Duration
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted, Model, Progress, no_progress
from yeanay_udfs.models.trending import TrendingModel, item_facts


class Trending(Model):
    type: str = "trending"
    half_life: Duration | None = None
    """Default: a tenth of the horizon."""
    negatives: bool = False
    """Whether a blend is also told how often each item was met and rejected. The list itself counts only likes."""

    finds_similar_items: ClassVar = False

    def unmet_need(self, roles: set[str]) -> str | None:
        return "sets half_life, which needs input.columns.time" if self.half_life and "time" not in roles else None

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        has_others = feedback.label_counts["negative"] + feedback.label_counts["unknown"] > 0
        trends = feedback.trends(negatives=self.negatives or not has_others)
        facts = item_facts(feedback.item_counts, trends, self.negatives and has_others)
        model = TrendingModel(
            scores=feedback.trending(self.half_life),
            facts=np.column_stack(list(facts.values())),
            names=",".join(facts),
            clock=feedback.clock,
            evidence="met" if self.negatives and has_others else "likes",
        )
        return Fitted(model)
