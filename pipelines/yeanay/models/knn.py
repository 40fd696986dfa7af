"""Neighbourhood models, on the similarity engine: for ranking, and for predicting a pair's value."""

from typing import ClassVar, Literal

from pydantic import Field

from yeanay.common.settings import ListLength
from yeanay.feedback import Feedback
from yeanay.models.base import BlockModel, Fitted, Progress, Range, no_progress
from yeanay.models.similarity import Measure, Side, build_matrix, collect_neighbours
from yeanay_udfs.data.queries import Queries
from yeanay_udfs.data.weights import EQUAL
from yeanay_udfs.models.item_knn import ItemKnnModel
from yeanay_udfs.models.user_knn import UserKnnModel, Voters, make_shortlists
from yeanay_udfs.neighbours.voting import Voting, ask_items, collect_answers, vote_by_items, vote_by_users
from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.runtime.blocks import Blocks, Numbers

_TOO_SPARSE = 0.995


class Knn(Measure, BlockModel):
    k: ListLength = 40
    negatives: bool = True
    negative_weight: float = Field(default=0.25, ge=0)
    """How much a rejection counts against an item, where a like counts 1 for it."""
    centered: bool = False
    """Predict the user's (or item's) mean plus the neighbours' departures from theirs."""

    finds_similar_items: ClassVar = False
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
        kind = self.value_kind(feedback)
        matrix = build_matrix(feedback, side, kind)
        votes = matrix if kind == feedback.target else build_matrix(feedback, side, feedback.target)
        return Voting(matrix, votes, self.kernel_settings(kind), self.k, self.centered)


class ItemKnn(Knn):
    type: str = "item_knn"
    k: ListLength = 20

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        neighbours, similarities = collect_neighbours(feedback, self.nearest(feedback, "items", self.k), self.k)
        model = ItemKnnModel(neighbours, similarities, self.negative_weight * self.negatives, feedback.confidence_scale)
        return Fitted(model, notes=self._notes(feedback))

    def predict(self, fitted: Fitted, feedback: Feedback, queries: Blocks[Queries]) -> Blocks[Array]:
        executors = feedback.executors
        count = feedback.item_blocks
        voting = self._voting(feedback, "items")
        asked = executors.map(
            ask_items, Numbers(queries.numbers), queries, offsets=feedback.user_offsets, item_blocks=count
        )
        with executors.exchange(asked, count) as questions:
            answered = executors.map(vote_by_items, Numbers.up_to(count), questions, voting=voting)
        with executors.exchange(answered, feedback.partitions) as answers:
            return executors.map(collect_answers, queries, answers)


class UserKnn(Knn):
    type: str = "user_knn"
    kept: ListLength = 100
    """How many of each user's best items the model keeps; a longer list is filled up with popular items."""

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        scale = feedback.confidence_scale
        # Equal weights would give the same cosines, and counting is faster than multiplying.
        is_weighted = self.measure == "cosine" and feedback.has_unequal_likes
        found = self.nearest(feedback, "users", self.k, scale=scale if is_weighted else EQUAL)
        voters = Voters(feedback.pairs, feedback.user_offsets, scale, self.negative_weight * self.negatives)
        users = feedback.executors.map(
            make_shortlists, found, feedback.pairs, voters=voters, item_count=feedback.item_count, kept=self.kept
        )
        return Fitted(UserKnnModel(), users, self._notes(feedback))

    def predict(self, fitted: Fitted, feedback: Feedback, queries: Blocks[Queries]) -> Blocks[Array]:
        voting = self._voting(feedback, "users")
        return feedback.executors.map(vote_by_users, Numbers(queries.numbers), queries, voting=voting)
