"""Each liked item adds its similarity to its neighbours, and each rejected one takes it away, by the pair's weight."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from yeanay_udfs.data.pairs import History, Pairs
from yeanay_udfs.data.weights import EQUAL, vote_of
from yeanay_udfs.models.base import HistoryModel, Reasons, Scorer
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.top_k import insert
from yeanay_udfs.native.vectors import mark
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, Array


class _Graph(NamedTuple):
    neighbours: Array
    similarities: Array
    negative_weight: float
    scale: float


@kernel
def _add_votes(history: History, graph: _Graph, rows: Array, out: Array) -> None:
    indptr, items, label, confidence = history
    neighbours, similarities, negative_weight, scale = graph
    for position, user in enumerate(rows):
        for pair in range(indptr[user], indptr[user + 1]):
            vote = vote_of(label[pair], confidence[pair], scale, negative_weight)
            for slot in range(neighbours.shape[1] if vote else 0):  # An empty slot adds 0 to the last item.
                out[position, neighbours[items[pair], slot]] += vote * similarities[items[pair], slot]


@kernel
def _find_reasons(history: History, graph: _Graph, lists: Array, sizes: Array, out: Reasons) -> None:
    indptr, items, label, confidence = history
    neighbours, similarities, _, scale = graph
    reasons, strengths = out
    slots = np.full(len(neighbours), -1)  # each item's place in the current user's list
    for user, size in enumerate(sizes):
        for slot in range(size):
            slots[lists[user, slot]] = slot
        for pair in range(indptr[user], indptr[user + 1]):
            vote = vote_of(label[pair], confidence[pair], scale, 0.0)
            for place in range(neighbours.shape[1] if vote else 0):
                slot = slots[neighbours[items[pair], place]]
                strength = vote * similarities[items[pair], place]
                if slot >= 0 and strength > strengths[user, slot, -1]:
                    insert(strengths[user, slot], reasons[user, slot], reasons.shape[2], strength, items[pair])
        mark(slots, lists[user], 0, size, -1)


@dataclass(frozen=True)
class ItemKnnModel(HistoryModel):
    neighbours: Array
    similarities: Array
    negative_weight: float
    scale: float = EQUAL

    kind: ClassVar = "item_knn"
    least_score: ClassVar = ABOVE_ZERO

    def _graph(self) -> _Graph:
        return _Graph(self.neighbours, self.similarities, self.negative_weight, self.scale)

    def scorer(self) -> Scorer[None]:
        return self._score

    def _score(self, pairs: Pairs, users: None, rows: Array, out: Array) -> None:
        out[:] = 0
        _add_votes(pairs.history(), self._graph(), rows, out)

    def explain(self, pairs: Pairs, lists: Array, sizes: Array, reasons: Reasons) -> None:
        _find_reasons(pairs.history(), self._graph(), lists, sizes, reasons)
