"""Regroups pairs by item, and the half-steps of any solver that alternates between users and items.

Item i belongs to item block i mod the block count. A user block sends each item block the state of only those users
who have a pair there, so no task holds a matrix of all users.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

from yeanay_udfs.runtime.arrays import USER, Array, Arrays, renumber, with_prefix
from yeanay_udfs.runtime.tasks import Blocks, addressed

# solve(the rows' pairs, their last state, the other side's state, its Gram matrix, settings) -> (state, loss)
Solve = Callable[[Arrays, Arrays, Arrays, Array, Any], tuple[Arrays, float]]


def split_by_item(pairs: Arrays, item_blocks: int) -> Iterator[Arrays]:
    """For each item block, its part of a CSR of `items` and other values, as a CSR of each item's `users`."""
    items, indptr = pairs["items"], pairs["indptr"].astype(np.int32)
    shape = len(indptr) - 1, max(items.max(initial=0) + 1, item_blocks)
    positions = scipy.sparse.csr_array((np.arange(len(items), dtype=np.int32), items, indptr), shape).tocsc()
    for owner in range(item_blocks):
        own = positions[:, owner::item_blocks]
        values = {name: array.take(own.data) for name, array in pairs.items() if name not in ("indptr", "items")}
        yield values | {"indptr": own.indptr, "users": own.indices, "user_count": [shape[0]]}


def collect_pairs(block: int, inbox: Arrays, *, item_count: int, item_blocks: int) -> Arrays:
    """One CSR of what each user block's `split_by_item` gave this block. Its `columns` number the users on and on."""
    size, parts, first = len(range(block, item_count, item_blocks)), [], 0
    for indptr, users, user_count in zip(inbox.pop("indptr"), inbox.pop("users"), inbox.pop("user_count"), strict=True):
        positions = np.arange(first, first + len(users), dtype=np.int32)
        padded = indptr[np.minimum(np.arange(size + 1), len(indptr) - 1)]
        parts.append(scipy.sparse.csr_array((positions, users, padded), (size, user_count[0])))
        first += len(users)
    joined = scipy.sparse.hstack(parts, format="csr")
    values = {name: np.concatenate(arrays).take(joined.data) for name, arrays in inbox.items()}
    return values | {"indptr": joined.indptr.astype(np.int64), "columns": joined.indices}


def route_pairs(pairs: Arrays, item_blocks: int) -> Arrays:
    """A CSR as it is, and addressed to the item blocks, which number only the users whose state they will be sent."""
    routed = {"columns" if name == "items" else name: array for name, array in pairs.items()}
    for owner, message in enumerate(split_by_item(pairs, item_blocks)):
        sent, slots = renumber(message["users"])
        routed |= addressed(owner, **message | {"users": slots, "user_count": [len(sent)]})
        routed[f"sent_to_{owner}"] = sent
    return routed


def gram_matrix(vectors: Array) -> Array:
    return (vectors.T @ vectors).astype(np.float64)


def update_users(
    block: int, data: Arrays, previous: Arrays, items: Arrays, *, solve: Solve, gram: Array, settings: Any,
    item_blocks: int,
) -> Arrays:  # fmt: skip
    users, loss = solve(data, with_prefix(previous, USER), items, gram, settings)
    result = {USER + name: array for name, array in users.items()}
    for owner in range(item_blocks):
        result |= addressed(owner, **{name: array[data[f"sent_to_{owner}"]] for name, array in users.items()})
    return result | {"gram": gram_matrix(users["vectors"]), "loss": np.float64(loss)}


def update_items(
    block: int, data: Arrays, inbox: Arrays, items: Arrays, *, solve: Solve, gram: Array, settings: Any,
    item_blocks: int,
) -> Arrays:  # fmt: skip
    own = {name: array[block::item_blocks] for name, array in items.items()}
    return solve(data, own, {name: np.concatenate(parts) for name, parts in inbox.items()}, gram, settings)[0]


def place_items(blocks: Blocks, items: Arrays) -> None:
    """Copy the item blocks' rows into arrays over the whole catalogue."""
    for block, arrays in enumerate(blocks.each()):
        for name, array in arrays.items():
            items[name][block :: len(blocks.numbers)] = array
