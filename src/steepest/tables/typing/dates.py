"""Dates and clock times as people write them."""

import datetime
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from steepest.tables.forks import engine_works
from steepest.tables.options import DATE_ORDERS
from steepest.tables.series import distinct, is_short, present, spread
from steepest.tables.typing.words import tidy

DAY = 86_400_000_000  # Instants are microseconds since 1970.
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_LANGUAGES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
)
_MONTHS = {
    name[:length]: number
    for names in _LANGUAGES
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
_CLOCK = re.compile(
    r"([0-9]{1,2})(?::([0-9]{2})(?::([0-9]{2})(?:[.,]([0-9]{1,9}))?)?|\.([0-9]{2})\.([0-9]{2}))"
    r" ?(?:([ap])\.?m\.?)? ?(z|utc|gmt"
    r"|(?:utc|gmt)?[+-][0-9]{2}(?::?[0-9]{2})?|(?:utc|gmt)[+-][0-9])?"
    r"(?:[ecmp][sd]t|ces?t|[bij]st)?"  # Ambiguous names: the time stays local.
)
_DAY_AND_CLOCK = (
    r"^\s*(.{6,}?)(?:[T:]|,? +(?:at +)?)([0-9]{1,2}(?::[0-9]{2}|\.[0-9]{2}\.[0-9]{2}).*)$"
)
_HALVES = re.compile(_DAY_AND_CLOCK)
_ISO_FORMATS = {
    "%Y-%m-%d %H:%M:%S%.f": r"[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9:]{8}(\.[0-9]+)?",
    "%Y-%m-%dT%H:%M:%S%.f": r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8}(\.[0-9]+)?",
    "%Y-%m-%dT%H:%M:%S%.fZ": r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8}(\.[0-9]+)?Z",
}


def _instant(year: str, month: str, day: str) -> int | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    full_year = int(year) if len(year) == 4 else 1950 + (int(year) - 50) % 100
    number = int(month) if month.isdigit() else _MONTHS.get(month, 0)
    try:
        days = datetime.date(full_year, number, int(day)).toordinal() - _EPOCH
    except ValueError:
        return None
    return days * DAY if full_year >= 1000 else None


def parse_day(cell: str) -> tuple[int | None, ...]:
    """The start of the day that the cell names, under each of ``DATE_ORDERS``."""
    if len(cell) == 10 and cell[4] == cell[7] == "-" and cell[0] != "0":
        try:  # The commonest spelling, in a tenth of the time.
            day = (datetime.date.fromisoformat(cell).toordinal() - _EPOCH) * DAY
        except ValueError:
            day = None
        return day, day, day
    cell, day = _WEEKDAY.sub("", tidy(cell).casefold()), None
    if parts := _NUMERIC.fullmatch(cell):
        first, mark, second, third = parts.groups()
        if len(first) == 4:
            day = _instant(first, second, third)
        elif mark != "." or len(third) == 4 or len(first + second) == 4:  # 1.2.10 is a version.
            return (
                _instant(third, second, first),
                _instant(third, first, second),
                _instant(first, second, third),
            )
    elif parts := _YEAR_FIRST.fullmatch(cell):
        day = _instant(*parts.groups())
    elif parts := _MONTH_FIRST.fullmatch(cell):
        day = _instant(parts[3], parts[1], parts[2])
    elif (parts := _DAY_FIRST.fullmatch(cell)) and (
        parts[1] or len(parts[3]) == 4 or cell[3] == "-"  # Jan-24 is how Excel shows a month.
    ):
        day = _instant(parts[3], parts[2], parts[1] or "1")
    elif parts := _YEAR_MONTH.fullmatch(cell):
        day = _instant(parts[1] or parts[5], parts[2] or parts[3] or parts[4], "1")
    elif parts := _QUARTER.fullmatch(cell):
        day = _instant(parts[1] or parts[4], str(3 * int(parts[2] or parts[3]) - 2), "1")
    return day, day, day


def parse_clock(cell: str) -> tuple[int, bool] | None:
    """Microseconds since midnight (in UTC if the cell has a zone), and whether it has a zone."""
    parts = _CLOCK.fullmatch(tidy(cell).casefold())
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


def _split(cell: str) -> tuple[str, str]:
    parts = len(cell) > 10 and _HALVES.match(cell)
    return (parts[1], parts[2]) if parts else (cell, "0:00")


def _any_clock(cells: list[str]) -> bool:
    return any(map(_HALVES.match, cells))


