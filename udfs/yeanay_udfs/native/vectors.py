"""Small operations on numbers and arrays that several kernels share."""

import numpy as np

from yeanay_udfs.native.jit import inline, kernel
from yeanay_udfs.runtime.arrays import Array


@inline
def sigmoid(value: np.float32) -> np.float32:
    bounded = min(max(value, np.float32(-30)), np.float32(30))
    odds_against: np.float32 = np.exp(-bounded)
    return np.float32(1) / (np.float32(1) + odds_against)


@inline
def mark(values: Array, items: Array, first: int, last: int, value: float) -> None:
    """`values[items[first:last]] = value`, without the slice, which costs a reference count."""
    for at in range(first, last):
        values[items[at]] = value


@kernel
def row_products(left: Array, left_rows: Array, right: Array, right_rows: Array) -> Array:
    """The dot product of each pair of rows."""
    products = np.empty(len(left_rows), np.float32)
    for pair in range(len(products)):
        left_row, right_row = left_rows[pair], right_rows[pair]
        total = np.float32(0)
        for axis in range(left.shape[1]):
            total += left[left_row, axis] * right[right_row, axis]
        products[pair] = total
    return products


def aligned_like(array: Array) -> Array:
    """An empty array that starts on a cache line, so that vector loads of its rows do not straddle two."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)


def aligned_copy(array: Array) -> Array:
    copy = aligned_like(array)
    copy[...] = array
    return copy
