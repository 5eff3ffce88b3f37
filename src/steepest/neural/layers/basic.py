"""The base class, and the layers that have no sliding window.

Shapes leave out the first axis, which counts rows. JAX is imported only when its arrays arrive.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np
import scipy.special

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.neural.backend import Tensor

Shape = tuple[int, ...]
Weights = dict[str, Tensor]

LAYER_PARAMETERS = """name : str, default=None
        Selects the layer in ``get_weights``, ``activations`` and ``unfreeze``.
    trainable : bool, default=True
        ``False`` freezes the layer: it then behaves in training as it does in prediction."""
ACTIVATION_CHOICES = '{"auto", "linear", "relu", "sigmoid", "tanh", "softmax"}'

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "sigmoid": scipy.special.expit,
    "tanh": np.tanh,
    "softmax": lambda z: scipy.special.softmax(z, axis=-1),
}


def activate(activation: str, z: Tensor) -> Tensor:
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
    """Describes the input that a layer needs. The network adds the layer and the actual shape."""


@dataclass(frozen=True)
class Layer:
    """A layer's settings. Layers are hashable, so that compiled code can be cached by them."""

    # Any label trains and predicts, so model files may hold one that is not text.
    name: Hashable = field(default=None, kw_only=True)
    trainable: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        """Refuse bad settings."""

    def _check_loaded(self) -> None:
        self.__post_init__()

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {}

    def _window_reads(self, shape: Shape) -> int:
        """The pixels that pooling reads of one row: a cost that no weight or activation bounds."""
        return 0

    def apply(self, weights: Weights, x: Tensor, seed: Tensor | None) -> Tensor:
        """The outputs for a batch. ``seed`` is ``None`` unless this layer is being trained.

        A layer that keeps running statistics then replaces them in ``weights``.
        """
        raise NotImplementedError

    def prepared(self, weights: Weights, shape: Shape) -> Callable[[np.ndarray], np.ndarray]:
        """``apply`` for predictions from NumPy arrays, with the weights laid out once."""
        return lambda x: self.apply(weights, x, None)


@dataclass(frozen=True)
class Dense(Layer):
    __doc__ = f"""``activation(x @ kernel + bias)``. ``l2`` adds l2 · Σ kernel² to the cost.

    Parameters
    ----------
    units : int
        The number of outputs.
    activation : {ACTIVATION_CHOICES}, default="auto"
        "auto" is ReLU in a hidden layer, and linear in the last.
    l2 : float, default=0.0
        The strength of the penalty.
    {LAYER_PARAMETERS}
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

    def apply(self, weights: Weights, x: Tensor, seed: Tensor | None) -> Tensor:
        if isinstance(x, np.ndarray) or len(x) <= 64:
            z = x @ weights["kernel"]
        else:  # XLA would split a gradient's sum over this many rows between its threads.
            from steepest.neural.backend.matmul import matmul

            z = matmul(x, weights["kernel"])
        z += weights["bias"]
        return activate(self.activation, z)


@dataclass(frozen=True)
class Flatten(Layer):
    __doc__ = f"""Each row's values as one vector.

    Parameters
    ----------
    {LAYER_PARAMETERS}
    """

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)

    def apply(self, weights: Weights, x: Tensor, seed: Tensor | None) -> Tensor:
        return x.reshape(len(x), -1)


@dataclass(frozen=True)
class Dropout(Layer):
    __doc__ = f"""In training, zero random values, and scale the rest to keep the mean.

    Parameters
    ----------
    rate : float
        The probability that a value is zeroed, from 0 to 0.99.
    {LAYER_PARAMETERS}
    """

    rate: float

    def __post_init__(self) -> None:
        check_number("Dropout's rate", self.rate, 0, 0.99)

    def apply(self, weights: Weights, x: Tensor, seed: Tensor | None) -> Tensor:
        if seed is None:
            return x
        from steepest.neural.backend.prng import uniform

        return x * (uniform(seed, x.shape) >= self.rate) * (1 / (1 - self.rate))


@dataclass(frozen=True)
class Normalize(Layer):
    __doc__ = f"""``(x - mean) / √variance``, as measured on the rows of the first fit.

    Each feature of a table, or channel of an image, has its own mean and variance. Rows with two
    axes may be grey images, which have no channel axis, so all their values share one.

    Parameters
    ----------
    {LAYER_PARAMETERS}
    """

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return dict.fromkeys(("mean", "variance"), (1,) if len(shape) == 2 else shape[-1:])

    def apply(self, weights: Weights, x: Tensor, seed: Tensor | None) -> Tensor:
        return (x - weights["mean"]) * weights["variance"] ** -0.5


@dataclass(frozen=True)
class BatchNorm(Layer):
    __doc__ = f"""``activation(scale · (x - mean) / √(variance + epsilon) + shift)``
    along the last axis.

    Training uses each batch's mean and variance, and prediction uses their running averages.

    Parameters
    ----------
    activation : {ACTIVATION_CHOICES}, default="linear"
        Applied after the normalisation.
    momentum : float, default=0.9
        The fraction of the running averages that each step keeps. With 1, training uses the stored
        averages too.
    epsilon : float, default=1e-5
        Added to the variance.
    {LAYER_PARAMETERS}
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

    def measures(self, seed: Tensor | None) -> bool:
        """Whether this batch's own mean and variance are used."""
        return seed is not None and self.momentum < 1

    def line(self, weights: Weights, moments: tuple | None = None) -> tuple[Tensor, Tensor]:
        """The mean and the factor of ``(x - mean) · factor + shift``.

        Given a batch's ``moments``, it uses those, and updates the running averages in ``weights``.
        """
        mean, variance = (weights["mean"], weights["variance"]) if moments is None else moments
        if moments is not None:
            weights["mean"] += (1 - self.momentum) * (mean - weights["mean"])
            weights["variance"] += (1 - self.momentum) * (variance - weights["variance"])
        return mean, weights["scale"] * (variance + self.epsilon) ** -0.5

    def apply(self, weights: Weights, x: Tensor, seed: Tensor | None) -> Tensor:
        values = x.reshape(-1, x.shape[-1])
        moments = (values.mean(0), values.var(0)) if self.measures(seed) else None
        mean, factor = self.line(weights, moments)
        return activate(self.activation, (x - mean) * factor + weights["shift"])
