"""Word2vec over sequences of items, by negative sampling: skip-gram (SGNS) and CBOW."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse

from yeanay_udfs.data.events import TRAIN
from yeanay_udfs.data.feedback import catalogue_numbers, pair_keys, pair_users
from yeanay_udfs.native.jit import inline, kernel
from yeanay_udfs.native.randomness import draw, stream, uniform
from yeanay_udfs.native.registers import Row, Rows, as_rows, dot, load, prefetch_row, store
from yeanay_udfs.native.vectors import sigmoid
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, Array, Arrays


class Settings(NamedTuple):
    is_cbow: bool
    window: int
    noise_items: int
    learning_rate: float


def make_sequences(
    block: int, events: Arrays, split: Arrays, pairs: Arrays, catalogue: Arrays, *, rule_labels: Array, subsample: float
) -> Arrays:
    """The positive events of pairs that are still positive, by user, session and time; and the sampling tables."""
    counts = catalogue["positives"].astype(np.float64)
    users, items = pair_users(events), catalogue_numbers(events["item_ids"], catalogue["item_ids"])[events["items"]]
    kept = np.flatnonzero((rule_labels[events["rule"]] == POSITIVE) & (split.get("parts", TRAIN) == TRAIN))
    places = np.searchsorted(pair_keys(pairs, len(counts)), users[kept] * np.int64(len(counts)) + items[kept])
    kept = kept[pairs["label"][places] == POSITIVE]
    session, time = (
        events[name][kept] if name in events else np.zeros(len(kept), np.int64) for name in ("session", "time")
    )
    users, order = users[kept], np.lexsort((time, session, users[kept]))
    session, time = session[order], time[order]
    starts = np.flatnonzero((np.diff(users, prepend=-1) != 0) | (np.diff(session, prepend=0) != 0))
    share = np.maximum(counts, 1) / max(counts.sum(), 1)
    noise = np.cumsum(counts**0.75)
    table_size = max(2**16, 16 * len(counts))
    return {
        "indptr": np.append(starts, len(kept)),
        "items": items[kept][order],
        "time": time,
        "keep": (np.sqrt(subsample / share) + subsample / share if subsample else np.ones(len(counts))),
        "noise": np.searchsorted(noise, (np.arange(table_size) + 0.5) / table_size * noise[-1]).astype(np.int32),
    }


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
    source: Row, target: int, contexts: Rows, steps: Array, noise: Array, random: np.uint64, settings: Settings
) -> tuple[np.uint64, np.float32, Row]:
    """Move the target's context vector towards the source and some noise items' away; return the source's gradient."""
    errors, gradient, rate = np.float32(0), 0 * source, np.float32(settings.learning_rate)
    ahead = random
    for slot in range(2 * settings.noise_items):  # The next sample's noise rows load while this one is worked on.
        ahead, position = draw(ahead, len(noise))
        if slot >= settings.noise_items:
            prefetch_row(contexts, noise[position])
    for slot in range(settings.noise_items + 1):
        item = np.uint64(target)
        if slot:
            random, position = draw(random, len(noise))
            item = np.uint64(noise[position])
            if item == target:
                continue
        context = load(contexts, item)
        error = np.float32(slot == 0) - sigmoid(dot(source, context))
        errors += error * error
        steps[item] += error * error + np.float32(1e-3)
        gradient = gradient + error * context
        store(contexts, item, context + rate * error / np.sqrt(steps[item]) * source)
    return random, errors, gradient


@kernel
def _epoch(
    indptr: Array, items: Array, time: Array, keep: Array, noise: Array, vectors: Rows, contexts: Rows, steps: Array,
    order: Array, random: np.uint64, settings: Settings,
) -> tuple[float, int]:  # fmt: skip
    sequence = np.empty(len(items), np.int32)
    loss, samples, rate = 0.0, 0, np.float32(settings.learning_rate)
    for number in order:
        first, last = indptr[number], indptr[number + 1]
        random, size = thin(items[first:last], time[first:last], keep, random, sequence)
        for centre in range(size if size > 1 else 0):
            random, reach = draw(random, settings.window)
            left, right = max(centre - reach - 1, 0), min(centre + reach + 2, size)
            # CBOW takes the window as one input; skip-gram takes each of its items in turn.
            width = right - left if settings.is_cbow else 1
            for start in range(left, right, width):
                if width == 1 and start == centre:
                    continue
                share = np.float32(1 / max(width - 1, 1))
                source = 0 * load(vectors, sequence[start])
                for at in range(start, start + width):
                    source = source + share * np.float32(at != centre) * load(vectors, sequence[at])
                random, errors, gradient = _contrast(source, sequence[centre], contexts, steps, noise, random, settings)
                for at in range(start, start + width):
                    if at != centre:
                        item = sequence[at]
                        steps[item] += share * errors + np.float32(1e-3)
                        store(vectors, item, load(vectors, item) + rate / np.sqrt(steps[item]) * gradient)
                loss, samples = loss + float(errors), samples + 1
    return loss, samples


def epoch(data: Arrays, users: Arrays, items: Arrays, random: np.uint64, settings: Settings) -> tuple[float, int]:
    """A sample is a pair for skip-gram and a window for CBOW; the loss is its summed squared error."""
    order: Array = np.random.default_rng(random).permutation(len(data["indptr"]) - 1)
    return _epoch(
        data["indptr"], data["items"], data["time"], data["keep"], data["noise"], as_rows(items["vectors"]),
        as_rows(items["contexts"]), items["steps"], order, random, settings,
    )  # fmt: skip


def no_users(block: int, data: Arrays, items: Arrays, seed: int) -> Arrays:
    return {"none": np.zeros(1)}


def sentences(block: int, data: Arrays, *, seed: int) -> Iterator[pa.Table]:
    """For MLlib's Word2Vec: each sequence, thinned once, as words."""
    words, indptr, random = np.empty(len(data["items"]) + 1, np.int32), [0], stream(seed, block)
    for first, last in zip(data["indptr"][:-1], data["indptr"][1:], strict=True):
        state, size = thin(
            data["items"][first:last], data["time"][first:last], data["keep"], random, words[indptr[-1] :]
        )
        random = np.uint64(state)
        indptr.append(indptr[-1] + size)
    yield pa.table({"words": pa.ListArray.from_arrays(indptr, pa.array(words[: indptr[-1]]).cast(pa.string()))})


def taste_vectors(block: int, pairs: Arrays, items: Arrays) -> Arrays:
    """The direction of a user's liked items less the rejected ones, at length `sharpness`."""
    label, shape = pairs["label"], (len(pairs["indptr"]) - 1, len(items["vectors"]))
    votes = ((label == POSITIVE) - items["negative_weight"] * (label == NEGATIVE)).astype(np.float32)
    vectors = scipy.sparse.csr_array((votes, pairs["items"], pairs["indptr"]), shape) @ items["vectors"]
    vectors *= items["sharpness"] / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
    return {"vectors": vectors}
