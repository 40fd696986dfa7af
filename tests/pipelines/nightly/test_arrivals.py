import pandas as pd

from support import shop_config
from yeanay.nightly.arrivals import Cut, measure_arrivals
from yeanay.nightly.usual import DAY
from yeanay.report.record import Arrivals, LogSummary, RunRecord
from yeanay.spark.session import log_semantics

FIRST_DAY = 20_000


def rows(batch, day, event, count, prefix="u"):
    times = [(FIRST_DAY + day) * 86_400 + 1 + number for number in range(count)]
    users = [f"{prefix}{number}" for number in range(count)]
    return pd.DataFrame({"user": users, "item": "a", "event": event, "time": times, "_batch": batch})


def run_at(day, batch):
    log = LogSummary(users=0, items=0, labels={}, events={}, rule_counts=[300], unmatched={}, held_back=0, span=None)
    as_of = (FIRST_DAY + day) * DAY
    return RunRecord(run_id="run", as_of=as_of, batch=batch, log=log, arrivals=Arrivals(fresh_at=as_of))


def test_an_event_is_new_on_the_night_that_first_sees_it(spark):
    log = [
        rows(1, -FIRST_DAY, "purchase", 1),  # a placeholder time
        rows(1, 0, "purchase", 40),
        rows(1, 1, "purchase", 50),
        rows(2, 2, "purchase", 60),
        rows(3, 3, "purchase", 30, prefix="stranger"),  # the refused night
        rows(1, 4, "purchase", 45),  # held back until tonight
        rows(4, 0, "refund", 5),  # late
        rows(4, 9, "purchase", 7),  # still held back
    ]
    refused = [Cut.of(run_at(1, 1)), Cut.of(run_at(4, 3))]
    with log_semantics(spark, "UTC"):
        events = spark.createDataFrame(pd.concat(log))
        arrivals = measure_arrivals(events, shop_config(), run_at(5, 4), [run_at(2, 1), run_at(3, 2)], refused)
    assert [(night.end // DAY - FIRST_DAY, night.events) for night in arrivals.usual[1:]] == [(1, 40), (2, 50), (3, 60)]
    assert [(night.events, night.mix.negative, night.mix.known_users) for night in arrivals.new] == [
        (30, 0, 0),
        (50, 0.1, 1),
    ]
