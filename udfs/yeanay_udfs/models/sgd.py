"""One round of any SGD model on one block, and the merge of the blocks' changes to the items.

An epoch kernel is `epoch(data, users, items, random, settings) -> (loss, samples)`. It changes `users` and `items` in
place. Each array in `items`, dense ones aside, has a row for every item. One of them, `steps`, is the row's Adagrad
accumulator, which grows whenever the row is touched.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from yeanay_udfs.native.randomness import stream
from yeanay_udfs.native.vectors import aligned_copy
from yeanay_udfs.runtime.arrays import DENSE, USER, Array, Arrays, with_prefix

Epoch = Callable[[Arrays, Arrays, Arrays, np.uint64, Any], tuple[float, int]]
# start_users(block, its data, the items, seed)
StartUsers = Callable[[int, Arrays, Arrays, int], Arrays]
CHANGE = "change."
_MOST_WAY = 1.5


def _rows(items: Arrays, name: str, touched: Array) -> Any:
    return items[name] if name.startswith(DENSE) else items[name][touched]


def run_round(
    block: int, data: Arrays, previous: Arrays, shared: Arrays, *,
    epoch: Epoch, start_users: StartUsers, settings: Any, seed: int, number: int,
) -> Arrays:  # fmt: skip
    users = with_prefix(previous, USER) if previous else start_users(block, data, shared, seed)
    users = {name: aligned_copy(array) for name, array in users.items()}
    items = {name: aligned_copy(array) for name, array in shared.items()}
    loss, samples = epoch(data, users, items, stream(seed, number, block), settings)
    touched = np.flatnonzero(items["steps"] != shared["steps"])
    return (
        {USER + name: array for name, array in users.items()}
        | {CHANGE + name: _rows(items, name, touched) - _rows(shared, name, touched) for name in items}
        | {"touched": touched, "loss": np.float64(loss), "samples": np.int64(samples)}
    )


def keep_users(block: int, last_round: Arrays) -> Arrays:
    return {name: array for name, array in with_prefix(last_round, USER).items() if name != "steps"}


class Merging(NamedTuple):
    damping: float = 0.5
    # Learning rate x curvature / a sample's squared error, for biases and for vectors. With the growth of a row's
    # accumulator it tells how much of the way to its optimum a block took the row. With 0, no row is held back.
    stiffness: tuple[float, float] = (0.0, 0.0)


def merge_changes(items: Arrays, rounds: Iterable[Arrays], merging: Merging, heat: float = 1.0) -> Arrays:
    """Add up the blocks' changes, each row divided by (the number of blocks that really worked on it)^damping.

    A plain sum overshoots, because every block corrects the same error, and a mean stalls. Blocks count by their share
    of the row's gradient, (sum of shares)^2 / (sum of squared shares), so a row that one block owns is not damped.
    Where blocks get near a row's optimum on their own, even that overshoots, so such rows are held back further.
    Every sample moves a dense array, so those are averaged. `heat` is this round's share of the learning rate.
    """
    changes = {name: np.zeros_like(array) for name, array in items.items()}
    steps, samples = items["steps"].astype(np.float64), 0
    squares, ways = np.zeros(len(steps)), np.zeros((2, len(steps)))
    for result in rounds:
        touched, own_samples = result["touched"], int(result["samples"])
        for name, change in changes.items():
            if name.startswith(DENSE):
                change += own_samples * result[CHANGE + name]
            else:
                change[touched] += result[CHANGE + name]
        work = result[CHANGE + "steps"].astype(np.float64)
        squares[touched] += work * work
        if any(merging.stiffness):
            ways[:, touched] -= np.expm1(
                -2 * heat * np.outer(merging.stiffness, np.sqrt(steps[touched] + work) - np.sqrt(steps[touched]))
            )
        samples += own_samples
    damped = np.divide(
        squares, np.square(changes["steps"], dtype=np.float64), out=np.zeros_like(squares), where=squares > 0
    )
    shares = np.minimum(damped**merging.damping, _MOST_WAY / np.maximum(ways, _MOST_WAY)).astype(np.float32)
    for name, change in changes.items():
        if name.startswith(DENSE):
            change /= max(samples, 1)
        elif name != "steps":
            change *= shares[int(not name.endswith("bias"))].reshape(-1, *[1] * (change.ndim - 1))
        change += items[name]
    return changes


def start_vectors(rows: int, rank: int, *keys: int) -> Arrays:
    """Fresh state for rows with a vector and a bias."""
    vectors = np.random.default_rng(keys).standard_normal((rows, rank), np.float32) * np.float32(0.1 / rank**0.5)
    return {"vectors": vectors, "bias": np.zeros(rows, np.float32), "steps": np.ones(rows, np.float32)}


def start_users(block: int, data: Arrays, items: Arrays, seed: int) -> Arrays:
    """For data with the block's `user_hash`."""
    return start_vectors(len(data["user_hash"]), items["vectors"].shape[1], seed, 1, block)
