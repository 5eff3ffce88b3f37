"""Parse dates and times of day. A timestamp here is microseconds since 1970."""

import datetime
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from steepest.tables.forks import polars_engine_works
from steepest.tables.options import DATE_ORDERS
from steepest.tables.series import distinct, map_values, non_null_values, prefers_python
from steepest.tables.strings import clean_cell

MICROSECONDS_PER_DAY = 86_400_000_000
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_YEAR_1000 = -354_000 * MICROSECONDS_PER_DAY
_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
)
_MONTHS = {
    name[:length]: number
    for names in _MONTH_NAMES
    for number, name in enumerate(names.split(), 1)
    for length in (3, 4, None)
    if name[:length] != "jui"
}
_TWO_DIGITS = re.compile("[0-9]{2}")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_QUARTER = re.compile(r"([12][0-9]{3})[- ]?q([1-4])|q([1-4])[- /]?([12][0-9]{3})")
_NUMERIC = re.compile(r"([0-9]{1,4})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{1,4})")
_YEAR_MONTH = re.compile(
    r"([12][0-9]{3})(?:[-/]([0-9]{2})|[年m]([0-9]{1,2})月?)|([0-9]{1,2})/([12][0-9]{3})"
)
_YEAR_FIRST = re.compile(
    r"([0-9]{4})(?:年 ?|[- /])([0-9]{1,2}|[a-z]{3,9})(?:月 ?|[- /])([0-9]{1,2})[日号]?"
)
_DAY_FIRST = re.compile(
    r"(?:([0-9]{1,2})(?:st|nd|rd|th|\.)?[- /]?)?([a-zäéû]{3,10})\.?[- /,]*([0-9]{4}|[0-9]{2})"
)
_MONTH_FIRST = re.compile(
    r"([a-z]{3,9})\.?[- /]([0-9]{1,2})(?:st|nd|rd|th)?[- /,]+([0-9]{4}|[0-9]{2})"
)
_TIME = re.compile(
    r"([0-9]{1,2})(?::([0-9]{2})(?::([0-9]{2})(?:[.,]([0-9]{1,9}))?)?|\.([0-9]{2})\.([0-9]{2}))"
    r" ?(?:([ap])\.?m\.?)? ?(z|utc|gmt"
    r"|(?:utc|gmt)?[+-][0-9]{2}(?::?[0-9]{2})?|(?:utc|gmt)[+-][0-9])?"
    r"(?:[ecmp][sd]t|ces?t|[bij]st)?"  # Ambiguous names: the time stays local.
)
_DATE_AND_TIME = (
    r"^\s*(.{6,}?)(?:[T:]|,? +(?:at +)?)([0-9]{1,2}(?::[0-9]{2}|\.[0-9]{2}\.[0-9]{2}).*)$"
)
_DATE_AND_TIME_REGEX = re.compile(_DATE_AND_TIME)
_ISO_FORMATS = {
    "%Y-%m-%d %H:%M:%S%.f": r"[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9:]{8}(\.[0-9]+)?",
    "%Y-%m-%dT%H:%M:%S%.f": r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8}(\.[0-9]+)?",
    "%Y-%m-%dT%H:%M:%S%.fZ": r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8}(\.[0-9]+)?Z",
}


def _timestamp(year: str, month: str, day: str) -> int | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    full_year = int(year) if len(year) == 4 else 1950 + (int(year) - 50) % 100
    month_number = int(month) if month.isdigit() else _MONTHS.get(month, 0)
    try:
        days = datetime.date(full_year, month_number, int(day)).toordinal() - _EPOCH
    except ValueError:
        return None
    return days * MICROSECONDS_PER_DAY if full_year >= 1000 else None


