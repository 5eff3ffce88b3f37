"""Direct convolution and its gradients, one group of images at a time to stay in the cache.

Arrays are flat. ``windows`` explains the tables of offsets, and ``pooling`` the masks.
"""

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import SIMD_WIDTH, load, multiply_add, splat, store
from steepest.neural.kernels.matmul import indexed_matmul
from steepest.neural.kernels.pooling import max_pool, max_pool_backward
from steepest.neural.kernels.windows import ConvIndices


@kernel(allocates=False)
def copy_padded(images: np.ndarray, row_starts: np.ndarray, padded: np.ndarray) -> None:
    """Copy the images' rows into the interior of a zero-padded buffer."""
    length = len(images) // len(row_starts)
    for row in range(len(row_starts)):
        source, target = images[row * length :], padded[row_starts[row] :]
        for i in range(length):
            target[i] = source[i]


@kernel(allocates=False)
def pool_strip(
    strip: np.ndarray,
    strip_rows: np.ndarray,
    first: int,
    pool_size: int,
    bias: np.ndarray,
    lower_bound: float,
    out: np.ndarray,
    masks: np.ndarray,
    raw: np.ndarray,
    moment_sums: np.ndarray,
) -> None:
    """Pool a strip of convolved pixels, which starts at the group's pixel ``first``.

    For batch norm ``raw`` is not empty. The strip is then copied there, and each channel's sum and
    sum of squares are added to ``moment_sums``.
    """
    width = len(bias)
    pooled, window_masks = out[first // pool_size * width :], masks[first * width // SIMD_WIDTH :]
    max_pool(strip, strip_rows, pool_size, bias, lower_bound, pooled, window_masks)
    for channel in range(0, width * (len(raw) > 0), SIMD_WIDTH):
        # Shifting by the first pixel keeps the float32 sums accurate when the mean is large.
        origin = load(strip, channel, splat(0.0))
        total = squares = splat(0.0)
        for row in strip_rows:
            value = load(strip, row + channel, origin)
            store(raw, first * width + row + channel, value)
            deviation = multiply_add(-1.0, origin, value)
            total = multiply_add(1.0, deviation, total)
            squares = multiply_add(deviation, deviation, squares)
        store(strip, channel, total)
        for f in range(channel, channel + SIMD_WIDTH):
            z = np.float64(raw[first * width + f])
            moment_sums[0, f] += strip[f] + z * len(strip_rows)
            moment_sums[1, f] += z * (2.0 * strip[f] + z * len(strip_rows))
        store(strip, channel, squares)
        for f in range(channel, channel + SIMD_WIDTH):
            moment_sums[1, f] += strip[f]


@kernel(allocates=False)
def conv_forward(
    groups: np.ndarray,
    indices: ConvIndices,
    panels: np.ndarray,
    panel_width: int,
    bias: np.ndarray,
    lower_bound: float,
    pool_size: int,
    factor_rows: np.ndarray,
    strip_rows: np.ndarray,
    padded: np.ndarray,
    strip: np.ndarray,
    out: np.ndarray,
    masks: np.ndarray,
    raw: np.ndarray,
    moment_sums: np.ndarray,
) -> None:
    """Convolve and pool each of ``groups``. ``padded`` (zeros) and ``strip`` are scratch."""
    width, panel_step, accumulate = len(bias), len(factor_rows) * panel_width, np.bool_(False)
    weights = (panels, factor_rows, panel_width, panel_step)
    for group in range(len(groups)):
        copy_padded(groups[group], indices.row_starts, padded)
        results = (out[group], masks[group], raw[group], moment_sums)
        for first in range(0, len(indices.starts), len(strip_rows)):
            starts = indices.starts[first : first + len(strip_rows)]
            indexed_matmul(padded, starts, indices.taps, *weights, strip, width, accumulate)
            pixel_rows = strip_rows[: len(starts)]
            pool_strip(strip, pixel_rows, first, pool_size, bias, lower_bound, *results)


@kernel(allocates=False)
def unpool(
    gradient: np.ndarray,
    masks: np.ndarray,
    raw: np.ndarray,
    affine: np.ndarray,
    offsets: np.ndarray,
    pool_size: int,
    out: np.ndarray,
    bias_gradient: np.ndarray,
) -> None:
    """Write the gradient of each convolved pixel at its one of ``offsets``, and add to the bias's.

    Through batch norm's moments, each ``raw`` value z has the extra gradient
    ``affine[0] + affine[1] · z``.
    """
    width, overwrite = len(bias_gradient), np.bool_(False)
    max_pool_backward(gradient, masks, offsets, pool_size, overwrite, out, bias_gradient)
    for channel in range(0, width * (len(raw) > 0), SIMD_WIDTH):
        a, b = load(affine, channel, splat(0.0)), load(affine, width + channel, splat(0.0))
        for pixel, offset in enumerate(offsets):
            extra = multiply_add(b, load(raw, pixel * width + channel, a), a)
            store(out, offset + channel, multiply_add(1.0, extra, load(out, offset + channel, a)))


@kernel(allocates=False)
def conv_backward(
    groups: np.ndarray,
    gradient: np.ndarray,
    masks: np.ndarray,
    raw: np.ndarray,
    affine: np.ndarray,
    indices: ConvIndices,
    pool_size: int,
    panel_width: int,
    flipped: np.ndarray,
    flipped_rows: np.ndarray,
    flipped_panel_width: int,
    padded: np.ndarray,
    dilated: np.ndarray,
    kernel_gradient: np.ndarray,
    bias_gradient: np.ndarray,
    input_gradient: np.ndarray,
) -> None:
    """Add to the kernel's and the bias's gradients, and write the input's unless it is empty."""
    width = len(bias_gradient)
    padded_channels = input_gradient.shape[1] // len(indices.backward_starts)
    overwrite, accumulate = np.bool_(False), np.bool_(True)
    weights = (flipped, flipped_rows, flipped_panel_width, len(flipped_rows) * flipped_panel_width)
    offsets = indices.gradient_offsets
    for group in range(len(groups)):
        copy_padded(groups[group], indices.row_starts, padded)
        sources = (gradient[group], masks[group], raw[group], affine)
        unpool(*sources, offsets, pool_size, dilated, bias_gradient)
        for first in range(0, len(indices.starts), 256):  # Blocks that stay in the cache.
            starts = indices.starts[first : first + 256]
            deltas = (dilated, offsets[first : first + 256], panel_width, panel_width)
            indexed_matmul(
                padded, indices.taps, starts, *deltas, kernel_gradient, width, accumulate
            )
        windows = (dilated, indices.backward_starts, indices.backward_taps)
        indexed_matmul(*windows, *weights, input_gradient[group], padded_channels, overwrite)
