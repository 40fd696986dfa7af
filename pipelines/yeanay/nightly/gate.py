"""The checks between a finished model and the published tables. Each compares tonight with the published run."""

from collections.abc import Iterator
from datetime import timedelta

from yeanay.common.settings import microseconds
from yeanay.common.times import format_time
from yeanay.config.gate import Gate
from yeanay.config.schema import Config
from yeanay.report.record import LogSummary, RunRecord

_FEWEST_EVENTS = 200
_SHORTEST_NIGHT = microseconds(timedelta(hours=20))
_NOTABLE_SHARE = 0.05


def list_problems(record: RunRecord) -> Iterator[str]:
    """What no override accepts."""
    if record.lists and record.lists["non_finite_scores"]:
        yield "the lists hold scores that are not finite"
    if record.lists and not record.lists["rows"]:
        yield "every list is empty"


def _collapsed_labels(now: dict[str, int], before: dict[str, int], limit: float, of: str) -> Iterator[str]:
    total, total_before = sum(now.values()), sum(before.values())
    for label in ("positive", "negative") if total >= _FEWEST_EVENTS else ():
        share, share_before = now[label] / total, before[label] / total_before
        if share_before >= _NOTABLE_SHARE and share < limit * share_before:
            yield f"{share:.1%} of the {of} are {label}, against {share_before:.1%} before"


def _volume_problems(log: LogSummary, before: LogSummary, elapsed: int, gate: Gate) -> Iterator[str]:
    pairs, pairs_before = sum(log.labels.values()), sum(before.labels.values())
    if pairs < gate.min_pairs * pairs_before:
        yield f"the log has {pairs:,} pairs, against {pairs_before:,} before"
    if log.span and before.span and before.span[0] < before.span[1]:
        elapsed = max(elapsed, log.span[1] - before.span[1])
        expected, arrived = (
            sum(before.events.values()) * elapsed / (before.span[1] - before.span[0]),
            sum(log.new_events.values()),
        )
        if elapsed >= _SHORTEST_NIGHT and expected >= _FEWEST_EVENTS and arrived < gate.min_volume * expected:
            yield f"{arrived:,} events arrived since the published run, where about {expected:,.0f} are usual"


def log_problems(config: Config, record: RunRecord, published: RunRecord | None) -> Iterator[str]:
    gate, log = config.gate, record.log
    assert log is not None
    if gate.max_age and log.span and record.as_of - log.span[1] > microseconds(gate.max_age):
        yield f"the log is stale: its last event, at {format_time(log.span[1])}, is older than gate.max_age"
    if published is None or published.log is None:
        return
    if gate.max_silence and record.as_of - log.fresh_at > microseconds(gate.max_silence):
        yield f"the log is stale: it has had no new event since the run as of {format_time(log.fresh_at)}"
    else:
        yield from _volume_problems(log, published.log, record.as_of - published.as_of, gate)
    yield from _collapsed_labels(log.labels, published.log.labels, gate.min_label_share, "pairs")
    yield from _collapsed_labels(log.new_events, published.log.events, gate.min_label_share, "new events")


def _lift(record: RunRecord, optimistic: bool) -> float | None:
    """The winner's nDCG over popularity's. The published model has seen tonight's holdout, so only ratios compare."""
    comparison = record.comparison
    if comparison is None or not comparison.counts:
        return None
    split, metric = next(iter(comparison.counts)), f"ndcg_at_{comparison.k}"
    winner, baseline = (
        comparison.results[name].metrics[split].get(metric) for name in (comparison.winner.name, "popularity")
    )
    if not winner or not baseline or not baseline.low:
        return None
    return winner.high / baseline.value if optimistic else winner.value / baseline.high


def model_problems(config: Config, record: RunRecord, published: RunRecord | None) -> Iterator[str]:
    if published is None or not record.lists or not published.lists or not record.comparison:
        return
    # Each side gets the benefit of its interval, so that a noisy holdout does not stop a night.
    lift, lift_before = _lift(record, optimistic=True), _lift(published, optimistic=False)
    if lift is not None and lift_before and lift < config.gate.min_lift * lift_before:
        yield f"the lift over popularity is at most {lift:.2f}, against at least {lift_before:.2f} before"
    lists, before = record.lists, published.lists
    for name, text in (("fallback_users", "get the popularity list"), ("short_lists", "get a short list")):
        share, share_before = lists[name] / lists["users"], before[name] / before["users"]
        if share > share_before + 0.5:
            yield f"{share:.0%} of the users {text}, against {share_before:.0%} before"
    is_same_model = published.comparison and published.comparison.winner.model == record.comparison.winner.model
    if is_same_model and 10 * lists["distinct_items"] < before["distinct_items"]:
        yield f"the lists hold {lists['distinct_items']:,} different items, against {before['distinct_items']:,} before"
