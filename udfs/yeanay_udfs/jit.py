"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough freedom to vectorise sums, but not "no NaN, no infinity": an excluded item scores -inf.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp", "afn"}


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(function, cache=True, **options))
    except RuntimeError:  # Nowhere to cache: a wheel on --py-files, or no writable folder.
        return cast(Function, numba.njit(function, **options))


def kernel(function: Function) -> Function:
    """Compile a serial kernel; Spark supplies the parallelism."""
    return _compile(function, fastmath=_FAST_MATH)


def inline(function: Function) -> Function:
    """Compile a small helper into each kernel that calls it."""
    return _compile(function, fastmath=_FAST_MATH, forceinline=True)
