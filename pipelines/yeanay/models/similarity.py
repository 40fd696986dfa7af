"""The driver's side of the similarity engine, and the `similar_items` table."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field
from pyspark.sql import DataFrame

from yeanay.common.errors import YeanayError
from yeanay.common.settings import Section
from yeanay.feedback import Feedback
from yeanay_udfs.neighbours import similarity
from yeanay_udfs.neighbours.matrix import item_matrix, send_to_items, user_matrix
from yeanay_udfs.neighbours.similar_items import nearest_vectors, similar_rows
from yeanay_udfs.runtime.arrays import Array, Arrays
from yeanay_udfs.runtime.tasks import Blocks, Inbox

Side = Literal["items", "users"]
Values = Literal["positives", "signed", "ratings"]


def build_matrix(feedback: Feedback, side: Side, kind: str) -> Blocks:
    executors, count = feedback.executors, feedback.item_blocks
    if side == "users":
        return executors.map(user_matrix, feedback.pairs, kind=kind, offsets=feedback.user_offsets)
    sent = executors.map(send_to_items, feedback.pairs, kind=kind, item_blocks=count)
    matrix = executors.map(item_matrix, Inbox(sent, count), item_count=feedback.item_count, item_blocks=count)
    executors.release(sent)
    return matrix


class Measure(Section):
    measure: Literal["cosine", "jaccard", "msd", "pearson"] = "cosine"
    values: Values | None = None
    """What is compared. Default: positives for cosine and jaccard; for msd and pearson ratings, or else signed."""
    min_support: int = Field(default=1, ge=1)
    """Two rows with fewer entries in common have similarity 0."""
    shrinkage: float = Field(default=0.0, ge=0)
    """With n entries in common, a similarity is multiplied by n / (n + shrinkage)."""

    def unmet_need(self, roles: set[str]) -> str | None:
        return (
            "compares ratings, which needs input.columns.rating"
            if self.values == "ratings" and "rating" not in roles
            else None
        )

    def engine(self, feedback: Feedback) -> tuple[str, similarity.Settings]:
        """The kind of values, and the kernels' settings."""
        by_difference = "ratings" if "rating" in feedback.roles else "signed"
        kind: str = self.values or ("positives" if self.measure in ("cosine", "jaccard") else by_difference)
        kind = "rated" if (kind, self.measure) == ("ratings", "jaccard") else kind
        measure, is_binary = similarity.MEASURES.index(self.measure), kind in ("positives", "rated")
        return kind, similarity.Settings(measure, is_binary, self.min_support, self.shrinkage)

    def nearest(self, feedback: Feedback, side: Side, k: int, blocked: Array | None = None) -> Blocks:
        """Each row's `neighbours` and their `similarities`, in item blocks or user blocks."""
        kind, settings = self.engine(feedback)
        matrix = build_matrix(feedback, side, kind)
        found = feedback.executors.map(
            similarity.nearest, matrix, matrix=matrix, settings=settings, k=k, blocked=blocked
        )
        feedback.executors.release(matrix)
        return found


@dataclass(frozen=True)
class SimilarItems:
    feedback: Feedback
    found: Blocks  # in item blocks

    @classmethod
    def by_measure(cls, feedback: Feedback, measure: Measure, k: int) -> "SimilarItems":
        return cls(feedback, measure.nearest(feedback, "items", k, feedback.blocked))

    @classmethod
    def by_vectors(cls, feedback: Feedback, items: Arrays, k: int) -> "SimilarItems":
        vectors = items["weights"][:, 0] if "weights" in items else items.get("vectors")
        if vectors is None:
            raise YeanayError("This model has no item vectors: find similar items by a measure instead.")
        # An item that nobody liked has only its random start, or what pushed it away.
        is_liked = feedback.item_counts[:, -1:] > 0
        executors, count = feedback.executors, feedback.item_blocks
        shared = executors.share({"vectors": np.where(is_liked, vectors, 0), "blocked": feedback.blocked})
        return cls(
            feedback,
            executors.map(nearest_vectors, executors.numbered(count), shared, item_blocks=count, k=k),
        )

    def to_frame(self) -> DataFrame:
        feedback, schema = self.feedback, "item_id string, rank int, similar_item_id string, score float"
        rows = feedback.executors.to_frame(
            similar_rows, schema, self.found, feedback.catalogue, item_blocks=feedback.item_blocks
        )
        return feedback.with_id_types(rows)
