"""Layers that slide a window over signals (length, channels) or images (height, width, channels).

An input without a channel axis has one channel. Inside, a signal is an image one pixel high.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.neural.convolution import average_pool, convolve, max_pool
from steepest.neural.layers import (
    BatchNorm,
    Layer,
    Shape,
    Weights,
    WrongShapeError,
    activate,
    check_activation,
)
from steepest.neural.windows import Pair, Window

Size = int | tuple[int, ...]


@dataclass(frozen=True)
class _Sliding(Layer):
    axes: ClassVar[int] = 2
    runs_on_numpy: ClassVar[bool] = False

    def _settings(self) -> tuple[Size, Size, str | int]:
        """The window's size, its stride and its padding."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list):  # Layers must be hashable.
                object.__setattr__(self, name, tuple(value))
        size, stride, padding = self._settings()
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
        given_size, given_stride, padding = self._settings()
        size, stride = self._pair(given_size), self._pair(given_stride)

        def margins(axis: int, length: int) -> Pair:
            if padding == "same":
                total = max((length - 1) // stride[axis] * stride[axis] + size[axis] - length, 0)
                return total // 2, total - total // 2
            each = 0 if isinstance(padding, str) or axis < 2 - self.axes else padding
            return each, each

        return Window(size, stride, (margins(0, height), margins(1, width)))

    def output_shape(self, shape: Shape) -> Shape:
        height, width, channels = self._image_shape(shape)
        window = self._window(height, width)
        places = window.places(height, width)
        if min(places) < 1:
            least = (*window.size[-self.axes :], channels)
            raise WrongShapeError(
                f'at least {least}. Use padding="same", or less pooling in the layers before it'
            )
        return (*places[-self.axes :], channels)

    def _images(self, x: Any) -> tuple[Any, Window]:
        shape = self._image_shape(x.shape[1:])
        return x.reshape(len(x), *shape), self._window(*shape[:2])

    def _rows(self, images: Any) -> Any:
        return images if self.axes == 2 else images[:, 0]


@dataclass(frozen=True)
class Conv2D(_Sliding):
    """``filters`` kernels slid over an image. ``l2`` adds l2 · Σ kernel² to the cost.

    ``padding`` is "valid" (none), "same" (the output is the input's size over the stride) or a
    number of zeros on each side. The activation "auto" is ReLU unless this is the last layer.
    """

    filters: int
    kernel_size: Size = 3
    activation: str = "auto"
    strides: Size = 1
    padding: str | int = "valid"
    l2: float = 0.0

    def _settings(self) -> tuple[Size, Size, str | int]:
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

    def apply(self, weights: Weights, x: Any, seed: Any, pool_size: Size = 1) -> Any:
        images, window = self._images(x)
        kernel = weights["kernel"].reshape(*window.size, -1, self.filters)
        relu = self.activation == "relu"
        out = convolve(images, kernel, weights["bias"], window, self._pair(pool_size), relu)
        return self._rows(out if relu else activate(self.activation, out))


@dataclass(frozen=True)
class Conv1D(Conv2D):
    """``filters`` kernels slid along a signal. The settings are those of ``Conv2D``."""

    axes: ClassVar[int] = 1


@dataclass(frozen=True)
class _Pool(_Sliding):
    pool_size: Size = 2
    strides: Size | None = None
    padding: str | int = "valid"

    def _settings(self) -> tuple[Size, Size, str | int]:
        return (
            self.pool_size,
            self.pool_size if self.strides is None else self.strides,
            self.padding,
        )


@dataclass(frozen=True)
class MaxPool2D(_Pool):
    """Each channel's largest value in each window. By default the windows do not overlap."""

    def apply(self, weights: Weights, x: Any, seed: Any) -> Any:
        return self._rows(max_pool(*self._images(x)))


@dataclass(frozen=True)
class MaxPool1D(MaxPool2D):
    """``MaxPool2D`` along a signal."""

    axes: ClassVar[int] = 1


@dataclass(frozen=True)
class AveragePool2D(_Pool):
    """Each channel's mean in each window. By default the windows do not overlap."""

    def apply(self, weights: Weights, x: Any, seed: Any) -> Any:
        return self._rows(average_pool(*self._images(x)))


@dataclass(frozen=True)
class AveragePool1D(AveragePool2D):
    """``AveragePool2D`` along a signal."""

    axes: ClassVar[int] = 1


@dataclass(frozen=True)
class GlobalAveragePool(Layer):
    """Each channel's mean over a whole image or signal."""

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) < 2:
            raise WrongShapeError("(..., channels). Put it after a convolution")
        return shape[-1:]

    def apply(self, weights: Weights, x: Any, seed: Any) -> Any:
        return x.reshape(len(x), math.prod(x.shape[1:-1]), -1).mean(1)


@dataclass(frozen=True)
class Residual(Layer):
    """ResNet's basic block: ReLU of the input plus two normalised 3x3 convolutions of it.

    When the shape changes, the input takes a shortcut through a 1x1 convolution.
    """

    filters: int
    strides: int = 1
    momentum: float = 0.9
    runs_on_numpy: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._parts(0)

    def _parts(self, channels: int) -> dict[str, Layer]:
        parts = {
            "conv1": Conv2D(self.filters, 3, "linear", self.strides, padding=1),
            "norm1": BatchNorm("relu", self.momentum),
            "conv2": Conv2D(self.filters, 3, "linear", padding=1),
            "norm2": BatchNorm("linear", self.momentum),
        }
        if self.strides != 1 or channels != self.filters:
            parts["shortcut_conv"] = Conv2D(self.filters, 1, "linear", self.strides)
            parts["shortcut_norm"] = BatchNorm("linear", self.momentum)
        return parts

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 3:
            raise WrongShapeError("(height, width, channels). Put it after a Conv2D")
        return self._parts(shape[-1])["conv1"].output_shape(shape)

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {}
        for part, layer in self._parts(shape[-1]).items():
            given = shape if part in ("conv1", "shortcut_conv") else self.output_shape(shape)
            shapes |= {f"{part}.{name}": one for name, one in layer.weight_shapes(given).items()}
        return shapes

    def apply(self, weights: Weights, x: Any, seed: Any) -> Any:
        parts = self._parts(x.shape[-1])

        def through(x: Any, *names: str) -> Any:
            for part in filter(parts.__contains__, names):
                own = {
                    name: weights[f"{part}.{name}"] for name in parts[part].weight_shapes((1, 1))
                }
                x = parts[part].apply(own, x, seed)
                weights.update({f"{part}.{name}": value for name, value in own.items()})
            return x

        branch = through(x, "conv1", "norm1", "conv2", "norm2")
        return activate("relu", branch + through(x, "shortcut_conv", "shortcut_norm"))
