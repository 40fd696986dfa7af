"""Each liked item adds its similarity to its neighbours, and each rejected one takes it away, by the pair's weight."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from yeanay_udfs.data.pairs import History, Pairs
from yeanay_udfs.data.weights import EQUAL, pair_weights, vote_of
from yeanay_udfs.models.base import HistoryModel, Scorer
from yeanay_udfs.models.reasons import Reasons, follow_links
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, POSITIVE, Array, Csr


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

    def explain(self, pairs: Pairs, lists: Array, reasons: Reasons) -> None:
        liked = pairs.select(pairs.label == POSITIVE)
        weights = pair_weights(pairs.label, pairs.confidence, self.scale)[liked.places]
        follow_links(Csr.of(liked.indptr, liked.items, weights), self.neighbours, self.similarities, lists, reasons)
