"""A matrix product's microkernel: eight rows against many items, with the scores left in cache.

Items are packed in *panels*, (panels, features + 1, SIMD width). Each item is one column of a
panel, and the last row holds a bias that is added to its products. Padding has the bias -inf.
Unlike BLAS, this gathers any eight rows without a copy, and a row's scores never depend on the
other rows.
"""

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import (
    SIMD_WIDTH,
    WIDE_SIMD_WIDTH,
    aligned_zeros,
    fits_eight_accumulators,
    load,
    multiply_add,
    splat,
    splat_wide,
    store,
)

MICROKERNEL_ROWS = 8


def empty_panels(items: int, features: int) -> np.ndarray:
    width = SIMD_WIDTH if items <= SIMD_WIDTH else WIDE_SIMD_WIDTH
    panels = aligned_zeros(-(-items // width), features + 1, width)
    panels[:, features] = -np.inf
    return panels


def pack_panels(items: np.ndarray, bias: np.ndarray | float) -> np.ndarray:
    """Panels for ``items`` (items, features)."""
    panels = empty_panels(*items.shape)
    panel, column = np.divmod(np.arange(len(items)), panels.shape[2])
    panels[panel, :-1, column] = items
    panels[panel, -1, column] = bias
    return panels


@kernel(inline=True, allocates=False)
def score_tile(
    rows: np.ndarray, row_indices: np.ndarray, panels: np.ndarray, scores: np.ndarray
) -> None:
    """``scores[t, j] = rows[row_indices[t]] · item[j] + bias[j]``, for the first eight t."""
    if panels.shape[2] == SIMD_WIDTH:
        _microkernel(rows, row_indices, panels, scores, splat(0.0))
    else:
        step = MICROKERNEL_ROWS if fits_eight_accumulators(splat_wide(0.0)) else 4
        for start in range(0, MICROKERNEL_ROWS, step):
            _microkernel(rows, row_indices[start:], panels, scores[start:], splat_wide(0.0))


@kernel(inline=True, allocates=False)
def _microkernel(
    rows: np.ndarray,
    row_indices: np.ndarray,
    panels: np.ndarray,
    scores: np.ndarray,
    template: object,
) -> None:
    features, width, stride = rows.shape[1], panels.shape[2], scores.shape[1]
    r0, r1, r2, r3 = row_indices[0], row_indices[1], row_indices[2], row_indices[3]
    # Without registers for eight accumulators, the upper four repeat the lower and are dropped.
    upper = row_indices[4 * fits_eight_accumulators(template) :]
    r4, r5, r6, r7 = upper[0], upper[1], upper[2], upper[3]
    for p in range(len(panels)):
        start = p * (features + 1) * width
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = load(panels, start + features * width, template)
        for f in range(features):
            items = load(panels, start + f * width, template)
            s0 = multiply_add(rows[r0, f], items, s0)
            s1 = multiply_add(rows[r1, f], items, s1)
            s2 = multiply_add(rows[r2, f], items, s2)
            s3 = multiply_add(rows[r3, f], items, s3)
            s4 = multiply_add(rows[r4, f], items, s4)
            s5 = multiply_add(rows[r5, f], items, s5)
            s6 = multiply_add(rows[r6, f], items, s6)
            s7 = multiply_add(rows[r7, f], items, s7)
        store(scores, p * width, s0)
        store(scores, p * width + stride, s1)
        store(scores, p * width + 2 * stride, s2)
        store(scores, p * width + 3 * stride, s3)
        if fits_eight_accumulators(template):
            store(scores, p * width + 4 * stride, s4)
            store(scores, p * width + 5 * stride, s5)
            store(scores, p * width + 6 * stride, s6)
            store(scores, p * width + 7 * stride, s7)
