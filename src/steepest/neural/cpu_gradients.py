"""``cpu_windows`` as differentiable JAX functions, for float32 images on a CPU.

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
from jax.custom_derivatives import SymbolicZero
from jax.experimental.buffer_callback import buffer_callback

from steepest.core.jit.simd import LANES, aligned_zeros
from steepest.core.threads import sum_blocks
from steepest.neural import cpu_windows, pooled_kernels
from steepest.neural import window_kernels as kernels
from steepest.neural.cpu_windows import Convolution, Outputs, Plan, panels, steps, widened
from steepest.neural.windows import Window, panel_lanes, pooling_members, whole_vectors


def _call(function: Callable[..., None], outputs: Outputs, *inputs: Any) -> Any:
    """Call ``function(*inputs, *outputs)`` with NumPy views, from compiled code."""

    def callback(_: Any, written: Any, *read: Any) -> None:
        function(*(np.asarray(buffer) for buffer in (*read, *written)))

    shapes = tuple(jax.ShapeDtypeStruct(*output) for output in outputs)
    return buffer_callback(callback, shapes, vmap_method="sequential")(*inputs)


def try_callback() -> None:
    """Raise an error unless a callback writes to its output in place."""
    given = np.array([1, 2], np.float32)
    negate = jax.jit(functools.partial(_call, np.negative, [((2,), np.float32)]))
    np.testing.assert_array_equal(negate.lower(given).compile()(given)[0], -given)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def convolve(images: Any, kernel: Any, bias: Any, how: Convolution) -> tuple[Any, Any]:
    """The result and the moments of ``cpu_windows.forward``."""
    out, _, _, moments = _convolve(images, kernel, bias, how)
    return out, moments


def _convolve(images: Any, kernel: Any, bias: Any, how: Convolution) -> Any:
    return _call(*cpu_windows.forward(how, len(images)), images, how.packed(kernel), widened(bias))


def _convolve_and_remember(images: Any, kernel: Any, bias: Any, how: Convolution) -> Any:
    out, masks, kept, moments = _convolve(images.value, kernel.value, bias.value, how)
    # The kernel serves only the input's gradient, which a first layer does not need.
    needed = kernel.value if images.perturbed else None
    return (out, moments), (images.value, needed, masks, kept, moments[0])


def _convolve_back(how: Convolution, remembered: Any, gradients: Any) -> Any:
    images, kernel, masks, kept, mean = remembered
    gradient, of_moments = (
        jnp.zeros(one.shape, one.dtype) if isinstance(one, SymbolicZero) else one
        for one in gradients
    )
    channels, filters, size = how.shape[2], how.filters, how.window.size
    few_win = math.prod(how.pool) * (1 + how.relu) >= 4 and not how.measures
    if few_win and channels % LANES == 0 and math.prod(size) * channels >= 8 * LANES:
        found = _listed_gradients(how.plan(len(images), 3), kernel, images, gradient, masks)
    else:
        # Through its channel's mean and variance, each kept value z has the gradient a + b z.
        a, half_b = of_moments * (len(mean) / max(kept.size, 1))
        line = jnp.stack([a - 2 * half_b * mean, 2 * half_b])
        plan = how.plan(len(images), 1)
        found = _dense_gradients(plan, kernel, line, images, gradient, masks, kept)
    of_input, of_kernel, of_bias = found
    of_kernel = of_kernel[:, :filters].reshape(*size, channels, filters)
    return (None if kernel is None else of_input[..., :channels]), of_kernel, of_bias[:filters]


convolve.defvjp(_convolve_and_remember, _convolve_back, symbolic_zeros=True)


def _call_back(
    back: Callable[..., None], plan: Plan, entries: int, weights: Any, line: Any, *given: Any
) -> tuple[Any, Any, Any]:
    """The gradients of the input, the kernel (``entries`` a filter) and the bias, by ``back``."""
    images, width = given[0], given[1].shape[-1]

    def backward(weights: Any, line: Any, *arrays: Any) -> None:
        *grouped, of_input = (
            one.reshape(plan.groups, one.size // plan.groups) for one in arrays[:-1]
        )

        def run(block: slice) -> np.ndarray:
            sums = aligned_zeros((entries + 1) * width)
            results = (sums[:-width], sums[-width:], of_input[block])
            back([array[block] for array in grouped], weights, line, results)
            return sums

        arrays[-1][:] = sum_blocks(run, plan.blocks)

    depth = 0 if weights is None else whole_vectors(images.shape[-1])
    outputs = [((*images.shape[:3], depth), np.float32), (((entries + 1) * width,), np.float32)]
    weights = jnp.zeros(1, np.float32) if weights is None else weights.ravel()
    of_input, sums = _call(backward, outputs, weights, line, *given)
    return of_input, sums[:-width], sums[-width:]


def _dense_gradients(plan: Plan, kernel: Any, line: Any, *given: Any) -> Any:
    tables, channels, width = plan.tables, given[0].shape[-1], given[1].shape[-1]
    lanes = panel_lanes(channels)
    lines = steps(len(tables.back_taps), lanes)

    def back(
        given: list[np.ndarray], flipped: np.ndarray, line: np.ndarray, results: tuple
    ) -> None:
        shared = (line, tables, plan.cells, panel_lanes(width), flipped, lines, lanes)
        scratch = (aligned_zeros(tables.input_size), aligned_zeros(tables.gradient_size))
        kernels.convolve_back(*given, *shared, *scratch, *results)

    if kernel is not None:
        kernel = panels(kernel[::-1, ::-1].swapaxes(2, 3).reshape(-1, channels))
    found = _call_back(back, plan, len(tables.taps), kernel, line, *given)
    return found[0], found[1].reshape(-1, width), found[2]


def _listed_gradients(plan: Plan, kernel: Any, images: Any, gradient: Any, masks: Any) -> Any:
    tables, width, listed = plan.tables, gradient.shape[-1], pooled_kernels.LISTED
    taps = len(tables.taps)
    spare = -taps % (pooled_kernels.SUMS * LANES)
    image_taps = np.pad(tables.taps, (0, spare))[::LANES].copy()
    layout = (steps(width, taps + spare), steps(len(image_taps), LANES), image_taps)

    def back(given: list[np.ndarray], filters: np.ndarray, _: np.ndarray, results: tuple) -> None:
        scratch = (
            *(aligned_zeros(tables.input_size), aligned_zeros(tables.input_size)),
            *(np.empty((2, (listed + 1) * width), kind) for kind in (np.float32, np.uint32)),
            np.zeros((3, max(listed * plan.cells + 1, width)), np.uint32),
        )
        shared = (tables, plan.cells, filters, *layout)
        pooled_kernels.convolve_back_listed(*given, *shared, *scratch, *results)

    if kernel is not None:
        kernel = jnp.pad(widened(kernel.reshape(taps, -1)).T, ((0, 0), (0, spare)))
    found = _call_back(back, plan, taps + spare, kernel, jnp.zeros(1), images, gradient, masks)
    return found[0], found[1].reshape(width, -1)[:, :taps].T, found[2]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def max_pool(images: Any, window: Window, shape: tuple[int, ...]) -> Any:
    return _pool(images, window, shape)[0]


def _pool(images: Any, window: Window, shape: tuple[int, ...]) -> tuple[Any, Any]:
    return _call(*cpu_windows.pooling(shape, window), images)


def _pool_back(window: Window, shape: tuple[int, ...], masks: Any, gradient: Any) -> Any:
    count, width = len(gradient), gradient.shape[-1]
    shared = (pooling_members(shape[1:], window), math.prod(window.size), True)

    def backward(gradient: Any, masks: Any, out: Any) -> None:
        gradient, out = gradient.reshape(count, -1), out.reshape(count, -1)

        def one(i: int) -> None:
            out[i] = 0
            kernels.unpool(gradient[i], masks[i], *shared, out[i], np.zeros(width, np.float32))

        cpu_windows.each_image(one, out)

    return _call(backward, [(shape, np.float32)], gradient, masks)


max_pool.defvjp(_pool, _pool_back)
