"""The published lists of a block's users."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from yeanay_udfs.ranking.topk import Plan, Ranker
from yeanay_udfs.runtime.arrays import Arrays


def make_lists(
    block: int, pairs: Arrays, catalogue: Arrays, users: Arrays, model: Arrays, risk_users: Arrays, risk_items: Arrays,
    *, plan: Plan,
) -> Arrays:  # fmt: skip
    """The published lists of every user of a block, at the plan's one caution."""
    user_count = len(pairs["indptr"]) - 1
    items, scores = np.empty((user_count, plan.k), np.int32), np.empty((user_count, plan.k), np.float32)
    from_model = np.empty(user_count, np.int32)
    rows, ranker = np.arange(user_count), Ranker(catalogue, model, risk_items, plan)
    for batch in ranker.rank(rows, pairs, users, risk_users, plan.k):
        items[batch.rows], scores[batch.rows] = batch.items[0], batch.scores[0]
        from_model[batch.rows] = batch.from_model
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
