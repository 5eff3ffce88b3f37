"""Prediction intervals from the errors made on validation rows (conformal prediction)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.model_selection.dependence import timestamps
from steepest.model_selection.timeline import correlation_time, series_names

_MAX_QUANTILES = 2001
_ROWS_PER_BIN, _MAX_BINS = 100, 8
_TIME_BLOCKS = 6
_HALF_LIFE = 0.3  # Of a residual's weight, as a share of the residuals.
_HORIZON = 0.15  # As a share of the training period: about how far ahead validation looks.


@dataclass(frozen=True, eq=False, kw_only=True)
class ConformalIntervals:
    """The distribution of residuals, each over the mean absolute error near its prediction."""

    bin_centres: np.ndarray  # Rising predictions.
    bin_mae: np.ndarray  # The mean absolute error around each.
    quantiles: np.ndarray  # Of the normalised residuals, evenly spaced from least to greatest.
    n_rows: int  # How many residuals there were.
    never_negative: bool
    drift: float = 0.0  # How far the errors of a time series wander, as a share of their size.
    time_column: str | None = None
    period: tuple[float, float] = (0.0, 0.0)  # The first and last timestamps of training.
    bin_zeros: np.ndarray | None = None  # The share of the targets around each that are 0.
    keys: tuple[str, ...] = ()  # The columns that tell a panel's series apart.
    series: tuple[str, ...] = ()  # Their names in training.
    targets: np.ndarray | None = None  # The quantiles of the target, for a series that is new.

    @classmethod
    def fit(cls, y: np.ndarray, predictions: np.ndarray) -> Self:
        residuals = y - predictions
        n_bins = np.clip(len(y) // _ROWS_PER_BIN, 1, _MAX_BINS)
        bins = np.array_split(np.argsort(predictions, kind="stable"), n_bins)
        centres = np.array([np.median(predictions[rows]) for rows in bins])
        mae = np.array([np.abs(residuals[rows]).mean() for rows in bins])
        mae = np.maximum(mae, 0.01 * mae.mean() or 1.0)
        normalised = residuals / np.interp(predictions, centres, mae)
        return cls(
            bin_centres=centres,
            bin_mae=mae,
            quantiles=np.quantile(normalised, np.linspace(0, 1, min(len(y), _MAX_QUANTILES))),
            n_rows=len(y),
            bin_zeros=np.array([np.mean(y[rows] == 0) for rows in bins]),
            never_negative=bool(y.min() >= 0),
        )

    @classmethod
    def fit_in_time(
        cls, y: np.ndarray, predictions: np.ndarray, frame: pl.DataFrame, time_column: str | None
    ) -> Self:
        """For residuals in order of time, of a model that learnt from ``frame``.

        A bias may as well reverse as persist, so the residuals are made symmetric. The later
        ones count for more, as the size of the errors may be changing.
        """
        fitted = cls.fit(y, predictions)
        normalised = (y - predictions) / fitted._mae_at(predictions)
        levels = np.linspace(0, 1, len(fitted.quantiles))
        both = np.r_[normalised, -normalised]
        weights = np.tile(0.5 ** (np.linspace(1, 0, len(y)) / _HALF_LIFE), 2)
        quantiles = np.quantile(both, levels, weights=weights, method="inverted_cdf")
        fitted = replace(fitted, quantiles=quantiles, drift=_drift(normalised))
        if time_column is None or time_column not in frame.columns:
            return fitted
        times = timestamps(frame, time_column)
        period = float(np.nanmin(times)), float(np.nanmax(times))
        return replace(fitted, time_column=time_column, period=period)

    def with_series(self, frame: pl.DataFrame, keys: Sequence[str], y: np.ndarray) -> Self:
        """The errors of known series say nothing of a new one, which may lie wherever they do."""
        if not (keys := tuple(key for key in keys if key in frame.columns)):
            return self
        series = tuple(sorted({*series_names(frame, keys)}))
        return replace(
            self, keys=keys, series=series, targets=np.quantile(y, np.linspace(0, 1, 201))
        )

    def _mae_at(self, predictions: np.ndarray) -> np.ndarray:
        return np.interp(predictions, self.bin_centres, self.bin_mae)

    def _widening(self, frame: pl.DataFrame | None) -> np.ndarray | float:
        """Drift adds up as rows lie further beyond the training period."""
        first, last = self.period
        if frame is None or self.time_column is None or not last > first:
            return 1 + self.drift
        ahead = (timestamps(frame, self.time_column) - last) / (last - first)
        return 1 + self.drift * np.nan_to_num(ahead / _HORIZON, nan=1.0).clip(0)

    def predict(
        self, predictions: np.ndarray, level: float, frame: pl.DataFrame | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The intervals that hold the truth for ``level`` of new rows, missing equally either side.

        ``frame`` holds the rows, whose times matter in a series.
        """
        if not 0 < level < 1:
            raise SteepestError(f"`interval` is a share between 0 and 1, such as 0.9; got {level}.")
        # A new error is equally likely to take any of rows + 1 places among the sorted ones.
        rank = (1 - level) / 2 * (self.n_rows + 1)
        if rank < 1 - 1e-9:
            max_level = np.floor(1000 * (self.n_rows - 1) / (self.n_rows + 1)) / 1000
            raise SteepestError(
                f"The model was validated on {self.n_rows:,} rows, too few for an interval of "
                f"{level:g}. Ask for at most {max_level:g}."
            )
        tail = max(rank - 1, 0) / max(self.n_rows - 1, 1)
        below, above = np.quantile(self.quantiles, [tail, 1 - tail])
        scale = self._mae_at(predictions) * self._widening(frame)
        low, high = predictions + min(below, 0) * scale, predictions + max(above, 0) * scale
        if self.targets is not None and frame is not None:
            known, ends = {*self.series}, np.quantile(self.targets, [tail, 1 - tail])
            is_new = [name not in known for name in series_names(frame, self.keys)]
            low = np.where(is_new, np.minimum(low, ends[0]), low)
            high = np.where(is_new, np.maximum(high, ends[1]), high)
        if self.never_negative:
            low = np.maximum(low, np.minimum(predictions, 0))
        if self.never_negative and self.bin_zeros is not None:
            # A bound just above 0 would miss all the zeros, as of claims, at once.
            is_common = np.interp(predictions, self.bin_centres, self.bin_zeros) > (1 - level) / 2
            low = np.where(is_common, np.minimum(low, 0), low)
        return low, high

    def _check_loaded(self) -> None:
        arrays = self.bin_centres, self.bin_mae, self.quantiles
        if (
            any(array.ndim != 1 or not len(array) for array in arrays)
            or len(self.bin_centres) != len(self.bin_mae)
            or (self.bin_zeros is not None and self.bin_zeros.shape != self.bin_mae.shape)
            or len(self.quantiles) != min(self.n_rows, _MAX_QUANTILES)
        ):
            raise SteepestError("its intervals do not fit their residuals")


def _drift(errors: np.ndarray) -> float:
    """How much the errors' mean and size differ between stretches of time, beyond chance."""
    if len(errors) < 2 * _TIME_BLOCKS or not errors.any():
        return 0.0
    sizes, rows = np.abs(errors), len(errors) / _TIME_BLOCKS
    blocks = np.array_split(errors, _TIME_BLOCKS)
    # Errors that are alike for a while make a stretch worth fewer rows, though nothing drifts.
    rows /= np.median([correlation_time(block - block.mean()) for block in blocks])
    bias = np.mean([block.mean() ** 2 - block.var() / rows for block in blocks])
    growth = np.var([np.abs(block).mean() for block in blocks]) - sizes.var() / rows
    return float(np.sqrt(max(bias, 0) / np.mean(errors**2) + max(growth, 0) / sizes.mean() ** 2))
