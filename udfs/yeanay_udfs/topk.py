"""Exact top-k lists for a block's users: score, exclude, cut, weigh by risk, and fill up from the popularity list."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from yeanay_udfs.arrays import NEGATIVE, POSITIVE, Array, Arrays
from yeanay_udfs.feedback import select_pairs
from yeanay_udfs.jit import inline, kernel
from yeanay_udfs.scoring import find_scorer
from yeanay_udfs.vectors import dot_rows

_SCORE_BYTES = 16 * 2**20
CHUNK = 64


class Plan(NamedTuple):
    scorer: str
    k: int
    excluded_labels: tuple[int, ...]
    cautions: tuple[float, ...] = (0.0,)
    candidates: int = 0  # how many of the best items caution may reorder
    relevance: str = "linear"  # or "exponential", where scores are logits


class Lists(NamedTuple):
    rows: Array  # users of the block
    all_scores: Array  # [users, items]; -inf where excluded. Valid until the next batch.
    items: Array  # [cautions, users, k]; -1 past the end of a short list
    scores: Array  # [cautions, users, k]
    from_model: Array  # [users]: how many leading entries are the model's, and not the fallback's


@inline
def insert_best(best_items: Array, best_scores: Array, size: int, item: int, score: np.float32) -> int:
    """Put an item that beats a full list's last into a descending list, after its equals. Returns the new size."""
    place = min(size, len(best_items) - 1)
    while place > 0 and best_scores[place - 1] < score:
        best_items[place], best_scores[place] = best_items[place - 1], best_scores[place - 1]
        place -= 1
    best_items[place], best_scores[place] = item, score
    return min(size + 1, len(best_items))


@inline
def is_chunk_below(scores: Array, start: int, threshold: np.float32) -> bool:
    """Most chunks hold nothing as good as a list's last entry, which a few vector compares show."""
    if start + CHUNK > len(scores):
        return False
    reaches = False
    for offset in range(CHUNK):
        reaches |= scores[np.uint64(start + offset)] >= threshold
    return not reaches


@kernel
def select_best(scores: Array, floor: float, best_items: Array, best_scores: Array) -> int:
    """Write the highest scores above the floor, equal ones in item order, and return how many there are."""
    size, least = 0, np.nextafter(np.float32(floor), np.float32(np.inf))
    for start in range(0, len(scores), CHUNK):
        if is_chunk_below(scores, start, least):
            continue
        for item in range(start, min(start + CHUNK, len(scores))):
            if scores[item] >= least:
                size = insert_best(best_items, best_scores, size, item, scores[item])
                if size == len(best_items):
                    least = np.nextafter(best_scores[size - 1], np.float32(np.inf))
    return size


@inline
def _has_opinion(scores: Array) -> bool:
    """Someone whom a model could not place, as when ALS gives a zero vector, scores 0 on everything."""
    for score in scores:  # noqa: SIM110  numba has no generator expressions.
        if score != 0:
            return True
    return False


@kernel
def _cut(
    scores: Array, rows: Array, served: Array, indptr: Array, excluded: Array, blocked: Array, popularity: Array,
    floor: float, depth: int,
) -> tuple[Array, Array, Array]:  # fmt: skip
    best_items = np.full((len(rows), depth), -1, np.int32)
    best_scores = np.zeros((len(rows), depth), np.float32)
    sizes = np.zeros(len(rows), np.int32)
    for position, user in enumerate(rows):
        own = scores[position]
        is_served = served[user] and _has_opinion(own)
        if not is_served:
            own[:] = popularity
        for pair in range(indptr[user], indptr[user + 1]):
            own[excluded[pair]] = -np.inf
        own[blocked] = -np.inf
        if is_served:
            sizes[position] = select_best(own, floor, best_items[position], best_scores[position])
    return best_items, best_scores, sizes


@kernel
def _log_safety(
    candidates: Array, sizes: Array, rows: Array, users: Array, user_bias: Array, items: Array, item_bias: Array
) -> Array:
    """ln(1 - risk) of each candidate, where risk = sigmoid(logit)."""
    safety = np.zeros(candidates.shape, np.float32)
    for position, user in enumerate(rows):
        for slot in range(sizes[position]):
            item = candidates[position, slot]
            logit = dot_rows(users, user, items, item) + user_bias[user] + item_bias[item]
            safety[position, slot] = -(max(logit, 0) + np.log1p(np.exp(-abs(logit))))
    return safety


@kernel
def _reorder(candidates: Array, sizes: Array, keys: Array, items: Array, scores: Array) -> None:
    for position in range(len(candidates)):
        size = select_best(keys[position, : sizes[position]], -np.inf, items[position], scores[position])
        for slot in range(size):
            items[position, slot] = candidates[position, items[position, slot]]


@kernel
def _fill_up(all_scores: Array, sizes: Array, order: Array, popularity: Array, items: Array, scores: Array) -> None:
    for position, from_model in enumerate(sizes):
        size = from_model
        for item in order:
            if size >= items.shape[2]:
                break
            is_free = all_scores[position, item] != -np.inf
            for slot in range(from_model):
                is_free &= items[0, position, slot] != item
            if is_free:
                items[:, position, size], scores[:, position, size] = item, popularity[item]
                size += 1


