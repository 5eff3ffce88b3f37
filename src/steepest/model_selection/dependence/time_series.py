"""Whether the rows are a time series: one series, or a panel with one for each shop or country."""

import re

import numpy as np
import polars as pl

from steepest.model_selection.dependence import names
from steepest.model_selection.dependence.grouping import (
    MAX_COLUMNS,
    dense_codes,
    factorize,
    group_means,
    intraclass_correlation,
    key_columns,
    robust_target,
)
from steepest.model_selection.dependence.panels import panel_entities
from steepest.model_selection.dependence.time_columns import SEASONS, Clock, is_time_like

_BIRTH = re.compile(r"birth|born|\bdob\b|出生|生日")
_SECONDS_PER_YEAR = 365.25 * 86_400
_MIN_ROWS, _MAX_ROWS = 15, 50_000
_MIN_SERIES_PERIODS, _MIN_PANEL_PERIODS, _MIN_UNNAMED_PERIODS = 8, 4, 30


def find_time_column(frame: pl.DataFrame, y: np.ndarray, task: str) -> tuple[str, str] | None:
    """The column that makes the rows a time series, and the evidence in words.

    A date alone is not enough: the target must drift with it, or be autocorrelated along it.
    """
    best_strength, best = 0.0, None
    candidates = list(filter(is_time_like, frame))[:MAX_COLUMNS]
    whole_target = robust_target(y, task)
    for column in candidates:
        words, has_date_type = names.normalize(column.name), column.dtype in (pl.Date, pl.Datetime)
        if not (has_date_type or column.dtype.is_numeric()):
            continue
        clock = Clock.of(frame, column.name)
        time = clock.read(frame)
        known = np.isfinite(time)
        if known.sum() < max(_MIN_ROWS, 0.9 * len(time)):
            continue
        time, target = time[known], whole_target[known]
        # Scattered dates may be of events or of births, so the name decides. A grid is a series.
        if _BIRTH.search(words) and not (has_date_type and _is_regular(np.unique(time))):
            continue
        is_calendar = clock.scale != "steps" or words == "date"
        correlation, drift = _series_evidence(time, target, has_date_type, is_calendar, frame.width)
        if not correlation + drift:
            known_rows = frame if known.all() else frame.filter(known)
            correlation, drift = _panel_evidence(known_rows, time, target, is_calendar)
        # Dates outrank a counter beside them, which is only their proxy.
        strength = correlation + drift + 2 * has_date_type + is_calendar
        if correlation + drift and strength > best_strength:
            evidence = "neighbouring rows are alike" if correlation else "the target drifts"
            best_strength, best = strength, (column.name, evidence)
    return best or _find_panel_counter(frame, whole_target)


def _find_panel_counter(frame: pl.DataFrame, target: np.ndarray) -> tuple[str, str] | None:
    """A counter under any name that is the time of a long panel, such as 150 weeks of 20 shops."""
    for column in key_columns(frame):
        if column.dtype == pl.String or column.has_nulls() or names.is_individual(column.name):
            continue
        period = factorize(column)
        sizes = np.bincount(period)
        if len(sizes) < _MIN_UNNAMED_PERIODS or sizes.min() <= max(1, sizes.max() / 2):
            continue
        # Rows whose targets add up to the same total are one person's choices, and no period.
        if not group_means(period, target).std() > 1e-9 * target.std():
            continue
        time, others = column.cast(pl.Float64).to_numpy(), frame.drop(column.name)
        if _is_regular(np.unique(time)) and _panel_evidence(others, time, target, False)[0] > 0.3:
            return column.name, "neighbouring rows are alike"
    return None


def is_series_in_row_order(frame: pl.DataFrame, y: np.ndarray, task: str) -> bool:
    """Whether a table with no time column is a log: nearly all of it moves in small steps.

    A table that was merely sorted has a column, or a target, that is nearly monotonic.
    """

    def smoothness(values: np.ndarray) -> float:
        """About the lag-1 autocorrelation: 1 − von Neumann's ratio / 2."""
        return 1 - np.mean(np.diff(values) ** 2) / (2 * values.var() or np.nan)

    def fluctuates(values: np.ndarray) -> bool:
        rises, falls = (np.diff(values) > 0).sum(), (np.diff(values) < 0).sum()
        return bool(min(rises, falls) >= max(5, 0.25 * max(rises, falls)))

    def has_noisy_trend(values: np.ndarray) -> bool:
        reverses = np.diff(values).min() < 0 < np.diff(values).max()
        return bool(reverses and abs(np.corrcoef(values, np.arange(len(values)))[0, 1]) > 0.9)

    def wanders(values: np.ndarray) -> bool:
        """As a random walk does, and not as noise around a trend."""
        detrended = _detrend(np.arange(len(values)), values.astype(float))[1]
        return fluctuates(values) and smoothness(values) > 0.9 and smoothness(detrended) > 0.7

    target = robust_target(y[:_MAX_ROWS], task)
    if len(target) < 50 or not smoothness(target) > 0.9:
        return False
    if not (fluctuates(target) or has_noisy_trend(target)):
        return False
    features = [
        factorize(column.fill_null(strategy="forward"))
        for column in frame[:_MAX_ROWS, :MAX_COLUMNS]
        if column.dtype.is_numeric() and column.n_unique() > 10 and not (column.diff() == 1).all()
    ]
    # Prices are a series even beside returns or a running number, which would fail the last test.
    if smoothness(target) > 0.98 and sum(map(wanders, features)) >= 2:
        return True
    if len(features) < 2 or not fluctuates(target):
        return False
    if not all(fluctuates(x) or has_noisy_trend(x) for x in features):
        return False
    return bool(np.median([smoothness(x) for x in features]) > 0.8)