def _parse_date(cell: str) -> tuple[int | None, ...]:
    """The timestamp of the cell's date, under each of ``DATE_ORDERS``."""
    if len(cell) == 10 and cell[4] == cell[7] == "-" and cell[0] != "0":
        try:  # The commonest spelling, in a tenth of the time.
            day = (datetime.date.fromisoformat(cell).toordinal() - _EPOCH) * MICROSECONDS_PER_DAY
        except ValueError:
            day = None
        return day, day, day
    cell, day = _WEEKDAY.sub("", clean_cell(cell).casefold()), None
    if parts := _NUMERIC.fullmatch(cell):
        first, mark, second, third = parts.groups()
        if len(first) == 4:
            day = _timestamp(first, second, third)
        elif mark != "." or len(third) == 4 or len(first + second) == 4:  # 1.2.10 is a version.
            return (
                _timestamp(third, second, first),
                _timestamp(third, first, second),
                _timestamp(first, second, third),
            )
    elif parts := _YEAR_FIRST.fullmatch(cell):
        day = _timestamp(*parts.groups())
    elif parts := _MONTH_FIRST.fullmatch(cell):
        day = _timestamp(parts[3], parts[1], parts[2])
    elif (parts := _DAY_FIRST.fullmatch(cell)) and (
        parts[1] or len(parts[3]) == 4 or cell[3] == "-"  # Jan-24 is how Excel shows a month.
    ):
        day = _timestamp(parts[3], parts[2], parts[1] or "1")
    elif parts := _YEAR_MONTH.fullmatch(cell):
        day = _timestamp(parts[1] or parts[5], parts[2] or parts[3] or parts[4], "1")
    elif parts := _QUARTER.fullmatch(cell):
        day = _timestamp(parts[1] or parts[4], str(3 * int(parts[2] or parts[3]) - 2), "1")
    return day, day, day


def parse_time(cell: str) -> tuple[int, bool] | None:
    """Microseconds since midnight (in UTC if the cell has a zone), and whether it has a zone."""
    parts = _TIME.fullmatch(clean_cell(cell).casefold())
    if not parts:
        return None
    hour, minute, second = int(parts[1]), int(parts[2] or parts[5]), int(parts[3] or parts[6] or 0)
    if hour > (12 if parts[7] else 23) or minute > 59 or second > 59:
        return None
    if parts[7]:
        hour = hour % 12 + 12 * (parts[7] == "p")
    if offset := (parts[8] or "").lstrip("zutcgm").replace(":", ""):
        minute -= int(offset[0] + "1") * (int(offset[1:3]) * 60 + int(offset[3:] or 0))
    fraction = int((parts[4] or "").ljust(6, "0")[:6])
    return ((hour * 60 + minute) * 60 + second) * 1_000_000 + fraction, bool(parts[8])


def _split_date_and_time(cell: str) -> tuple[str, str]:
    parts = len(cell) > 10 and _DATE_AND_TIME_REGEX.match(cell)
    return (parts[1], parts[2]) if parts else (cell, "0:00")


def _any_has_time(cells: list[str]) -> bool:
    return any(map(_DATE_AND_TIME_REGEX.match, cells))


def looks_like_date(cell: str) -> bool:
    if not 6 <= len(cell) <= 60 or not _TWO_DIGITS.search(cell):
        return False
    day, time = _split_date_and_time(cell)
    return _parse_date(day) != (None, None, None) and parse_time(time) is not None


@dataclass
class ParsedDates:
    """A column of text parsed as timestamps (Int64), under each of ``DATE_ORDERS``."""

    timestamps: dict[str, pl.Series]
    has_zone: bool = False
    has_time: bool = False  # Whether any timestamp is not at midnight.
    ambiguous_cell: str | None = None  # One whose date depends on the order.


