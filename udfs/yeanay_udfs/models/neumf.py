"""NeuMF (He et al. 2017): a product of embeddings and an MLP over others, joined in one logit.

A row's vector is the product's embedding followed by the MLP's. PyTorch trains, and scoring needs only NumPy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.models import sgd
from yeanay_udfs.models.base import Scorer
from yeanay_udfs.models.factors import BiasedFactorModel, UserVectors, factor_scorer
from yeanay_udfs.models.sampling import UNSEEN, Histories, Sampler, draw_samples, make_sampler, places_of
from yeanay_udfs.models.sgd import Parameters
from yeanay_udfs.native.adagrad import accumulate, current_rate
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.registers import Rows, as_rows, dot, load
from yeanay_udfs.runtime.arrays import Array, batches, slices

_ITEMS_AT_ONCE = 1800
Tensor = TypeVar("Tensor")


class Settings(NamedTuple):
    learning_rate: float
    regularization: float
    dense_learning_rate: float
    sampled: int
    candidates: int
    negative_weight: float
    batch_size: int


class Network(NamedTuple, Generic[Tensor]):
    """The dense parameters by name. They are kept as (product, output, weights and offsets of each layer)."""

    product: Tensor
    output: Tensor
    weights: tuple[Tensor, ...]
    offsets: tuple[Tensor, ...]


def _as_network(dense: Sequence[Tensor]) -> Network[Tensor]:
    return Network(dense[0], dense[1], tuple(dense[2::2]), tuple(dense[3::2]))


def start_items(item_count: int, rank: int, layers: list[int], seed: int) -> Parameters:
    random = np.random.default_rng(seed)
    dense = [np.ones(rank), random.normal(0, 1 / layers[-1], layers[-1])]
    for inputs, units in zip([2 * rank, *layers], layers, strict=False):
        dense += [random.normal(0, (2 / inputs) ** 0.5, (inputs, units)), np.zeros(units)]
    items = sgd.start_parameters(item_count, 2 * rank, seed)
    return Parameters(items.vectors, items.biases, items.steps, tuple(array.astype(np.float32) for array in dense))


@kernel
def _examples(
    data: Histories, tastes: Rows, traits: Rows, bias: Array, sampler: Sampler, random: np.uint64, settings: Settings
) -> tuple[Array, Array, Array]:
    """Users, items and weights; a weight is negative for a rejected or a sampled unseen item."""
    most = len(data.liked.items) * (1 + settings.sampled) + len(data.rejected.items)
    users = np.empty(most, np.int64)
    items = np.empty(most, np.int64)
    weights = np.empty(most, np.float32)
    samples = sampler.samples
    size = 0
    for user in range(len(tastes)):
        first = size
        liked = data.liked.items[places_of(data.liked, user)]
        liked_weights = data.liked.weights[places_of(data.liked, user)]
        rejected = data.rejected.items[places_of(data.rejected, user)]
        rejected_weights = data.rejected.weights[places_of(data.rejected, user)]
        for place, item in enumerate(liked):
            items[size] = item
            weights[size] = liked_weights[place]
            size += 1
        for place, item in enumerate(rejected):
            items[size] = item
            weights[size] = -settings.negative_weight * rejected_weights[place]
            size += 1
        random, drawn = draw_samples(sampler, user, liked, rejected, (len(liked), 0, 0), random)
        taste = load(tastes, user)
        for row in range(drawn):
            for start in range(UNSEEN, samples.shape[1], settings.candidates):
                highest = -np.inf
                for column in range(start, start + settings.candidates):
                    score = dot(taste, load(traits, samples[row, column])) + bias[samples[row, column]]
                    if score > highest or column == start:
                        items[size] = samples[row, column]
                        highest = score
                weights[size] = -1
                size += 1
        users[first:size] = user
    return users[:size], items[:size], weights[:size]


def _draw_examples(
    data: Histories, users: Parameters, items: Parameters, random: np.uint64, settings: Settings
) -> tuple[Array, Array, Array]:
    """The product tower alone is cheap enough to pick the hardest of each few unseen candidates."""
    product = _as_network(items.dense).product
    tastes = users.vectors[0][:, : len(product)] * product
    traits = items.vectors[0][:, : len(product)].copy()
    most_liked = np.diff(data.liked.indptr).max(initial=0)
    sampler = make_sampler(len(traits), most_liked, settings.sampled * settings.candidates)
    return _examples(data, as_rows(tastes), as_rows(traits), items.biases[0], sampler, random, settings)


@kernel
def _descend(
    vectors: Array, bias: Array, steps: Array, rows: Array, gradients: Array, errors: Array, settings: Settings
) -> None:
    """One Adagrad step. A batch's errors are accumulated first, because its rows move on one gradient."""
    for example, row in enumerate(rows):
        accumulate(steps, row, errors[example] * errors[example])
    decay = np.float32(settings.regularization)
    for example, row in enumerate(rows):
        rate = current_rate(steps, row, settings.learning_rate)
        for column in range(vectors.shape[1]):
            vectors[row, column] -= rate * (gradients[example, column] + decay * vectors[row, column])
        bias[row] -= rate * errors[example]


