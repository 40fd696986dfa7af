"""Weighted matrix factorisation through MLlib's implicit ALS, with negatives as confident zeros."""

from typing import ClassVar

from pydantic import Field
from pyspark.ml.recommendation import ALS
from pyspark.sql import functions as F

from yeanay.errors import YeanayError
from yeanay.feedback import Feedback
from yeanay.models.base import Epochs, Fitted, Progress, Range, Rank, WeightedModel, no_progress
from yeanay_udfs import mllib

_CHECKPOINT_INTERVAL = 15


class Als(WeightedModel):
    type: str = "als"
    rank: Rank = 64
    epochs: Epochs = 10
    regularization: float = Field(default=0.1, gt=0)
    """MLlib multiplies it by the number of a user's or an item's positives."""
    alpha: float = Field(default=1.0, ge=0)
    """An observed pair counts 1 + alpha x its weight times as much as an unobserved one."""
    negative_weight: float = Field(default=2.0, ge=0)
    """Multiplies a negative's weight."""

    search: ClassVar = {
        "rank": Range(16, 128),
        "regularization": Range(0.01, 1.0),
        "alpha": Range(0.3, 40.0),
        "negative_weight": Range(0.5, 10.0),
    }

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        executors, pairs = feedback.executors, feedback.pairs
        # MLlib's ids are int32: a user's is row x partitions + block.
        stride = feedback.partitions
        if stride * max(map(int, (arrays["user_count"] for arrays in pairs.each("user_count")))) >= 2**31:
            raise YeanayError("MLlib's ALS takes at most 2 billion users: use bpr or signed_als.")
        weights, scale = self.weights(feedback)
        ratings = executors.to_frame(
            mllib.signed_confidences, "user int, item int, rating float", pairs, weights, feedback.catalogue, stride=stride,
            scale=scale, negative_weight=self.negative_weight,
        )  # fmt: skip
        if self.epochs > _CHECKPOINT_INTERVAL:
            executors.allow_checkpoints()
        model = ALS(
            rank=self.rank, maxIter=self.epochs, regParam=self.regularization, alpha=self.alpha, implicitPrefs=True,
            numUserBlocks=stride, numItemBlocks=stride, checkpointInterval=_CHECKPOINT_INTERVAL, seed=seed,
        ).fit(ratings)  # fmt: skip
        item_vectors = mllib.place_vectors(model.itemFactors.toArrow(), feedback.item_count, self.rank)
        # Every block gets a row, so that one whose users have no ratings still gets its zero vectors.
        markers = executors.spark.createDataFrame(
            [(block - stride, None) for block in pairs.numbers], "id int, features array<float>"
        )
        users = executors.by_block(
            mllib.user_vectors, model.userFactors.unionByName(markers), F.pmod("id", F.lit(stride)), pairs,
            stride=stride, rank=self.rank,
        )  # fmt: skip
        return Fitted("factors", {"vectors": item_vectors}, users)
