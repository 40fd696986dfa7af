"""EASE (Steck 2019) whose inputs are a user's positive, negative and unknown items, as separate channels."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from yeanay.common.errors import YeanayError
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted, Model, Progress, Range, no_progress
from yeanay_udfs.models import ease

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
        counts = feedback.label_counts
        return 1 if not self.negatives else 3 if counts["unknown"] else 2 if counts["negative"] else 1

    def refuse_if_too_large(self, feedback: Feedback) -> None:
        channels = self._channels(feedback)
        needed = 4 * feedback.item_count**2 * channels * (channels + 1) / 2**30
        if needed > self.memory_gb:
            raise YeanayError(
                f"ease needs {needed:.3g} GB for {feedback.item_count:,} items in {channels} channel(s), past its "
                f"memory_gb of {self.memory_gb:g}: raise memory_gb, or use a factor model such as signed_als."
            )

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        self.refuse_if_too_large(feedback)
        executors, channels = feedback.executors, self._channels(feedback)
        size = feedback.item_count * channels
        count = min(size, max(feedback.partitions, 4 * size**2 // _STRIPE_BYTES))
        bounds = np.arange(count + 1) * size // count
        stripes = executors.map(
            ease.gram_stripe, executors.numbered(count), pairs=feedback.pairs, channels=channels, bounds=bounds
        )
        gram = np.empty((size, size), np.float32)
        for block, arrays in enumerate(stripes.each()):
            gram[bounds[block] : bounds[block + 1]] = arrays["stripe"]
        executors.release(stripes)
        try:
            weights = ease.solve(gram, self.regularization, np.array([1, self.negative_target, 0])[:channels])
        except np.linalg.LinAlgError:
            raise YeanayError("ease cannot be solved with so little regularization: raise it.") from None
        return Fitted("channels", {"weights": weights}, fold_in="history")
