"""Convolution and pooling of images (rows, height, width, channels), on any device."""

from typing import Any

import numpy as np

from steepest.neural.runtime import on_cpu
from steepest.neural.windows import Pair, Window


def _suits_our_kernels(*arrays: Any) -> bool:
    return on_cpu() and all(array.dtype == np.float32 for array in arrays)


def convolve(images: Any, kernel: Any, bias: Any, window: Window, pool: Pair, relu: bool) -> Any:
    """Convolve, add the bias, take each ``pool``'s maximum, and apply ReLU if asked."""
    if _suits_our_kernels(images, kernel, bias):
        from steepest.neural import cpu_convolution

        return cpu_convolution.convolve(images, kernel, bias, window, pool, relu)
    import jax

    out = bias + jax.lax.conv_general_dilated(
        images, kernel, window.stride, window.padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    if pool != (1, 1):
        out = max_pool(out, Window(pool, pool))
    return jax.nn.relu(out) if relu else out


def max_pool(images: Any, window: Window) -> Any:
    if _suits_our_kernels(images):
        from steepest.neural import cpu_convolution

        return cpu_convolution.max_pool(images, window)
    return _reduce(images, window, -np.inf, "max")


def average_pool(images: Any, window: Window) -> Any:
    """The mean of each window's pixels; padding is not counted."""
    if window == Window(window.size, window.size):
        (down, across), (tall, wide) = window.places(*images.shape[1:3]), window.size
        covered = images[:, : down * tall, : across * wide]
        return covered.reshape(len(images), down, tall, across, wide, -1).mean((2, 4))
    pixels = _reduce(np.ones((1, *images.shape[1:3], 1), np.float32), window, 0.0, "add")
    return _reduce(images, window, 0.0, "add") / pixels


def _reduce(images: Any, window: Window, start: float, combine: str) -> Any:
    import jax

    size, stride = (1, *window.size, 1), (1, *window.stride, 1)
    padding = ((0, 0), *window.padding, (0, 0))
    return jax.lax.reduce_window(images, start, getattr(jax.lax, combine), size, stride, padding)
