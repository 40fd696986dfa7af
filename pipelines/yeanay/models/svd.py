"""The singular value decomposition of the rating matrix with its gaps filled."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from yeanay.common.errors import YeanayError
from yeanay.feedback import Feedback
from yeanay.models.base import BlockModel, Epochs, Fitted, Progress, Range, Rank, no_progress
from yeanay.models.similarity import Values
from yeanay_udfs.data.values import ValueKind, sum_by_item
from yeanay_udfs.models import svd
from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.runtime.blocks import Blocks

_EXTRA_VECTORS = 16


class Svd(BlockModel):
    type: str = "svd"
    rank: Rank | None = 20
    """How many singular vectors are kept. With `solver: full`, null keeps all."""
    fill: Literal["zero", "user_mean", "item_mean"] = "zero"
    """Zero is for ranking, and the means are for predicting ratings."""
    solver: Literal["truncated", "full"] = "truncated"
    """Randomised subspace iteration, or the exact decomposition of the items' Gram matrix."""
    epochs: Epochs = 8
    values: Values | None = None
    """Default: the ratings, or else +1 and -1."""
    negatives: bool = True
    """Without them, the values are the positives alone."""
    memory_gb: float = Field(default=2.0, gt=0)
    """The most that `solver: full` may use."""

    search: ClassVar = {"rank": Range(4, 200)}

    @property
    def prediction(self) -> Literal["able"] | None:
        return "able" if self.negatives and self.values in (None, "ratings") else None

    def unmet_need(self, roles: set[str]) -> str | None:
        if self.rank is None and self.solver != "full":
            return "needs a rank, or 'solver: full'"
        if self.values == "ratings" and "rating" not in roles:
            return "factors ratings, which needs input.columns.rating"
        return None

    def refuse_if_unsuited(self, feedback: Feedback) -> None:
        needed = 4 * 8 * feedback.item_count**2 / 2**30
        if self.solver == "full" and needed > self.memory_gb:
            raise YeanayError(
                f"A full svd of {feedback.item_count:,} items needs {needed:.3g} GB, past its memory_gb of "
                f"{self.memory_gb:g}: raise memory_gb, or use 'solver: truncated'."
            )

    def _value_kind(self, feedback: Feedback) -> ValueKind:
        if not self.negatives:
            return "positives"
        return self.values or ("ratings" if "rating" in feedback.roles else "signed")

    def _filling(self, feedback: Feedback) -> svd.Filling:
        kind = self._value_kind(feedback)
        if kind == "ratings":
            feedback.require_ratings()
        scale = feedback.confidence_scale
        fill = np.full(feedback.item_count, float(self.fill == "user_mean"))
        if self.fill == "item_mean":
            blocks = feedback.executors.map(
                sum_by_item, feedback.pairs, kind=kind, scale=scale, item_count=feedback.item_count
            )
            counts, sums = feedback.executors.total(blocks)
            fill = np.where(counts > 0, sums / np.maximum(counts, 1), sums.sum() / max(counts.sum(), 1))
        return svd.Filling(fill, kind, self.fill == "user_mean", scale)

    def _iterate(
        self, feedback: Feedback, filling: Blocks[svd.Filling], rank: int, seed: int, progress: Progress
    ) -> tuple[Array, Array]:
        """The leading eigenvalues and eigenvectors of A'A, ascending, by randomised subspace iteration."""
        executors = feedback.executors
        width = min(feedback.item_count, 2 * rank + _EXTRA_VECTORS)
        product = np.random.default_rng(seed).standard_normal((feedback.item_count, width))
        for _ in range(self.epochs):
            basis: Array = np.linalg.qr(product)[0]
            shared = executors.share(basis)
            terms = executors.map(svd.gram_times, feedback.pairs, filling, shared)
            product = feedback.executors.total(terms)
            executors.release(shared, terms)
            squares, rotation = np.linalg.eigh(basis.T @ product)
            progress(self.epochs, {"explained_squares": float(squares[-rank:].sum())})
        return squares, basis @ rotation

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        self.refuse_if_unsuited(feedback)
        executors = feedback.executors
        filling = self._filling(feedback)
        shared = executors.share(filling)
        if self.solver == "full" or self.rank is None:
            terms = executors.map(svd.gram, feedback.pairs, shared)
            squares, vectors = np.linalg.eigh(feedback.executors.total(terms))
            executors.release(terms)
        else:
            squares, vectors = self._iterate(feedback, shared, self.rank, seed, progress)
        leading = np.ascontiguousarray(vectors[:, ::-1][:, : self.rank], np.float32)
        model = svd.SvdModel(leading, filling, np.sqrt(np.maximum(squares[::-1][: self.rank], 0)))
        return Fitted(model, executors.map(svd.project, feedback.pairs, executors.share(model)))
