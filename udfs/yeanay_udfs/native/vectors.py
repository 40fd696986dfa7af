"""Row arithmetic for kernels. Rows are indexed, not sliced: a slice costs a reference count in the hot loop."""

import numpy as np

from yeanay_udfs.native.jit import inline
from yeanay_udfs.runtime.arrays import Array


@inline
def dot_rows(left: Array, left_row: int, right: Array, right_row: int) -> np.float32:
    total = np.float32(0)
    first, second = np.uint64(left_row), np.uint64(right_row)  # Unsigned, to skip the check for negative indices.
    for column in range(left.shape[1]):
        total += left[first, column] * right[second, column]
    return total


@inline
def sigmoid(value: np.float32) -> np.float32:
    return np.float32(1) / (np.float32(1) + np.exp(-min(max(value, np.float32(-30)), np.float32(30))))  # type: ignore[no-any-return]


@inline
def mark(values: Array, items: Array, first: int, last: int, value: float) -> None:
    for at in range(first, last):
        values[items[at]] = value


def aligned_like(array: Array) -> Array:
    """An empty array that starts on a cache line, so that vector loads of its rows do not straddle two."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)


def aligned_copy(array: Array) -> Array:
    copy = aligned_like(array)
    copy[...] = array
    return copy
