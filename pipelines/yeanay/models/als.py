"""MLlib's ALS: weighted matrix factorisation with negatives as confident zeros, or explicit ALS on ratings."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError
from yeanay.feedback import Feedback
from yeanay.models.base import Epochs, Fitted, Progress, Range, Rank, WeightedModel, no_progress
from yeanay.spark.versions import to_arrow
from yeanay_udfs.models import als
from yeanay_udfs.models.factors import UserVectors
from yeanay_udfs.models.ridge import Ridge
from yeanay_udfs.models.weighted_als import Objective, WeightedAlsModel
from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.runtime.blocks import Blocks
from yeanay_udfs.runtime.tasks import bind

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

    def objective(self, feedback: Feedback) -> Objective:
        return Objective(self.weighting(feedback), self.alpha, self.negative_weight, negative_target=0.0)

    def implicit_ratings(self, feedback: Feedback, objective: Objective) -> DataFrame:
        inputs = (feedback.block_numbers, feedback.pairs, feedback.catalogue)
        call = bind(als.signed_confidences, *inputs, stride=feedback.partitions, objective=objective)
        return feedback.executors.to_frame(call, _RATINGS)

    def _factorise(self, feedback: Feedback, ratings: DataFrame, seed: int) -> tuple[Array, Blocks[UserVectors]]:
        """The item and user vectors that MLlib finds."""
        from pyspark.ml.recommendation import ALS  # Slow to import.

        executors = feedback.executors
        stride = feedback.partitions
        if stride * max(summary.row_count for summary in feedback.summaries) >= 2**31:
            raise YeanayError("MLlib's ALS takes at most 2 billion users: use bpr or signed_als.")
        if self.epochs > _CHECKPOINT_INTERVAL:
            executors.allow_checkpoints()
        estimator = ALS(
            rank=self.rank,
            maxIter=self.epochs,
            regParam=self.regularization,
            alpha=self.alpha,
            seed=seed,
            implicitPrefs=not self.explicit,
            numUserBlocks=stride,
            numItemBlocks=stride,
            checkpointInterval=_CHECKPOINT_INTERVAL,
        )
        # MLlib first peeks at one row, which would cut a Python worker off in mid-stream.
        model = estimator.fit(executors.scratch.stash(ratings))
        vectors = als.place_vectors(to_arrow(model.itemFactors), feedback.item_count, self.rank)
        # Every block gets a row, so that one whose users have no ratings still gets its zero vectors.
        stand_ins = F.explode(F.lit([block - stride for block in feedback.pairs.numbers])).alias("id")
        factors = model.userFactors.unionByName(executors.spark.range(1).select(stand_ins), allowMissingColumns=True)
        block = F.pmod("id", F.lit(stride))
        users = executors.by_block(als.user_vectors, factors, block, feedback.pairs, stride=stride, rank=self.rank)
        return vectors, users

    def _fit_explicit(self, feedback: Feedback, seed: int) -> Fitted:
        mean = feedback.targets.mean
        unit = feedback.targets.unit
        call = bind(
            als.standardised_values,
            feedback.block_numbers,
            feedback.pairs,
            stride=feedback.partitions,
            kind=feedback.target,
            mean=mean,
            unit=unit,
        )
        vectors, users = self._factorise(feedback, feedback.executors.to_frame(call, _RATINGS), seed)
        ridge = Ridge(feedback.target, regularization=self.regularization * unit**2)
        return Fitted(als.ExplicitAlsModel(vectors * np.float32(unit), mean, ridge), users)

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        if self.explicit:
            return self._fit_explicit(feedback, seed)
        objective = self.objective(feedback)
        vectors, users = self._factorise(feedback, self.implicit_ratings(feedback, objective), seed)
        return Fitted(WeightedAlsModel(vectors, objective, penalty_per_positive=self.regularization), users)
