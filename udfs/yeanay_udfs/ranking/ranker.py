"""Top-k lists for a block's users: score, exclude, cut, weigh by risk, cap, and fill up from the fallback list."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from yeanay_udfs.models.learned_blend import LearnedBlendModel
from yeanay_udfs.models.signals import Shortlists
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.vectors import mark
from yeanay_udfs.ranking.blending import Judged, judge, owes_most_to_trends, rank_candidates
from yeanay_udfs.ranking.picking import Cap, Ranked, fill_up, pick
from yeanay_udfs.ranking.search import Search, Show
from yeanay_udfs.ranking.shortlists import Described, Shortlister
from yeanay_udfs.ranking.sides import ItemSide, Plan, UserSide, excluded_items
from yeanay_udfs.runtime.arrays import POSITIVE, Array, Csr, batches, find_sorted, no_values

# The most that is held at once.
_LIST_ENTRIES = 2**21
_MOST_USERS = 2**15
# A list that a cap leaves short is made again from so many times the items, up to the deepest.
_DEEPER, _DEEPEST = 8, 6400
# watch(some users' rows, scores[users, the items with events], which are -inf where excluded)
Watch = Callable[[Array, Array], None]


@kernel
def _rule_out(scores: Array, rows: Array, excluded: Csr) -> None:
    for line, user in enumerate(rows):
        mark(scores[line], excluded.columns, excluded.indptr[user], excluded.indptr[user + 1], -np.inf)


class Ranker:
    """Under caution a score is ln(relevance x (1 - risk)^caution)."""

    def __init__(self, items: ItemSide, plan: Plan) -> None:
        self.catalogue = items.catalogue
        self.plan = plan
        self._risk = items.risk
        self._cap = Cap.of(plan.max_per_category, items.catalogue)
        self._least_score, self._has_logits = items.model.score_scale()
        self._method: Search | Shortlister
        if isinstance(items.model, LearnedBlendModel):
            self._method = Shortlister(items.model, items.catalogue, plan.k)
        else:
            self._method = Search(items.model, items.catalogue)

    @cached_property
    def _fallback_scores(self) -> Array:
        return np.where(self.catalogue.blocked, -np.inf, self.catalogue.popularity)[: self.catalogue.seen_count]

    def _log_safety(self, block: UserSide, rows: Array, items: Array, sizes: Array) -> Array:
        if not any(self.plan.cautions):
            return no_values(np.float32)
        assert self._risk and block.risk_users, "Caution needs the risk model."
        return self._risk.log_safety(block.risk_users, rows, items, sizes)

    def _judge(
        self, rows: Array, block: UserSide, excluded: Csr, depth: int, show: Show | None
    ) -> Callable[[Array], Judged]:
        """A function from a batch of the rows to its best items. Their safety is known only under caution."""
        method = self._method
        if isinstance(method, Shortlister):
            describe = method.describer(rows, block.pairs, block.users, excluded)
            weights = method.model.weights
            return lambda batch: rank_candidates(describe(batch, None), weights, depth, self._fallback_scores, show)
        find = method.finder(rows, block.pairs, block.users, excluded, depth, show)

        def judge_batch(batch: Array) -> Judged:
            best = find(batch)
            return Judged(best, self._log_safety(block, batch, best.items, best.sizes))

        return judge_batch

    def _with_caution(self, scores: Array, log_safety: Array, caution: float) -> Array:
        if not caution:
            return scores
        log_relevance = scores if self._has_logits else np.log(np.maximum(scores, np.float32(1e-30)))
        keys: Array = log_relevance + np.float32(caution) * log_safety
        return keys

    def _pick(self, rows: Array, judged: Judged, k: int, cap: Cap) -> Ranked:
        shape = (len(self.plan.cautions), len(rows), k)
        items = np.full(shape, -1, np.int32)
        scores = np.zeros(shape, np.float32)
        for place, caution in enumerate(self.plan.cautions):
            keys = self._with_caution(judged.best.scores, judged.log_safety, caution)
            pick(judged.best, keys, cap, items[place], scores[place])
        return Ranked(rows, items, scores, np.count_nonzero(items[0] >= 0, axis=1))

    @cached_property
    def _longest_list(self) -> int:
        return len(self._cap.fallback(self.catalogue, 0))

    def _model_lists(
        self, rows: Array, block: UserSide, excluded: Csr, k: int, cap: Cap, depth: int, show: Show | None = None
    ) -> Iterator[Ranked]:
        """The lists as far as the model fills them, from each user's best `depth` items or, where needed, more."""
        judge_batch = self._judge(rows, block, excluded, depth, show)
        batch_size = min(1 + _LIST_ENTRIES // max(depth, k * len(self.plan.cautions)), _MOST_USERS)
        for batch in batches(rows, batch_size):
            judged = judge_batch(batch)
            ranked = self._pick(batch, judged, k, cap)
            if cap.most and depth < _DEEPEST:
                is_short = (ranked.from_model < min(k, self._longest_list)) & (judged.best.sizes == depth)
                for again in self._model_lists(batch[is_short], block, excluded, k, cap, depth * _DEEPER):
                    positions = np.searchsorted(batch, again.rows)
                    ranked.items[:, positions] = again.items
                    ranked.scores[:, positions] = again.scores
                    ranked.from_model[positions] = again.from_model
            yield ranked

    def rank(
        self, rows: Array, block: UserSide, k: int, watch: Watch | None = None, is_capped: bool = True
    ) -> Iterator[Ranked]:
        """Lists for the given users, who are ascending, a batch at a time. `watch` is shown every score."""
        plan = self.plan
        catalogue = self.catalogue
        excluded = excluded_items(block.pairs, plan, catalogue)
        excluded_seen = excluded.only(excluded.columns < catalogue.seen_count) if watch else excluded

        def show(shown_rows: Array, scores: Array, gets_fallback: Array) -> None:
            assert watch
            scores[gets_fallback] = self._fallback_scores
            _rule_out(scores, shown_rows, excluded_seen)
            watch(shown_rows, scores)

        cap = self._cap if is_capped else Cap.of(0, catalogue)
        depth = max(k, plan.candidates) if any(plan.cautions) or cap.most else k
        for ranked in self._model_lists(rows, block, excluded, k, cap, depth, show if watch else None):
            if (ranked.from_model < k).any():
                fallback = cap.fallback(catalogue, spare=int(np.diff(excluded.indptr).max()))
                fill_up(ranked, excluded, cap, fallback, catalogue.popularity)
            yield ranked

    def _of_given(
        self, blend: Shortlister, rows: Array, block: UserSide, given: Shortlists, value: Callable[[Described], Array]
    ) -> Array:
        """A value for each given candidate, worked out among the blend's own candidates."""
        item_count = len(self.catalogue)
        excluded = excluded_items(block.pairs, self.plan, self.catalogue)
        parts = []
        for described in blend.describer(rows, block.pairs, block.users, excluded)(rows, given):
            wanted = given.of_users(np.searchsorted(rows, described.rows)).keys(item_count)
            parts.append(value(described)[find_sorted(described.shortlists.keys(item_count), wanted)])
        return np.concatenate(parts)

    def score(self, rows: Array, block: UserSide, given: Shortlists) -> Array:
        """The scores that these users' lists would give their `given` items; NaN where the model has none."""
        (caution,) = self.plan.cautions
        method = self._method
        if isinstance(method, Shortlister):
            weights = method.model.weights
            scores = self._of_given(
                method, rows, block, given, lambda own: self._with_caution(*judge(own, weights), caution)
            )
            is_placed = (np.diff(block.pairs.indptr)[rows] > 0)[given.users]
            is_known = given.items < self.catalogue.seen_count + method.model.new_item_count()
            return np.where(is_placed & is_known, scores, np.nan)
        is_known = given.items < method.item_count
        known = given.only(is_known)
        users = rows[known.users]
        relevance = method.scores_of(block.pairs, block.users, rows, known.users, known.items)
        log_safety = self._log_safety(block, users, known.items[:, None], np.ones(len(users), np.int64))
        is_placed = (
            (relevance >= self._least_score) & (relevance != 0) & (block.pairs.count_by_user(POSITIVE) > 0)[users]
        )
        scores = np.full(len(given.items), np.nan, np.float32)
        scores[is_known] = np.where(is_placed, self._with_caution(relevance, log_safety.ravel(), caution), np.nan)
        return scores

    def owed_to_trends(self, rows: Array, block: UserSide, given: Shortlists) -> Array:
        """Whether a learned blend ranks each given item where it does mainly because it is trending."""
        method = self._method
        if not isinstance(method, Shortlister):
            return np.zeros(len(given.items), bool)
        return self._of_given(method, rows, block, given, lambda own: owes_most_to_trends(own, method.model))
