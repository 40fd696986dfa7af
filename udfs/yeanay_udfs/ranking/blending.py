"""Ranks a learned blend's candidates by its weights."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from yeanay_udfs.models.learned_blend import LearnedBlendModel, Weights
from yeanay_udfs.models.trending import TrendingModel
from yeanay_udfs.native.keys import Best
from yeanay_udfs.ranking.search import Show, dense_batch_size
from yeanay_udfs.ranking.shortlists import Described
from yeanay_udfs.runtime.arrays import Array, slices


class Judged(NamedTuple):
    best: Best
    log_safety: Array  # ln(1 - risk), in the order of `best`


def judge(described: Described, weights: Weights) -> tuple[Array, Array]:
    """Each candidate's relevance as a logit, and ln(1 - its risk)."""
    size = len(described.shortlists.items)
    signals = np.ones((len(weights.signals) + 1, size), np.float32)
    for row, name in zip(signals, weights.signals, strict=False):
        row[:] = described.signals.get(name, 0)
    contexts = described.contexts[described.shortlists.users].T
    relevance = (weights.dense_relevance.T @ signals[:-1] * contexts).sum(axis=0)
    risk = (weights.dense_risk.T @ signals * contexts).sum(axis=0)
    return relevance, -np.logaddexp(np.float32(0), risk)


def owes_most_to_trends(described: Described, model: LearnedBlendModel) -> Array:
    """Whether trends lift each candidate above its user's others by more than all the personal signals do."""
    members = zip(model.names, model.members, strict=True)
    trends = tuple(f"{name}: " for name, member in members if isinstance(member, TrendingModel))
    signs = np.array([1 if name.startswith(trends) else -1 for name in model.weights.signals], np.float32)
    opposed = model.weights._replace(dense_relevance=model.weights.dense_relevance * signs[:, None])
    lead, _ = judge(described, opposed)
    users = described.shortlists.users
    usual = np.bincount(users, lead)[users] / np.diff(described.shortlists.indptr)[users]
    owes_most: Array = (lead > usual) & bool(trends)
    return owes_most


def _best_of(described: Described, relevance: Array, log_safety: Array, depth: int) -> Judged:
    shortlists = described.shortlists
    sizes = np.diff(shortlists.indptr)
    slots = np.arange(max(sizes.max(), depth))
    places = np.where(slots < sizes[:, None], shortlists.indptr[:-1, None] + slots, -1)
    order = np.argsort(np.append(-relevance, np.float32(np.inf))[places], kind="stable")[:, :depth]
    places = np.take_along_axis(places, order, axis=1)
    items = np.append(shortlists.items, np.int32(-1))[places]
    scores = np.append(relevance, np.float32(0))[places]
    return Judged(Best(items, scores, np.minimum(sizes, depth)), np.append(log_safety, np.float32(0))[places])


def _show_scores(described: Described, relevance: Array, fallback: Array, show: Show) -> None:
    """The other items come after the candidates, in the order of the fallback list."""
    is_shown = described.shortlists.items < len(fallback)
    shortlists = described.shortlists.only(is_shown)
    relevance = relevance[is_shown]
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
    """The best `depth` of each user's candidates. `fallback` scores the items that `show` is to see."""
    parts = []
    for described in batches:
        relevance, log_safety = judge(described, weights)
        parts.append(_best_of(described, relevance, log_safety, depth))
        if show:
            _show_scores(described, relevance, fallback, show)
    best = Best(*map(np.concatenate, zip(*(part.best for part in parts), strict=True)))
    return Judged(best, np.concatenate([part.log_safety for part in parts]))
