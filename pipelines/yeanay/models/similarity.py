"""The driver's side of the similarity engine, and the `similar_items` table."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import Field
from pyspark.sql import DataFrame

from yeanay.common.errors import YeanayError
from yeanay.common.settings import Section
from yeanay.feedback import Feedback
from yeanay_udfs.data.by_item import ItemShare, place_rows
from yeanay_udfs.data.values import ValueKind
from yeanay_udfs.data.weights import EQUAL
from yeanay_udfs.models.base import ItemModel
from yeanay_udfs.models.content import ContentModel, nearest_by_content
from yeanay_udfs.neighbours import similarity
from yeanay_udfs.neighbours.matrix import Matrix, item_matrix, send_sessions, send_to_items, user_matrix
from yeanay_udfs.neighbours.nearest import Neighbours, nearest, nearest_vectors, similar_rows
from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.runtime.blocks import Blocks, Numbers, OrNone, Outbox
from yeanay_udfs.runtime.tasks import bind

Side = Literal["items", "users"]
Values = Literal["positives", "signed", "ratings"]
_SCHEMA = "item_id string, rank int, similar_item_id string, score float"


def build_matrix(feedback: Feedback, side: Side, kind: ValueKind, scale: float = EQUAL) -> Blocks[Matrix]:
    executors = feedback.executors
    if kind in ("ratings", "rated"):
        feedback.require_ratings()
    if side == "users":
        return executors.map(
            user_matrix, feedback.block_numbers, feedback.pairs, kind=kind, scale=scale, offsets=feedback.user_offsets
        )
    sent = executors.map(send_to_items, feedback.pairs, kind=kind, scale=scale, item_blocks=feedback.item_blocks)
    return matrix_by_item(feedback, sent)


def matrix_by_item(feedback: Feedback, sent: Blocks[Outbox[ItemShare]]) -> Blocks[Matrix]:
    """Join what the user blocks have sent to each item block, and release it."""
    executors = feedback.executors
    count = feedback.item_blocks
    with executors.exchange(sent, count) as shares:
        inputs = (Numbers.up_to(count), shares)
        matrix = executors.map(item_matrix, *inputs, item_count=feedback.item_count, item_blocks=count)
    executors.release(sent)
    return matrix


def collect_neighbours(feedback: Feedback, blocks: Blocks[Neighbours], k: int) -> Neighbours:
    """Bring the item blocks' neighbours to the driver, for the items with events, and release them."""
    shape = (feedback.item_count, k)
    whole = Neighbours(np.empty(shape, np.int32), np.empty(shape, np.float32))
    for block, own in enumerate(blocks.each()):
        size = len(range(block, feedback.item_count, feedback.item_blocks))  # New items have rows only by content.
        place_rows(whole.numbers, block, feedback.item_blocks, own.numbers[:size])
        place_rows(whole.similarities, block, feedback.item_blocks, own.similarities[:size])
    feedback.executors.release(blocks)
    return whole


class Measure(Section):
    measure: Literal["cosine", "jaccard", "msd", "pearson"] = "cosine"
    values: Values | None = None
    """What is compared. Default: positives for cosine and jaccard; for msd and pearson ratings, or else signed."""
    min_support: int = Field(default=1, ge=1)
    """Two rows with fewer entries in common have similarity 0."""
    shrinkage: float = Field(default=0.0, ge=0)
    """With n entries in common, a similarity is multiplied by n / (n + shrinkage)."""

    def unmet_need(self, roles: set[str]) -> str | None:
        if self.values == "ratings" and "rating" not in roles:
            return "compares ratings, which needs input.columns.rating"
        return None

    def value_kind(self, feedback: Feedback) -> ValueKind:
        if self.values == "ratings" and self.measure == "jaccard":
            return "rated"
        if self.values:
            return self.values
        if self.measure in ("cosine", "jaccard"):
            return "positives"
        return "ratings" if "rating" in feedback.roles else "signed"

    def kernel_settings(self, kind: ValueKind, scale: float = EQUAL) -> similarity.Settings:
        is_binary = kind in ("positives", "rated") and scale == EQUAL
        return similarity.Settings(similarity.MEASURES.index(self.measure), is_binary, self.min_support, self.shrinkage)

    def nearest(
        self, feedback: Feedback, side: Side, k: int, blocked: Array | None = None, scale: float = EQUAL
    ) -> Blocks[Neighbours]:
        """Each row's neighbours, in item blocks or user blocks. With a `scale`, pairs count by their weight."""
        matrix = build_matrix(feedback, side, self.value_kind(feedback), scale)
        return self.nearest_in(feedback, matrix, k, blocked, scale)

    def nearest_in(
        self, feedback: Feedback, matrix: Blocks[Matrix], k: int, blocked: Array | None, scale: float = EQUAL
    ) -> Blocks[Neighbours]:
        """It releases the matrix."""
        settings = self.kernel_settings(self.value_kind(feedback), scale)
        found = feedback.executors.map(nearest, matrix, matrix=matrix, settings=settings, k=k, blocked=blocked)
        feedback.executors.release(matrix)
        return found


@dataclass(frozen=True)
class SimilarItems:
    feedback: Feedback
    found: Blocks[Neighbours]  # in item blocks

    @classmethod
    def by_measure(cls, feedback: Feedback, measure: Measure, k: int) -> "SimilarItems":
        return cls(feedback, measure.nearest(feedback, "items", k, feedback.blocked))

    @classmethod
    def within_sessions(cls, feedback: Feedback, measure: Measure, k: int) -> "SimilarItems":
        executors = feedback.executors
        inputs = (feedback.events, OrNone(feedback.split), feedback.pairs, feedback.catalogue)
        sent = executors.map(send_sessions, *inputs, labels=feedback.rules.label, item_blocks=feedback.item_blocks)
        return cls(feedback, measure.nearest_in(feedback, matrix_by_item(feedback, sent), k, feedback.blocked))

    @classmethod
    def by_model(cls, feedback: Feedback, model: ItemModel[Any], k: int) -> "SimilarItems":
        """By its item vectors, or by content."""
        count = feedback.item_blocks
        if isinstance(model, ContentModel):
            inputs = (Numbers.up_to(count), feedback.executors.share(model), feedback.catalogue)
            return cls(feedback, feedback.executors.map(nearest_by_content, *inputs, item_blocks=count, k=k))
        vectors = model.item_vectors()
        if vectors is None:
            raise YeanayError(
                "This model has no item vectors to compare: use `log.similar_items()`, or a model such as bpr."
            )
        # An item that nobody liked has only its random start, or what pushed it away.
        shared = feedback.executors.share(np.where(feedback.item_likes[:, None] > 0, vectors, 0))
        found = feedback.executors.map(
            nearest_vectors, Numbers.up_to(count), shared, feedback.catalogue, item_blocks=count, k=k
        )
        return cls(feedback, found)

    def to_frame(self) -> DataFrame:
        feedback = self.feedback
        count = feedback.item_blocks
        call = bind(similar_rows, Numbers.up_to(count), self.found, feedback.catalogue, item_blocks=count)
        return feedback.with_id_types(feedback.executors.to_frame(call, _SCHEMA))
