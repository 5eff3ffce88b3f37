"""Each row's loss, from the last layer's logits. They take NumPy and JAX arrays alike."""

from collections.abc import Callable

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice
from steepest.neural.backend import Tensor
from steepest.neural.network import Layers, with_settings

Loss = Callable[[Tensor, Tensor], Tensor]


def squared_error(y: Tensor, predicted: Tensor) -> Tensor:
    """½ (f - y)², averaged over the outputs."""
    return 0.5 * ((predicted - y) ** 2).reshape(len(y), -1).mean(1)


def binary_cross_entropy(y: Tensor, logits: Tensor) -> Tensor:
    """log(1 + e^z) - y z, the negative log-likelihood of y, summed over the labels."""
    xp = logits.__array_namespace__()
    return (xp.logaddexp(0, logits) - y * logits).reshape(len(y), -1).sum(1)


def cross_entropy(y: Tensor, logits: Tensor) -> Tensor:
    """log Σ e^z - z of the true class. ``y`` holds class indices, or class probabilities."""
    xp = logits.__array_namespace__()
    targets = y if y.ndim == logits.ndim else y[..., None] == xp.arange(logits.shape[-1])
    largest = logits.max(-1, keepdims=True)
    if xp is not np:
        import jax

        largest = jax.lax.stop_gradient(largest)
    z = logits - largest
    return (xp.log(xp.exp(z).sum(-1)) - (targets * z).sum(-1)).reshape(len(y), -1).mean(1)


def weighted_mean(losses: Tensor, row_weights: Tensor) -> Tensor:
    """The loss of a batch, from a loss for each row or from one for all."""
    if np.ndim(losses) == 0:
        return losses
    if len(losses) != len(row_weights):
        raise SteepestError(
            f"The loss gave shape {losses.shape}; it must give one number, or one for each row."
        )
    return (losses.reshape(len(row_weights), -1).mean(1) * row_weights).sum()


# In the order of the loss codes of kernels.dense.
LOSSES = {loss.__name__: loss for loss in (squared_error, binary_cross_entropy, cross_entropy)}
# The activation that each cross-entropy applies itself, for numerical stability.
FUSED_ACTIVATIONS: dict[Loss, str] = {binary_cross_entropy: "sigmoid", cross_entropy: "softmax"}


def resolve_loss(loss: str | Loss, layers: Layers) -> tuple[Loss, Layers]:
    """The loss as a function, and the layers without any activation that it applies itself."""
    if callable(loss):
        return loss, layers
    check_choice("loss", loss, ("auto", *LOSSES))
    output_activation = getattr(layers[-1], "activation", "linear")
    by_activation = {activation: function for function, activation in FUSED_ACTIVATIONS.items()}
    function = (
        by_activation.get(output_activation, squared_error) if loss == "auto" else LOSSES[loss]
    )
    if function not in FUSED_ACTIVATIONS:
        return function, layers
    if output_activation not in ("linear", FUSED_ACTIVATIONS[function]):
        raise SteepestError(
            f"The loss {loss!r} needs a last layer whose activation is "
            f"{FUSED_ACTIVATIONS[function]!r}, or 'linear' for logits; it is {output_activation!r}."
        )
    return function, (*layers[:-1], with_settings(layers[-1], activation="linear"))
