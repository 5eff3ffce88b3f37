"""Layers that look at no neighbourhood. ``spatial`` has those that do.

A layer is a fixed description; its weights are a separate dict of arrays. Shapes leave out the
first axis, which counts rows. JAX is imported only where its arrays arrive.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.special

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number

Shape = tuple[int, ...]
Weights = dict[str, Any]

_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "linear": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "sigmoid": scipy.special.expit,
    "tanh": np.tanh,
    "softmax": lambda z: scipy.special.softmax(z, axis=-1),
}


def activate(activation: str, z: Any) -> Any:
    if isinstance(z, np.ndarray) or activation == "linear":
        return _ACTIVATIONS[activation](z)
    import jax

    return getattr(jax.nn, activation)(z)


def check_activation(activation: str) -> None:
    check_choice("activation", activation, (*_ACTIVATIONS, "auto"))


def is_statistic(name: str) -> bool:
    """Whether a weight is measured from the data, and so is not trained."""
    return name.endswith(("mean", "variance"))


class WrongShapeError(SteepestError):
    """A layer's account of the input that it needs. The network adds which layer, and what came."""


@dataclass(frozen=True)
class Layer:
    """``name`` selects the layer in ``get_weights``; ``trainable=False`` freezes it."""

    name: str | None = field(default=None, kw_only=True)
    trainable: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        """Refuse bad settings."""

    def _check_loaded(self) -> None:
        self.__post_init__()

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {}

    def apply(self, weights: Weights, x: Any, seed: Any) -> Any:
        """The outputs for a batch. ``seed`` is ``None`` unless this layer is being trained.

        A layer that keeps running statistics then replaces them in ``weights``.
        """
        raise NotImplementedError

    def prepared(self, weights: Weights, shape: Shape) -> Callable[[np.ndarray], np.ndarray]:
        """``apply`` for predictions from NumPy arrays, with what they share worked out once."""
        return lambda x: self.apply(weights, x, None)


@dataclass(frozen=True)
class Dense(Layer):
    """``activation(x @ kernel + bias)``. ``l2`` adds l2 · Σ kernel² to the cost.

    The activation "auto" is ReLU in a hidden layer and linear in the last.
    """

    units: int
    activation: str = "auto"
    l2: float = 0.0

    def __post_init__(self) -> None:
        check_number("units", self.units, 1, whole=True)
        check_activation(self.activation)
        check_number("l2", self.l2, 0)

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 1:
            raise WrongShapeError(
                f"flat rows, such as ({math.prod(shape)},). Put Flatten() before it"
            )
        return (self.units,)

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"kernel": (shape[0], self.units), "bias": (self.units,)}

    def apply(self, weights: Weights, x: Any, seed: Any) -> Any:
        if isinstance(x, np.ndarray) or len(x) <= 64:
            z = x @ weights["kernel"]
        else:
            from steepest.neural.training.step import product

            z = product(x, weights["kernel"])
        z += weights["bias"]
        return activate(self.activation, z)


@dataclass(frozen=True)
class Flatten(Layer):
    """Each row's values in one line."""

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)

    def apply(self, weights: Weights, x: Any, seed: Any) -> Any:
        return x.reshape(len(x), -1)


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, zero a share ``rate`` of the values, and scale the rest to keep the mean."""

    rate: float

    def __post_init__(self) -> None:
        check_number("Dropout's rate", self.rate, 0, 0.99)

    def apply(self, weights: Weights, x: Any, seed: Any) -> Any:
        if seed is None:
            return x
        from steepest.neural.chance import uniform

        return x * (uniform(seed, x.shape) >= self.rate) * (1 / (1 - self.rate))


@dataclass(frozen=True)
class Normalize(Layer):
    """``(x - mean) / √variance``, as measured on the rows of the first fit.

    Each feature of a table, or channel of an image, has its own mean and variance. Rows with two
    axes may be grey images, which have no channel axis, so they share one.
    """

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return dict.fromkeys(("mean", "variance"), (1,) if len(shape) == 2 else shape[-1:])

    def apply(self, weights: Weights, x: Any, seed: Any) -> Any:
        return (x - weights["mean"]) * weights["variance"] ** -0.5


@dataclass(frozen=True)
class BatchNorm(Layer):
    """``activation(scale · (x - mean) / √(variance + epsilon) + shift)`` along the last axis.

    Training uses each batch's mean and variance, and prediction their running averages, which keep
    the share ``momentum`` at each step. With ``momentum=1`` the stored ones are always used.
    """

    activation: str = "linear"
    momentum: float = 0.9
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        check_activation(self.activation)
        check_number("momentum", self.momentum, 0, 1)
        check_number("epsilon", self.epsilon, 0, above=True)

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return dict.fromkeys(("scale", "shift", "mean", "variance"), shape[-1:])

    def measures(self, seed: Any) -> bool:
        """Whether this batch's own mean and variance are used."""
        return seed is not None and self.momentum < 1

    def line(self, weights: Weights, moments: Any = None) -> tuple[Any, Any]:
        """The mean to take away and the factor that follows. A batch's ``moments`` are noted."""
        mean, variance = (weights["mean"], weights["variance"]) if moments is None else moments
        if moments is not None:
            weights["mean"] += (1 - self.momentum) * (mean - weights["mean"])
            weights["variance"] += (1 - self.momentum) * (variance - weights["variance"])
        return mean, weights["scale"] * (variance + self.epsilon) ** -0.5

    def apply(self, weights: Weights, x: Any, seed: Any) -> Any:
        values = x.reshape(-1, x.shape[-1])
        moments = (values.mean(0), values.var(0)) if self.measures(seed) else None
        mean, factor = self.line(weights, moments)
        return activate(self.activation, (x - mean) * factor + weights["shift"])
