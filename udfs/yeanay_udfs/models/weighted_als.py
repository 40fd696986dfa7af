"""Weighted matrix factorisation with a signed target, by alternating least squares.

It minimises  sum c_ui (t_ui - p_u . q_i)^2 + reg (|P|^2 + |Q|^2)  over all pairs, where an unobserved one has c = 1
and t = 0. With Y the other side's vectors, a row x solves

    (Y'Y + reg I + sum (c - 1) y y') x = sum c t y,    both sums over the row's observed pairs.

With L L' = Y'Y + reg I, w = L^-1 y and z = L' x this is (I + sum (c - 1) w w') z = sum c t w. That system is well
conditioned and has no dense term, so a few conjugate gradient steps from the last solution are enough.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from yeanay_udfs.data.by_item import route_pairs
from yeanay_udfs.data.feedback import select_pairs
from yeanay_udfs.native.jit import inline, kernel
from yeanay_udfs.native.registers import Row, Rows, as_rows, dot, load, prefetch_row, store
from yeanay_udfs.native.vectors import aligned_like
from yeanay_udfs.runtime.arrays import POSITIVE, Array, Arrays

_BYTES_AHEAD = 8192


class Settings(NamedTuple):
    regularization: float
    steps: int


def prepare(
    block: int, pairs: Arrays, weights: Arrays, *, alpha: float, negative_weight: float, negative_target: float,
    item_blocks: int,
) -> Arrays:  # fmt: skip
    """Each observed pair's `extra` confidence c - 1 and its `target`."""
    observed = select_pairs(pairs | weights, weights["weight"] > 0, "label", "weight")
    is_positive = observed.pop("label") == POSITIVE
    observed["extra"] = observed.pop("weight") * np.where(
        is_positive, np.float32(alpha), np.float32(alpha * negative_weight)
    )
    observed["target"] = np.where(is_positive, np.float32(1), np.float32(negative_target))
    return route_pairs(observed, item_blocks)


@inline
def _sweep(
    source: Row, fixed: Rows, columns: Array, extra: Array, target: Array, first: int, last: int, pull: np.float32
) -> tuple[Row, np.float32]:
    """sum (pull c t - (c - 1) w . source) w - source, and the pairs' share of the loss at source."""
    result, loss, ahead = -1 * source, np.float32(0), np.uint64(_BYTES_AHEAD // max(fixed.itemsize, 256))
    for pair in range(np.uint64(first), np.uint64(last)):
        prefetch_row(fixed, columns[min(pair + ahead, np.uint64(len(columns) - 1))])
        other = load(fixed, columns[pair])
        score, wanted = dot(source, other), pull * (np.float32(1) + extra[pair]) * target[pair]
        result = result + (wanted - extra[pair] * score) * other
        loss += wanted * (target[pair] - score - score) + extra[pair] * score * score
    return result, loss


@kernel
def _solve(indptr: Array, columns: Array, extra: Array, target: Array, fixed: Rows, rows: Rows, steps: int) -> float:
    """Improve the whitened rows in place, and return the loss less the penalty on the fixed side."""
    loss = 0.0
    for row in range(len(rows)):
        first, last = indptr[row], indptr[row + 1]
        solution = np.float32(first < last) * load(rows, row)
        residual, own_loss = _sweep(solution, fixed, columns, extra, target, first, last, np.float32(1))
        direction, error = residual, dot(residual, residual)
        loss += float(own_loss + dot(solution, solution))
        for _ in range(steps):
            if error < 1e-20:
                break
            negated, _ = _sweep(direction, fixed, columns, extra, target, first, last, np.float32(0))
            length = -error / dot(direction, negated)
            solution, residual = solution + length * direction, residual + length * negated
            loss, previous, error = loss - float(length * error), error, dot(residual, residual)
            direction = residual + error / previous * direction
        store(rows, row, solution)
    return loss


def solve(data: Arrays, own: Arrays, other: Arrays, gram: Array, settings: Settings) -> tuple[Arrays, float]:
    """`gram` is Y'Y of the whole other side, of which `other` holds the rows that `data` refers to."""
    start = own["vectors"] if own else np.zeros((len(data["indptr"]) - 1, len(gram)), np.float32)
    lower = cholesky(gram + settings.regularization * np.eye(len(gram)), lower=True)
    inverse = solve_triangular(lower, np.eye(len(gram)), lower=True).astype(np.float32)
    rows = start @ lower.astype(np.float32)
    whitened = np.matmul(other["vectors"], inverse.T, out=aligned_like(other["vectors"]))
    loss = _solve(
        data["indptr"], data["columns"], data["extra"], data["target"], as_rows(whitened), as_rows(rows), settings.steps
    )
    return {"vectors": rows @ inverse}, loss
