"""The two training loops. In both, users stay in their block and the driver holds only the items."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from yeanay.common.errors import YeanayError
from yeanay.feedback import Feedback
from yeanay.models.base import Progress
from yeanay.spark.executors import Executors
from yeanay_udfs.data import by_item
from yeanay_udfs.models import sgd, warm_start
from yeanay_udfs.runtime.arrays import Arrays
from yeanay_udfs.runtime.tasks import Blocks, Inbox

_WARM_ROUNDS = 3


def warm_items(executors: Executors, data: Blocks, items: Arrays) -> Arrays:
    """The items with their random vectors replaced, as `warm_start` says. `data` is from `bpr.prepare`."""
    vectors = items["vectors"]
    for number in range(1, _WARM_ROUNDS + 1):
        shared = executors.share({"vectors": vectors})
        sums = executors.map(warm_start.sum_tastes, data, shared)
        vectors = warm_start.next_vectors(vectors.shape, sums.each(), is_last=number == _WARM_ROUNDS)
        executors.release(shared, sums)
    return items | {"vectors": vectors}


def train_rounds(
    executors: Executors,
    data: Blocks,
    epoch: sgd.Epoch,
    settings: Any,
    *,
    items: Arrays,
    start_users: sgd.StartUsers,
    epochs: int,
    seed: int,
    progress: Progress,
    merging: sgd.Merging,
    cools: bool = False,
) -> tuple[Blocks, Arrays]:
    """SGD: the users' and the items' final state. `yeanay_udfs.models.sgd` says what an epoch kernel does.

    If it `cools`, the settings' `learning_rate` falls in a straight line, from its full value to zero at the end.
    """
    previous = None
    reported = ("touched", "samples", *(sgd.CHANGE + name for name in items))
    for number in range(epochs):
        started = time.perf_counter()
        shared, heat = executors.share(items), 1 - (number + 0.5) / epochs if cools else 1.0
        cooled = settings._replace(learning_rate=heat * settings.learning_rate)
        current = executors.map(
            sgd.run_round, data, previous, shared,
            epoch=epoch, start_users=start_users, settings=cooled, seed=seed, number=number,
        )  # fmt: skip
        with np.errstate(all="ignore"):
            items = sgd.merge_changes(items, current.each(*reported), merging, heat)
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


def alternate(
    feedback: Feedback,
    by_user: Blocks,
    solvers: tuple[by_item.Solve, by_item.Solve],
    settings: Any,
    *,
    items: Arrays,
    epochs: int,
    report: Callable[[float], None],
) -> Blocks:
    """ALS: solve users and items in turn. Changes `items` in place, and returns the users, who are solved last.

    `by_user` comes from `by_item.route_pairs`, and `report` gets each epoch's loss.
    """
    executors, count, users = feedback.executors, feedback.item_blocks, None
    pairs = executors.map(
        by_item.collect_pairs, Inbox(by_user, count), item_count=feedback.item_count, item_blocks=count
    )
    common = {"settings": settings, "item_blocks": count}
    for epoch in range(epochs + 1):
        shared, gram, solved = executors.share(items), by_item.gram_matrix(items["vectors"]), None
        previous, users = (
            users,
            executors.map(by_item.update_users, by_user, users, shared, solve=solvers[0], gram=gram, **common),
        )
        if epoch:
            report(float(users.total("loss")))
        if epoch < epochs:
            gram = users.total("gram")
            solved = executors.map(
                by_item.update_items, pairs, Inbox(users, count), shared, solve=solvers[1], gram=gram, **common
            )
            by_item.place_items(solved, items)
        executors.release(previous, shared, solved)
    assert users is not None
    kept = executors.map(sgd.keep_users, users)
    executors.release(by_user, pairs, users)
    return kept
