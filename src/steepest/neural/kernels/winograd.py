"""Winograd's F(2x2, 3x3) convolution, after Lavin and Gray.

A 2x2 tile of outputs is Aᵀ[(GgGᵀ) ⊙ (BᵀdB)]A, for the 3x3 kernel g and the 4x4 patch d. That takes
16 products, where direct convolution takes 36. Input channels must fill whole SIMD vectors.
"""

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import SIMD_WIDTH, load, multiply_add, splat, store
from steepest.neural.kernels.direct import copy_padded, pool_strip
from steepest.neural.kernels.matmul import indexed_matmul
from steepest.neural.kernels.windows import ConvIndices

TILES = 24  # Transformed at a time.
_G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
KERNEL_TRANSFORM = np.kron(_G, _G)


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
