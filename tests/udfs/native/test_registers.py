import numpy as np
import pytest
from numba.core.errors import TypingError

from yeanay_udfs.native.jit import kernel
from yeanay_udfs.native.registers import as_rows, dot, load, prefetch_row, store


@kernel
def mix(rows, others):
    prefetch_row(rows, 10**9)
    a, b = load(rows, 1), load(others, 2)
    store(rows, 1, 2 * a - 0.5 * (a + b))
    return dot(a, b)


@pytest.mark.parametrize("rank", [1, 16, 47])
def test_arithmetic_equals_numpys_and_stays_in_its_row(rank):
    rows, others = np.random.default_rng(rank).standard_normal((2, 3, rank), np.float32)
    expected, product = rows.copy(), rows[1] @ others[2]
    expected[1] = 2 * rows[1] - 0.5 * (rows[1] + others[2])
    assert mix(as_rows(rows), as_rows(others)) == pytest.approx(product, abs=1e-5)
    assert rows == pytest.approx(expected, abs=1e-6)


def test_what_would_reach_other_memory_is_refused():
    rows, fixed = np.zeros((2, 3, 4), np.float32)
    fixed.flags.writeable = False
    for pair in ((rows, np.zeros((3, 5), np.float32)), (fixed, rows)):
        with pytest.raises(TypingError):
            mix(*map(as_rows, pair))
    for matrix in (rows.astype(np.float64), rows[::2]):
        with pytest.raises(TypeError, match="float32, and contiguous"):
            as_rows(matrix)
