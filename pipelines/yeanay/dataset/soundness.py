"""Refuses a log that nothing sound could be learned from, as soon as it is in blocks."""

import numpy as np

from yeanay.common.errors import YeanayError
from yeanay.common.times import format_time
from yeanay.config.schema import Config
from yeanay_udfs.data.events import EventSummary

_MOST_USER_EVENTS = 10_000_000


def _require_sound_ids(summaries: list[EventSummary]) -> None:
    forms = np.sum([summary.id_forms for summary in summaries], axis=0)
    for role, (whole, rounded) in zip(("user", "item"), forms, strict=True):
        if whole and rounded:
            raise YeanayError(
                f"Some {role} ids are whole numbers and others look like 1.2E+11, which a spreadsheet rounded: "
                "export them as text, or set input.float_ids to keep."
            )


def _why_no_events(summaries: list[EventSummary], config: Config, as_of: int) -> str:
    if held_back := sum(summary.held_back for summary in summaries):
        return f"all {held_back:,} are after the as-of time, {format_time(as_of)}: give a later --as-of"
    if config.window:
        return f"none is within the window before {format_time(as_of)}: lengthen 'window', or give an earlier --as-of"
    return "none passes the config: `yeanay check` shows why"


def require_sound_events(summaries: list[EventSummary], config: Config, as_of: int) -> None:
    if not any(summary.rule_counts.any() for summary in summaries):
        raise YeanayError(f"No stored event can be used, since {_why_no_events(summaries, config, as_of)}.")
    if (most := max(summary.most_events for summary in summaries)) > _MOST_USER_EVENTS:
        raise YeanayError(
            f"One user has {most:,} events, past the limit of {_MOST_USER_EVENTS:,}: filter them with input.where."
        )
    if config.input.float_ids != "keep":
        _require_sound_ids(summaries)
