"""Newton's method that computes a Hessian only when that saves more passes than it costs.

Between Hessians, L-BFGS updates correct the last one. A well-conditioned wide problem never gets
past the diagonal; a hard or small one soon has the exact Hessian at most steps. Costs are counted,
never timed, so a fit does not depend on the machine's load.

The *decrement* is -gradient·step, the square of Newton's decrement: the decrease of the objective
that its linear model predicts for a step.
"""

import math
from collections.abc import Callable

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.linear.cost import Factorise, HessianKind, LinearLoss

_LBFGS_MEMORY = 16


class NewtonSolver:
    """Minimises the penalised loss for one λ after another, each from the previous solution."""

    def __init__(
        self, cost: LinearLoss, start: np.ndarray, alpha: float, damping: float = 0.0
    ) -> None:
        self.cost, self.parameters, self.alpha, self.damping = cost, start, alpha, damping
        self.is_penalised = np.ones(start.shape)
        self.is_penalised[:, -1] = 0.0
        self.loss, self.loss_gradient = cost(start)
        self.n_passes = 1
        self.hessian_costs = cost.hessian_costs()
        self.hessian_spent = dict.fromkeys(self.hessian_costs, 0)
        self.hessian_kind = HessianKind.DIAGONAL
        self.factorise: Factorise | None = None
        # Ring buffers of the L-BFGS pairs (s, y), of which ``n_pairs`` have been written so far.
        self.steps, self.gradient_changes = np.empty((2, _LBFGS_MEMORY, start.size))
        self.n_pairs = 0

    def minimise(
        self, alpha: float, tol: float, max_iter: int, on_step: Callable[[float], object] = float
    ) -> tuple[np.ndarray, int, bool]:
        """The parameters, the number of steps, and whether they converged.

        It stops when the decrement is less than tol² of the objective.
        """
        self._set_alpha(alpha)
        value, gradient = self._add_penalty(self.parameters, self.loss, self.loss_gradient)
        decrements: list[float] = []
        for iteration in range(1, max_iter + 1):
            on_step(value)
            step = self._direction(gradient)
            decrement = -np.vdot(gradient, step)
            threshold = tol**2 * (value + 1e-4 * self.cost.scale)
            if self.hessian_kind != HessianKind.EXACT:
                threshold /= 10  # An approximate Hessian can underestimate the decrement.
            kind = self._choose_hessian([*decrements, decrement], threshold, value)
            if kind is not None:
                self._update_hessian(kind, value)
                step = self._direction(gradient)
                decrement = -np.vdot(gradient, step)
            # Without a penalty, the loss of separable classes only tends to zero.
            if decrement <= threshold or (not alpha and value < 1e-9 * self.cost.scale):
                return self.parameters + step, iteration, True  # The last step needs no pass.
            decrements.append(decrement)
            accepted = self._line_search(step, decrement, value, gradient)
            if accepted is not None:
                value, gradient = accepted
            elif self.hessian_is_current:
                return self.parameters, iteration, decrement < 1e-9 * self.cost.scale
            else:
                self.n_pairs = 0
                self._update_hessian(self.hessian_kind, value)
        return self.parameters, max_iter, False

    def _add_penalty(
        self, parameters: np.ndarray, loss: float, gradient: np.ndarray
    ) -> tuple[float, np.ndarray]:
        penalty_gradient = parameters * self.alphas
        return loss + 0.5 * np.vdot(penalty_gradient, parameters), gradient + penalty_gradient

    def _set_alpha(self, alpha: float) -> None:
        if kept := min(self.n_pairs, _LBFGS_MEMORY):
            # The penalty is quadratic, so the pairs carry over exactly: y += Δλ s.
            steps, changes = self.steps[:kept], self.gradient_changes[:kept]
            changes += (alpha - self.alpha) * self.is_penalised.ravel() * steps
            if not (np.vecdot(changes, steps) > 0).all():
                self.n_pairs = 0
        self.alpha, self.alphas = alpha, alpha * self.is_penalised
        if self.factorise is None:
            cheap = [kind for kind, passes in self.hessian_costs.items() if passes <= 3]
            self._update_hessian(max(cheap, default=HessianKind.DIAGONAL), self.loss)
        else:
            self.solve = self.factorise(alpha)

    def _update_hessian(self, kind: HessianKind, value: float) -> None:
        self.factorise = self.cost.hessian(kind, self.damping if self.damping > 0.01 else 0.0)
        self.solve = self.factorise(self.alpha)
        self.hessian_kind, self.hessian_is_current, self.value_at_hessian = kind, True, value
        self.hessian_spent[kind] += self.hessian_costs[kind]
        if kind == HessianKind.EXACT:
            self.n_pairs = 0

    def _choose_hessian(
        self, decrements: list[float], threshold: float, value: float
    ) -> HessianKind | None:
        """The most accurate Hessian that is worth computing now, if any.

        It must cost fewer passes than remain at the present rate of convergence, and the total
        spent on its kind must stay about within the passes made so far.
        """
        if len(decrements) < 2:
            return None
        current, exact = self.hessian_kind, HessianKind.EXACT
        # Confirm convergence with an exact Hessian, if it is cheap.
        if decrements[-1] <= threshold:
            is_cheap = 2 * self.hessian_costs.get(exact, math.inf) <= self.n_passes
            return exact if current != exact and is_cheap else None
        window = min(len(decrements) - 1, 1 if current == exact else 3)
        rate = math.log(decrements[-1 - window] / decrements[-1]) / window
        passes_left = math.log(decrements[-1] / max(threshold, 1e-300)) / max(rate, 0.05)
        drift = 0.3 if current == HessianKind.DIAGONAL else 0.05
        is_stale = abs(self.value_at_hessian - value) > drift * value
        for kind, passes in sorted(self.hessian_costs.items(), reverse=True):
            is_better = kind > current or (kind == current and (kind == exact or is_stale))
            break_even = passes + 2 if kind == exact else 2 * passes + 4
            budget = 2 * self.n_passes + 2 if kind == exact else self.n_passes
            is_affordable = self.hessian_spent[kind] + passes <= budget
            if is_better and break_even < passes_left and is_affordable:
                return kind
        return None

    def _direction(self, gradient: np.ndarray) -> np.ndarray:
        """The two-loop recursion of L-BFGS, with the last Hessian as the initial matrix H."""
        if not self.n_pairs:
            return self.solve(-gradient)
        memory = (self.steps, self.gradient_changes, self.n_pairs, np.empty(_LBFGS_MEMORY))
        direction = -gradient
        _lbfgs_loop(*memory, direction.reshape(-1), True)
        direction = self.solve(direction)
        # Scale H⁻¹ by s'y / y'H⁻¹y, to match the curvature along the last step.
        last = (self.n_pairs - 1) % _LBFGS_MEMORY
        change = self.gradient_changes[last].reshape(gradient.shape)
        direction *= np.vdot(self.steps[last], change) / np.vdot(change, self.solve(change))
        _lbfgs_loop(*memory, direction.reshape(-1), False)
        return direction

    def _line_search(
        self, step: np.ndarray, decrement: float, value: float, gradient: np.ndarray
    ) -> tuple[float, np.ndarray] | None:
        """Backtrack along ``step``. Returns the new objective and gradient, or ``None``."""
        for n_backtracks in range(30):
            parameters = self.parameters + step
            loss, loss_gradient = self.cost(parameters)
            self.n_passes += 1
            new_value, new_gradient = self._add_penalty(parameters, loss, loss_gradient)
            # Armijo's condition; or Wolfe's curvature condition, once rounding hides the decrease.
            if new_value <= value - 1e-4 * decrement or (
                new_value <= value * (1 + 1e-11)
                and abs(np.vdot(new_gradient, step)) < decrement * 0.9
            ):
                self.parameters, self.loss, self.loss_gradient = parameters, loss, loss_gradient
                self.hessian_is_current = False
                # A step that overshot, far from the minimum, calls for more damping.
                raised = max(100 * decrement / value, 2 * self.damping)
                self.damping = min(raised, 1.0) if n_backtracks else self.damping / 2
                change = new_gradient - gradient
                if np.vdot(step, change) > 1e-10 * decrement:
                    slot = self.n_pairs % _LBFGS_MEMORY
                    self.steps[slot], self.gradient_changes[slot] = step.ravel(), change.ravel()
                    self.n_pairs += 1
                return new_value, new_gradient
            # Quadratic interpolation from both values and the slope at the start.
            factor = decrement / (2 * (new_value - value + decrement))
            factor = min(factor, 0.5) if factor > 0.05 else 0.05
            step, decrement = step * factor, decrement * factor
        return None


@kernel(allocates=False, reorder=True)
def _lbfgs_loop(
    steps: np.ndarray,
    gradient_changes: np.ndarray,
    n_pairs: int,
    coefficients: np.ndarray,
    vector: np.ndarray,
    is_first_loop: bool,
) -> None:
    """One loop of the two-loop recursion, in place on ``vector`` q, over the pairs (s, y).

    The first, from the newest pair: a = s·q / s·y, then q -= a y.
    The second, from the oldest: q += (a - y·q / s·y) s. ``coefficients`` holds each a in between.
    """
    count = n_pairs if n_pairs < len(steps) else len(steps)
    dotted, added = (steps, gradient_changes) if is_first_loop else (gradient_changes, steps)
    for i in range(count):
        slot = (n_pairs - 1 - i if is_first_loop else n_pairs - count + i) % len(steps)
        dot, curvature = 0.0, 0.0
        for j in range(len(vector)):
            dot += dotted[slot, j] * vector[j]
            curvature += dotted[slot, j] * added[slot, j]
        factor = (0.0 if is_first_loop else coefficients[slot]) - dot / curvature
        coefficients[slot] = -factor
        for j in range(len(vector)):
            vector[j] += factor * added[slot, j]
