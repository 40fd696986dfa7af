"""The training loop of every SGD model: users stay in their block, items are shared and merged after each round."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from yeanay.errors import YeanayError
from yeanay.executors import Executors
from yeanay.models.base import Progress
from yeanay_udfs import sgd
from yeanay_udfs.arrays import Arrays
from yeanay_udfs.tasks import Blocks


def train_rounds(
    executors: Executors,
    data: Blocks,
    epoch: sgd.Epoch,
    settings: Any,
    *,
    items: Arrays,
    start_users: Callable[[int, Arrays], Arrays],
    epochs: int,
    seed: int,
    progress: Progress,
) -> tuple[Blocks, Arrays]:
    """The users' and the items' final state. `yeanay_udfs.sgd` says what an epoch kernel does."""
    previous = None
    reported = ("touched", *(sgd.CHANGE + name for name in items))
    for number in range(epochs):
        started = time.perf_counter()
        shared = executors.share(items)
        current = executors.map(
            sgd.run_round, data, previous, shared,
            epoch=epoch, start_users=start_users, settings=settings, seed=seed, number=number,
        )  # fmt: skip
        items = sgd.merge_changes(items, current.each(*reported))
        executors.release(previous, shared)
        previous = current
        loss, samples = float(current.total("loss")), int(current.total("samples"))
        if not (np.isfinite(loss) and all(np.isfinite(array).all() for array in items.values())):
            raise YeanayError(f"Training diverged in epoch {number + 1}: lower the model's learning_rate.")
        progress(
            epochs, {"loss": loss / max(samples, 1), "samples_per_second": samples / (time.perf_counter() - started)}
        )
    assert previous is not None
    users = executors.map(sgd.keep_users, previous)
    executors.release(previous)
    return users, {name: array for name, array in items.items() if name != "steps"}
