"""Whether the rows are a time series: one series, or a panel with one for each shop or country."""

import calendar
import re

import numpy as np
import polars as pl

from steepest.model_selection.dependence import labels

_BIRTH = re.compile(r"birth|born|\bdob\b|出生|生日")
_CLOCK = re.compile(r"time|date|epoch|\b(t|ts|day|week|month|quarter|period)\b|时间|日期")
_YEAR = re.compile(r"\b(year|yr|fy)\b|年份?$|年度")
# Columns that divide a year: their names, how many of them make it up, and the first one's number.
_PARTS = {
    "month": (r"months?|mon|mnth|mo|月份?", 12, 1),
    "quarter": (r"quarter|qtr|季度", 4, 1),
    "week": (r"week|wk|周", 53, 1),
    "day": (r"day|day of month|日", 12 * 31, 1),
    "hour": (r"hour|hr|时", 12 * 31 * 24, 0),
}
_MONTHS = {name.casefold(): number for number, name in enumerate(calendar.month_abbr)}
_SECONDS_A_YEAR = 365.25 * 86_400
_FEWEST_ROWS, _FEWEST_MOMENTS, _FEWEST_IN_A_PANEL = 15, 8, 4
_MOST_ROWS = 50_000


def moments(frame: pl.DataFrame, name: str) -> np.ndarray:
    """Column ``name`` as floats, NaN where missing. A date is in seconds, with its time of day if
    the table has just one. A year or a month takes in the columns that divide it.
    """
    column = frame[name]
    if column.dtype not in (pl.Date, pl.Datetime):
        parts = _parts_of_a_year(frame)
        if _is_year(column):
            return column.cast(pl.Float64).to_numpy() + sum(parts.values())
        if name == next(iter(parts), None):
            return np.sum([*parts.values()], axis=0)
        return column.to_physical().cast(pl.Float64).to_numpy()
    seconds = column.dt.epoch("ms") / 1e3
    clocks = [other for other, dtype in frame.schema.items() if dtype == pl.Time]
    if column.dtype == pl.Date and len(clocks) == 1:
        seconds += frame[clocks[0]].to_physical().fill_null(0) / 1e9
    return seconds.to_numpy()


def is_calendar(column: pl.Series) -> bool:
    """Whether the name or the type says that the column tells the time."""
    words = labels.words_of(column.name)
    return column.dtype.is_temporal() or bool(_CLOCK.search(words) or _YEAR.search(words))


def _is_year(column: pl.Series) -> bool:
    words = labels.words_of(column.name)
    if not (column.dtype.is_numeric() and (_YEAR.search(words) or words == "date")):
        return False
    is_short = words in ("year", "yr") and column.dtype.is_integer()
    return bool(column.is_between(0 if is_short else 1500, 2200).all())


def _parts_of_a_year(frame: pl.DataFrame) -> dict[str, np.ndarray]:
    """By column, as shares of a year: the month, day and hour; else the week or the quarter."""
    found = {}
    for column in frame[:, : labels.MOST_COLUMNS]:
        for part, (pattern, count, first) in _PARTS.items():
            if re.fullmatch(pattern, labels.words_of(column.name)):
                if part == "month" and column.dtype == pl.String:
                    short = column.str.head(3).str.to_lowercase()
                    column = short.replace_strict(_MONTHS, default=None, return_dtype=pl.Int64)
                most = {"day": 31, "hour": 24}.get(part, count)
                if column.dtype.is_integer() and column.is_between(first, most).all():
                    found[part] = column.name, (column.fill_null(first).to_numpy() - first) / count
    for parts in (("month", "day", "hour"), ("month", "day"), ("month",), ("week",), ("quarter",)):
        if found.keys() >= set(parts):
            return dict(found[part] for part in parts)
    return {}


