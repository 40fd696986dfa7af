"""Top-k lists for a block's users: score, exclude, cut, weigh by risk, and fill up from the fallback list."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.pairs import Pairs, Selection
from yeanay_udfs.models.base import ItemModel
from yeanay_udfs.models.factors import BiasedUsers
from yeanay_udfs.models.learned_blend import LearnedBlendModel
from yeanay_udfs.models.risk import RiskModel
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.top_k import select_best
from yeanay_udfs.native.vectors import mark
from yeanay_udfs.ranking.blending import Judged, rank_candidates
from yeanay_udfs.ranking.search import Search, Show
from yeanay_udfs.ranking.shortlists import Shortlister
from yeanay_udfs.runtime.arrays import LOWEST, NEGATIVE, Array, batches, no_values
from yeanay_udfs.runtime.blocks import Source

# The most that is held at once.
_LIST_ENTRIES = 2**21
_MOST_USERS = 2**15
# watch(some users' rows, scores[users, items], which are -inf where excluded)
Watch = Callable[[Array, Array], None]


class Plan(NamedTuple):
    k: int
    excluded_labels: tuple[int, ...]
    cautions: tuple[float, ...] = (0.0,)
    candidates: int = 0  # how many of the best items caution may reorder


@dataclass(frozen=True)
class ItemSide:
    """What ranking needs that is the same for every block."""

    catalogue: Catalogue
    model: ItemModel[Any]
    risk: RiskModel | None = None


@dataclass(frozen=True)
class UserSide:
    """A block's users."""

    pairs: Pairs
    users: object = None  # the model's user state
    risk_users: BiasedUsers | None = None


@dataclass(frozen=True)
class UserSides:
    """The source of each block's `UserSide`."""

    pairs: Source[Pairs]
    users: Source[object]
    risk_users: Source[BiasedUsers | None]
    numbers: tuple[int, ...]

    def read(self, block: int) -> UserSide:
        return UserSide(self.pairs.read(block), self.users.read(block), self.risk_users.read(block))


class Ranked(NamedTuple):
    rows: Array  # users of the block
    items: Array  # [cautions, users, k]; -1 past the end of a short list
    scores: Array  # [cautions, users, k]
    from_model: Array  # [users]: how many leading entries are the model's, and not the fallback's


@kernel
def _rule_out(scores: Array, rows: Array, excluded: Selection) -> None:
    indptr, items, _ = excluded
    for line, user in enumerate(rows):
        mark(scores[line], items, indptr[user], indptr[user + 1], -np.inf)


@kernel
def _reorder(candidates: Array, sizes: Array, keys: Array, items: Array, scores: Array) -> None:
    """Write each user's candidates with the highest keys, and those keys."""
    for position in range(len(candidates)):
        size = select_best(keys[position, : sizes[position]], LOWEST, items[position], scores[position])
        for slot in range(size):
            items[position, slot] = candidates[position, items[position, slot]]


@kernel
def _fill_up(ranked: Ranked, excluded: Selection, stamps: Array, order: Array, popularity: Array) -> None:
    """Complete short lists with the most popular items that they may hold."""
    rows, all_items, all_scores, sizes = ranked
    indptr, excluded_items, _ = excluded
    k = all_items.shape[2]
    for caution in range(len(all_items)):
        items = all_items[caution]
        scores = all_scores[caution]
        for position, user in enumerate(rows):
            size = sizes[position]
            if size == k:
                continue
            mark(stamps, excluded_items, indptr[user], indptr[user + 1], user)
            mark(stamps, items[position], 0, size, user)
            for item in order:
                if stamps[item] != user:
                    items[position, size] = item
                    scores[position, size] = popularity[item]
                    size += 1
                if size == k:
                    break


def excluded_pairs(pairs: Pairs, plan: Plan) -> Selection:
    """What may not be in each user's list. A firm dislike never may."""
    is_excluded = (pairs.label == NEGATIVE) & ~pairs.weak
    for label in plan.excluded_labels:
        is_excluded |= pairs.label == label
    return pairs.select(is_excluded)


class Ranker:
    """Under caution a score is ln(relevance x (1 - risk)^caution)."""

    def __init__(self, items: ItemSide, plan: Plan) -> None:
        self._catalogue = items.catalogue
        self._risk = items.risk
        self._plan = plan
        _, self._has_logits = items.model.score_scale()
        self._method: Search | Shortlister
        if isinstance(items.model, LearnedBlendModel):
            self._method = Shortlister(items.model, items.catalogue, plan.k)
        else:
            self._method = Search(items.model, items.catalogue)

    @cached_property
    def _fallback_scores(self) -> Array:
        return np.where(self._catalogue.blocked, -np.inf, self._catalogue.popularity)

    def _judge(
        self, rows: Array, block: UserSide, excluded: Selection, depth: int, show: Show | None
    ) -> Callable[[Array], Judged]:
        """A function from a batch of the rows to its best items. Their safety is known only under caution."""
        method = self._method
        if isinstance(method, Shortlister):
            describe = method.describer(rows, block.pairs, block.users, excluded)
            weights = method.model.weights
            return lambda batch: rank_candidates(describe(batch), weights, depth, self._fallback_scores, show)
        find = method.finder(rows, block.pairs, block.users, excluded, depth, show)

        def judge(batch: Array) -> Judged:
            best = find(batch)
            if not any(self._plan.cautions):
                return Judged(best, no_values(np.float32))
            assert self._risk and block.risk_users, "Caution needs the risk model."
            return Judged(best, self._risk.log_safety(block.risk_users, batch, best.items, best.sizes))

        return judge

    def _at_each_caution(self, rows: Array, judged: Judged, k: int) -> Ranked:
        cautions = self._plan.cautions
        best = judged.best
        items = np.repeat(best.items[None, :, :k], len(cautions), axis=0)
        scores = np.repeat(best.scores[None, :, :k], len(cautions), axis=0)
        if any(cautions):
            log_relevance = best.scores if self._has_logits else np.log(np.maximum(best.scores, np.float32(1e-30)))
            for place in np.flatnonzero(cautions):
                keys = log_relevance + np.float32(cautions[place]) * judged.log_safety
                _reorder(best.items, best.sizes, keys, items[place], scores[place])
        return Ranked(rows, items, scores, np.minimum(best.sizes, k))

    def rank(self, rows: Array, block: UserSide, k: int, watch: Watch | None = None) -> Iterator[Ranked]:
        """Lists for the given users, who are ascending, a batch at a time. `watch` is shown every score."""
        plan = self._plan
        catalogue = self._catalogue
        excluded = excluded_pairs(block.pairs, plan)

        def show(shown_rows: Array, scores: Array, gets_fallback: Array) -> None:
            assert watch
            scores[gets_fallback] = self._fallback_scores
            _rule_out(scores, shown_rows, excluded)
            watch(shown_rows, scores)

        depth = max(k, plan.candidates) if any(plan.cautions) else k
        judge = self._judge(rows, block, excluded, depth, show if watch else None)
        batch_size = min(1 + _LIST_ENTRIES // max(depth, k * len(plan.cautions)), _MOST_USERS)
        for batch in batches(rows, batch_size):
            ranked = self._at_each_caution(batch, judge(batch), k)
            stamps = np.full(len(catalogue), -1, np.int32)
            _fill_up(ranked, excluded, stamps, catalogue.popular_order, catalogue.popularity)
            yield ranked
