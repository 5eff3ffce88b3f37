"""A network's loss and penalty, in the form that the training step takes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax

from steepest.core.errors import SteepestError
from steepest.neural.batches import Batch
from steepest.neural.chance import branch
from steepest.neural.layers import Weights, is_statistic
from steepest.neural.losses import Loss
from steepest.neural.network import Layers, Network, for_compiling, forward
from steepest.neural.step import Trainer


class Context(NamedTuple):
    fixed: list[Weights]  # Frozen weights and running statistics.
    l2: np.ndarray
    augment: Any


def joined(trained: list[Weights], context: Context) -> list[Weights]:
    return [own | fixed for own, fixed in zip(trained, context.fixed, strict=True)]


@dataclass(frozen=True)
class _BatchLoss:
    layers: Layers
    loss: Loss

    def __call__(self, trained: list[Weights], batch: Batch, context: Context) -> Any:
        x, weights = batch.x.astype(np.float32), joined(trained, context)
        if context.augment is not None:
            x = context.augment.apply(x, branch(batch.seed, len(self.layers)))
        losses = self.loss(batch.y, forward(self.layers, weights, x, batch.seed))
        fixed = [
            {name: now[name] for name in before}
            for now, before in zip(weights, context.fixed, strict=True)
        ]
        return weighted_mean(losses, batch.shares), context._replace(fixed=fixed)


def weighted_mean(losses: Any, shares: Any) -> Any:
    """The loss of a batch, from a loss for each row or from one for all."""
    if np.ndim(losses) == 0:
        return losses
    if len(losses) != len(shares):
        raise SteepestError(
            f"The loss gave shape {losses.shape}; it must give one number, or one for each row."
        )
    return (losses.reshape(len(shares), -1).mean(1) * shares).sum()


@dataclass(frozen=True)
class _Penalty:
    layers: tuple[int, ...]

    def __call__(self, trained: list[Weights], context: Context) -> Any:
        return sum(context.l2[i] * jnp.sum(trained[i]["kernel"] ** 2) for i in self.layers)


def prepare(
    network: Network, loss: Loss, optimizer: optax.GradientTransformation, augment: Any = None
) -> tuple[Trainer, list[Weights], Context]:
    """The trainer, the weights that it changes, and the rest."""
    trained, fixed = [], []
    for layer, weights in zip(network.layers, network.weights, strict=True):
        learns = {name: layer.trainable and not is_statistic(name) for name in weights}
        trained.append({name: weights[name] for name in weights if learns[name]})
        fixed.append({name: weights[name] for name in weights if not learns[name]})
    if not any(trained):
        raise SteepestError("No layer has weights to train. Add one, or call unfreeze().")
    l2 = np.array([getattr(one, "l2", 0) * one.trainable for one in network.layers], np.float32)
    penalty = _Penalty(tuple(np.flatnonzero(l2).tolist()))
    trainer = Trainer(_BatchLoss(for_compiling(network.layers), loss), optimizer, penalty)
    return trainer, trained, Context(fixed, l2, augment)
