"""Products with a rating matrix whose gaps are filled, which is never made dense.

Filled with each user's mean it is S + m 1', and with each item's mean S + 1 m', where the sparse S holds the ratings
less that mean.
"""

import numpy as np
import scipy.sparse

from yeanay_udfs.data.feedback import pair_users, pair_values
from yeanay_udfs.runtime.arrays import Array, Arrays

_CHUNK_VALUES = 2**23


def item_sums(block: int, pairs: Arrays, *, kind: str, item_count: int) -> Arrays:
    own = pair_values(pairs, kind)
    return {"sums": np.array([np.bincount(own["items"], weights, item_count) for weights in (None, own["values"])])}


def _filled(pairs: Arrays, items: Arrays, kind: str, fill: str) -> tuple[scipy.sparse.csr_array, Array, Array]:
    """S, and the two vectors whose outer product is the rest. A user with no value at all is no row of the matrix."""
    own, item_side = pair_values(pairs, kind), items["fill"]
    users, sizes = pair_users(own), np.diff(own["indptr"])
    user_side = (sizes > 0).astype(np.float64)
    if fill == "user_mean":
        user_side = np.bincount(users, own["values"], len(sizes)) / np.maximum(sizes, 1)
    values = own["values"] - user_side[users] * item_side[own["items"]]
    return (
        scipy.sparse.csr_array((values, own["items"], own["indptr"]), (len(sizes), len(item_side))),
        user_side,
        item_side,
    )


def multiply(block: int, pairs: Arrays, items: Arrays, *, kind: str, fill: str) -> Arrays:
    """This block's term of A'A Q, where Q is `vectors`, or the identity if there are none."""
    sparse, user_side, item_side = _filled(pairs, items, kind, fill)
    if "vectors" not in items:
        cross = np.outer(sparse.T @ user_side, item_side)
        return {
            "product": (sparse.T @ sparse).toarray()
            + cross
            + cross.T
            + user_side @ user_side * np.outer(item_side, item_side)
        }
    basis, product = items["vectors"], np.zeros(items["vectors"].shape)
    step = max(1, _CHUNK_VALUES // basis.shape[1])
    for start in range(0, len(user_side), step):
        rows, own_side = sparse[start : start + step], user_side[start : start + step]
        projected = rows @ basis + np.outer(own_side, item_side @ basis)
        product += rows.T @ projected + np.outer(item_side, own_side @ projected)
    return {"product": product}


def project(block: int, pairs: Arrays, items: Arrays, *, kind: str, fill: str) -> Arrays:
    """A V, which is U times the singular values."""
    sparse, user_side, item_side = _filled(pairs, items, kind, fill)
    vectors = sparse.astype(np.float32) @ items["vectors"] + np.outer(
        user_side, item_side.astype(np.float32) @ items["vectors"]
    )
    return {"vectors": vectors.astype(np.float32)}
