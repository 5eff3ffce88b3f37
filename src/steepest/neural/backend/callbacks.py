"""Our convolution and pooling kernels as differentiable JAX functions, for float32 on a CPU.

XLA's own convolution gradients are tens of times slower inside a compiled loop. The kernels are
called back from that loop, and work on XLA's buffers in place.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.experimental.buffer_callback import buffer_callback

from steepest.core.jit.simd import SIMD_WIDTH, aligned_zeros
from steepest.core.threads import sum_blocks
from steepest.neural.kernels import direct, drivers, pooling, sparse_backward, winograd
from steepest.neural.kernels.drivers import (
    ConvPlan,
    ConvSpec,
    OutputSpecs,
    pad_channels,
    strided_offsets,
    to_panels,
)
from steepest.neural.kernels.windows import Window, panel_width, pool_indices, simd_padded

Gradients = tuple[Array, Array, Array]  # Of the input, the kernel and the bias.


def _call(function: Callable[..., object], outputs: OutputSpecs, *inputs: Any) -> tuple[Array, ...]:
    """Call ``function(*inputs, *outputs)`` with NumPy views, from compiled code."""

    def callback(_context: object, output_buffers: Any, *input_buffers: Any) -> None:
        function(*(np.asarray(buffer) for buffer in (*input_buffers, *output_buffers)))

    shapes = tuple(jax.ShapeDtypeStruct(*output) for output in outputs)
    return buffer_callback(callback, shapes, vmap_method="sequential")(*inputs)


def check_callback() -> None:
    """Raise an error unless a callback writes to its output in place."""
    values = np.array([1, 2], np.float32)
    negate = jax.jit(functools.partial(_call, np.negative, [((2,), np.float32)]))
    np.testing.assert_array_equal(negate.lower(values).compile()(values)[0], -values)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def convolve(images: Array, kernel: Array, bias: Array, spec: ConvSpec) -> tuple[Array, Array]:
    """The result and the moments of ``drivers.conv_function``."""
    out, _, _, moments = _conv_outputs(images, kernel, bias, spec)
    return out, moments


def _conv_outputs(images: Array, kernel: Array, bias: Array, spec: ConvSpec) -> tuple[Array, ...]:
    function, outputs = drivers.conv_function(spec, len(images))
    return _call(function, outputs, images, spec.pack_kernel(kernel), pad_channels(bias))


def _conv_forward(
    images: CustomVJPPrimal, kernel: CustomVJPPrimal, bias: CustomVJPPrimal, spec: ConvSpec
) -> tuple[tuple, tuple]:
    out, masks, raw, moments = _conv_outputs(images.value, kernel.value, bias.value, spec)
    # The kernel serves only the input's gradient, which a first layer does not need.
    saved_kernel = kernel.value if images.perturbed else None
    return (out, moments), (images.value, saved_kernel, masks, raw, moments[0])


def _conv_backward(spec: ConvSpec, residuals: tuple, cotangents: tuple) -> tuple:
    images, kernel, masks, raw, mean = residuals
    d_output, d_moments = (
        jnp.zeros(array.shape, array.dtype) if isinstance(array, SymbolicZero) else array
        for array in cotangents
    )
    channels, filters, size = spec.shape[2], spec.filters, spec.window.size
    # Pooling and ReLU leave at most about a quarter of the values with a gradient.
    is_sparse = math.prod(spec.pool) * (1 + spec.relu) >= 4 and not spec.batch_moments
    if is_sparse and channels % SIMD_WIDTH == 0 and math.prod(size) * channels >= 8 * SIMD_WIDTH:
        plan = spec.plan(len(images), speedup=3)
        d_input, d_kernel, d_bias = _sparse_gradients(plan, kernel, images, d_output, masks)
    else:
        # Through its channel's mean and variance, each raw value z has the gradient a + b z.
        d_mean, half_b = d_moments * (len(mean) / max(raw.size, 1))
        affine = jnp.stack([d_mean - 2 * half_b * mean, 2 * half_b])
        gradients = _winograd_gradients if spec.is_winograd else _dense_gradients
        d_input, d_kernel, d_bias = gradients(
            spec.dense_plan(len(images)), kernel, affine, images, d_output, masks, raw
        )
    d_kernel = d_kernel[:, :filters].reshape(*size, channels, filters)
    return (None if kernel is None else d_input[..., :channels]), d_kernel, d_bias[:filters]


convolve.defvjp(_conv_forward, _conv_backward, symbolic_zeros=True)


def _sum_gradients(
    backward: Callable[..., None],
    plan: ConvPlan,
    taps: int,
    kernel: Array | None,
    affine: Array,
    *batch: Array,
) -> Gradients:
    """Run ``backward`` on each block of ``batch``, which starts with the images and ``d_output``.

    The kernel's gradient is flat, with ``taps`` entries a filter. With no ``kernel``, the input's
    gradient is empty.
    """
    images, width = batch[0], batch[1].shape[-1]

    def run(kernel: np.ndarray, affine: np.ndarray, *arrays: np.ndarray) -> None:
        *grouped, d_input = (
            array.reshape(plan.groups, array.size // plan.groups) for array in arrays[:-1]
        )

        def run_block(block: slice) -> np.ndarray:
            d_weights = aligned_zeros((taps + 1) * width)
            results = (d_weights[:-width], d_weights[-width:], d_input[block])
            backward([array[block] for array in grouped], kernel, affine, results)
            return d_weights

        arrays[-1][:] = sum_blocks(run_block, plan.blocks)

    channels = 0 if kernel is None else simd_padded(images.shape[-1])
    outputs: OutputSpecs = [
        ((*images.shape[:3], channels), np.float32),
        (((taps + 1) * width,), np.float32),
    ]
    flat_kernel = jnp.zeros(1, np.float32) if kernel is None else kernel.ravel()
    d_input, d_weights = _call(run, outputs, flat_kernel, affine, *batch)
    return d_input, d_weights[:-width], d_weights[-width:]


def _dense_gradients(
    plan: ConvPlan, kernel: Array | None, affine: Array, *batch: Array
) -> Gradients:
    indices, channels, width = plan.indices, batch[0].shape[-1], batch[1].shape[-1]
    panel = panel_width(channels)
    rows = strided_offsets(len(indices.backward_taps), panel)

    def backward(
        block: list[np.ndarray], flipped: np.ndarray, affine: np.ndarray, results: tuple
    ) -> None:
        shared = (affine, indices, plan.pool_size, panel_width(width), flipped, rows, panel)
        scratch = (aligned_zeros(indices.input_size), aligned_zeros(indices.gradient_size))
        direct.conv_backward(*block, *shared, *scratch, *results)

    if kernel is not None:
        kernel = to_panels(kernel[::-1, ::-1].swapaxes(2, 3).reshape(-1, channels))
    taps = len(indices.taps)
    d_input, d_kernel, d_bias = _sum_gradients(backward, plan, taps, kernel, affine, *batch)
    return d_input, d_kernel.reshape(-1, width), d_bias


def _winograd_gradients(
    plan: ConvPlan, kernel: Array | None, affine: Array, *batch: Array
) -> Gradients:
    indices, channels, width = plan.indices, batch[0].shape[-1], batch[1].shape[-1]
    panel, tiles = panel_width(channels), winograd.TILES
    filters = width if kernel is None else kernel.shape[-1]
    weights = (strided_offsets(filters, panel), panel, strided_offsets(filters, 1))
    offsets = (strided_offsets(4 * tiles, width), strided_offsets(tiles, channels))
    scratch_shapes = [(indices.input_size,), (indices.input_size,), (4 * tiles * width,)]
    plane_shapes = [winograd.plane_shape(channels), winograd.plane_shape(width)]

    def backward(
        block: list[np.ndarray], transposed: np.ndarray, affine: np.ndarray, results: tuple
    ) -> None:
        shared = (affine, indices, plan.pool_size, panel_width(width), transposed, *weights)
        scratch = (aligned_zeros(*shape) for shape in (*scratch_shapes, *plane_shapes))
        winograd.conv_backward(*block, *shared, *offsets, *scratch, *results)

    if kernel is not None:
        kernel = to_panels(winograd.transform_kernel(kernel).swapaxes(1, 2))
    taps = 16 * channels
    d_input, d_kernel, d_bias = _sum_gradients(backward, plan, taps, kernel, affine, *batch)
    d_kernel = winograd.KERNEL_TRANSFORM.T @ d_kernel.reshape(16, -1)
    return d_input, d_kernel.reshape(-1, width), d_bias


def _sparse_gradients(
    plan: ConvPlan, kernel: Array | None, images: Array, d_output: Array, masks: Array
) -> Gradients:
    indices, width, windows = plan.indices, d_output.shape[-1], sparse_backward.WINDOWS_PER_LIST
    taps = len(indices.taps)
    padding = -taps % (sparse_backward.ACCUMULATORS * SIMD_WIDTH)
    image_taps = np.pad(indices.taps, (0, padding))[::SIMD_WIDTH].copy()
    filter_starts = strided_offsets(width, taps + padding)
    filter_taps = strided_offsets(len(image_taps), SIMD_WIDTH)

    def backward(
        block: list[np.ndarray], filters: np.ndarray, _affine: np.ndarray, results: tuple
    ) -> None:
        scratch = (
            aligned_zeros(indices.input_size),
            aligned_zeros(indices.input_size),
            np.empty((2, (windows + 1) * width), np.float32),
            np.empty((2, (windows + 1) * width), np.uint32),
            np.zeros((3, max(windows * plan.pool_size + 1, width)), np.uint32),
        )
        shared = (indices, plan.pool_size, filters, filter_starts, filter_taps, image_taps)
        sparse_backward.conv_backward(*block, *shared, *scratch, *results)

    if kernel is not None:
        kernel = jnp.pad(pad_channels(kernel.reshape(taps, -1)).T, ((0, 0), (0, padding)))
    d_input, d_kernel, d_bias = _sum_gradients(
        backward, plan, taps + padding, kernel, jnp.zeros(1), images, d_output, masks
    )
    return d_input, d_kernel.reshape(width, -1)[:, :taps].T, d_bias


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def max_pool(images: Array, window: Window, shape: tuple[int, ...]) -> Array:
    return _pool_forward(images, window, shape)[0]


def _pool_forward(images: Array, window: Window, shape: tuple[int, ...]) -> tuple[Array, Array]:
    maxima, masks = _call(*drivers.pool_function(shape, window), images)
    return maxima, masks


def _pool_backward(
    window: Window, shape: tuple[int, ...], masks: Array, d_output: Array
) -> tuple[Array, ...]:
    count, width = len(d_output), d_output.shape[-1]
    shared = (pool_indices(shape[1:], window), math.prod(window.size), True)

    def backward(d_output: np.ndarray, masks: np.ndarray, d_input: np.ndarray) -> None:
        d_output, d_input = d_output.reshape(count, -1), d_input.reshape(count, -1)

        def unpool_image(i: int) -> None:
            d_input[i] = 0
            d_bias = np.zeros(width, np.float32)
            pooling.max_pool_backward(d_output[i], masks[i], *shared, d_input[i], d_bias)

        drivers.for_each_image(unpool_image, d_input)

    return _call(backward, [(shape, np.float32)], d_output, masks)


max_pool.defvjp(_pool_forward, _pool_backward)
