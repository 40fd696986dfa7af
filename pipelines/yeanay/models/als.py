"""MLlib's ALS: weighted matrix factorisation with negatives as confident zeros, or explicit ALS on ratings."""

from typing import ClassVar, Literal

from pydantic import Field
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError
from yeanay.feedback import Feedback
from yeanay.models.base import Epochs, Fitted, Progress, Range, Rank, WeightedModel, no_progress
from yeanay_udfs.models import mllib

_CHECKPOINT_INTERVAL = 15
_RATINGS = "user int, item int, rating float"


class Als(WeightedModel):
    type: str = "als"
    rank: Rank = 64
    epochs: Epochs = 10
    regularization: float = Field(default=0.1, gt=0)
    """MLlib multiplies it by the number of a user's or an item's positives, or of its ratings if `explicit`."""
    alpha: float = Field(default=1.0, ge=0)
    """An observed pair counts 1 + alpha x its weight times as much as an unobserved one."""
    negative_weight: float = Field(default=2.0, ge=0)
    """Multiplies a negative's weight."""
    explicit: bool = False
    """Fit the observed ratings alone, to predict them. Weights and labels then play no part."""

    search: ClassVar = {
        "rank": Range(16, 128),
        "regularization": Range(0.01, 1.0),
        "alpha": Range(0.3, 40.0),
        "negative_weight": Range(0.5, 10.0),
    }

    @property
    def prediction(self) -> Literal["purpose"] | None:
        return "purpose" if self.explicit else None

    def ratings(self, feedback: Feedback) -> tuple[DataFrame, dict[str, float]]:
        """MLlib's input, and the numbers that the model keeps."""
        to_frame, pairs, stride = feedback.executors.to_frame, feedback.pairs, feedback.partitions
        if stride * max(int(arrays["row_count"]) for arrays in pairs.each("row_count")) >= 2**31:
            raise YeanayError("MLlib's ALS takes at most 2 billion users: use bpr or signed_als.")
        if self.explicit:
            mean = feedback.targets.mean
            return to_frame(mllib.centred_values, _RATINGS, pairs, stride=stride, kind=feedback.target, mean=mean), {
                "mean": mean
            }
        weights, numbers = self.weights(feedback)
        numbers |= {"alpha": self.alpha, "negative_weight": self.negative_weight, "negative_target": 0}
        return to_frame(
            mllib.signed_confidences, _RATINGS, pairs, weights, feedback.catalogue, stride=stride,
            scale=numbers["scale"], negative_weight=self.negative_weight,
        ), numbers | {"penalty": 0, "penalty_per_positive": self.regularization}  # fmt: skip

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        from pyspark.ml.recommendation import ALS  # Slow to import.

        executors, pairs, stride = feedback.executors, feedback.pairs, feedback.partitions
        ratings, numbers = self.ratings(feedback)
        # MLlib first peeks at one row, which would cut a Python worker off in mid-stream.
        ratings = executors.stash(ratings)
        if self.epochs > _CHECKPOINT_INTERVAL:
            executors.allow_checkpoints()
        model = ALS(
            rank=self.rank, maxIter=self.epochs, regParam=self.regularization, alpha=self.alpha, seed=seed,
            implicitPrefs=not self.explicit, numUserBlocks=stride, numItemBlocks=stride,
            checkpointInterval=_CHECKPOINT_INTERVAL,
        ).fit(ratings)  # fmt: skip
        vectors = mllib.place_vectors(model.itemFactors.toArrow(), feedback.item_count, self.rank)
        # Every block gets a row, so that one whose users have no ratings still gets its zero vectors.
        blocks = F.explode(F.lit([block - stride for block in pairs.numbers])).alias("id")
        factors = model.userFactors.unionByName(executors.spark.range(1).select(blocks), allowMissingColumns=True)
        users = executors.by_block(
            mllib.user_vectors, factors, F.pmod("id", F.lit(stride)), pairs, stride=stride, rank=self.rank
        )
        return Fitted(
            "factors", {"vectors": vectors} | numbers, users, fold_in=None if self.explicit else "least_squares"
        )
