"""Synthetic logs with planted tastes, for the demo, the tests and the benchmarks."""

import numpy as np
import pandas as pd

from yeanay_udfs.runtime.arrays import Array

_START, _SECONDS = 1_735_689_600, 180 * 86_400  # Half a year from 2025-01-01.
_GOODS = "kettle lamp tent novel jacket puzzle drill sofa camera blender scarf racket tea candle backpack guitar seeds"
_STYLES = "small large red blue green classic compact deluxe folding vintage sturdy light"


def _aisle_count(items: int) -> int:
    return max(2, round(items**0.5 / 2))


def _draw(random: np.random.Generator, weights: Array, size: int) -> Array:
    drawn: Array = np.searchsorted(np.cumsum(weights) / weights.sum(), random.random(size))
    return np.minimum(drawn, len(weights) - 1)


def shop_log(events: int, users: int, items: int, seed: int = 0) -> pd.DataFrame:
    """Columns `user`, `item`, `event` (view, purchase, refund) and `time` (epoch seconds), in order of time.

    Items lie in aisles, and each user keeps to a few. Some items are made badly and some suit only one of two kinds
    of user; both are refunded more, which only negative feedback can reveal.
    """
    random = np.random.default_rng(seed)
    aisles = _aisle_count(items)
    user = _draw(random, random.lognormal(0, 0.9, users), events)
    favourites = random.integers(aisles, size=(users, 3))
    aisle = favourites[user, _draw(random, np.array([0.55, 0.3, 0.15]), events)]
    aisle = np.where(random.random(events) < 0.15, random.integers(aisles, size=events), aisle)
    shelf = _draw(random, 1 / (np.arange(max(1, items // aisles)) + 8.0) ** 0.9, events)
    item = shelf * aisles + aisle
    is_shoddy, suits = random.random(items + aisles) < 0.1, random.choice([-1, 0, 0, 0, 1], items + aisles)
    is_misfit = suits[item] * random.choice([-1, 1], users)[user] < 0
    is_refund = random.random(events) < np.where(is_shoddy[item] | is_misfit, 0.5, 0.02)
    kind = np.where(random.random(events) < 0.12, 0, np.where(is_refund, 2, 1))
    event = pd.Categorical.from_codes(kind, ["view", "purchase", "refund"])
    time = np.sort(random.integers(_START, _START + _SECONDS, events))
    return pd.DataFrame({"user": user, "item": item, "event": event, "time": time})


def shop_catalogue(items: int, new_items: int = 0, seed: int = 0) -> pd.DataFrame:
    """Columns `item`, `title`, `category` and `brand` for a `shop_log` of so many items, and for some without events.

    A category is an aisle, and each has its own brands.
    """
    random = np.random.default_rng(seed)
    aisles = _aisle_count(items)
    item = np.arange(max(1, items // aisles) * aisles + new_items)
    goods = _GOODS.split()
    names = [goods[number % len(goods)] + str(number // len(goods) or "") for number in range(aisles)]
    category = pd.Series(names).take(item % aisles).reset_index(drop=True)
    title = pd.Series(random.choice(_STYLES.split(), len(item))).str.capitalize() + " " + category
    brand = "brand " + pd.Series(item % aisles * 4 + random.integers(4, size=len(item))).astype(str)
    return pd.DataFrame({"item": item, "title": title, "category": category, "brand": brand})


def feed_log(events: int, users: int, stories: int, days: int = 14, seed: int = 0) -> pd.DataFrame:
    """Columns `reader`, `story`, `seconds` (spent on it), `hidden` (0 or 1) and `time`, in order of time.

    Stories come out at an even pace, and most of their reads are on their first day. Each has one of eight topics, and
    a reader stays for two topics and skips most of the rest.
    """
    random = np.random.default_rng(seed)
    time = np.sort(random.uniform(0, days, events))
    story = ((time - random.exponential(0.7, events)).clip(0) * stories / days).astype(int)
    reader = _draw(random, random.lognormal(0, 0.7, users), events)
    topics = random.integers(8, size=(users, 2))
    is_sought = random.random(events) < 0.5
    story = np.where(is_sought, story // 8 * 8 + topics[reader, random.integers(2, size=events)], story)
    is_interested = (topics[reader] == story[:, None] % 8).any(axis=1)
    seconds = random.exponential(np.where(is_interested, 60, 6)).astype(int)
    hidden = (~is_interested & (random.random(events) < 0.03)).astype(int)
    times = pd.to_datetime(_START + (time * 86_400).astype(int), unit="s")
    return pd.DataFrame({"reader": reader, "story": story, "seconds": seconds, "hidden": hidden, "time": times})
