import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import frozen
from yeanay_udfs.data.events import TEST, TRAIN, VALIDATION, pack_events, split_events
from yeanay_udfs.data.feedback import ALL_PARTS, Rules, feedback_rows, resolve_pairs

BUY, REFUND, VIEW, SKIP, SHOWN = range(5)
LABELS, WEAK = [1, -1, 1, -1, 0], [False, False, True, True, False]


def packed(events, as_of=100):
    names, types = ("user_id", "item_id", "rule", "confidence", "time"), ("string", "string", "int8", "float", "int64")
    table = pa.table(
        {
            name: pa.array(column, kind)
            for name, kind, column in zip(names, types, zip(*events, strict=True), strict=True)
        }
    )
    return frozen(pack_events(0, table, as_of=as_of))


def resolve(events, half_life=0.0, as_of=100):
    block = packed(events, as_of)
    rules = Rules(np.array(LABELS, np.int8), np.array(WEAK), np.ones(5, np.float32), 10.0, half_life, as_of)
    pairs = resolve_pairs(0, block, {}, block, part=ALL_PARTS, rules=rules)
    return {
        (row["user_id"], row["item_id"]): row for table in feedback_rows(0, pairs, block) for row in table.to_pylist()
    }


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
    parts = split_events(0, block, by="leave_last_out", cuts=(0.8, 0.9), seed=np.uint64(0))["parts"]
    assert parts.tolist() == [TRAIN, VALIDATION, TEST, TEST, TRAIN, TRAIN, TRAIN, TEST]


def test_a_random_split_keeps_a_pair_together_and_meets_its_shares():
    block = packed(
        [(str(user), str(item), BUY, 1, time) for user in range(100) for item in range(100) for time in (1, 2)]
    )
    parts, other = (
        split_events(0, block, by="random", cuts=(0.7, 0.8), seed=np.uint64(seed))["parts"] for seed in (1, 2)
    )
    assert (parts[::2] == parts[1::2]).all()
    assert np.bincount(parts) / len(parts) == pytest.approx([0.7, 0.1, 0.2], abs=0.015)
    assert (parts != other).mean() > 0.4
