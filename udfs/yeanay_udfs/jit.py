"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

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


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing_context: Any, address: Any) -> Any:
    """In a kernel, start loading the cache line at an address. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = builder.inttoptr(arguments[0], cgutils.voidptr_t), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, flag(0), flag(3), flag(1)])  # To read, into every level, as data.

    return numba.void(address), generate
