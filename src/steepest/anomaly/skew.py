"""Make skewed features more Gaussian with log(x + c) or a root of (x + c)."""

from dataclasses import dataclass

import numpy as np

_SKEWED = 1.0
SAMPLE_ROWS = 2000
# (power, c as a share of the way from the least value to the mean), mildest first; 0 is the log.
_CANDIDATES = np.array(
    [
        (0, 8),
        (0, 4),
        (0, 2),
        (0.5, 0.1),
        (0, 1),
        (1 / 3, 0.1),
        (0, 0.5),
        (0, 0.2),
        (0, 0.07),
        (0, 0.02),
    ]
)


@dataclass
class Unskew:
    """For each of ``columns``, u = (sign·x - start) / width becomes log(1 + u), or
    ((1 + u)^power - 1) / power. Below ``start`` it stays u, so that every value has an image.
    """

    columns: np.ndarray
    sign: np.ndarray  # -1 mirrors a feature whose long tail points down
    start: np.ndarray
    width: np.ndarray
    power: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray) -> "Unskew":
        """From the first rows of ``X``, which must be in random order."""
        ordered = np.sort(X[:SAMPLE_ROWS].T.astype(np.float64, order="C"))
        # Without its ends, a feature does not count as skewed for the sake of a few anomalies.
        ends = -(-ordered.shape[1] // 100) if len(X) >= 20 else 0
        body = ordered[:, ends : ordered.shape[1] - ends]
        skews, found = skewness(body), []
        for column in np.flatnonzero(np.abs(skews) > (_SKEWED if ends else np.inf)):
            sign = np.sign(skews[column])
            start = np.sort(sign * ordered[column])[ends // 10]
            rise = sign * body[column] - start
            powers, widths = _CANDIDATES[:, :1], _CANDIDATES[:, 1:] * rise.mean()
            left = np.abs(skewness(_bent(np.log1p(rise / widths), powers)))
            best = np.argmax(left <= left.min() + 0.1)
            if left[best] < abs(skews[column]) / 2:
                found.append((column, sign, start, widths[best, 0], powers[best, 0]))
        columns, *numbers = np.array(found).reshape(-1, 5).T.copy()
        return cls(columns.astype(np.int64), *numbers)

    def apply(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The corrected rows, and the log of each row's Jacobian, which keeps a density one."""
        if not len(self.columns):
            return X, 0.0
        u = (self.sign * X[:, self.columns] - self.start) / self.width
        logs = np.log1p(np.maximum(u, 0))
        corrected = X.astype(np.float64)
        corrected[:, self.columns] = self.sign * (_bent(logs, self.power) + np.minimum(u, 0))
        return corrected, logs @ (self.power - 1) - np.log(self.width).sum()

    def formula(self, at: int) -> str:
        """The correction of ``columns[at]``, but for a scale and a shift."""
        c = self.width[at] - self.start[at]
        inner = f"{c:.4g} - x" if self.sign[at] < 0 else f"x {'-' if c < 0 else '+'} {abs(c):.4g}"
        return f"({inner})^(1/{1 / self.power[at]:.0f})" if self.power[at] else f"log({inner})"


def skewness(values: np.ndarray) -> np.ndarray:
    """Along the last axis; 0 for a constant."""
    centred = values - values[..., :1]
    centred -= centred.mean(axis=-1, keepdims=True)
    centred /= np.maximum(np.abs(centred).max(axis=-1, keepdims=True), 1e-300)
    squares = centred * centred
    return (squares * centred).mean(axis=-1) / np.maximum(squares.mean(axis=-1), 1e-30) ** 1.5


def _bent(logs: np.ndarray, power: np.ndarray) -> np.ndarray:
    if not power.any():
        return logs
    return np.where(power > 0, np.expm1(power * logs) / np.where(power > 0, power, 1), logs)