def parse_dates(
    cells: pl.Series, sample: list[str], unique: Callable[[], list[str]]
) -> ParsedDates:
    """Dates and times of day repeat far more than timestamps do, so each is parsed separately."""
    if iso := _read_iso(cells, sample):
        return iso
    if not (_any_has_time(sample) or _any_has_time([cell for cell in unique() if len(cell) > 10])):
        day_cells, time_cells = cells, pl.Series(["0:00"])
    elif prefers_python(cells):
        halves = [
            (None, None) if cell is None else _split_date_and_time(cell) for cell in cells.to_list()
        ]
        day_cells, time_cells = (
            pl.Series([pair[side] for pair in halves], dtype=pl.String) for side in (0, 1)
        )
    else:
        day_cells, time_cells = cells.str.extract_groups(_DATE_AND_TIME).struct.unnest()
        day_cells, time_cells = day_cells.fill_null(cells), time_cells.fill_null("0:00")
    days = unique() if day_cells is cells else distinct(day_cells)
    parsed_days = {day: _parse_date(day) for day in days}
    parsed_times = {cell: parsed for cell in distinct(time_cells) if (parsed := parse_time(cell))}
    microseconds = {cell: parsed[0] for cell, parsed in parsed_times.items()}
    time_of_day = map_values(time_cells, microseconds, pl.Int64)
    dates = ParsedDates(
        timestamps={},
        has_zone=any(has_zone for _, has_zone in parsed_times.values()),
        has_time=any(microseconds.values()),
    )
    order_dependent = [day for day, parsed in parsed_days.items() if len(set(parsed)) > 1]
    for index, order in enumerate(DATE_ORDERS):
        if order_dependent or not index:
            midnights = {day: parsed[index] for day, parsed in parsed_days.items()}
            starts = map_values(day_cells, midnights, pl.Int64)
            timestamps = (starts if day_cells is cells else starts + time_of_day).alias(cells.name)
        dates.timestamps[order] = timestamps
    dates.ambiguous_cell = next(
        (day for day in order_dependent if len(set(parsed_days[day]) - {None}) > 1), None
    )
    return dates


def _read_iso(cells: pl.Series, sample: list[str]) -> ParsedDates | None:
    """Polars' own parser, if every cell has the same ISO 8601 format."""
    if len(cells) <= 100 or not sample:
        return None
    for iso_format, pattern in _ISO_FORMATS.items():
        if re.fullmatch(pattern, sample[0]) and polars_engine_works():
            parsed = cells.str.to_datetime(iso_format, time_unit="us", strict=False, cache=False)
            timestamps = parsed.to_physical()
            # Polars would also take 24-01-31 for the year 24.
            if parsed.count() == cells.count() and non_null_values(timestamps).min() > _YEAR_1000:
                return ParsedDates(
                    timestamps=dict.fromkeys(DATE_ORDERS, timestamps),
                    has_zone=iso_format.endswith("Z"),
                    has_time=has_time_of_day(timestamps),
                )
    return None


def parse_times(cells: pl.Series) -> pl.Series:
    times = {
        cell: parsed[0] % MICROSECONDS_PER_DAY * 1000
        for cell in distinct(cells)
        if (parsed := parse_time(cell))
    }
    return map_values(cells, times, pl.Int64).cast(pl.Time)


def has_time_of_day(timestamps: pl.Series) -> bool:
    return bool((non_null_values(timestamps) % MICROSECONDS_PER_DAY).any())


def timestamps_from_dates(dates: pl.Series) -> pl.Series:
    zone = getattr(dates.dtype, "time_zone", None)
    return dates.cast(pl.Datetime("us", zone)).to_physical()


def timestamps_from_numbers(numbers: pl.Series) -> pl.Series:
    """By magnitude: Excel serial dates, 20240131, or seconds or milliseconds since 1970."""
    values = numbers.cast(pl.Float64).to_numpy()
    yyyymmdd = np.unique(values[(values >= 1e7) & (values < 3e7)]).astype(int).astype(str)
    days = {float(day): _timestamp(day[:4], day[4:6], day[6:]) for day in yyyymmdd}
    # Excel's day 25,569 is 1 January 1970.
    timestamps = np.select(
        [
            (values >= 10_000) & (values < 80_000),
            (values >= 1e8) & (values < 1e10),
            (values >= 1e11) & (values < 1e13),
        ],
        [np.round((values - 25_569) * 86_400) * 1e6, values * 1e6, values * 1e3],
        map_values(pl.Series(values), days, pl.Int64).cast(pl.Float64).to_numpy(),
    )
    return pl.Series(numbers.name, timestamps, nan_to_null=True).cast(pl.Int64)
