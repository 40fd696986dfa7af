"""The types that kernels take and give."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# Named NumPy arrays. Ids, which are text, are the one exception: they stay Arrow arrays.
Arrays: TypeAlias = dict[str, Any]

POSITIVE, UNKNOWN, NEGATIVE = 1, 0, -1
NO_TIME = -(2**63)
