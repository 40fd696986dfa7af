"""Weighted matrix factorisation with a signed target, by alternating least squares.

It minimises  sum c_ui (t_ui - p_u . q_i)^2 + reg (|P|^2 + |Q|^2)  over all pairs, where an unobserved one has c = 1
and t = 0. With Y the other side's vectors, a row x solves

    (Y'Y + reg I + sum (c - 1) y y') x = sum c t y,    both sums over the row's observed pairs.

With L L' = Y'Y + reg I, w = L^-1 y and z = L' x this is (I + sum (c - 1) w w') z = sum c t w. That system is well
conditioned and has no dense term, so a few conjugate gradient steps from the last solution are enough.

Item i belongs to item block i mod the block count. A user block sends each item block the vectors of only those users
who have a pair there.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from yeanay_udfs.arrays import NEGATIVE, POSITIVE, Array, Arrays
from yeanay_udfs.events import sort_pairs
from yeanay_udfs.feedback import pair_users, select_pairs
from yeanay_udfs.jit import inline, kernel
from yeanay_udfs.tasks import addressed
from yeanay_udfs.vectors import add_row, aligned_copy, dot_rows

_SOLUTION, _RESIDUAL, _DIRECTION, _PRODUCT, _TARGET = range(5)


def prepare_users(
    block: int, pairs: Arrays, weights: Arrays, *, alpha: float, negative_weight: float, negative_target: float,
    item_blocks: int,
) -> Arrays:  # fmt: skip
    """Each observed pair's `extra` confidence c - 1 and `target`: by user, and addressed to the item blocks."""
    observed = select_pairs(pairs | weights, weights["weight"] > 0, "label", "weight")
    is_negative = observed["label"] == NEGATIVE
    extra = observed["weight"] * np.where(is_negative, np.float32(alpha * negative_weight), np.float32(alpha))
    target = np.where(observed["label"] == POSITIVE, np.float32(1), np.float32(negative_target))
    prepared = {"indptr": observed["indptr"], "columns": observed["items"], "extra": extra, "target": target}
    users, user_count = pair_users(observed), len(observed["indptr"]) - 1
    owners = (observed["items"] % item_blocks).astype(np.uint16 if item_blocks < 2**16 else np.int32)
    by_owner = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners, minlength=item_blocks))[:-1])
    for owner, own in enumerate(by_owner):
        is_sent = np.bincount(users[own], minlength=user_count) > 0
        slots = (np.cumsum(is_sent) - 1).astype(np.int32)[users[own]]
        rows = observed["items"][own] // item_blocks
        prepared |= addressed(owner, rows=rows, slots=slots, extra=extra[own], target=target[own])
        prepared |= {f"sent_to_{owner}": np.flatnonzero(is_sent)} | addressed(owner, sent=np.array([is_sent.sum()]))
    return prepared


def prepare_items(block: int, inbox: Arrays, *, item_count: int, item_blocks: int) -> Arrays:
    """The pairs of this block's items, with each user numbered by its place among the vectors that will arrive."""
    starts = np.cumsum([0, *np.concatenate(inbox["sent"])])
    columns = np.concatenate([slots + np.int32(start) for slots, start in zip(inbox["slots"], starts, strict=False)])
    rows = np.concatenate(inbox["rows"])
    indptr, order = sort_pairs(rows, columns, len(range(block, item_count, item_blocks)))
    by_item = {name: np.concatenate(inbox[name])[order] for name in ("extra", "target")}
    return {"indptr": indptr, "columns": columns[order]} | by_item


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


def solve_rows(
    data: Arrays, fixed: Array, gram: Array, start: Array, regularization: float, steps: int
) -> tuple[Array, float]:
    """`gram` is Y'Y of the whole other side, of which `fixed` holds the rows that `data` refers to."""
    lower = cholesky(gram + regularization * np.eye(len(gram)), lower=True)
    inverse = solve_triangular(lower, np.eye(len(gram)), lower=True).astype(np.float32)
    rows, whitened = start @ lower.astype(np.float32), aligned_copy(fixed @ inverse.T)
    loss = _solve(data["indptr"], data["columns"], data["extra"], data["target"], whitened, rows, steps)
    return rows @ inverse, loss


def gram_matrix(vectors: Array) -> Array:
    return (vectors.T @ vectors).astype(np.float64)


def update_users(
    block: int, data: Arrays, previous: Arrays, items: Arrays, *, regularization: float, steps: int, item_blocks: int
) -> Arrays:
    start = previous["vectors"] if previous else np.zeros((len(data["indptr"]) - 1, len(items["gram"])), np.float32)
    vectors, loss = solve_rows(data, items["vectors"], items["gram"], start, regularization, steps)
    result = {"vectors": vectors, "gram": gram_matrix(vectors), "loss": np.float64(loss)}
    for owner in range(item_blocks):
        result |= addressed(owner, vectors=vectors[data[f"sent_to_{owner}"]])
    return result


def update_items(
    block: int,
    data: Arrays,
    inbox: Arrays,
    items: Arrays,
    *,
    gram: Array,
    regularization: float,
    steps: int,
    item_blocks: int,
) -> Arrays:
    start = items["vectors"][block::item_blocks]
    return {"vectors": solve_rows(data, np.concatenate(inbox["vectors"]), gram, start, regularization, steps)[0]}


def keep_vectors(block: int, users: Arrays) -> Arrays:
    return {"vectors": users["vectors"]}