def find_time(frame: pl.DataFrame, y: np.ndarray, task: str) -> tuple[str, str] | None:
    """The column that makes the rows a time series, and the evidence in words.

    A date alone is not enough: the target must drift with it, or be alike in neighbouring rows.
    """
    best, found = 0.0, None
    clocks = list(filter(is_calendar, frame))[: labels.MOST_COLUMNS]
    whole = labels.signal_of(y, task) if clocks else y
    for column in clocks:
        is_date = column.dtype in (pl.Date, pl.Datetime)
        if _BIRTH.search(labels.words_of(column.name)) or not (
            is_date or column.dtype.is_numeric()
        ):
            continue
        time = moments(frame, column.name)
        known = np.isfinite(time)
        if known.sum() < max(_FEWEST_ROWS, 0.9 * len(time)):
            continue
        time, signal = time[known], whole[known]
        is_dated = is_date or _is_year(column) or labels.words_of(column.name) == "date"
        serial, drift = _as_one_series(time, signal, is_date, is_dated, frame.width)
        if not serial + drift:
            serial, drift = _as_a_panel(
                frame if known.all() else frame.filter(known), time, signal, is_dated
            )
        # Dates come first: a counter beside them is only their stand-in.
        if serial + drift and (strength := serial + drift + 2 * is_date + is_dated) > best:
            best = strength
            found = (column.name, "neighbouring rows are alike" if serial else "the target drifts")
    return found


def runs_in_row_order(frame: pl.DataFrame, y: np.ndarray, task: str) -> bool:
    """Whether a table with no time column is a log: nearly all of it moves in small steps.

    A table that was merely sorted has a column, or a target, that seldom turns back.
    """
    head = frame[:_MOST_ROWS, : labels.MOST_COLUMNS]

    def smoothness(values: np.ndarray) -> float:
        return 1 - np.mean(np.diff(values) ** 2) / (2 * values.var() or np.nan)

    def wanders(values: np.ndarray) -> bool:
        rises, falls = (np.diff(values) > 0).sum(), (np.diff(values) < 0).sum()
        return bool(min(rises, falls) >= max(5, 0.25 * max(rises, falls)))

    def trends(values: np.ndarray) -> bool:
        turns = np.diff(values).min() < 0 < np.diff(values).max()
        return bool(turns and abs(np.corrcoef(values, np.arange(len(values)))[0, 1]) > 0.9)

    signal = labels.signal_of(y[:_MOST_ROWS], task)
    if not (len(signal) >= 50 and wanders(signal) and smoothness(signal) > 0.9):
        return False
    measures = [
        labels.codes_of(column.fill_null(strategy="forward"))
        for column in head
        if column.dtype.is_numeric() and column.n_unique() > 10 and not (column.diff() == 1).all()
    ]
    if len(measures) < 2 or not all(wanders(one) or trends(one) for one in measures):
        return False
    return bool(np.median([smoothness(one) for one in measures]) > 0.8)


def _as_one_series(
    time: np.ndarray, signal: np.ndarray, is_date: bool, is_dated: bool, width: int
) -> tuple[float, float]:
    distinct = np.unique(time)
    if len(distinct) < _FEWEST_MOMENTS:
        return 0.0, 0.0
    is_regular = _is_regular(distinct)
    if is_date:  # A few scattered dates that many rows share are batches, not a series.
        is_clock = is_regular or len(distinct) >= min(100, len(time) / 2)
    else:  # A year that many rows share, such as a car's, describes them as any feature does.
        is_unix_time = any(3e8 * unit < distinct[0] < 4e9 * unit for unit in (1, 1e3))
        is_clock = is_unix_time or (len(distinct) > 0.9 * len(time) and (is_regular or is_dated))
    if not is_clock:
        return 0.0, 0.0
    drift, rest, order = _drift(time, signal)
    in_order = (np.diff(time) >= 0).all() or (np.diff(time) <= 0).all()
    # A target may follow dates scattered over a lifetime as it does any feature; and a counter
    # with hardly a column beside it is the x of a curve.
    lifetime = np.ptp(distinct) > 30 * (_SECONDS_A_YEAR if is_date else 1)
    if (lifetime and not (in_order or is_regular)) if is_dated else not (in_order and width > 3):
        drift = 0.0
    return _serial(rest[order[1:]], rest[order[:-1]], signal), drift


