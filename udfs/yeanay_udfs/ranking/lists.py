"""The published lists of a block's users."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.data.pairs import TABLE_ROWS, Pairs
from yeanay_udfs.models.base import ItemModel
from yeanay_udfs.ranking.because import PHRASES, find_reasons
from yeanay_udfs.ranking.picking import Cap
from yeanay_udfs.ranking.ranker import Ranker
from yeanay_udfs.ranking.sides import ItemSide, Plan, UserSide
from yeanay_udfs.runtime.arrays import Array, places_within, row_of_each, slices


@dataclass(frozen=True)
class ListCounts:
    users: int
    rows: int
    fallback_users: int
    short_lists: int
    non_finite_scores: int
    is_listed: Array  # by item

    def __add__(self, other: "ListCounts") -> "ListCounts":
        return ListCounts(**{name: value + getattr(other, name) for name, value in vars(self).items()})


@dataclass(frozen=True)
class UserLists:
    items: Array  # [users, k]; -1 past the end of a short list
    scores: Array
    from_model: Array  # how many leading entries are the model's, and not the fallback's
    because: Array | None  # [users, k, count]: see `find_reasons`
    counts: ListCounts


def make_lists(
    block: UserSide, item_side: ItemSide, explainer: ItemModel[Any] | None = None, *, plan: Plan, because: int = 0
) -> UserLists:
    """Every user's list at the plan's one caution, with up to `because` reasons: the model's, or an explainer's."""
    user_count = block.pairs.user_count
    items = np.empty((user_count, plan.k), np.int32)
    scores = np.empty((user_count, plan.k), np.float32)
    from_model = np.empty(user_count, np.int32)
    ranker = Ranker(item_side, plan)
    for ranked in ranker.rank(np.arange(user_count), block, plan.k):
        items[ranked.rows] = ranked.items[0]
        scores[ranked.rows] = ranked.scores[0]
        from_model[ranked.rows] = ranked.from_model
    reasons = find_reasons(ranker, explainer or item_side.model, block, items, from_model, because) if because else None
    counts = ListCounts(
        users=user_count,
        rows=int(np.count_nonzero(items >= 0)),
        fallback_users=int(np.count_nonzero((from_model == 0) & (items[:, 0] >= 0))),
        short_lists=int(np.count_nonzero(items[:, -1] < 0)),
        non_finite_scores=int(np.count_nonzero(~np.isfinite(scores))),
        is_listed=np.bincount(items[items >= 0], minlength=len(item_side.catalogue)) > 0,
    )
    return UserLists(items, scores, from_model, reasons, counts)


def list_rows(lists: UserLists, pairs: Pairs, catalogue: Catalogue) -> Iterator[pa.Table]:
    """The rows of the `recommendations` table."""
    item_ids = pa.concat_arrays([catalogue.item_ids.cast(pa.string()), pa.array(PHRASES)])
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


def _popular_table(catalogue: Catalogue, categories: pa.Array, ranks: Array, items: Array) -> pa.Table:
    return pa.table(
        {
            "category": categories.cast(pa.string()),
            "rank": ranks.astype(np.int32),
            "item_id": catalogue.item_ids.take(items).cast(pa.string()),
            "score": catalogue.popularity[items],
        }
    )


def popular_rows(catalogue: Catalogue, *, k: int, max_per_category: int, shelf_k: int = 0) -> Iterator[pa.Table]:
    """The rows of `popular_items`: the list of someone without events, and the first `shelf_k` of each category."""
    items = Cap.of(max_per_category, catalogue).fallback(catalogue, spare=0)[:k]
    yield _popular_table(catalogue, pa.nulls(len(items)), np.arange(len(items)) + 1, items)
    if shelf_k and catalogue.category_names is not None:
        heads = catalogue.category_heads(np.arange(len(catalogue.category_names)), shelf_k)
        categories = row_of_each(heads.indptr)
        names = catalogue.category_names.take(categories)
        yield _popular_table(catalogue, names, places_within(categories) + 1, heads.columns)
