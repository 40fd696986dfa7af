"""From each user's best items to their list: reorder them, cap each category, and fill up from the fallback list."""

from typing import NamedTuple

import numpy as np

from yeanay_udfs.data.catalogue import Catalogue
from yeanay_udfs.native.jit import inline, kernel
from yeanay_udfs.native.keys import Best
from yeanay_udfs.native.top_k import select_best
from yeanay_udfs.native.vectors import mark
from yeanay_udfs.runtime.arrays import LOWEST, Array, Csr


class Ranked(NamedTuple):
    rows: Array  # users of the block
    items: Array  # [cautions, users, k]; -1 past the end of a short list
    scores: Array  # [cautions, users, k]
    from_model: Array  # [users]: how many leading entries are the model's, and not the fallback's


class Cap(NamedTuple):
    """The most items of one category that a list may hold. 0 is no limit."""

    most: int
    categories: Array
    counts: Array  # by category, in the current list; the last is for items without one

    @classmethod
    def of(cls, most: int, catalogue: Catalogue) -> "Cap":
        if not most or catalogue.categories is None or catalogue.category_names is None:
            return cls(0, np.zeros(0, np.int32), np.zeros(0, np.int64))
        return cls(most, catalogue.categories.copy(), np.zeros(len(catalogue.category_names) + 1, np.int64))

    def fallback(self, catalogue: Catalogue, spare: int) -> Array:
        """The fallback list with only the first of each category that a list may hold, and `spare` more."""
        if not self.most:
            return catalogue.popular_order
        is_kept = self.categories[catalogue.popular_order] < 0
        is_kept[catalogue.category_heads(np.arange(len(self.counts) - 1), self.most + spare).values] = True
        items: Array = catalogue.popular_order[is_kept]
        return items


@inline
def _admit(cap: Cap, item: int) -> bool:
    """Count the item into the current list, unless its category is full."""
    if not cap.most or cap.categories[item] < 0:
        return True
    cap.counts[cap.categories[item]] += 1
    return bool(cap.counts[cap.categories[item]] <= cap.most)


@inline
def _forget(cap: Cap, items: Array) -> None:
    """Reset the counts. Only a category that is in the list has any."""
    for item in items:
        if cap.most and item >= 0:
            cap.counts[cap.categories[item]] = 0


@kernel
def _pick_best(best: Best, keys: Array, items: Array, scores: Array) -> None:
    for position in range(len(items)):
        size = select_best(keys[position, : best.sizes[position]], LOWEST, items[position], scores[position])
        for slot in range(size):
            items[position, slot] = best.items[position, items[position, slot]]


@kernel
def _pick_capped(best: Best, keys: Array, order: Array, cap: Cap, items: Array, scores: Array) -> None:
    for position in range(len(items)):
        size = 0
        for place in order[position]:
            if place < best.sizes[position] and size < items.shape[1] and _admit(cap, best.items[position, place]):
                items[position, size] = best.items[position, place]
                scores[position, size] = keys[position, place]
                size += 1
        _forget(cap, items[position])


def pick(best: Best, keys: Array, cap: Cap, items: Array, scores: Array) -> None:
    """Write each user's items with the highest keys that the cap admits, and those keys."""
    if cap.most:
        _pick_capped(best, keys, np.argsort(-keys, kind="stable"), cap, items, scores)
    else:
        _pick_best(best, keys, items, scores)


@kernel
def fill_up(ranked: Ranked, excluded: Csr, cap: Cap, order: Array, popularity: Array) -> None:
    """Complete short lists with the most popular items that they may hold."""
    rows, all_items, all_scores, sizes = ranked
    stamps = np.full(len(popularity), -1, np.int64)
    k = all_items.shape[2]
    for caution in range(len(all_items)):
        items = all_items[caution]
        scores = all_scores[caution]
        for position, user in enumerate(rows):
            size = sizes[position]
            if size == k:
                continue
            stamp = caution * len(rows) + position
            mark(stamps, excluded.columns, excluded.indptr[user], excluded.indptr[user + 1], stamp)
            for item in items[position, :size]:
                stamps[item] = stamp
                _admit(cap, item)
            for item in order:
                if stamps[item] != stamp and _admit(cap, item):
                    items[position, size] = item
                    scores[position, size] = popularity[item]
                    size += 1
                if size == k:
                    break
            _forget(cap, items[position])
