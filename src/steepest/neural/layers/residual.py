"""ResNet's basic block, as one layer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from steepest.neural.backend import Tensor
from steepest.neural.layers.basic import (
    LAYER_PARAMETERS,
    BatchNorm,
    Layer,
    Shape,
    Weights,
    WrongShapeError,
    activate,
)
from steepest.neural.layers.fused import FusedConv
from steepest.neural.layers.spatial import Conv2D

Prefixes = tuple[str, str]  # Of the weight names of a convolution and of its batch norm.


@dataclass(frozen=True)
class Residual(Layer):
    __doc__ = f"""ResNet's basic block: ReLU of the input plus two normalised 3x3 convolutions.

    When the shape changes, the input takes a shortcut through a 1x1 convolution.

    Parameters
    ----------
    filters : int
        The number of output channels.
    strides : int, default=1
        The stride of the first convolution and of the shortcut.
    momentum : float, default=0.9
        The momentum of each ``BatchNorm``.
    {LAYER_PARAMETERS}
    """

    filters: int
    strides: int = 1
    momentum: float = 0.9

    def __post_init__(self) -> None:
        self._units(0)  # The inner layers check the settings.

    def _units(self, channels: int) -> dict[Prefixes, FusedConv]:
        def unit(size: int, strides: int, activation: str) -> FusedConv:
            convolution = Conv2D(self.filters, size, "linear", strides, padding=size // 2)
            return FusedConv(convolution, BatchNorm(activation, self.momentum))

        units = {
            ("conv1", "norm1"): unit(3, self.strides, "relu"),
            ("conv2", "norm2"): unit(3, 1, "linear"),
        }
        if self.strides != 1 or channels != self.filters:
            units["shortcut_conv", "shortcut_norm"] = unit(1, self.strides, "linear")
        return units

    def _units_with_shapes(self, shape: Shape) -> Iterator[tuple[Prefixes, FusedConv, Shape]]:
        for prefixes, unit in self._units(shape[-1]).items():
            yield prefixes, unit, self.output_shape(shape) if prefixes[0] == "conv2" else shape

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 3:
            raise WrongShapeError("(height, width, channels). Put it after a Conv2D")
        return self._units(shape[-1])["conv1", "norm1"].convolution.output_shape(shape)

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {}
        for (conv, norm), unit, input_shape in self._units_with_shapes(shape):
            shapes |= _prefixed(conv, unit.convolution.weight_shapes(input_shape))
            shapes |= _prefixed(norm, BatchNorm().weight_shapes((self.filters,)))
        return shapes

    def apply(self, weights: Weights, x: Tensor, seed: Tensor | None) -> Tensor:
        def apply_unit(prefixes: Prefixes, unit: FusedConv, x: Tensor) -> Tensor:
            unit_weights = _select(prefixes, weights)
            x = unit.apply(unit_weights, x, seed)
            weights.update(_prefixed(prefixes[1], unit_weights[1]))  # The new running averages.
            return x

        units = self._units(x.shape[-1])
        return _block(x, *(partial(apply_unit, *item) for item in units.items()))

    def prepared(self, weights: Weights, shape: Shape) -> Callable[[np.ndarray], np.ndarray]:
        functions = [
            unit.prepared(_select(prefixes, weights), input_shape)
            for prefixes, unit, input_shape in self._units_with_shapes(shape)
        ]
        return lambda x: _block(x, *functions)


def _prefixed(prefix: str, by_name: dict) -> dict:
    return {f"{prefix}.{name}": value for name, value in by_name.items()}


def _select(prefixes: Prefixes, weights: Weights) -> list[Weights]:
    split = [(*name.split("."), value) for name, value in weights.items()]
    return [{name: value for own, name, value in split if own == prefix} for prefix in prefixes]


def _block(
    x: Tensor, first: Callable, second: Callable, shortcut: Callable = lambda x: x
) -> Tensor:
    return activate("relu", second(first(x)) + shortcut(x))
