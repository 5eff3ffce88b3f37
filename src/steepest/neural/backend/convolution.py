"""Convolution and pooling of images (rows, height, width, channels), as NumPy or JAX arrays."""

import functools
import warnings
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from steepest.neural.backend import Tensor
from steepest.neural.backend.runtime import on_cpu
from steepest.neural.kernels import drivers
from steepest.neural.kernels.drivers import ConvSpec
from steepest.neural.kernels.windows import Window


@functools.cache
def _callbacks() -> Any:
    """The ``callbacks`` module, or ``None`` if JAX's experimental callback does not work."""
    try:
        from steepest.neural.backend import callbacks

        callbacks.check_callback()
    except Exception as error:  # Whatever a later JAX has changed.
        warnings.warn(
            f"This JAX cannot call steepest's kernels ({error!r:.200}), so convolutions train many "
            "times more slowly. Upgrade steepest, or run: pip install 'jax==0.10.*'",
            stacklevel=1,
        )
        return None
    return callbacks


def _use_cpu_kernels(*arrays: Tensor) -> bool:
    return on_cpu() and all(array.dtype == np.float32 for array in arrays) and _callbacks()


def convolve(images: Tensor, kernel: Tensor, bias: Tensor, spec: ConvSpec) -> tuple[Tensor, Tensor]:
    """The result for JAX arrays, and the means and variances if ``spec.batch_moments``."""
    if _use_cpu_kernels(images, kernel, bias):
        spec, kernel = spec.padded_for_winograd(kernel)
        images = drivers.pad_channels(images) if spec.is_winograd else images
        out, moments = _callbacks().convolve(images, kernel, bias, spec)
        return spec.unpack_output(out), moments[:, : spec.filters]
    import jax

    window, layout = spec.window, ("NHWC", "HWIO", "NHWC")
    z = jax.lax.conv_general_dilated(
        images, kernel, window.stride, window.padding, dimension_numbers=layout
    )
    out = bias + (z if spec.pool == (1, 1) else max_pool(z, Window(spec.pool, spec.pool)))
    return jax.nn.relu(out) if spec.relu else out, (z.mean((0, 1, 2)), z.var((0, 1, 2)))


def max_pool(images: Tensor, window: Window) -> Tensor:
    channels = images.shape[-1]
    if isinstance(images, np.ndarray):
        padded = drivers.pad_channels(images)
        return drivers.call(*drivers.pool_function(padded.shape, window), padded)[..., :channels]
    if _use_cpu_kernels(images):
        padded = drivers.pad_channels(images)
        return _callbacks().max_pool(padded, window, padded.shape)[..., :channels]
    return _reduce_window(images, window, -np.inf, "max")


def average_pool(images: Tensor, window: Window) -> Tensor:
    """The mean of each window's pixels; padding is not counted."""
    if window == Window(window.size, window.size):
        height, width = window.output_size(*images.shape[1:3])
        pool_height, pool_width = window.size
        covered = images[:, : height * pool_height, : width * pool_width]
        return covered.reshape(len(images), height, pool_height, width, pool_width, -1).mean((2, 4))
    ones = np.ones((1, *images.shape[1:3], 1), np.float32)
    return _window_sums(images, window) / _window_sums(ones, window)


def _window_sums(images: Tensor, window: Window) -> Tensor:
    if not isinstance(images, np.ndarray):
        return _reduce_window(images, window, 0.0, "add")
    padded = np.pad(images, ((0, 0), *window.padding, (0, 0)))
    windows = sliding_window_view(padded, window.size, (1, 2))
    return windows[:, :: window.stride[0], :: window.stride[1]].sum((-2, -1))


def _reduce_window(images: Tensor, window: Window, initial: float, operation: str) -> Tensor:
    import jax

    size, stride = (1, *window.size, 1), (1, *window.stride, 1)
    padding = ((0, 0), *window.padding, (0, 0))
    return jax.lax.reduce_window(
        images, initial, getattr(jax.lax, operation), size, stride, padding
    )
