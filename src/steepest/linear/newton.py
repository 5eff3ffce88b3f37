"""Newton's method that pays for a Hessian only when it saves more passes than it costs.

Between Hessians, L-BFGS corrects the last one from the gradients seen. A well-conditioned wide
problem never gets past the diagonal; a hard or small one soon has the exact Hessian at most steps.
Every choice rests on counts, not on clocks, so a fit is the same on any machine load.
"""

import math

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.linear.cross_entropy import CrossEntropy, Detail, Factorise

_MEMORY = 16


class Newton:
    """Minimises the cost for one λ after another, each from the solution before it."""

    def __init__(
        self, cost: CrossEntropy, start: np.ndarray, penalty: float, caution: float = 0.0
    ) -> None:
        self.cost, self.parameters, self.penalty = cost, start, penalty
        self.is_slope = np.ones(start.shape)
        self.is_slope[:, -1] = 0.0
        self.loss, self.loss_gradient = cost(start)
        self.passes = 1
        self.prices = cost.hessian_prices()
        self.spent = dict.fromkeys(self.prices, 0)
        self.steps, self.changes = np.empty((2, _MEMORY, start.size))
        self.remembered = 0
        self.caution = caution
        self.detail = Detail.DIAGONAL
        self.hessian: Factorise | None = None

    def minimise(self, penalty: float, tol: float, max_iter: int) -> tuple[np.ndarray, int, bool]:
        """The parameters, the number of steps, and whether they converged.

        It stops when the next step promises to lower the cost by less than tol² of itself.
        """
        self._set_penalty(penalty)
        value, gradient = self._penalised(self.parameters, self.loss, self.loss_gradient)
        promises: list[float] = []
        for iteration in range(1, max_iter + 1):
            step = self._direction(gradient)
            promise = -np.vdot(gradient, step)
            goal = tol**2 * (value + 1e-4 * self.cost.total_weight)
            if self.detail != Detail.EXACT:
                goal /= 10  # An approximate Hessian can hide part of what is left.
            if (detail := self._worthwhile([*promises, promise], goal, value)) is not None:
                self._renew(detail, value)
                step = self._direction(gradient)
                promise = -np.vdot(gradient, step)
            # Separable classes without a penalty have a cost that only tends to zero.
            if promise <= goal or (not penalty and value < 1e-9 * self.cost.total_weight):
                return self.parameters + step, iteration, True  # The last step needs no pass.
            promises.append(promise)
            moved = self._line_search(step, promise, value, gradient)
            if moved is not None:
                value, gradient = moved
            elif self.is_fresh:
                return self.parameters, iteration, promise < 1e-9 * self.cost.total_weight
            else:
                self.remembered = 0
                self._renew(self.detail, value)
        return self.parameters, max_iter, False

    def _penalised(
        self, parameters: np.ndarray, loss: float, gradient: np.ndarray
    ) -> tuple[float, np.ndarray]:
        pull = parameters * self.penalties
        return loss + 0.5 * np.vdot(pull, parameters), gradient + pull

    def _set_penalty(self, penalty: float) -> None:
        kept = min(self.remembered, _MEMORY)
        if kept:
            self.changes[:kept] += (
                (penalty - self.penalty) * self.is_slope.ravel() * self.steps[:kept]
            )
            if not (np.vecdot(self.changes[:kept], self.steps[:kept]) > 0).all():
                self.remembered = 0
        self.penalty, self.penalties = penalty, penalty * self.is_slope
        if self.hessian is None:
            cheap = [detail for detail, price in self.prices.items() if price <= 3]
            self._renew(max(cheap, default=Detail.DIAGONAL), self.loss)
        else:
            self.solve = self.hessian(penalty)

    def _renew(self, detail: Detail, value: float) -> None:
        self.hessian = self.cost.hessian(detail, self.caution if self.caution > 0.01 else 0.0)
        self.solve = self.hessian(self.penalty)
        self.detail, self.is_fresh, self.renewed_at = detail, True, value
        self.spent[detail] += self.prices[detail]
        if detail == Detail.EXACT:
            self.remembered = 0

    def _worthwhile(self, promises: list[float], goal: float, value: float) -> Detail | None:
        """The best Hessian to compute now, if any.

        It must cost less than the passes that are still to come at the present rate of progress,
        and each kind may in all cost about as much as the passes so far.
        """
        if len(promises) < 2:
            return None
        if promises[-1] <= goal:  # A cheap exact Hessian can confirm that nothing is hidden.
            price = self.prices.get(Detail.EXACT, math.inf)
            return (
                Detail.EXACT if self.detail != Detail.EXACT and 2 * price <= self.passes else None
            )
        span = min(len(promises) - 1, 1 if self.detail == Detail.EXACT else 3)
        rate = math.log(promises[-1 - span] / promises[-1]) / span
        to_come = math.log(promises[-1] / max(goal, 1e-300)) / max(rate, 0.05)
        has_moved = abs(self.renewed_at - value) > (0.05 if self.detail else 0.3) * value
        for detail in sorted(self.prices, reverse=True):
            price = self.prices[detail]
            is_exact = detail == Detail.EXACT
            if (
                (detail > self.detail or (detail == self.detail and (is_exact or has_moved)))
                and (price + 2 if is_exact else 2 * price + 4) < to_come
                and self.spent[detail] + price <= (2 * self.passes + 2 if is_exact else self.passes)
            ):
                return detail
        return None

    def _direction(self, gradient: np.ndarray) -> np.ndarray:
        """L-BFGS's two loops, around a solve with the last Hessian."""
        if not self.remembered:
            return self.solve(-gradient)
        memory = (self.steps, self.changes, self.remembered, np.empty(_MEMORY))
        vector = -gradient
        _two_loop_half(*memory, vector.reshape(-1), True)
        vector = self.solve(vector)
        # Stretch the Hessian to the curvature that the last step met.
        last = (self.remembered - 1) % _MEMORY
        change = self.changes[last].reshape(gradient.shape)
        vector *= np.vdot(self.steps[last], change) / np.vdot(change, self.solve(change))
        _two_loop_half(*memory, vector.reshape(-1), False)
        return vector

    def _line_search(
        self, step: np.ndarray, promise: float, value: float, gradient: np.ndarray
    ) -> tuple[float, np.ndarray] | None:
        """Take as much of ``step`` as lowers the cost; ``None`` if no part of it does."""
        for failures in range(30):
            trial = self.parameters + step
            loss, loss_gradient = self.cost(trial)
            self.passes += 1
            new_value, new_gradient = self._penalised(trial, loss, loss_gradient)
            # Near the end the fall is lost in the cost's rounding, but the slope still shows it.
            if new_value <= value - 1e-4 * promise or (
                new_value <= value * (1 + 1e-11)
                and abs(np.vdot(new_gradient, step)) < promise * 0.9
            ):
                self.parameters, self.loss, self.loss_gradient = trial, loss, loss_gradient
                self.is_fresh = False
                # Overshooting far from the minimum calls for a more careful Hessian next time.
                doubt = max(100 * promise / value, 2 * self.caution)
                self.caution = min(doubt, 1.0) if failures else self.caution / 2
                change = new_gradient - gradient
                if np.vdot(step, change) > 1e-10 * promise:
                    slot = self.remembered % _MEMORY
                    self.steps[slot], self.changes[slot] = step.ravel(), change.ravel()
                    self.remembered += 1
                return new_value, new_gradient
            # The lowest point of the parabola through both costs with the slope at the start.
            share = promise / (2 * (new_value - value + promise))
            share = min(share, 0.5) if share > 0.05 else 0.05
            step, promise = step * share, promise * share
        return None


@kernel(allocates=False, reorder=True)
def _two_loop_half(
    steps: np.ndarray,
    changes: np.ndarray,
    remembered: int,
    notes: np.ndarray,
    vector: np.ndarray,
    is_first: bool,
) -> None:
    """Newest to oldest, take out of ``vector`` what the remembered steps explain; or, oldest to
    newest, put their own curvature back. ``notes`` carries the factors from one to the other.
    """
    count = remembered if remembered < len(steps) else len(steps)
    read, added = (steps, changes) if is_first else (changes, steps)
    for age in range(count):
        slot = (remembered - 1 - age if is_first else remembered - count + age) % len(steps)
        along, curvature = 0.0, 0.0
        for j in range(len(vector)):
            along += read[slot, j] * vector[j]
            curvature += read[slot, j] * added[slot, j]
        factor = (0.0 if is_first else notes[slot]) - along / curvature
        notes[slot] = -factor
        for j in range(len(vector)):
            vector[j] += factor * added[slot, j]
