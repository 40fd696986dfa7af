"""What is new since the last published night, in sentences for the report and the terminal."""

from collections.abc import Iterator

from yeanay.common.estimates import Estimate
from yeanay.report.record import RunRecord


def in_a_thousand(estimate: Estimate, sign: str = "") -> str:
    value, low, high = (1000 * figure for figure in estimate)
    return f"{value:{sign}.1f} ({low:{sign}.1f} to {high:{sign}.1f})"


def news(record: RunRecord, before: RunRecord | None) -> Iterator[str]:
    """`before` is the run whose model was in use."""
    log = record.log
    if log is None:
        return
    events = sum(log.rule_counts)
    if before is None or before.log is None:
        yield f"This is the first night. The log has {events:,} events of {log.users:,} users."
        return
    new_events = record.arrivals.new_events if record.arrivals else 0
    added = log.users - before.log.users
    users = f"{abs(added):,} {'more' if added > 0 else 'fewer'} users" if added else "as many users"
    yield f"Since the last night there are {new_events:,} new events and {users}: now {events:,} and {log.users:,}."
    changes = record.changes
    if changes and changes.turnover is not None:
        yield f"{changes.turnover:.0%} of the listed items are new to their user's list."
    if changes and (outcome := changes.outcome):
        dislikes = f" and {in_a_thousand(outcome.fdr)} dislikes" if log.labels["negative"] else ""
        yield (
            f"The last lists got {in_a_thousand(outcome.precision)} hits{dislikes} in 1,000 slots, from the "
            f"{outcome.users:,} users who have liked something since."
        )
