"""Weighted matrix factorisation with a signed target, by alternating least squares.

It minimises  sum c_ui (t_ui - p_u . q_i)^2 + reg (|P|^2 + |Q|^2)  over all pairs, where an unobserved one has c = 1
and t = 0. With Y the other side's vectors, a row x solves

    (Y'Y + reg I + sum (c - 1) y y') x = sum c t y,    both sums over the row's observed pairs.

With L L' = Y'Y + reg I, w = L^-1 y and z = L' x this is (I + sum (c - 1) w w') z = sum c t w. That system is well
conditioned and has no dense term, so a few conjugate gradient steps from the last solution are enough.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from yeanay_udfs.data.by_item import SparseRows
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.weights import Weighting
from yeanay_udfs.models.alternating import Routed, gram_matrix, route_pairs
from yeanay_udfs.models.base import FoldIn
from yeanay_udfs.models.factors import FactorModel, Factors, UserVectors
from yeanay_udfs.native.jit import inline, kernel
from yeanay_udfs.native.registers import Row, Rows, as_rows, dot, load, prefetch_row, store
from yeanay_udfs.native.vectors import aligned_like
from yeanay_udfs.runtime.arrays import POSITIVE, Array

_BYTES_AHEAD = 8192


class Settings(NamedTuple):
    regularization: float
    steps: int


class Objective(NamedTuple):
    """How a pair's weight and label become its confidence c and its target t."""

    weighting: Weighting
    alpha: float
    negative_weight: float
    negative_target: float

    def observed(self, pairs: Pairs) -> SparseRows:
        """The observed pairs, with the values c - 1 and t."""
        weights = self.weighting.unscaled(pairs)
        own = pairs.select(weights > 0)
        is_positive = pairs.label[own.places] == POSITIVE
        alpha = self.alpha * self.weighting.scale
        extra = weights[own.places] * np.where(is_positive, np.float32(alpha), np.float32(alpha * self.negative_weight))
        target = np.where(is_positive, np.float32(1), np.float32(self.negative_target))
        return SparseRows(own.indptr, own.items, (extra, target))


def prepare(pairs: Pairs, *, objective: Objective, item_blocks: int) -> Routed:
    return route_pairs(objective.observed(pairs), item_blocks)


@inline
def _sweep(source: Row, fixed: Rows, pairs: SparseRows, row: int, pull: np.float32) -> tuple[Row, np.float32]:
    """sum (pull c t - (c - 1) w . source) w - source, and the pairs' share of the loss at source."""
    columns = pairs.columns
    extra, target = pairs.values
    ahead = np.uint64(_BYTES_AHEAD // max(fixed.itemsize, 256))
    result = -1 * source
    loss = np.float32(0)
    for pair in range(np.uint64(pairs.indptr[row]), np.uint64(pairs.indptr[row + 1])):
        prefetch_row(fixed, columns[min(pair + ahead, np.uint64(len(columns) - 1))])
        other = load(fixed, columns[pair])
        score = dot(source, other)
        wanted = pull * (np.float32(1) + extra[pair]) * target[pair]
        result = result + (wanted - extra[pair] * score) * other
        loss += wanted * (target[pair] - score - score) + extra[pair] * score * score
    return result, loss


@kernel
def _conjugate_gradient(pairs: SparseRows, fixed: Rows, rows: Rows, steps: int) -> float:
    """Improve the whitened rows in place, and return the loss less the penalty on the fixed side."""
    indptr = pairs.indptr
    loss = 0.0
    for row in range(len(rows)):
        solution = np.float32(indptr[row] < indptr[row + 1]) * load(rows, row)
        residual, own_loss = _sweep(solution, fixed, pairs, row, np.float32(1))
        loss += float(own_loss + dot(solution, solution))
        direction = residual
        error = dot(residual, residual)
        for _ in range(steps):
            if error < 1e-20:
                break
            negated, _ = _sweep(direction, fixed, pairs, row, np.float32(0))
            length = -error / dot(direction, negated)
            solution = solution + length * direction
            residual = residual + length * negated
            loss -= float(length * error)
            previous_error = error
            error = dot(residual, residual)
            direction = residual + error / previous_error * direction
        store(rows, row, solution)
    return loss


def solve(
    pairs: SparseRows, own: Factors | None, other: Factors, gram: Array, settings: Settings
) -> tuple[Factors, float]:
    """One half-step, for either side. `gram` is Y'Y of the whole other side, of which `other` holds the needed rows."""
    start = own.vectors[0] if own else np.zeros((len(pairs.indptr) - 1, len(gram)), np.float32)
    lower = cholesky(gram + settings.regularization * np.eye(len(gram)), lower=True)
    inverse = solve_triangular(lower, np.eye(len(gram)), lower=True).astype(np.float32)
    rows = start @ lower.astype(np.float32)
    whitened = np.matmul(other.vectors[0], inverse.T, out=aligned_like(other.vectors[0]))
    loss = _conjugate_gradient(pairs, as_rows(whitened), as_rows(rows), settings.steps)
    return Factors((rows @ inverse,), ()), loss


@dataclass(frozen=True)
class WeightedAlsModel(FactorModel[UserVectors]):
    """Fitted by the solver above, or by MLlib."""

    objective: Objective
    penalty: float = 0.0
    penalty_per_positive: float = 0.0

    kind: ClassVar = "weighted_als"

    def fold_in(self) -> FoldIn[UserVectors]:
        """Solves the new user's row exactly."""
        gram = gram_matrix(self.vectors)

        def fold_in(pairs: Pairs) -> UserVectors:
            observed = self.objective.observed(pairs)
            extra, target = (values.astype(np.float64) for values in observed.values)
            vectors = self.vectors[observed.columns]
            positives = max(int(np.count_nonzero(pairs.label == POSITIVE)), 1)
            penalty = self.penalty + self.penalty_per_positive * positives
            system = gram + vectors.T * extra @ vectors + penalty * np.eye(len(gram))
            return UserVectors(np.linalg.solve(system, (1 + extra) * target @ vectors)[None].astype(np.float32))

        return fold_in
