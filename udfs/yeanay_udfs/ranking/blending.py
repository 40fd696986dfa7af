"""Ranks a learned blend's candidates by its weights."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from yeanay_udfs.models.learned_blend import Weights
from yeanay_udfs.native.keys import Best
from yeanay_udfs.ranking.search import Show, dense_batch_size
from yeanay_udfs.ranking.shortlists import Described
from yeanay_udfs.runtime.arrays import Array, slices


class Judged(NamedTuple):
    best: Best
    log_safety: Array  # ln(1 - risk), in the order of `best`


def judge(described: Described, weights: Weights) -> tuple[Array, Array]:
    """Each candidate's relevance and its risk, as logits."""
    size = len(described.shortlists.items)
    signals = np.ones((len(weights.signals) + 1, size), np.float32)
    for row, name in zip(signals, weights.signals, strict=False):
        row[:] = described.signals.get(name, 0)
    contexts = described.contexts[described.shortlists.users].T
    relevance = (weights.dense_relevance.T @ signals[:-1] * contexts).sum(axis=0)
    risk = (weights.dense_risk.T @ signals * contexts).sum(axis=0)
    return relevance, risk


def _best_of(described: Described, relevance: Array, risk: Array, depth: int) -> Judged:
    shortlists = described.shortlists
    sizes = np.diff(shortlists.indptr)
    slots = np.arange(max(sizes.max(), depth))
    places = np.where(slots < sizes[:, None], shortlists.indptr[:-1, None] + slots, -1)
    order = np.argsort(np.append(-relevance, np.float32(np.inf))[places], kind="stable")[:, :depth]
    places = np.take_along_axis(places, order, axis=1)
    items = np.append(shortlists.items, np.int32(-1))[places]
    scores = np.append(relevance, np.float32(0))[places]
    log_safety = -np.logaddexp(np.float32(0), np.append(risk, np.float32(0))[places])
    return Judged(Best(items, scores, np.minimum(sizes, depth)), log_safety)


def _show_scores(described: Described, relevance: Array, fallback: Array, show: Show) -> None:
    """The other items come after the candidates, in the order of the fallback list."""
    shortlists = described.shortlists
    shift = relevance.min(initial=0) - fallback.max(initial=0) - 1
    for some in slices(len(described.rows), dense_batch_size(len(fallback))):
        rows = described.rows[some]
        scores = np.tile(fallback, (len(rows), 1))
        own = slice(shortlists.indptr[some.start], shortlists.indptr[some.start + len(rows)])
        scores[shortlists.users[own] - some.start, shortlists.items[own]] = relevance[own] - shift
        show(rows, scores, np.zeros(len(rows), bool))


def rank_candidates(
    batches: Iterable[Described], weights: Weights, depth: int, fallback: Array, show: Show | None
) -> Judged:
    """The best `depth` of each user's candidates. `fallback` scores all items, for `show`."""
    parts = []
    for described in batches:
        relevance, risk = judge(described, weights)
        parts.append(_best_of(described, relevance, risk, depth))
        if show:
            _show_scores(described, relevance, fallback, show)
    best = Best(*map(np.concatenate, zip(*(part.best for part in parts), strict=True)))
    return Judged(best, np.concatenate([part.log_safety for part in parts]))