def _log_relevance(scores: Array, plan: Plan) -> Array:
    return scores if plan.relevance == "exponential" else np.log(np.maximum(scores, np.float32(1e-30)))


class Ranker:
    """Under caution a score is ln(relevance x (1 - risk)^caution)."""

    def __init__(self, catalogue: Arrays, items: Arrays, risk_items: Arrays, plan: Plan) -> None:
        self.catalogue, self.risk_items, self.plan = catalogue, risk_items, plan
        scorer = find_scorer(plan.scorer)
        self.fill, self.floor = scorer.prepare(items), scorer.floor
        self.blocked = np.flatnonzero(catalogue["blocked"])

    def rank(self, rows: Array, pairs: Arrays, users: Arrays, risk_users: Arrays, k: int) -> Iterator[Lists]:
        """Lists for the given users, who are ascending, a batch at a time."""
        plan, label, popularity = self.plan, pairs["label"], self.catalogue["popularity"]
        is_excluded = (label == NEGATIVE) & ~pairs["weak"]
        for excluded_label in plan.excluded_labels:
            is_excluded |= label == excluded_label
        excluded = select_pairs(pairs, is_excluded)
        served = np.diff(select_pairs(pairs, label == POSITIVE)["indptr"]) > 0
        is_cautious = any(plan.cautions)
        depth = max(k, plan.candidates) if is_cautious else k
        batch_size = min(max(_SCORE_BYTES // (4 * len(popularity)), 32), 512)
        buffer = np.empty((min(batch_size, len(rows)), len(popularity)), np.float32)
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            all_scores = buffer[: len(batch)]
            self.fill(pairs, users, batch, all_scores)
            best, best_scores, sizes = _cut(
                all_scores,
                batch,
                served,
                excluded["indptr"],
                excluded["items"],
                self.blocked,
                popularity,
                self.floor,
                depth,
            )
            shape = (len(plan.cautions), len(batch), k)
            lists, scores = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
            if is_cautious:
                relevance = _log_relevance(best_scores, plan)
                risk = (side[name] for side in (risk_users, self.risk_items) for name in ("vectors", "bias"))
                safety = _log_safety(best, sizes, batch, *risk)
            for index, caution in enumerate(plan.cautions):
                if caution:
                    _reorder(best, sizes, relevance + np.float32(caution) * safety, lists[index], scores[index])
                else:
                    lists[index], scores[index] = best[:, :k], best_scores[:, :k]
            sizes = np.minimum(sizes, k)
            _fill_up(all_scores, sizes, self.catalogue["popular_order"], popularity, lists, scores)
            yield Lists(batch, all_scores, lists, scores, sizes)


def make_lists(
    block: int, pairs: Arrays, catalogue: Arrays, users: Arrays, model: Arrays, risk_users: Arrays, risk_items: Arrays,
    *, plan: Plan,
) -> Arrays:  # fmt: skip
    """The published lists of every user of a block, at the plan's one caution."""
    user_count = len(pairs["indptr"]) - 1
    items, scores = np.empty((user_count, plan.k), np.int32), np.empty((user_count, plan.k), np.float32)
    from_model = np.empty(user_count, np.int32)
    for batch in Ranker(catalogue, model, risk_items, plan).rank(
        np.arange(user_count), pairs, users, risk_users, plan.k
    ):
        items[batch.rows], scores[batch.rows], from_model[batch.rows] = (
            batch.items[0],
            batch.scores[0],
            batch.from_model,
        )
    return {
        "items": items,
        "scores": scores,
        "from_model": from_model,
        "is_listed": np.bincount(items[items >= 0], minlength=len(catalogue["popularity"])) > 0,
        "users": np.int64(user_count),
        "rows": np.int64(np.count_nonzero(items >= 0)),
        "fallback_users": np.int64(np.count_nonzero((from_model == 0) & (items[:, 0] >= 0))),
        "short_lists": np.int64(np.count_nonzero(items[:, -1] < 0)),
        "non_finite_scores": np.int64(np.count_nonzero(~np.isfinite(scores))),
    }


def list_rows(block: int, lists: Arrays, pairs: Arrays, catalogue: Arrays, because: Arrays) -> Iterator[pa.Table]:
    step, item_ids = max(1, 1_000_000 // lists["items"].shape[1]), catalogue["item_ids"].cast(pa.string())
    for start in range(0, len(lists["items"]), step):
        users, slots = np.nonzero(lists["items"][start : start + step] >= 0)
        users += start
        columns = {
            "user_id": pairs["user_ids"].take(users).cast(pa.string()),
            "rank": (slots + 1).astype(np.int32),
            "item_id": item_ids.take(lists["items"][users, slots]),
            "score": lists["scores"][users, slots],
            "source": pa.array(["fallback", "model"]).take((slots < lists["from_model"][users]).astype(np.int8)),
        }
        if because:
            reasons = because["reasons"][users, slots]
            ends = np.append(0, np.cumsum((reasons >= 0).sum(axis=1))).astype(np.int32)
            columns["because"] = pa.ListArray.from_arrays(ends, item_ids.take(reasons[reasons >= 0]))
        yield pa.table(columns)
