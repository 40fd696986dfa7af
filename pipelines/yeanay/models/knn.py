"""Neighbourhood models, on the similarity engine: for ranking, and for predicting a pair's value."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from yeanay.common.settings import ListLength
from yeanay.feedback import Feedback
from yeanay.models.base import BlockModel, Fitted, Progress, Range, no_progress
from yeanay.models.similarity import Measure, Side, build_matrix
from yeanay_udfs.data.by_item import place_items
from yeanay_udfs.neighbours import user_knn
from yeanay_udfs.neighbours.voting import Voting, ask_items, collect_answers, vote_by_items, vote_by_users
from yeanay_udfs.runtime.tasks import Blocks, Inbox

_TOO_SPARSE = 0.995


class Knn(Measure, BlockModel):
    k: ListLength = 40
    negatives: bool = True
    negative_weight: float = Field(default=0.25, ge=0)
    """How much a rejection counts against an item, where a like counts 1 for it."""
    centered: bool = False
    """Predict the user's (or item's) mean plus the neighbours' departures from theirs."""

    has_item_vectors: ClassVar = False
    search: ClassVar = {
        "k": Range(10, 300),
        "shrinkage": Range(0.0, 200.0, log=False),
        "negative_weight": Range(0.0, 2.0, log=False),
    }

    @property
    def prediction(self) -> Literal["able"]:
        return "able"

    def _notes(self, feedback: Feedback) -> list[str]:
        sparsity = 1 - sum(feedback.label_counts.values()) / max(feedback.user_count * feedback.item_count, 1)
        advice = f"{sparsity:.2%} of all pairs are empty, which leaves few neighbours: try a factor model such as bpr."
        return [advice] if sparsity > _TOO_SPARSE else []

    def _voting(self, feedback: Feedback, side: Side) -> Voting:
        kind, settings = self.engine(feedback)
        matrix = build_matrix(feedback, side, kind)
        votes = matrix if kind == feedback.target else build_matrix(feedback, side, feedback.target)
        return Voting(matrix, votes, settings, self.k, self.centered)


class ItemKnn(Knn):
    type: str = "item_knn"
    k: ListLength = 20

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        shape = (feedback.item_count, self.k)
        items = {"neighbours": np.empty(shape, np.int32), "similarities": np.empty(shape, np.float32)}
        place_items(self.nearest(feedback, "items", self.k), items)
        weight = {"negative_weight": self.negative_weight * self.negatives}
        return Fitted("neighbours", items | weight, fold_in="history", notes=self._notes(feedback))

    def predict(self, fitted: Fitted, feedback: Feedback, queries: Blocks) -> Blocks:
        executors, count, voting = feedback.executors, feedback.item_blocks, self._voting(feedback, "items")
        asked = executors.map(ask_items, queries, offsets=feedback.user_offsets, item_blocks=count)
        answers = executors.map(vote_by_items, Inbox(asked, count), voting=voting, askers=queries.numbers)
        return executors.map(collect_answers, queries, Inbox(answers, feedback.partitions))


class UserKnn(Knn):
    type: str = "user_knn"
    kept: ListLength = 100
    """How many of each user's best items the model keeps; a longer list is filled up with popular items."""

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        users = feedback.executors.map(
            user_knn.score_items, self.nearest(feedback, "users", self.k), feedback.pairs, pairs=feedback.pairs,
            offsets=feedback.user_offsets, item_count=feedback.item_count, kept=self.kept,
            negative_weight=self.negative_weight * self.negatives,
        )  # fmt: skip
        return Fitted("listed", {}, users, notes=self._notes(feedback))

    def predict(self, fitted: Fitted, feedback: Feedback, queries: Blocks) -> Blocks:
        return feedback.executors.map(vote_by_users, queries, voting=self._voting(feedback, "users"))
