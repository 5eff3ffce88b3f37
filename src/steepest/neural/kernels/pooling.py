"""Max pooling, fused with the bias and the ReLU, and its gradient.

Arrays are flat, and channels are padded to whole SIMD vectors. A *mask* has a bit for each channel
of a vector: set if that pixel held its window's maximum and passed the ReLU.
"""

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import (
    SIMD_WIDTH,
    blend,
    greater_equal_mask,
    load,
    multiply_add,
    simd_max,
    splat,
    store,
)


@kernel(allocates=False)
def max_pool(
    values: np.ndarray,
    offsets: np.ndarray,
    pool_size: int,
    bias: np.ndarray,
    lower_bound: float,
    out: np.ndarray,
    masks: np.ndarray,
) -> None:
    """``out = max(lower_bound, bias + each window's maximum)``, and the masks."""
    width, lower_bounds = len(bias), splat(lower_bound)
    vectors = width // SIMD_WIDTH
    for window in range(len(offsets) // pool_size):
        first = window * pool_size
        for vector in range(vectors):
            channel = vector * SIMD_WIDTH
            maximum = load(values, offsets[np.uint64(first)] + channel, lower_bounds)
            for cell in range(first + 1, first + pool_size):
                maximum = simd_max(
                    maximum, load(values, offsets[np.uint64(cell)] + channel, lower_bounds)
                )
            biased = multiply_add(1.0, maximum, load(bias, channel, lower_bounds))
            store(out, window * width + channel, simd_max(lower_bounds, biased))
            unclaimed = ~greater_equal_mask(multiply_add(-1.0, biased, lower_bounds), 0.0)
            for cell in range(first, first + pool_size):
                value = load(values, offsets[np.uint64(cell)] + channel, lower_bounds)
                won = greater_equal_mask(multiply_add(-1.0, maximum, value), 0.0) & unclaimed
                masks[np.uint64(cell * vectors + vector)] = won
                unclaimed &= ~won


@kernel(allocates=False)
def max_pool_backward(
    gradient: np.ndarray,
    masks: np.ndarray,
    offsets: np.ndarray,
    pool_size: int,
    accumulate: bool,
    out: np.ndarray,
    bias_gradient: np.ndarray,
) -> None:
    """Route each window's gradient to the pixel that held its maximum; the others get zero."""
    width, zero = len(bias_gradient), splat(0.0)
    vectors = width // SIMD_WIDTH
    for vector in range(vectors):
        channel = vector * SIMD_WIDTH
        total = load(bias_gradient, channel, zero)
        for window in range(len(offsets) // pool_size):
            window_gradient, claimed = load(gradient, window * width + channel, zero), 0
            for cell in range(window * pool_size, (window + 1) * pool_size):
                won = masks[np.uint64(cell * vectors + vector)]
                offset = offsets[np.uint64(cell)] + channel
                claimed |= won
                routed = blend(won, window_gradient, zero)
                if accumulate:
                    routed = multiply_add(1.0, routed, load(out, offset, zero))
                store(out, offset, routed)
            total = multiply_add(1.0, blend(claimed, window_gradient, zero), total)
        store(bias_gradient, channel, total)
