"""What a model is: settings with a `fit`. Ranking, exclusion, caution, storage and evaluation are not its business."""

import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import Field

from yeanay.common.settings import Partitions, Section
from yeanay.feedback import Feedback
from yeanay_udfs.data.feedback import training_weights
from yeanay_udfs.models.prediction import predict_factors
from yeanay_udfs.runtime.arrays import Arrays
from yeanay_udfs.runtime.tasks import Blocks

Rank = Annotated[int, Field(ge=1, le=1024)]
Epochs = Annotated[int, Field(ge=1, le=10_000)]
# progress(epochs in all, this epoch's figures)
Progress = Callable[[int, dict[str, float]], None]
_OF_NEGATIVES = re.compile("negative_|rejected")


def no_progress(total: int, figures: dict[str, float]) -> None:
    """For callers who do not watch."""


class Range(NamedTuple):
    """Where `yeanay tune` looks for a setting; whole numbers if the bounds are."""

    low: float
    high: float
    log: bool = True


@dataclass(frozen=True)
class Fitted:
    scorer: str  # as yeanay_udfs.models.scoring.find_scorer takes it
    items: Arrays  # each a single number, a dense array, or with a row for every item of the catalogue
    users: Blocks | None = None  # each with a row for every user of its block
    # What caution multiplies: the score clipped at 0, or exp(score).
    relevance: Literal["linear", "exponential"] = "linear"
    fold_in: str | None = None  # as yeanay_udfs.models.fold_in takes it; None if new users cannot be served
    notes: list[str] = field(default_factory=list)  # advice for whoever reads the run


class Model(Section):
    type: str
    search: ClassVar[dict[str, Range]] = {}
    has_item_vectors: ClassVar[bool] = True

    @abstractmethod
    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted: ...

    @property
    def prediction(self) -> Literal["purpose", "able"] | None:
        """Whether predicting a pair's value is what the model is for, something that it can also do, or neither."""
        return None

    def predict(self, fitted: Fitted, feedback: Feedback, queries: Blocks) -> Blocks:
        """A raw `prediction` of `feedback.target` for each query; NaN where the model has nothing to go by."""
        return feedback.executors.map(predict_factors, queries, fitted.users, feedback.executors.share(fitted.items))

    def ranges(self) -> dict[str, Range]:
        """What is worth searching under these settings."""
        uses_negatives = getattr(self, "negatives", True)
        return {key: bounds for key, bounds in self.search.items() if uses_negatives or not _OF_NEGATIVES.search(key)}

    def unmet_need(self, roles: set[str]) -> str | None:
        """Why these settings cannot work here, on a log with these `input.columns`; it follows the model's name."""
        return None

    def refuse_if_too_large(self, feedback: Feedback) -> None:
        """Called for every model before any is trained."""

    @property
    def own_partitions(self) -> int | None:
        return None


class BlockModel(Model):
    """A model that trains block by block."""

    partitions: Partitions | None = None

    @property
    def own_partitions(self) -> int | None:
        return self.partitions


class WeightedModel(BlockModel):
    """A model that weighs each pair by its confidence."""

    negatives: bool = True
    recency: bool | None = None
    """Whether old pairs weigh less. Default: where the split is by time, and so asks what comes next."""

    def unmet_need(self, roles: set[str]) -> str | None:
        return "sets recency, which needs input.columns.time" if self.recency and "time" not in roles else None

    def weights(self, feedback: Feedback) -> tuple[Blocks, dict[str, float]]:
        """Each pair's `weight`, and the numbers behind it. At `scale` the positives average 1, whatever the log."""
        recency = feedback.recency if self.recency else None
        weights = feedback.executors.map(training_weights, feedback.pairs, negatives=self.negatives, recency=recency)
        scale = feedback.label_counts["positive"] / (float(weights.total("positive_sum")) or 1.0)
        latest, half_life, floor = recency or (0, 0.0, 1.0)
        return weights, {
            "scale": scale,
            "negatives": self.negatives,
            "latest": latest,
            "half_life": half_life,
            "floor": floor,
        }
