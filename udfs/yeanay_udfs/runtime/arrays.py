"""The arrays that kernels take and give, and small operations on them."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

POSITIVE, UNKNOWN, NEGATIVE = 1, 0, -1
GROUPS = 512  # For confidence intervals, users are summed into so many groups by a hash of their id.
NO_TIME, END_OF_TIME = -(2**63), 2**63 - 1
LOWEST = np.finfo(np.float32).min  # the lowest finite score
ABOVE_ZERO = np.finfo(np.float32).tiny  # the lowest positive score


class Csr(NamedTuple):
    """A sparse matrix as kernels take it."""

    indptr: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, indptr: Array, columns: Array, values: Array) -> "Csr":
        """Copies in fixed types, so that a kernel is compiled once for all matrices."""
        return cls(indptr.astype(np.int64), columns.astype(np.int32), values.astype(np.float32))

    @classmethod
    def of_lists(cls, columns: Array, values: Array) -> "Csr":
        """From rows of equal width, in which the column -1 is an empty place."""
        is_used = columns >= 0
        return cls.of(starts_after(is_used.sum(axis=1)), columns[is_used], values[is_used])

    @classmethod
    def one_each(cls, columns: Array) -> "Csr":
        """A row for each of the columns, with a 1 there."""
        return cls.of(np.arange(len(columns) + 1), columns, np.ones(len(columns)))

    @classmethod
    def identity(cls, size: int) -> "Csr":
        return cls.one_each(np.arange(size))

    @classmethod
    def empty(cls, rows: int) -> "Csr":
        return cls.of(np.zeros(rows + 1), np.zeros(0), np.zeros(0))

    def only(self, is_kept: Array) -> "Csr":
        """The same rows with some of their entries."""
        places = np.flatnonzero(is_kept)
        return Csr(np.searchsorted(places, self.indptr), self.columns[places], self.values[places])

    def of_rows(self, rows: Array) -> "Csr":
        indptr, places = take_rows(self.indptr, rows)
        return Csr(indptr, self.columns[places], self.values[places])


def as_scipy(matrix: Csr, width: int) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((matrix.values, matrix.columns, matrix.indptr), (len(matrix.indptr) - 1, width))


def no_values(dtype: type) -> Array:
    """An empty array for a column that the log lacks. It is read-only like a stored one, so kernels compile once."""
    return np.frombuffer(b"", dtype)


def find_sorted(known: Array, wanted: Array) -> Array:
    """Each wanted number's place among the known ones, which ascend, or -1."""
    places = np.searchsorted(known, wanted)
    return np.where(np.append(known, -1)[places] == wanted, places, -1)


def renumber(numbers: Array) -> tuple[Array, Array]:
    """The distinct numbers in order, and each number's place among them: `np.unique` without its sort."""
    is_used = np.zeros(numbers.max(initial=-1) + 1, bool)
    is_used[numbers] = True
    places = np.cumsum(is_used, dtype=np.int32) - 1
    return np.flatnonzero(is_used), places.take(numbers)


def batches(values: Array, size: int) -> Iterator[Array]:
    return (values[start : start + size] for start in range(0, len(values), size))


def slices(length: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, length, size))


def starts_of(keys: Array, size: int = 0) -> Array:
    """The CSR `indptr` of these keys: where each would start if they were sorted, and where the last would end."""
    return starts_after(np.bincount(keys, minlength=size))


def starts_after(sizes: Array) -> Array:
    """The CSR `indptr` of rows of these sizes."""
    return np.append(0, np.cumsum(sizes))


def take_rows(indptr: Array, rows: Array) -> tuple[Array, Array]:
    """The `indptr` of some rows of a CSR, and the places of their entries in it."""
    sizes = indptr[rows + 1] - indptr[rows]
    taken = starts_after(sizes)
    return taken, np.arange(taken[-1]) + np.repeat(indptr[rows] - taken[:-1], sizes)


def row_of_each(indptr: Array) -> Array:
    """The row of each entry of a CSR."""
    return np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))


def places_within(keys: Array) -> Array:
    """0, 1, 2... along each run of one key. No key is below 0."""
    places: Array = np.arange(len(keys))
    return places - np.maximum.accumulate(np.where(np.diff(keys, prepend=-1) != 0, places, 0))


def unit_rows(vectors: Array) -> Array:
    """The rows at length 1. A zero row stays zero."""
    unit: Array = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
    return unit
