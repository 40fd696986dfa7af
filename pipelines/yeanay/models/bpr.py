"""Bayesian personalised ranking that also learns from rejected items."""

from typing import ClassVar

from pydantic import Field

from yeanay.feedback import Feedback
from yeanay.models.base import Epochs, Fitted, Progress, Range, Rank, WeightedModel, no_progress
from yeanay.models.training import keep_user_vectors, train_rounds, warm_items
from yeanay_udfs.models import bpr, sgd, warm_start
from yeanay_udfs.models.sampling import Meeting, make_histories


class Bpr(WeightedModel):
    type: str = "bpr"
    rank: Rank = 64
    epochs: Epochs = 20
    learning_rate: float = Field(default=0.45, gt=0)
    """At the start; it falls to zero over the epochs."""
    regularization: float = Field(default=0.028, ge=0)
    candidates: int = Field(default=8, ge=1, le=100)
    """Unseen items drawn for each liked one; the highest-scoring is trained against."""
    rejected_candidates: int = Field(default=3, ge=1, le=100)
    """Likewise for rejected items: those that the model would recommend are the ones worth learning from."""
    liked_over_rejected: float = Field(default=0.7, ge=0, le=100)
    """Pairs of a liked over a rejected item, in each epoch, for each rejected item."""
    unseen_over_rejected: float = Field(default=0.1, ge=0, le=100)
    """Likewise, pairs of an unseen over a rejected item."""
    few_likes: int = Field(default=20, ge=0)
    """The dislikes of a user with fewer likes are not pushed away, but count as a sign of what that user meets."""
    met_weight: float = Field(default=0.2, ge=0, le=1)
    """How much such a dislike counts, as a share of a like."""
    item_bias: bool = True

    search: ClassVar = {
        "rank": Range(16, 192),
        "learning_rate": Range(0.05, 1.2),
        "regularization": Range(0.003, 0.15),
        "candidates": Range(1, 16),
        "liked_over_rejected": Range(0.0, 3.0, log=False),
        "unseen_over_rejected": Range(0.0, 1.5, log=False),
    }

    def kernel_settings(self) -> bpr.Settings:
        return bpr.Settings(**self.model_dump(include=set(bpr.Settings._fields)))

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        executors = feedback.executors
        weighting = self.weighting(feedback)
        meeting = Meeting(self.few_likes, self.met_weight)
        data = executors.map(make_histories, feedback.pairs, weighting=weighting, meeting=meeting)
        # A pair that is in order stops pulling, so blocks overshoot little, and mostly in the item bias.
        merging = sgd.Merging(damping=0.25, stiffness=(self.learning_rate, self.learning_rate / 15))
        trainer = sgd.Trainer(bpr.epoch, self.kernel_settings(), warm_start.start_users, merging, bpr.cool)
        start = warm_items(executors, data, sgd.start_parameters(feedback.item_count, self.rank, seed))
        users, items = train_rounds(executors, data, trainer, start, self.epochs, seed, progress)
        executors.release(data)
        model = bpr.BprModel(items.vectors[0], items.biases[0], weighting, trainer.settings, self.epochs, meeting)
        return Fitted(model, keep_user_vectors(executors, users))
