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
from numpy.typing import DTypeLike

from steepest.core.jit.simd import aligned_zeros
from steepest.core.threads import row_blocks
from steepest.neural.backend.prng import fold_in
from steepest.neural.backend.runtime import interruptible, jit
from steepest.neural.kernels.dense import Minibatches
from steepest.neural.layers.basic import Weights, is_statistic
from steepest.neural.network import Layers, Network, compilation_key, forward
from steepest.neural.training.augment import Augmentation
from steepest.neural.training.batches import NetworkData
from steepest.neural.training.losses import Loss, weighted_mean
from steepest.neural.training.step import OPTIMIZERS, Trainer, to_device, to_numpy

# A chunk holds the batches of one compiled call. Each call gets fresh memory for its activations,
# and touching that costs a step or two, so large batches get a larger chunk to reach _MIN_STEPS.
_CHUNK_BYTES, _MAX_CHUNK_BYTES = 4_000_000, 16_000_000
_MIN_STEPS, _MAX_STEPS = 20, 1024


class NetworkBatch(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    row_weights: np.ndarray  # Each row's weight in the batch's loss.
    seed: Any


class NetworkContext(NamedTuple):
    fixed: list[Weights]  # Frozen weights and running statistics.
    l2: np.ndarray
    augment: Augmentation | None


def _all_weights(trained: list[Weights], context: NetworkContext) -> list[Weights]:
    return [arrays | fixed for arrays, fixed in zip(trained, context.fixed, strict=True)]


@dataclass(frozen=True)
class _BatchLoss:
    layers: Layers
    loss: Loss

    def __call__(
        self, trained: list[Weights], batch: NetworkBatch, context: NetworkContext
    ) -> tuple:
        x, weights = batch.x.astype(np.float32), _all_weights(trained, context)
        if context.augment is not None:
            x = context.augment.apply(x, fold_in(batch.seed, len(self.layers)))
        losses = self.loss(batch.y, forward(self.layers, weights, x, batch.seed))
        fixed = [
            {name: updated[name] for name in previous}
            for updated, previous in zip(weights, context.fixed, strict=True)
        ]
        return weighted_mean(losses, batch.row_weights), context._replace(fixed=fixed)


@dataclass(frozen=True)
class _L2Penalty:
    """Σ l2 · Σ kernel², over the layers with these indices."""

    layers: tuple[int, ...]

    def __call__(self, trained: list[Weights], context: NetworkContext) -> Any:
        return sum(context.l2[i] * jnp.sum(trained[i]["kernel"] ** 2) for i in self.layers)


def build_trainer(
    network: Network,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    augment: Augmentation | None = None,
) -> tuple[Trainer, list[Weights], NetworkContext]:
    """The trainer, the weights that it changes, and the rest."""
    trained, fixed = [], []
    for layer, weights in zip(network.layers, network.weights, strict=True):
        is_trained = {name: layer.trainable and not is_statistic(name) for name in weights}
        trained.append({name: weights[name] for name in weights if is_trained[name]})
        fixed.append({name: weights[name] for name in weights if not is_trained[name]})
    l2 = np.array(
        [getattr(layer, "l2", 0) * layer.trainable for layer in network.layers], np.float32
    )
    penalty = _L2Penalty(tuple(np.flatnonzero(l2).tolist()))
    trainer = Trainer(_BatchLoss(compilation_key(network.layers), loss), optimizer, penalty)
    return trainer, trained, NetworkContext(fixed=fixed, l2=l2, augment=augment)


def gradients(network: Network, loss: Loss, X: Any, y: np.ndarray) -> list[Weights]:
    """The gradient in the trained weights, with these rows as one training batch."""
    trainer, trained, context = build_trainer(network, loss, OPTIMIZERS["sgd"])
    row_weights = np.full(len(y), 1 / len(y), np.float32)
    batch = NetworkBatch(x=X[:], y=y, row_weights=row_weights, seed=np.uint32(0))
    return to_numpy(jit(Trainer.gradient, (0,))(trainer, trained, batch, context)[0])


class JaxRunner:
    """A ``loop.StepRunner``."""

    def __init__(
        self,
        network: Network,
        loss: Loss,
        data: NetworkData,
        batch_size: int,
        optimizer: str | optax.GradientTransformation,
        augment: Augmentation | None,
    ) -> None:
        optimizer = OPTIMIZERS[optimizer] if isinstance(optimizer, str) else optimizer
        self._trainer, trained, context = build_trainer(network, loss, optimizer, augment)
        self._state, self._data = self._trainer.start(trained, context), data
        X, y, _, _ = data
        batch_bytes = batch_size * math.prod(X.shape[1:]) * np.dtype(X.dtype).itemsize
        steps = min(max(_CHUNK_BYTES // batch_bytes, _MIN_STEPS), _MAX_STEPS)
        steps = max(1, min(steps, _MAX_CHUNK_BYTES // batch_bytes))
        # Double buffering: one chunk is filled while the other is in use.
        self._chunks = [
            NetworkBatch(
                x=_aligned(X.dtype, steps, batch_size, *X.shape[1:]),
                y=_aligned(y.dtype, steps, batch_size, *y.shape[1:]),
                row_weights=_aligned(np.float32, steps, batch_size),
                seed=_aligned(np.uint32, steps),
            )
            for _ in range(2)
        ]

    def run(self, batches: Minibatches) -> Iterator[np.ndarray]:
        X, y, _, _ = self._data
        pending, rates = [], np.zeros(len(self._chunks[0].seed))
        with interruptible():
            for step_range in row_blocks(len(batches.rows), len(rates)):
                chunk, count = self._chunks[0], step_range.stop - step_range.start
                self._chunks.reverse()
                for source, target in ((X, chunk.x), (y, chunk.y)):
                    source.take(batches.rows[step_range], axis=0, out=target[:count], mode="clip")
                chunk.row_weights[:count] = batches.row_weights[step_range]
                chunk.seed[:count] = batches.seeds[step_range]
                rates[:count] = batches.rates[step_range]
                self._state, losses = self._trainer.run(self._state, chunk, rates, count)
                pending.append((losses, count))
                # Reading the losses waits for their call. The latest runs on while a chunk fills.
                is_last = step_range.stop == len(batches.rows)
                while len(pending) > (0 if is_last else 1):
                    losses, count = pending.pop(0)
                    yield np.asarray(losses)[:count]

    def weights(self) -> list[Weights]:
        return to_numpy(_all_weights(self._state.model, self._state.context))

    def state(self) -> list[np.ndarray]:
        return jax.tree.leaves(self._state)

    def restore(self, state: list[np.ndarray]) -> None:
        self._state = to_device(jax.tree.unflatten(jax.tree.structure(self._state), state))


def _aligned(dtype: DTypeLike, *shape: int) -> np.ndarray:
    """Zeros that XLA reads without a copy."""
    size = math.prod(shape)
    return aligned_zeros(-(-size * np.dtype(dtype).itemsize // 4)).view(dtype)[:size].reshape(shape)
