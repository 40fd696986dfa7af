"""Scores items by their links from a user's history. `neighbours` and `next_item` differ only in their links."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.timelines import EMPHASES, Emphasis, Evidence, make_timeline
from yeanay_udfs.models.base import Scorer
from yeanay_udfs.models.reasons import Reasons, follow_links
from yeanay_udfs.models.signals import Batch, Proposer, Shortlists, SignalModel, Signals
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.keys import Best, read_keys
from yeanay_udfs.neighbours.products import best_of_product
from yeanay_udfs.runtime.arrays import ABOVE_ZERO, Array, Csr, as_scipy

_CHANNELS = len(EMPHASES)
_SEARCHED_LINKS = 2500  # for one user
_STEPPING_STONES = 120  # the best items of the first step, from which a second is taken


@kernel
def _spread(history: Csr, links: Csr, indptr: Array, candidates: Array, out: Array) -> None:
    """Add history @ links to out[candidate, channel]. The history has a value for each channel."""
    link_indptr, link_items, strengths = links
    slots = np.full(len(link_indptr) - 1, -1, np.int32)  # each item's place among the current user's candidates
    found = np.empty(len(link_indptr), np.uint64)
    for user in range(len(indptr) - 1):
        for slot in range(indptr[user], indptr[user + 1]):
            slots[candidates[slot]] = slot
        for entry in range(history.indptr[user], history.indptr[user + 1]):
            item = history.columns[entry]
            size = np.uint64(0)
            for link in range(np.uint64(link_indptr[item]), np.uint64(link_indptr[item + 1])):
                found[size] = link  # Listing the links to candidates first spares a branch that cannot be predicted.
                size += np.uint64(slots[np.uint32(link_items[link])] >= 0)
            for place in range(size):
                link = found[place]
                row = np.uint32(slots[np.uint32(link_items[link])])
                for channel in range(_CHANNELS):
                    out[row, channel] += strengths[link] * history.values[np.uint64(entry), channel]
        for slot in range(indptr[user], indptr[user + 1]):
            slots[candidates[slot]] = -1


@dataclass(frozen=True)
class GraphModel(SignalModel):
    neighbours: Array
    strengths: Array
    evidence: Evidence  # which of a user's items the links start from
    scale: float
    emphasis: Emphasis  # of its own scores
    proposes: bool  # whether its best items are worth considering, which those that follow from dislikes are not
    takes_two_steps: bool

    kind: ClassVar = "graph"
    least_score: ClassVar = ABOVE_ZERO

    @cached_property
    def _links(self) -> Csr:
        return Csr.of_lists(self.neighbours, self.strengths)

    def scorer(self) -> Scorer[None]:
        return self._score

    def _score(self, pairs: Pairs, users: None, rows: Array, out: Array) -> None:
        history = make_timeline(pairs.of_users(rows), self.evidence, self.scale).weighted(self.emphasis)
        item_count = len(self.neighbours)
        (as_scipy(history, item_count) @ as_scipy(self._links, item_count)).toarray(out=out)

    def best(self, batch: Batch, emphasis: Emphasis, scales: Array, count: int) -> Best:
        """Roughly the best items: from a long history, only the strongest links are followed."""
        history = batch.timeline(self.evidence, self.scale).weighty(emphasis)
        return read_keys(best_of_product(history, self._links, batch.excluded, scales, count, budget=_SEARCHED_LINKS))

    def proposer(self, is_open: Array, count: int) -> Proposer | None:
        scales = is_open.astype(np.float32)

        def propose(batch: Batch) -> Array:
            emphases: set[Emphasis] = {"flat", self.emphasis} if len(batch.pairs.time) else {"flat"}
            return np.hstack([self.best(batch, emphasis, scales, count).items for emphasis in emphases])

        return propose if self.proposes else None

    def _through_links(self, history: Csr, shortlists: Shortlists) -> Array:
        out = np.zeros((len(shortlists.items), _CHANNELS), np.float32)
        _spread(history, self._links, shortlists.indptr, shortlists.items, out)
        return out.T

    def describe(self, batch: Batch, shortlists: Shortlists) -> Signals:
        timeline = batch.timeline(self.evidence, self.scale)
        weights = np.column_stack([timeline.weighted(emphasis).values for emphasis in EMPHASES])
        spread = self._through_links(Csr(timeline.indptr, timeline.items, weights), shortlists)
        names = EMPHASES if len(timeline.time) else EMPHASES[:1]
        scores: dict[str, Array] = dict(zip(names, spread, strict=False))
        if self.takes_two_steps:
            scales = np.ones(len(self.neighbours), np.float32)
            first = self.best(batch, self.emphasis, scales, _STEPPING_STONES)
            stones = Csr.of_lists(first.items, first.scores)
            weights = np.repeat(stones.values[:, None], _CHANNELS, axis=1)
            scores["two steps"] = self._through_links(stones._replace(values=weights), shortlists)[0]
        return Signals(scores, {})

    def explain(self, pairs: Pairs, lists: Array, reasons: Reasons) -> None:
        if self.evidence == "likes" and self.proposes:
            likes = make_timeline(pairs, "likes", self.scale).weighted(self.emphasis)
            follow_links(Csr.of(*likes), self.neighbours, self.strengths, lists, reasons)

    def prior_weights(self) -> dict[str, float]:
        return dict.fromkeys(("flat", self.emphasis), 0.5) if self.proposes else {}
