"""Weighted matrix factorisation in which a negative's target can be -1, which MLlib cannot do."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from yeanay.feedback import Feedback
from yeanay.models.base import Epochs, Fitted, Progress, Range, Rank, WeightedModel, no_progress
from yeanay_udfs import sgd, weighted_als
from yeanay_udfs.arrays import POSITIVE
from yeanay_udfs.tasks import Inbox


class SignedAls(WeightedModel):
    type: str = "signed_als"
    rank: Rank = 64
    epochs: Epochs = 10
    regularization: float = Field(default=1.3, gt=0)
    """In units of the noise in the matrix, so that one value suits small and large logs."""
    alpha: float = Field(default=3.0, ge=0)
    """An observed pair counts 1 + alpha x its weight times as much as an unobserved one."""
    negative_weight: float = Field(default=0.3, ge=0)
    """Multiplies a negative's weight."""
    negative_target: float = Field(default=-1.0, ge=-10, le=0)
    solver_steps: int = Field(default=2, ge=1, le=1024)
    """Conjugate gradient steps for each row in each epoch."""

    search: ClassVar = {
        "rank": Range(16, 192),
        "regularization": Range(0.3, 10.0),
        "alpha": Range(0.3, 40.0),
        "negative_weight": Range(0.1, 10.0),
        "negative_target": Range(-1.0, 0.0, log=False),
    }

    def penalty(self, feedback: Feedback) -> float:
        """Chance alone gives an item with n likes a singular value near root n; this takes the typical like's item."""
        likes = feedback.item_counts[:, POSITIVE + 1].astype(np.float64)
        return float(self.regularization * np.sqrt((1 + self.alpha) * max(likes @ likes / max(likes.sum(), 1), 1)))

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        executors, count = feedback.executors, min(feedback.partitions, feedback.item_count)
        weights, scale = self.weights(feedback)
        by_user = executors.map(
            weighted_als.prepare_users, feedback.pairs, weights, alpha=self.alpha * scale, item_blocks=count,
            negative_weight=self.negative_weight, negative_target=self.negative_target,
        )  # fmt: skip
        by_item = executors.map(
            weighted_als.prepare_items, Inbox(by_user, count), item_count=feedback.item_count, item_blocks=count
        )
        penalty = self.penalty(feedback)
        solver = {"regularization": penalty, "steps": self.solver_steps, "item_blocks": count}
        vectors, users = sgd.start_vectors(feedback.item_count, self.rank, seed)["vectors"], None
        # Users are solved last, so that theirs are the vectors that fit the final items.
        for epoch in range(self.epochs + 1):
            items = executors.share({"vectors": vectors, "gram": weighted_als.gram_matrix(vectors)})
            previous, users = users, executors.map(weighted_als.update_users, by_user, users, items, **solver)
            if epoch:
                loss = users.total("loss") + penalty * np.square(vectors, dtype=np.float64).sum()
                progress(self.epochs, {"loss": float(loss) / max(feedback.user_count, 1)})
            solved = None
            if epoch < self.epochs:
                solved = executors.map(
                    weighted_als.update_items, by_item, Inbox(users, count), items, gram=users.total("gram"), **solver
                )
                for block, arrays in enumerate(solved.each()):
                    vectors[block::count] = arrays["vectors"]
            executors.release(previous, items, solved)
        assert users is not None
        kept = executors.map(weighted_als.keep_vectors, users)
        executors.release(weights, by_user, by_item, users)
        return Fitted("factors", {"vectors": vectors}, kept)
