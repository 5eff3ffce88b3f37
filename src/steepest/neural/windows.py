"""Where a window lies as it slides over images, as tables of positions for ``window_kernels``.

Images are (height, width, channels) in C order; a signal is an image one pixel high. With pixels
and window cells named by their positions in memory, a convolution is
``out[i] = Σ_j image[starts[i] + taps[j]] · kernel[j]``, and so are both of its gradients.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from steepest.core.jit.simd import LANES, WIDE_LANES

Pair = tuple[int, int]
# Small images are taken several at a time, so that a pass over the weights serves many pixels.
GROUP_PIXELS = 160


class Window(NamedTuple):
    """``padding`` is ((top, bottom), (left, right))."""

    size: Pair
    stride: Pair
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))

    def padded(self, height: int, width: int) -> Pair:
        return height + sum(self.padding[0]), width + sum(self.padding[1])

    def places(self, height: int, width: int) -> Pair:
        """How many times the window fits, down and across."""
        tall, wide = self.padded(height, width)
        return (
            (tall - self.size[0]) // self.stride[0] + 1,
            (wide - self.size[1]) // self.stride[1] + 1,
        )


class Tables(NamedTuple):
    """Positions for one group of images. Output pixels come pooling window by pooling window."""

    image_rows: np.ndarray  # Each row of pixels, in the padded input.
    starts: np.ndarray  # Each output pixel's window, in the padded input.
    taps: np.ndarray  # Each kernel entry, from the window's start.
    slots: np.ndarray  # Each output pixel, in the padded gradient of the output.
    back_starts: np.ndarray  # Each input pixel's window, in that gradient.
    back_taps: np.ndarray  # Each entry of the flipped kernel, from that window's start.
    input_size: int
    gradient_size: int


def whole_vectors(channels: int) -> int:
    return -(-channels // LANES) * LANES


def panel_lanes(channels: int) -> int:
    return WIDE_LANES if whole_vectors(channels) % WIDE_LANES == 0 else LANES


def group_size(images: int, pixels: int) -> int:
    most = -(-GROUP_PIXELS // pixels)
    return max(size for size in range(1, most + 1) if images % size == 0)


def _grid(*axes: tuple[int, int], origin: int = 0) -> np.ndarray:
    """The positions of a nest of loops, each given as (count, step)."""
    steps = np.ix_(*(np.arange(count) * step for count, step in axes))
    return np.ravel(origin + sum(steps)).astype(np.uint32)


@functools.lru_cache(maxsize=256)
def convolution_tables(shape: tuple[int, ...], filters: int, window: Window, pool: Pair) -> Tables:
    """Tables for a group of ``shape`` (images, height, width, channels)."""
    images, height, width, channels = shape
    (top, _), (left, _) = window.padding
    tall, wide = window.padded(height, width)
    down, across = window.places(height, width)

    def output_pixels(image: int, row: int, pixel: int, origin: int = 0) -> np.ndarray:
        row, pixel = row * window.stride[0], pixel * window.stride[1]
        pools = ((down // pool[0], row * pool[0]), (across // pool[1], pixel * pool[1]))
        return _grid((images, image), *pools, (pool[0], row), (pool[1], pixel), origin=origin)

    row = wide * channels
    # The gradient is spread out by the stride, and framed so that no window leaves it.
    depth = whole_vectors(filters)
    back_row = (wide + window.size[1] - 1) * depth
    back_image = (tall + window.size[0] - 1) * back_row
    frame = (window.size[0] - 1) * back_row + (window.size[1] - 1) * depth
    return Tables(
        _grid((images, tall * row), (height, row), origin=top * row + left * channels),
        output_pixels(tall * row, row, channels),
        _grid((window.size[0], row), (window.size[1] * channels, 1)),
        output_pixels(back_image, back_row, depth, frame),
        _grid(
            (images, back_image),
            (height, back_row),
            (width, depth),
            origin=top * back_row + left * depth,
        ),
        _grid((window.size[0], back_row), (window.size[1], depth), (filters, 1)),
        images * tall * row,
        images * back_image,
    )


@functools.lru_cache(maxsize=256)
def pooling_members(shape: tuple[int, ...], window: Window) -> np.ndarray:
    """The pixels of each window in one image. A cell in the padding repeats the nearest pixel."""

    def along(axis: int) -> np.ndarray:
        firsts = np.arange(window.places(*shape[:2])[axis]) * window.stride[axis]
        cells = firsts[:, None] + np.arange(window.size[axis]) - window.padding[axis][0]
        return cells.clip(0, shape[axis] - 1) * math.prod(shape[axis + 1 :])

    return (along(0)[:, None, :, None] + along(1)[None, :, None, :]).ravel().astype(np.uint32)
