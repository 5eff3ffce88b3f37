"""Convolution and max pooling of NumPy arrays: plan the work, and run the kernels on our threads.

Blocks of images depend on the shapes alone, so sums are the same on any number of threads.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from steepest.core.jit.simd import SIMD_WIDTH, aligned_zeros
from steepest.core.threads import map_threads, row_blocks, sum_blocks
from steepest.neural.kernels import direct, pooling, winograd
from steepest.neural.kernels.windows import (
    ConvIndices,
    Pair,
    Window,
    conv_indices,
    group_size,
    panel_width,
    pool_indices,
    simd_padded,
)

_MAX_BLOCKS = 16
# Work is counted in multiplications. A block below the minimum does not repay waking a thread, and
# the work is split beyond two blocks only if each can reach the target.
_MIN_BLOCK_WORK, _TARGET_BLOCK_WORK = 20_000_000, 150_000_000
_POOLING_WORK = 24  # For each value.
_STRIP_PIXELS = 72  # Convolved at a time, and pooled while they are in the cache.

OutputSpecs = list[tuple[tuple[int, ...], type]]  # The shape and dtype of each output.


class ConvPlan(NamedTuple):
    """A batch as groups of images that share ``indices``, and as blocks of groups for threads."""

    indices: ConvIndices
    groups: int
    blocks: list[slice]
    pool_size: int


class ConvSpec(NamedTuple):
    """A fused convolution, bias, max pooling and optional ReLU.

    ``shape`` is an image's (height, width, channels). ``batch_moments`` is for batch norm: it keeps
    the raw values from before the bias, and gives their means and variances.
    """

    shape: tuple[int, ...]
    filters: int
    window: Window
    pool: Pair
    relu: bool
    batch_moments: bool = False

    @property
    def is_winograd(self) -> bool:
        height, width = self.window.output_size(*self.shape[:2])
        in_tiles = self.pool == (2, 2) or (self.pool == (1, 1) and height % 2 == width % 2 == 0)
        return in_tiles and self.window[:2] == ((3, 3), (1, 1)) and self.shape[2] % SIMD_WIDTH == 0

    def plan(self, images: int, speedup: int = 1, tile_pixels: int = 1) -> ConvPlan:
        """For a method that needs 1 / ``speedup`` of direct convolution's multiplications, and
        whose matrix products have a row for every ``tile_pixels`` output pixels.
        """
        image_pixels = math.prod(self.window.output_size(*self.shape[:2]))
        size = group_size(images, -(-image_pixels // tile_pixels))
        pixel_order = (2, 2) if self.is_winograd else self.pool
        indices = conv_indices((size, *self.shape), self.filters, self.window, pixel_order)
        groups = images // size
        pixels = groups * len(indices.starts)
        work = pixels * (len(indices.taps) // speedup + _POOLING_WORK) * simd_padded(self.filters)
        max_blocks = min(
            _MAX_BLOCKS, max(work // _TARGET_BLOCK_WORK, 2), work // _MIN_BLOCK_WORK, pixels // 128
        )
        n_blocks = 1 << max(max_blocks, 1).bit_length() - 1  # A power of two.
        blocks = row_blocks(groups, -(-groups // n_blocks))
        return ConvPlan(
            indices=indices, groups=groups, blocks=blocks, pool_size=math.prod(self.pool)
        )

    def dense_plan(self, images: int) -> ConvPlan:
        """For the forward pass, and for gradients that are not sparse."""
        return self.plan(images, 2, tile_pixels=4) if self.is_winograd else self.plan(images)

    def pack_kernel(self, kernel: Any) -> Any:
        """The kernel (height, width, channels, filters) in the order in which it is read."""
        if not self.is_winograd:
            return to_panels(kernel.reshape(-1, self.filters)).ravel()
        return to_panels(winograd.transform_kernel(kernel)).reshape(16, -1)

    def padded_for_winograd(self, kernel: Any) -> tuple["ConvSpec", Any]:
        """The spec and kernel for ``pad_channels(images)``, if that adds at most a half, which
        Winograd's saving then repays. Otherwise they are as they were.
        """
        padded = self._replace(shape=(*self.shape[:2], simd_padded(self.shape[2])))
        if padded.is_winograd and 3 * self.shape[2] >= 2 * padded.shape[2]:
            return padded, pad_channels(kernel.swapaxes(2, 3)).swapaxes(2, 3)
        return self, kernel

    def unpack_output(self, out: Any) -> Any:
        """The first output of ``conv_function`` as (rows, height, width, filters)."""
        if self.is_winograd and self.pool == (1, 1):  # Its pixels are ordered by 2x2 tile.
            rows, height, width, channels = out.shape
            out = out.reshape(rows, height // 2, width // 2, 2, 2, channels).swapaxes(2, 3)
            out = out.reshape(rows, height, width, channels)
        return out[..., : self.filters]


def pad_channels(array: Any) -> Any:
    """A NumPy or JAX array, padded with zeros so that its last axis fills whole SIMD vectors."""
    if not (padding := simd_padded(array.shape[-1]) - array.shape[-1]):
        return array
    xp = array.__array_namespace__()
    return xp.concatenate([array, xp.zeros((*array.shape[:-1], padding), array.dtype)], axis=-1)


def to_panels(matrix: Any) -> Any:
    """(..., panels, rows, panel width), so that the columns of a register tile are contiguous."""
    width = panel_width(matrix.shape[-1])
    return pad_channels(matrix).reshape(*matrix.shape[:-1], -1, width).swapaxes(-2, -3)


def strided_offsets(count: int, stride: int) -> np.ndarray:
    return np.arange(0, count * stride, stride, dtype=np.uint32)


@functools.lru_cache(maxsize=256)
def conv_function(spec: ConvSpec, count: int) -> tuple[Callable[..., None], OutputSpecs]:
    """``run(images, packed kernel, bias, *outputs)`` for ``count`` images, and its outputs.

    Those are the result, the pooling masks, the raw values, and their means and variances.
    """
    channels, width, panel = spec.shape[2], simd_padded(spec.filters), panel_width(spec.filters)
    indices, groups, blocks, pool_size = spec.dense_plan(count)
    plane_shapes: list[tuple[int, ...]] = []
    if spec.is_winograd:
        conv_forward, tiles = winograd.conv_forward, winograd.TILES
        strip_rows = strided_offsets(4 * tiles, width)
        offsets = [strided_offsets(channels, panel), strip_rows, strided_offsets(tiles, channels)]
        plane_shapes = [winograd.plane_shape(channels), winograd.plane_shape(width)]
    else:
        conv_forward = direct.conv_forward
        strip_rows = strided_offsets(-(-_STRIP_PIXELS // pool_size) * pool_size, width)
        offsets = [strided_offsets(len(indices.taps), panel), strip_rows]
    scratch_shapes = [(indices.input_size,), (len(strip_rows) * width,), *plane_shapes]
    pixels, lower_bound = groups * len(indices.starts), 0.0 if spec.relu else -np.inf

    def run(images: np.ndarray, packed: np.ndarray, bias: np.ndarray, *outputs: np.ndarray) -> None:
        grouped = [array.reshape(groups, array.size // groups) for array in (images, *outputs[:3])]
        shared = (indices, packed, panel, bias, lower_bound, pool_size, *offsets)

        def run_block(block: slice) -> np.ndarray:
            inputs, out, masks, raw = (array[block] for array in grouped)
            scratch = (aligned_zeros(*shape) for shape in scratch_shapes)
            moment_sums = np.zeros((2, width))
            conv_forward(inputs, *shared, *scratch, out, masks, raw, moment_sums)
            return moment_sums

        moment_sums = sum_blocks(run_block, blocks)
        outputs[3][:] = moment_sums
        if spec.batch_moments:
            mean, mean_square = moment_sums / pixels
            outputs[3][:] = mean, np.maximum(mean_square - mean**2, 0)

    out_height, out_width = spec.window.output_size(*spec.shape[:2])
    return run, [
        ((count, out_height // spec.pool[0], out_width // spec.pool[1], width), np.float32),
        ((pixels * width // SIMD_WIDTH,), np.uint16),
        ((pixels * width * spec.batch_moments,), np.float32),
        ((2, width), np.float32),
    ]


def prepare_conv(
    spec: ConvSpec, kernel: np.ndarray, bias: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """The convolution as a function of images, with its weights packed once."""
    spec, kernel = spec.padded_for_winograd(kernel)
    unaligned = spec.pack_kernel(kernel)
    packed, bias = aligned_zeros(*unaligned.shape), np.array(pad_channels(bias), np.float32)
    packed[...] = unaligned

    def convolve(images: np.ndarray) -> np.ndarray:
        images = pad_channels(images) if spec.is_winograd else images
        return spec.unpack_output(call(*conv_function(spec, len(images)), images, packed, bias))

    return convolve


def call(
    function: Callable[..., None], outputs: OutputSpecs, images: np.ndarray, *weights: np.ndarray
) -> np.ndarray:
    """Run what ``conv_function`` or ``pool_function`` returned, and give its first output."""
    buffers: list[np.ndarray] = [np.empty(*output) for output in outputs]
    copy = None if images.flags.writeable else True  # The kernels are compiled for writable arrays.
    function(np.array(images, np.float32, copy=copy, order="C"), *weights, *buffers)
    return buffers[0]


def for_each_image(pool_image: Callable[[int], None], images: np.ndarray) -> None:
    def run_block(block: slice) -> None:
        for index in range(block.start, block.stop):
            pool_image(index)

    block_size = max(1, _MIN_BLOCK_WORK // _POOLING_WORK // images[0].size)
    map_threads(run_block, row_blocks(len(images), block_size))


def pool_function(
    shape: tuple[int, ...], window: Window
) -> tuple[Callable[..., None], OutputSpecs]:
    """``run(images, maxima, masks)`` for a batch of ``shape``, whose channels are padded."""
    count, width = shape[0], shape[-1]
    offsets = pool_indices(shape[1:], window)
    shared = (offsets, math.prod(window.size), aligned_zeros(width), -np.inf)

    def run(images: np.ndarray, out: np.ndarray, masks: np.ndarray) -> None:
        images, out = images.reshape(count, -1), out.reshape(count, -1)
        for_each_image(lambda i: pooling.max_pool(images[i], *shared, out[i], masks[i]), images)

    return run, [
        ((count, *window.output_size(*shape[1:3]), width), np.float32),
        ((count, len(offsets) * width // SIMD_WIDTH), np.uint16),
    ]
