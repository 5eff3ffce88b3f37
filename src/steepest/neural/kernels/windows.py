"""Sliding windows, as tables of memory offsets for the convolution and pooling kernels.

Images are (height, width, channels) in C order; a signal is an image one pixel high. With these
offsets a convolution is ``out[i] = Σ_j image[starts[i] + taps[j]] · kernel[j]``, an implicit
im2col product. Both of its gradients have the same form.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from steepest.core.jit.simd import SIMD_WIDTH, WIDE_SIMD_WIDTH

Pair = tuple[int, int]
# Small images are taken several at a time, so that a pass over the weights serves many pixels.
GROUP_PIXELS = 160


class Window(NamedTuple):
    """``padding`` is ((top, bottom), (left, right))."""

    size: Pair
    stride: Pair
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))

    def padded_size(self, height: int, width: int) -> Pair:
        return height + sum(self.padding[0]), width + sum(self.padding[1])

    def output_size(self, height: int, width: int) -> Pair:
        """The number of window positions on each axis."""
        padded_height, padded_width = self.padded_size(height, width)
        return (
            (padded_height - self.size[0]) // self.stride[0] + 1,
            (padded_width - self.size[1]) // self.stride[1] + 1,
        )


class ConvIndices(NamedTuple):
    """Offsets for one group of images. Output pixels are ordered by pooling window."""

    row_starts: np.ndarray  # Of each row of pixels, in the padded input.
    starts: np.ndarray  # Of each output pixel's window, in the padded input.
    taps: np.ndarray  # Of each kernel entry, from the window's start.
    gradient_offsets: np.ndarray  # Of each output pixel, in the padded output gradient.
    backward_starts: np.ndarray  # Of each input pixel's window, in that gradient.
    backward_taps: np.ndarray  # Of each entry of the flipped kernel, from that window's start.
    input_size: int
    gradient_size: int


def simd_padded(channels: int) -> int:
    """``channels``, rounded up to whole SIMD vectors."""
    return -(-channels // SIMD_WIDTH) * SIMD_WIDTH


def panel_width(channels: int) -> int:
    """The columns that one register tile of a matrix product covers."""
    return WIDE_SIMD_WIDTH if simd_padded(channels) % WIDE_SIMD_WIDTH == 0 else SIMD_WIDTH


def group_size(images: int, pixels: int) -> int:
    """The most images, up to about ``GROUP_PIXELS`` pixels, that divide the batch evenly."""
    max_size = -(-GROUP_PIXELS // pixels)
    return max(size for size in range(1, max_size + 1) if images % size == 0)


def _grid(*axes: tuple[int, int], origin: int = 0) -> np.ndarray:
    """The offsets that nested loops visit. Each loop is given as (count, stride)."""
    offsets = np.ix_(*(np.arange(count) * step for count, step in axes))
    return np.ravel(origin + sum(offsets)).astype(np.uint32)


@functools.lru_cache(maxsize=256)
def conv_indices(shape: tuple[int, ...], filters: int, window: Window, pool: Pair) -> ConvIndices:
    """The offsets for a group of ``shape`` (images, height, width, channels)."""
    images, height, width, channels = shape
    (top, _), (left, _) = window.padding
    padded_height, padded_width = window.padded_size(height, width)
    out_height, out_width = window.output_size(height, width)

    def output_pixels(image: int, row: int, pixel: int, origin: int = 0) -> np.ndarray:
        row, pixel = row * window.stride[0], pixel * window.stride[1]
        pools = ((out_height // pool[0], row * pool[0]), (out_width // pool[1], pixel * pool[1]))
        return _grid((images, image), *pools, (pool[0], row), (pool[1], pixel), origin=origin)

    row = padded_width * channels
    # The output gradient is dilated by the stride, and padded so that every window fits.
    padded_filters = simd_padded(filters)
    gradient_row = (padded_width + window.size[1] - 1) * padded_filters
    gradient_image = (padded_height + window.size[0] - 1) * gradient_row
    border = (window.size[0] - 1) * gradient_row + (window.size[1] - 1) * padded_filters
    return ConvIndices(
        row_starts=_grid(
            (images, padded_height * row), (height, row), origin=top * row + left * channels
        ),
        starts=output_pixels(padded_height * row, row, channels),
        taps=_grid((window.size[0], row), (window.size[1] * channels, 1)),
        gradient_offsets=output_pixels(gradient_image, gradient_row, padded_filters, border),
        backward_starts=_grid(
            (images, gradient_image),
            (height, gradient_row),
            (width, padded_filters),
            origin=top * gradient_row + left * padded_filters,
        ),
        backward_taps=_grid(
            (window.size[0], gradient_row), (window.size[1], padded_filters), (filters, 1)
        ),
        input_size=images * padded_height * row,
        gradient_size=images * gradient_image,
    )


@functools.lru_cache(maxsize=256)
def pool_indices(shape: tuple[int, ...], window: Window) -> np.ndarray:
    """The offsets of each window's pixels in one image. Padding repeats the nearest pixel."""

    def axis_offsets(axis: int) -> np.ndarray:
        starts = np.arange(window.output_size(*shape[:2])[axis]) * window.stride[axis]
        cells = starts[:, None] + np.arange(window.size[axis]) - window.padding[axis][0]
        return cells.clip(0, shape[axis] - 1) * math.prod(shape[axis + 1 :])

    offsets = axis_offsets(0)[:, None, :, None] + axis_offsets(1)[None, :, None, :]
    return offsets.ravel().astype(np.uint32)