def _series_evidence(
    time: np.ndarray, target: np.ndarray, has_date_type: bool, is_calendar: bool, n_columns: int
) -> tuple[float, float]:
    """The autocorrelation and the drift of the rows as one series, each 0 if not significant."""
    periods = np.unique(time)
    if len(periods) < _MIN_SERIES_PERIODS:
        return 0.0, 0.0
    is_regular = _is_regular(periods)
    if has_date_type:  # A few scattered dates that many rows share are batches, not a series.
        is_time_index = is_regular or len(periods) >= min(100, len(time) / 2)
    else:  # A year that many rows share, such as a car's, is an ordinary feature.
        is_unix_time = any(3e8 * unit < periods[0] < 4e9 * unit for unit in (1, 1e3))
        is_nearly_unique = len(periods) > 0.9 * len(time)
        is_time_index = is_unix_time or (is_nearly_unique and (is_regular or is_calendar))
    if not is_time_index:
        return 0.0, 0.0
    drift, detrended, order = _detrend(time, target)
    is_sorted = (np.diff(time) >= 0).all() or (np.diff(time) <= 0).all()
    if is_calendar:  # Dates scattered over decades act on the target as an age does.
        spans_decades = np.ptp(periods) > 30 * (_SECONDS_PER_YEAR if has_date_type else 1)
        is_feature = spans_decades and not (is_sorted or is_regular)
    else:  # A counter with few columns beside it is the x of a curve that is to be fitted.
        is_feature = not (is_sorted and n_columns > 3)
    has_seasons = is_calendar and is_regular and len(periods) == len(time)
    lags = [lag for lag in SEASONS if has_seasons and 2 * lag < len(time)]
    correlation = max(
        _autocorrelation(detrended[order[lag:]], detrended[order[:-lag]], target)
        for lag in (1, *lags)
    )
    return correlation, 0.0 if is_feature else drift


def _panel_evidence(
    frame: pl.DataFrame, time: np.ndarray, target: np.ndarray, is_calendar: bool
) -> tuple[float, float]:
    """As ``_series_evidence``, for a panel: each entity's own mean is removed first."""
    period = dense_codes(time)
    if not _MIN_PANEL_PERIODS <= period.max() + 1 <= len(time) / 2:
        return 0.0, 0.0
    if len(time) > _MAX_ROWS:  # Keep the latest periods whole, so that the panel stays balanced.
        latest = period >= min(np.sort(period)[-_MAX_ROWS], period.max() - 7)
        frame, period, target = frame.filter(latest), period[latest], target[latest]
    entity, keys = panel_entities(frame, period - period.min())
    of_individuals = any(map(names.is_individual, keys))
    # Weeks 1 to 8 of many chicks are ages, not dates: the next rows will be of other chicks.
    is_long = np.ptp(period) > 2 * (entity.max() + 1)
    will_continue = is_long or any(map(names.is_recurring_entity, keys))
    if not keys or not (is_calendar or (will_continue and not of_individuals)):
        return 0.0, 0.0
    within = target - group_means(entity, target)
    drift, detrended, _ = _detrend(period, within)
    order = np.lexsort((period, entity))
    pairs = np.flatnonzero(np.diff(entity[order]) == 0)
    later, earlier = detrended[order[pairs + 1]], detrended[order[pairs]]
    correlation = 0.0 if of_individuals else _autocorrelation(later, earlier, within)
    return correlation, drift if is_calendar or correlation else 0.0


def _is_regular(periods: np.ndarray) -> bool:
    """Whether the sorted times mostly fill an even grid, such as days, working days or months."""
    intervals = np.diff(periods)
    step = np.median(intervals)
    on_grid = np.mean(np.abs(intervals - step) <= 0.1 * step)
    return bool(on_grid >= 0.6 and step >= 0.5 * intervals.mean())


def _detrend(time: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Fit a piecewise linear trend through the means of 3 to 20 consecutive blocks.

    Returns its share of the variance (0 unless significant and above 2%), the target less the
    trend, and the rows in order of time.
    """
    n_rows = len(time)
    shuffled = np.random.default_rng(0).permutation(n_rows)  # File order must not break the ties.
    order = shuffled[np.argsort(time[shuffled], kind="stable")]
    rank = np.empty(n_rows, np.int64)
    rank[order] = np.arange(n_rows)
    block = rank * np.clip(n_rows // 10, 3, 20) // n_rows
    sizes, drift = np.bincount(block), intraclass_correlation(block, target)
    trend = np.interp(rank, sizes.cumsum() - (sizes + 1) / 2, np.bincount(block, target) / sizes)
    return (drift if drift > 0.02 else 0.0), target - trend, order


def _autocorrelation(later: np.ndarray, earlier: np.ndarray, target: np.ndarray) -> float:
    """The correlation of detrended values; 0 unless above 0.1 and four standard errors."""
    if not later.var() > 0.02 * target.var():  # The trend leaves too little to matter.
        return 0.0
    correlation = 2 * later @ earlier / (later @ later + earlier @ earlier)
    return float(correlation) if correlation > max(0.1, 4 / len(later) ** 0.5) else 0.0
