"""When each row of a time series happened, and which series it belongs to."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from steepest.model_selection.dependence import is_year, timestamps

_DAY = 86_400.0
# A year is 52 weeks as well, which keeps the day of the week.
_DATE_SEASONS = {"day": _DAY, "week": 7 * _DAY, "52 weeks": 364 * _DAY, "year": 365.25 * _DAY}
_COUNTER_SEASONS = (4, 7, 12, 24, 52)  # Quarters, days, months, hours and weeks.
_MIN_BLOCKS, _MAX_BLOCKS = 4, 20
_BLOCK_LENGTH = 3  # In correlation times.


@dataclass(frozen=True, eq=False, kw_only=True)
class Timeline:
    times: np.ndarray  # Timestamps, NaN where missing.
    series: pl.Series  # The name of each row's series: its values of ``keys``, as one text.
    column: str | None  # None if the rows are merely in order.
    keys: tuple[str, ...]
    scale: str  # What ``times`` count: "seconds" since 1970, "years" or "steps".

    @classmethod
    def of(cls, frame: pl.DataFrame, column: str, keys: tuple[str, ...] = ()) -> Self:
        values = frame[column]
        is_date = values.dtype in (pl.Date, pl.Datetime)
        texts = (pl.col(key).cast(pl.String).fill_null("") for key in keys)
        series = frame.select(pl.concat_str(texts, separator="\x1f")).to_series() if keys else None
        return cls(
            times=timestamps(frame, column),
            series=_one_series(frame.height) if series is None else series,
            column=column,
            keys=keys,
            scale="seconds" if is_date else "years" if is_year(values) else "steps",
        )

    @classmethod
    def of_row_order(cls, n_rows: int) -> Self:
        times = np.arange(n_rows, dtype=float)
        return cls(times=times, series=_one_series(n_rows), column=None, keys=(), scale="steps")

    def take(self, rows: np.ndarray) -> Self:
        return dataclasses.replace(self, times=self.times[rows], series=self.series.gather(rows))

    def seasons(self) -> dict[str, float]:
        """The lengths of the seasons that span several periods, and that the rows cover once."""
        periods = np.unique(self.times[np.isfinite(self.times)])
        if len(periods) < 2 or self.column is None:
            return {}
        step = float(np.median(np.diff(periods)))
        counted = {f"{count} steps": count * step for count in _COUNTER_SEASONS}
        lengths = {"seconds": _DATE_SEASONS, "years": {"year": 1.0}}.get(self.scale, counted)
        if self.scale == "seconds" and step > 27 * _DAY:  # Months and quarters have no weekday.
            lengths = {"year": lengths["year"]}
        span = np.ptp(periods) + 1.5 * step
        return {name: length for name, length in lengths.items() if 1.5 * step < length <= span}


def time_blocks(period: np.ndarray, residuals: np.ndarray | None) -> np.ndarray:
    """Each row's stretch of time, for a block bootstrap. ``period`` counts times from 0.

    There are 20 stretches, or fewer if the ``residuals`` (rows, K) stay alike for long.
    """
    sizes, n_blocks = np.bincount(period), _MAX_BLOCKS
    if residuals is not None:
        errors = residuals[:, residuals.std(axis=0).argmax()]
        # The errors are not centred, since a bias that lasts is the longest memory of all.
        signals = errors, np.abs(errors) - np.abs(errors).mean()
        memory = max(correlation_time(np.bincount(period, one) / sizes**0.5) for one in signals)
        n_blocks = int(np.clip(len(sizes) / (_BLOCK_LENGTH * memory), _MIN_BLOCKS, _MAX_BLOCKS))
    return ((sizes.cumsum() - sizes) * n_blocks // len(period))[period]


def correlation_time(values: np.ndarray) -> float:
    """How many values are worth one independent value: 1 + 2 Σ ρ, while ρ stays positive."""
    spectrum = np.abs(np.fft.rfft(values, 2 * len(values))) ** 2
    covariances = np.fft.irfft(spectrum)[: len(values)]
    if not covariances[0] > 0:
        return 1.0
    is_over = np.append(covariances <= 0, True)
    return float(2 * covariances[: is_over.argmax()].sum() / covariances[0] - 1)


def _one_series(n_rows: int) -> pl.Series:
    return pl.repeat("", n_rows, eager=True)
