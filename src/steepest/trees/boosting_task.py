"""What boosting minimises: a loss of ``core.losses`` or the user's own, and where it starts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from steepest.core import losses
from steepest.core.errors import SteepestError
from steepest.trees.leaf_refit import LeafRefit

# From targets and raw predictions to gradients, Hessians and perhaps losses, each shaped as those.
LossFunction = Callable[[np.ndarray, np.ndarray], tuple]
CUSTOM = -1
_MAX_DOUBLINGS = 64


class BoostingTask(NamedTuple):
    loss: int
    outputs: int  # The trees in a round.
    subsample: float
    n_classes: int = 0
    parameter: float = 0.0  # Tweedie's power, the quantile, or Huber's first δ.
    function: LossFunction | None = None
    refit: LeafRefit | None = None
    baseline: np.ndarray | None = None  # Where sums over the rows cannot give it.

    def with_start(self, y: np.ndarray, weights: np.ndarray) -> "BoostingTask":
        """With what a sample of the training rows must settle."""
        if self.loss == CUSTOM and not self.n_classes:
            return self._replace(baseline=np.array([self._best_constant(y, weights)]))
        if self.loss not in (losses.QUANTILE, losses.HUBER):
            return self
        is_huber, level = self.loss == losses.HUBER, self.parameter
        baseline = losses.weighted_quantile(y, 0.5 if is_huber else level, weights)
        sizes = np.abs(y - baseline)
        missed = (sizes > 0) & (weights > 0)
        scale = losses.weighted_quantile(sizes[missed], 0.5, weights[missed]) if missed.any() else 1
        delta = losses.weighted_quantile(sizes, level, weights) or scale
        return self._replace(
            parameter=float(delta if is_huber else level),
            refit=LeafRefit(level=level, is_huber=is_huber, scale=float(scale)),
            baseline=np.array([baseline]),
        )

    def call(self, y: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
        """The user's function, at ``scores`` (outputs, rows), with its results laid out so."""
        raw = (scores.T if self.outputs > 1 else scores[0]).copy()
        results: Any = self.function and self.function(y.copy(), raw)
        if not isinstance(results, tuple | list) or len(results) not in (2, 3):
            raise SteepestError("The loss function must return each row's gradient and Hessian.")
        try:
            parts = [np.broadcast_to(np.asarray(one, float), raw.shape).T for one in results[:2]]
            parts += [np.asarray(one, float).reshape(len(y)) for one in results[2:]]
        except ValueError:
            raise SteepestError(
                f"The loss function must return a gradient and a Hessian of shape {raw.shape}, and "
                "may add one loss for each row."
            ) from None
        if not all(np.isfinite(part).all() for part in parts):
            raise SteepestError(
                "The loss function returned NaN or infinity. Check it, or lower learning_rate."
            )
        return parts

    def _best_constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        """Where the summed gradient is zero: found by doubling steps downhill, then by Brent."""
        from scipy.optimize import brentq  # Slow to import.

        def slope(constant: float) -> float:
            return float(self.call(y, np.full((1, len(y)), constant))[0] @ weights)

        near, sign = 0.0, np.sign(slope(0.0))
        for power in range(_MAX_DOUBLINGS if sign else 0):
            far = -sign * 2.0**power
            if slope(far) * sign <= 0:
                return brentq(slope, near, far, rtol=1e-9, disp=False)
            near = far
        return 0.0
