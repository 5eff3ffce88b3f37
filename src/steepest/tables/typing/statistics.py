"""Column statistics: which parsers accept the cells, and what these show of their format."""

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from steepest.tables.series import contains_pattern, non_null_values, null_mask, value_counts
from steepest.tables.strings import BOOLEANS, clean_cell, looks_missing
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.dates import (
    has_time_of_day,
    looks_like_date,
    parse_time,
    timestamps_from_dates,
)
from steepest.tables.typing.markers import few_distinct
from steepest.tables.typing.numbers import parse_number

_CODE = r"^\s*(?:0[0-9]+|[0-9]{17,})\s*$"


@dataclass
class ParseStats:
    """How many of a column's cells each parser accepts, and what they show of their format."""

    n_blank: int = 0
    missing_words: Counter[str] = field(default_factory=Counter)
    n_filled: int = 0  # Neither blank nor a missing word.
    native_kind: str | None = None
    n_booleans: int = 0
    n_times: int = 0

    n_numbers: int = 0
    distinct_numbers: set[float] | None = None  # None if they are many, or were not needed.
    has_codes: bool = False  # Leading zeros, or more digits than a float holds.
    unparsed: Counter[str] = field(default_factory=Counter)  # Filled cells that are not numbers.
    units: Counter[str] = field(default_factory=Counter)
    decimal_marks: set[str] = field(default_factory=set)  # Those that some cell proves.
    ambiguous_numbers: dict[str, str] = field(default_factory=dict)  # An example for each mark.

    dates_by_order: Counter[str] = field(default_factory=Counter)
    n_dates: int = 0  # Under any order of day, month and year.
    n_serial_dates: int = 0  # Numbers that a spreadsheet may have made of dates.
    date_spans: dict[str, int] = field(default_factory=dict)  # Last minus first, by order.
    ambiguous_date: str | None = None
    has_time: bool = False
    has_zone: bool = False


@functools.cache
def _native_stats(kind: str, has_decimal_point: bool, has_zone: bool, has_time: bool) -> ParseStats:
    """Shared, since a wide table has thousands of typed columns with nothing to count."""
    marks = {"."} if has_decimal_point else set()
    return ParseStats(native_kind=kind, decimal_marks=marks, has_zone=has_zone, has_time=has_time)


def collect_stats(cells: Cells, kind_to_try: str | None = None) -> ParseStats:
    """Try the parser of ``kind_to_try``, or else those that a sample of the cells suggests."""
    raw = cells.raw
    if cells.native_kind:
        dtype = cells.dtype
        has_zone = isinstance(dtype, pl.Datetime) and dtype.time_zone is not None
        has_time = isinstance(dtype, pl.Datetime) and has_time_of_day(timestamps_from_dates(raw))
        return _native_stats(cells.native_kind, cells.has_decimal_point, has_zone, has_time)
    stats = ParseStats(n_blank=raw.null_count(), n_filled=raw.count())
    sample = [] if kind_to_try or cells.is_categorical else list(map(clean_cell, cells.sample))

    def suggests(kind: str, parser: Callable[[str], object]) -> bool:
        return kind_to_try == kind or (bool(sample) and _accepts_a_fifth(sample, parser))

    if suggests("number", parse_number):
        _add_number_stats(cells, stats)
        if not stats.unparsed:
            return stats
        # A spreadsheet may have turned most of a column's dates into serial numbers.
        sample = [] if kind_to_try else list(stats.unparsed)[:12]
    else:
        short_cells = {
            cell: clean_cell(cell)
            for cell in cells.distinct
            if len(cell) < 16 and (cells.missing or not cell[-1:].isdigit())
        }
        for cell, word in short_cells.items():
            if looks_missing(word) or word in cells.missing:
                stats.missing_words[word] += cells.count_rows([cell])
        _discount_missing_words(stats)
        if suggests("boolean", lambda word: word.casefold() in BOOLEANS):
            stats.n_booleans = cells.count_rows(
                [cell for cell, word in short_cells.items() if word.casefold() in BOOLEANS]
            )
    if suggests("date", looks_like_date):
        _add_date_stats(cells, stats)
    if suggests("time", parse_time):
        stats.n_times = cells.times.count()
    return stats


def _accepts_a_fifth(sample: list[str], parser: Callable[[str], object]) -> bool:
    needed = -(-len(sample) // 5)
    for cell in sample:
        needed -= bool(parser(cell))
        if not needed:
            return True
    return False


def _discount_missing_words(stats: ParseStats) -> None:
    stats.n_filled -= stats.missing_words.total()
    stats.n_blank += stats.missing_words.pop("", 0)


def _add_number_stats(cells: Cells, stats: ParseStats) -> None:
    numbers = cells.numbers
    stats.missing_words = numbers.missing_words.copy()
    _discount_missing_words(stats)
    stats.n_numbers, stats.unparsed = numbers.values.count(), numbers.unparsed
    if numbers.units is not None:
        stats.units = Counter(
            {unit: rows for unit, rows in value_counts(numbers.units).items() if unit}
        )
    stats.decimal_marks = set(filter(numbers.proves_decimal, ".,"))
    for mark in {".", ","} - (stats.decimal_marks if len(stats.decimal_marks) == 1 else set()):
        if cell := numbers.ambiguous_cell(mark):
            stats.ambiguous_numbers[mark] = cell
    if stats.unparsed or stats.units:
        stats.distinct_numbers = few_distinct(numbers.values)
    if not stats.decimal_marks and stats.n_numbers:
        # Among integers, comparing rules out a leading zero several times faster than matching.
        text = numbers.text
        if numbers.values.dtype != pl.Int64 or ((text >= "00") & (text < "0:")).any():
            stats.has_codes = bool(contains_pattern(text, _CODE).any())


def _add_date_stats(cells: Cells, stats: ParseStats) -> None:
    dates = cells.dates
    stats.dates_by_order = Counter(
        {order: values.count() for order, values in dates.timestamps.items()}
    )
    stats.ambiguous_date = dates.ambiguous_cell
    stats.has_zone, stats.has_time = dates.has_zone, dates.has_time
    if stats.n_numbers:
        values = non_null_values(cells.numbers.values)
        stats.n_serial_dates = int(((values >= 10_000) & (values < 80_000)).sum())
    if dates.timestamps["dmy"] is dates.timestamps["ymd"]:  # The order makes no difference.
        stats.n_dates = stats.dates_by_order["dmy"]
        return
    unparsed = np.logical_and.reduce(list(map(null_mask, dates.timestamps.values())))
    stats.n_dates = int((~unparsed).sum())
    for order, timestamps in dates.timestamps.items():
        if timestamps.count():
            stats.date_spans[order] = timestamps.max() - timestamps.min()  # type: ignore[assignment, operator]
