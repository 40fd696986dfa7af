import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.top_k import empty_lists, offer, select_best

SELECT_BEST = kernel(select_best)


@kernel
def offer_all(lists, scores, keys):
    for place in range(len(scores)):
        offer(lists, 0, scores[place], keys[place], place)


@given(st.integers(0, 999), st.integers(0, 300), st.integers(1, 20))
def test_both_selections_equal_a_sort_by_score_and_then_key(seed, size, k):
    random = np.random.default_rng(seed)
    scores, keys = random.integers(1, 9, size).astype(np.float32), random.permutation(size)
    places = np.empty(k, np.int32)
    count = SELECT_BEST(scores, np.float32(3), places, np.empty(k, np.float32))
    assert places[:count].tolist() == [place for place in np.argsort(-scores, kind="stable") if scores[place] >= 3][:k]
    lists = empty_lists(1, k, np.int32(-1))
    offer_all(lists, scores, keys)
    assert lists.values[0].tolist() == [*np.lexsort((keys, -scores)), *[-1] * k][:k]
