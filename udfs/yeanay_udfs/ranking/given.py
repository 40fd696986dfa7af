"""Puts given items in order for their users: search results, a newsletter, or the items of a category."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from yeanay_udfs.data.catalogue import find_ids
from yeanay_udfs.data.pairs import pair_keys
from yeanay_udfs.models.signals import Shortlists
from yeanay_udfs.ranking.ranker import Ranker
from yeanay_udfs.ranking.sides import ItemSide, Plan, UserSide, excluded_items
from yeanay_udfs.runtime.arrays import Array, find_sorted, places_within

# In the order in which they are ranked.
SOURCES = ("model", "fallback", "unknown", "excluded")
MODEL, FALLBACK, UNKNOWN_ITEM, EXCLUDED = range(len(SOURCES))


class Scored(NamedTuple):
    scores: Array
    sources: Array  # places in SOURCES


class Ordered(NamedTuple):
    """Rows of a table, in order."""

    columns: dict[str, pa.Array]


def score_pairs(ranker: Ranker, block: UserSide, users: Array, items: Array) -> Scored:
    """For rows of the block and places in the catalogue, with -1 for a user or an item that is not known.

    Unlike in a list, an item that the user has merely met or liked is scored like any other.
    """
    catalogue = ranker.catalogue
    scores = np.where(items >= 0, catalogue.popularity[items], np.float32(0))
    sources = np.where(items >= 0, FALLBACK, UNKNOWN_ITEM)
    is_known = (users >= 0) & (items >= 0)
    if is_known.any():
        rows, positions = np.unique(users[is_known], return_inverse=True)
        keys, places = np.unique(positions * len(catalogue) + items[is_known], return_inverse=True)
        found = ranker.score(rows.astype(np.int64), block, Shortlists.of_keys(keys, len(rows), len(catalogue)))[places]
        is_scored = ~np.isnan(found)
        scored = np.flatnonzero(is_known)[is_scored]
        scores[scored] = found[is_scored]
        sources[scored] = MODEL
    ruled_out = excluded_items(block.pairs, ranker.plan._replace(excluded_labels=()), catalogue)
    all_keys = users.astype(np.int64) * len(catalogue) + items
    sources[is_known & (find_sorted(pair_keys(ruled_out, len(catalogue)), all_keys) >= 0)] = EXCLUDED
    sources[(items >= 0) & catalogue.blocked[items]] = EXCLUDED
    return Scored(scores, sources)


def in_order(lists: Array, scored: Scored, ties: Array) -> tuple[Array, Array]:
    """The order of the entries, by the number of their list and then best first; and their ranks in that order."""
    order = np.lexsort((ties, -scored.scores, scored.sources, lists))
    return order, places_within(lists[order]).astype(np.int32) + 1


def entry_columns(scored: Scored, order: Array, ranks: Array, item_ids: pa.Array) -> dict[str, pa.Array]:
    return {
        "rank": pa.array(ranks),
        "item_id": item_ids.cast(pa.string()),
        "score": pa.array(scored.scores[order]),
        "source": pa.array(SOURCES).take(scored.sources[order]),
    }


def order_given(rows: pa.Table, block: UserSide, item_side: ItemSide, *, plan: Plan) -> tuple[Ordered, ...]:
    """The rows of `rankings`, from distinct rows of `user_id` and `item_id`."""
    user_ids, item_ids = (rows[name].cast(pa.large_string()).combine_chunks() for name in ("user_id", "item_id"))
    items = find_ids(item_ids, item_side.catalogue.item_ids)
    scored = score_pairs(Ranker(item_side, plan), block, find_ids(user_ids, block.pairs.user_ids), items)
    if plan.not_self:  # Also for someone who has no events.
        scored.sources[pc.equal(user_ids, item_ids).to_numpy(zero_copy_only=False)] = EXCLUDED
    order, ranks = in_order(user_ids.dictionary_encode().indices.to_numpy(), scored, pc.rank(item_ids).to_numpy())
    entries = entry_columns(scored, order, ranks, item_ids.take(order))
    return (Ordered({"user_id": user_ids.take(order).cast(pa.string())} | entries),)


def ordered_rows(parts: tuple[Ordered, ...]) -> list[pa.Table]:
    return [pa.table(part.columns) for part in parts]
