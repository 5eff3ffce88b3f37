"""Convolution and max pooling of NumPy arrays, by ``window_kernels`` on our threads.

The bounds of a block of images depend on the shapes alone, so sums are the same on any number of
threads.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from steepest.core.jit.simd import LANES, aligned_zeros
from steepest.core.threads import map_threads, row_blocks, sum_blocks
from steepest.neural import pooled_kernels
from steepest.neural import window_kernels as kernels
from steepest.neural.windows import (
    Pair,
    Tables,
    Window,
    convolution_tables,
    group_size,
    panel_lanes,
    pooling_members,
    whole_vectors,
)

MOST_BLOCKS = 16
# Products in a block. Less is not worth a hand-over to a thread, or more hand-overs than one.
LEAST_WORK, AMPLE_WORK = 20_000_000, 150_000_000
Outputs = list[tuple[tuple[int, ...], Any]]  # The shape and type of each.


class Plan(NamedTuple):
    tables: Tables
    groups: int
    blocks: list[slice]
    cells: int


class Convolution(NamedTuple):
    """Convolve images of ``shape`` (height, width, channels), add the bias, take each ``pool``'s
    maximum, and apply ReLU if asked. One that ``measures`` also keeps the values before the bias,
    and gives their means and variances.
    """

    shape: tuple[int, ...]
    filters: int
    window: Window
    pool: Pair
    relu: bool
    measures: bool = False

    @property
    def is_winograd(self) -> bool:
        down, across = self.window.places(*self.shape[:2])
        in_fours = self.pool == (2, 2) or (self.pool == (1, 1) and down % 2 == across % 2 == 0)
        return in_fours and self.window[:2] == ((3, 3), (1, 1)) and self.shape[2] % LANES == 0

    def plan(self, images: int, saving: int, rows_share: int = 1) -> Plan:
        """Groups of images, and blocks of groups, for a method that divides the products by
        ``saving``, and takes ``rows_share`` pixels as one row of them.
        """
        size = group_size(images, -(-math.prod(self.window.places(*self.shape[:2])) // rows_share))
        order = (2, 2) if self.is_winograd else self.pool
        tables = convolution_tables((size, *self.shape), self.filters, self.window, order)
        groups = images // size
        pixels = groups * len(tables.starts)
        # Pooling a value costs about as much as 24 products.
        work = pixels * (len(tables.taps) // saving + 24) * whole_vectors(self.filters)
        wanted = min(MOST_BLOCKS, max(work // AMPLE_WORK, 2), work // LEAST_WORK, pixels // 128)
        blocks = 1 << max(wanted, 1).bit_length() - 1
        return Plan(tables, groups, row_blocks(groups, -(-groups // blocks)), math.prod(self.pool))

    def packed(self, kernel: Any) -> Any:
        """The kernel (height, width, channels, filters) in the order in which it is read."""
        if not self.is_winograd:
            return panels(kernel.reshape(-1, self.filters)).ravel()
        transformed = pooled_kernels.KERNEL_TRANSFORM @ kernel.reshape(9, -1)
        return panels(transformed.reshape(16, -1, self.filters)).reshape(16, -1)

    def as_images(self, out: Any) -> Any:
        """The first output of ``forward`` as (rows, height, width, filters)."""
        if self.is_winograd and self.pool == (1, 1):  # Its pixels come in squares of four.
            rows, down, across, width = out.shape
            out = out.reshape(rows, down // 2, across // 2, 2, 2, width).swapaxes(2, 3)
            out = out.reshape(rows, down, across, width)
        return out[..., : self.filters]


def widened(array: Any) -> Any:
    """With zeros, so that the last axis fills whole vectors."""
    if not (spare := whole_vectors(array.shape[-1]) - array.shape[-1]):
        return array
    xp = array.__array_namespace__()
    return xp.concatenate([array, xp.zeros((*array.shape[:-1], spare), array.dtype)], axis=-1)


def panels(matrix: Any) -> Any:
    """(..., panels, rows, lanes): the columns that one tile reads lie together."""
    lanes = panel_lanes(matrix.shape[-1])
    return widened(matrix).reshape(*matrix.shape[:-1], -1, lanes).swapaxes(-2, -3)


def steps(count: int, step: int) -> np.ndarray:
    return np.arange(0, count * step, step, dtype=np.uint32)


@functools.lru_cache(maxsize=256)
def forward(how: Convolution, count: int) -> tuple[Callable[..., None], Outputs]:
    """A function of ``count`` images, the packed kernel and the bias, and the outputs that it
    fills: the result, the masks, the values that are kept, and their means and variances.
    """
    channels, width, lanes = how.shape[2], whole_vectors(how.filters), panel_lanes(how.filters)
    tables, groups, blocks, cells = how.plan(count, *((2, 4) if how.is_winograd else (1, 1)))
    scratch: list[tuple[int, ...]] = []
    if how.is_winograd:
        convolver, tiles = pooled_kernels.convolve_3x3, pooled_kernels.TILES
        layout = [steps(channels, lanes), steps(4 * tiles, width), steps(tiles, channels)]
        # The spare vector keeps the 16 planes from sharing cache sets.
        scratch = [(16, tiles * channels + LANES), (16, tiles * width + LANES)]
    else:
        convolver = kernels.convolve
        layout = [steps(len(tables.taps), lanes), steps(-(-72 // cells) * cells, width)]
    scratch = [(tables.input_size,), (len(layout[1]) * width,), *scratch]
    pixels, floor = groups * len(tables.starts), 0.0 if how.relu else -np.inf

    def run(images: Any, packed: Any, bias: Any, *outputs: Any) -> None:
        grouped = [one.reshape(groups, one.size // groups) for one in (images, *outputs[:3])]

        def of_block(block: slice) -> np.ndarray:
            given, out, masks, kept = (one[block] for one in grouped)
            spare, sums = (aligned_zeros(*shape) for shape in scratch), np.zeros((2, width))
            shared = (tables, packed, lanes, bias, floor, cells, *layout)
            convolver(given, *shared, *spare, out, masks, kept, sums)
            return sums

        sums = sum_blocks(of_block, blocks) if len(blocks) > 1 else of_block(blocks[0])
        outputs[3][:] = sums
        if how.measures:
            mean, mean_square = sums / pixels
            outputs[3][:] = mean, np.maximum(mean_square - mean**2, 0)

    down, across = how.window.places(*how.shape[:2])
    return run, [
        ((count, down // how.pool[0], across // how.pool[1], width), np.float32),
        ((pixels * width // LANES,), np.uint16),
        ((pixels * width * how.measures,), np.float32),
        ((2, width), np.float32),
    ]


def prepared(how: Convolution, kernel: np.ndarray, bias: np.ndarray) -> Callable[[Any], Any]:
    """The convolution as a function of images, with its weights packed once."""
    wider = how._replace(shape=(*how.shape[:2], whole_vectors(how.shape[2])))
    if widens := wider.is_winograd and 3 * how.shape[2] >= 2 * wider.shape[2]:
        how, kernel = wider, widened(kernel.swapaxes(2, 3)).swapaxes(2, 3)
    unaligned = how.packed(kernel)
    packed, bias = aligned_zeros(*unaligned.shape), np.array(widened(bias), np.float32)
    packed[...] = unaligned

    def convolve(images: np.ndarray) -> np.ndarray:
        images = widened(images) if widens else images
        return how.as_images(call(*forward(how, len(images)), images, packed, bias))

    return convolve


def call(function: Callable[..., None], outputs: Outputs, images: Any, *weights: Any) -> np.ndarray:
    """The first output of ``forward`` or ``pooling``."""
    written = [np.empty(*output) for output in outputs]
    copy = None if images.flags.writeable else True  # The kernels are compiled for writable arrays.
    function(np.array(images, np.float32, copy=copy, order="C"), *weights, *written)
    return written[0]


def each_image(work: Callable[[int], None], images: np.ndarray) -> None:
    def run(block: slice) -> None:
        for image in range(block.start, block.stop):
            work(image)

    map_threads(run, row_blocks(len(images), max(1, LEAST_WORK // 24 // images[0].size)))


def pooling(shape: tuple[int, ...], window: Window) -> tuple[Callable[..., None], Outputs]:
    """A function of widened images of this shape, and its outputs: the maxima and the masks."""
    count, width = shape[0], shape[-1]
    members = pooling_members(shape[1:], window)
    shared = (members, math.prod(window.size), aligned_zeros(width), -np.inf)

    def run(images: Any, out: Any, masks: Any) -> None:
        images, out = images.reshape(count, -1), out.reshape(count, -1)
        each_image(lambda i: kernels.pool(images[i], *shared, out[i], masks[i]), images)

    return run, [
        ((count, *window.places(*shape[1:3]), width), np.float32),
        ((count, len(members) * width // LANES), np.uint16),
    ]
