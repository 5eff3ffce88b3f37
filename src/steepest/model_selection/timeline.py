"""When each row of a time series happened, and which series it belongs to."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from steepest.model_selection.dependence.time_columns import SEASONS, Clock

_DAY = 86_400.0
# A year is 52 weeks as well, which keeps the day of the week.
_DATE_SEASONS = {"day": _DAY, "week": 7 * _DAY, "52 weeks": 364 * _DAY, "year": 365.25 * _DAY}
_MIN_BLOCKS, _MAX_BLOCKS = 4, 20
_BLOCK_LENGTH = 3  # In correlation times.


@dataclass(frozen=True, eq=False, kw_only=True)
class Timeline:
    times: np.ndarray  # Timestamps, NaN where missing.
    series: pl.Series  # The name of each row's series: its values of ``keys``, as one text.
    clock: Clock | None  # None if the rows are merely in order.
    keys: tuple[str, ...]

    @classmethod
    def of(cls, frame: pl.DataFrame, column: str, keys: tuple[str, ...] = ()) -> Self:
        clock = Clock.of(frame, column)
        series = pl.Series(series_names(frame, keys), dtype=pl.String)
        return cls(times=clock.read(frame), series=series, clock=clock, keys=keys)

    @classmethod
    def of_row_order(cls, n_rows: int) -> Self:
        series = pl.repeat("", n_rows, eager=True)
        return cls(times=np.arange(n_rows, dtype=float), series=series, clock=None, keys=())

    @property
    def column(self) -> str | None:
        return self.clock.column if self.clock else None

    @property
    def scale(self) -> str:
        return self.clock.scale if self.clock else "steps"

    def take(self, rows: np.ndarray) -> Self:
        return dataclasses.replace(self, times=self.times[rows], series=self.series.gather(rows))

    def step(self) -> float:
        """The usual time between two periods. Months, whose lengths vary, get their mean one."""
        gaps = np.diff(np.unique(self.times[np.isfinite(self.times)]))
        step = float(np.median(gaps)) if len(gaps) else 1.0
        month = _DATE_SEASONS["year"] / 12 if self.scale == "seconds" else 1 / 12
        months = round(step / month)
        is_monthly = self.scale != "steps" and abs(step - months * month) < 0.04 * step
        return months * month if is_monthly else step

    def seasons(self) -> dict[str, float]:
        """The lengths of the seasons that span several periods, and that the rows cover once."""
        periods, step = np.unique(self.times[np.isfinite(self.times)]), self.step()
        if len(periods) < 2 or self.column is None:
            return {}
        counted = {f"{count} steps": count * step for count in SEASONS}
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


def series_names(frame: pl.DataFrame, keys: Sequence[str]) -> list[str]:
    """Each row's values of ``keys``, as one text."""
    columns = []
    for key in keys:
        # One new row's 3.5 makes floats of a whole column, in which 3.0 is still the series 3.
        suffix = ".0" * frame[key].dtype.is_float()
        cells = frame[key].cast(pl.String).to_list()
        columns.append([(cell or "").removesuffix(suffix) for cell in cells])
    return [*map("\x1f".join, zip(*columns, strict=True))] if keys else [""] * frame.height
