"""The arrays that kernels take and give."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# Named NumPy arrays. Ids, which are text, are the one exception: they stay Arrow arrays.
Arrays: TypeAlias = dict[str, Any]

POSITIVE, UNKNOWN, NEGATIVE = 1, 0, -1
DENSE = "dense_"  # starts the name of an array in item state that has no row for each item
USER = "user."  # starts the name of an array of user state in a round's result
GROUPS = 512  # users are summed into so many groups by a hash of their id
NO_TIME, END_OF_TIME = -(2**63), 2**63 - 1
LOWEST, ABOVE_ZERO = np.finfo(np.float32).min, np.finfo(np.float32).tiny  # of scores


def with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def find_sorted(known: Array, wanted: Array) -> Array:
    """Each wanted number's place among the known ones, which ascend, or -1."""
    places = np.searchsorted(known, wanted)
    return np.where(np.append(known, -1)[places] == wanted, places, -1)


def renumber(numbers: Array) -> tuple[Array, Array]:
    """The distinct numbers in order, and each number's place among them: `np.unique` without its sort."""
    is_used = np.zeros(numbers.max(initial=-1) + 1, bool)
    is_used[numbers] = True
    return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1).take(numbers)


def runs(values: Array, size: int) -> Iterator[Array]:
    return (values[start : start + size] for start in range(0, len(values), size))


def starts_of(keys: Array, size: int = 0) -> Array:
    """Where each key would start if they were sorted, and where the last would end."""
    return np.append(0, np.cumsum(np.bincount(keys, minlength=size)))
