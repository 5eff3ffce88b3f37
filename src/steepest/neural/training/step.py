"""The one training step: gradient of any loss, optimiser update, many times in one compiled call.

A step of a small network takes microseconds, far less than a call from Python, so ``Trainer.run``
compiles the loop over batches too.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from steepest.neural.runtime import compiled, require_own_threads

# At rate 1: the learning rate is an argument of each step, so a new rate compiles nothing.
ADAM = optax.adam(1.0)
DESCENT = optax.sgd(1.0)
OPTIMIZERS = {"adam": ADAM, "sgd": DESCENT}


class TrainState(NamedTuple):
    model: Any
    optimizer_state: Any
    context: Any


@dataclass(frozen=True)
class Trainer:
    """How to improve a model, which is an Equinox module or any other tree of arrays.

    Equal trainers share compiled code, so build them from module-level functions and optimisers,
    and keep numbers that vary in ``context``, as arrays.

    Parameters
    ----------
    loss
        ``loss(model, batch, context)`` gives a scalar, or a scalar and the next context. The
        context holds what the gradient does not train: running statistics, a target network.
    optimizer
        Any Optax optimiser. Its updates are multiplied by each step's ``rate``.
    penalty
        ``penalty(model, context)`` is minimised with the loss, but left out of the reported value.
    after
        ``after(updated_model, context)`` gives the context for the next step.
    """

    loss: Callable[[Any, Any, Any], Any]
    optimizer: optax.GradientTransformation = ADAM
    penalty: Callable[[Any, Any], Any] | None = None
    after: Callable[[Any, Any], Any] | None = None

    def start(self, model: Any, context: Any = None) -> TrainState:
        """The state before the first step. It owns copies of the arrays given."""
        require_own_threads()
        weights = eqx.filter(model, eqx.is_inexact_array)
        if self.optimizer in (ADAM, DESCENT):  # These start at zero, which needs no compiling.
            shapes = jax.eval_shape(self.optimizer.init, weights)
            optimizer_state = to_device(jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), shapes))
        else:
            optimizer_state = _start_optimizer(self.optimizer, weights)
        return TrainState(to_device(model), optimizer_state, to_device(context))

    def gradient(self, model: Any, batch: Any, context: Any) -> tuple[Any, tuple[Any, Any]]:
        """The gradient of loss plus penalty in the model's floats; the loss; the next context."""

        def cost(model: Any) -> tuple[Any, tuple[Any, Any]]:
            result = self.loss(model, batch, context)
            loss, next_context = result if isinstance(result, tuple) else (result, context)
            penalty = self.penalty(model, context) if self.penalty else 0.0
            return loss + penalty, (loss, next_context)

        return eqx.filter_grad(cost, has_aux=True)(model)

    def step(self, state: TrainState, batch: Any, rate: Any = 1.0) -> tuple[TrainState, Any]:
        """One update, and the loss before it. It is pure, for use inside other compiled code."""
        gradient, (loss, context) = self.gradient(state.model, batch, state.context)
        updates, optimizer_state = self.optimizer.update(
            gradient, state.optimizer_state, eqx.filter(state.model, eqx.is_inexact_array)
        )
        model = eqx.apply_updates(state.model, jax.tree.map(lambda u: rate * u, updates))
        if self.after:
            context = self.after(model, context)
        return TrainState(model, optimizer_state, context), loss

    def run(
        self, state: TrainState, batches: Any, rate: Any = 1.0, count: int | None = None
    ) -> tuple[TrainState, jax.Array]:
        """Take a step on each batch; give the new state and each step's loss.

        ``batches`` is a tree of arrays whose first axis counts steps. Only the first ``count`` are
        used, so a shorter run needs no new shape. ``rate`` is a number, or one for each step.
        The arrays of ``state`` are updated in place: use only the state that is returned.
        The call returns before the work ends; leave ``batches`` alone until the losses are read.
        """
        steps = len(jax.tree.leaves(batches)[0])
        rates = np.full(steps, rate, np.float32)
        leaves, structure = jax.tree.flatten(state)
        is_array = [isinstance(leaf, jax.Array | np.ndarray | np.generic) for leaf in leaves]
        arrays = [leaf if keep else None for leaf, keep in zip(leaves, is_array, strict=True)]
        rest = tuple(None if keep else leaf for leaf, keep in zip(leaves, is_array, strict=True))
        used = np.int32(steps if count is None else min(count, steps))
        arrays, losses = compiled(_run, (0, 1, 2), (3,))(
            self, structure, rest, arrays, batches, rates, used
        )
        return _join(structure, rest, arrays), losses


def _join(structure: Any, rest: tuple, arrays: list) -> Any:
    pairs = zip(arrays, rest, strict=True)
    return structure.unflatten([other if array is None else array for array, other in pairs])


def _run(
    trainer: Trainer, structure: Any, rest: tuple, arrays: list, batches: Any, rates: Any, used: Any
) -> tuple[list, jax.Array]:
    def one_step(index: Any, carried: tuple[list, jax.Array]) -> tuple[list, jax.Array]:
        arrays, losses = carried
        batch = jax.tree.map(lambda stacked: stacked[index], batches)
        state, loss = trainer.step(_join(structure, rest, arrays), batch, rates[index])
        pairs = zip(arrays, jax.tree.leaves(state), strict=True)
        return [None if old is None else new for old, new in pairs], losses.at[index].set(loss)

    return jax.lax.fori_loop(0, used, one_step, (arrays, jnp.zeros_like(rates)))


@jax.custom_vjp
def product(x: Any, kernel: Any) -> Any:
    """``x @ kernel``, with a gradient that does not depend on the number of cores.

    XLA would split the long sums of ``x.T @ gradient`` between its threads, unless x.T is a copy.
    """
    return x @ kernel


product.defvjp(
    lambda x, kernel: (x @ kernel, (x, kernel)),
    lambda given, out: (out @ given[1].T, jax.lax.optimization_barrier(given[0].T) @ out),
)


@functools.partial(jax.jit, static_argnums=0)
def _start_optimizer(optimizer: optax.GradientTransformation, weights: Any) -> Any:
    return optimizer.init(weights)


def to_numpy(tree: Any) -> Any:
    """A copy with NumPy arrays, which later steps leave alone and a model file can hold."""
    return jax.tree.map(lambda leaf: np.array(leaf) if eqx.is_array(leaf) else leaf, tree)


def to_device(tree: Any) -> Any:
    """A copy with JAX arrays. Going through NumPy compiles nothing, unlike ``jnp.copy``."""
    return jax.tree.map(
        lambda leaf: jax.device_put(np.array(leaf)) if eqx.is_array(leaf) else leaf, tree
    )
