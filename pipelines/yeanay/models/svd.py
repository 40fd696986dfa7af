"""The singular value decomposition of the rating matrix with its gaps filled."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from yeanay.common.errors import YeanayError
from yeanay.feedback import Feedback
from yeanay.models.base import BlockModel, Epochs, Fitted, Progress, Range, Rank, no_progress
from yeanay.models.similarity import Values
from yeanay_udfs.models import svd
from yeanay_udfs.runtime.arrays import Array, Arrays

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
        return (
            "factors ratings, which needs input.columns.rating"
            if self.values == "ratings" and "rating" not in roles
            else None
        )

    def refuse_if_too_large(self, feedback: Feedback) -> None:
        needed = 4 * 8 * feedback.item_count**2 / 2**30
        if self.solver == "full" and needed > self.memory_gb:
            raise YeanayError(
                f"A full svd of {feedback.item_count:,} items needs {needed:.3g} GB, past its memory_gb of "
                f"{self.memory_gb:g}: raise memory_gb, or use 'solver: truncated'."
            )

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        self.refuse_if_too_large(feedback)
        executors, size = feedback.executors, feedback.item_count
        kind = (
            "positives"
            if not self.negatives
            else self.values or ("ratings" if "rating" in feedback.roles else "signed")
        )
        items: Arrays = {"fill": np.full(size, float(self.fill == "user_mean"))}
        if self.fill == "item_mean":
            counts, sums = executors.map(svd.item_sums, feedback.pairs, kind=kind, item_count=size).total("sums")
            items["fill"] = np.where(counts > 0, sums / np.maximum(counts, 1), sums.sum() / max(counts.sum(), 1))

        def multiply(basis: Arrays) -> Array:
            shared = executors.share(items | basis)
            products = executors.map(svd.multiply, feedback.pairs, shared, kind=kind, fill=self.fill)
            product: Array = products.total("product")
            executors.release(shared, products)
            return product

        if self.solver == "full" or self.rank is None:
            squares, vectors = np.linalg.eigh(multiply({}))
        else:
            product = np.random.default_rng(seed).standard_normal((size, min(size, 2 * self.rank + _EXTRA_VECTORS)))
            for _ in range(self.epochs):
                basis = np.linalg.qr(product)[0]
                product = multiply({"vectors": basis})
                squares, rotation = np.linalg.eigh(basis.T @ product)
                progress(self.epochs, {"explained_squares": float(squares[-self.rank :].sum())})
            vectors = basis @ rotation
        items["vectors"] = np.ascontiguousarray(vectors[:, ::-1][:, : self.rank], np.float32)
        users = executors.map(svd.project, feedback.pairs, executors.share(items), kind=kind, fill=self.fill)
        items["dense_singular_values"] = np.sqrt(np.maximum(squares[::-1][: self.rank], 0))
        return Fitted("factors", items, users, fold_in=f"svd {kind} {self.fill}")
