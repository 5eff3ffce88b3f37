"""Prediction intervals from the errors made on validation rows (conformal prediction)."""

from dataclasses import dataclass

import numpy as np

from steepest.core.errors import SteepestError

_KEPT_ERRORS = 2001
_ROWS_A_BAND, _MOST_BANDS = 100, 8


@dataclass(frozen=True, eq=False)
class ErrorSpread:
    """How far the truth fell from predictions, in units of the usual error at that prediction."""

    predictions: np.ndarray  # (bands,) rising
    usual_errors: np.ndarray  # (bands,) the mean absolute error around each of them
    scaled_errors: np.ndarray  # Evenly spaced quantiles, from the least to the greatest.
    rows: int
    never_negative: bool

    @classmethod
    def measure(cls, y: np.ndarray, predictions: np.ndarray) -> "ErrorSpread":
        errors = y - predictions
        count = np.clip(len(y) // _ROWS_A_BAND, 1, _MOST_BANDS)
        bands = np.array_split(np.argsort(predictions, kind="stable"), count)
        middles = np.array([np.median(predictions[band]) for band in bands])
        usual = np.array([np.abs(errors[band]).mean() for band in bands])
        usual = np.maximum(usual, 0.01 * usual.mean() or 1.0)
        scaled = errors / np.interp(predictions, middles, usual)
        kept = np.quantile(scaled, np.linspace(0, 1, min(len(y), _KEPT_ERRORS)))
        return cls(middles, usual, kept, len(y), bool(y.min() >= 0))

    def around(self, predictions: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The ranges that hold the truth for ``level`` of new rows, missing equally either side."""
        if not 0 < level < 1:
            raise SteepestError(f"--interval is a share between 0 and 1, such as 0.9; got {level}.")
        # A new error is equally likely to take any of rows + 1 places among the known ones.
        rank = (1 - level) / 2 * (self.rows + 1)
        if rank < 1 - 1e-9:
            most = np.floor(1000 * (self.rows - 1) / (self.rows + 1)) / 1000
            raise SteepestError(
                f"The model was validated on {self.rows:,} rows, too few for an interval of "
                f"{level:g}. Ask for at most {most:g}."
            )
        tail = max(rank - 1, 0) / max(self.rows - 1, 1)
        below, above = np.quantile(self.scaled_errors, [tail, 1 - tail])
        usual = np.interp(predictions, self.predictions, self.usual_errors)
        low, high = predictions + min(below, 0) * usual, predictions + max(above, 0) * usual
        if self.never_negative:
            low = np.maximum(low, np.minimum(predictions, 0))
        return low, high
