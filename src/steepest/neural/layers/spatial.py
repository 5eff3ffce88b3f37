"""Layers that slide a window over signals (length, channels) or images (height, width, channels).

An input without a channel axis has one channel. Inside, a signal is an image one pixel high.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.neural.backend import Tensor
from steepest.neural.backend.convolution import average_pool, max_pool
from steepest.neural.kernels.windows import Pair, Window
from steepest.neural.layers.basic import (
    ACTIVATION_CHOICES,
    LAYER_PARAMETERS,
    Layer,
    Shape,
    Weights,
    WrongShapeError,
    check_activation,
)

Size = int | tuple[int, ...]

_PADDING = """padding : {"valid", "same"} or int, default="valid"
        "valid" is none, and with "same" the output is the input's size over the stride. A number
        pads each side by that many pixels."""
_CONV_PARAMETERS = f"""

    Parameters
    ----------
    filters : int
        The number of output channels.
    kernel_size : int or tuple of int, default=3
        The window's length on each axis.
    activation : {ACTIVATION_CHOICES}, default="auto"
        "auto" is ReLU in a hidden layer, and linear in the last.
    strides : int or tuple of int, default=1
        The step between windows.
    {_PADDING}
    l2 : float, default=0.0
        Adds l2 · Σ kernel² to the cost.
    {LAYER_PARAMETERS}"""
_POOL_PARAMETERS = f"""

    Parameters
    ----------
    pool_size : int or tuple of int, default=2
        The window's length on each axis.
    strides : int or tuple of int, default=None
        The step between windows. By default it is ``pool_size``, so that they do not overlap.
    {_PADDING}
    {LAYER_PARAMETERS}"""


@dataclass(frozen=True)
class _SlidingLayer(Layer):
    axes: ClassVar[int] = 2

    def _window_settings(self) -> tuple[Size, Size, str | int]:
        """The window's size, its stride and its padding."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list):  # Layers must be hashable.
                object.__setattr__(self, name, tuple(value))
        size, stride, padding = self._window_settings()
        for length in (*self._pair(size), *self._pair(stride)):
            check_number(f"{type(self).__name__}'s size or stride", length, 1, 65_536, whole=True)
        if isinstance(padding, str):
            check_choice("padding", padding, ("valid", "same"))
        else:
            check_number("padding", padding, 0, min(self._pair(size)[-self.axes :]) - 1, whole=True)

    def _pair(self, size: Size) -> Pair:
        lengths = size if isinstance(size, tuple) else (size,) * self.axes
        if len(lengths) != self.axes:
            raise SteepestError(f"{type(self).__name__} slides on {self.axes} axes; got {size}.")
        return (1, *lengths)[-2], lengths[-1]

    def _image_shape(self, shape: Shape) -> Shape:
        if len(shape) - self.axes not in (0, 1):
            lengths = "length" if self.axes == 1 else "height, width"
            raise WrongShapeError(f"({lengths}, channels) or ({lengths},). Reshape the rows")
        return (1,) * (2 - self.axes) + (*shape, 1)[: self.axes + 1]

    def _window(self, height: int, width: int) -> Window:
        size_setting, stride_setting, padding = self._window_settings()
        size, stride = self._pair(size_setting), self._pair(stride_setting)

        def axis_padding(axis: int, length: int) -> Pair:
            if padding == "same":
                total = max((length - 1) // stride[axis] * stride[axis] + size[axis] - length, 0)
                return total // 2, total - total // 2
            per_side = 0 if isinstance(padding, str) or axis < 2 - self.axes else padding
            return per_side, per_side

        return Window(size, stride, (axis_padding(0, height), axis_padding(1, width)))

    def output_shape(self, shape: Shape) -> Shape:
        height, width, channels = self._image_shape(shape)
        window = self._window(height, width)
        lengths = window.output_size(height, width)
        if min(lengths) < 1:
            min_shape = (*window.size[-self.axes :], channels)
            raise WrongShapeError(
                f'at least {min_shape}. Use padding="same", or less pooling in the layers before it'
            )
        return (*lengths[-self.axes :], channels)

    def _to_images(self, x: Tensor) -> tuple[Tensor, Window]:
        shape = self._image_shape(x.shape[1:])
        return x.reshape(len(x), *shape), self._window(*shape[:2])

    def _from_images(self, images: Tensor) -> Tensor:
        return images if self.axes == 2 else images[:, 0]


@dataclass(frozen=True)
class Conv2D(_SlidingLayer):
    __doc__ = "``filters`` kernels slid over an image." + _CONV_PARAMETERS

    filters: int
    kernel_size: Size = 3
    activation: str = "auto"
    strides: Size = 1
    padding: str | int = "valid"
    l2: float = 0.0

    def _window_settings(self) -> tuple[Size, Size, str | int]:
        return self.kernel_size, self.strides, self.padding

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("filters", self.filters, 1, whole=True)
        check_activation(self.activation)
        check_number("l2", self.l2, 0)

    def output_shape(self, shape: Shape) -> Shape:
        return (*super().output_shape(shape)[:-1], self.filters)

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        size, channels = self._pair(self.kernel_size), self._image_shape(shape)[-1]
        return {"kernel": (*size[-self.axes :], channels, self.filters), "bias": (self.filters,)}


@dataclass(frozen=True)
class Conv1D(Conv2D):
    __doc__ = "``filters`` kernels slid along a signal." + _CONV_PARAMETERS

    axes: ClassVar[int] = 1


@dataclass(frozen=True)
class _PoolingLayer(_SlidingLayer):
    pool_size: Size = 2
    strides: Size | None = None
    padding: str | int = "valid"

    def _window_settings(self) -> tuple[Size, Size, str | int]:
        strides = self.pool_size if self.strides is None else self.strides
        return self.pool_size, strides, self.padding

    def _window_reads(self, shape: Shape) -> int:
        return math.prod(self.output_shape(shape)[:-1]) * math.prod(self._pair(self.pool_size))


@dataclass(frozen=True)
class MaxPool2D(_PoolingLayer):
    __doc__ = "Each channel's largest value in each window of an image." + _POOL_PARAMETERS

    def apply(self, weights: Weights, x: Tensor, seed: Tensor | None) -> Tensor:
        return self._from_images(max_pool(*self._to_images(x)))


@dataclass(frozen=True)
class MaxPool1D(MaxPool2D):
    __doc__ = "Each channel's largest value in each window of a signal." + _POOL_PARAMETERS

    axes: ClassVar[int] = 1


@dataclass(frozen=True)
class AveragePool2D(_PoolingLayer):
    __doc__ = "Each channel's mean in each window of an image." + _POOL_PARAMETERS

    def apply(self, weights: Weights, x: Tensor, seed: Tensor | None) -> Tensor:
        return self._from_images(average_pool(*self._to_images(x)))


@dataclass(frozen=True)
class AveragePool1D(AveragePool2D):
    __doc__ = "Each channel's mean in each window of a signal." + _POOL_PARAMETERS

    axes: ClassVar[int] = 1


@dataclass(frozen=True)
class GlobalAveragePool(Layer):
    __doc__ = f"""Each channel's mean over a whole image or signal.

    Parameters
    ----------
    {LAYER_PARAMETERS}
    """

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) < 2:
            raise WrongShapeError("(..., channels). Put it after a convolution")
        return shape[-1:]

    def apply(self, weights: Weights, x: Tensor, seed: Tensor | None) -> Tensor:
        return x.reshape(len(x), math.prod(x.shape[1:-1]), -1).mean(1)
