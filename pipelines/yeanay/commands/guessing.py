"""Guesses what a log's columns and events mean, from their names and values. Nothing here needs Spark."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_NAMES = {
    "user": "user|uid|customer|visitor|member|household|account|client|buyer|shopper|viewer|reader|listener|reviewer",
    "item": "item|iid|product|sku|stock|asin|movie|film|video|article|story|track|song|book|content|post|listing",
    "event": "event|action|type|interaction|behaviou?r|activity",
    "rating": "rating|stars?|score",
    "time": "time|timestamp|datetime|date|ts|at|when",
    "session": "session|basket|cart|order|invoice|transaction|visit",
}
_LOOSE_NAMES = {"event": r"^({}) (type|name|kind)$", "rating": r"\b({})$", "time": r"\b({})\b"}
_MARKS_AN_ID = "id|code|no|number|key"
_WORDS = {
    # Negatives come first, since "dislike" and "remove from cart" hold positive words.
    "negative": r"refund|return|cancel|dis ?like|un ?(like|follow|subscribe|fav)|hate|down(vote)?\b|hide|hidden|block|"
    r"report|remove|not\b",
    "weak negative": "skip|dismiss|bounce",
    "positive": "purchase|buy|bought|order|transaction|checkout|like|love|fav|follow|subscribe|share|forward|"
    "up$|upvote|save|finish|complete|long view",
    "weak positive": "add ?to ?cart|cart|basket|wish|click|play|watch|read|listen",
    "unknown": "view|impression|page|seen|search",
}
MOST_EVENT_TYPES = 50


class Profile(NamedTuple):
    """What a column holds. Shares are of its filled rows."""

    missing: float  # the share of all rows
    distinct: int  # roughly
    numbers: float
    times: float
    lowest: float | None
    highest: float | None

    @property
    def is_flag(self) -> bool:
        return self.numbers == 1 and self.distinct == 2 and (self.lowest, self.highest) == (0, 1)


def _spaced(name: str) -> str:
    """In lower case, with CustomerID as "customer id"."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).lower().strip()


def _fits(role: str, profile: Profile) -> bool:
    if role == "time":
        return profile.times > 0.9
    if role == "event":
        return 1 < profile.distinct <= MOST_EVENT_TYPES
    return profile.numbers > 0.9 if role == "rating" else profile.distinct > 0 and not profile.is_flag


def _merit(role: str, name: str) -> int:
    """0 where the name does not suggest the role."""
    spaced = _spaced(name)
    if re.fullmatch(rf"({_NAMES[role]})s? ?({_MARKS_AN_ID})", spaced):
        return 3 if role in ("user", "item", "session") else 0
    if re.fullmatch(_NAMES[role], spaced):
        return 2
    pattern = _LOOSE_NAMES.get(role, r"\b({}) id$").format(_NAMES[role])
    return int(bool(re.search(pattern, spaced)))


def guess_columns(profiles: Mapping[str, Profile]) -> dict[str, list[str]]:
    """For each role, the columns that suit it best. Several are a tie, which only the user can settle."""
    found: dict[str, list[str]] = {}
    for role in _NAMES:
        taken = {names[0] for names in found.values() if len(names) == 1}
        free = {name: profile for name, profile in profiles.items() if name not in taken and _fits(role, profile)}
        merits = {name: _merit(role, name) for name in free}
        best = max(merits.values(), default=0)
        found[role] = [name for name, merit in merits.items() if merit == best and (best or role == "time")]
    return found


def guess_label(name: str) -> str | None:
    """Such as "weak positive", for an event type or a flag column."""
    spaced = _spaced(name)
    return next((label for label, words in _WORDS.items() if re.search(rf"\b({words})", spaced)), None)


def rating_thresholds(values: Sequence[float]) -> tuple[float, float]:
    """The lowest rating that is a like, and the highest that is a dislike: 4 and 2 of five stars."""
    lowest, highest = min(values), max(values)
    shares = {value: (value - lowest) / ((highest - lowest) or 1) for value in values}
    return min((own for own in values if shares[own] >= 0.7), default=highest), max(
        own for own in values if shares[own] <= 0.4
    )
