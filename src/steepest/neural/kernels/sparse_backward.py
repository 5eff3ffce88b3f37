"""A convolution's gradients as sparse products, for when max pooling and ReLU follow it.

Only a pooling window's maximum has a gradient, and only if it passed the ReLU: about one value in
seven. So both gradients are sums over lists of those values.
"""

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import SIMD_WIDTH, load, multiply_add, splat, store, trailing_zeros
from steepest.neural.kernels.direct import copy_padded
from steepest.neural.kernels.windows import ConvIndices

WINDOWS_PER_LIST = 64
ACCUMULATORS = 9  # SIMD vectors summed at a time. A 3x3 window holds a multiple of nine.


@kernel(inline=True, allocates=False)
def _add_to(out: np.ndarray, start: int, vector: object) -> None:
    store(out, start, multiply_add(1.0, load(out, start, vector), vector))


@kernel(allocates=False)
def _sparse_matmul(
    values: np.ndarray,
    offsets: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    source: np.ndarray,
    source_taps: np.ndarray,
    out: np.ndarray,
    out_starts: np.ndarray,
    out_taps: np.ndarray,
) -> None:
    """A sparse matrix, whose row i has the entries ``begins[i]:ends[i]``, times a dense one.

    For row i and tap t, it adds Σ_e values[e] · (the vector at ``offsets[e] + source_taps[t]``) to
    the vector at ``out_starts[i] + out_taps[t]``. The taps are a multiple of ``ACCUMULATORS``.
    """
    zero = splat(0.0)
    for first in range(0, len(source_taps), ACCUMULATORS):
        a, b = source_taps[first:], out_taps[first:]
        a0, a1, a2, a3, a4, a5, a6, a7, a8 = a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8]
        for i in range(len(out_starts)):
            if begins[i] == ends[i]:
                continue
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = s8 = zero
            for entry in range(begins[i], ends[i]):
                value, offset = values[np.uint64(entry)], offsets[np.uint64(entry)]
                s0 = multiply_add(value, load(source, offset + a0, zero), s0)
                s1 = multiply_add(value, load(source, offset + a1, zero), s1)
                s2 = multiply_add(value, load(source, offset + a2, zero), s2)
                s3 = multiply_add(value, load(source, offset + a3, zero), s3)
                s4 = multiply_add(value, load(source, offset + a4, zero), s4)
                s5 = multiply_add(value, load(source, offset + a5, zero), s5)
                s6 = multiply_add(value, load(source, offset + a6, zero), s6)
                s7 = multiply_add(value, load(source, offset + a7, zero), s7)
                s8 = multiply_add(value, load(source, offset + a8, zero), s8)
            start = out_starts[i]
            _add_to(out, start + b[0], s0)
            _add_to(out, start + b[1], s1)
            _add_to(out, start + b[2], s2)
            _add_to(out, start + b[3], s3)
            _add_to(out, start + b[4], s4)
            _add_to(out, start + b[5], s5)
            _add_to(out, start + b[6], s6)
            _add_to(out, start + b[7], s7)
            _add_to(out, start + b[8], s8)


@kernel(allocates=False)
def _list_nonzeros(
    gradient: np.ndarray,
    masks: np.ndarray,
    starts: np.ndarray,
    pool_size: int,
    filter_starts: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    bounds: np.ndarray,
    bias_gradient: np.ndarray,
) -> None:
    """List the gradient's nonzero entries twice: in row 0 by pixel, and in row 1 by filter.

    Pixel i's list ends at ``bounds[0, i + 1]``; filter f's spans ``bounds[1:, f]``.
    """
    width = len(bias_gradient)
    vectors = width // SIMD_WIDTH
    for k in range(width):  # An odd stride spreads the lists over the cache sets.
        bounds[1, k] = bounds[2, k] = k * (WINDOWS_PER_LIST + 1)
    count = np.uint64(0)
    for pixel in range(len(starts)):
        pooled = gradient[pixel // pool_size * width :]
        pixel_masks, start = masks[pixel * vectors :], starts[pixel]
        for first in range(0, vectors, 64 // SIMD_WIDTH):
            bits = np.int64(0)
            for vector in range(first, min(first + 64 // SIMD_WIDTH, vectors)):
                bits |= np.int64(pixel_masks[np.uint64(vector)]) << (vector - first) * SIMD_WIDTH
            while bits:
                f = np.uint64(first * SIMD_WIDTH + trailing_zeros(bits))
                bits &= bits - 1
                value, end = pooled[f], bounds[2, f]
                values[0, count], offsets[0, count] = value, filter_starts[f]
                values[1, end], offsets[1, end] = value, start
                bounds[2, f] = end + 1
                bias_gradient[f] += value
                count += np.uint64(1)
        bounds[0, pixel + 1] = count


@kernel(allocates=False)
def conv_backward(
    groups: np.ndarray,
    gradient: np.ndarray,
    masks: np.ndarray,
    indices: ConvIndices,
    pool_size: int,
    filters: np.ndarray,
    filter_starts: np.ndarray,
    filter_taps: np.ndarray,
    image_taps: np.ndarray,
    padded: np.ndarray,
    padded_gradient: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    bounds: np.ndarray,
    filter_gradient: np.ndarray,
    bias_gradient: np.ndarray,
    input_gradient: np.ndarray,
) -> None:
    """``direct.conv_backward``, with a row for each filter in the kernel and in its gradient.

    Padding taps read zeros in ``filters``, and write to padding columns of ``filter_gradient``.
    """
    width, length = len(bias_gradient), input_gradient.shape[1] // len(indices.row_starts)
    for group in range(len(groups)):
        copy_padded(groups[group], indices.row_starts, padded)
        for i in range(len(padded_gradient)):
            padded_gradient[i] = 0
        for first in range(0, len(indices.starts), WINDOWS_PER_LIST * pool_size):
            starts = indices.starts[first : first + WINDOWS_PER_LIST * pool_size]
            pooled = gradient[group][first // pool_size * width :]
            window_masks = masks[group][first * width // SIMD_WIDTH :]
            out = (values, offsets, bounds, bias_gradient)
            _list_nonzeros(pooled, window_masks, starts, pool_size, filter_starts, *out)
            by_filter = (values[1], offsets[1], bounds[1], bounds[2])
            _sparse_matmul(
                *by_filter, padded, image_taps, filter_gradient, filter_starts, filter_taps
            )
            if length:
                by_pixel = (values[0], offsets[0], bounds[0], bounds[0][1:])
                _sparse_matmul(*by_pixel, filters, filter_taps, padded_gradient, starts, image_taps)
        for row in range(len(indices.row_starts)):
            source = padded_gradient[indices.row_starts[row] :]
            target = input_gradient[group][row * length :]
            for i in range(length):
                target[i] = source[i]
