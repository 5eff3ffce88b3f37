"""SIMD vectors of float32, for kernels whose accumulators must stay in registers.

The compiler vectorises plain loops well, but not a matrix product's microkernel or an argmax.
These are LLVM's portable vector operations, so they compile for any processor. ``load`` and
``store`` take a flat index into a C-contiguous array.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import models, register_model

from steepest.core.jit.intrinsics import emit_pointer, intrinsic

# The compile target's features, which may differ from the host's. Numba keys its cache by them,
# and the SIMD width is a constant in the cached code.
_FEATURES = getattr(config, "CPU_FEATURES", None)
HAS_AVX512 = "+avx512f" in (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES)
SIMD_WIDTH = 16 if HAS_AVX512 else 8
WIDE_SIMD_WIDTH = 2 * SIMD_WIDTH
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def aligned_zeros(*shape: int) -> np.ndarray:
    """float32 zeros that start on a cache line: a load that straddles two costs double."""
    size = math.prod(shape)
    buffer = np.zeros(size + 15, np.float32)
    start = -buffer.__array_interface__["data"][0] % 64 // 4
    return buffer[start : start + size].reshape(shape)


class SimdVector(types.Type):
    """Numba's type for a SIMD vector. Only loads, stores and ``multiply_add`` take float64."""

    dtype = types.float32

    def __init__(self, lanes: int, dtype: Any = types.float32) -> None:
        self.lanes, self.dtype = lanes, dtype
        super().__init__(name=f"{dtype}x{lanes}")


@register_model(SimdVector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: SimdVector) -> None:
        element_type = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element_type, vector.lanes))


def emit_splat(builder: Any, scalar: Any, lanes: int) -> Any:
    """Emit the IR that copies ``scalar`` to every lane of a vector."""
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, lanes)(None))


def _call_llvm(builder: Any, name: str, return_type: Any, *arguments: Any, **flags: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments, **flags)


def _vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, vector: Any
) -> Any:
    count = getattr(vector, "count", 0)  # A prefetch may point anywhere.
    pointer = emit_pointer(context, builder, array_type, array, index, count)
    return builder.bitcast(pointer, vector.as_pointer())


def _make_splat(lanes: int, dtype: Any = types.float32) -> Any:
    def splat_value(_: Any, value: Any) -> Any:
        return SimdVector(lanes, dtype)(dtype), lambda _, b, __, args: emit_splat(b, args[0], lanes)

    return intrinsic(splat_value)


# Each gives a vector with its argument in every lane.
splat = _make_splat(SIMD_WIDTH)
splat_wide = _make_splat(WIDE_SIMD_WIDTH)
splat_float64 = _make_splat(8, types.float64)  # One cache line.


@intrinsic
def fits_eight_accumulators(_: Any, template: Any) -> Any:
    """Whether eight accumulators of this type leave enough registers for their operands.

    It is a compile-time constant, so the compiler removes the accumulators that go unused.
    """
    fits = HAS_AVX512 or template.lanes * template.dtype.bitwidth <= 32 * SIMD_WIDTH
    return types.boolean(template), lambda *_: ir.IntType(1)(fits)


@intrinsic
def load(_: Any, array: Any, index: Any, template: Any) -> Any:
    """Load a vector of ``template``'s type from ``array.flat[index:]``. int32 is converted."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        stored_type = ir.VectorType(context.get_data_type(array.dtype), template.lanes)
        pointer = _vector_pointer(context, builder, array, args[0], args[1], stored_type)
        values = builder.load(pointer, align=4, typ=stored_type)
        return values if array.dtype == template.dtype else builder.sitofp(values, args[2].type)

    is_supported = array.dtype in (template.dtype, types.int32)
    return (template(array, types.intp, template), emit) if is_supported else None


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        pointer = _vector_pointer(context, builder, array, args[0], args[1], args[2].type)
        builder.store(args[2], pointer, align=4)

    return (types.void(array, types.intp, vector), emit) if array.dtype == vector.dtype else None


@intrinsic
def multiply_add(_: Any, factor: Any, vector: Any, addend: Any) -> Any:
    """``factor * vector + addend``, where ``factor`` is a number or a vector."""
    is_vector = isinstance(factor, SimdVector)

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        left = args[0] if is_vector else emit_splat(builder, args[0], vector.lanes)
        name = f"llvm.fmuladd.v{vector.lanes}f{vector.dtype.bitwidth}"
        return _call_llvm(builder, name, left.type, left, *args[1:])

    return vector(factor if is_vector else vector.dtype, vector, vector), emit


def _make_select(comparison: str) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, *args), *args)

    def select(_: Any, left: Any, right: Any) -> Any:
        return left(left, right), emit

    return intrinsic(select)


# Elementwise maximum and minimum. They give ``right`` where either is NaN.
simd_max = _make_select(">")
simd_min = _make_select("<")


@intrinsic
def select_greater(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Elementwise ``then if left > right else otherwise``."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args[:2]), *args[2:])

    return left(left, left, left, left), emit


def _make_reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        vector = args[0]
        while half := vector.type.count // 2:
            index_type = ir.VectorType(_INT32, half)
            halves = index_type(list(range(half))), index_type(list(range(half, 2 * half)))
            vector = combine(builder, *(builder.shuffle_vector(vector, vector, p) for p in halves))
        return builder.extract_element(vector, _INT32(0))

    def reduce(_: Any, vector: Any) -> Any:
        return types.float32(vector), emit

    return intrinsic(reduce)


# Horizontal reductions of a vector to one number.
reduce_max = _make_reduction(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
reduce_add = _make_reduction(lambda b, x, y: b.fadd(x, y))


@intrinsic
def greater_equal_mask(_: Any, vector: Any, limit: Any) -> Any:
    """A bit mask of the elements that are at least ``limit``, or NaN."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered(">=", args[0], emit_splat(builder, args[1], vector.lanes))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.lanes)), _INT64)

    return types.int64(vector, types.float32), emit


@intrinsic
def trailing_zeros(_: Any, mask: Any) -> Any:
    """Count trailing zeros: the index of the lowest set bit."""
    return types.int64(types.int64), lambda _, b, __, args: b.cttz(args[0], ir.IntType(1)(0))


@intrinsic
def blend(_: Any, mask: Any, if_set: Any, if_clear: Any) -> Any:
    """Take element i from ``if_set`` where bit i of ``mask`` is set, else from ``if_clear``."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        narrow = builder.trunc(args[0], ir.IntType(if_set.lanes))
        flags = builder.bitcast(narrow, ir.VectorType(ir.IntType(1), if_set.lanes))
        return builder.select(flags, args[1], args[2])

    return if_set(types.int64, if_set, if_clear), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading ``array.flat[index]`` into the cache."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        pointer = _vector_pointer(context, builder, array, args[0], args[1], ir.IntType(8))
        _call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *map(_INT32, (0, 3, 1)))

    return types.void(array, types.intp), emit
