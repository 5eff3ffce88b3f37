"""Descent on any cost that the user writes, with its gradient found automatically."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from steepest.core.validation import check_choice, check_number
from steepest.neural.training.history import LossHistory
from steepest.neural.training.loop import DivergedError
from steepest.neural.training.step import OPTIMIZERS, PyTree, Trainer, to_numpy


class Minimum(NamedTuple):
    parameters: PyTree
    history: LossHistory  # The cost before each step.


@dataclass(frozen=True)
class _UserCost:
    function: Callable[[PyTree], jax.Array]

    def __call__(self, parameters: PyTree, _batch: PyTree, _context: PyTree) -> jax.Array:
        return self.function(parameters)


def minimize(
    cost: Callable[[PyTree], jax.Array],
    start: PyTree,
    *,
    steps: int = 1000,
    learning_rate: float = 0.01,
    optimizer: str = "adam",
) -> Minimum:
    """Lower ``cost(parameters)``, written with ``jax.numpy``, by "adam" or plain descent ("sgd").

    Parameters
    ----------
    cost : callable
        Takes parameters shaped like ``start``, and returns a scalar.
    start : float, array-like, or a dict or tuple of them
        The initial parameters.
    steps : int, default=1000
        The number of updates.
    learning_rate : float, default=0.01
        The step size.
    optimizer : {"adam", "sgd"}, default="adam"
        The update rule.

    Returns
    -------
    Minimum
        The final ``parameters``, and a ``history`` with the cost before each step.
    """
    check_number("steps", steps, 1, 10**8, whole=True)
    check_number("learning_rate", learning_rate, 0, above=True)
    check_choice("optimizer", optimizer, tuple(OPTIMIZERS))
    to_array = functools.partial(np.asarray, dtype=np.float32)
    start = jax.tree.map(to_array, start, is_leaf=lambda node: isinstance(node, list))
    trainer = Trainer(_UserCost(cost), OPTIMIZERS[optimizer])
    state, costs = trainer.run(trainer.start(start), np.empty((steps, 0)), learning_rate)
    finite = np.isfinite(np.asarray(costs))
    if not finite.all():
        raise DivergedError(
            f"The cost became NaN or infinite after {finite.argmin()} steps. Most likely the "
            "learning rate is too high, or the cost takes a log, root or ratio of zero or less."
        )
    history = LossHistory(loss=np.asarray(costs).tolist(), kept_epoch=steps)
    return Minimum(parameters=to_numpy(state.model), history=history)
