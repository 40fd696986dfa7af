"""The types that kernels take and give."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# Named NumPy arrays. Ids, which are text, are the one exception: they stay Arrow arrays.
Arrays: TypeAlias = dict[str, Any]

POSITIVE, UNKNOWN, NEGATIVE = 1, 0, -1
DENSE = "dense_"  # starts the name of an array in item state that has no row for each item
NO_TIME = -(2**63)


def with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
