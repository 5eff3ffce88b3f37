"""Pairs of networks whose outputs' dot product is a score, and their training. This needs JAX."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from steepest.neural.layers.basic import Dense
from steepest.neural.network import Layers, Network, forward, starting_weights
from steepest.neural.training.step import Trainer, to_device, to_numpy
from steepest.recommend.histories import Inputs

_STEPS_PER_CALL = 128
# Every head, "rating" and "interest", has a tower for users and one for items.
Towers = dict[str, tuple[Network, Network]]


class Batch(NamedTuple):
    users: Any
    items: Any
    values: Any
    liking: Any
    present: Any  # 0 in the padding of a last batch


class Context(NamedTuple):
    users: Inputs
    items: Inputs
    log_chance: Any  # For each item, of being that of an event in a batch.
    unit: Any


def in_batch_loss(logits: Any, log_chance: Any, liking: Any, present: Any) -> Any:
    """Softmax cross-entropy, in which the batch's other items stand for the whole catalogue.

    ``logits[a, b]`` is for the user of event a and the item of event b. An item is drawn as often
    as it is popular, so without ``- log_chance`` the model would learn to hold that against it.
    """
    corrected = jnp.where(present > 0, logits - log_chance, -1e9)
    losses = jax.nn.logsumexp(corrected, axis=1) - (jnp.diagonal(logits) - log_chance)
    return (liking * present) @ losses / len(losses)


@dataclass(frozen=True)
class _Loss:
    layers: Layers
    is_binary: bool

    def __call__(self, weights: Any, batch: Batch, context: Context) -> Any:
        users = jax.tree.map(lambda one: one[batch.users], context.users)
        items = jax.tree.map(lambda one: one[batch.items], context.items)

        def vectors(head: str) -> tuple[Any, Any]:
            of_users, of_items = (functools.partial(forward, self.layers, w) for w in weights[head])
            return of_users(users.features), of_items(items.features)

        u, v = vectors("interest")
        logits, log_chance = u @ v.T + items.interest_bias, context.log_chance[batch.items]
        loss = in_batch_loss(logits, log_chance, batch.liking, batch.present)
        if "rating" in weights:
            u, v = vectors("rating")
            scores = context.unit * (u * v).sum(axis=1) + users.rating_bias + items.rating_bias
            if self.is_binary:
                losses = optax.sigmoid_binary_cross_entropy(scores, batch.values)
            else:
                losses = 0.5 * ((scores - batch.values) / context.unit) ** 2
            loss += batch.present @ losses / len(losses)
        return loss


class TowerTraining:
    """The weights of all towers, and steps of Adam on them."""

    def __init__(
        self,
        feedback: str,
        widths: tuple[int, int],
        hidden: tuple[int, ...],
        factors: int,
        rng: np.random.Generator,
    ) -> None:
        self.layers: Layers = (
            *(Dense(units, "relu") for units in hidden),
            Dense(factors, "linear"),
        )
        self.widths = widths
        weights = {}
        for head in ("interest",) if feedback == "implicit" else ("interest", "rating"):
            weights[head] = [starting_weights(self.layers, (width,), rng) for width in widths]
            for tower in weights[head]:  # Training then starts from the means and popularity.
                tower[-1]["kernel"] *= 0.2
        self.trainer = Trainer(_Loss(self.layers, feedback == "binary"))
        self.state = self.trainer.start(weights)

    def learn(self, events: Batch, context: Context, batch_size: int, rate: float) -> None:
        """One pass over ``events``, in their order."""
        self.state = self.state._replace(context=to_device(context))
        at_once = _STEPS_PER_CALL * batch_size
        for start in range(0, len(events.users), at_once):
            part = [column[start : start + at_once] for column in events]
            padded = [np.pad(one, (0, at_once - len(one))).reshape(-1, batch_size) for one in part]
            steps = -(-len(part[0]) // batch_size)
            self.state, _ = self.trainer.run(self.state, Batch(*padded), rate, steps)

    def towers(self) -> Towers:
        return {
            head: (
                Network(self.layers, users, (self.widths[0],)),
                Network(self.layers, items, (self.widths[1],)),
            )
            for head, (users, items) in to_numpy(self.state.model).items()
        }
