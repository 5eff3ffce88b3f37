"""Make skewed features more Gaussian with log(x + c) or a root of (x + c)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from steepest.core.errors import SteepestError

SKEW_SAMPLE_ROWS = 2000
_MIN_SKEWNESS = 1.0
_MIN_DISTINCT_VALUES = 8  # Fewer are a rating or a code, whose steps mean what they say.
_MAX_GROUPS = 4
_MIN_TAIL_LENGTH = 3.0  # To the 1st or 99th percentile, in interquartile ranges. Normal: 1.7.
_MAX_LOG = 300.0  # Keeps an inverse finite.
# The candidates, mildest first. Power 0 is the log, and a scale is a multiple of mean - origin.
_POWERS = np.array([0, 0, 0, 1 / 2, 0, 1 / 3, 0, 0, 0, 0])[:, None]
_SCALES = np.array([8, 4, 2, 0.1, 1, 0.1, 0.5, 0.2, 0.07, 0.02])[:, None]


@dataclass(kw_only=True)
class SkewTransform:
    """A shifted Box-Cox transform of each of ``columns``.

    u = (sign · x - origin) / scale becomes ((1 + u)^power - 1) / power, or log(1 + u) for power 0.
    So that it is defined for every x, ``apply`` leaves a negative u as it is. ``compress`` mirrors
    the curve there, since a value far below the origin would otherwise swamp a distance.
    """

    columns: NDArray[np.int64]
    sign: NDArray[np.float64]  # -1 mirrors a feature whose long tail is on the left.
    origin: NDArray[np.float64]
    scale: NDArray[np.float64]
    power: NDArray[np.float64]

    @classmethod
    def fit(cls, X: np.ndarray, max_share_left: float = 0.5) -> Self:
        """Choose from the first rows of ``X``, which must be in random order.

        A feature is left alone unless less than ``max_share_left`` of its skewness would remain.
        """
        ascending = np.sort(X[:SKEW_SAMPLE_ROWS].T.astype(np.float64, order="C"))
        # 1% is cut from each tail, so that a few anomalies do not make a feature count as skewed.
        n_tail = -(-ascending.shape[1] // 100) if len(X) >= 20 else 0
        trimmed = ascending[:, n_tail : ascending.shape[1] - n_tail]
        skews, chosen = skewness(trimmed), []
        for column in np.flatnonzero(np.abs(skews) > (_MIN_SKEWNESS if n_tail else np.inf)):
            sign = np.sign(skews[column])
            origin = np.sort(sign * ascending[column])[n_tail // 10]
            shifted = sign * trimmed[column] - origin
            scales = _SCALES * shifted.mean()
            remaining = np.abs(skewness(_box_cox(np.log1p(shifted / scales), _POWERS)))
            best = np.argmax(remaining <= remaining.min() + 0.1)  # The mildest that is near best.
            if remaining[best] < abs(skews[column]) * max_share_left:
                chosen.append((column, sign, origin, scales[best, 0], _POWERS[best, 0]))
        return cls._of(chosen)

    @classmethod
    def fit_tails(cls, features: Iterable[tuple[int, np.ndarray]]) -> Self:
        """Choose for ``compress``, from each feature's index and its values without gaps.

        A small cluster to one side skews a feature too, and a log would squeeze it into the rest.
        So a transform must make the values likelier under a mixture, not under one Gaussian.
        """
        chosen: list[tuple[float, ...]] = []
        for column, values in features:
            ascending = np.sort(values)
            if np.count_nonzero(np.diff(ascending)) + 1 < _MIN_DISTINCT_VALUES:
                continue
            sample = ascending[:: -(-len(values) // SKEW_SAMPLE_ROWS)]
            if not (candidates := cls._tail_candidates(sample)):
                continue
            trimmed = sample[len(sample) // 100 : len(sample) - len(sample) // 100]
            best = max(candidates, key=lambda one: one._log_likelihood(trimmed))
            if best._log_likelihood(trimmed) > _mixture_log_likelihood(trimmed):
                chosen.append((column, best.sign[0], best.origin[0], best.scale[0], best.power[0]))
        return cls._of(chosen)

    @classmethod
    def _tail_candidates(cls, sample: np.ndarray) -> list[Self]:
        """For one feature: the choice of ``fit``, and a log to each side if both tails are long."""
        p1, p5, p25, median, p75, p95, p99 = np.percentile(sample, [1, 5, 25, 50, 75, 95, 99])
        # Strays beyond the short side, such as refunds, would drag the origin with them.
        is_right = p99 - median >= median - p1
        is_kept = sample >= 2 * p5 - p25 if is_right else sample <= 2 * p95 - p75
        # Unequal clusters stay skewed even on the right scale, so any gain makes a candidate.
        candidates = [cls.fit(sample[is_kept, None], max_share_left=1)]
        if 0 < _MIN_TAIL_LENGTH * (p75 - p25) < min(median - p1, p99 - median):
            candidates.append(cls._of([(0, 1, median, p75 - p25, 0)]))
        return [one for one in candidates if len(one.columns)]

    def _log_likelihood(self, ascending: np.ndarray) -> float:
        """Of one feature's values, if they are a mixture once compressed."""
        logs = np.log1p(np.abs(self.sign * ascending - self.origin) / self.scale)
        log_jacobian = np.mean(logs * (self.power - 1) - np.log(self.scale))
        return _mixture_log_likelihood(self.compress(ascending)) + log_jacobian

    @classmethod
    def _of(cls, chosen: Sequence[tuple[Any, ...]]) -> Self:
        columns, sign, origin, scale, power = np.array(chosen).reshape(-1, 5).T.copy()
        columns = columns.astype(np.int64)
        return cls(columns=columns, sign=sign, origin=origin, scale=scale, power=power)

    def apply(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The transformed rows, and the log Jacobian of each."""
        if not len(self.columns):
            return X, 0.0
        u = (self.sign * X[:, self.columns] - self.origin) / self.scale
        logs = np.log1p(np.maximum(u, 0))
        transformed = X.astype(np.float64)
        transformed[:, self.columns] = self.sign * (_box_cox(logs, self.power) + np.minimum(u, 0))
        return transformed, logs @ (self.power - 1) - np.log(self.scale).sum()

    def compress(self, values: np.ndarray) -> np.ndarray:
        """Transform ``X[:, columns]``. It uses only what an ONNX graph can trace."""
        u = (self.sign * values - self.origin) / self.scale
        logs, is_root = np.log(1 + np.abs(u)), self.power > 0
        roots = np.expm1(self.power * logs) / np.where(is_root, self.power, 1)
        return np.where(u < 0, -self.sign, self.sign) * (roots + logs * ~is_root)

    def expand(self, compressed: np.ndarray) -> np.ndarray:
        """The inverse of ``compress``."""
        sizes, is_root = np.abs(compressed), self.power > 0
        logs = np.log1p(self.power * sizes) / np.where(is_root, self.power, 1) + sizes * ~is_root
        u = np.copysign(np.expm1(np.minimum(logs, _MAX_LOG)), self.sign * compressed)
        return self.sign * (u * self.scale + self.origin)

    def formula(self, index: int) -> str:
        """The transform of ``columns[index]`` as text, up to a scale and a shift."""
        c, power = self.scale[index] - self.origin[index], self.power[index]
        if self.sign[index] < 0:
            shifted = f"{c:.4g} - x"
        else:
            shifted = f"x {'-' if c < 0 else '+'} {abs(c):.4g}"
        return f"({shifted})^(1/{1 / power:.0f})" if power else f"log({shifted})"

    def _check_loaded(self) -> None:
        arrays = (self.columns, self.sign, self.origin, self.scale, self.power)
        if {array.shape for array in arrays} != {(self.columns.size,)} or (self.columns < 0).any():
            raise SteepestError("its corrections of skew do not fit their columns")


def skewness(values: np.ndarray) -> np.ndarray:
    """Along the last axis; 0 for a constant."""
    centred = values - values[..., :1]
    centred -= centred.mean(axis=-1, keepdims=True)
    centred /= np.maximum(np.abs(centred).max(axis=-1, keepdims=True), 1e-300)
    squares = centred * centred
    return (squares * centred).mean(axis=-1) / np.maximum(squares.mean(axis=-1), 1e-30) ** 1.5


def _mixture_log_likelihood(ascending: np.ndarray) -> float:
    """Per value and up to a constant, under k-means' model: groups with one common variance.

    The values are cut greedily, and the best number of groups counts.
    """
    n, centred = len(ascending), ascending - ascending.mean()
    sums, total = np.r_[0, np.cumsum(centred)], centred @ centred
    edges, scores = np.array([[0, n]]), []
    for _ in range(_MAX_GROUPS):  # Each row of the edges is one way to add a cut.
        sizes = np.diff(edges)
        within = total - (np.diff(sums[edges]) ** 2 / np.maximum(sizes, 1)).sum(axis=1)
        variances = np.maximum(within, 1e-12 * total + 1e-300) / n
        likelihoods = -entr(sizes / n).sum(axis=1) - np.log(variances) / 2
        scores.append(likelihoods.max())
        best = np.tile(edges[variances.argmin()], (n, 1))
        edges = np.sort(np.column_stack([best, np.arange(n)]))
    return max(scores)


def _box_cox(logs: np.ndarray, power: np.ndarray) -> np.ndarray:
    """(x^power - 1) / power, from log x."""
    if not power.any():
        return logs
    return np.where(power > 0, np.expm1(power * logs) / np.where(power > 0, power, 1), logs)
