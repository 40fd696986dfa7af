"""Why each item is in a list: some of the user's likes, or a phrase where no like is the reason."""

from typing import Any

import numpy as np

from yeanay_udfs.data.pairs import pair_keys
from yeanay_udfs.models.base import ItemModel
from yeanay_udfs.models.reasons import Reasons
from yeanay_udfs.models.signals import Shortlists
from yeanay_udfs.ranking.ranker import Ranker
from yeanay_udfs.ranking.sides import UserSide
from yeanay_udfs.runtime.arrays import POSITIVE, Array, find_sorted

# They are numbered on from the catalogue's last item.
PHRASES = ("trending", "bought before")


def find_reasons(
    ranker: Ranker, explainer: ItemModel[Any], block: UserSide, lists: Array, from_model: Array, count: int
) -> Array:
    """[users, rank, count], with -1 for none."""
    pairs = block.pairs
    catalogue = ranker.catalogue
    trending, bought_before = range(len(catalogue), len(catalogue) + len(PHRASES))
    rows = np.arange(len(lists))
    keys = rows[:, None] * len(catalogue) + lists
    is_from_model = np.arange(lists.shape[1]) < from_model[:, None]
    liked_keys = pair_keys(pairs.select(pairs.label == POSITIVE), len(catalogue))
    is_repeat = is_from_model & (find_sorted(liked_keys, keys) >= 0)

    is_personal = is_from_model & ~is_repeat
    asked = np.sort(keys[is_personal])
    is_trend = ranker.owed_to_trends(rows, block, Shortlists.of_keys(asked, len(rows), len(catalogue)))
    is_personal &= find_sorted(asked[is_trend], keys) < 0

    reasons = Reasons.none((*lists.shape, count))
    known_count = catalogue.seen_count + explainer.new_item_count()
    explained = np.where(is_personal & (lists < known_count), lists, -1)
    explainer.explain(pairs.only(pairs.items < known_count), explained, reasons)
    first = reasons.items[:, :, 0]
    first[first < 0] = trending
    first[is_repeat] = bought_before
    return reasons.items
