"""Each row's loss, from the last layer's logits. They take NumPy and JAX arrays alike."""

from collections.abc import Callable
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice
from steepest.neural.network import Layers, changed

Loss = Callable[[Any, Any], Any]


def squared_error(y: Any, predicted: Any) -> Any:
    """½ (f - y)², averaged over the outputs."""
    return 0.5 * ((predicted - y) ** 2).reshape(len(y), -1).mean(1)


def binary_cross_entropy(y: Any, logits: Any) -> Any:
    """log(1 + e^z) - y z, which is -log of the chance given to y, summed over the labels."""
    xp = logits.__array_namespace__()
    return (xp.logaddexp(0, logits) - y * logits).reshape(len(y), -1).sum(1)


def cross_entropy(y: Any, logits: Any) -> Any:
    """log Σ e^z - z of the true class. ``y`` holds class numbers, or each class's share."""
    xp = logits.__array_namespace__()
    shares = y if y.ndim == logits.ndim else y[..., None] == xp.arange(logits.shape[-1])
    largest = logits.max(-1, keepdims=True)
    if xp is not np:
        import jax

        largest = jax.lax.stop_gradient(largest)
    z = logits - largest
    return (xp.log(xp.exp(z).sum(-1)) - (shares * z).sum(-1)).reshape(len(y), -1).mean(1)


def weighted_mean(losses: Any, shares: Any) -> Any:
    """The loss of a batch, from a loss for each row or from one for all."""
    if np.ndim(losses) == 0:
        return losses
    if len(losses) != len(shares):
        raise SteepestError(
            f"The loss gave shape {losses.shape}; it must give one number, or one for each row."
        )
    return (losses.reshape(len(shares), -1).mean(1) * shares).sum()


LOSSES = {loss.__name__: loss for loss in (squared_error, binary_cross_entropy, cross_entropy)}
# The activation that each loss has built in.
INCLUDED: dict[Any, str] = {binary_cross_entropy: "sigmoid", cross_entropy: "softmax"}


def settle_loss(loss: str | Loss, layers: Layers) -> tuple[Loss, Layers]:
    """The loss as a function, and the layers whose outputs it takes."""
    if callable(loss):
        return loss, layers
    check_choice("loss", loss, ("auto", *LOSSES))
    last = getattr(layers[-1], "activation", "linear")
    by_activation = {activation: function for function, activation in INCLUDED.items()}
    function = by_activation.get(last, squared_error) if loss == "auto" else LOSSES[loss]
    if function not in INCLUDED:
        return function, layers
    if last not in ("linear", INCLUDED[function]):
        raise SteepestError(
            f"The loss {loss!r} needs a last layer whose activation is {INCLUDED[function]!r}, "
            f"or 'linear' for logits; it is {last!r}."
        )
    return function, (*layers[:-1], changed(layers[-1], activation="linear"))
