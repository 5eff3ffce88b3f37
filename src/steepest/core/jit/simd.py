"""Vectors of float32 for kernels, where a sum must stay in registers through a loop.

The compiler vectorises plain loops well, but not a matrix product's tile or a search for the best
lane. These are LLVM's portable vector operations, so they compile for any processor. ``load`` and
``store`` count positions from the start of a C-contiguous array, and check no bounds.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils, codegen
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # Its annotation wants the typing context from callers.
# The target's features, not the host's: they name the cached code, which has the lanes built in.
_FEATURES = getattr(config, "CPU_FEATURES", None)
HAS_AVX512 = "+avx512f" in (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES)
LANES = 16 if HAS_AVX512 else 8
WIDE_LANES = 2 * LANES
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def aligned_zeros(*shape: int) -> np.ndarray:
    """float32 zeros that start on a cache line: a load that straddles two costs double."""
    size = math.prod(shape)
    spare = np.zeros(size + 15, np.float32)
    start = -spare.__array_interface__["data"][0] % 64 // 4
    return spare[start : start + size].reshape(shape)


class Vector(types.Type):
    """Numba's type for so many lanes. Loading, storing and ``multiply_add`` also take float64."""

    dtype = types.float32

    def __init__(self, lanes: int, dtype: Any = types.float32) -> None:
        self.lanes, self.dtype = lanes, dtype
        super().__init__(name=f"{dtype}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def spread(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, lanes)(None))


def _call(builder: Any, name: str, returns: Any, *arguments: Any, **flags: Any) -> Any:
    shape = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, shape, name)
    return builder.call(function, arguments, **flags)


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any, vector: Any) -> Any:
    start = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(start, [at]), vector.as_pointer())


def _filler(lanes: int, dtype: Any = types.float32) -> Any:
    def fill(_: Any, value: Any) -> Any:
        return Vector(lanes, dtype)(dtype), lambda _, b, __, args: spread(b, args[0], lanes)

    return intrinsic(fill)


filled = _filler(LANES)
filled_wide = _filler(WIDE_LANES)
filled_doubles = _filler(8, types.float64)  # One cache line.


@intrinsic
def has_room_for_eight(_: Any, like: Any) -> Any:
    """Whether eight sums like this leave registers for their terms. It is known when compiling,
    so the sums that a kernel does not then store cost nothing.
    """
    fits = HAS_AVX512 or like.lanes * like.dtype.bitwidth <= 32 * LANES
    return types.boolean(like), lambda *_: ir.IntType(1)(fits)


@intrinsic
def load(_: Any, array: Any, at: Any, like: Any) -> Any:
    """As many values from ``at`` on as the vector ``like`` has lanes. int32 is converted."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), like.lanes)
        address = _address(context, builder, array, args[0], args[1], stored)
        values = builder.load(address, align=4, typ=stored)
        return values if array.dtype == like.dtype else builder.sitofp(values, args[2].type)

    is_usable = array.dtype in (like.dtype, types.int32)
    return (like(array, types.intp, like), build) if is_usable else None


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], args[2].type)
        builder.store(args[2], address, align=4)

    return (types.void(array, types.intp, vector), build) if array.dtype == vector.dtype else None


@intrinsic
def multiply_add(_: Any, factor: Any, vector: Any, addend: Any) -> Any:
    """``factor * vector + addend``, where ``factor`` is a number or a vector."""
    is_vector = isinstance(factor, Vector)

    def build(_: Any, builder: Any, __: Any, args: Any) -> Any:
        left = args[0] if is_vector else spread(builder, args[0], vector.lanes)
        name = f"llvm.fmuladd.v{vector.lanes}f{vector.dtype.bitwidth}"
        return _call(builder, name, left.type, left, *args[1:])

    return vector(factor if is_vector else vector.dtype, vector, vector), build


def _chooser(comparison: str) -> Any:
    def build(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, *args), *args)

    def choose(_: Any, left: Any, right: Any) -> Any:
        return left(left, right), build

    return intrinsic(choose)


# Lane by lane; ``right`` where either is NaN.
larger = _chooser(">")
smaller = _chooser("<")


@intrinsic
def where_greater(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args[:2]), *args[2:])

    return left(left, left, left, left), build


def _reducer(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def build(_: Any, builder: Any, __: Any, args: Any) -> Any:
        vector = args[0]
        while half := vector.type.count // 2:
            picks = (ir.VectorType(_INT32, half)(list(range(at, at + half))) for at in (0, half))
            vector = combine(builder, *(builder.shuffle_vector(vector, vector, p) for p in picks))
        return builder.extract_element(vector, _INT32(0))

    def reduce(_: Any, vector: Any) -> Any:
        return types.float32(vector), build

    return intrinsic(reduce)


largest_lane = _reducer(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
sum_of_lanes = _reducer(lambda b, x, y: b.fadd(x, y))


@intrinsic
def lanes_not_below(_: Any, vector: Any, limit: Any) -> Any:
    """An integer with a bit set for each lane that is at least ``limit``, or NaN."""

    def build(_: Any, builder: Any, __: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered(">=", args[0], spread(builder, args[1], vector.lanes))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.lanes)), _INT64)

    return types.int64(vector, types.float32), build


@intrinsic
def first_lane(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""
    return types.int64(types.int64), lambda _, b, __, args: b.cttz(args[0], ir.IntType(1)(0))


@intrinsic
def blend(_: Any, bits: Any, where_set: Any, elsewhere: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, args: Any) -> Any:
        narrow = builder.trunc(args[0], ir.IntType(where_set.lanes))
        flags = builder.bitcast(narrow, ir.VectorType(ir.IntType(1), where_set.lanes))
        return builder.select(flags, args[1], args[2])

    return where_set(types.int64, where_set, elsewhere), build


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to bring the value at ``at`` into the cache."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(_INT32, (0, 3, 1)))

    return types.void(array, types.intp), build
