"""``window_kernels`` as differentiable JAX functions, for float32 images on a CPU.

XLA's own convolution gradients are tens of times slower inside a compiled loop. The kernels are
called back from that loop and work on XLA's buffers in place. Blocks of images go to our threads;
their bounds depend on the shapes alone, so the sums are the same on any number of threads.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from steepest.core.threads import map_threads, row_blocks, sum_blocks
from steepest.core.vectors import LANES, aligned_zeros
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


class _Plan(NamedTuple):
    tables: Tables
    groups: int
    blocks: list[slice]
    cells: int


def _plan(
    shape: tuple[int, ...],
    filters: int,
    window: Window,
    pool: Pair,
    saving: int,
    rows_share: int = 1,
) -> _Plan:
    """Groups of images, and blocks of groups, for a method that divides the products by
    ``saving``, and takes ``rows_share`` pixels as one row of them.
    """
    size = group_size(shape[0], -(-math.prod(window.places(*shape[1:3])) // rows_share))
    tables = convolution_tables((size, *shape[1:]), filters, window, pool)
    groups = shape[0] // size
    pixels = groups * len(tables.starts)
    # Pooling a value costs about as much as 24 products.
    work = pixels * (len(tables.taps) // saving + 24) * whole_vectors(filters)
    wanted = min(MOST_BLOCKS, max(work // AMPLE_WORK, 2), work // LEAST_WORK, pixels // 128)
    blocks = 1 << max(wanted, 1).bit_length() - 1
    return _Plan(tables, groups, row_blocks(groups, -(-groups // blocks)), math.prod(pool))


def _call(function: Callable[..., None], outputs: list[tuple[tuple, Any]], *inputs: Any) -> Any:
    """Call ``function(*inputs, *outputs)`` with NumPy views, from compiled code."""

    def callback(_: Any, written: Any, *read: Any) -> None:
        function(*(np.asarray(buffer) for buffer in (*read, *written)))

    shapes = tuple(jax.ShapeDtypeStruct(*output) for output in outputs)
    return buffer_callback(callback, shapes, vmap_method="sequential")(*inputs)


def _widened(array: Any) -> Any:
    spare = whole_vectors(array.shape[-1]) - array.shape[-1]
    return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, spare)]) if spare else array


def _panels(matrix: Any) -> Any:
    """(panels, rows, lanes): the columns that one tile reads lie together."""
    lanes = panel_lanes(matrix.shape[1])
    return _widened(matrix).reshape(len(matrix), -1, lanes).transpose(1, 0, 2)


def _steps(count: int, step: int) -> np.ndarray:
    return np.arange(0, count * step, step, dtype=np.uint32)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4, 5))
def convolve(images: Any, kernel: Any, bias: Any, window: Window, pool: Pair, relu: bool) -> Any:
    """Convolve, add the bias, take each ``pool``'s maximum, and apply ReLU if asked."""
    return _convolve(images, kernel, bias, window, pool, relu)[0]


