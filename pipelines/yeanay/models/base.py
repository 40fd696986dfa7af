"""What a model is: settings with a `fit`. Ranking, exclusion, caution, storage and evaluation are not its business."""

import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import Field

from yeanay.feedback import Feedback
from yeanay.settings import Partitions, Section
from yeanay_udfs.arrays import Arrays
from yeanay_udfs.feedback import training_weights
from yeanay_udfs.tasks import Blocks

Rank = Annotated[int, Field(ge=1, le=1024)]
Epochs = Annotated[int, Field(ge=1, le=10_000)]
# progress(epochs in all, this epoch's figures)
Progress = Callable[[int, dict[str, float]], None]
# With `recency`, a pair's weight falls towards a tenth, halving the rest in every sixteenth of the log's span.
_HALF_LIFE_SHARE, _OLDEST_WEIGHT = 1 / 16, 0.1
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
    scorer: str  # as yeanay_udfs.scoring.find_scorer takes it
    items: Arrays  # each with a row for every item of the catalogue, or a single number
    users: Blocks | None = None  # each with a row for every user of its block
    # What caution multiplies: the score clipped at 0, or exp(score).
    relevance: Literal["linear", "exponential"] = "linear"
    notes: list[str] = field(default_factory=list)  # advice for whoever reads the run


class Model(Section):
    type: str
    search: ClassVar[dict[str, Range]] = {}

    @abstractmethod
    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted: ...

    def ranges(self) -> dict[str, Range]:
        """What is worth searching under these settings."""
        uses_negatives = getattr(self, "negatives", True)
        return {key: bounds for key, bounds in self.search.items() if uses_negatives or not _OF_NEGATIVES.search(key)}

    def unmet_need(self, roles: set[str]) -> str | None:
        """Why these settings cannot work on a log with these `input.columns`, to follow the model's name."""
        return None

    def refuse_if_too_large(self, feedback: Feedback) -> None:
        """Called for every model before any is trained."""

    @property
    def own_partitions(self) -> int | None:
        return None


class BlockModel(Model):
    """A model that trains block by block, so that its result depends on how many there are."""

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

    def weights(self, feedback: Feedback) -> tuple[Blocks, float]:
        """Each pair's `weight`, and the scale at which the positives' average 1, so that settings suit any log."""
        first, last = feedback.span or (0, 0)
        recency = (last, (last - first) * _HALF_LIFE_SHARE, _OLDEST_WEIGHT) if self.recency and first < last else None
        weights = feedback.executors.map(training_weights, feedback.pairs, negatives=self.negatives, recency=recency)
        return weights, feedback.label_counts["positive"] / (float(weights.total("positive_sum")) or 1.0)
