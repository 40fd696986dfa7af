"""What a model is: settings with a `fit`. Ranking, exclusion, caution, storage and evaluation are not its business."""

import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

from pydantic import Field

from yeanay.common.settings import Partitions, Section
from yeanay.feedback import Feedback
from yeanay_udfs.data.queries import Queries
from yeanay_udfs.data.timelines import Evidence
from yeanay_udfs.data.weights import Weighting
from yeanay_udfs.models.base import ItemModel, predict_block
from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.runtime.blocks import Blocks, OrNone

Kind = TypeVar("Kind")
Rank = Annotated[int, Field(ge=1, le=1024)]
Epochs = Annotated[int, Field(ge=1, le=10_000)]
# progress(epochs in all, this epoch's figures)
Progress = Callable[[int, dict[str, float]], None]
_TELLING_SHARE = 0.01  # Fewer other pairs than this for each like add nothing to the likes.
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
    items: ItemModel[Any]
    users: Blocks[Any] | None = None  # each block's user state, of the items' `users_type`
    notes: list[str] = field(default_factory=list)  # advice for whoever reads the run

    def items_as(self, kind: type[Kind]) -> Kind:
        """The item side, for a caller that needs one kind of model."""
        if not isinstance(self.items, kind):
            raise TypeError(f"A {kind.__name__} is needed, not a {type(self.items).__name__}.")
        return self.items


class Model(Section):
    type: str
    search: ClassVar[dict[str, Range]] = {}
    finds_similar_items: ClassVar[bool] = True

    @abstractmethod
    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted: ...

    @property
    def prediction(self) -> Literal["purpose", "able"] | None:
        """Whether predicting a pair's value is what the model is for, something that it can also do, or neither."""
        return None

    def predict(self, fitted: Fitted, feedback: Feedback, queries: Blocks[Queries]) -> Blocks[Array]:
        """A raw prediction of `feedback.target` for each query; NaN where the model has nothing to go by."""
        executors = feedback.executors
        return executors.map(predict_block, queries, OrNone(fitted.users), executors.share(fitted.items))

    def ranges(self) -> dict[str, Range]:
        """What is worth searching under these settings."""
        uses_negatives = getattr(self, "negatives", True)
        return {key: bounds for key, bounds in self.search.items() if uses_negatives or not _OF_NEGATIVES.search(key)}

    def unmet_need(self, roles: set[str]) -> str | None:
        """Why these settings cannot work with these `input.columns` and maybe `items`; it follows the model's name."""
        return None

    def has_evidence(self, feedback: Feedback) -> bool:
        """Whether the log has what the model learns from. A learned blend goes without the members that have none."""
        return True

    def likes_only(self) -> "Model | None":
        """The model as it is when it looks at nothing but likes, or None if nothing is left of it."""
        return self.model_copy(update={"negatives": False}) if "negatives" in type(self).model_fields else self

    def refuse_if_unsuited(self, feedback: Feedback) -> None:
        """Raise if the log is too large, or lacks what the model needs. Called before any model is trained."""

    @property
    def own_partitions(self) -> int | None:
        return None


class BlockModel(Model):
    """A model that trains block by block."""

    partitions: Partitions | None = None

    @property
    def own_partitions(self) -> int | None:
        return self.partitions


class EvidenceModel(Model):
    """A model that can start from any kind of a user's items."""

    of: Evidence = "likes"
    """Likes, dislikes, or everything that the user met."""

    def _kinds(self) -> set[str]:
        return {self.of}

    def has_evidence(self, feedback: Feedback) -> bool:
        counts = feedback.label_counts
        others = {"dislikes": counts["negative"], "met": counts["negative"] + counts["unknown"]}
        return all(others[kind] > _TELLING_SHARE * counts["positive"] for kind in self._kinds() & others.keys())

    def likes_only(self) -> "Model | None":
        return None if self._kinds() & {"met", "dislikes"} else self


class WeightedModel(BlockModel):
    """A model that trains on each pair's weight: its confidence, lowered by its age."""

    negatives: bool = True
    recency: bool | None = None
    """Whether old pairs weigh less. Default: where the split is by time, and so asks what comes next."""

    def unmet_need(self, roles: set[str]) -> str | None:
        return "sets recency, which needs input.columns.time" if self.recency and "time" not in roles else None

    def weighting(self, feedback: Feedback) -> Weighting:
        return feedback.weighting(negatives=self.negatives, recency=bool(self.recency))


def fit_once(feedback: Feedback, member: Model, seed: int) -> Fitted:
    """A blend, its twin and their final fits share many members. Those wait in scratch storage, and not in memory."""

    def fit() -> tuple[Blocks[ItemModel[Any]], Blocks[Any] | None, list[str]]:
        fitted = member.fit(feedback, seed)
        return feedback.executors.share(fitted.items), fitted.users, fitted.notes

    items, users, notes = feedback.remember((member.model_dump_json(), seed), fit)
    return Fitted(items.read(), users, notes)
