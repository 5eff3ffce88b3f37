"""Least squares by conjugate gradients, for sparse X with too many columns for X'X to pay."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from steepest.linear.design import SparseDesign, evened_out

_PLAIN_STEPS, _MOST_STEPS = 2000, 10_000


class SparseRidge:
    """Solves (C'C + λI) w = C'y, where C is X minus ``mean`` with each row times √weight.

    ``spread`` is the diagonal of C'C, and zero for the columns to leave out.
    """

    def __init__(
        self,
        design: SparseDesign,
        weights: np.ndarray | None,
        mean: np.ndarray,
        spread: np.ndarray,
        tol: float,
    ) -> None:
        self.design, self.mean, self.spread = design, mean, spread
        self.weights = np.ones(design.rows) if weights is None else weights
        self.share = max(tol**2, 1e-20)  # Beyond that, the steps would follow rounding errors.

    def solve(self, penalty: float, y: np.ndarray, most_steps: int | None) -> np.ndarray | None:
        """The coefficients for a centred ``y``, or ``None`` if ``most_steps`` do not find them."""
        weighted, varies = self.weights * y, self.spread > 0
        self.penalty, self.w = penalty, np.zeros(len(self.spread))
        self.residual = self.design.X.T @ weighted - self.mean * weighted.sum()
        self.cost = self.first_cost = float(weighted @ y)
        self.by_spread = varies / (self.spread + penalty + ~varies)
        # Scaling the columns saves steps, but without a penalty it leads off the least norm.
        scaling = (
            varies / (evened_out(self.spread, len(y)) + penalty + ~varies) if penalty else varies
        )
        if self._descend(scaling, most_steps or (_MOST_STEPS if penalty else _PLAIN_STEPS)):
            return self.w
        if most_steps:
            return None
        if not self._descend(self.by_spread, _MOST_STEPS):
            message = f"Least squares had not converged after {_MOST_STEPS:,} steps. Raise alpha."
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        return self.w

    def _descend(self, scaling: np.ndarray, steps: int) -> bool:
        """True once neither the last steps, nor any column alone, lower the cost by tol² of it."""
        direction, before, residual, falls = np.zeros_like(self.w), 1.0, self.residual, []
        for _ in range(steps):
            scaled = residual * scaling
            size = residual @ scaled
            direction *= size / before
            direction += scaled
            image, before = self.design.scatter_times(direction, self.mean, self.weights), size
            image += self.penalty * direction
            curvature = direction @ image
            if not curvature > 0:
                return True
            self.w += size / curvature * direction
            residual -= size / curvature * image
            falls.append(size**2 / curvature)
            self.cost = max(self.cost - falls[-1], 0.0)
            goal = self.share * (self.cost + 1e-4 * self.first_cost)
            left = (residual * self.by_spread) @ residual
            if left <= 1e-6 * goal or max(left, sum(falls[-2 - len(falls) // 8 :])) <= goal:
                return True
        return False
