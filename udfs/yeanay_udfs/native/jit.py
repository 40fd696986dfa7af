"""How kernels are compiled."""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.extending import intrinsic, register_jitable

from yeanay_udfs.runtime import kernel_cache

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough freedom to vectorise sums, but not "no NaN, no infinity": an excluded item scores -inf.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp", "afn"}
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": _FAST_MATH, "no_cfunc_wrapper": True}


class _Cache(NullCache):  # type: ignore[misc]
    """numba's own cache is keyed by one file, and needs a folder beside it or in HOME."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def _describe(self, signature: Any, codegen: Any) -> str:
        return f"{self._name} {[*map(str, signature)]} {numba.__version__} {np.__version__} {codegen.magic_tuple()}"

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        content = kernel_cache.load(self._describe(signature, target_context.codegen()))
        return CompileResult._rebuild(target_context, *pickle.loads(content)) if content else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:
            kernel_cache.save(self._describe(signature, compiled.codegen), dumps(compiled._reduce()))


def kernel(function: Function) -> Function:
    """Compile a serial kernel; Spark supplies the parallelism."""
    dispatcher = numba.njit(function, nogil=True, **_OPTIONS)
    dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """A part of a kernel. It counts no references, so it can neither allocate nor return an array."""
    return cast(Function, register_jitable(_nrt=False, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """A small helper, compiled into each caller. An array that it returned, even a view, would be freed too early."""
    return cast(Function, register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function))


def emit_prefetch(builder: Any, pointer: Any) -> None:
    flag = cgutils.int32_t
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, flag, flag, flag])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, flag(0), flag(3), flag(1)])  # To read, into every level, as data.


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing_context: Any, address: Any) -> Any:
    """In a kernel, start loading the cache line at an address. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(arguments[0], cgutils.voidptr_t))

    return numba.void(address), generate
