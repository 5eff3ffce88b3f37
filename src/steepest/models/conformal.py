"""Prediction intervals from the errors made on validation rows (conformal prediction)."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.model_selection.dependence import moments

_KEPT_ERRORS = 2001
_ROWS_A_BAND, _MOST_BANDS = 100, 8
_STRETCHES = 6
_HORIZON = 0.15  # As a share of the training period: about how far ahead validation looks.


@dataclass(frozen=True, eq=False)
class ErrorSpread:
    """How far the truth fell from predictions, in units of the usual error at that prediction."""

    predictions: np.ndarray  # (bands,) rising
    usual_errors: np.ndarray  # (bands,) the mean absolute error around each of them
    scaled_errors: np.ndarray  # Evenly spaced quantiles, from the least to the greatest.
    rows: int
    never_negative: bool
    drift: float = 0.0  # How far errors wander in a time series, as a share of their size.
    clock: str | None = None  # Its time column, and the first and last moments of training.
    period: tuple[float, float] = (0.0, 0.0)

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

    @classmethod
    def measure_in_time(
        cls, y: np.ndarray, predictions: np.ndarray, frame: pl.DataFrame, clock: str | None
    ) -> "ErrorSpread":
        """For errors in order of time, of a model that learnt from ``frame``.

        A bias may as well turn round as go on, so errors count on both sides.
        """
        spread = cls.measure(y, predictions)
        scaled = (y - predictions) / spread._usual(predictions)
        kept = np.quantile(np.r_[scaled, -scaled], np.linspace(0, 1, len(spread.scaled_errors)))
        spread = replace(spread, scaled_errors=kept, drift=_drift(scaled))
        if clock not in frame.columns or clock is None:
            return spread
        when = moments(frame, clock)
        return replace(spread, clock=clock, period=(float(np.nanmin(when)), float(np.nanmax(when))))

    def _usual(self, predictions: np.ndarray) -> np.ndarray:
        return np.interp(predictions, self.predictions, self.usual_errors)

    def _widening(self, frame: pl.DataFrame | None) -> np.ndarray | float:
        """Drift adds up as rows lie further beyond the training period."""
        first, last = self.period
        if frame is None or self.clock is None or not last > first:
            return 1 + self.drift
        ahead = (moments(frame, self.clock) - last) / (last - first)
        return 1 + self.drift * np.nan_to_num(ahead / _HORIZON, nan=1.0).clip(0)

    def around(
        self, predictions: np.ndarray, level: float, frame: pl.DataFrame | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ranges that hold the truth for ``level`` of new rows, missing equally either side.

        ``frame`` holds the rows, whose times matter in a series.
        """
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
        usual = self._usual(predictions) * self._widening(frame)
        low, high = predictions + min(below, 0) * usual, predictions + max(above, 0) * usual
        if self.never_negative:
            low = np.maximum(low, np.minimum(predictions, 0))
        return low, high


def _drift(errors: np.ndarray) -> float:
    """How much the errors' mean and size differ between stretches of time, beyond chance."""
    if len(errors) < 2 * _STRETCHES or not errors.any():
        return 0.0
    sizes, rows = np.abs(errors), len(errors) / _STRETCHES
    bias = np.mean(
        [one.mean() ** 2 - one.var() / rows for one in np.array_split(errors, _STRETCHES)]
    )
    growth = np.var([one.mean() for one in np.array_split(sizes, _STRETCHES)]) - sizes.var() / rows
    return float(np.sqrt(max(bias, 0) / np.mean(errors**2) + max(growth, 0) / sizes.mean() ** 2))
