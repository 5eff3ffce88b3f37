"""Lower bounds on the deviation of a feature that takes few values: a yes/no, or a count."""

import numpy as np

from steepest.core.linalg.moments import Moments


def marginal_std_floor(X: np.ndarray) -> np.ndarray:
    """The deviation with which a Gaussian gives a binary feature about its Bernoulli likelihood.

    With the feature's own variance, a value of frequency p would lower the log density by about
    1/(2p). This deviation makes that log((1 - p)/p).
    """
    floor, head = np.zeros(X.shape[1]), X[:64]
    may_be_binary = ((head == head.min(axis=0)) | (head == head.max(axis=0))).all(axis=0)
    if may_be_binary.any():
        values = X[:, may_be_binary]
        low, high = values.min(axis=0), values.max(axis=0)
        is_low, is_high = values == low, values == high
        step = (is_low | is_high).all(axis=0) * (high - low)
        p = np.minimum(is_low.mean(axis=0), is_high.mean(axis=0)).clip(max=0.499)
        floor[may_be_binary] = step * np.sqrt((0.5 - p) / np.log(1 / p - 1))
    return floor


def conditional_std_floor(Z: np.ndarray) -> np.ndarray:
    """The deviation at which one step from a feature's median costs log m, for m rows.

    A count or a yes/no feature may not vary within a cluster, or given the other features. The
    step is to the nearest other value, so it is next to nothing for a continuous feature. A
    constant one has no step, and keeps the deviation 1 of the standardised ``Z``.
    """
    head = np.sort(Z[:101], axis=0)
    offsets = np.abs(Z - head[len(head) // 2])
    step = offsets.min(axis=0, where=offsets > 0, initial=np.inf)
    return np.where(step < np.inf, step / np.sqrt(2 * np.log(len(Z) + 2)), 1.0)


def unsampled_std_floor(X: np.ndarray, whole: Moments) -> np.ndarray:
    """As above, for the features that are constant in ``X`` but not in the ``whole`` table.

    A step s in the share p of all rows moves the mean by p s, and the mean square by p s².
    """
    shift = np.abs(whole.mean - X[0])
    square = whole.scatter.clip(0) / whole.weight + shift**2
    step = np.minimum(square / np.maximum(shift, 1e-150), np.sqrt(square * whole.weight))
    is_unsampled = (X[0] == X).all(axis=0) & (square > (1e-7 * X[0]) ** 2)
    return is_unsampled * step / np.sqrt(2 * np.log(whole.weight + 2))
