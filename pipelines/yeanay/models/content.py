"""Recommends what resembles a user's likes in the `items` table, and so also items that have no event yet."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import scipy.sparse
from pydantic import Field

from yeanay.common.errors import YeanayError
from yeanay.feedback import Feedback
from yeanay.item_table import ItemTable
from yeanay.models.base import Fitted, Model, Progress, Range, fit_once, no_progress
from yeanay.models.graphs import Neighbours
from yeanay_udfs.data.terms import Sharing, count_sharing, weigh_terms
from yeanay_udfs.data.times import DAY
from yeanay_udfs.models.content import ContentModel
from yeanay_udfs.models.graph import GraphModel
from yeanay_udfs.native.randomness import stream
from yeanay_udfs.runtime.arrays import END_OF_TIME, Array, Csr, row_of_each

_SAMPLE_LIKES = 2_000_000  # from which the terms' weights are learned
_PRIOR_ITEMS = 2  # A term's appeal starts at the usual one, with the weight of so many items.
_LINKS = 50
_LEAST_AGE = 0.02  # horizons


def _weighted_terms(feedback: Feedback, table: ItemTable, seed: int) -> scipy.sparse.csr_array:
    """Rows of length 1 for all the items."""
    executors = feedback.executors
    terms = table.terms[feedback.table_rows]
    seen = terms[: feedback.item_count]
    shared = executors.share(Csr.of(seen.indptr, seen.indices, seen.data))
    share = _SAMPLE_LIKES / max(feedback.label_counts["positive"], 1)
    counted = executors.map(
        count_sharing, feedback.pairs, shared, term_count=terms.shape[1], share=share, seed=stream(seed, 2)
    )
    likes = np.pad(executors.total(counted, lambda own: own.likes), (0, len(feedback.new_item_ids)))
    sharing = Sharing(executors.total(counted, lambda own: own.together), likes)
    executors.release(shared, counted)
    terms.data *= weigh_terms(terms, sharing)[terms.indices]
    items = row_of_each(terms.indptr)
    terms.data /= np.sqrt(np.bincount(items, terms.data**2)).astype(np.float32)[items]
    return terms


def _appeal(terms: scipy.sparse.csr_array, likes: Array) -> Array:
    """An item's own likes are left out, so that the figure means the same for a new item."""
    items = row_of_each(terms.indptr)
    is_seen = items < len(likes)
    log_likes = np.log1p(likes, dtype=np.float32)
    own = np.pad(log_likes - log_likes.mean(), (0, terms.shape[0] - len(likes)))[items]
    others = np.bincount(terms.indices, own)[terms.indices] - own
    other_counts = np.bincount(terms.indices, is_seen)[terms.indices] - is_seen
    return np.bincount(items, terms.data**2 * others / (other_counts + _PRIOR_ITEMS), terms.shape[0]).astype(np.float32)


def _log_ages(feedback: Feedback, table: ItemTable) -> Array | None:
    """An item without a date is as old as the oldest."""
    added = table.added[feedback.table_rows]
    is_dated = added < END_OF_TIME
    if not is_dated.any():
        return None
    now = feedback.latest or added[is_dated].max()
    ages = (now - np.where(is_dated, added, added.min())).clip(0) / (feedback.horizon or DAY)
    log_ages: Array = np.log(ages + _LEAST_AGE, dtype=np.float32)
    return log_ages


class Content(Model):
    type: str = "content"
    negatives: bool = True
    negative_weight: float = Field(default=0.1, ge=0)
    """How much a rejection counts against what resembles it, where a like counts 1 for it."""
    widen: bool = False
    """Whether a blend is also told what resembles the `neighbours` of a history."""

    search: ClassVar = {"negative_weight": Range(0.0, 1.5, log=False)}

    def unmet_need(self, roles: set[str]) -> str | None:
        return None if "items" in roles else "compares items' features, which needs the section 'items'"

    def has_evidence(self, feedback: Feedback) -> bool:
        return bool(feedback.item_table and feedback.item_table.has_features)

    def refuse_if_unsuited(self, feedback: Feedback) -> None:
        if not self.has_evidence(feedback):
            raise YeanayError(
                "The content model has nothing to compare, since no two items share a word or a category: name a "
                "title or a category in items.columns, or other columns in items.features."
            )

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        self.refuse_if_unsuited(feedback)
        table = feedback.item_table
        assert table
        terms = _weighted_terms(feedback, table, seed)
        model = ContentModel(
            likes=feedback.item_likes,
            dense_indptr=terms.indptr.astype(np.int64),
            dense_terms=np.append(terms.indices, 0).astype(np.int32),
            dense_weights=np.append(terms.data, np.float32(0)),
            term_count=terms.shape[1],
            dense_appeal=_appeal(terms, feedback.item_likes),
            scale=feedback.confidence_scale,
            negative_weight=self.negative_weight * (self.negatives and feedback.label_counts["negative"] > 0),
            dense_vectors=None if table.vectors is None else table.vectors[feedback.table_rows],
            dense_age=_log_ages(feedback, table),
        )
        if not self.widen:
            return Fitted(model)
        graph = fit_once(feedback, Neighbours(), seed).items_as(GraphModel)
        neighbours, strengths = (links[:, :_LINKS].copy() for links in (graph.neighbours, graph.strengths))
        return Fitted(replace(model, neighbours=neighbours, strengths=strengths))
