"""For item-item models, the liked items that added most to each recommendation's score."""

import numpy as np

from yeanay_udfs.native.best import insert_best
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.vectors import mark
from yeanay_udfs.runtime.arrays import POSITIVE, Array, Arrays

_NO_NEIGHBOURS, _NO_SIMILARITIES = (np.frombuffer(b"", dtype).reshape(0, 0) for dtype in (np.int32, np.float32))
_NO_WEIGHTS = np.frombuffer(b"", np.float32).reshape(0, 0, 0)


@kernel
def _strongest(
    indptr: Array, items: Array, label: Array, lists: Array, sizes: Array, neighbours: Array, similarities: Array,
    weights: Array, reasons: Array,
) -> None:  # fmt: skip
    slots, strengths = np.full(max(len(neighbours), len(weights)), -1), np.empty(reasons.shape[1:], np.float32)
    for user, size in enumerate(sizes):
        listed = lists[user, :size]
        strengths.fill(0)
        for slot, item in enumerate(listed):
            slots[item] = slot
        for pair in range(indptr[user], indptr[user + 1]):
            liked = items[pair]
            for at in range((size if len(weights) else neighbours.shape[1]) if label[pair] == POSITIVE else 0):
                item = listed[at] if len(weights) else neighbours[liked, at]
                strength = weights[liked, 0, item] if len(weights) else similarities[liked, at]
                if slots[item] >= 0 and strength > strengths[slots[item], -1]:
                    insert_best(reasons[user, slots[item]], strengths[slots[item]], reasons.shape[2], liked, strength)
        mark(slots, listed, 0, size, -1)


def find_reasons(block: int, lists: Arrays, pairs: Arrays, model: Arrays, *, count: int) -> Arrays:
    """reasons[user, rank, count], -1 where there are fewer. Other kinds of model give none."""
    reasons = np.full((*lists["items"].shape, count), -1, np.int32)
    if "neighbours" in model or "weights" in model:
        _strongest(
            pairs["indptr"], pairs["items"], pairs["label"], lists["items"], lists["from_model"],
            model.get("neighbours", _NO_NEIGHBOURS), model.get("similarities", _NO_SIMILARITIES),
            model.get("weights", _NO_WEIGHTS), reasons,
        )  # fmt: skip
    return {"reasons": reasons}
