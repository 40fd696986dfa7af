"""One round of any SGD model on one block, and the merge of the blocks' changes to the items."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from yeanay_udfs.models.factors import Factors, random_vectors
from yeanay_udfs.native.randomness import stream
from yeanay_udfs.native.registers import Rows, as_rows
from yeanay_udfs.native.vectors import aligned_copy
from yeanay_udfs.runtime.arrays import Array

Data = TypeVar("Data")
Settings = TypeVar("Settings")
_MOST_WAY = 1.5  # times the way to a row's optimum


class Side(NamedTuple):
    """The usual parameters of the users or the items, as a kernel takes them."""

    vectors: Rows
    bias: Array
    steps: Array


@dataclass(frozen=True)
class Parameters(Factors):
    steps: Array  # each row's Adagrad accumulator, which grows whenever the row is touched
    dense: tuple[Array, ...] = ()  # arrays that every sample moves, such as a network's weights

    def side(self) -> Side:
        return Side(as_rows(self.vectors[0]), self.biases[0], self.steps)

    def apply(self, function: Callable[[Array], Array]) -> "Parameters":
        """With the function applied to each array."""
        vectors, biases, dense = (tuple(map(function, arrays)) for arrays in (self.vectors, self.biases, self.dense))
        return Parameters(vectors, biases, function(self.steps), dense)


def start_parameters(rows: int, rank: int, *keys: int) -> Parameters:
    """Random vectors and zero biases."""
    return Parameters((random_vectors(rows, rank, *keys),), (np.zeros(rows, np.float32),), np.ones(rows, np.float32))


def frozen_items(vectors: Array, bias: Array) -> Parameters:
    """For fold-in. An epoch moves a row by rate / root(steps), which for these is too little to change a float32."""
    return Parameters((vectors.copy(),), (bias.copy(),), np.full(len(bias), 1e30, np.float32))


class HasUsers(Protocol):
    @property
    def user_count(self) -> int: ...


def start_users(block: int, data: HasUsers, items: Parameters, seed: int) -> Parameters:
    return start_parameters(data.user_count, items.vectors[0].shape[1], seed, 1, block)


def shuffled(count: int, random: np.uint64) -> Array:
    return np.random.default_rng(random).permutation(count)


class Merging(NamedTuple):
    damping: float = 0.5
    # Learning rate x curvature / a sample's squared error, for biases and for vectors. With the growth of a row's
    # accumulator it tells how much of the way to its optimum a block took the row. With 0, no row is held back.
    stiffness: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True)
class Trainer(Generic[Data, Settings]):
    """A model's part in SGD."""

    # epoch(data, users, items, random, settings) changes the users and items in place. It returns (loss, samples).
    epoch: Callable[[Data, Parameters, Parameters, np.uint64, Settings], tuple[float, int]]
    settings: Settings
    # start_users(block, data, items, seed)
    start_users: Callable[[int, Data, Parameters, int], Parameters]
    merging: Merging
    # Where the learning rate falls to zero over the epochs: the settings at a share of the full rate.
    cool: Callable[[Settings, float], Settings] | None = None


@dataclass(frozen=True)
class ItemChange:
    """What one block's epoch did to the items, or the sum of that over some blocks."""

    touched: Array
    change: Parameters  # with a row for each touched item; the dense arrays are multiplied by the samples
    squared_work: Array  # the square of the growth of each row's accumulator
    ways: Array  # [biases and vectors, rows]: the share of the way to their optimum that they were taken
    loss: float
    samples: int


@dataclass(frozen=True)
class Round:
    users: Parameters
    items: ItemChange


def _difference(after: Parameters, before: Parameters, rows: Array, samples: int) -> Parameters:
    def of_rows(new: Array, old: Array) -> Array:
        difference: Array = new[rows] - old[rows]
        return difference

    return Parameters(
        vectors=tuple(map(of_rows, after.vectors, before.vectors)),
        biases=tuple(map(of_rows, after.biases, before.biases)),
        steps=of_rows(after.steps, before.steps),
        dense=tuple(samples * (new - old) for new, old in zip(after.dense, before.dense, strict=True)),
    )


