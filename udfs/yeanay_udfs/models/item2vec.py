"""Word2vec over sequences of items, by negative sampling: skip-gram (SGNS) and CBOW.

The items' parameters hold two arrays of vectors, the input vectors and the context vectors, and no biases.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse

from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.events import Events
from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.sessions import liked_sessions
from yeanay_udfs.data.splits import EventParts
from yeanay_udfs.data.weights import EQUAL, pair_votes
from yeanay_udfs.models import sgd
from yeanay_udfs.models.base import FoldIn
from yeanay_udfs.models.factors import BiasedFactorModel, UserVectors, random_vectors
from yeanay_udfs.models.sgd import Parameters
from yeanay_udfs.native.adagrad import next_rate
from yeanay_udfs.native.jit import helper, inline, kernel
from yeanay_udfs.native.randomness import draw, stream, uniform
from yeanay_udfs.native.registers import Row, Rows, as_rows, dot, load, prefetch_row, store
from yeanay_udfs.native.vectors import sigmoid
from yeanay_udfs.runtime.arrays import Array


class Settings(NamedTuple):
    is_cbow: bool
    window: int
    noise_items: int
    learning_rate: float


class Sequences(NamedTuple):
    """CSR by sequence, in order of time."""

    indptr: Array
    items: Array
    time: Array
    keep: Array  # for each item, the chance that it survives thinning
    noise: Array  # a table of items, from which noise is drawn evenly


class _Embeddings(NamedTuple):
    vectors: Rows
    contexts: Rows
    steps: Array


def _sampling_tables(likes: Array, subsample: float) -> tuple[Array, Array]:
    """`keep` and `noise`, as in Mikolov et al. 2013."""
    share = np.maximum(likes, 1) / max(likes.sum(), 1)
    keep = np.sqrt(subsample / share) + subsample / share if subsample else np.ones(len(likes))
    cumulative = np.cumsum(likes**0.75)
    size = max(2**16, 16 * len(likes))
    return keep, np.searchsorted(cumulative, (np.arange(size) + 0.5) / size * cumulative[-1]).astype(np.int32)


def make_sequences(
    events: Events, split: EventParts | None, pairs: Pairs, catalogue: Catalogue, *, labels: Array, subsample: float
) -> Sequences:
    sessions = liked_sessions(events, split, pairs, catalogue, labels)
    likes = catalogue.positives[: catalogue.seen_count]
    keep, noise = _sampling_tables(likes.astype(np.float64), subsample)
    return Sequences(sessions.indptr, sessions.items, sessions.time, keep, noise)


@kernel
def thin(items: Array, time: Array, keep: Array, random: np.uint64, out: Array) -> tuple[np.uint64, int]:
    """Drop frequent items at random, and shuffle those of one time, whose order means nothing."""
    size = same_from = 0
    for position, item in enumerate(items):
        if position and time[position] != time[position - 1]:
            same_from = size
        random, chance = uniform(random)
        if chance < keep[item]:
            random, swap = draw(random, size - same_from + 1)
            out[size] = out[same_from + swap]
            out[same_from + swap] = item
            size += 1
    return random, size


@inline
def _contrast(
    source: Row, target: int, items: _Embeddings, noise: Array, random: np.uint64, settings: Settings
) -> tuple[np.uint64, np.float32, Row]:
    """Move the target's context vector towards the source, and some noise items' away.

    Returns the generator's state, the summed squared error and the source's gradient.
    """
    ahead = random
    for slot in range(2 * settings.noise_items):  # The next sample's noise rows load while this one is worked on.
        ahead, position = draw(ahead, len(noise))
        if slot >= settings.noise_items:
            prefetch_row(items.contexts, noise[position])
    errors = np.float32(0)
    gradient = 0 * source
    for slot in range(settings.noise_items + 1):
        item = np.uint64(target)
        if slot:
            random, position = draw(random, len(noise))
            item = np.uint64(noise[position])
            if item == target:
                continue
        context = load(items.contexts, item)
        error = np.float32(slot == 0) - sigmoid(dot(source, context))
        errors += error * error
        gradient = gradient + error * context
        move = next_rate(items.steps, item, error * error, np.float32(settings.learning_rate) * error)
        store(items.contexts, item, context + move * source)
    return random, errors, gradient


@inline
def _predict_centre(
    inputs: Array, skipped: int, target: int, items: _Embeddings, noise: Array, random: np.uint64, settings: Settings
) -> tuple[np.uint64, np.float32]:
    """Learn to predict the target from the mean of the inputs, but for the one at `skipped`."""
    share = np.float32(1 / max(len(inputs) - 1, 1))
    source = 0 * load(items.vectors, inputs[0])
    for place, item in enumerate(inputs):
        source = source + share * np.float32(place != skipped) * load(items.vectors, item)
    random, errors, gradient = _contrast(source, target, items, noise, random, settings)
    for place, item in enumerate(inputs):
        if place != skipped:
            rate = next_rate(items.steps, item, share * errors, np.float32(settings.learning_rate))
            store(items.vectors, item, load(items.vectors, item) + rate * gradient)
    return random, errors


@helper
def _train_sequence(
    sequence: Array, items: _Embeddings, noise: Array, random: np.uint64, settings: Settings
) -> tuple[np.uint64, float, int]:
    loss, samples = 0.0, 0
    for centre in range(len(sequence) if len(sequence) > 1 else 0):
        random, reach = draw(random, settings.window)
        left = max(centre - reach - 1, 0)
        right = min(centre + reach + 2, len(sequence))
        # CBOW takes the window as one input; skip-gram takes each of its items in turn.
        width = right - left if settings.is_cbow else 1
        for start in range(left, right, width):
            if width == 1 and start == centre:
                continue
            inputs = sequence[start : start + width]
            random, errors = _predict_centre(inputs, centre - start, sequence[centre], items, noise, random, settings)
            loss += float(errors)
            samples += 1
    return random, loss, samples


@kernel
def _epoch(
    data: Sequences, items: _Embeddings, order: Array, random: np.uint64, settings: Settings
) -> tuple[float, int]:
    thinned = np.empty(len(data.items), np.int32)
    loss, samples = 0.0, 0
    for number in order:
        first, last = data.indptr[number], data.indptr[number + 1]
        random, size = thin(data.items[first:last], data.time[first:last], data.keep, random, thinned)
        random, own_loss, own_samples = _train_sequence(thinned[:size], items, data.noise, random, settings)
        loss += own_loss
        samples += own_samples
    return loss, samples


def epoch(
    data: Sequences, users: Parameters, items: Parameters, random: np.uint64, settings: Settings
) -> tuple[float, int]:
    """A sample is a pair for skip-gram and a window for CBOW; the loss is its summed squared error."""
    vectors, contexts = items.vectors
    embeddings = _Embeddings(as_rows(vectors), as_rows(contexts), items.steps)
    return _epoch(data, embeddings, sgd.shuffled(len(data.indptr) - 1, random), random, settings)


def start_items(item_count: int, rank: int, seed: int) -> Parameters:
    vectors = random_vectors(item_count, rank, seed)
    return Parameters((vectors, np.zeros_like(vectors)), (), np.ones(item_count, np.float32))


def no_users(block: int, data: Sequences, items: Parameters, seed: int) -> Parameters:
    return Parameters((), (), np.empty(0, np.float32))


def sentences(block: int, data: Sequences, *, seed: int) -> Iterator[pa.Table]:
    """For MLlib's Word2Vec: each sequence, thinned once, as words."""
    words = np.empty(len(data.items) + 1, np.int32)
    indptr = [0]
    random = stream(seed, block)
    for first, last in zip(data.indptr[:-1], data.indptr[1:], strict=True):
        state, size = thin(data.items[first:last], data.time[first:last], data.keep, random, words[indptr[-1] :])
        random = np.uint64(state)
        indptr.append(indptr[-1] + size)
    yield pa.table({"words": pa.ListArray.from_arrays(indptr, pa.array(words[: indptr[-1]]).cast(pa.string()))})


@dataclass(frozen=True)
class Item2VecModel(BiasedFactorModel[UserVectors]):
    """The vectors have length 1, and the bias is the log of the item's likes."""

    sharpness: float
    negative_weight: float
    scale: float = EQUAL

    kind: ClassVar = "item2vec"

    def fold_in(self) -> FoldIn[UserVectors]:
        return lambda pairs: taste_vectors(pairs, self)


def taste_vectors(pairs: Pairs, model: Item2VecModel) -> UserVectors:
    """The direction of a user's liked items less the rejected ones, each by its weight, at length `sharpness`."""
    votes = pair_votes(pairs.label, pairs.confidence, model.scale, model.negative_weight)
    shape = (pairs.user_count, len(model.vectors))
    vectors = scipy.sparse.csr_array((votes, pairs.items, pairs.indptr), shape) @ model.vectors
    vectors *= np.float64(model.sharpness) / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
    return UserVectors(vectors)
