"""The gate's judgement, which needs no Spark."""

import numpy as np
import pytest

from yeanay.config.gate import Gate
from yeanay.evaluation.comparison import Comparison, Result
from yeanay.nightly.event_mix import Events, measure_mix
from yeanay.nightly.gate import judge
from yeanay.nightly.usual import DAY
from yeanay.report.record import Arrivals, LogSummary, Night, RunRecord

PAIRS = {"positive": 8000, "negative": 1000, "unknown": 1000}
LISTS = {
    "users": 100,
    "rows": 1000,
    "fallback_users": 5,
    "short_lists": 0,
    "non_finite_scores": 0,
    "distinct_items": 300,
}


def record(day, ndcg=0.3, lists=None, labels=PAIRS, arrivals=None, holdout_users=500):
    """A run at the start of this day, in which popularity's nDCG is 0.1."""
    results = {
        name: Result(
            option=(name, 0),
            metrics={"validation": {"ndcg_at_10": (value, value - 0.005, value + 0.005)}},
            differences={},
            by_activity={},
        )
        for name, value in (("popularity", 0.1), ("bpr", ndcg))
    }
    comparison = Comparison(
        k=10,
        split="validation",
        winner=("bpr", 0),
        reason="",
        results=results,
        curves={},
        counts={"validation": {"users": holdout_users}},
    )
    log = LogSummary(
        users=100, items=500, labels=labels, events=labels, rule_counts=[], unmatched={}, held_back=0, span=None
    )
    return RunRecord(
        run_id="run",
        as_of=day * DAY,
        log=log,
        arrivals=arrivals or Arrivals(fresh_at=day * DAY),
        comparison=comparison,
        lists=LISTS | (lists or {}),
    )


def nights(volumes, mixes=None):
    """One for each day that has events, from day 0 on."""
    return [
        Night(start=day * DAY, end=(day + 1) * DAY, events=events, mix=mixes and mixes[day])
        for day, events in enumerate(volumes)
        if events or day == len(volumes) - 1
    ]


def arrival_problems(all_nights, new=1, **settings):
    day = all_nights[-1].end // DAY
    arrivals = Arrivals(usual=all_nights[:-new], new=all_nights[-new:], fresh_at=day * DAY)
    return judge(Gate(**settings), record(day, arrivals=arrivals), [record(day - new)]).problems


def lift_problems(*ndcgs):
    runs = [record(day, ndcg) for day, ndcg in enumerate(ndcgs)]
    return judge(Gate(), runs[-1], runs[:-1]).problems


