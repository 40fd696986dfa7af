import os
import time

import pytest

from support import shop_config
from yeanay import YeanayError
from yeanay.evaluation.comparison import Comparison, Result
from yeanay.nightly import gate
from yeanay.report.record import LogSummary, RunRecord
from yeanay.store.lock import lease, lock_warehouse

DAY = 86_400 * 10**6
MIX = {"positive": 8000, "negative": 1000, "unknown": 1000}
LISTS = {
    "users": 100,
    "rows": 1000,
    "fallback_users": 5,
    "short_lists": 0,
    "non_finite_scores": 0,
    "distinct_items": 300,
}


def record(day, ndcg=0.3, lists=None, **log):
    usual = {"labels": MIX, "events": MIX, "new_events": {label: count // 10 for label, count in MIX.items()}}
    usual |= {"fresh_at": day * DAY, "span": (0, day * DAY), "users": 100, "items": 500}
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
        k=10, split="validation", winner=("bpr", 0), reason="", results=results, curves={}, counts={"validation": {}}
    )
    summary = LogSummary(**usual | log, rule_counts=[], unmatched={}, held_back=0)
    return RunRecord(run_id="run", as_of=day * DAY, log=summary, comparison=comparison, lists=LISTS | (lists or {}))


def problems(tonight, *overrides):
    config, published = shop_config(*overrides), record(10)
    return [
        *gate.list_problems(tonight),
        *gate.log_problems(config, tonight, published),
        *gate.model_problems(config, tonight, published),
    ]


def test_a_usual_night_and_a_rerun_pass():
    assert problems(record(11, ndcg=0.27)) == []
    assert problems(record(10, new_events=dict.fromkeys(MIX, 0))) == []


@pytest.mark.parametrize(
    ("tonight", "reason"),
    [
        (record(11, lists={"non_finite_scores": 1}), "not finite"),
        (record(11, lists={"rows": 0}), "every list is empty"),
        (record(13, fresh_at=10 * DAY), "stale"),
        (record(11, new_events={"positive": 40, "negative": 5, "unknown": 5}), "50 events arrived"),
        (record(11, labels={label: count // 3 for label, count in MIX.items()}), "pairs, against 10,000"),
        (
            record(11, new_events={"positive": 900, "negative": 0, "unknown": 100}),
            "0.0% of the new events are negative",
        ),
        (record(11, ndcg=0.15), "lift over popularity"),
        (record(11, lists={"fallback_users": 90}), "90% of the users get the popularity list"),
        (record(11, lists={"distinct_items": 12}), "12 different items"),
    ],
)
def test_each_fault_is_named(tonight, reason):
    (found,) = problems(tonight)
    assert reason in found


@pytest.mark.parametrize("lock", [lock_warehouse, lease])
def test_a_second_run_is_turned_away_until_the_first_ends(lock, tmp_path):
    with lock(str(tmp_path)), pytest.raises(YeanayError, match="Another run is using"), lock(str(tmp_path)):
        pass
    with lock(str(tmp_path)):
        pass


def test_a_killed_runs_lease_expires(tmp_path):
    (tmp_path / "killed.lease").touch()
    os.utime(tmp_path / "killed.lease", (time.time() - 200,) * 2)
    with lease(str(tmp_path)):
        assert not (tmp_path / "killed.lease").exists()
