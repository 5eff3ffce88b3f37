"""Parse dates and times of day, by lists of formats for Polars."""

import datetime
import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from steepest.core.forks import fork_safe
from steepest.tables.options import DATE_ORDERS
from steepest.tables.series import distinct, map_values
from steepest.tables.strings import clean_cell

MICROSECONDS_PER_DAY = 86_400_000_000
EXCEL_EPOCH = 25_569  # Its count of days at 1 January 1970.
_ISO_FORMATS = [f"%Y-%m-%d{time}" for time in ("", " %H:%M:%S%.f", "T%H:%M:%S%.f", "T%H:%M:%S%.fZ")]
# For the words of a date, as ``_date_words`` gives them: their shape, and their format.
_ORDER_FORMATS = {
    "dmy": (".+", "%d %m %Y"),
    "mdy": (".+", "%m %d %Y"),
    "ymd": ("^[0-9]{2} .+", "%Y %m %d"),
}
_UNAMBIGUOUS_FORMATS = (
    ("^[0-9]{4} .+", "%Y %m %d"),
    ("^[0-9]{4} .+", "%Y %b %d"),
    (".+", "%d %b %Y"),
    (".+", "%b %d %Y"),
)
_TIME_FORMATS = ("%T%.f", "%R", "%H.%M.%S", "%I:%M:%S%.f%p", "%I:%M%p")

_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
)
_MONTHS = {
    name[:length]: english[:3]
    for names in _MONTH_NAMES
    for name, english in zip(names.split(), _MONTH_NAMES[0].split(), strict=True)
    for length in (3, 4, None)
    if name[:length] != "jui"
}
_YEAR, _PART, _NAME = "[1-9][0-9]{3}", "[0-9]{1,2}", f"(?:{'|'.join(_MONTHS)})"
_WEEKDAY_OR_ORDINAL = re.compile(
    r"^(mon|tue|wed|thu|fri|sat|sun)\w*\.?,? +|(?<=[0-9])(st|[nr]d|th)"
)
# Formats alone would take the version 1.2.10, or the score 3 2 10, for a date.
_DAY = re.compile(
    rf"{_PART}([-/]) ?{_PART}\1 ?({_YEAR}|[0-9]{{2}})|{_PART}\. ?{_PART}\. ?{_YEAR}"
    rf"|([0-9]{{2}}\.){{2}}[0-9]{{2}}|{_YEAR}[-/.年] ?{_PART}[-/.月] ?{_PART}[日号]?"
    rf"|({_PART}\W*{_NAME}\W*|{_NAME}\W+{_PART}\W+)({_YEAR}|[0-9]{{2}})|{_YEAR}\W{_NAME}\W{_PART}"
)
# Jan-24 is how Excel shows a month.
_YEAR_LAST = re.compile(rf"{_NAME}(\W*{_YEAR}|-[0-9]{{2}})|{_PART}/{_YEAR}")
_YEAR_FIRST = re.compile(rf"([12][0-9]{{3}})(?:[-/]([01][0-9])|[年m]({_PART})月?)")
_QUARTER = re.compile(rf"({_YEAR})[- ]?q([1-4])|q([1-4])[- /]?({_YEAR})")
# The time, then its offset. A zone's abbreviation is ambiguous, so such a time stays local.
_TIME = (
    r"([0-9]{1,2}(?::[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?|\.[0-9]{2}\.[0-9]{2})(?: ?[ap]\.?m\.?)?)"
    r" ?(z|(?:utc|gmt)(?:[+-][0-9])?|(?:utc|gmt)?[+-][0-9]{2}(?::?[0-9]{2})?)?"
    r"(?:[ecmp][sd]t|ces?t|[bij]st)?\s*$"
)
_DATE_AND_TIME = rf"(?i)^\s*(.{{6,}}?)(?:[T:]|,? +(?:at +)?){_TIME}"


def _date_words(cell: str) -> str | None:
    """The parts of a cell that is shaped like a date. A month or quarter gets its first day."""
    cell = _WEEKDAY_OR_ORDINAL.sub("", clean_cell(cell).casefold())
    if _YEAR_LAST.fullmatch(cell):
        cell = f"1 {cell}" if cell[0].isalpha() else "{1} {0} 1".format(*cell.split("/"))
    elif parts := _YEAR_FIRST.fullmatch(cell):
        return f"{parts[1]} {parts[2] or parts[3]} 1"
    elif parts := _QUARTER.fullmatch(cell):
        return f"{parts[1] or parts[4]} {3 * int(parts[2] or parts[3]) - 2} 1"
    elif not _DAY.fullmatch(cell):
        return None
    return " ".join(_MONTHS.get(word, word) for word in re.findall("[0-9]+|[a-zäéû]+", cell))


