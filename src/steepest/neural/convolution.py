"""Convolution and pooling of images (rows, height, width, channels), on any device."""

import functools
import warnings
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from steepest.neural import cpu_windows
from steepest.neural.cpu_windows import Convolution
from steepest.neural.runtime import on_cpu
from steepest.neural.windows import Window


@functools.cache
def _callbacks() -> Any:
    """``cpu_gradients``, if JAX can call back into it. The way that it does is experimental."""
    try:
        from steepest.neural import cpu_gradients

        cpu_gradients.try_callback()
    except Exception as error:  # Whatever a later JAX has changed.
        warnings.warn(
            f"This JAX cannot call steepest's kernels ({error!r:.200}), so convolutions train many "
            "times more slowly. Upgrade steepest, or run: pip install 'jax==0.10.*'",
            stacklevel=1,
        )
        return None
    return cpu_gradients


def _suits_our_kernels(*arrays: Any) -> bool:
    return on_cpu() and all(array.dtype == np.float32 for array in arrays) and _callbacks()


def convolve(images: Any, kernel: Any, bias: Any, how: Convolution) -> tuple[Any, Any]:
    """The result for JAX arrays; and the means and variances, which count if ``how.measures``."""
    if _suits_our_kernels(images, kernel, bias):
        out, moments = _callbacks().convolve(images, kernel, bias, how)
        return how.as_images(out), moments[:, : how.filters]
    import jax

    window, layout = how.window, ("NHWC", "HWIO", "NHWC")
    z = jax.lax.conv_general_dilated(
        images, kernel, window.stride, window.padding, dimension_numbers=layout
    )
    out = bias + (z if how.pool == (1, 1) else max_pool(z, Window(how.pool, how.pool)))
    return jax.nn.relu(out) if how.relu else out, (z.mean((0, 1, 2)), z.var((0, 1, 2)))


def max_pool(images: Any, window: Window) -> Any:
    channels = images.shape[-1]
    if isinstance(images, np.ndarray):
        wide = cpu_windows.widened(images)
        return cpu_windows.call(*cpu_windows.pooling(wide.shape, window), wide)[..., :channels]
    if _suits_our_kernels(images):
        wide = cpu_windows.widened(images)
        return _callbacks().max_pool(wide, window, wide.shape)[..., :channels]
    return _reduce(images, window, -np.inf, "max")


def average_pool(images: Any, window: Window) -> Any:
    """The mean of each window's pixels; padding is not counted."""
    if window == Window(window.size, window.size):
        (down, across), (tall, wide) = window.places(*images.shape[1:3]), window.size
        covered = images[:, : down * tall, : across * wide]
        return covered.reshape(len(images), down, tall, across, wide, -1).mean((2, 4))
    return _sums(images, window) / _sums(np.ones((1, *images.shape[1:3], 1), np.float32), window)


def _sums(images: Any, window: Window) -> Any:
    if not isinstance(images, np.ndarray):
        return _reduce(images, window, 0.0, "add")
    padded = np.pad(images, ((0, 0), *window.padding, (0, 0)))
    windows = sliding_window_view(padded, window.size, (1, 2))
    return windows[:, :: window.stride[0], :: window.stride[1]].sum((-2, -1))


def _reduce(images: Any, window: Window, start: float, combine: str) -> Any:
    import jax

    size, stride = (1, *window.size, 1), (1, *window.stride, 1)
    padding = ((0, 0), *window.padding, (0, 0))
    return jax.lax.reduce_window(images, start, getattr(jax.lax, combine), size, stride, padding)
