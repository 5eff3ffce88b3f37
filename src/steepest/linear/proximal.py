"""Proximal Newton: for an L1 penalty or fixed signs, on any of the losses.

Each step makes one pass for the gradient, and minimises the loss's quadratic model by coordinate
descent. It looks only at a *working set*: the columns in use, and those that most want to enter.
"""

from collections.abc import Callable

import numpy as np

from steepest.core.losses import SQUARED
from steepest.linear.coordinate_descent import Penalty, Quadratic, descend
from steepest.linear.cost import LinearLoss

_FEW_COLUMNS = 64  # Up to here, all of them are in the working set.
_MIN_ENTRANTS = 32
_MAX_SWEEPS = 1000  # In one step.


class ProximalSolver:
    """Minimises for one penalty after another, each from the previous solution."""

    def __init__(self, cost: LinearLoss, start: np.ndarray, signs: np.ndarray) -> None:
        self.cost, self.signs, self.parameters = cost, signs, start.copy()
        self.parameters[:, :-1] *= start[:, :-1] * signs >= 0
        self.loss, self.gradient = cost(self.parameters)
        self._kept: tuple[np.ndarray, Quadratic] | None = None

    def minimise(
        self, penalty: Penalty, tol: float, max_iter: int, on_step: Callable[[float], object]
    ) -> tuple[np.ndarray, int, bool]:
        """The parameters, the number of steps, and whether they converged.

        It stops when a step would gain less than tol² of the objective.
        """
        for iteration in range(1, max_iter + 1):
            value = self.loss + penalty(self.parameters[:, :-1])
            threshold = tol**2 * (value + 1e-4 * self.cost.scale)
            goal, is_whole = self.parameters.copy(), True
            for output, row in enumerate(goal):
                is_whole &= self._minimise_model(output, row, penalty, threshold)
            step = goal - self.parameters
            decrement = value - self.loss - penalty(goal[:, :-1]) - np.vdot(self.gradient, step)
            on_step(value)
            if decrement <= threshold and is_whole:
                return goal, iteration, True  # The last step needs no pass.
            if not self._line_search(step, decrement, value, penalty):
                return self.parameters, iteration, decrement < 1e-9 * self.cost.scale
        return self.parameters, max_iter, False

    def _minimise_model(
        self, output: int, row: np.ndarray, penalty: Penalty, min_gain: float
    ) -> bool:
        """Change one output's parameters. False if a column that wants to enter was left out."""
        gradient, intercept_gradient = self.gradient[output, :-1], self.gradient[output, -1]
        columns, is_whole = self._working_set(row[:-1], gradient, penalty.l1)
        columns, problem = self._quadratic(output, columns)
        centred, coef = gradient[columns] - problem.mean * intercept_gradient, row[columns]
        # The model of another loss, or of too few columns, is not worth solving to the end.
        share = 0.0 if is_whole and self.cost.family.loss == SQUARED else 1e-3
        descend(problem, centred, coef, self.signs[columns], penalty, min_gain, share, _MAX_SWEEPS)
        row[-1] -= intercept_gradient / problem.weight + problem.mean @ (coef - row[columns])
        row[columns] = coef
        return is_whole

    def _working_set(
        self, coef: np.ndarray, gradient: np.ndarray, l1: float
    ) -> tuple[np.ndarray, bool]:
        if len(coef) <= _FEW_COLUMNS:
            return np.arange(len(coef)), True
        in_use = np.flatnonzero(coef)
        pull = np.where(gradient * self.signs > 0, 0.0, np.abs(gradient))
        pull[in_use] = 0.0
        entrants, room = np.flatnonzero(pull > l1), max(_MIN_ENTRANTS, len(in_use))
        is_whole = len(entrants) <= room or not l1
        if not is_whole:
            entrants = entrants[np.argpartition(-pull[entrants], room)[:room]]
        return np.union1d(in_use, entrants if len(entrants) + len(in_use) else [0]), is_whole

    def _quadratic(self, output: int, columns: np.ndarray) -> tuple[np.ndarray, Quadratic]:
        """Squared error has one Hessian, which serves for as long as it covers the working set."""
        if (
            self._kept
            and (
                self._kept[0].take(self._kept[0].searchsorted(columns), mode="clip") == columns
            ).all()
        ):
            return self._kept
        found = columns, self.cost.quadratic(output, columns)
        self._kept = found if self.cost.family.loss == SQUARED else None
        return found

    def _line_search(
        self, step: np.ndarray, decrement: float, value: float, penalty: Penalty
    ) -> bool:
        """Backtrack until the objective falls by a fair share of what the step promised."""
        for _ in range(40):
            parameters = self.parameters + step
            loss, gradient = self.cost(parameters)
            if loss + penalty(parameters[:, :-1]) <= value * (1 + 1e-14) - 0.2 * decrement:
                self.parameters, self.loss, self.gradient = parameters, loss, gradient
                return True
            step, decrement = step / 2, decrement / 2
        self.cost(self.parameters)
        return False