def _as_a_panel(
    frame: pl.DataFrame, time: np.ndarray, signal: np.ndarray, is_dated: bool
) -> tuple[float, float]:
    """As ``_as_one_series``, once each member's own level is taken away."""
    moment = np.unique(time, return_inverse=True)[1]
    if not _FEWEST_IN_A_PANEL <= moment.max() + 1 <= len(time) / 2:
        return 0.0, 0.0
    if len(time) > _MOST_ROWS:  # The latest moments, whole, so that the grid stays full.
        latest = moment >= min(np.sort(moment)[-_MOST_ROWS], moment.max() - 7)
        frame, moment, signal = frame.filter(latest), moment[latest], signal[latest]
    member, names = _members(frame, moment - moment.min())
    of_individuals = any(map(labels.names_individuals, names))
    # Weeks 1 to 8 of many chicks are ages, not dates: the next rows will be of other chicks.
    goes_on = np.ptp(moment) > 2 * (member.max() + 1) or any(
        map(labels.names_standing_things, names)
    )
    if not names or not (is_dated or (goes_on and not of_individuals)):
        return 0.0, 0.0
    own = signal - labels.means_by(member, signal)
    drift, rest, _ = _drift(moment, own)
    order = np.lexsort((moment, member))
    pairs = np.flatnonzero(np.diff(member[order]) == 0)
    serial = 0.0 if of_individuals else _serial(rest[order[pairs + 1]], rest[order[pairs]], own)
    return serial, drift if is_dated or serial else 0.0


def _members(frame: pl.DataFrame, moment: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Up to three columns whose values have one row at most moments, and never two.

    Labels that fall at random cannot do both: they leave the grid empty, or collide.
    """
    rows, count = len(moment), moment.max() + 1
    options = {
        column.name: labels.codes_of(column)
        for column in labels.label_columns(frame)
        if 1 < column.n_unique() <= 2 * rows / count and not is_calendar(column)
    }
    member, names, filled = np.zeros(rows, np.int64), list[str](), 0
    for _ in range(3):
        best = None
        for name, codes in options.items():
            finer = labels.joint(member, codes)
            if (finer.max() + 1) * count <= 2 * rows:
                cells = int(np.count_nonzero(np.bincount(finer * count + moment)))
                if cells > filled:
                    filled, best = cells, (name, finer)
        if best is None:
            break
        names, member = [*names, best[0]], best[1]
        if filled >= 0.97 * rows:
            return member, names
    return member, []


def _is_regular(distinct: np.ndarray) -> bool:
    """Whether the moments mostly fill an even grid, such as days, working days or months."""
    gaps = np.diff(distinct)
    step = np.median(gaps)
    return bool(np.mean(np.abs(gaps - step) <= 0.1 * step) >= 0.6 and step >= 0.5 * gaps.mean())


def _drift(time: np.ndarray, signal: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The trend's share of the variance, if it is sizeable and far beyond chance; the signal less
    the trend; and the rows in order of time.
    """
    rows = len(time)
    shuffled = np.random.default_rng(0).permutation(rows)  # File order must not break the ties.
    order = shuffled[np.argsort(time[shuffled], kind="stable")]
    place = np.empty(rows, np.int64)
    place[order] = np.arange(rows)
    stretch = place * np.clip(rows // 10, 3, 20) // rows
    sizes, drift = np.bincount(stretch), labels.likeness(stretch, signal)
    trend = np.interp(place, sizes.cumsum() - (sizes + 1) / 2, np.bincount(stretch, signal) / sizes)
    return (drift if drift > 0.02 else 0.0), signal - trend, order


def _serial(later: np.ndarray, earlier: np.ndarray, signal: np.ndarray) -> float:
    """The correlation of neighbours around the trend, if it is sizeable and far beyond chance."""
    if not later.var() > 0.02 * signal.var():
        return 0.0
    serial = 2 * later @ earlier / (later @ later + earlier @ earlier)
    return float(serial) if serial > max(0.1, 4 / len(later) ** 0.5) else 0.0
