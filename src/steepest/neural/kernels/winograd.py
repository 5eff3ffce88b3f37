"""Winograd's F(2x2, 3x3) convolution, after Lavin and Gray.

A 2x2 tile of outputs is Aᵀ[(GgGᵀ) ⊙ (BᵀdB)]A, for the 3x3 kernel g and the 4x4 patch d. That takes
16 products, where direct convolution takes 36. Input channels must fill whole SIMD vectors.
The gradients take the transposes of the same steps, in reverse, and save as much.
"""

from typing import Any

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import SIMD_WIDTH, load, multiply_add, splat, store
from steepest.neural.kernels.direct import copy_padded, pool_strip, unpool
from steepest.neural.kernels.matmul import indexed_matmul
from steepest.neural.kernels.windows import ConvIndices

TILES = 24  # Transformed at a time.
_G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
KERNEL_TRANSFORM = np.kron(_G, _G)


def transform_kernel(kernel: Any) -> Any:
    """GgGᵀ as (16, channels, filters), from a NumPy or JAX array (3, 3, channels, filters)."""
    return (KERNEL_TRANSFORM @ kernel.reshape(9, -1)).reshape(16, *kernel.shape[2:])


def plane_shape(channels: int) -> tuple[int, int]:
    """One vector of padding keeps the 16 planes from sharing cache sets."""
    return 16, TILES * channels + SIMD_WIDTH


@kernel(inline=True, allocates=False)
def _add(left: object, right: object) -> object:
    return multiply_add(1.0, right, left)


@kernel(inline=True, allocates=False)
def _subtract(left: object, right: object) -> object:
    return multiply_add(-1.0, right, left)


@kernel(inline=True, allocates=False)
def _input_transform_1d(d0: object, d1: object, d2: object, d3: object) -> tuple:
    """Bᵀd"""
    return _subtract(d0, d2), _add(d1, d2), _subtract(d2, d1), _subtract(d1, d3)


@kernel(inline=True, allocates=False)
def _output_transform_1d(m0: object, m1: object, m2: object, m3: object) -> tuple:
    """Aᵀm"""
    return _add(_add(m0, m1), m2), _subtract(_subtract(m1, m2), m3)


@kernel(inline=True, allocates=False)
def _load_four(values: np.ndarray, start: int, stride: int) -> tuple:
    like = splat(0.0)
    first, second = load(values, start, like), load(values, start + stride, like)
    third, fourth = load(values, start + 2 * stride, like), load(values, start + 3 * stride, like)
    return first, second, third, fourth


@kernel(inline=True, allocates=False)
def _store_four(out: np.ndarray, start: int, stride: int, vectors: tuple) -> None:
    store(out, start, vectors[0])
    store(out, start + stride, vectors[1])
    store(out, start + 2 * stride, vectors[2])
    store(out, start + 3 * stride, vectors[3])