def epoch(
    data: Histories, users: Parameters, items: Parameters, random: np.uint64, settings: Settings
) -> tuple[float, int]:
    """The loss is the summed weighted cross-entropy."""
    import torch

    torch.set_num_threads(1)
    # The tensors share memory with `items`, so the optimiser updates those in place.
    dense = [torch.from_numpy(array).requires_grad_() for array in items.dense]
    network = _as_network(dense)
    optimiser = torch.optim.Adam(dense, settings.dense_learning_rate)
    examples = _draw_examples(data, users, items, random, settings)
    total = 0.0
    for batch in batches(sgd.shuffled(len(examples[0]), random), settings.batch_size):
        user, item, weight = (column[batch] for column in examples)
        p = torch.from_numpy(users.vectors[0][user]).requires_grad_()
        q = torch.from_numpy(items.vectors[0][item]).requires_grad_()
        bias = torch.from_numpy(users.biases[0][user] + items.biases[0][item]).requires_grad_()
        p_product, p_tower = p.split(len(network.product), dim=1)
        q_product, q_tower = q.split(len(network.product), dim=1)
        hidden = torch.cat([p_tower, q_tower], dim=1)
        for weights, offsets in zip(network.weights, network.offsets, strict=True):
            hidden = torch.relu(torch.addmm(offsets, hidden, weights))
        logit = (p_product * q_product) @ network.product + hidden @ network.output + bias
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            logit, torch.from_numpy(weight > 0).float(), torch.from_numpy(np.abs(weight)), reduction="sum"
        )
        *dense_gradients, p_gradient, q_gradient, errors = torch.autograd.grad(loss, [*dense, p, q, bias])
        for parameter, gradient in zip(dense, dense_gradients, strict=True):
            parameter.grad = gradient
        optimiser.step()
        for side, rows, gradient in ((users, user, p_gradient), (items, item, q_gradient)):
            _descend(side.vectors[0], side.biases[0], side.steps, rows, gradient.numpy(), errors.numpy(), settings)
        total += loss.item()
    return total, len(examples[0])


@kernel
def _rectified(values: Array, offsets: Array, out: Array) -> Array:
    for unit in range(len(offsets)):
        offset = offsets[unit]
        for item in range(values.shape[1]):
            out[unit, item] = max(values[unit, item] + offset, np.float32(0))
    return out


@dataclass(frozen=True)
class NeuMfModel(BiasedFactorModel[UserVectors]):
    dense_product: Array
    dense_output: Array
    dense_weights: tuple[Array, ...]
    dense_offsets: tuple[Array, ...]

    kind: ClassVar = "neumf"

    @classmethod
    def of(cls, items: Parameters) -> "NeuMfModel":
        return cls(items.vectors[0], items.biases[0], *_as_network(items.dense))

    def scorer(self) -> Scorer[UserVectors]:
        """The logit, for a user and a bounded run of items at a time."""
        rank = len(self.dense_product)
        product = factor_scorer(self.vectors[:, :rank] * self.dense_product, self.bias)
        first_weights, *later_weights = self.dense_weights
        first_offsets, *later_offsets = self.dense_offsets
        from_items = self.vectors[:, rank:] @ first_weights[rank:] + first_offsets
        # Items run along the rows, since NumPy is slow along short ones.
        parts = [
            (items, np.ascontiguousarray(from_items[items].T)) for items in slices(len(from_items), _ITEMS_AT_ONCE)
        ]
        layers = [(weights.T, offsets) for weights, offsets in zip(later_weights, later_offsets, strict=True)]

        def score(pairs: Pairs, users: UserVectors, rows: Array, out: Array) -> None:
            vectors = users.vectors[rows]
            product(pairs, UserVectors(vectors[:, :rank]), np.arange(len(rows)), out)
            from_users = vectors[:, rank:] @ first_weights[:rank]
            placed = np.flatnonzero(vectors.any(axis=1))
            for items, part in parts:
                inputs = np.empty_like(part)
                for row in placed:
                    hidden = _rectified(part, from_users[row], inputs)
                    for weights, offsets in layers:
                        hidden = weights @ hidden
                        _rectified(hidden, offsets, hidden)
                    out[row, items] += self.dense_output @ hidden

        return score
