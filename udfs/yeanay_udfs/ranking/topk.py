"""Exact top-k lists for a block's users: score, exclude, cut, weigh by risk, and fill up from the popularity list."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.feedback import select_pairs
from yeanay_udfs.models.scoring import Product, find_scorer
from yeanay_udfs.native.best import select_best
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.vectors import dot_rows, mark
from yeanay_udfs.ranking.candidates import Best, Candidates, rule_out
from yeanay_udfs.ranking.tiles import HEIGHT, WIDTH, Tiles
from yeanay_udfs.runtime.arrays import LOWEST, NEGATIVE, POSITIVE, Array, Arrays, runs

_SCORE_BYTES, _LIST_ENTRIES, _MOST_USERS = 16 * 2**20, 2**21, 2**15
_SAMPLE_USERS = 2000
# watch(some users' rows, scores[users, items], which are -inf where excluded)
Watch = Callable[[Array, Array], None]


class Plan(NamedTuple):
    scorer: str
    k: int
    excluded_labels: tuple[int, ...]
    cautions: tuple[float, ...] = (0.0,)
    candidates: int = 0  # how many of the best items caution may reorder
    relevance: str = "linear"  # or "exponential", where scores are logits


class Lists(NamedTuple):
    rows: Array  # users of the block
    items: Array  # [cautions, users, k]; -1 past the end of a short list
    scores: Array  # [cautions, users, k]
    from_model: Array  # [users]: how many leading entries are the model's, and not the fallback's


@kernel
def _risk_logits(
    candidates: Array, sizes: Array, rows: Array, users: Array, user_bias: Array, items: Array, item_bias: Array,
    logits: Array,
) -> None:  # fmt: skip
    for position, user in enumerate(rows):
        for slot in range(sizes[position]):
            item = candidates[position, slot]
            logits[position, slot] = dot_rows(users, user, items, item) + user_bias[user] + item_bias[item]


@kernel
def _reorder(candidates: Array, sizes: Array, keys: Array, items: Array, scores: Array) -> None:
    for position in range(len(candidates)):
        size = select_best(keys[position, : sizes[position]], LOWEST, items[position], scores[position])
        for slot in range(size):
            items[position, slot] = candidates[position, items[position, slot]]


@kernel
def _fill_up(
    rows: Array, indptr: Array, excluded: Array, stamps: Array, sizes: Array, order: Array, popularity: Array,
    items: Array, scores: Array,
) -> None:  # fmt: skip
    for position, user in enumerate(rows):
        size = sizes[position]
        if size == items.shape[1]:
            continue
        mark(stamps, excluded, indptr[user], indptr[user + 1], user)
        mark(stamps, items[position], 0, size, user)
        for item in order:
            if stamps[item] != user:
                items[position, size], scores[position, size] = item, popularity[item]
                size += 1
            if size == items.shape[1]:
                break


def excluded_pairs(pairs: Arrays, plan: Plan) -> Arrays:
    """The CSR of what may not be in each user's list."""
    label = pairs["label"]
    is_excluded = (label == NEGATIVE) & ~pairs["weak"]
    for excluded_label in plan.excluded_labels:
        is_excluded |= label == excluded_label
    return select_pairs(pairs, is_excluded)