def find_change(
    before: Parameters, after: Parameters, merging: Merging, heat: float, loss: float, samples: int
) -> ItemChange:
    """`heat` is this round's share of the learning rate."""
    touched = np.flatnonzero(after.steps != before.steps)
    change = _difference(after, before, touched, samples)
    steps = before.steps[touched].astype(np.float64)
    work = change.steps.astype(np.float64)
    growth = np.sqrt(steps + work) - np.sqrt(steps)
    ways = -np.expm1(-2 * heat * np.outer(merging.stiffness, growth))
    return ItemChange(touched, change, work * work, ways, loss, samples)


def run_round(
    block: int,
    data: Data,
    users: Parameters | None,
    shared: Parameters,
    *,
    trainer: Trainer[Data, Settings],
    heat: float,
    seed: int,
    number: int,
) -> Round:
    """Run one epoch on a block, from its users' last state and a copy of the items, at a share `heat` of the rate."""
    users = (users or trainer.start_users(block, data, shared, seed)).apply(aligned_copy)
    items = shared.apply(aligned_copy)
    settings = trainer.cool(trainer.settings, heat) if trainer.cool else trainer.settings
    loss, samples = trainer.epoch(data, users, items, stream(seed, number, block), settings)
    return Round(users, find_change(shared, items, trainer.merging, heat, loss, samples))


class Merged(NamedTuple):
    items: Parameters
    loss: float
    samples: int


def _sum_over_all_items(blocks: Iterable[ItemChange], item_count: int) -> ItemChange:
    blocks = iter(blocks)
    first = next(blocks)
    by_item = replace(first.change, dense=())
    total = by_item.apply(lambda array: np.zeros((item_count, *array.shape[1:]), array.dtype))
    total = replace(total, dense=tuple(map(np.zeros_like, first.change.dense)))
    squared_work = np.zeros(item_count)
    ways = np.zeros((2, item_count))
    loss, samples = 0.0, 0
    for block in chain([first], blocks):
        touched = block.touched
        for summed, change in zip(total.arrays(), block.change.arrays(), strict=True):
            summed[touched] += change
        for summed, change in zip(total.dense, block.change.dense, strict=True):
            summed += change
        total.steps[touched] += block.change.steps
        squared_work[touched] += block.squared_work
        ways[:, touched] += block.ways
        loss += block.loss
        samples += block.samples
    return ItemChange(np.arange(item_count), total, squared_work, ways, loss, samples)


def sum_changes(blocks: Iterable[ItemChange], *, item_count: int) -> ItemChange:
    total = _sum_over_all_items(blocks, item_count)
    touched = np.flatnonzero(total.squared_work)
    rows = total.change.take(touched)
    change = Parameters(rows.vectors, rows.biases, total.change.steps[touched], total.change.dense)
    return ItemChange(touched, change, total.squared_work[touched], total.ways[:, touched], total.loss, total.samples)


def merge_changes(items: Parameters, blocks: Iterable[ItemChange], merging: Merging) -> Merged:
    """Add up the blocks' changes, each row divided by (the number of blocks that really worked on it)^damping.

    A plain sum overshoots, because every block corrects the same error, and a mean stalls. Blocks count by their share
    of the row's gradient, (sum of shares)^2 / (sum of squared shares), so a row that one block owns is not damped.
    Where blocks get near a row's optimum on their own, even that overshoots, so such rows are held back further.
    Every sample moves a dense array, so those are averaged.
    """
    summed_up = _sum_over_all_items(blocks, len(items.steps))
    total, squared_work, ways = summed_up.change, summed_up.squared_work, summed_up.ways
    all_work = np.square(total.steps, dtype=np.float64)
    per_block = np.divide(squared_work, all_work, out=np.zeros_like(squared_work), where=squared_work > 0)
    shares = np.minimum(per_block**merging.damping, _MOST_WAY / np.maximum(ways, _MOST_WAY)).astype(np.float32)
    for share, arrays in zip(shares, (total.biases, total.vectors), strict=True):
        for summed in arrays:
            summed *= share[:, None] if summed.ndim == 2 else share
    for summed in total.dense:
        summed /= max(summed_up.samples, 1)
    for summed, start in zip(_every_array(total), _every_array(items), strict=True):
        summed += start
    return Merged(total, summed_up.loss, summed_up.samples)


def _every_array(parameters: Parameters) -> tuple[Array, ...]:
    return (*parameters.arrays(), parameters.steps, *parameters.dense)


def is_finite(parameters: Parameters) -> bool:
    return all(np.isfinite(array).all() for array in _every_array(parameters))
