"""Turns each user's neighbours into scored items, since their histories lie in other blocks."""

import numpy as np

from yeanay_udfs.native.best import select_best
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, NEGATIVE, POSITIVE, Array, Arrays
from yeanay_udfs.runtime.tasks import Blocks

_CHUNK_NEIGHBOURS = 200_000


def _histories(
    users: Array, pairs: Blocks, offsets: dict[int, int], negative_weight: float
) -> tuple[Array, Array, Array]:
    """The CSR of these users, who are ascending: +1 for a liked item, and less than 0 for a rejected one."""
    parts = []
    for block, arrays in zip(pairs.numbers, pairs.each("indptr", "items", "label"), strict=True):
        rows = users[(users >= offsets[block]) & (users < offsets[block] + len(arrays["indptr"]) - 1)] - offsets[block]
        starts, counts = arrays["indptr"][rows], arrays["indptr"][rows + 1] - arrays["indptr"][rows]
        at = np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)
        parts.append((counts, arrays["items"][at], arrays["label"][at]))
    sizes, items, label = map(np.concatenate, zip(*parts, strict=True))
    votes = (label == POSITIVE) - np.float32(negative_weight) * (label == NEGATIVE)
    return np.append(0, np.cumsum(sizes)), items, votes.astype(np.float32)


@kernel
def _add_up(
    neighbours: Array, similarities: Array, indptr: Array, items: Array, votes: Array, own_indptr: Array,
    own_items: Array, item_count: int, best_items: Array, best_scores: Array,
) -> None:  # fmt: skip
    scores, own_scores = np.zeros(item_count, np.float32), np.zeros(item_count, np.float32)
    half = best_items.shape[1] // 2
    for user in range(len(neighbours)):
        for slot, neighbour in enumerate(neighbours[user]):
            if not similarities[user, slot]:
                break
            for pair in range(indptr[neighbour], indptr[neighbour + 1]):
                scores[items[pair]] += similarities[user, slot] * votes[pair]
        # The user's own items get a half to themselves, so that excluding them never empties the list.
        own = own_items[own_indptr[user] : own_indptr[user + 1]]
        for at, item in enumerate(own):
            own_scores[at], scores[item] = scores[item], 0
        size = select_best(own_scores[: len(own)], ABOVE_ZERO, best_items[user, half:], best_scores[user, half:])
        for slot in range(half, half + size):
            best_items[user, slot] = own[best_items[user, slot]]
        select_best(scores, ABOVE_ZERO, best_items[user, :half], best_scores[user, :half])
        scores.fill(0)


def score_items(
    block: int, found: Arrays, own: Arrays, *, pairs: Blocks, offsets: dict[int, int], item_count: int, kept: int,
    negative_weight: float,
) -> Arrays:  # fmt: skip
    users, k = found["neighbours"].shape
    items, scores = np.zeros((users, 2 * kept), np.int32), np.zeros((users, 2 * kept), np.float32)
    step = max(1, _CHUNK_NEIGHBOURS // k)
    for start in range(0, users, step):
        rows = slice(start, start + step)
        needed = np.unique(found["neighbours"][rows])
        needed = needed[needed >= 0]
        _add_up(
            np.searchsorted(needed, found["neighbours"][rows]), found["similarities"][rows],
            *_histories(needed, pairs, offsets, negative_weight), own["indptr"][start:], own["items"], item_count,
            items[rows], scores[rows],
        )  # fmt: skip
    return {"items": items, "scores": scores}
