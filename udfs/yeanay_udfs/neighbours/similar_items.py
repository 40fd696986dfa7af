"""The rows of `similar_items`, and the neighbours of a model's item vectors."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from yeanay_udfs.native.best import select_best
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, Array, Arrays


@kernel
def _select_rows(scores: Array, neighbours: Array, similarities: Array) -> None:
    for row in range(len(scores)):
        select_best(scores[row], ABOVE_ZERO, neighbours[row], similarities[row])


def nearest_vectors(block: int, _: Arrays, items: Arrays, *, item_blocks: int, k: int) -> Arrays:
    """As `similarity.nearest`, by the cosine of dense vectors. A zero vector is near nothing."""
    unit = items["vectors"] / np.maximum(np.linalg.norm(items["vectors"], axis=1, keepdims=True), 1e-30)
    rivals, own = (unit * ~items["blocked"][:, None]).T, np.arange(block, len(unit), item_blocks)
    neighbours, similarities = np.full((len(own), k), -1, np.int32), np.zeros((len(own), k), np.float32)
    for start in range(0, len(own), 128):
        rows = slice(start, start + 128)
        scores = unit[own[rows]] @ rivals
        scores[np.arange(len(scores)), own[rows]] = 0
        _select_rows(scores, neighbours[rows], similarities[rows])
    return {"neighbours": neighbours, "similarities": similarities}


def similar_rows(block: int, found: Arrays, catalogue: Arrays, *, item_blocks: int) -> Iterator[pa.Table]:
    rows, slots = np.nonzero(found["neighbours"] >= 0)
    ids = catalogue["item_ids"].cast(pa.string())
    yield pa.table(
        {
            "item_id": ids.take(rows * item_blocks + block),
            "rank": (slots + 1).astype(np.int32),
            "similar_item_id": ids.take(found["neighbours"][rows, slots]),
            "score": np.minimum(found["similarities"][rows, slots], 1),
        }
    )