class Ranker:
    """Under caution a score is ln(relevance x (1 - risk)^caution)."""

    def __init__(self, catalogue: Arrays, items: Arrays, risk_items: Arrays, plan: Plan) -> None:
        self.catalogue, self.risk_items, self.plan = catalogue, risk_items, plan
        scorer = find_scorer(plan.scorer)
        self.fill, self.least = scorer.prepare(items), scorer.least
        self.blocked = np.flatnonzero(catalogue["blocked"])
        self.all_items = np.arange(len(catalogue["blocked"]), dtype=np.int32)

    @cached_property
    def _fallback_scores(self) -> Array:
        return np.where(self.catalogue["blocked"], -np.inf, self.catalogue["popularity"])

    def _score_all(
        self, found: Candidates, is_served: Array, pairs: Arrays, users: Arrays, watch: Watch | None
    ) -> None:
        size = min(max(_SCORE_BYTES // (4 * len(self.all_items)), 32), 512, len(found.rows))
        buffer = np.empty((size, len(self.all_items)), np.float32)
        for positions in runs(np.flatnonzero(is_served | bool(watch)), size):
            rows, scores = found.rows[positions], buffer[: len(positions)]
            self.fill(pairs, users, rows, scores)
            scores[:, self.blocked] = -np.inf
            found.offer(scores, self.all_items, positions)
            if watch:
                gets_fallback = ~(is_served & found.is_placed)[positions]
                scores[gets_fallback] = self._fallback_scores
                rule_out(scores, rows, found.indptr, found.excluded)
                watch(rows, scores)

    def _tiles(self, rows: Array, users: Arrays) -> Tiles | None:
        """None where the scores cannot be bounded, or are too few for that to pay."""
        if (
            not isinstance(self.fill, Product)
            or len(rows) <= HEIGHT
            or len(self.all_items) <= WIDTH + len(self.blocked)
        ):
            return None
        sample = self.fill.user_side(users, rows[:: 1 + len(rows) // _SAMPLE_USERS])
        sample = sample[sample.any(axis=1)]
        return Tiles(self.fill, np.delete(self.all_items, self.blocked), sample) if len(sample) else None

    def _weigh(self, rows: Array, best: Best, risk_users: Arrays, k: int) -> Iterator[tuple[Array, Array]]:
        """The items and scores at each caution."""
        if any(self.plan.cautions):
            logits = np.zeros_like(best.scores)
            risk = risk_users["vectors"], risk_users["bias"], self.risk_items["vectors"], self.risk_items["bias"]
            _risk_logits(best.items, best.sizes, rows, *risk, logits)
            log_safety = -(np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))))
            is_logit = self.plan.relevance == "exponential"
            log_relevance = best.scores if is_logit else np.log(np.maximum(best.scores, np.float32(1e-30)))
        for caution in self.plan.cautions:
            items, scores = best.items[:, :k].copy(), best.scores[:, :k].copy()
            if caution:
                _reorder(best.items, best.sizes, log_relevance + np.float32(caution) * log_safety, items, scores)
            yield items, scores

    def rank(
        self, rows: Array, pairs: Arrays, users: Arrays, risk_users: Arrays, k: int, watch: Watch | None = None
    ) -> Iterator[Lists]:
        """Lists for the given users, who are ascending, a batch at a time. `watch` is shown every score."""
        plan, excluded, tiles = self.plan, excluded_pairs(pairs, self.plan), None if watch else self._tiles(rows, users)
        has_liked = np.diff(np.searchsorted(np.flatnonzero(pairs["label"] == POSITIVE), pairs["indptr"])) > 0
        depth = max(k, plan.candidates) if any(plan.cautions) else k
        fallback = self.catalogue["popular_order"], self.catalogue["popularity"]
        for batch in runs(rows, min(1 + _LIST_ENTRIES // max(depth, k * len(plan.cautions)), _MOST_USERS)):
            found, is_served = Candidates(batch, excluded, len(self.all_items), self.least, depth), has_liked[batch]
            if tiles:
                tiles.search(found, np.flatnonzero(is_served), users)
            else:
                self._score_all(found, is_served, pairs, users, watch)
            best = found.best(is_served)
            items, scores = map(np.stack, zip(*self._weigh(batch, best, risk_users, k), strict=True))
            sizes = np.minimum(best.sizes, k)
            for own in zip(items, scores, strict=True):
                _fill_up(batch, found.indptr, found.excluded, found.stamps, sizes, *fallback, *own)
            yield Lists(batch, items, scores, sizes)
