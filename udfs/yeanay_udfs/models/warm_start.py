"""Starting vectors that already put items with the same fans together, so that SGD need not first break symmetry.

With R the users' weighted likes, a user's taste is the mean of the vectors that they like, shrunk towards zero. Each
round replaces an item's vector by the sum of its fans' tastes, and makes the columns orthonormal again. That is
subspace iteration on S R' D R S, where D takes the shrunk means and S divides an item by the root of its likes.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.sparse

from yeanay_udfs.models import sgd
from yeanay_udfs.models.sampling import Histories
from yeanay_udfs.runtime.arrays import Array

_SHRINKAGE = 10  # Likes of nothing that every user is given: without them, sparse logs overfit.
_ITEM_LENGTH = 0.7
_TASTE_SCALE = 2


class TasteSums(NamedTuple):
    liked: Array  # the items that the block likes
    weights: Array  # of each one's likes
    sums: Array  # of its fans' tastes


def _likes(data: Histories, item_count: int) -> scipy.sparse.csr_array:
    indptr, items, weights = data.liked
    return scipy.sparse.csr_array((weights, items, indptr), (data.user_count, item_count))


def _tastes(likes: scipy.sparse.csr_array, vectors: Array) -> Array:
    tastes: Array = likes @ vectors
    tastes /= likes.sum(axis=1)[:, None] + _SHRINKAGE
    return tastes


def sum_tastes(data: Histories, vectors: Array) -> TasteSums:
    likes = _likes(data, len(vectors))
    weights = likes.sum(axis=0)
    liked = np.flatnonzero(weights)
    sums = likes.T @ _tastes(likes, vectors)
    return TasteSums(liked, weights[liked], sums[liked])


def _add_up(blocks: Iterable[TasteSums], shape: tuple[int, ...]) -> tuple[Array, Array]:
    weights = np.zeros(shape[0], np.float32)
    sums = np.zeros(shape, np.float32)
    for block in blocks:
        weights[block.liked] += block.weights
        sums[block.liked] += block.sums
    return weights, sums


def join_tastes(blocks: Iterable[TasteSums], *, shape: tuple[int, ...]) -> TasteSums:
    weights, sums = _add_up(blocks, shape)
    liked = np.flatnonzero(weights)
    return TasteSums(liked, weights[liked], sums[liked])


def next_vectors(shape: tuple[int, ...], blocks: Iterable[TasteSums], *, is_last: bool) -> Array:
    """The vectors that the next round multiplies, or after the last those that SGD starts from."""
    weights, sums = _add_up(blocks, shape)
    shares = (weights[:, None] + 1) ** np.float32(-0.5)
    sums *= shares
    squares, axes = np.linalg.eigh((sums.T @ sums).astype(np.float64))
    # A log can span fewer directions than the rank. The others hold only rounding errors, which must stay small.
    lengths = np.sqrt(np.maximum(squares, max(1e-6 * squares[-1], 1e-30)))
    vectors: Array = sums @ (axes / lengths).astype(np.float32)
    vectors *= np.sqrt(shares) if is_last else shares
    if is_last and (spread := weights @ np.einsum("ir,ir->i", vectors, vectors)):
        vectors *= _ITEM_LENGTH * np.sqrt(weights.sum() / spread)
    return vectors


def start_users(block: int, data: Histories, items: sgd.Parameters, seed: int) -> sgd.Parameters:
    """Each user starts near their taste."""
    users = sgd.start_users(block, data, items, seed)
    (user_vectors,) = users.vectors
    (item_vectors,) = items.vectors
    user_vectors += _TASTE_SCALE * _tastes(_likes(data, len(item_vectors)), item_vectors)
    return users
