"""Lower bounds on the deviation of a feature that has one usual value, or takes few values."""

import numpy as np

from steepest.core.linalg.moments import Moments


def _steps(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's step from its median, 0 for a constant; and the share of rows that leave it.

    Where most rows stay, the step is the typical one of the others. Otherwise it is to the nearest
    other value, and so next to nothing for a continuous feature.
    """
    head = np.sort(X[:101], axis=0)
    offsets = np.abs(X - head[len(head) // 2], dtype=np.float64)
    leaves = offsets > 0
    n_leaving = leaves.sum(axis=0)
    steps = np.where(n_leaving, offsets.min(axis=0, where=leaves, initial=np.inf), 0)
    stays = (2 * n_leaving < len(X)) & (n_leaving > 0)
    logs = np.log(offsets[:, stays] + ~leaves[:, stays])
    steps[stays] = np.exp(logs.sum(axis=0) / n_leaving[stays])
    return steps, n_leaving / len(X)


def marginal_std_floor(X: np.ndarray) -> np.ndarray:
    """The deviation with which a Gaussian gives leaving the usual value its Bernoulli likelihood.

    With the feature's own variance, a step of frequency p would lower the log density by about
    1/(2p). This deviation makes that log((1 - p)/p).
    """
    steps, shares = _steps(X)
    p = shares.clip(1e-300, 0.499)
    return steps * (shares < 0.5) * np.sqrt((0.5 - p) / np.log(1 / p - 1))


def conditional_std_floor(Z: np.ndarray) -> np.ndarray:
    """The deviation at which one step costs log m, for m rows.

    A count or a yes/no feature may not vary within a cluster, or given the other features. A
    constant one keeps the deviation 1 of the standardised ``Z``.
    """
    steps = _steps(Z)[0]
    return np.where(steps, steps / np.sqrt(2 * np.log(len(Z) + 2)), 1.0)


def unsampled_std_floor(X: np.ndarray, whole: Moments) -> np.ndarray:
    """As above, for the features that are constant in ``X`` but not in the ``whole`` table.

    A step s in the share p of all rows moves the mean by p s, and the mean square by p s².
    """
    shift = np.abs(whole.mean - X[0])
    square = whole.scatter.clip(0) / whole.weight + shift**2
    step = np.minimum(square / np.maximum(shift, 1e-150), np.sqrt(square * whole.weight))
    is_unsampled = (X[0] == X).all(axis=0) & (square > (1e-7 * X[0]) ** 2)
    return is_unsampled * step / np.sqrt(2 * np.log(whole.weight + 2))
