"""A register-tiled matrix product that reads its operands through tables of offsets."""

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import (
    SIMD_WIDTH,
    fits_eight_accumulators,
    load,
    multiply_add,
    splat,
    splat_wide,
    store,
)


@kernel(inline=True, allocates=False)
def matmul_columns(
    source: np.ndarray,
    starts: np.ndarray,
    taps: np.ndarray,
    factors: np.ndarray,
    factor_rows: np.ndarray,
    out: np.ndarray,
    width: int,
    accumulate: bool,
    zero: object,
) -> None:
    """One SIMD vector of ``indexed_matmul``'s columns, with six or eight rows in registers."""
    last, eight_rows = len(starts) - 1, fits_eight_accumulators(zero)
    for i0 in range(0, len(starts), 8 if eight_rows else 6):
        # Past the end the last row is repeated, and stores the same sum again.
        i1, i2, i3, i4 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last), min(i0 + 4, last)
        i5, i6, i7 = min(i0 + 5, last), min(i0 + 6, last), min(i0 + 7, last)
        r0, r1, r2, r3 = starts[i0], starts[i1], starts[i2], starts[i3]
        r4, r5, r6, r7 = starts[i4], starts[i5], starts[i6], starts[i7]
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zero
        if accumulate:
            s0, s1 = load(out, i0 * width, zero), load(out, i1 * width, zero)
            s2, s3 = load(out, i2 * width, zero), load(out, i3 * width, zero)
            s4, s5 = load(out, i4 * width, zero), load(out, i5 * width, zero)
            s6, s7 = load(out, i6 * width, zero), load(out, i7 * width, zero)
        for j in range(len(taps)):
            tap, factor = taps[j], load(factors, factor_rows[j], zero)
            s0 = multiply_add(source[r0 + tap], factor, s0)
            s1 = multiply_add(source[r1 + tap], factor, s1)
            s2 = multiply_add(source[r2 + tap], factor, s2)
            s3 = multiply_add(source[r3 + tap], factor, s3)
            s4 = multiply_add(source[r4 + tap], factor, s4)
            s5 = multiply_add(source[r5 + tap], factor, s5)
            s6 = multiply_add(source[r6 + tap], factor, s6)
            s7 = multiply_add(source[r7 + tap], factor, s7)
        store(out, i0 * width, s0)
        store(out, i1 * width, s1)
        store(out, i2 * width, s2)
        store(out, i3 * width, s3)
        store(out, i4 * width, s4)
        store(out, i5 * width, s5)
        if eight_rows:
            store(out, i6 * width, s6)
            store(out, i7 * width, s7)


@kernel(allocates=False)
def indexed_matmul(
    source: np.ndarray,
    starts: np.ndarray,
    taps: np.ndarray,
    factors: np.ndarray,
    factor_rows: np.ndarray,
    panel_width: int,
    panel_step: int,
    out: np.ndarray,
    width: int,
    accumulate: bool,
) -> None:
    """``out[i] = Σ_j source[starts[i] + taps[j]] · F[j]``, for rows of ``width`` columns.

    Row j of F has its first ``panel_width`` columns at ``factors[factor_rows[j]]``, and each
    further panel ``panel_step`` later.
    """
    for panel in range(width // panel_width):
        panel_factors, columns = factors[panel * panel_step :], out[panel * panel_width :]
        operands = (source, starts, taps, panel_factors, factor_rows, columns, width, accumulate)
        if panel_width == SIMD_WIDTH:
            matmul_columns(*operands, splat(0.0))
        else:
            matmul_columns(*operands, splat_wide(0.0))
