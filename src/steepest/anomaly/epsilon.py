"""Choose ε, the density below which a row is an anomaly. All scores are log densities."""

import numpy as np


def for_false_alarm_rate(held_out: np.ndarray, rate: float, trim: float = 0.0) -> float:
    """log ε from the scores of normal rows that the density was not fitted to.

    A new normal row is as likely to take any rank among them, so it falls below the r-th lowest
    of m with the chance r / (m + 1). Beyond the lowest, their tail is taken to be exponential.
    Up to the share ``trim`` may be anomalies, which would use up the rate and so hide each other.
    """
    ordered = np.sort(held_out)
    ordered = ordered[_set_apart(ordered, trim) :]
    rank = rate * (len(ordered) + 1)
    if rank >= 1:
        return float(ordered[min(int(rank), len(ordered)) - 1])
    tail = ordered[:11]
    excess = np.sum(tail[-1] - tail)
    # A known slope would give a log here. The power allows for the slope's being estimated.
    beyond = excess * ((rank / len(tail)) ** (-1 / (len(tail) - 1)) - 1)
    return float(min(tail[-1] - beyond, tail[0]))


def _set_apart(ordered: np.ndarray, share: float) -> int:
    """How many of the lowest scores lie beyond a gap too wide for even a heavy tail.

    In a tail that falls as 1/x, the r-th largest over the next has the log E/r, with E exponential.
    """
    below = np.median(ordered) - ordered[: int(share * len(ordered)) + 1]
    gaps = -np.diff(np.log(below[below > 0]))
    wide = np.flatnonzero((gaps > np.log(1.5)) & (gaps * np.arange(1, len(gaps) + 1) > 8))
    return int(wide[-1]) + 1 if len(wide) else 0


def f1_curve(scores: np.ndarray, is_anomaly: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each log ε that lies midway between two scores (and one above all), with its F1."""
    distinct, position = np.unique(scores, return_inverse=True)
    flagged = np.cumsum(np.bincount(position))
    caught = np.cumsum(np.bincount(position, weights=is_anomaly))
    midpoints = (distinct + np.append(distinct[1:], distinct[-1] + 1)) / 2
    return np.maximum(midpoints, np.nextafter(distinct, np.inf)), 2 * caught / (
        flagged + caught[-1]
    )


def for_best_f1(scores: np.ndarray, is_anomaly: np.ndarray) -> float:
    candidates, f1 = f1_curve(scores, is_anomaly)
    return float(candidates[f1.argmax()])
