"""Make skewed features more Gaussian with log(x + c) or a root of (x + c)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from steepest.core.errors import SteepestError

SKEW_SAMPLE_ROWS = 2000
_MIN_SKEWNESS = 1.0
# The candidates, mildest first. Power 0 is the log, and a scale is a multiple of mean - origin.
_POWERS = np.array([0, 0, 0, 1 / 2, 0, 1 / 3, 0, 0, 0, 0])[:, None]
_SCALES = np.array([8, 4, 2, 0.1, 1, 0.1, 0.5, 0.2, 0.07, 0.02])[:, None]


@dataclass(kw_only=True)
class SkewTransform:
    """A shifted Box-Cox transform of each of ``columns``.

    u = (sign · x - origin) / scale becomes ((1 + u)^power - 1) / power, or log(1 + u) for power 0.
    A negative u stays as it is, so that the transform is defined for every x.
    """

    columns: NDArray[np.int64]
    sign: NDArray[np.float64]  # -1 mirrors a feature whose long tail is on the left.
    origin: NDArray[np.float64]
    scale: NDArray[np.float64]
    power: NDArray[np.float64]

    @classmethod
    def fit(cls, X: np.ndarray) -> Self:
        """Choose from the first rows of ``X``, which must be in random order."""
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
            if remaining[best] < abs(skews[column]) / 2:
                chosen.append((column, sign, origin, scales[best, 0], _POWERS[best, 0]))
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


def _box_cox(logs: np.ndarray, power: np.ndarray) -> np.ndarray:
    """(x^power - 1) / power, from log x."""
    if not power.any():
        return logs
    return np.where(power > 0, np.expm1(power * logs) / np.where(power > 0, power, 1), logs)
