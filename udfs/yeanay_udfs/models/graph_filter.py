"""A low-pass filter on the graph of users and items: a history projected on the graph's leading directions.

With R the histories, and U and I the users' and the items' counts, those are the leading right singular vectors V of
U^-1/2 R I^-1/2. A history r scores r I^-0.4 V V' I^0.4.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.timelines import Emphasis, Evidence, Timeline, make_timeline
from yeanay_udfs.models.base import Scorer
from yeanay_udfs.models.signals import Batch, Proposer, Shortlists, SignalModel, Signals
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.runtime.arrays import Array, Csr, as_scipy, slices

COUNT_POWER = 0.4
_AXES_AT_ONCE = 96  # so that the items' rows stay in the cache
# A blend gets the projection on the first eighth of the directions, on the first third, and on all.
_BANDS = {"broad": 1 / 8, "middle": 1 / 3, "fine": 1.0}


def normalise(pairs: Pairs, counts: Array, *, evidence: Evidence, scale: float) -> Csr:
    """A block's rows of U^-1/2 R I^-1/2."""
    timeline = make_timeline(pairs, evidence, scale)
    lengths = np.diff(timeline.indptr)
    values = np.sqrt(timeline.weights / np.repeat(lengths + 1, lengths) / (counts[timeline.items] + 1))
    return Csr.of(timeline.indptr, timeline.items, values)


@kernel
def _add_gram_product(rows: Csr, basis: Array, out: Array) -> None:
    indptr, items, values = rows
    taste = np.empty(basis.shape[1], np.float32)
    for user in range(len(indptr) - 1):
        taste[:] = 0
        for entry in range(indptr[user], indptr[user + 1]):
            item, value = np.uint32(items[entry]), values[entry]
            for axis in range(len(taste)):
                taste[axis] += value * basis[item, axis]
        for entry in range(indptr[user], indptr[user + 1]):
            item, value = np.uint32(items[entry]), values[entry]
            for axis in range(len(taste)):
                out[item, axis] += value * taste[axis]


def gram_product(rows: Csr, basis: Array) -> Array:
    """This block's term of A'A Q."""
    product = np.empty(basis.shape, np.float32)
    for axes in slices(basis.shape[1], _AXES_AT_ONCE):
        part = basis[:, axes].copy()
        sums = np.zeros_like(part)
        _add_gram_product(rows, part, sums)
        product[:, axes] = sums
    return product


@kernel
def _project(tastes: Array, vectors: Array, edges: Array, indptr: Array, candidates: Array, out: Array) -> None:
    """Write out[taste, band, candidate]: the products over the directions up to each band's edge."""
    for user in range(len(indptr) - 1):
        for slot in range(indptr[user], indptr[user + 1]):
            item = np.uint32(candidates[slot])
            for number in range(len(tastes)):
                total = np.float32(0)
                for band in range(len(edges) - 1):
                    for axis in range(np.uint64(edges[band]), np.uint64(edges[band + 1])):
                        total += tastes[number, user, axis] * vectors[item, axis]
                    out[number, band, slot] = total


@dataclass(frozen=True)
class GraphFilterModel(SignalModel):
    vectors: Array  # I^0.4 V, the leading direction first
    inward: Array  # I^-0.8
    evidence: Evidence
    scale: float

    kind: ClassVar = "graph_filter"

    def _tastes(self, timeline: Timeline, emphasis: Emphasis) -> Array:
        history = timeline.weighted(emphasis)
        scaled = history._replace(values=history.values * self.inward[history.columns])
        tastes: Array = as_scipy(scaled, len(self.vectors)) @ self.vectors
        return tastes

    @cached_property
    def _gains(self) -> Array:
        """Fading the directions out, rather than cutting them off, makes the rank matter less."""
        return np.linspace(1, 0, self.vectors.shape[1], endpoint=False, dtype=np.float32) ** 2

    def scorer(self) -> Scorer[None]:
        return self._score

    def _score(self, pairs: Pairs, users: None, rows: Array, out: Array) -> None:
        tastes = self._tastes(make_timeline(pairs.of_users(rows), self.evidence, self.scale), "flat")
        np.matmul(tastes * self._gains, self.vectors.T, out=out)

    def item_vectors(self) -> Array:
        return self.vectors

    def proposer(self, is_open: Array, count: int) -> Proposer | None:
        """None: its best items would take a product with the whole catalogue."""
        return None

    def describe(self, batch: Batch, shortlists: Shortlists) -> Signals:
        timeline = batch.timeline(self.evidence, self.scale)
        emphases: tuple[Emphasis, ...] = ("flat", "last") if len(timeline.time) else ("flat",)
        tastes = np.array([self._tastes(timeline, emphasis) for emphasis in emphases])
        edges = np.ceil(np.array([0, *_BANDS.values()]) * self.vectors.shape[1]).astype(np.int64)
        out = np.empty((len(emphases), len(_BANDS), len(shortlists.items)), np.float32)
        _project(tastes, self.vectors, edges, shortlists.indptr, shortlists.items, out)
        names = [f"{emphasis} {band}" for emphasis in emphases for band in _BANDS]
        return Signals(dict(zip(names, out.reshape(len(names), -1), strict=True)), {})

    def prior_weights(self) -> dict[str, float]:
        return {} if self.evidence == "dislikes" else {"flat middle": 0.5}
