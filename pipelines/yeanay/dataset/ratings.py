"""Tells the events that are ratings, of which a later one replaces an earlier, from others that merely carry one."""

import re

import numpy as np

from yeanay.common.columns import column_name
from yeanay.config.schema import Config, Rule
from yeanay_udfs.runtime.arrays import Array


def _mentions(sql: str | None, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", sql or "", re.IGNORECASE))


def _rating_names(rating: str, derive: dict[str, str]) -> set[str]:
    """The rating's column, and those that are derived from it."""
    names = {rating, column_name(rating)}
    for derived, sql in derive.items():
        if any(_mentions(sql, name) for name in names):
            names.add(derived)
    return names


def _can_share_events(first: Rule, second: Rule) -> bool:
    if not first.event or not second.event:
        return True
    return bool({name.strip().lower() for name in first.event} & {name.strip().lower() for name in second.event})


def rating_rules(config: Config) -> Array:
    """By rule, and last for events that no rule matches: whether its events are ratings.

    They are where its `when` reads the rating. They are also where such a rule has passed over them and they end up
    unknown, which makes them neutral ratings.
    """
    rules = [*config.labels, Rule(label="unknown")]
    rating = config.input.columns.rating
    names = _rating_names(rating, config.input.derive) if rating else set()
    by_rating: list[Rule] = []
    is_rating = np.zeros(len(rules), bool)
    for number, rule in enumerate(rules):
        if any(_mentions(rule.when, name) for name in names):
            by_rating.append(rule)
            is_rating[number] = True
        elif rule.label == "unknown":
            is_rating[number] = any(_can_share_events(rule, earlier) for earlier in by_rating)
    return is_rating