def looks_like_date(cell: str) -> bool:
    if not 6 <= len(cell) <= 60 or not re.search("[0-9]{2}", cell):
        return False
    parts = re.match(_DATE_AND_TIME, cell)
    return _date_words(parts[1] if parts else cell) is not None


def looks_like_time(cell: str) -> bool:
    return bool(re.match(f"(?i){_TIME}", cell))


@dataclass
class ParsedDates:
    """A column as days and times. Days repeat far more than timestamps, so each is read once."""

    clock: np.ndarray  # Each row's local time since the start of its day.
    index: np.ndarray  # Each row's position among ``texts``.
    texts: list[str] = field(default_factory=lambda: [""])
    # The day of each text under each of DATE_ORDERS, or NaT. A year may have two digits.
    days: np.ndarray = field(default_factory=lambda: np.zeros((len(DATE_ORDERS), 1), "M8[D]"))
    offsets: np.ndarray | None = None  # From UTC, for each row; NaT where none is given.

    def days_in(self, order: str | None) -> np.ndarray:
        """The day of each text. One that cannot be read in ``order`` is read in one that it can."""
        days = self.days[DATE_ORDERS.index(order or "dmy")]
        for other in self.days:
            days = np.where(np.isnat(days), other, days)
        return days

    def local_times(self, order: str | None, first_year: int) -> np.ndarray:
        if len(self.texts) == 1 and not np.isnat(self.days[0, 0]):
            return self.clock.view("M8[us]")
        days = self.days_in(order)
        months, short = days.astype("M8[M]"), years_of(days)
        centuries = np.where(short < 100, (first_year + 99 - short) // 100, 0)
        days = (months + 1200 * centuries).astype("M8[D]") + (days - months)
        return days.astype("M8[us]")[self.index] + self.clock


def years_of(days: np.ndarray) -> np.ndarray:
    return np.where(np.isnat(days), 1970, days.astype("M8[Y]").astype(np.int64) + 1970)


def first_year(years: np.ndarray) -> int:
    """The start of the hundred years in which a column's two-digit years are to lie.

    They are past, and together. They may reach into the next decade, as due dates do.
    """
    now = datetime.date.today().year
    past = np.unique(np.where(years < 100, now - (now - years) % 100, years))
    if (years < 100).all():
        gaps = np.diff(past, append=past[-1])
        if past[-1] <= now - 90:
            past += 100
        elif past[0] + 100 - past[-1] <= 10 and gaps.max() >= 15:  # The present cuts a run in two.
            cut = gaps.argmax() + 1
            past = np.append(past[cut:], past[:cut] + 100)
            past -= 100 * (past[-1] > now + 10)
    # Later rows may bring later years, so the span leaves some room where it can.
    last = min(int(past[-1]), now + 99)
    return max(min(max(last + 20, now) - 99, int(past[0])), last - 99)


def from_timestamps(times: pl.Series) -> ParsedDates:
    """A column that its source has typed as dates."""
    zone = getattr(times.dtype, "time_zone", None)
    local = utc = times.cast(pl.Datetime("us", zone)).cast(pl.Datetime("us")).to_numpy()
    if zone not in (None, "UTC"):
        local = _wall_clock(times)
    index = np.zeros(len(times), np.int8)
    return ParsedDates(local.view("m8[us]"), index, offsets=local - utc if zone else None)


@fork_safe
def _wall_clock(times: pl.Series) -> np.ndarray:
    return times.dt.replace_time_zone(None).cast(pl.Datetime("us")).to_numpy()


@fork_safe
def parse_dates(cells: pl.Series, sample: list[str]) -> ParsedDates:
    first = pl.Series([cell for cell in sample[:1] if re.match(f"{_YEAR}-", cell)], dtype=pl.String)
    for iso_format in _ISO_FORMATS if len(first) else ():
        if first.str.to_datetime(iso_format, strict=False).count():
            times = cells.str.to_datetime(iso_format, time_unit="us", strict=False, cache=False)
            # Polars would also take 24-01-31 for the year 24.
            if times.count() == cells.count() and times.min().year >= 1000:  # type: ignore[union-attr]
                zone = "UTC" if iso_format.endswith("Z") else None
                return from_timestamps(times.cast(pl.Datetime("us", zone)))
    days, clock, offsets = cells, np.zeros(len(cells), "m8[us]"), None
    if cells.unique().str.contains(_DATE_AND_TIME).any():
        days, times, zones = cells.str.extract_groups(_DATE_AND_TIME).struct.unnest()
        days, clock = days.fill_null(cells), _time_of_day(times.fill_null("0:00")).to_numpy()
        if zones.count():
            by_row = map_values(zones, {zone: _offset(zone) for zone in distinct(zones)}, pl.Int64)
            offsets = by_row.cast(pl.Duration("us")).to_numpy()
    texts = distinct(days)
    index = map_values(days, {text: row for row, text in enumerate(texts)}, pl.Int64)
    index, texts = index.fill_null(len(texts)), [*texts, ""]  # The last stands for a null.
    return ParsedDates(clock, index.to_numpy(), texts, _days(texts), offsets)


def _days(texts: list[str]) -> np.ndarray:
    def read(shape: str, day_format: str) -> pl.Expr:
        return pl.first().str.extract(shape, 0).str.to_date(day_format, strict=False)

    words = pl.Series(list(map(_date_words, texts)), dtype=pl.String).to_frame()
    days = words.select(
        pl.coalesce(read(*pair) for pair in (own, *_UNAMBIGUOUS_FORMATS)).alias(order)
        for order, own in _ORDER_FORMATS.items()
    )
    return np.array([column.to_numpy() for column in days])


def _time_of_day(times: pl.Series) -> pl.Series:
    """The time since midnight."""
    unique = times.unique().to_frame("text")
    text = pl.first().str.replace_all(r"(?i) |\.?(m)\.?$", "$1").str.replace(",", ".")
    parsed = pl.coalesce(text.str.to_time(form, strict=False) for form in _TIME_FORMATS)
    durations = unique.select(parsed.cast(pl.Duration("ns")).cast(pl.Duration("us"))).to_series()
    return times.replace_strict(unique["text"], durations, default=None)


def _offset(zone: str) -> int:
    """In microseconds."""
    digits = zone.casefold().lstrip("zutcgm").replace(":", "") or "+0"
    return int(digits[0] + "1") * (int(digits[1:3]) * 60 + int(digits[3:] or 0)) * 60_000_000


@fork_safe
def parse_times(cells: pl.Series) -> pl.Series:
    """Times of day. One with an offset becomes UTC."""
    unique = distinct(cells)
    parts = pl.Series(list(map(clean_cell, unique)), dtype=pl.String)
    times, zones = parts.str.extract_groups(f"(?i)^{_TIME}").struct.unnest()
    offsets = pl.Series([_offset(zone or "") for zone in zones], dtype=pl.Int64)
    ticks = (_time_of_day(times).to_physical() - offsets) % MICROSECONDS_PER_DAY * 1000
    return map_values(cells, dict(zip(unique, ticks, strict=True)), pl.Int64).cast(pl.Time)


def times_from_numbers(numbers: pl.Series) -> np.ndarray:
    """By magnitude: Excel's day counts, 20240131, or seconds or milliseconds since 1970."""
    values = numbers.cast(pl.Float64).to_numpy()
    with np.errstate(invalid="ignore"):
        year, month, day = values // 10_000, values // 100 % 100, values % 100
        months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("M8[M]")
        days = months.astype("M8[D]") + (day - 1).astype(np.int64)
        is_day = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months) & (day % 1 == 0)
        microseconds = np.select(
            [
                (values >= 10_000) & (values < 80_000),
                (values >= 1e7) & (values < 3e7) & is_day,
                (values >= 1e8) & (values < 1e10),
                (values >= 1e11) & (values < 1e13),
            ],
            [
                np.round((values - EXCEL_EPOCH) * 86_400) * 1e6,
                days.astype(np.int64) * float(MICROSECONDS_PER_DAY),
                values * 1e6,
                values * 1e3,
            ],
            np.nan,
        )
        return np.where(
            np.isnan(microseconds), np.datetime64("NaT", "us"), microseconds.astype("M8[us]")
        )
