"""Vectors as long as a row of factors, so that a whole row stays in registers through a loop."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from steepest.core.jit.simd import Vector, aligned_zeros

GROUP = 16


def padded_rows(rows: int, columns: int) -> np.ndarray:
    """float32 zeros with at least ``columns`` columns. Their number is a power of two, since the
    compiler's code for 48 lanes is five times slower than that for 64.
    """
    return aligned_zeros(rows, max(GROUP, 1 << (columns - 1).bit_length()))


def width_of(matrix: np.ndarray) -> tuple[int, ...]:
    """A tuple with a member for each group. The compiler knows a tuple's length, not an array's."""
    return (0,) * (matrix.shape[1] // GROUP)


def _zero_row(_: Any, width: Any) -> Any:
    lanes = GROUP * len(width)
    return Vector(lanes)(width), lambda *_: ir.VectorType(ir.FloatType(), lanes)(None)


zero_row: Any = intrinsic(_zero_row)


def _by_lane(operation: str) -> Any:
    def apply(_: Any, left: Any, right: Any) -> Any:
        return left(left, left), lambda _, builder, __, args: getattr(builder, operation)(*args)

    return intrinsic(apply)


times, divided = _by_lane("fmul"), _by_lane("fdiv")


def _dot(_: Any, left: Any, right: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, args: Any) -> Any:
        total = None
        for start in range(0, left.lanes, GROUP):
            picks = ir.VectorType(ir.IntType(32), GROUP)(list(range(start, start + GROUP)))
            groups = (builder.shuffle_vector(vector, vector, picks) for vector in args)
            product = builder.fmul(*groups, flags=("contract",))
            total = builder.fadd(product, total, flags=("contract",)) if start else product
        shape = ir.FunctionType(ir.FloatType(), [ir.FloatType(), product.type])
        name = f"llvm.vector.reduce.fadd.v{GROUP}f32"
        add_lanes = cgutils.get_or_insert_function(builder.module, shape, name)
        return builder.call(add_lanes, [ir.FloatType()(-0.0), total], fastmath=("reassoc",))

    return types.float32(left, left), build


dot: Any = intrinsic(_dot)