@pytest.mark.parametrize(
    ("tonight", "reason"),
    [
        (record(11, lists={"non_finite_scores": 1}), "not finite"),
        (record(11, lists={"rows": 0}), "every list is empty"),
        (record(13, arrivals=Arrivals(fresh_at=10 * DAY)), "stale"),
        (record(11, labels={label: count // 3 for label, count in PAIRS.items()}), "pairs, against 10,000"),
        (record(11, labels=PAIRS | {"negative": 0}), "0.0% of the pairs are negative"),
        (record(11, ndcg=0.15), "lift over popularity"),
        (record(11, lists={"fallback_users": 90}), "90% of the users get the fallback list"),
        (record(11, lists={"distinct_items": 12}), "12 different items"),
    ],
)
def test_each_fault_is_named(tonight, reason):
    (found,) = judge(Gate(), tonight, [record(8), record(9), record(10)]).problems
    assert reason in found


def test_force_overrides_a_change_but_not_broken_lists():
    earlier = [record(10)]
    assert judge(Gate(), record(11, ndcg=0.27), earlier, force=True).outcome == "passed"
    assert judge(Gate(), record(11, lists={"fallback_users": 90}), earlier, force=True).outcome == "overridden"
    assert not judge(Gate(), record(11, lists={"rows": 0}), earlier, force=True).allows_publishing


@pytest.mark.parametrize(
    "ndcgs",
    [
        (0.9, 0.3),
        (0.3, 0.9, 0.3),
        (0.3, 0.3, 0.9, 0.3),
        (0.3, 0.3, 0.3, 0.3, 0.3, 0.9, 0.28),
        (0.2, 0.4, 0.25, 0.45, 0.3, 0.15),  # noisy
        (*[0.3] * 13, 0.15, 0.15),  # a fall that was forced through once
    ],
)
def test_neither_a_lucky_night_nor_noise_locks_the_gate(ndcgs):
    assert lift_problems(*ndcgs) == []


def test_reruns_of_a_lucky_night_count_once():
    assert judge(Gate(), record(2), [record(1, ndcg=0.9)] * 5).problems == []


def test_a_model_that_loses_to_popularity_is_refused_from_the_second_night():
    assert lift_problems(0.3, 0.02)


def test_a_tiny_holdout_says_nothing_about_the_lift():
    assert judge(Gate(), record(1, ndcg=0.02, holdout_users=40), [record(0)]).problems == []


WEEK = [2000, 2600, 2200, 2400, 1800, 0, 1000]


@pytest.mark.parametrize(
    ("volumes", "is_refused"),
    [
        (WEEK[:6], False),  # closed, in the log's first week
        ([*WEEK, *WEEK[:6]], False),  # closed, as every week
        ([*WEEK, *WEEK[:5], 9], False),  # closed, but for a few late rows
        ([*WEEK, *WEEK], False),
        ([*WEEK, *WEEK, 0], False),  # a holiday
        ([*WEEK, *WEEK, 9], True),
        ([*WEEK, *WEEK, 500], True),
        ([300] * 10 + [0], True),
        ([300] * 3 + [3], True),
        ([300] * 9 + [9000, 300], False),
        ([3000] * 13 + [300, 300], False),  # a fall that was forced through once
    ],
)
def test_volume_is_judged_by_the_logs_own_rhythm(volumes, is_refused):
    problems = arrival_problems(nights(volumes))
    assert ["events arrived" in problem for problem in problems] == [True] * is_refused


def test_a_longer_gap_is_compared_with_equally_long_ones():
    usual = nights([1000] * 14)
    for events, is_refused in ((7000, False), (1500, True)):
        assert bool(arrival_problems([*usual, Night(start=14 * DAY, end=21 * DAY, events=events)])) == is_refused


def test_a_placeholder_time_is_no_night_to_go_by():
    stray = Night(start=-20_000 * DAY, end=-19_999 * DAY, events=1)
    assert arrival_problems([stray, *nights([300, 300, 3])])


def draw_events(seed, size=2000):
    """Even users keep to the head of the catalogue and like most of it; odd ones roam, and dislike most."""
    random = np.random.default_rng(seed)
    users = random.integers(600, size=size)
    is_odd = users % 2 == 1
    items = 1000 + (500 * random.random(size) ** np.where(is_odd, 1, 4)).astype(int)
    return Events(users, items, np.where(random.random(size) < np.where(is_odd, 0.3, 0.7), 1, -1))


def mix_problems(*spoilers, **settings):
    """Five healthy nights, and then a new one for each spoiler."""
    days = [draw_events(day) for day in range(5)]
    days += [spoil(draw_events(10 + day)) for day, spoil in enumerate(spoilers)]
    mixes = []
    for day, events in enumerate(days):
        earlier = [draw_events(0, size=0), *days[:day]]
        past = Events(*(np.concatenate([vars(each)[name] for each in earlier]) for name in vars(events)))
        mixes.append(measure_mix(past, events))
    return arrival_problems(nights([2000] * len(days), mixes), len(spoilers), **settings)


def unchanged(events):
    return events


def swapped(events):
    return Events(events.items, events.users, events.labels)


def shuffled(events):
    return Events(events.users, np.random.default_rng(0).permutation(events.items), events.labels)


def renumbered(events):
    return Events(events.users, 2499 - events.items, events.labels)


def flipped(events):
    return Events(events.users, events.items, -events.labels)


def without_dislikes(events):
    return Events(events.users, events.items, np.maximum(events.labels, 0))


def test_a_usual_mix_passes():
    assert mix_problems(unchanged) == []


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (swapped, "user and item columns swapped"),
        (shuffled, "do not match their users' tastes"),
        (renumbered, "have a popular item"),
        (flipped, "are they flipped"),
        (without_dislikes, "0.0% of the new events are negative"),
    ],
)
def test_a_spoilt_feed_is_named_unless_its_check_is_off(spoil, reason):
    assert reason in mix_problems(spoil)[0]
    assert mix_problems(spoil, min_known=0, min_taste=0, min_label_share=0) == []


def test_healthy_nights_do_not_water_down_a_refused_one():
    (problem,) = mix_problems(swapped, unchanged, unchanged)
    assert problem.startswith("on the refused night of 1970-01-07")
