"""The loss and the optimiser of the two-tower model. Only this module of the package needs JAX.

There is a head for the "implicit" score and one for the "rating". Each has a user tower and an
item tower.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from steepest.neural.layers.basic import Dense
from steepest.neural.network import Layers, Network, forward, initial_weights
from steepest.neural.training.step import Trainer, to_device, to_numpy
from steepest.recommend.tower_inputs import TowerInputs

_STEPS_PER_CALL = 128
_Array = np.ndarray | jax.Array


class InteractionBatch(NamedTuple):
    users: _Array
    items: _Array
    values: _Array
    preferences: _Array
    mask: _Array  # 0 in the padding of a last batch


class TowerContext(NamedTuple):
    """What the loss reads, other than the weights and the batch."""

    users: TowerInputs
    items: TowerInputs
    log_q: _Array  # each item's log probability of being sampled into a batch
    score_unit: np.float32


def in_batch_softmax_loss(
    logits: _Array, log_q: _Array, preferences: _Array, mask: _Array
) -> _Array:
    """Sampled softmax cross-entropy, with the batch's other items as the negatives.

    ``logits[a, b]`` is for the user of interaction a and the item of interaction b. Popular items
    are sampled as negatives more often, and subtracting ``log_q`` corrects for that.
    """
    corrected = jnp.where(mask > 0, logits - log_q, -1e9)
    losses = jax.nn.logsumexp(corrected, axis=1) - (jnp.diagonal(logits) - log_q)
    return (preferences * mask) @ losses / len(losses)


@dataclass(frozen=True)
class _TowerLoss:
    layers: Layers
    is_binary: bool

    def __call__(self, weights: dict, batch: InteractionBatch, context: TowerContext) -> _Array:
        users = jax.tree.map(lambda array: array[batch.users], context.users)
        items = jax.tree.map(lambda array: array[batch.items], context.items)

        def embed(head: str) -> tuple[jax.Array, jax.Array]:
            user_weights, item_weights = weights[head]
            return (
                forward(self.layers, user_weights, users.features),
                forward(self.layers, item_weights, items.features),
            )

        u, v = embed("implicit")
        logits, log_q = u @ v.T + items.implicit_bias, context.log_q[batch.items]
        loss = in_batch_softmax_loss(logits, log_q, batch.preferences, batch.mask)
        if "rating" in weights:
            u, v = embed("rating")
            unit = context.score_unit
            scores = unit * (u * v).sum(axis=1) + users.rating_bias + items.rating_bias
            if self.is_binary:
                losses = optax.sigmoid_binary_cross_entropy(scores, batch.values)
            else:
                losses = 0.5 * ((scores - batch.values) / unit) ** 2
            loss += batch.mask @ losses / len(losses)
        return loss


class TowerTrainer:
    """The weights of all towers, and Adam steps on them."""

    def __init__(
        self,
        feedback: str,
        input_sizes: tuple[int, int],
        hidden_layer_sizes: tuple[int, ...],
        n_factors: int,
        rng: np.random.Generator,
    ) -> None:
        hidden = (Dense(units, "relu") for units in hidden_layer_sizes)
        self.layers: Layers = (*hidden, Dense(n_factors, "linear"))
        self.input_sizes = input_sizes
        weights = {}
        for head in ("implicit",) if feedback == "implicit" else ("implicit", "rating"):
            weights[head] = [initial_weights(self.layers, (size,), rng) for size in input_sizes]
            for tower in weights[head]:  # Small outputs: the first scores are nearly the biases.
                tower[-1]["kernel"] *= 0.2
        self.trainer = Trainer(_TowerLoss(self.layers, feedback == "binary"))
        self.state = self.trainer.start(weights)

    def train(
        self, data: InteractionBatch, context: TowerContext, batch_size: int, learning_rate: float
    ) -> None:
        """One pass over ``data``, in order. Every call has the same shape, so it compiles once."""
        self.state = self.state._replace(context=to_device(context))
        chunk_size = _STEPS_PER_CALL * batch_size
        for start in range(0, len(data.users), chunk_size):
            chunk = [column[start : start + chunk_size] for column in data]
            size = len(chunk[0])
            padded = (np.pad(column, (0, chunk_size - size)) for column in chunk)
            batches = InteractionBatch(*(column.reshape(-1, batch_size) for column in padded))
            n_steps = -(-size // batch_size)
            self.state, _ = self.trainer.run(self.state, batches, learning_rate, n_steps)

    def towers(self) -> dict[str, tuple[Network, Network]]:
        """A NumPy copy of each head's user tower and item tower."""
        user_size, item_size = self.input_sizes
        return {
            head: (
                Network(self.layers, user_weights, (user_size,)),
                Network(self.layers, item_weights, (item_size,)),
            )
            for head, (user_weights, item_weights) in to_numpy(self.state.model).items()
        }
