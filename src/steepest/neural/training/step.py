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

from steepest.neural.backend.runtime import check_not_forked, jit

# At rate 1: the learning rate is an argument of each step, so a new rate compiles nothing.
ADAM = optax.chain(optax.scale_by_adam(), optax.scale(-1.0))
SGD = optax.sgd(1.0)
OPTIMIZERS = {"adam": ADAM, "sgd": SGD}

PyTree = Any  # Any nest of arrays that JAX can flatten.


class TrainState(NamedTuple):
    model: PyTree
    optimizer_state: PyTree
    context: PyTree


@dataclass(frozen=True)
class Trainer:
    """How to improve a model, which is an Equinox module or any other tree of arrays.

    Equal trainers share compiled code, so build them from module-level functions and optimisers,
    and keep numbers that vary in ``context``, as arrays.

    Parameters
    ----------
    loss : callable
        ``loss(model, batch, context)`` gives a scalar, or a scalar and the next context. The
        context holds what the gradient does not train: running statistics, a target network.
    optimizer : optax.GradientTransformation, default=ADAM
        Any Optax optimiser. Its updates are multiplied by each step's ``rate``.
    penalty : callable, default=None
        ``penalty(model, context)`` is minimised with the loss, but left out of the reported value.
    after : callable, default=None
        ``after(updated_model, context)`` gives the context for the next step.
    """

    loss: Callable[[Any, Any, Any], Any]
    optimizer: optax.GradientTransformation = ADAM
    penalty: Callable[[Any, Any], Any] | None = None
    after: Callable[[Any, Any], Any] | None = None

    def start(self, model: PyTree, context: PyTree = None) -> TrainState:
        """The state before the first step. It owns copies of the arrays given."""
        check_not_forked()
        weights = eqx.filter(model, eqx.is_inexact_array)
        if self.optimizer in (ADAM, SGD):  # These start at zero, which needs no compiling.
            shapes = jax.eval_shape(self.optimizer.init, weights)
            optimizer_state = to_device(jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), shapes))
        else:
            optimizer_state = _init_optimizer(self.optimizer, weights)
        return TrainState(to_device(model), optimizer_state, to_device(context))

    def gradient(
        self, model: PyTree, batch: PyTree, context: PyTree
    ) -> tuple[Any, tuple[Any, Any]]:
        """(gradient of loss + penalty in the model's float arrays, (loss, next context))"""

        def cost(model: PyTree) -> tuple[Any, tuple[Any, Any]]:
            result = self.loss(model, batch, context)
            loss, next_context = result if isinstance(result, tuple) else (result, context)
            penalty = self.penalty(model, context) if self.penalty else 0.0
            return loss + penalty, (loss, next_context)

        return eqx.filter_grad(cost, has_aux=True)(model)

    def step(self, state: TrainState, batch: PyTree, rate: Any = 1.0) -> tuple[TrainState, Any]:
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
        self, state: TrainState, batches: PyTree, rate: Any = 1.0, count: int | None = None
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
        static = tuple(None if keep else leaf for leaf, keep in zip(leaves, is_array, strict=True))
        n_steps = np.int32(steps if count is None else min(count, steps))
        arrays, losses = jit(_run, (0, 1, 2), (3,))(
            self, structure, static, arrays, batches, rates, n_steps
        )
        return _join(structure, static, arrays), losses


def _join(structure: Any, static: tuple, arrays: list) -> Any:
    pairs = zip(arrays, static, strict=True)
    return structure.unflatten([other if array is None else array for array, other in pairs])


def _run(
    trainer: Trainer,
    structure: Any,
    static: tuple,
    arrays: list,
    batches: PyTree,
    rates: Any,
    n_steps: Any,
) -> tuple[list, jax.Array]:
    def one_step(index: Any, carry: tuple[list, jax.Array]) -> tuple[list, jax.Array]:
        arrays, losses = carry
        batch = jax.tree.map(lambda stacked: stacked[index], batches)
        state, loss = trainer.step(_join(structure, static, arrays), batch, rates[index])
        pairs = zip(arrays, jax.tree.leaves(state), strict=True)
        return [None if old is None else new for old, new in pairs], losses.at[index].set(loss)

    return jax.lax.fori_loop(0, n_steps, one_step, (arrays, jnp.zeros_like(rates)))


@functools.partial(jax.jit, static_argnums=0)
def _init_optimizer(optimizer: optax.GradientTransformation, weights: PyTree) -> Any:
    return optimizer.init(weights)


def adam_state(steps: np.ndarray, first_moments: PyTree, second_moments: PyTree) -> PyTree:
    """The ``optimizer_state`` of ``ADAM``, from its parts."""
    return optax.ScaleByAdamState(steps, first_moments, second_moments), optax.EmptyState()  # type: ignore[arg-type]


def adam_parts(state: PyTree) -> tuple[np.ndarray, PyTree, PyTree]:
    """The inverse of ``adam_state``."""
    return state[0].count, state[0].mu, state[0].nu


def to_numpy(tree: PyTree) -> PyTree:
    """A copy with NumPy arrays, which later steps leave alone and a model file can hold."""
    return jax.tree.map(lambda leaf: np.array(leaf) if eqx.is_array(leaf) else leaf, tree)


def to_device(tree: PyTree) -> PyTree:
    """A copy with JAX arrays. Going through NumPy compiles nothing, unlike ``jnp.copy``."""
    return jax.tree.map(
        lambda leaf: jax.device_put(np.array(leaf)) if eqx.is_array(leaf) else leaf, tree
    )