def looks_like_date(cell: str) -> bool:
    if not 6 <= len(cell) <= 60 or not _TWO_DIGITS.search(cell):
        return False
    day, clock = _split(cell)
    return parse_day(day) != (None, None, None) and parse_clock(clock) is not None


@dataclass
class Dates:
    """A column of text read as instants (Int64), under each of ``DATE_ORDERS``."""

    instants: dict[str, pl.Series]
    zoned: bool = False
    clocks: bool = False  # Whether any instant is not at midnight.
    doubtful_cell: str | None = None  # One whose day depends on the order.

    def counts(self) -> Counter[str]:
        return Counter({order: values.count() for order, values in self.instants.items()})


def read_dates(cells: pl.Series, sample: list[str], unique: Callable[[], list[str]]) -> Dates:
    """Days and clock times repeat far more than instants do, so Python reads them apart."""
    if standard := _read_standard(cells, sample):
        return standard
    if not (_any_clock(sample) or _any_clock([cell for cell in unique() if len(cell) > 10])):
        days, clocks = cells, pl.Series(["0:00"])
    elif is_short(cells):
        halves = [(None, None) if cell is None else _split(cell) for cell in cells.to_list()]
        days, clocks = (
            pl.Series([pair[side] for pair in halves], dtype=pl.String) for side in (0, 1)
        )
    else:
        days, clocks = cells.str.extract_groups(_DAY_AND_CLOCK).struct.unnest()
        days, clocks = days.fill_null(cells), clocks.fill_null("0:00")
    readings = {day: parse_day(day) for day in (unique() if days is cells else distinct(days))}
    times = {clock: read for clock in distinct(clocks) if (read := parse_clock(clock))}
    time_of_day = spread(clocks, {clock: read[0] for clock, read in times.items()}, pl.Int64)
    dates = Dates(
        {}, any(read[1] for read in times.values()), any(read[0] for read in times.values())
    )
    varying = [day for day, read in readings.items() if not read[0] == read[1] == read[2]]
    for position, order in enumerate(DATE_ORDERS):
        if varying or not position:
            starts = spread(days, {day: read[position] for day, read in readings.items()}, pl.Int64)
            instants = (starts if days is cells else starts + time_of_day).alias(cells.name)
        dates.instants[order] = instants
    dates.doubtful_cell = next(
        (day for day in varying if len(set(readings[day]) - {None}) > 1), None
    )
    return dates


def _read_standard(cells: pl.Series, sample: list[str]) -> Dates | None:
    for layout, pattern in _ISO_FORMATS.items():
        if len(cells) > 100 and sample and re.fullmatch(pattern, sample[0]) and engine_works():
            read = cells.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
            # Polars would also take 24-01-31 for the year 24.
            if (
                read.null_count() == cells.null_count()
                and present(read.to_physical()).min() > -354_000 * DAY
            ):
                instants = read.to_physical()
                return Dates(
                    dict.fromkeys(DATE_ORDERS, instants), layout.endswith("Z"), has_clocks(instants)
                )
    return None


def read_times(cells: pl.Series) -> pl.Series:
    times = {cell: read[0] % DAY * 1000 for cell in distinct(cells) if (read := parse_clock(cell))}
    return spread(cells, times, pl.Int64).cast(pl.Time)


def has_clocks(instants: pl.Series) -> bool:
    values = present(instants)
    return bool((values[:100] % DAY).any() or (values % DAY).any())


def instants_of_dates(dates: pl.Series) -> pl.Series:
    zone = getattr(dates.dtype, "time_zone", None)
    return dates.cast(pl.Datetime("us", zone)).to_physical()


def instants_of_numbers(numbers: pl.Series) -> pl.Series:
    """Spreadsheet day counts, 20240131, and seconds or milliseconds since 1970, told by size."""
    values = numbers.cast(pl.Float64).to_numpy()
    compact = np.unique(values[(values >= 1e7) & (values < 3e7)]).astype(int).astype(str)
    days = {float(day): _instant(day[:4], day[4:6], day[6:]) for day in compact}
    instants = np.select(
        [
            (values >= 10_000) & (values < 80_000),
            (values >= 1e8) & (values < 1e10),
            (values >= 1e11) & (values < 1e13),
        ],
        [np.round((values - 25_569) * 86_400) * 1e6, values * 1e6, values * 1e3],
        spread(pl.Series(values), days, pl.Int64).cast(pl.Float64).to_numpy(),
    )
    return pl.Series(numbers.name, instants, nan_to_null=True).cast(pl.Int64)
