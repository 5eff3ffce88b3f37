"""SIMD vectors as wide as an embedding, so that a whole row stays in registers through a loop."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from steepest.core.jit.simd import SimdVector, aligned_zeros

CACHE_LINE_FLOATS = 16


def padded_zeros(n_rows: int, n_columns: int) -> np.ndarray:
    """float32 zeros, with the columns rounded up to a power of two.

    LLVM's code for other widths is slow: 48 floats take five times as long as 64.
    """
    return aligned_zeros(n_rows, max(CACHE_LINE_FLOATS, 1 << (n_columns - 1).bit_length()))


def static_width(matrix: np.ndarray) -> tuple[int, ...]:
    """A tuple with one element for each cache line of a row.

    A tuple's length is part of its Numba type, so a kernel knows the width when it compiles.
    """
    return (0,) * (matrix.shape[1] // CACHE_LINE_FLOATS)


def _zero_vector(_: Any, width: Any) -> Any:
    size = CACHE_LINE_FLOATS * len(width)
    return SimdVector(size)(width), lambda *_: ir.VectorType(ir.FloatType(), size)(None)


def _elementwise(operation: str) -> Any:
    def apply(_: Any, left: Any, right: Any) -> Any:
        return left(left, left), lambda _, builder, __, args: getattr(builder, operation)(*args)

    return intrinsic(apply)


def _dot(_: Any, left: Any, right: Any) -> Any:
    def codegen(_: Any, builder: Any, __: Any, args: Any) -> Any:
        size, total = CACHE_LINE_FLOATS, None
        for start in range(0, args[0].type.count, size):
            mask = ir.VectorType(ir.IntType(32), size)(list(range(start, start + size)))
            slices = (builder.shuffle_vector(vector, vector, mask) for vector in args)
            product = builder.fmul(*slices, flags=("contract",))
            total = builder.fadd(product, total, flags=("contract",)) if start else product
        signature = ir.FunctionType(ir.FloatType(), [ir.FloatType(), product.type])
        name = f"llvm.vector.reduce.fadd.v{size}f32"
        horizontal_sum = cgutils.get_or_insert_function(builder.module, signature, name)
        return builder.call(horizontal_sum, [ir.FloatType()(-0.0), total], fastmath=("reassoc",))

    return types.float32(left, left), codegen


zero_vector: Any = intrinsic(_zero_vector)
multiply = _elementwise("fmul")
divide = _elementwise("fdiv")
dot: Any = intrinsic(_dot)
