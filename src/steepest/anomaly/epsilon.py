"""Choose ε, the density below which a row is an anomaly. All scores are log densities."""

import numpy as np

_TAIL_SCORES = 11
_ANCHOR_SHARE = 0.05


def for_false_alarm_rate(scores: np.ndarray, rate: float, trim: float = 0.0) -> float:
    """log ε from the scores of normal rows that the density was not fitted to.

    A new normal row is equally likely to take any rank among m such scores, so it falls below the
    r-th lowest with probability r / (m + 1). For a rate below 1 / (m + 1), an exponential tail is
    extrapolated. Up to the share ``trim`` of the scores may be those of anomalies, which would use
    up the rate; they are left out if they lie too far from the rest.
    """
    ascending = np.sort(scores)
    ascending = ascending[_count_outliers(ascending, rate, trim) :]
    rank = rate * (len(ascending) + 1)
    if rank >= 1:
        return float(np.interp(rank - 1, np.arange(len(ascending)), ascending))
    tail = ascending[:_TAIL_SCORES]
    total_excess = np.sum(tail[-1] - tail)
    # The predictive quantile of an exponential whose scale is estimated: a power, not a log.
    distance = total_excess * ((rank / len(tail)) ** (-1 / (len(tail) - 1)) - 1)
    return float(min(tail[-1] - distance, tail[0]))


def _count_outliers(ascending: np.ndarray, rate: float, max_share: float) -> int:
    """How many of the lowest scores are too low even for a heavy tail.

    Let x be the depth below the median, and the tail Pareto's, P(X > x) ∝ 1/x. The spacing
    r · log(x_r / x_{r+1}) of the r-th largest is then a standard exponential, and so seldom above
    8. Outliers that tail off leave no such gap. They are known by their depth: the depth of the
    lowest 5% tells which one only a third of ``rate`` would exceed.
    """
    if not max_share:
        return 0
    depths = np.median(ascending) - ascending
    depths = depths[depths > 0]
    spacings = -np.diff(np.log(depths[: int(max_share * len(ascending)) + 1]))
    ranks = np.arange(1, len(spacings) + 1)
    n_beyond_gap = ranks[(spacings > np.log(1.5)) & (spacings * ranks > 8)].max(initial=0)
    anchor = max(int(_ANCHOR_SHARE * len(ascending)), 3)
    limit = depths[anchor:].max(initial=0) * 3 * max(_ANCHOR_SHARE / rate, 1)
    n_deep = int(np.sum(depths > limit)) if limit else 0
    if 2 * len(np.unique(inner := depths[anchor : 3 * anchor])) < len(inner):
        # Tied scores, as those of counts, have gaps by nature, and a tie there is a rare value.
        return min(n_deep, int(np.argmax(np.diff(depths) == 0)))
    return max(int(n_beyond_gap), n_deep, _count_detached(ascending))


def _count_detached(ascending: np.ndarray) -> int:
    """How many of the three lowest scores lie beyond a gap that dwarfs the next ten.

    With many features the depths are all large, but their tail is light. In an exponential tail,
    the gaps times their ranks are equal on average.
    """
    gaps = np.diff(ascending[:14])
    gaps = gaps * np.arange(1, len(gaps) + 1)
    is_wide = [gap > 6 * gaps[rank:][:10].mean() for rank, gap in enumerate(gaps[:-5][:3], 1)]
    return int(np.flatnonzero([True, *is_wide])[-1])


def f1_curve(scores: np.ndarray, is_anomaly: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each log ε that lies midway between two scores (and one above all), with its F1."""
    distinct, inverse = np.unique(scores, return_inverse=True)
    flagged = np.cumsum(np.bincount(inverse))
    true_positives = np.cumsum(np.bincount(inverse, weights=is_anomaly))
    midpoints = (distinct + np.append(distinct[1:], distinct[-1] + 1)) / 2
    thresholds = np.maximum(midpoints, np.nextafter(distinct, np.inf))
    return thresholds, 2 * true_positives / (flagged + true_positives[-1])


def for_best_f1(scores: np.ndarray, is_anomaly: np.ndarray) -> float:
    thresholds, f1 = f1_curve(scores, is_anomaly)
    return float(thresholds[f1.argmax()])
