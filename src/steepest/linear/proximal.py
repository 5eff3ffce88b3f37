"""Proximal Newton: for an L1 penalty or fixed signs, on any of the losses.

Each step makes one pass for the gradient, and minimises the loss's quadratic model by coordinate
descent. It looks only at a *working set*: the columns in use, and those that most want to enter.
"""

from collections.abc import Callable

import numpy as np

from steepest.core.losses import SQUARED
from steepest.linear.coordinate_descent import Penalty, Quadratic, descend, is_stationary
from steepest.linear.cost import LinearLoss

_FEW_COLUMNS = 64  # Up to here, all of them are in the working set.
_MIN_ENTRANTS = 32
# A softmax's exact Hessian costs about a step for each class. Up to the first number of unknowns it
# is used at once, and up to the second once steps with each class by itself have proved slow.
_FEW_UNKNOWNS, _MAX_UNKNOWNS = 600, 3000


class ProximalSolver:
    """Minimises for one penalty after another, each from the previous solution."""

    def __init__(self, cost: LinearLoss, start: np.ndarray, signs: np.ndarray) -> None:
        self.cost, self.signs, self.parameters = cost, signs, start.copy()
        self.parameters[:, :-1] *= start[:, :-1] * signs >= 0
        self.loss, self.gradient = cost(self.parameters)
        self._is_hard = False  # Whether small gains have been seen far from the minimum.
        self._kept: tuple[np.ndarray, Quadratic] | None = None

    def minimise(
        self, penalty: Penalty, tol: float, max_iter: int, on_step: Callable[[float], object]
    ) -> tuple[np.ndarray, int, bool]:
        """The parameters, the number of steps, and whether they converged.

        It stops when a step would gain less than tol² of the objective.
        """
        self._is_hard, caution = False, 1.0
        for iteration in range(1, max_iter + 1):
            coef, gradient = self.parameters[:, :-1], self.gradient[:, :-1]
            value = self.loss + penalty(coef)
            threshold = tol**2 * (value + 1e-4 * self.cost.scale)
            goal, is_whole = self._minimise_model(penalty, caution * threshold, iteration)
            step = goal - self.parameters
            decrement = value - self.loss - penalty(goal[:, :-1]) - np.vdot(self.gradient, step)
            on_step(value)
            if decrement <= threshold and is_whole:
                if is_stationary(
                    coef, gradient, self.signs, penalty, value + 1e-12 * self.cost.scale, tol
                ):
                    return goal, iteration, True  # The last step needs no pass.
                self._is_hard, caution = True, caution / 100
            if not self._line_search(step, decrement, value, penalty):
                return self.parameters, iteration, decrement < 1e-9 * self.cost.scale
        return self.parameters, max_iter, False

    def _minimise_model(
        self, penalty: Penalty, min_gain: float, iteration: int
    ) -> tuple[np.ndarray, bool]:
        """The best parameters for the model. False if a column that wants to enter was left out."""
        goal, pairs = self.parameters.copy(), zip(self.parameters, self.gradient, strict=True)
        sets = [self._working_set(row[:-1], slopes[:-1], penalty.l1) for row, slopes in pairs]
        is_whole = all(whole for _, whole in sets)
        # The model of another loss, or of too few columns, is not worth solving to the end.
        share = 0.0 if is_whole and self.cost.family.loss == SQUARED else 1e-3
        limits = penalty, min_gain, share, self._is_hard
        if len(goal) > 1:
            columns = np.unique(np.concatenate([columns for columns, _ in sets]))
            if len(goal) * len(columns) <= (
                _MAX_UNKNOWNS if iteration > 10 + len(goal) else _FEW_UNKNOWNS
            ):
                self._move_classes(goal, columns, limits)
                return goal, is_whole
        for output, (row, (wanted, _)) in enumerate(zip(goal, sets, strict=True)):
            columns, problem = self._quadratic(output, wanted)
            coef, intercept_gradient = row[columns], self.gradient[output, -1]
            centred = self.gradient[output, columns] - problem.mean * intercept_gradient
            descend(problem, centred, coef, self.signs[columns], *limits)
            row[-1] -= intercept_gradient / problem.weight + problem.mean @ (coef - row[columns])
            row[columns] = coef
        return goal, is_whole

    def _move_classes(self, goal: np.ndarray, columns: np.ndarray, limits: tuple) -> None:
        """All of a softmax's classes at once. Schur's complement takes out their intercepts."""
        hessian, (classes, size) = self.cost.softmax_hessian(columns), goal[:, columns].shape
        is_coef = np.tile(np.arange(size + 1) < size, classes)
        cross = hessian[np.ix_(is_coef, ~is_coef)]
        inverse = np.linalg.pinv(hessian[np.ix_(~is_coef, ~is_coef)], 1e-12, hermitian=True)
        gram = hessian[np.ix_(is_coef, is_coef)] - cross @ inverse @ cross.T
        varies = gram.diagonal() > 1e-12 * hessian.diagonal()[is_coef]
        problem = Quadratic(gram, gram.diagonal() * varies, np.zeros(len(gram)), 1.0)
        start, intercept_gradient = goal[:, columns].ravel(), self.gradient[:, -1]
        coef, gradient = start.copy(), self.gradient[:, columns].ravel()
        centred = gradient - cross @ inverse @ intercept_gradient
        descend(problem, centred, coef, np.zeros(len(coef), np.int8), *limits)
        goal[:, -1] -= inverse @ (intercept_gradient + (coef - start) @ cross)
        goal[:, columns] = coef.reshape(classes, size)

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
