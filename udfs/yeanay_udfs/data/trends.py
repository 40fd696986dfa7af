"""How much each item has been liked lately. Ages and half-lives are in horizons."""

from dataclasses import dataclass

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.timelines import has_evidence
from yeanay_udfs.data.times import Clock, Span, halved
from yeanay_udfs.runtime.arrays import Array, row_of_each

HALF_LIVES = (0.02, 0.1, 0.5, 2.0, 8.0)
_MET_HALF_LIFE = 0.5


@dataclass(frozen=True)
class Trends:
    """By item. They add up over blocks."""

    likes: Array  # [half-lives, items]
    met: Array
    first_age: Array  # of its first pair, or 0
    last_age: Array  # of its last pair, or infinity

    def __add__(self, other: "Trends") -> "Trends":
        first_age = np.maximum(self.first_age, other.first_age)
        last_age = np.minimum(self.last_age, other.last_age)
        return Trends(self.likes + other.likes, self.met + other.met, first_age, last_age)


def count_trends(
    pairs: Pairs, *, clock: Clock, span: Span, half_lives: tuple[float, ...], negatives: bool, item_count: int
) -> Trends:
    """Without `negatives`, only likes date an item. Times before the log's `span` are placeholders, and date none."""
    visits = pairs.visits()
    liked_items = pairs.items[row_of_each(visits.indptr)]
    like_ages = clock.ages(visits.time)
    likes = [np.bincount(liked_items, halved(like_ages / half_life), item_count) for half_life in half_lives]

    is_counted = has_evidence(pairs, "met" if negatives else "likes") & (pairs.time >= span.first)
    items = pairs.items[is_counted]
    ages = clock.ages(pairs.time[is_counted])
    first_age = np.zeros(item_count, np.float32)
    last_age = np.full(item_count, np.inf, np.float32)
    np.maximum.at(first_age, items, ages)
    np.minimum.at(last_age, items, ages)
    return Trends(np.array(likes), np.bincount(items, halved(ages / _MET_HALF_LIFE), item_count), first_age, last_age)
