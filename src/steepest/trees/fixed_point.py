"""Conversions between float64 and the int64 of fixed-point sums, in loops that can be vectorised.

Only AVX-512 has vector instructions for them. Elsewhere the integer is written into the low bits of
a large "magic" float, which is then subtracted. Both ways give the same result.
"""

import numpy as np

from steepest.core.jit.kernels import inlined
from steepest.core.jit.simd import HAS_AVX512

SMALL_BITS = 50  # The `small` functions take ±2**51, which leaves such a sum room to round up.
_MAGIC = 1.5 * 2.0**52  # Its last bit is worth 1.
_MAGIC_BITS = int(np.float64(_MAGIC).view(np.int64))
_MAGIC_HIGH = 2.0**84  # Its last bit is worth 2**32.
_MAGIC_HIGH_BITS = int(np.float64(_MAGIC_HIGH).view(np.int64))


@inlined
def small_to_float(integer: int) -> float:
    if HAS_AVX512:
        return np.float64(integer)
    return np.int64(integer + _MAGIC_BITS).view(np.float64) - _MAGIC


@inlined
def to_float(integer: int) -> float:
    if HAS_AVX512:
        return np.float64(integer)
    # Flipping the sign bit adds 2**63, which makes the high half positive.
    high_bits = logical_shift_right(integer, 32) ^ (_MAGIC_HIGH_BITS | 1 << 31)
    high = np.int64(high_bits).view(np.float64)
    low = np.int64(integer & 0xFFFFFFFF | _MAGIC_BITS).view(np.float64)
    return (high - (_MAGIC_HIGH + 2.0**63 + _MAGIC)) + low


@inlined
def round_small_to_int(value: float) -> np.int64:
    if HAS_AVX512:
        return np.int64(np.rint(value))
    return np.float64(value + _MAGIC).view(np.int64) - _MAGIC_BITS


@inlined
def round_to_int(value: float) -> np.int64:
    if HAS_AVX512:
        return np.int64(np.rint(value))
    high = np.rint(value * 2.0**-32)
    return (round_small_to_int(high) << 32) + round_small_to_int(value - high * 2.0**32)


@inlined
def logical_shift_right(integer: int, shift: int) -> np.int64:
    """``integer >> shift`` with zeros shifted in: AVX2 has no shift that keeps the sign."""
    return np.int64(np.uint64(integer) >> np.uint64(shift))
