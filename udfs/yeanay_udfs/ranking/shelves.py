"""Each user's best categories, and their best items in each."""

import numpy as np
import pyarrow as pa

from yeanay_udfs.ranking.given import Ordered, entry_columns, in_order, score_pairs
from yeanay_udfs.ranking.picking import Ranked
from yeanay_udfs.ranking.ranker import Ranker
from yeanay_udfs.ranking.sides import ItemSide, Plan, UserSide, excluded_items
from yeanay_udfs.runtime.arrays import Array, Csr, find_sorted, places_within, row_of_each

_LEAST_DEPTH = 300  # of the list in which a user's categories are looked for
_POPULAR_TIMES = 5  # A shelf's candidates are its items in that list, and so many times k of its most popular.


def _best_categories(listed: Array, by_popularity: Array, count: int) -> tuple[Array, Array]:
    """Each line's first `count` different categories, made up from the popular ones: their lines, and they."""
    candidates = np.hstack([listed, np.tile(by_popularity[: 2 * count], (len(listed), 1))])
    lines, slots = np.nonzero(candidates >= 0)
    categories = candidates[lines, slots]
    _, firsts = np.unique(lines * (int(categories.max(initial=0)) + 1) + categories, return_index=True)
    firsts.sort()
    firsts = firsts[places_within(lines[firsts]) < count]
    return lines[firsts], categories[firsts]


def _shelves(ranker: Ranker, block: UserSide, excluded: Csr, ranked: Ranked, k: int, count: int) -> Ordered:
    catalogue = ranker.catalogue
    assert catalogue.categories is not None and catalogue.category_names is not None
    category_count = len(catalogue.category_names)
    listed = ranked.items[0]
    listed_categories = np.where(listed >= 0, catalogue.categories[listed], -1)
    heads = catalogue.category_heads(np.arange(category_count), 1)
    by_popularity = row_of_each(heads.indptr)[np.argsort(heads.values)]
    lines, categories = _best_categories(listed_categories, by_popularity, count)

    def shelf_of(users: Array, own_categories: Array) -> Array:
        """A number for each user and category. The category -1 has its own."""
        numbers: Array = users.astype(np.int64) * (category_count + 1) + own_categories + 1
        return numbers

    owners = ranked.rows[lines]
    shelves = shelf_of(owners, categories)
    is_shelved = np.isin(shelf_of(ranked.rows[:, None], listed_categories), shelves)
    listed_keys = (ranked.rows[:, None] * len(catalogue) + listed)[is_shelved]
    closed = excluded.of_rows(ranked.rows)
    closed_users = ranked.rows[row_of_each(closed.indptr)]
    closed_shelves = np.sort(shelf_of(closed_users, catalogue.categories[closed.columns]))
    spare = np.searchsorted(closed_shelves, shelves, "right") - np.searchsorted(closed_shelves, shelves)
    popular = catalogue.category_heads(categories, _POPULAR_TIMES * k + spare)
    keys = np.union1d(listed_keys, owners[row_of_each(popular.indptr)] * len(catalogue) + popular.columns)
    is_open = find_sorted(closed_users * len(catalogue) + closed.columns, keys) < 0
    users, items = np.divmod(keys[is_open], len(catalogue))

    scored = score_pairs(ranker, block, users, items)
    order, ranks = in_order(shelf_of(users, catalogue.categories[items]), scored, items)
    order, ranks = order[ranks <= k], ranks[ranks <= k]
    shelf = {
        "user_id": block.pairs.user_ids.take(users[order]).cast(pa.string()),
        "category": catalogue.category_names.take(catalogue.categories[items[order]]).cast(pa.string()),
    }
    return Ordered(shelf | entry_columns(scored, order, ranks, catalogue.item_ids.take(items[order])))


def make_shelves(block: UserSide, item_side: ItemSide, *, plan: Plan, k: int, count: int) -> tuple[Ordered, ...]:
    """The rows of `category_recommendations`. A category is as good as its best item."""
    ranker = Ranker(item_side, plan)
    excluded = excluded_items(block.pairs, plan, item_side.catalogue)
    depth = max(_LEAST_DEPTH, 2 * k * count)
    lists = ranker.rank(np.arange(block.pairs.user_count), block, depth, is_capped=False)
    return tuple(_shelves(ranker, block, excluded, ranked, k, count) for ranked in lists)
