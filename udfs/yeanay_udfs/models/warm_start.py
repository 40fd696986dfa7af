"""Starting vectors that already put items with the same fans together, so that SGD need not first break symmetry.

With R the users' weighted likes, a user's taste is the mean of the vectors that they like, shrunk towards zero. Each
round replaces an item's vector by the sum of its fans' tastes, and makes the columns orthonormal again. That is
subspace iteration on S R' D R S, where D takes the shrunk means and S divides an item by the root of its likes.
"""

from collections.abc import Iterable

import numpy as np
import scipy.sparse

from yeanay_udfs.models import sgd
from yeanay_udfs.runtime.arrays import Array, Arrays

_SHRINKAGE = 10  # Likes of nothing that every user is given: without them, sparse logs overfit.
_ITEM_LENGTH, _TASTE_SCALE = 0.7, 2


def _likes(data: Arrays, item_count: int) -> scipy.sparse.csr_array:
    shape = len(data["liked_indptr"]) - 1, item_count
    return scipy.sparse.csr_array((data["liked_weights"], data["liked_items"], data["liked_indptr"]), shape)


def _tastes(likes: scipy.sparse.csr_array, vectors: Array) -> Array:
    tastes: Array = likes @ vectors
    tastes /= likes.sum(axis=1)[:, None] + _SHRINKAGE
    return tastes


def sum_tastes(block: int, data: Arrays, items: Arrays) -> Arrays:
    """For each item that this block likes, the weight of those likes and the sum of its fans' tastes."""
    likes = _likes(data, len(items["vectors"]))
    weights = likes.sum(axis=0)
    liked = np.flatnonzero(weights)
    return {"liked": liked, "weights": weights[liked], "sums": (likes.T @ _tastes(likes, items["vectors"]))[liked]}


def next_vectors(shape: tuple[int, ...], rounds: Iterable[Arrays], *, is_last: bool) -> Array:
    """From the blocks' `sum_tastes`, what the next round multiplies, or else what SGD starts from."""
    sums, weights = np.zeros(shape, np.float32), np.zeros(shape[0], np.float32)
    for result in rounds:
        sums[result["liked"]] += result["sums"]
        weights[result["liked"]] += result["weights"]
    shares = (weights[:, None] + 1) ** np.float32(-0.5)
    sums *= shares
    squares, axes = np.linalg.eigh((sums.T @ sums).astype(np.float64))
    # A log can span fewer directions than the rank. The others hold only rounding errors, which must stay small.
    vectors: Array = sums @ (axes / np.sqrt(np.maximum(squares, max(1e-6 * squares[-1], 1e-30)))).astype(np.float32)
    vectors *= np.sqrt(shares) if is_last else shares
    if is_last and (spread := weights @ np.einsum("ir,ir->i", vectors, vectors)):
        vectors *= _ITEM_LENGTH * np.sqrt(weights.sum() / spread)
    return vectors


def start_users(block: int, data: Arrays, items: Arrays, seed: int) -> Arrays:
    users = sgd.start_users(block, data, items, seed)
    users["vectors"] += _TASTE_SCALE * _tastes(_likes(data, len(items["vectors"])), items["vectors"])
    return users
