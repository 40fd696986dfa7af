import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import frozen
from yeanay_udfs.data.events import pack_events
from yeanay_udfs.data.feedback import Numbering, Rules, resolve_pairs
from yeanay_udfs.data.pairs import feedback_rows
from yeanay_udfs.data.splits import ALL_PARTS, TEST, TRAIN, VALIDATION, Cuts, split_events

BUY, REFUND, VIEW, SKIP, SHOWN, HIGH, MIDDLE, LOW, FAIR = range(9)
LABELS = [1, -1, 1, -1, 0, 1, 0, -1, 1]
WEAK = [rule in (VIEW, SKIP, FAIR) for rule in range(9)]
COLUMNS = {"user_id": "string", "item_id": "string", "rule": "int8", "confidence": "float", "time": "int64"}


def packed(events, as_of=100):
    """An event is a value for each of COLUMNS, and perhaps a rating."""
    columns = zip((COLUMNS | {"rating": "float"}).items(), zip(*events, strict=True), strict=False)
    table = pa.table({name: pa.array(column, kind) for (name, kind), column in columns})
    return frozen(pack_events(table, as_of=as_of)[0])


def resolve(events, half_life=0.0, as_of=100):
    block = packed(events, as_of)
    rules = Rules(np.array(LABELS, np.int8), np.array(WEAK), np.ones(9, np.float32), 10.0, half_life, as_of)
    rules = rules._replace(is_rating=np.arange(9) >= HIGH)
    pairs, _ = resolve_pairs(block, None, Numbering(block.catalogue.ids), part=ALL_PARTS, rules=rules)
    rows = (row for table in feedback_rows(pairs, block.catalogue) for row in table.to_pylist())
    return {(row["user_id"], row["item_id"]): row for row in rows}


def one_pair(*events, **settings):
    return resolve([("u", "i", *event) for event in events], **settings)["u", "i"]


@pytest.mark.parametrize(
    ("events", "label", "weak"),
    [
        ([(BUY, 1, 1), (REFUND, 1, 2)], "negative", False),
        ([(BUY, 1, 1), (REFUND, 1, 2), (BUY, 1, 3)], "positive", False),
        ([(REFUND, 1, 2), (BUY, 9, 2)], "negative", False),
        ([(REFUND, 1, 1), (VIEW, 9, 2), (SHOWN, 1, 3)], "negative", False),
        ([(VIEW, 100, 1), (SKIP, 1, 2)], "positive", True),
        ([(VIEW, 0.1, 1), (VIEW, 0.2, 1), (SKIP, 0.3, 0)], "negative", True),
        ([(SHOWN, 1, 1)], "unknown", False),
        ([(BUY, 1, 1), (REFUND, 1, 101)], "positive", False),
    ],
)
def test_the_label_of_a_pair(events, label, weak):
    pair = one_pair(*events)
    assert (pair["label"], pair["weak"]) == (label, weak)


@pytest.mark.parametrize(
    ("events", "label", "confidence"),
    [
        ([(HIGH, 1, 1, 5), (MIDDLE, 0, 2, 3)], "unknown", 0),
        ([(LOW, 1, 1, 1), (MIDDLE, 0, 2, 3)], "unknown", 0),
        ([(FAIR, 1, 1, 3.5), (MIDDLE, 0, 2, 3)], "unknown", 0),
        ([(MIDDLE, 0, 1, 3), (HIGH, 1, 2, 5)], "positive", 1),
        ([(HIGH, 2, 1, 5), (HIGH, 1, 2, 4)], "positive", 1),
        ([(HIGH, 1, 1, 5), (MIDDLE, 0, 1, 3)], "positive", 1),
        ([(HIGH, 1, 1, 5), (MIDDLE, 0, 2, None)], "positive", 1),
        ([(HIGH, 1, 1, 5), (SHOWN, 0, 2, 3)], "positive", 1),
        ([(LOW, 1, 1, 1), (FAIR, 1, 2, 3.5)], "negative", 1),
        ([(BUY, 4, 1, None), (LOW, 1, 2, 1), (MIDDLE, 0, 3, 3)], "positive", 4),
        ([(HIGH, 1, 1, 5), (MIDDLE, 0, 101, 3)], "positive", 1),
    ],
)
def test_a_later_rating_replaces_an_earlier_one_and_nothing_else(events, label, confidence):
    for ordered in (events, events[::-1]):
        pair = one_pair(*ordered)
        assert (pair["label"], pair["confidence"]) == (label, confidence)


def test_confidence_grows_damped_and_capped():
    assert one_pair((BUY, 4, 1))["confidence"] == 4
    assert one_pair((BUY, 4, 1), (BUY, 4, 2), (SKIP, 3, 3))["confidence"] == pytest.approx(4 * (1 + math.log(2)))
    assert one_pair(*[(BUY, 4, 1)] * 1000)["confidence"] == 10


def test_half_life_lowers_confidence_but_does_not_undo_netting():
    assert one_pair((BUY, 4, 80), half_life=10.0)["confidence"] == 1
    assert one_pair((VIEW, 5, 0), (SKIP, 1, 100), half_life=1.0)["label"] == "positive"


def expected_label(events):
    strong = [(time, -LABELS[rule]) for rule, _, time in events if LABELS[rule] and not WEAK[rule]]
    weak = [LABELS[rule] * confidence for rule, confidence, _ in events if WEAK[rule]]
    sign = -max(strong)[1] if strong else (1 if sum(weak) > 0 else -1) if weak else 0
    return ["negative", "unknown", "positive"][sign + 1]


ids = st.sampled_from(["7", "007", "é"])
logs = st.lists(st.tuples(ids, ids, st.integers(0, 4), st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=60)


@given(logs, st.randoms())
def test_labels_match_the_oracle_in_any_order(events, random):
    found = resolve(events)
    assert set(found) == {event[:2] for event in events}
    for pair, row in found.items():
        assert row["label"] == expected_label([event[2:] for event in events if event[:2] == pair])
    assert resolve(random.sample(events, len(events))) == found


def test_leave_last_out_takes_whole_timestamps_and_keeps_lone_users():
    times = {"a": [1, 2, 3, 3], "b": [5, 5], "c": [1, 2]}
    block = packed([(user, str(item), BUY, 1, time) for user in times for item, time in enumerate(times[user])])
    parts = split_events(block, by="leave_last_out", cuts=Cuts(-2, -1), seed=np.uint64(0)).parts
    assert parts.tolist() == [TRAIN, VALIDATION, TEST, TEST, TRAIN, TRAIN, TRAIN, TEST]


def test_a_random_split_keeps_a_pair_together_and_meets_its_shares():
    block = packed(
        [(str(user), str(item), BUY, 1, time) for user in range(100) for item in range(100) for time in (1, 2)]
    )
    parts, other = (
        split_events(block, by="random", cuts=Cuts(0.7, 0.8), seed=np.uint64(seed)).parts for seed in (1, 2)
    )
    assert (parts[::2] == parts[1::2]).all()
    assert np.bincount(parts) / len(parts) == pytest.approx([0.7, 0.1, 0.2], abs=0.015)
    assert (parts != other).mean() > 0.4
