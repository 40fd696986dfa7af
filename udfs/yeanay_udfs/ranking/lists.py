"""The published lists of a block's users."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.pairs import TABLE_ROWS, Pairs
from yeanay_udfs.models.base import Reasons
from yeanay_udfs.ranking.ranker import ItemSide, Plan, Ranker, UserSide
from yeanay_udfs.runtime.arrays import Array, slices


@dataclass(frozen=True)
class ListCounts:
    users: int
    rows: int
    fallback_users: int
    short_lists: int
    non_finite_scores: int
    is_listed: Array  # by item

    def plus(self, other: "ListCounts") -> "ListCounts":
        return ListCounts(**{name: value + getattr(other, name) for name, value in vars(self).items()})


@dataclass(frozen=True)
class UserLists:
    items: Array  # [users, k]; -1 past the end of a short list
    scores: Array
    from_model: Array  # how many leading entries are the model's, and not the fallback's
    because: Array | None  # [users, k, count]: the liked items that added most to each score, or -1
    counts: ListCounts


def make_lists(block: UserSide, item_side: ItemSide, *, plan: Plan, because: int = 0) -> UserLists:
    """Every user's list at the plan's one caution, with up to `because` reasons for each item."""
    user_count = block.pairs.user_count
    items = np.empty((user_count, plan.k), np.int32)
    scores = np.empty((user_count, plan.k), np.float32)
    from_model = np.empty(user_count, np.int32)
    for ranked in Ranker(item_side, plan).rank(np.arange(user_count), block, plan.k):
        items[ranked.rows] = ranked.items[0]
        scores[ranked.rows] = ranked.scores[0]
        from_model[ranked.rows] = ranked.from_model
    shape = (user_count, plan.k, because)
    reasons = Reasons(np.full(shape, -1, np.int32), np.zeros(shape, np.float32))
    if because:
        item_side.model.explain(block.pairs, items, from_model, reasons)
    counts = ListCounts(
        users=user_count,
        rows=int(np.count_nonzero(items >= 0)),
        fallback_users=int(np.count_nonzero((from_model == 0) & (items[:, 0] >= 0))),
        short_lists=int(np.count_nonzero(items[:, -1] < 0)),
        non_finite_scores=int(np.count_nonzero(~np.isfinite(scores))),
        is_listed=np.bincount(items[items >= 0], minlength=len(item_side.catalogue)) > 0,
    )
    return UserLists(items, scores, from_model, reasons.items if because else None, counts)


def list_rows(lists: UserLists, pairs: Pairs, catalogue: Catalogue) -> Iterator[pa.Table]:
    """The rows of the `recommendations` table."""
    item_ids = catalogue.item_ids.cast(pa.string())
    user_count, k = lists.items.shape
    for part in slices(user_count, max(1, TABLE_ROWS // k)):
        users, slots = np.nonzero(lists.items[part] >= 0)
        users += part.start
        columns = {
            "user_id": pairs.user_ids.take(users).cast(pa.string()),
            "rank": (slots + 1).astype(np.int32),
            "item_id": item_ids.take(lists.items[users, slots]),
            "score": lists.scores[users, slots],
            "source": pa.array(["fallback", "model"]).take((slots < lists.from_model[users]).astype(np.int8)),
        }
        if lists.because is not None:
            reasons = lists.because[users, slots]
            ends = np.append(0, np.cumsum((reasons >= 0).sum(axis=1))).astype(np.int32)
            columns["because"] = pa.ListArray.from_arrays(ends, item_ids.take(reasons[reasons >= 0]))
        yield pa.table(columns)


def fallback_rows(catalogue: Catalogue, *, k: int) -> Iterator[pa.Table]:
    """The list of someone without events, without a `user_id`."""
    items = catalogue.popular_order[:k]
    yield pa.table(
        {
            "rank": np.arange(1, len(items) + 1, dtype=np.int32),
            "item_id": catalogue.item_ids.take(items).cast(pa.string()),
            "score": catalogue.popularity[items],
            "source": pa.array(["fallback"] * len(items), pa.string()),
        }
    )
