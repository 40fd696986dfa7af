"""The checks between a run and the published tables. They are pure functions of the figures in runs' records."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence

from yeanay.common.errors import Refused, YeanayError
from yeanay.common.settings import microseconds
from yeanay.common.times import format_time
from yeanay.config.gate import Gate
from yeanay.nightly.usual import SHORTEST_NIGHT, one_per_night, usual_low, usual_volume
from yeanay.report.record import Arrivals, EventMix, LogSummary, RunRecord, Verdict

_FEWEST_EVENTS = 200
_NOTABLE_SHARE = 0.05
_STANDARD_ERRORS = 4  # A fall within so many standard errors is put down to chance.
_FEWEST_HOLDOUT_USERS = 100  # With fewer, a model may have so few hits that its interval is too narrow.
_FEWEST_LIFTS = 3
_LIFT_DEVIATIONS = 3
_LARGEST_RISE = 0.5  # in the share of users with a fallback or a short list
_FEWEST_DISTINCT_ITEMS = 0.1  # as a share of the published run's


def list_defects(lists: dict[str, int]) -> Iterator[str]:
    """Name what is wrong with the lists beyond any override."""
    if lists["non_finite_scores"]:
        yield "the lists hold scores that are not finite"
    if not lists["rows"]:
        yield "every list is empty"


def _volume_problems(gate: Gate, arrivals: Arrivals) -> Iterator[str]:
    start = arrivals.new[0].start
    end = arrivals.new[-1].end
    if start is None or end - start < SHORTEST_NIGHT:
        return
    arrived = arrivals.new_events
    usual = usual_volume(arrivals.usual, start, end, is_empty=not arrived)
    if usual >= _FEWEST_EVENTS and arrived < gate.min_volume * usual:
        yield f"{arrived:,} events arrived since the published run, where {usual:,.0f} or more are usual"


def _has_collapsed(value: float, usual: float, least_share: float, standard_error: float) -> bool:
    """Whether a figure is below a share of its usual value, by more than chance. False if either is NaN."""
    return least_share > 0 and value < least_share * usual and usual - value > _STANDARD_ERRORS * standard_error


def _mix_problems(gate: Gate, mix: EventMix, earlier: Sequence[EventMix]) -> Iterator[str]:
    """Compare one night's events with those of the earlier nights."""

    def share_problem(figure: Callable[[EventMix], float], least_share: float, text: str) -> Iterator[str]:
        usual = usual_low(map(figure, earlier))
        # One user's events are alike, so it is the users who count as the sample.
        standard_error = math.sqrt((usual * (1 - usual) + 1 / mix.users) / mix.users)
        if usual >= _NOTABLE_SHARE and _has_collapsed(figure(mix), usual, least_share, standard_error):
            yield f"{figure(mix):.1%} of the new events {text}, where {usual:.1%} or more is usual"

    yield from share_problem(lambda night: night.positive, gate.min_label_share, "are positive")
    yield from share_problem(lambda night: night.negative, gate.min_label_share, "are negative")
    strangers = [
        *share_problem(lambda night: night.known_users, gate.min_known, "have a known user"),
        *share_problem(lambda night: night.known_items, gate.min_known, "have a known item"),
    ]
    if strangers:
        yield f"{' and '.join(strangers)} (are the user and item columns swapped, or their ids changed?)"
        return  # The other figures mean little for strangers.
    yield from share_problem(lambda night: night.popular_items, gate.min_known, "have a popular item")

    standard_error = 1 / math.sqrt(mix.events)
    taste = usual_low(night.taste for night in earlier)
    if taste > 0 and _has_collapsed(mix.taste, taste, gate.min_taste, standard_error):
        yield (
            f"the new events' items do not match their users' tastes: the correlation is {mix.taste:.2f}, where "
            f"{taste:.2f} or more is usual (are the items mixed up?)"
        )
    agreement = usual_low(night.agreement for night in earlier)
    is_reversed = agreement > 0 and mix.agreement < -max(agreement / 2, _STANDARD_ERRORS * standard_error)
    if gate.min_label_share and is_reversed:
        yield (
            f"the new labels contradict the earlier ones: the correlation is {mix.agreement:.2f}, where "
            f"{agreement:.2f} or more is usual (are they flipped?)"
        )


def arrival_problems(gate: Gate, arrivals: Arrivals, as_of: int) -> Iterator[str]:
    """Compare the events that are new since the published run with the recent nights'."""
    if gate.max_silence and as_of - arrivals.fresh_at > microseconds(gate.max_silence):
        yield f"the log is stale: it has had no new event since the run as of {format_time(arrivals.fresh_at)}"
    elif arrivals.new:
        yield from _volume_problems(gate, arrivals)
    earlier = [night.mix for night in arrivals.usual if night.mix]
    for night in arrivals.new:
        when = "" if night is arrivals.new[-1] else f"on the refused night of {format_time(night.end)}, "
        if night.mix:
            yield from (when + problem for problem in _mix_problems(gate, night.mix, earlier))


