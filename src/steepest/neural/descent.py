"""Descent on any cost that the user writes, with its gradient found automatically."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from steepest.core.validation import check_choice, check_number
from steepest.neural.fitting import DivergedError
from steepest.neural.history import History
from steepest.neural.training.step import OPTIMIZERS, Trainer, to_numpy


class Minimum(NamedTuple):
    parameters: Any
    history: History  # The cost before each step.


@dataclass(frozen=True)
class _Cost:
    function: Callable[[Any], Any]

    def __call__(self, parameters: Any, _batch: Any, _context: Any) -> Any:
        return self.function(parameters)


def minimize(
    cost: Callable[[Any], Any],
    start: Any,
    *,
    steps: int = 1000,
    learning_rate: float = 0.01,
    optimizer: str = "adam",
) -> Minimum:
    """Lower ``cost(parameters)``, written with ``jax.numpy``, by "adam" or plain descent ("sgd").

    ``start`` is a number or an array, or a dict or tuple of them.
    """
    check_number("steps", steps, 1, 10**8, whole=True)
    check_number("learning_rate", learning_rate, 0, above=True)
    check_choice("optimizer", optimizer, tuple(OPTIMIZERS))
    start = jax.tree.map(
        lambda leaf: np.asarray(leaf, np.float32), start, is_leaf=lambda one: isinstance(one, list)
    )
    trainer = Trainer(_Cost(cost), OPTIMIZERS[optimizer])
    state, costs = trainer.run(trainer.start(start), np.empty((steps, 0)), learning_rate)
    finite = np.isfinite(np.asarray(costs))
    if not finite.all():
        raise DivergedError(
            f"The cost became NaN or infinite after {finite.argmin()} steps. Most likely the "
            "learning rate is too high, or the cost takes a log, root or ratio of zero or less."
        )
    return Minimum(to_numpy(state.model), History(np.asarray(costs).tolist(), kept_epoch=steps))
