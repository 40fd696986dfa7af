"""Rows of float32 as values that a kernel keeps in registers: `a + b`, `a - b`, `number * a` and `dot(a, b)`.

A loop over a row's columns spends most of its time on its own set-up, and writes every partial result to memory. Here
the length of a row is part of its type, so there is no loop, and a kernel is compiled once for each rank.
"""

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from yeanay_udfs.native.jit import emit_prefetch
from yeanay_udfs.runtime.arrays import Array

Rows: TypeAlias = Array
Row: TypeAlias = Any
_FLOAT = ir.FloatType()
_LINE = 16  # floats in a cache line


def as_rows(matrix: Array) -> Rows:
    """A float32 matrix, with the same memory, as `load` and `store` take it."""
    if matrix.dtype != np.float32 or not matrix.flags.c_contiguous:
        raise TypeError("Rows must be float32, and contiguous.")
    # Bytes, not a record: numba numbers records anew in each process, so two ranks' cached kernels would share a name.
    return matrix.view(f"S{matrix.itemsize * matrix.shape[1]}")[:, 0]


class _RowType(types.Type):  # type: ignore[misc]
    """Held in parts whose lengths are powers of two, because LLVM makes slow code of any other vector."""

    def __init__(self, rows: Any) -> None:
        length = rows.dtype.count // 4
        self.parts = [_LINE] * (length // _LINE) + [part for part in (8, 4, 2, 1) if length & part]
        super().__init__(f"Row({length})")


@register_model(_RowType)
class _RowModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _RowType) -> None:
        super().__init__(manager, kind, ir.LiteralStructType([ir.VectorType(_FLOAT, part) for part in kind.parts]))


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any) -> Iterator[Any]:
    """Of each part, where the first two arguments are rows and a place among them."""
    rows, place = signature.args[:2]
    start = context.make_array(rows)(context, builder, arguments[0]).data
    address = builder.gep(start, [context.cast(builder, arguments[1], place, types.intp)])
    for part in _RowType(rows).parts:
        address = builder.bitcast(address, ir.VectorType(_FLOAT, part).as_pointer())
        yield address
        address = builder.gep(address, [cgutils.intp_t(1)])


def _parts(builder: Any, row: Any) -> list[Any]:
    return [builder.extract_value(row, at) for at in range(len(row.type))]


@intrinsic  # type: ignore[untyped-decorator]
def load(typing_context: Any, rows: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        parts = [builder.load(address, align=4) for address in _addresses(context, builder, *call)]
        return cgutils.pack_struct(builder, parts)

    return _RowType(rows)(rows, place), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(typing_context: Any, rows: Any, place: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        addresses = _addresses(context, builder, signature, arguments)
        for part, address in zip(_parts(builder, arguments[2]), addresses, strict=True):
            builder.store(part, address, align=4)

    return (types.void(rows, place, row), generate) if rows.mutable and row == _RowType(rows) else None


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_row(typing_context: Any, rows: Any, place: Any) -> Any:
    """Start loading a row into the cache. Any place is safe."""

    def generate(context: Any, builder: Any, *call: Any) -> None:
        for address in _addresses(context, builder, *call):
            emit_prefetch(builder, builder.bitcast(address, cgutils.voidptr_t))

    return types.void(rows, place), generate


def _sum(builder: Any, vector: Any) -> Any:
    kind = ir.FunctionType(_FLOAT, [_FLOAT, vector.type])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{vector.type.count}f32")
    return builder.call(function, [_FLOAT(0), vector], fastmath=("reassoc", "nsz"))


@intrinsic  # type: ignore[untyped-decorator]
def dot(typing_context: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, rows: Any) -> Any:
        products = list(map(builder.fmul, *(_parts(builder, row) for row in rows)))
        lines = left.parts.count(_LINE)
        if lines:
            products[:lines] = [reduce(builder.fadd, products[:lines])]
        return reduce(builder.fadd, [_sum(builder, product) for product in products])

    return (types.float32(left, right), generate) if left == right else None


def _spread(builder: Any, number: Any, length: int) -> Any:
    first = builder.insert_element(ir.VectorType(_FLOAT, length)(ir.Undefined), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, length)(None))


def _define(operation: Callable[..., Any], first: type, instruction: str) -> None:
    @type_callable(operation)  # type: ignore[untyped-decorator]
    def result_type(context: Any) -> Callable[[Any, Any], Any]:
        return lambda left, right: right if isinstance(right, _RowType) and isinstance(left, first) else None

    @lower_builtin(operation, first, _RowType)  # type: ignore[untyped-decorator]
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if first is _RowType:
            left = _parts(builder, arguments[0])
        else:
            number = context.cast(builder, arguments[0], signature.args[0], types.float32)
            left = [_spread(builder, number, part) for part in signature.return_type.parts]
        pairs = zip(left, _parts(builder, arguments[1]), strict=True)
        return cgutils.pack_struct(builder, [getattr(builder, instruction)(*pair) for pair in pairs])


_define(operator.add, _RowType, "fadd")
_define(operator.sub, _RowType, "fsub")
_define(operator.mul, types.Number, "fmul")