def _log_problems(gate: Gate, log: LogSummary, before: LogSummary) -> Iterator[str]:
    """Compare the whole log with the published run's, which shows a mistaken config or reload."""
    pairs = sum(log.labels.values())
    pairs_before = sum(before.labels.values())
    if pairs < gate.min_pairs * pairs_before:
        yield f"the log has {pairs:,} pairs, against {pairs_before:,} before"
    if pairs < _FEWEST_EVENTS:
        return
    for label in ("positive", "negative"):
        share = log.labels[label] / pairs
        share_before = before.labels[label] / pairs_before
        if share_before >= _NOTABLE_SHARE and share < gate.min_label_share * share_before:
            yield f"{share:.1%} of the pairs are {label}, against {share_before:.1%} before"


def _lift(record: RunRecord) -> tuple[float, float] | None:
    """Bound the winner's nDCG over popularity's from below and above. Holdouts differ, so only this ratio compares."""
    comparison = record.comparison
    if comparison is None or not comparison.counts:
        return None
    split = next(iter(comparison.counts))
    if comparison.counts[split]["users"] < _FEWEST_HOLDOUT_USERS:
        return None
    metric = f"ndcg_at_{comparison.k}"
    winner = comparison.results[comparison.winner.name].metrics[split].get(metric)
    popularity = comparison.results["popularity"].metrics[split].get(metric)
    if not winner or not popularity or not popularity.low:
        return None
    return winner.value / popularity.high, winner.high / popularity.value


def _least_lift(gate: Gate, lifts: Sequence[float]) -> float:
    """Return the lowest lift that passes, given those of the recent nights, oldest first."""
    if len(lifts) < _FEWEST_LIFTS:  # They may all have been lucky, so only losing to popularity counts.
        return gate.min_lift * min(1, *lifts)
    noise = statistics.stdev(map(math.log, lifts))
    lowest_by_chance = statistics.median(lifts) * math.exp(-_LIFT_DEVIATIONS * noise)
    return min(gate.min_lift * usual_low(lifts), lowest_by_chance)


def _lift_problems(gate: Gate, tonight: RunRecord, earlier: Sequence[RunRecord]) -> Iterator[str]:
    # Each side gets the benefit of its interval, so that a noisy holdout does not stop a night.
    lifts = [bounds[0] for record in one_per_night(earlier) if (bounds := _lift(record)) and bounds[0] > 0]
    bounds = _lift(tonight)
    if lifts and bounds and bounds[1] < _least_lift(gate, lifts):
        yield f"the lift over popularity is at most {bounds[1]:.2f}, where {statistics.median(lifts):.2f} is usual"


def _list_problems(tonight: RunRecord, published: RunRecord) -> Iterator[str]:
    lists = tonight.lists
    before = published.lists
    if not (lists and before and tonight.comparison and published.comparison):
        return
    for name, text in (("fallback_users", "get the fallback list"), ("short_lists", "get a short list")):
        share = lists[name] / lists["users"]
        share_before = before[name] / before["users"]
        if share > share_before + _LARGEST_RISE:
            yield f"{share:.0%} of the users {text}, against {share_before:.0%} before"
    is_same_model = published.comparison.winner.model == tonight.comparison.winner.model
    if is_same_model and lists["distinct_items"] < _FEWEST_DISTINCT_ITEMS * before["distinct_items"]:
        yield f"the lists hold {lists['distinct_items']:,} different items, against {before['distinct_items']:,} before"


def _problems(gate: Gate, tonight: RunRecord, earlier: Sequence[RunRecord]) -> Iterator[str]:
    log = tonight.log
    assert log and tonight.arrivals
    if gate.max_age and log.span and tonight.as_of - log.span[1] > microseconds(gate.max_age):
        yield f"the log is stale: its last event, at {format_time(log.span[1])}, is older than gate.max_age"
    if not earlier:
        return
    published = earlier[-1]
    assert published.log
    yield from arrival_problems(gate, tonight.arrivals, tonight.as_of)
    yield from _log_problems(gate, log, published.log)
    yield from _lift_problems(gate, tonight, earlier)
    yield from _list_problems(tonight, published)


def judge(gate: Gate, tonight: RunRecord, earlier: Sequence[RunRecord], force: bool = False) -> Verdict:
    """Judge what the run has found so far against the earlier published runs, which come oldest first."""
    if tonight.lists and (defects := list(list_defects(tonight.lists))):
        return Verdict(outcome="broken", problems=defects)
    problems = list(_problems(gate, tonight, earlier))
    if not problems:
        return Verdict(outcome="passed")
    return Verdict(outcome="overridden" if force else "refused", problems=problems)


def refusal(verdict: Verdict) -> YeanayError:
    """Word a verdict that does not allow publishing."""
    reason = f"Nothing was published, because {'; '.join(verdict.problems)}"
    if verdict.outcome == "refused":
        return Refused(reason)
    return YeanayError(f"{reason}: check the model's settings, and what `recommend` excludes.")
