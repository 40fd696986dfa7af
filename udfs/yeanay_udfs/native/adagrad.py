"""Row-wise Adagrad: a row's learning rate falls with the root of the squared errors that it has taken part in."""

import numpy as np

from yeanay_udfs.native.jit import inline
from yeanay_udfs.runtime.arrays import Array


@inline
def accumulate(steps: Array, row: int | np.uint64, squared_error: np.float32) -> None:
    """Add a sample to the row's accumulator. It grows even without an error, which marks the row as touched."""
    steps[row] += squared_error + np.float32(1e-3)


@inline
def current_rate(steps: Array, row: int | np.uint64, learning_rate: float | np.float32) -> np.float32:
    return np.float32(learning_rate / np.sqrt(steps[row]))


@inline
def next_rate(steps: Array, row: int | np.uint64, squared_error: np.float32, learning_rate: np.float32) -> np.float32:
    """Accumulate a sample, and return the rate at which it moves the row."""
    accumulate(steps, row, squared_error)
    return current_rate(steps, row, learning_rate)