def _convolve(
    images: Any, kernel: Any, bias: Any, window: Window, pool: Pair, relu: bool
) -> tuple[Any, Any]:
    channels, filters = kernel.shape[2:]
    width, lanes = whole_vectors(filters), panel_lanes(filters)
    winograd = (window.size, window.stride, pool, channels % LANES) == ((3, 3), (1, 1), (2, 2), 0)
    method = (2, 4) if winograd else (1, 1)
    tables, groups, blocks, cells = _plan(images.shape, filters, window, pool, *method)
    scratch: list[tuple[int, ...]]
    if winograd:
        convolver, tiles = pooled_kernels.convolve_3x3, pooled_kernels.TILES
        transformed = pooled_kernels.KERNEL_TRANSFORM @ kernel.reshape(9, -1)
        panels = jax.vmap(_panels)(transformed.reshape(16, channels, filters)).reshape(16, -1)
        lines, strip_rows = _steps(channels, lanes), _steps(4 * tiles, width)
        layout: Any = _steps(tiles, channels)
        # The spare vector keeps the 16 planes from sharing cache sets.
        scratch = [(16, tiles * channels + LANES), (16, tiles * width + LANES)]
    else:
        convolver, panels = kernels.convolve, _panels(kernel.reshape(-1, filters)).ravel()
        lines, strip_rows = _steps(len(tables.taps), lanes), _steps(-(-64 // cells) * cells, width)
        layout, scratch = cells, []
    scratch = [(tables.input_size,), (len(strip_rows) * width,), *scratch]

    def forward(images: Any, panels: Any, bias: Any, out: Any, masks: Any) -> None:
        images, out, masks = (array.reshape(groups, -1) for array in (images, out, masks))
        shared = (tables, panels, lines, lanes, bias, 0.0 if relu else -np.inf, layout, strip_rows)

        def run(block: slice) -> None:
            spare = (aligned_zeros(*shape) for shape in scratch)
            convolver(images[block], *shared, *spare, out[block], masks[block])

        map_threads(run, blocks)

    down, across = window.places(*images.shape[1:3])
    outputs = [
        ((len(images), down // pool[0], across // pool[1], width), np.float32),
        ((groups * len(tables.starts) * width // LANES,), np.uint16),
    ]
    out, masks = _call(forward, outputs, images, panels, _widened(bias))
    return out[..., :filters], masks


def _convolve_and_remember(images: Any, kernel: Any, bias: Any, *settings: Any) -> Any:
    out, masks = _convolve(images.value, kernel.value, bias.value, *settings)
    # The kernel serves only the input's gradient, which a first layer does not need.
    return out, (images.value, masks, kernel.value if images.perturbed else None)


def _convolve_back(window: Window, pool: Pair, relu: bool, remembered: Any, gradient: Any) -> Any:
    images, masks, kernel = remembered
    channels, filters = images.shape[-1], gradient.shape[-1]
    few_win = math.prod(pool) * (1 + relu) >= 4
    long_rows = channels % LANES == 0 and math.prod(window.size) * channels >= 8 * LANES
    method, saving = (_listed_gradients, 3) if few_win and long_rows else (_dense_gradients, 1)
    plan = _plan(images.shape, filters, window, pool, saving)
    of_input, of_kernel, of_bias = method(plan, kernel, images, _widened(gradient), masks)
    of_kernel = of_kernel[:, :filters].reshape(*window.size, channels, filters)
    return (None if kernel is None else of_input[..., :channels]), of_kernel, of_bias[:filters]


convolve.defvjp(_convolve_and_remember, _convolve_back, symbolic_zeros=True)


def _call_back(
    back: Callable[..., None], plan: _Plan, entries: int, weights: Any, *given: Any
) -> tuple[Any, Any, Any]:
    """The gradients of the input, the kernel (``entries`` a filter) and the bias, by ``back``."""
    images, width = given[0], given[1].shape[-1]

    def backward(weights: Any, *arrays: Any) -> None:
        *grouped, of_input = (
            one.reshape(plan.groups, one.size // plan.groups) for one in arrays[:-1]
        )

        def run(block: slice) -> np.ndarray:
            sums = aligned_zeros((entries + 1) * width)
            results = (sums[:-width], sums[-width:], of_input[block])
            back([array[block] for array in grouped], weights, results)
            return sums

        arrays[-1][:] = sum_blocks(run, plan.blocks)

    depth = 0 if weights is None else whole_vectors(images.shape[-1])
    outputs = [((*images.shape[:3], depth), np.float32), (((entries + 1) * width,), np.float32)]
    weights = jnp.zeros(1, np.float32) if weights is None else weights.ravel()
    of_input, sums = _call(backward, outputs, weights, *given)
    return of_input, sums[:-width], sums[-width:]


def _dense_gradients(plan: _Plan, kernel: Any, images: Any, gradient: Any, masks: Any) -> Any:
    tables, channels, width = plan.tables, images.shape[-1], gradient.shape[-1]
    lanes = panel_lanes(channels)
    lines = _steps(len(tables.back_taps), lanes)

    def back(given: list[np.ndarray], flipped: np.ndarray, results: tuple) -> None:
        shared = (tables, plan.cells, panel_lanes(width), flipped, lines, lanes)
        scratch = (aligned_zeros(tables.input_size), aligned_zeros(tables.gradient_size))
        kernels.convolve_back(*given, *shared, *scratch, *results)

    if kernel is not None:
        kernel = _panels(kernel[::-1, ::-1].swapaxes(2, 3).reshape(-1, channels))
    found = _call_back(back, plan, len(tables.taps), kernel, images, gradient, masks)
    return found[0], found[1].reshape(-1, width), found[2]


def _listed_gradients(plan: _Plan, kernel: Any, images: Any, gradient: Any, masks: Any) -> Any:
    tables, width, listed = plan.tables, gradient.shape[-1], pooled_kernels.LISTED
    taps = len(tables.taps)
    spare = -taps % (pooled_kernels.SUMS * LANES)
    image_taps = np.pad(tables.taps, (0, spare))[::LANES].copy()
    layout = (_steps(width, taps + spare), _steps(len(image_taps), LANES), image_taps)

    def back(given: list[np.ndarray], filters: np.ndarray, results: tuple) -> None:
        scratch = (
            *(aligned_zeros(tables.input_size), aligned_zeros(tables.input_size)),
            *(np.empty((2, (listed + 1) * width), kind) for kind in (np.float32, np.uint32)),
            np.zeros((3, max(listed * plan.cells + 1, width)), np.uint32),
        )
        shared = (tables, plan.cells, filters, *layout)
        pooled_kernels.convolve_back_listed(*given, *shared, *scratch, *results)

    if kernel is not None:
        kernel = jnp.pad(_widened(kernel.reshape(taps, -1)).T, ((0, 0), (0, spare)))
    found = _call_back(back, plan, taps + spare, kernel, images, gradient, masks)
    return found[0], found[1].reshape(width, -1)[:, :taps].T, found[2]


def _each_image(work: Callable[[int], None], images: np.ndarray) -> None:
    def run(block: slice) -> None:
        for image in range(block.start, block.stop):
            work(image)

    map_threads(run, row_blocks(len(images), max(1, LEAST_WORK // 24 // images[0].size)))


def max_pool(images: Any, window: Window) -> Any:
    return _max_pool(_widened(images), window, images.shape[1:3])[..., : images.shape[-1]]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _max_pool(images: Any, window: Window, size: Pair) -> Any:
    return _pool(images, window, size)[0]


def _pool(images: Any, window: Window, size: Pair) -> tuple[Any, Any]:
    count, width = len(images), images.shape[-1]
    members = pooling_members((*size, width), window)
    shared = (members, math.prod(window.size), aligned_zeros(width), -np.inf)

    def forward(images: Any, out: Any, masks: Any) -> None:
        images, out = images.reshape(count, -1), out.reshape(count, -1)
        _each_image(lambda i: kernels.pool(images[i], *shared, out[i], masks[i]), images)

    outputs = [
        ((count, *window.places(*size), width), np.float32),
        ((count, len(members) * width // LANES), np.uint16),
    ]
    return _call(forward, outputs, images)


def _pool_back(window: Window, size: Pair, masks: Any, gradient: Any) -> Any:
    count, width = len(gradient), gradient.shape[-1]
    shared = (pooling_members((*size, width), window), math.prod(window.size), True)

    def backward(gradient: Any, masks: Any, out: Any) -> None:
        gradient, out = gradient.reshape(count, -1), out.reshape(count, -1)

        def one(i: int) -> None:
            out[i] = 0
            kernels.unpool(gradient[i], masks[i], *shared, out[i], np.zeros(width, np.float32))

        _each_image(one, out)

    return _call(backward, [((count, *size, width), np.float32)], gradient, masks)


_max_pool.defvjp(_pool, _pool_back)
