"""Layers that slide a window over signals (length, channels) or images (height, width, channels).

An input without a channel axis has one channel. Inside, a signal is an image one pixel high.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.neural.convolution import average_pool, convolve, max_pool
from steepest.neural.cpu_windows import Convolution, prepared
from steepest.neural.layers.basic import (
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


class Stage(NamedTuple):
    """A convolution with the batch norm and the max pooling that follow it, if they do. Together
    they take fewer passes over the images. It is used as a layer is, with a list of weights.
    """

    convolution: Conv2D
    norm: BatchNorm | None = None
    pooling: MaxPool2D | None = None

    @classmethod
    def leading(cls, layers: Sequence[Any], shape: Shape) -> "Stage":
        """The longest at the start of ``layers``, for rows of ``shape``."""
        convolution, rest = layers[0], [*layers[1:3], None, None]
        is_normalised = isinstance(rest[0], BatchNorm) and convolution.activation == "linear"
        stage, after = cls(convolution, rest[0] if is_normalised else None), rest[is_normalised]
        # Activations other than softmax never fall, so the largest value stays the largest.
        if not isinstance(after, MaxPool2D) or stage.activation == "softmax":
            return stage
        height, width, _ = after._image_shape(convolution.output_shape(shape))
        window = after._window(height, width)
        # A batch's moments include the pixels that are left over at the edges.
        spares = is_normalised and (height % window.size[0] or width % window.size[1])
        tiles = window == Window(window.size, window.size) and after.axes == convolution.axes
        return stage._replace(pooling=after) if tiles and not spares else stage

    @property
    def activation(self) -> str:
        return (self.norm or self.convolution).activation

    def _parts(self, weights: Sequence[Weights], shape: Shape, folds: bool) -> tuple[Any, ...]:
        """How to convolve, the kernel and the bias. Stored moments can be folded into these."""
        layer, shape = self.convolution, self.convolution._image_shape(shape)
        window = layer._window(*shape[:2])
        pool = layer._pair(self.pooling.pool_size if self.pooling else 1)
        kernel, bias = (
            weights[0]["kernel"].reshape(*window.size, -1, layer.filters),
            weights[0]["bias"],
        )
        if self.norm and folds:
            mean, factor = self.norm.line(weights[1])
            kernel, bias = kernel * factor, (bias - mean) * factor + weights[1]["shift"]
        relu = folds and self.activation == "relu"
        return Convolution(shape, layer.filters, window, pool, relu, not folds), kernel, bias

    def _finished(self, out: Any, how: Convolution) -> Any:
        return self.convolution._rows(out if how.relu else activate(self.activation, out))

    def apply(self, weights: Sequence[Weights], x: Any, seed: Any) -> Any:
        norm = self.norm if self.norm and self.norm.measures(seed) else None
        how, kernel, bias = self._parts(weights, x.shape[1:], folds=norm is None)
        images = x.reshape(len(x), *how.shape)
        if norm is None:
            return self._finished(convolve(images, kernel, bias, how)[0], how)
        # Where the scale is negative, the smallest value gives the largest output.
        sign = 1 - 2 * (weights[1]["scale"] < 0)
        out, (mean, variance) = convolve(images, sign * kernel, 0 * bias, how)
        _, factor = norm.line(weights[1], (sign * mean + bias, variance))
        return self._finished((out - mean) * (sign * factor) + weights[1]["shift"], how)

    def prepared(self, weights: Sequence[Weights], shape: Shape) -> Callable[[Any], Any]:
        how, kernel, bias = self._parts(weights, shape, folds=True)
        run = prepared(how, kernel, bias)
        return lambda x: self._finished(run(x.reshape(len(x), *how.shape)), how)


@dataclass(frozen=True)
class Residual(Layer):
    """ResNet's basic block: ReLU of the input plus two normalised 3x3 convolutions of it.

    When the shape changes, the input takes a shortcut through a 1x1 convolution.
    """

    filters: int
    strides: int = 1
    momentum: float = 0.9

    def __post_init__(self) -> None:
        self._stages(0)

    def _stages(self, channels: int) -> dict[tuple[str, str], Stage]:
        """By the names of their convolution and their batch norm."""

        def stage(size: int, strides: int, activation: str) -> Stage:
            convolution = Conv2D(self.filters, size, "linear", strides, size // 2)
            return Stage(convolution, BatchNorm(activation, self.momentum))

        stages = {
            ("conv1", "norm1"): stage(3, self.strides, "relu"),
            ("conv2", "norm2"): stage(3, 1, "linear"),
        }
        if self.strides != 1 or channels != self.filters:
            stages["shortcut_conv", "shortcut_norm"] = stage(1, self.strides, "linear")
        return stages

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 3:
            raise WrongShapeError("(height, width, channels). Put it after a Conv2D")
        return self._stages(shape[-1])["conv1", "norm1"].convolution.output_shape(shape)

    def _parts(self, shape: Shape) -> Iterator[tuple[tuple[str, str], Stage, Shape]]:
        for names, stage in self._stages(shape[-1]).items():
            yield names, stage, self.output_shape(shape) if names[0] == "conv2" else shape

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {}
        for (convolution, norm), stage, given in self._parts(shape):
            own = stage.convolution.weight_shapes(given)
            shapes |= {f"{convolution}.{name}": one for name, one in own.items()}
            shapes |= {f"{norm}.{name}": (self.filters,) for name in BatchNorm().weight_shapes(())}
        return shapes

    def apply(self, weights: Weights, x: Any, seed: Any) -> Any:
        def through(names: tuple[str, str], stage: Stage, x: Any) -> Any:
            own = _weights_of(names, weights)
            x = stage.apply(own, x, seed)
            weights.update({f"{names[1]}.{name}": value for name, value in own[1].items()})
            return x

        return _joined(x, *(partial(through, *part) for part in self._stages(x.shape[-1]).items()))

    def prepared(self, weights: Weights, shape: Shape) -> Callable[[Any], Any]:
        parts = self._parts(shape)
        steps = [
            stage.prepared(_weights_of(names, weights), given) for names, stage, given in parts
        ]
        return lambda x: _joined(x, *steps)


def _weights_of(parts: tuple[str, str], weights: Weights) -> list[Weights]:
    split = [(*name.split("."), value) for name, value in weights.items()]
    return [{name: value for owner, name, value in split if owner == part} for part in parts]


def _joined(x: Any, first: Any, second: Any, shortcut: Any = lambda x: x) -> Any:
    return activate("relu", second(first(x)) + shortcut(x))
