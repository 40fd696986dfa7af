"""Smooths a user's history over the graph of users and items, by keeping only the graph's leading directions."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from yeanay.feedback import Feedback
from yeanay.models.base import Epochs, EvidenceModel, Fitted, Progress, Range, Rank, no_progress
from yeanay_udfs.models import graph_filter
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, Array

_HIGHEST_RANK, _LOWEST_RANK = 512, 32
_ROWS_A_DIRECTION = 16
# A large log gets a lower rank: these bound the rank times the pairs, and times the items.
_MOST_WORK, _MOST_VALUES = 400_000_000, 24_000_000
_EXTRA_VECTORS = 16
_COLUMNS = {"likes": [POSITIVE + 1], "dislikes": [NEGATIVE + 1], "met": [0, 1, 2]}  # of the items' counts


def _orthonormal(vectors: Array) -> Array:
    """Through the Gram matrix, which is several times as fast as QR. Directions that hold only rounding stay small."""
    exact = vectors.astype(np.float64)
    squares, axes = np.linalg.eigh(exact.T @ exact)
    lengths = np.sqrt(np.maximum(squares, max(1e-12 * squares[-1], 1e-60)))
    basis: Array = (exact @ (axes / lengths)).astype(np.float32)
    return basis


def leading_directions(multiply: Callable[[Array], Array], start: Array, rounds: int) -> Array:
    """The leading eigenvectors of a positive semi-definite matrix M, descending, by subspace iteration.

    Each round applies the second Chebyshev polynomial, which is flattest over the eigenvalues that are not wanted.
    """
    basis = _orthonormal(multiply(start))
    for _ in range(rounds):
        product = multiply(basis)
        unwanted = np.linalg.eigvalsh(basis.T @ product)[0]
        basis = _orthonormal(multiply(product) - unwanted * product + unwanted**2 / 8 * basis)
    _, rotation = np.linalg.eigh(basis.T @ multiply(basis))
    directions: Array = basis @ np.ascontiguousarray(rotation[:, ::-1])
    return directions


class GraphFilter(EvidenceModel):
    type: str = "graph_filter"
    rank: Rank | None = None
    """Default: a sixteenth of the users or items, whichever are fewer, up to 512; on a large log down to 32."""
    epochs: Epochs = 2

    search: ClassVar = {"rank": Range(16, 1024)}

    def _rank(self, feedback: Feedback, pair_count: int) -> int:
        affordable = max(min(_MOST_WORK // max(pair_count, 1), _MOST_VALUES // feedback.item_count), _LOWEST_RANK)
        supported = min(feedback.user_count, feedback.item_count) // _ROWS_A_DIRECTION
        return min(self.rank or max(min(_HIGHEST_RANK, affordable, supported), 1), feedback.item_count)

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        executors = feedback.executors
        counts = feedback.item_counts[:, _COLUMNS[self.of]].sum(axis=1)
        scale = feedback.confidence_scale
        shared_counts = executors.share(counts)
        rows = executors.map(graph_filter.normalise, feedback.pairs, shared_counts, evidence=self.of, scale=scale)

        def multiply(basis: Array) -> Array:
            shared = executors.share(basis)
            terms = executors.map(graph_filter.gram_product, rows, shared)
            product = np.array(executors.total(terms))
            executors.release(shared, terms)
            return product

        rank = self._rank(feedback, int(counts.sum()))
        shape = (feedback.item_count, min(rank + _EXTRA_VECTORS, feedback.item_count))
        start = np.random.default_rng(seed).standard_normal(shape, np.float32)
        directions = leading_directions(multiply, start, self.epochs)[:, :rank]
        executors.release(rows, shared_counts)
        weights = np.power(counts + 1, graph_filter.COUNT_POWER, dtype=np.float32)
        vectors = np.ascontiguousarray(directions * (weights * (counts > 0))[:, None])
        return Fitted(graph_filter.GraphFilterModel(vectors, weights**-2, self.of, scale))
