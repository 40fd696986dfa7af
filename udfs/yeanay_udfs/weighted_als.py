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

from yeanay_udfs.arrays import POSITIVE, Array, Arrays
from yeanay_udfs.by_item import route_pairs
from yeanay_udfs.feedback import select_pairs
from yeanay_udfs.jit import inline, kernel
from yeanay_udfs.vectors import add_row, aligned_copy, dot_rows

_SOLUTION, _RESIDUAL, _DIRECTION, _PRODUCT, _TARGET = range(5)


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
def _mix(work: Array, row: int, keep: np.float32, other: int, share: np.float32) -> None:
    for column in range(work.shape[1]):
        work[row, column] = keep * work[row, column] + share * work[other, column]


@kernel
def _solve(indptr: Array, columns: Array, extra: Array, target: Array, fixed: Array, rows: Array, steps: int) -> float:
    """Improve the whitened rows in place, and return the loss less the penalty on the fixed side."""
    work, loss, one = np.empty((5, rows.shape[1]), np.float32), 0.0, np.float32(1)
    for row in range(len(rows)):
        first, last = indptr[row], indptr[row + 1]
        if first == last:
            rows[row] = 0
            continue
        for column in range(rows.shape[1]):
            work[_SOLUTION, column], work[_RESIDUAL, column] = rows[row, column], -rows[row, column]
            work[_TARGET, column] = 0
        for pair in range(first, last):
            pull = (one + extra[pair]) * target[pair]
            loss += pull * target[pair]
            score = dot_rows(work, _SOLUTION, fixed, columns[pair])
            add_row(work, _RESIDUAL, pull - extra[pair] * score, fixed, columns[pair])
            add_row(work, _TARGET, pull, fixed, columns[pair])
        work[_DIRECTION] = work[_RESIDUAL]
        error = dot_rows(work, _RESIDUAL, work, _RESIDUAL)
        for _ in range(steps):
            if error < 1e-20:
                break
            for column in range(rows.shape[1]):
                work[_PRODUCT, column] = work[_DIRECTION, column]
            for pair in range(first, last):
                along = extra[pair] * dot_rows(work, _DIRECTION, fixed, columns[pair])
                add_row(work, _PRODUCT, along, fixed, columns[pair])
            length = error / dot_rows(work, _DIRECTION, work, _PRODUCT)
            _mix(work, _SOLUTION, one, _DIRECTION, length)
            _mix(work, _RESIDUAL, one, _PRODUCT, -length)
            previous, error = error, dot_rows(work, _RESIDUAL, work, _RESIDUAL)
            _mix(work, _DIRECTION, error / previous, _RESIDUAL, one)
        loss -= float(dot_rows(work, _SOLUTION, work, _TARGET) + dot_rows(work, _SOLUTION, work, _RESIDUAL))
        for column in range(rows.shape[1]):
            rows[row, column] = work[_SOLUTION, column]
    return loss


def solve(data: Arrays, own: Arrays, other: Arrays, gram: Array, settings: Settings) -> tuple[Arrays, float]:
    """`gram` is Y'Y of the whole other side, of which `other` holds the rows that `data` refers to."""
    start = own["vectors"] if own else np.zeros((len(data["indptr"]) - 1, len(gram)), np.float32)
    lower = cholesky(gram + settings.regularization * np.eye(len(gram)), lower=True)
    inverse = solve_triangular(lower, np.eye(len(gram)), lower=True).astype(np.float32)
    rows, whitened = start @ lower.astype(np.float32), aligned_copy(other["vectors"] @ inverse.T)
    loss = _solve(data["indptr"], data["columns"], data["extra"], data["target"], whitened, rows, settings.steps)
    return {"vectors": rows @ inverse}, loss