@kernel(allocates=False)
def _transform_input(
    padded: np.ndarray, starts: np.ndarray, row: int, channels: int, planes: np.ndarray
) -> None:
    """BᵀdB of each tile's 4x4 patch d. Each of its 16 entries goes to its own plane."""
    plane = planes.shape[1]
    for tile in range(len(starts) // 4):
        for channel in range(0, channels, SIMD_WIDTH):
            corner, offset = starts[4 * tile] + channel, tile * channels + channel
            a = _input_transform_1d(*_load_four(padded, corner, channels))
            b = _input_transform_1d(*_load_four(padded, corner + row, channels))
            c = _input_transform_1d(*_load_four(padded, corner + 2 * row, channels))
            d = _input_transform_1d(*_load_four(padded, corner + 3 * row, channels))
            _store_four(planes, offset, 4 * plane, _input_transform_1d(a[0], b[0], c[0], d[0]))
            _store_four(
                planes, offset + plane, 4 * plane, _input_transform_1d(a[1], b[1], c[1], d[1])
            )
            _store_four(
                planes, offset + 2 * plane, 4 * plane, _input_transform_1d(a[2], b[2], c[2], d[2])
            )
            _store_four(
                planes, offset + 3 * plane, 4 * plane, _input_transform_1d(a[3], b[3], c[3], d[3])
            )


@kernel(allocates=False)
def _transform_output(planes: np.ndarray, tiles: int, width: int, strip: np.ndarray) -> None:
    """AᵀmA of each tile's 16 products m, which gives its four output pixels."""
    plane = planes.shape[1]
    for tile in range(tiles):
        for channel in range(0, width, SIMD_WIDTH):
            offset = tile * width + channel
            a = _output_transform_1d(*_load_four(planes, offset, 4 * plane))
            b = _output_transform_1d(*_load_four(planes, offset + plane, 4 * plane))
            c = _output_transform_1d(*_load_four(planes, offset + 2 * plane, 4 * plane))
            d = _output_transform_1d(*_load_four(planes, offset + 3 * plane, 4 * plane))
            top = _output_transform_1d(a[0], b[0], c[0], d[0])
            bottom = _output_transform_1d(a[1], b[1], c[1], d[1])
            _store_four(strip, 4 * tile * width + channel, width, top + bottom)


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
    plane_rows: np.ndarray,
    padded: np.ndarray,
    strip: np.ndarray,
    input_planes: np.ndarray,
    output_planes: np.ndarray,
    out: np.ndarray,
    masks: np.ndarray,
    raw: np.ndarray,
    moment_sums: np.ndarray,
) -> None:
    """``direct.conv_forward`` by tiles of 2x2. ``panels`` holds the 16 transformed kernels."""
    width, channels, accumulate = len(bias), len(factor_rows), np.bool_(False)
    taps, row = indices.taps[:channels], np.int64(indices.taps[3 * channels])
    panel_step = channels * panel_width
    for group in range(len(groups)):
        copy_padded(groups[group], indices.row_starts, padded)
        for first in range(0, len(indices.starts), 4 * TILES):
            starts = indices.starts[first : first + 4 * TILES]
            rows = plane_rows[: len(starts) // 4]
            _transform_input(padded, starts, row, channels, input_planes)
            for k in range(16):
                weights = (panels[k], factor_rows, panel_width, panel_step)
                products = output_planes[k]
                indexed_matmul(input_planes[k], rows, taps, *weights, products, width, accumulate)
            _transform_output(output_planes, len(rows), width, strip)
            results = (out[group], masks[group], raw[group], moment_sums)
            pixel_rows = strip_rows[: len(starts)]
            pool_strip(strip, pixel_rows, first, pool_size, bias, lower_bound, *results)


@kernel(inline=True, allocates=False)
def _output_gradient_1d(y0: object, y1: object) -> tuple:
    """Ay"""
    return y0, _add(y0, y1), _subtract(y0, y1), _subtract(splat(0.0), y1)


@kernel(inline=True, allocates=False)
def _input_gradient_1d(v0: object, v1: object, v2: object, v3: object) -> tuple:
    """Bv"""
    second, third = _add(_subtract(v1, v2), v3), _subtract(_add(v1, v2), v0)
    return v0, second, third, _subtract(splat(0.0), v3)


@kernel(allocates=False)
def _transform_output_gradient(
    strip: np.ndarray, tiles: int, width: int, planes: np.ndarray
) -> None:
    """AyAᵀ of each tile's four pixels y, which is the gradient of its 16 products."""
    plane = planes.shape[1]
    for tile in range(tiles):
        for channel in range(0, width, SIMD_WIDTH):
            y = _load_four(strip, 4 * tile * width + channel, width)
            top, bottom = _output_gradient_1d(y[0], y[1]), _output_gradient_1d(y[2], y[3])
            for column in range(4):
                start = tile * width + channel + column * plane
                _store_four(
                    planes, start, 4 * plane, _output_gradient_1d(top[column], bottom[column])
                )


@kernel(allocates=False)
def _add_input_gradient(
    planes: np.ndarray, starts: np.ndarray, row: int, channels: int, padded: np.ndarray
) -> None:
    """Add BvBᵀ of each tile's 16 entries v to its 4x4 patch. Neighbouring patches overlap."""
    plane = planes.shape[1]
    for tile in range(len(starts) // 4):
        for channel in range(0, channels, SIMD_WIDTH):
            corner, offset = starts[4 * tile] + channel, tile * channels + channel
            a = _input_gradient_1d(*_load_four(planes, offset, 4 * plane))
            b = _input_gradient_1d(*_load_four(planes, offset + plane, 4 * plane))
            c = _input_gradient_1d(*_load_four(planes, offset + 2 * plane, 4 * plane))
            d = _input_gradient_1d(*_load_four(planes, offset + 3 * plane, 4 * plane))
            for y in range(4):
                pixels = _input_gradient_1d(a[y], b[y], c[y], d[y])
                for x in range(4):
                    at = corner + y * row + x * channels
                    store(padded, at, _add(pixels[x], load(padded, at, pixels[x])))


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
    transposed: np.ndarray,
    transposed_rows: np.ndarray,
    transposed_panel_width: int,
    filter_taps: np.ndarray,
    strip_rows: np.ndarray,
    plane_rows: np.ndarray,
    padded: np.ndarray,
    padded_gradient: np.ndarray,
    strip: np.ndarray,
    input_planes: np.ndarray,
    output_planes: np.ndarray,
    kernel_gradient: np.ndarray,
    bias_gradient: np.ndarray,
    input_gradient: np.ndarray,
) -> None:
    """``direct.conv_backward`` by tiles of 2x2. ``kernel_gradient`` is that of the 16 transformed
    kernels, and ``transposed`` holds those with a row for each filter.
    """
    width, channels = len(bias_gradient), len(indices.taps) // 9
    taps, row = indices.taps[:channels], np.int64(indices.taps[3 * channels])
    overwrite, accumulate, has_input = np.bool_(False), np.bool_(True), input_gradient.shape[1] > 0
    panel_step = len(transposed_rows) * transposed_panel_width
    for group in range(len(groups)):
        copy_padded(groups[group], indices.row_starts, padded)
        for first in range(0, len(indices.starts), 4 * TILES):
            starts = indices.starts[first : first + 4 * TILES]
            tiles = len(starts) // 4
            rows, tile_rows = plane_rows[:tiles], strip_rows[:tiles]
            pooled = gradient[group, first // pool_size * width :]
            sources = (masks[group, first * width // SIMD_WIDTH :], raw[group, first * width :])
            pixel_rows = strip_rows[: len(starts)]
            unpool(pooled, *sources, affine, pixel_rows, pool_size, strip, bias_gradient)
            _transform_output_gradient(strip, tiles, width, output_planes)
            _transform_input(padded, starts, row, channels, input_planes)
            for k in range(16):
                inputs, sums = input_planes[k], kernel_gradient[k * channels * width :]
                deltas = (output_planes[k], tile_rows, panel_width, panel_width)
                indexed_matmul(inputs, taps, rows, *deltas, sums, width, accumulate)
                if has_input:  # Its gradient takes the place of the input, which has served.
                    panels = transposed[k * len(transposed_rows) * channels :]
                    weights = (panels, transposed_rows, transposed_panel_width, panel_step)
                    products = (output_planes[k], tile_rows, filter_taps)
                    indexed_matmul(*products, *weights, inputs, channels, overwrite)
            if has_input:
                _add_input_gradient(input_planes, starts, row, channels, padded_gradient)
        _take_interior(padded_gradient, indices.row_starts, input_gradient[group])


@kernel(allocates=False)
def _take_interior(padded: np.ndarray, row_starts: np.ndarray, images: np.ndarray) -> None:
    """The reverse of ``copy_padded``. It leaves zeros, for the next group's sums."""
    length = len(images) // len(row_starts)
    for row in range(len(row_starts)):
        source, target = padded[row_starts[row] :], images[row * length :]
        for i in range(length):
            target[i], source[i] = source[i], 0.0
