"""Find out whether rows depend on each other: as a time series, or as copies."""

import re

import numpy as np
import polars as pl
from scipy import special

_BIRTH = re.compile(r"birth|born|\bdob\b|出生|生日", re.IGNORECASE)
_CLOCK = re.compile(r"time|date|epoch|\b(t|ts|day|week|period)\b|时间|日期", re.IGNORECASE)
_SECONDS_A_YEAR = 365.25 * 86_400
_FEWEST_ROWS = 30


def moments(frame: pl.DataFrame, name: str) -> np.ndarray:
    """Column ``name`` as floats, NaN where missing. A date is in seconds, and takes its time of
    day from the table's time column if there is just one.
    """
    column = frame[name]
    if column.dtype not in (pl.Date, pl.Datetime):
        return column.to_physical().cast(pl.Float64).to_numpy()
    seconds = column.dt.epoch("ms") / 1e3
    clocks = [other for other, dtype in frame.schema.items() if dtype == pl.Time]
    if column.dtype == pl.Date and len(clocks) == 1:
        seconds += frame[clocks[0]].to_physical().fill_null(0) / 1e9
    return seconds.to_numpy()


def find_time(frame: pl.DataFrame, y: np.ndarray, task: str) -> tuple[str, str] | None:
    """The column that makes the rows a time series, and the evidence in words.

    A date alone is not enough: the target must drift with it, or be alike in neighbouring rows.
    """
    best, found = 0.0, None
    for name, dtype in frame.schema.items():
        words = name.replace("_", " ")
        is_date = dtype in (pl.Date, pl.Datetime)
        if _BIRTH.search(words) or not (is_date or (dtype.is_numeric() and _CLOCK.search(words))):
            continue
        time = moments(frame, name)
        known = np.isfinite(time)
        if known.sum() < max(_FEWEST_ROWS, 0.9 * len(time)):
            continue
        time = time[known]
        distinct = np.unique(time)
        if not _could_be_a_clock(distinct, len(time), is_date):
            continue
        serial, drift = _dependence(time, _signal(y[known], task))
        in_order = (np.diff(time) >= 0).all() or (np.diff(time) <= 0).all()
        # A target may follow a number, or dates scattered over a lifetime, as it does any feature.
        lifetime = np.ptp(distinct) > 30 * _SECONDS_A_YEAR
        if not is_date or (lifetime and not in_order and not _is_regular(distinct)):
            drift = 0.0
        if serial + drift > best:
            best = serial + drift
            found = (name, "neighbouring rows are alike" if serial else "the target drifts")
    return found


def _is_regular(distinct: np.ndarray) -> bool:
    """Whether the moments mostly fill an even grid, such as days, working days or months."""
    gaps = np.diff(distinct)
    step = np.median(gaps)
    return bool(np.mean(np.abs(gaps - step) <= 0.1 * step) >= 0.6 and step >= 0.5 * gaps.mean())


def _could_be_a_clock(distinct: np.ndarray, rows: int, is_date: bool) -> bool:
    if len(distinct) < 8:
        return False
    if is_date:  # A few scattered dates that many rows share are batches, not a series.
        return _is_regular(distinct) or len(distinct) >= min(100, rows / 2)
    is_unix_time = any(3e8 * unit < distinct[0] < 4e9 * unit for unit in (1, 1e3))
    return is_unix_time or (len(distinct) > 0.9 * rows and _is_regular(distinct))


def _signal(y: np.ndarray, task: str) -> np.ndarray:
    """The target in a form that outliers and the order of class codes do not affect."""
    if task == "regression":
        return pl.Series(y).rank().to_numpy().astype(np.float64)
    return (y == np.bincount(y).argmax()).astype(np.float64)


def _dependence(time: np.ndarray, signal: np.ndarray) -> tuple[float, float]:
    """The neighbours' correlation around the trend, and the trend's share of the variance.

    Each is 0 unless it is both sizeable and far beyond chance.
    """
    rows = len(time)
    shuffled = np.random.default_rng(0).permutation(rows)  # File order must not break the ties.
    signal = signal[shuffled[np.argsort(time[shuffled], kind="stable")]]
    total = signal.var()
    if total == 0:
        return 0.0, 0.0
    stretches = np.array_split(signal, min(20, rows // 10))
    means = np.array([stretch.mean() for stretch in stretches])
    sizes = np.array([len(stretch) for stretch in stretches])
    between = np.average((means - signal.mean()) ** 2, weights=sizes) / total
    chance = special.chdtrc(len(means) - 1, rows * between)
    drift = between - len(means) / rows if chance < 1e-3 else 0.0

    rest = signal - np.interp(np.arange(rows), sizes.cumsum() - (sizes + 1) / 2, means)
    serial = rest[1:] @ rest[:-1] / (rest @ rest) if rest.var() > 0.02 * total else 0.0
    return (serial if serial > max(0.1, 4 / rows**0.5) else 0.0), (drift if drift > 0.02 else 0.0)


def find_twins(frame: pl.DataFrame, y: np.ndarray) -> np.ndarray | None:
    """A number for each row, shared by its copies, if rows repeat beyond chance.

    Chance is how often they repeat once each column is shuffled by itself.
    """
    rows = frame.height
    if frame.width == 0 or rows < 2:
        return None
    keys = frame.hash_rows()
    distinct = keys.n_unique()
    if distinct == rows:
        return None
    random = np.random.default_rng(0)
    shuffled = np.zeros(rows, np.uint64)
    for column in frame:
        order = random.permutation(rows)
        shuffled = shuffled * np.uint64(0x9E3779B97F4A7C15) + column.hash().to_numpy()[order]
    distinct_by_chance = pl.Series(shuffled).n_unique()
    repeats, by_chance = rows - distinct, rows - distinct_by_chance
    if repeats <= 2 * by_chance and distinct >= 0.7 * distinct_by_chance:
        return None

    _, first, pattern, sizes = np.unique(
        keys.to_numpy(), return_index=True, return_inverse=True, return_counts=True
    )
    twin = first[pattern]
    # Columns that go together repeat more than shuffled ones do. But then the targets differ.
    disagreeing = len(np.unique(pattern[y != y[twin]])) / (sizes > 1).sum()
    if disagreeing > 0.1 and (10 * by_chance > repeats or 5 * distinct < rows):
        return None
    # A pattern that fills much of the table, such as all zeros, will fill new rows too.
    twin = np.where(sizes[pattern] > max(25, 0.05 * rows), np.arange(rows), twin)
    units = len(np.unique(twin))
    return twin if 10 <= units < rows else None
