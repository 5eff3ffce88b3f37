"""Prepare the rows of a log for a fit. ``positions`` are their places in time, in any order."""

import numpy as np

_N_STRETCHES, _MIN_STRETCH_ROWS = 10, 4
_MIN_TREND = 0.9  # The correlation of the stretches' levels with time.
_MARGIN = 0.75  # Beyond the usual range, in widths of it. A Gaussian's limit is at 6 deviations.
_MIN_RUN_SHARE, _MAX_FAULT_SHARE = 0.05, 0.25  # Of a stretch, and of the log.


def _stretches(positions: np.ndarray) -> list[np.ndarray]:
    is_long_enough = len(positions) >= _MIN_STRETCH_ROWS * _N_STRETCHES
    return np.array_split(positions.argsort(), _N_STRETCHES) if is_long_enough else []


def in_long_fault(X: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """A mask of the runs of rows that lie far outside all that three stretches of the log reach.

    They are too many to be trimmed. A state that recurs throughout the log is no fault.
    """
    is_fault = np.zeros(len(X), bool)
    if not (stretches := _stretches(positions)):
        return is_fault
    ends = np.sort([np.quantile(X[rows], [0.01, 0.99], axis=0) for rows in stretches], axis=0)
    low, high = ends[2, 0], ends[-3, 1]
    margin = np.where(high > low, _MARGIN * (high - low), np.inf)
    for rows in stretches:
        is_far = (X[rows] < low - margin) | (X[rows] > high + margin)
        is_fault[rows] = is_far[:, is_far.mean(axis=0) > _MIN_RUN_SHARE].any(axis=1)
    return is_fault & (is_fault.mean() <= _MAX_FAULT_SHARE)


def widen_drift(X: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The rows, each moved by twice the way that some stretch has wandered; in a trend, onwards.

    What has wandered will wander further. This widens the density in just those directions, so
    that ε need not be so low that it hides a change in a steady feature.
    """
    if not (stretches := _stretches(positions)):
        return X
    levels = np.array([np.median(X[rows], axis=0) for rows in stretches])
    shifts = 2 * (levels - np.median(levels, axis=0))
    shifts = np.vstack([shifts, -shifts])
    time, centred = np.linspace(-1, 1, _N_STRETCHES), levels - levels.mean(axis=0)
    slopes = time @ centred
    has_trend = np.abs(slopes) > _MIN_TREND * np.linalg.norm(time) * np.linalg.norm(centred, axis=0)
    shifts = np.where(has_trend, np.copysign(shifts, slopes), shifts)
    return X + shifts[np.arange(len(X)) % len(shifts)]
