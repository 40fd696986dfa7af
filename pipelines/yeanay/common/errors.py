"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable


class YeanayError(Exception):
    """A mistake in the config, the input or the set-up, said in one sentence."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown name."""
    names = list(known)
    by_lower = {candidate.lower(): candidate for candidate in names}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f"did you mean '{by_lower[nearest[0]]}'?" if nearest else f"the choices are {', '.join(names)}."


def first_line(error: BaseException) -> str:
    """What a library's error says, without its stack trace or query plan."""
    lines = str(getattr(error, "java_exception", error)).strip().splitlines() or [type(error).__name__]
    return lines[0].split(" SQLSTATE")[0].rstrip(".;: ")[:400]


class Refused(YeanayError):
    """The gate's verdict, which the user may overrule."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}; if that is a real change, run again with --force.")
