"""EASE (Steck 2019) whose inputs are a user's positive, negative and unknown items, as separate channels."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from yeanay.common.errors import YeanayError
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted, Model, Progress, Range, no_progress
from yeanay_udfs.models import ease
from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.runtime.blocks import Numbers

_STRIPE_BYTES = 2**28


class Ease(Model):
    type: str = "ease"
    regularization: float = Field(default=600.0, gt=0)
    negatives: bool = True
    """Without them there is one channel, and this is plain EASE."""
    negative_target: float = Field(default=0.0, ge=-10, le=0)
    """What the regression should predict for a rejected item; below 0, likely dislikes are pushed down."""
    memory_gb: float = Field(default=2.0, gt=0)
    """The most that the driver may use for the Gram matrix and the weights."""

    search: ClassVar = {"regularization": Range(10.0, 10_000.0), "negative_target": Range(-4.0, 0.0, log=False)}

    def _channels(self, feedback: Feedback) -> int:
        if self.negatives and feedback.label_counts["unknown"]:
            return 3
        return 2 if self.negatives and feedback.label_counts["negative"] else 1

    def refuse_if_unsuited(self, feedback: Feedback) -> None:
        channels = self._channels(feedback)
        needed = 4 * feedback.item_count**2 * channels * (channels + 1) / 2**30
        if needed > self.memory_gb:
            raise YeanayError(
                f"ease needs {needed:.3g} GB for {feedback.item_count:,} items in {channels} channel(s), past its "
                f"memory_gb of {self.memory_gb:g}: raise memory_gb, or use a factor model such as signed_als."
            )

    def _gram(self, feedback: Feedback, channels: int) -> Array:
        """Its lower triangle, from stripes of about equal area."""
        size = feedback.item_count * channels
        count = max(feedback.partitions, 8 * size**2 // _STRIPE_BYTES)
        bounds = np.unique(np.rint(np.sqrt(np.linspace(0, 1, count + 1)) * size).astype(np.int64))
        stripes = feedback.executors.map(
            ease.gram_stripe,
            Numbers.up_to(len(bounds) - 1),
            pairs=feedback.pairs,
            channels=channels,
            scale=feedback.confidence_scale,
            bounds=bounds,
        )
        gram = np.zeros((size, size), np.float32)
        for first, last, stripe in zip(bounds[:-1], bounds[1:], stripes.each(), strict=True):
            gram[first:last, :last] = stripe
        feedback.executors.release(stripes)
        return gram

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        self.refuse_if_unsuited(feedback)
        channels = self._channels(feedback)
        targets = np.array([1, self.negative_target, 0])[:channels]
        try:
            weights = ease.solve(self._gram(feedback, channels), self.regularization, targets)
        except np.linalg.LinAlgError:
            raise YeanayError("ease cannot be solved with so little regularization: raise it.") from None
        return Fitted(ease.EaseModel(weights, feedback.confidence_scale))
