"""The two training loops. In both, users stay in their block and the driver holds only the items."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from yeanay.common.errors import YeanayError
from yeanay.feedback import Feedback
from yeanay.models.base import Progress
from yeanay.spark.executors import Executors
from yeanay_udfs.data.by_item import join_shares, place_rows
from yeanay_udfs.models import alternating, sgd, warm_start
from yeanay_udfs.models.alternating import Routed, Solver, UserRows, UserSums, gram_matrix
from yeanay_udfs.models.factors import Factors, UserVectors, keep_vectors
from yeanay_udfs.models.sampling import Histories
from yeanay_udfs.models.sgd import Data, ItemChange, Parameters, Settings, Trainer
from yeanay_udfs.runtime.blocks import Blocks, Numbers, OrNone

_WARM_ROUNDS = 3


def warm_items(executors: Executors, data: Blocks[Histories], items: Parameters) -> Parameters:
    """Replace the items' random vectors by the leading directions of the likes."""
    (vectors,) = items.vectors
    for number in range(1, _WARM_ROUNDS + 1):
        shared = executors.share(vectors)
        sums = executors.map(warm_start.sum_tastes, data, shared)
        joined = executors.condense(sums, partial(warm_start.join_tastes, shape=vectors.shape))
        vectors = warm_start.next_vectors(vectors.shape, joined, is_last=number == _WARM_ROUNDS)
        executors.release(shared, sums)
    return replace(items, vectors=(vectors,))


def train_rounds(
    executors: Executors,
    data: Blocks[Data],
    trainer: Trainer[Data, Settings],
    items: Parameters,
    epochs: int,
    seed: int,
    progress: Progress,
) -> tuple[Blocks[Parameters], Parameters]:
    """SGD: in each round every block runs an epoch, and their changes to the items are merged. Returns both sides."""
    users: Blocks[Parameters] | None = None
    for number in range(epochs):
        started = time.perf_counter()
        heat = 1 - (number + 0.5) / epochs if trainer.cool else 1.0
        shared = executors.share(items)
        inputs = (Numbers(data.numbers), data, OrNone(users), shared)
        rounds = executors.map(sgd.run_round, *inputs, trainer=trainer, heat=heat, seed=seed, number=number)
        changes = executors.condense(rounds.part(ItemChange), partial(sgd.sum_changes, item_count=len(items.steps)))
        with np.errstate(all="ignore"):
            items, loss, samples = sgd.merge_changes(items, changes, trainer.merging)
        executors.release(users, shared)
        users = rounds.part(Parameters)
        if not (np.isfinite(loss) and sgd.is_finite(items)):
            raise YeanayError(f"Training diverged in epoch {number + 1}: lower the model's learning_rate.")
        seconds = time.perf_counter() - started
        progress(epochs, {"loss": loss / max(samples, 1), "samples_per_second": samples / seconds})
    assert users is not None
    return users, items


def alternate(
    feedback: Feedback,
    routed: Blocks[Routed],
    solver: Solver[Settings],
    items: Factors,
    epochs: int,
    report: Callable[[Factors, float], None],
) -> tuple[Blocks[Factors], Factors]:
    """ALS: solve the users, and then in each epoch the items and the users again. Returns both sides.

    It changes `items` in place, and releases `routed`. `report` gets the items and the users' loss after each epoch.
    """
    executors = feedback.executors
    count = feedback.item_blocks
    item_blocks = Numbers.up_to(count)
    by_user = routed.part(UserRows)
    with executors.exchange(routed, count) as shares:
        by_item = executors.map(join_shares, item_blocks, shares, item_count=feedback.item_count, item_blocks=count)

    def solve_users(previous: Blocks[Factors] | None, shared: Blocks[Factors]) -> Blocks[alternating.SolvedUsers]:
        gram = gram_matrix(items.vectors[0])
        return executors.map(alternating.update_users, by_user, OrNone(previous), shared, solver=solver, gram=gram)

    shared = executors.share(items)
    users = solve_users(None, shared)
    sums = executors.total(users.part(UserSums))
    for _ in range(epochs):
        with executors.exchange(users, count) as sent:
            inputs = (item_blocks, by_item, sent, shared)
            solved = executors.map(alternating.update_items, *inputs, solver=solver, gram=sums.gram, item_blocks=count)
        for block, own in enumerate(solved.each()):
            for whole, rows in zip(items.arrays(), own.arrays(), strict=True):
                place_rows(whole, block, count, rows)
        executors.release(shared, solved)
        shared = executors.share(items)
        previous = users.part(Factors)
        users = solve_users(previous, shared)
        executors.release(previous)
        sums = executors.total(users.part(UserSums))
        report(items, sums.loss)
    executors.release(routed, by_item, shared)
    return users.part(Factors), items


def keep_user_vectors(executors: Executors, users: Blocks[Factors]) -> Blocks[UserVectors]:
    """The vectors alone, without the rest of the last round's files."""
    vectors = executors.map(keep_vectors, users)
    executors.release(users)
    return vectors
