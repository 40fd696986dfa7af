"""NeuMF (He et al. 2017): a product of embeddings and an MLP over others, joined in one logit.

A row of `vectors` is the product's embedding followed by the MLP's. PyTorch trains; `scoring` needs only NumPy.
"""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.models.bpr import draw_samples
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.vectors import dot_rows
from yeanay_udfs.runtime.arrays import DENSE, Array, Arrays


class Settings(NamedTuple):
    learning_rate: float
    regularization: float
    dense_learning_rate: float
    sampled: int
    candidates: int
    negative_weight: float
    batch_size: int


def start_network(rank: int, layers: list[int], seed: int) -> Arrays:
    random, sizes = np.random.default_rng(seed), [2 * rank, *layers]
    network = {"product": np.ones(rank), "output": random.normal(0, 1 / layers[-1], layers[-1])}
    for number, size in enumerate(layers):
        network[f"weights{number}"] = random.normal(0, (2 / sizes[number]) ** 0.5, (sizes[number], size))
        network[f"offsets{number}"] = np.zeros(size)
    return {DENSE + name: array.astype(np.float32) for name, array in network.items()}


@kernel
def _examples(
    liked_indptr: Array, liked_items: Array, liked_weights: Array, rejected_indptr: Array, rejected_items: Array,
    rejected_weights: Array, tastes: Array, traits: Array, bias: Array, random: np.uint64, settings: Settings,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """Users, items and weights; a weight is negative for a rejected or a sampled unseen item."""
    most = len(liked_items) * (1 + settings.sampled) + len(rejected_items)
    users, items, weights = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.float32)
    stamps, listed, size = np.full(len(traits), -1, np.int32), np.empty(len(traits), np.int32), 0
    for user in range(len(liked_indptr) - 1):
        liked, rejected = (
            slice(liked_indptr[user], liked_indptr[user + 1]),
            slice(rejected_indptr[user], rejected_indptr[user + 1]),
        )
        count, first = len(liked_items[liked]), size
        samples = np.empty((count, 2 + settings.sampled * settings.candidates), np.int32)
        random, drawn = draw_samples(
            liked_items[liked],
            rejected_items[rejected],
            stamps,
            user,
            (count, 0, 0),
            samples.shape[1] - 2,
            random,
            listed,
            samples,
        )
        for at in range(liked.start, liked.stop):
            items[size], weights[size] = liked_items[at], liked_weights[at]
            size += 1
        for at in range(rejected.start, rejected.stop):
            items[size], weights[size] = rejected_items[at], -settings.negative_weight * rejected_weights[at]
            size += 1
        for row in range(drawn):
            for start in range(2, samples.shape[1], settings.candidates):
                best = -np.inf
                for item in samples[row, start : start + settings.candidates]:
                    score = dot_rows(tastes, user, traits, item) + bias[item]
                    if score > best or best == -np.inf:
                        items[size], weights[size], best = item, -1, score
                size += 1
        users[first:size] = user
    return users[:size], items[:size], weights[:size]


@kernel
def _descend(
    vectors: Array, bias: Array, steps: Array, rows: Array, gradients: Array, errors: Array, settings: Settings
) -> None:
    """Row-wise Adagrad, as in the other models. A batch's steps are counted first: its rows move on one gradient."""
    for at, row in enumerate(rows):
        steps[row] += errors[at] * errors[at] + np.float32(1e-3)
    for at, row in enumerate(rows):
        rate, decay = np.float32(settings.learning_rate / np.sqrt(steps[row])), np.float32(settings.regularization)
        for column in range(vectors.shape[1]):
            vectors[row, column] -= rate * (gradients[at, column] + decay * vectors[row, column])
        bias[row] -= rate * errors[at]


def epoch(data: Arrays, users: Arrays, items: Arrays, random: np.uint64, settings: Settings) -> tuple[float, int]:
    """The loss is the summed weighted cross-entropy."""
    import torch

    torch.set_num_threads(1)
    # The tensors share memory with `items`, so the optimiser updates those in place.
    network = {
        name.removeprefix(DENSE): torch.from_numpy(items[name]).requires_grad_()
        for name in items
        if name.startswith(DENSE)
    }
    optimiser, rank = torch.optim.Adam(network.values(), settings.dense_learning_rate), len(network["product"])
    histories = (data[f"{kind}_{part}"] for kind in ("liked", "rejected") for part in ("indptr", "items", "weights"))
    # The product tower alone is cheap enough to pick the hardest of each few unseen candidates.
    towers = users["vectors"][:, :rank] * items[DENSE + "product"], items["vectors"][:, :rank].copy(), items["bias"]
    examples = _examples(*histories, *towers, random, settings)  # type: ignore[call-arg]
    order, total = np.random.default_rng(random).permutation(len(examples[0])), 0.0
    for start in range(0, len(order), settings.batch_size):
        user, item, weight = (column[order[start : start + settings.batch_size]] for column in examples)
        p, q = (
            torch.from_numpy(side["vectors"][rows]).requires_grad_() for side, rows in ((users, user), (items, item))
        )
        bias = torch.from_numpy(users["bias"][user] + items["bias"][item]).requires_grad_()
        (p_product, p_tower), (q_product, q_tower) = p.split(rank, dim=1), q.split(rank, dim=1)
        hidden = torch.cat([p_tower, q_tower], dim=1)
        for number in range((len(network) - 2) // 2):
            hidden = torch.relu(torch.addmm(network[f"offsets{number}"], hidden, network[f"weights{number}"]))
        logit = (p_product * q_product) @ network["product"] + hidden @ network["output"] + bias
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            logit, torch.from_numpy(weight > 0).float(), torch.from_numpy(np.abs(weight)), reduction="sum"
        )
        *dense, p_gradient, q_gradient, errors = torch.autograd.grad(loss, [*network.values(), p, q, bias])
        for parameter, gradient in zip(network.values(), dense, strict=True):
            parameter.grad = gradient
        optimiser.step()
        for side, rows, gradient in ((users, user, p_gradient), (items, item, q_gradient)):
            _descend(side["vectors"], side["bias"], side["steps"], rows, gradient.numpy(), errors.numpy(), settings)
        total += loss.item()
    return total, len(order)
