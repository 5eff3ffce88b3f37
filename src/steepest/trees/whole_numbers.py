"""Between int64 and float64, in loops that the compiler can vectorise.

Only AVX-512 converts a vector of them at once. Elsewhere a whole number is written into the low
bits of a large float, which is then subtracted. Both ways give the same result.
"""

from typing import Any

import numpy as np

from steepest.core.jit.kernels import inlined
from steepest.core.jit.simd import HAS_AVX512

SMALL_BITS = 50  # A small number lies within ±2**51, so a sum of this size has room to round up.
_UNIT = 1.5 * 2.0**52  # The last bit of this float is worth 1.
_UNIT_BITS = int(np.float64(_UNIT).view(np.int64))
_HIGH = 2.0**84  # And of this one, 2**32.
_HIGH_BITS = int(np.float64(_HIGH).view(np.int64))


@inlined
def small_to_float(whole: int) -> Any:
    if HAS_AVX512:
        return np.float64(whole)
    return np.int64(whole + _UNIT_BITS).view(np.float64) - _UNIT


@inlined
def to_float(whole: int) -> Any:
    if HAS_AVX512:
        return np.float64(whole)
    # Flipping the sign bit adds 2**63, which makes the high half positive.
    high = np.int64(upper_bits(whole, 32) ^ (_HIGH_BITS | 1 << 31)).view(np.float64)
    low = np.int64(whole & 0xFFFFFFFF | _UNIT_BITS).view(np.float64)
    return (high - (_HIGH + 2.0**63 + _UNIT)) + low


@inlined
def round_small(value: float) -> Any:
    if HAS_AVX512:
        return np.int64(np.rint(value))
    return np.float64(value + _UNIT).view(np.int64) - _UNIT_BITS


@inlined
def round_any(value: float) -> Any:
    if HAS_AVX512:
        return np.int64(np.rint(value))
    high = np.rint(value * 2.0**-32)
    return (round_small(high) << 32) + round_small(value - high * 2.0**32)


@inlined
def upper_bits(whole: int, shift: int) -> Any:
    """``whole >> shift`` with zeros shifted in: AVX2 has no shift that keeps the sign."""
    return np.int64(np.uint64(whole) >> np.uint64(shift))
