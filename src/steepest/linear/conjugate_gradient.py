"""Ridge regression by conjugate gradients, for sparse X with too many columns to form X'X."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from steepest.linear.design import SparseDesign, diagonal_preconditioner

_MAX_UNPRECONDITIONED_STEPS, _MAX_STEPS = 2000, 10_000


class ConjugateGradientRidge:
    """Solves (C'C + λI) w = C'y, where C is X minus ``mean``, with each row times √weight.

    ``diagonal`` is that of C'C, and zero for the columns to leave out.
    """

    def __init__(
        self,
        design: SparseDesign,
        weights: np.ndarray | None,
        mean: np.ndarray,
        diagonal: np.ndarray,
        tol: float,
    ) -> None:
        self.design, self.mean, self.diagonal = design, mean, diagonal
        self.weights = np.ones(design.rows) if weights is None else weights
        self.relative_tol = max(tol**2, 1e-20)  # Below that, steps would follow rounding errors.

    def solve(self, alpha: float, y: np.ndarray, max_steps: int | None) -> np.ndarray | None:
        """The coefficients for a centred ``y``, or ``None`` if ``max_steps`` are not enough."""
        weighted_y, varies = self.weights * y, self.diagonal > 0
        self.alpha, self.coef = alpha, np.zeros(len(self.diagonal))
        self.residual = self.design.X.T @ weighted_y - self.mean * weighted_y.sum()
        self.cost = self.initial_cost = float(weighted_y @ y)
        self.jacobi = varies / (self.diagonal + alpha + ~varies)
        # Preconditioning saves steps, but with no penalty it misses the minimum-norm solution.
        preconditioner, steps = varies, _MAX_UNPRECONDITIONED_STEPS
        if alpha:
            scale = diagonal_preconditioner(self.diagonal, len(y)) + alpha + ~varies
            preconditioner, steps = varies / scale, _MAX_STEPS
        if self._iterate(preconditioner, max_steps or steps):
            return self.coef
        if max_steps:
            return None
        if not self._iterate(self.jacobi, _MAX_STEPS):
            message = f"Least squares had not converged after {_MAX_STEPS:,} steps. Raise alpha."
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        return self.coef

    def _iterate(self, preconditioner: np.ndarray, max_steps: int) -> bool:
        """Continue from ``coef``, and return whether it converged.

        It has once the recent steps gained less than tol² of the cost, and an exact step along any
        one coordinate would too.
        """
        direction, residual = np.zeros_like(self.coef), self.residual
        previous_rho, decreases = 1.0, []
        for _ in range(max_steps):
            preconditioned = residual * preconditioner
            rho = residual @ preconditioned
            direction *= rho / previous_rho
            direction += preconditioned
            previous_rho = rho
            product = self.design.scatter_times(direction, self.mean, self.weights)
            product += self.alpha * direction
            curvature = direction @ product
            if not curvature > 0:
                return True
            self.coef += rho / curvature * direction
            residual -= rho / curvature * product
            decreases.append(rho**2 / curvature)
            self.cost = max(self.cost - decreases[-1], 0.0)
            threshold = self.relative_tol * (self.cost + 1e-4 * self.initial_cost)
            coordinate_gain = (residual * self.jacobi) @ residual
            recent_gain = sum(decreases[-2 - len(decreases) // 8 :])
            is_stationary = coordinate_gain <= 1e-6 * threshold
            if is_stationary or max(coordinate_gain, recent_gain) <= threshold:
                return True
        return False
