"""Which exports repeat others, judged from a sample."""

import numpy as np
import pandas as pd
import pytest

from yeanay.ingest.plan import Overlap
from yeanay.ingest.repeats import Stored, are_too_few_to_repeat, export_of, repeating_each_other, repeating_stored


def sample(is_dated=True, **exports):
    rows = pd.DataFrame([(name, key) for name, keys in exports.items() for key in keys], columns=["export", "key"])
    return rows.assign(time=rows["key"]) if is_dated else rows


@pytest.mark.parametrize(
    ("keys", "is_dated", "is_repeat"),
    [
        (range(10_000), True, True),  # A far larger snapshot.
        (range(980, 1100), True, True),  # A window that slides.
        (range(990, 1000), True, True),  # A redelivery.
        (range(999, 1100), True, False),  # One row is merely alike.
        (range(1100), False, True),
        (range(600), False, False),  # Without times, people often do the same again.
    ],
)
def test_a_new_file_beside_a_thousand_stored_events(keys, is_dated, is_repeat):
    stored = Stored(pd.Series(1, range(1000)), {"old": 1000})
    assert bool(repeating_stored(sample(is_dated, new=keys), {"new": Overlap.POSSIBLE}, stored, is_dated)) == is_repeat


def test_an_overwritten_export_without_times_need_only_repeat_its_own_rows():
    stored = Stored(pd.Series(1, range(1000)), {"web": 900, "app": 100})
    rows = sample(False, app=[*range(100), 2000])
    assert repeating_stored(rows, {"app": Overlap.LIKELY}, stored, is_dated=False) == {"app"}


def test_the_shards_of_a_log_with_alike_rows_do_not_repeat_each_other():
    random = np.random.default_rng(0)
    keys = random.permutation([*range(5000), *random.choice(5000, 500)])
    overlaps = dict.fromkeys("abc", Overlap.POSSIBLE)
    assert not repeating_each_other(sample(a=keys[:2750], b=keys[2750:]), overlaps, is_dated=True)
    assert repeating_each_other(sample(a=keys[:2750], b=keys[2750:], c=keys), overlaps, is_dated=True) == {"c"}
    assert export_of("/logs/1/part-00000-a.csv") == export_of("/logs/1/part-00001-a.csv") != export_of("/logs/1/a.csv")


def test_a_few_shared_times_rule_out_a_repeat_only_in_a_large_unsuspected_export():
    assert are_too_few_to_repeat(9, 1000, {Overlap.POSSIBLE})
    assert not are_too_few_to_repeat(10, 1000, {Overlap.POSSIBLE})
    assert not are_too_few_to_repeat(3, 5, {Overlap.POSSIBLE})
    assert not are_too_few_to_repeat(1, 1000, {Overlap.POSSIBLE, Overlap.CONTINUED})
