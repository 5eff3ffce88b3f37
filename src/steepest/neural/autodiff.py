"""Training by automatic differentiation: any layers, loss and optimiser, on any device.

Batches are gathered on the host, a few megabytes at a time. The compiled step sees only these fixed
shapes, so it is compiled once for any number of rows, and the rows may come from files.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from steepest.core.jit.simd import aligned_zeros
from steepest.core.threads import row_blocks
from steepest.neural.batches import Examples, Steps
from steepest.neural.chance import branch
from steepest.neural.layers.basic import Weights, is_statistic
from steepest.neural.losses import Loss, weighted_mean
from steepest.neural.network import Layers, Network, for_compiling, forward
from steepest.neural.runtime import compiled, interruptible
from steepest.neural.training.step import OPTIMIZERS, Trainer, to_device, to_numpy

CHUNK_BYTES, MOST_STEPS = 4_000_000, 1024
# Each call gets fresh memory for its activations, and touching that costs as much as a step or two.
MOST_BYTES, AMPLE_STEPS = 16_000_000, 20


class Batch(NamedTuple):
    x: Any
    y: Any
    shares: Any  # Each row's share of the batch's loss.
    seed: Any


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
    l2 = np.array([getattr(one, "l2", 0) * one.trainable for one in network.layers], np.float32)
    penalty = _Penalty(tuple(np.flatnonzero(l2).tolist()))
    trainer = Trainer(_BatchLoss(for_compiling(network.layers), loss), optimizer, penalty)
    return trainer, trained, Context(fixed, l2, augment)


def gradients(network: Network, loss: Loss, X: Any, y: np.ndarray) -> list[Weights]:
    """Of the cost of these rows as one training batch, in the weights that are trained."""
    trainer, trained, context = prepare(network, loss, OPTIMIZERS["sgd"])
    batch = Batch(X[:], y, np.full(len(y), 1 / len(y), np.float32), np.uint32(0))
    return to_numpy(compiled(Trainer.gradient, (0,))(trainer, trained, batch, context)[0])


class JaxLearner:
    """A ``fitting.Learner``."""

    def __init__(
        self,
        network: Network,
        loss: Loss,
        examples: Examples,
        batch_size: int,
        optimizer: Any,
        augment: Any,
    ) -> None:
        optimizer = OPTIMIZERS[optimizer] if isinstance(optimizer, str) else optimizer
        self._trainer, trained, context = prepare(network, loss, optimizer, augment)
        self._state, self._examples = self._trainer.start(trained, context), examples
        X, y, _, _ = examples
        batch_bytes = batch_size * math.prod(X.shape[1:]) * np.dtype(X.dtype).itemsize
        steps = min(max(CHUNK_BYTES // batch_bytes, AMPLE_STEPS), MOST_STEPS)
        steps = max(1, min(steps, MOST_BYTES // batch_bytes))
        # One is filled while the other is in use.
        self._chunks = [
            Batch(
                _aligned(X.dtype, steps, batch_size, *X.shape[1:]),
                _aligned(y.dtype, steps, batch_size, *y.shape[1:]),
                _aligned(np.float32, steps, batch_size),
                _aligned(np.uint32, steps),
            )
            for _ in range(2)
        ]

    def take(self, steps: Steps) -> Iterator[np.ndarray]:
        X, y, _, _ = self._examples
        running, rates = [], np.zeros(len(self._chunks[0].seed))
        with interruptible():
            for block in row_blocks(len(steps.rows), len(rates)):
                chunk, count = self._chunks[0], block.stop - block.start
                self._chunks.reverse()
                for source, target in ((X, chunk.x), (y, chunk.y)):
                    source.take(steps.rows[block], axis=0, out=target[:count], mode="clip")
                chunk.shares[:count], chunk.seed[:count] = steps.shares[block], steps.seeds[block]
                rates[:count] = steps.rates[block]
                self._state, losses = self._trainer.run(self._state, chunk, rates, count)
                running.append((losses, count))
                while len(running) > (block.stop < len(steps.rows)):
                    losses, count = running.pop(0)
                    yield np.asarray(losses)[:count]

    def weights(self) -> list[Weights]:
        return to_numpy(joined(self._state.model, self._state.context))

    def state(self) -> list[np.ndarray]:
        return jax.tree.leaves(self._state)

    def restore(self, state: list[np.ndarray]) -> None:
        self._state = to_device(jax.tree.unflatten(jax.tree.structure(self._state), state))


def _aligned(dtype: Any, *shape: int) -> np.ndarray:
    """Zeros that XLA reads without a copy."""
    size = math.prod(shape)
    return aligned_zeros(-(-size * np.dtype(dtype).itemsize // 4)).view(dtype)[:size].reshape(shape)
