"""What is known about a column.

A ``Survey`` settles how the cells are spelled. The values so read give a ``NumberSummary`` or a
``LabelSummary``, which settles their use.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from steepest.tables.series import counts, distinct, matches, nulls, present, spaced_sample
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.dates import has_clocks, instants_of_dates, looks_like_date, parse_clock
from steepest.tables.typing.markers import could_be_marker
from steepest.tables.typing.numbers import parse_number
from steepest.tables.typing.words import TRUTH, UNSPACED, looks_missing, tidy

FEW = 20  # Distinct numbers are listed up to this many.
_CODE = r"^\s*(?:0[0-9]+|[0-9]{17,})\s*$"
_WORD = re.compile(f"[{UNSPACED}]{{1,2}}|[^\\s|{UNSPACED}]+")


@dataclass
class Survey:
    """How many cells each reading understands."""

    blanks: int = 0
    missing_words: Counter[str] = field(default_factory=Counter)
    filled: int = 0
    native: str | None = None
    booleans: int = 0
    times: int = 0

    numbers: int = 0
    few_numbers: set[float] | None = None
    codes: bool = False  # Leading zeros, or more digits than a number holds.
    strays: Counter[str] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)
    decimal_marks: set[str] = field(default_factory=set)
    doubtful_numbers: dict[str, str] = field(default_factory=dict)

    dates: Counter[str] = field(default_factory=Counter)  # By the order of day, month and year.
    any_dates: int = 0
    day_counts: int = 0  # Numbers that a spreadsheet may have made of dates.
    date_spans: dict[str, int] = field(default_factory=dict)
    doubtful_date: str | None = None
    clocks: bool = False
    zoned: bool = False


@functools.cache
def _native_survey(kind: str, shows_point: bool, zoned: bool, clocks: bool) -> Survey:
    """Shared, since a wide table has thousands of columns with nothing to survey."""
    return Survey(
        native=kind, decimal_marks={"."} if shows_point else set(), zoned=zoned, clocks=clocks
    )


def survey(cells: Cells, wanted: str | None = None) -> Survey:
    """Try the ``wanted`` reading, or else those that a sample of the cells suggests."""
    raw = cells.raw
    if cells.native:
        instants = cells.dtype if isinstance(cells.dtype, pl.Datetime) else None
        zoned = instants is not None and instants.time_zone is not None
        clocks = instants is not None and has_clocks(instants_of_dates(raw))
        return _native_survey(cells.native, cells.shows_point, zoned, clocks)
    found = Survey(blanks=raw.null_count(), filled=raw.count())
    sample = [] if wanted or cells.declared_category else [tidy(cell) for cell in cells.sample]

    def suggests(kind: str, reads: Callable[[str], Any]) -> bool:
        return wanted == kind or (bool(sample) and _a_fifth_of(sample, reads))

    if suggests("number", parse_number):
        _survey_numbers(cells, found)
        if not found.strays:
            return found
        # A spreadsheet may have turned most of a column's dates into day counts.
        sample = [] if wanted else list(found.strays)[:12]
    else:
        short = {
            cell: tidy(cell)
            for cell in cells.distinct
            if len(cell) < 16 and (cells.missing or not cell[-1:].isdigit())
        }
        for cell, word in short.items():
            if looks_missing(word) or word in cells.missing:
                found.missing_words[word] += cells.rows_of([cell])
        _count_missing(found)
        if suggests("boolean", lambda word: word.casefold() in TRUTH):
            found.booleans = cells.rows_of(
                [cell for cell, word in short.items() if word.casefold() in TRUTH]
            )
    if suggests("date", looks_like_date):
        _survey_dates(cells, found)
    if suggests("time", parse_clock):
        found.times = cells.times.count()
    return found


def _a_fifth_of(sample: list[str], reads: Callable[[str], Any]) -> bool:
    needed = -(-len(sample) // 5)
    for cell in sample:
        needed -= bool(reads(cell))
        if not needed:
            return True
    return False


def _count_missing(found: Survey) -> None:
    found.filled -= found.missing_words.total()
    found.blanks += found.missing_words.pop("", 0)


def _survey_numbers(cells: Cells, found: Survey) -> None:
    numbers = cells.numbers
    found.missing_words = numbers.missing_words.copy()
    _count_missing(found)
    found.numbers, found.strays = numbers.values.count(), numbers.strays
    if numbers.units is not None:
        found.units = Counter({unit: rows for unit, rows in counts(numbers.units).items() if unit})
    found.decimal_marks = set(filter(numbers.proves, ".,"))
    for mark in {".", ","} - (found.decimal_marks if len(found.decimal_marks) == 1 else set()):
        if cell := numbers.doubtful_cell(mark):
            found.doubtful_numbers[mark] = cell
    if found.strays or found.units:
        found.few_numbers = _few_distinct(numbers.values)
    if not found.decimal_marks and found.numbers:
        if numbers.values.dtype == pl.Int64:  # Comparing is several times faster than matching.
            padded = (numbers.text >= "00") & (numbers.text < "0:")
            found.codes = padded.any() and bool((matches(numbers.text, _CODE)).any())
        else:
            found.codes = bool(matches(numbers.text, _CODE).any())


def _survey_dates(cells: Cells, found: Survey) -> None:
    dates = cells.dates
    found.dates, found.doubtful_date, found.zoned = dates.counts(), dates.doubtful_cell, dates.zoned
    found.clocks = dates.clocks
    if found.numbers:
        values = present(cells.numbers.values)
        found.day_counts = int(((values >= 10_000) & (values < 80_000)).sum())
    if dates.instants["dmy"] is dates.instants["ymd"]:  # The order makes no difference.
        found.any_dates = found.dates["dmy"]
        return
    unread = np.logical_and.reduce(list(map(nulls, dates.instants.values())))
    found.any_dates = int((~unread).sum())
    for order, instants in dates.instants.items():
        if instants.count():
            found.date_spans[order] = instants.max() - instants.min()  # type: ignore[assignment, operator]


def _few_distinct(values: pl.Series) -> set[float] | None:
    found = set(values.slice(0, 3 * FEW).to_list()) - {None}
    if len(found) <= FEW and len(values) > 3 * FEW:
        found = set(distinct(values, FEW + 1))
    return found if len(found) <= FEW else None


@dataclass(slots=True)
class NumberSummary:
    """``low`` and ``high`` bound all values but the ``outliers``, which may be missing markers."""

    rows: int
    count: int
    fractions: bool
    low: float
    high: float
    outliers: dict[float, int]  # With the rows of each.
    few: set[float] | None = None  # The distinct values, if they are few and some are outliers.

    @property
    def is_constant(self) -> bool:
        one_value = len(self.few or ()) == 1 if self.outliers else self.low == self.high
        return not self.count or (one_value and self.count == self.rows)


def summarise_numbers(column: pl.Series, markers: Sequence[float] = ()) -> NumberSummary:
    """``column`` has no NaN, and is Int64 if all its values are whole."""
    rows, low, high = len(column), column.min(), column.max()
    if not isinstance(low, int | float) or not isinstance(high, int | float):
        return NumberSummary(rows, 0, False, np.inf, -np.inf, {})
    found = NumberSummary(rows, rows - column.null_count(), type(low) is float, low, high, {})
    if not (markers or could_be_marker(low) or could_be_marker(high)):
        return found
    found.few, values = _few_distinct(column), present(column)
    for marker in markers:
        found.outliers[marker] = int((values == marker).sum())
        values = values[values != marker]
    while len(values):
        found.low, found.high = values.min().item(), values.max().item()
        ends = [end for end in {found.low, found.high} if could_be_marker(end)]
        if not ends:
            return found
        for end in ends:
            others = values[values != end]
            found.outliers[end], values = len(values) - len(others), others
    found.low, found.high = np.inf, -np.inf
    return found


@dataclass
class LabelSummary:
    """Of a sample of the cells: their mean number of words, and the shares of two sorts."""

    words: float
    phrases: float
    lists: float


def summarise_labels(labels: pl.Series) -> LabelSummary:
    sample = spaced_sample(labels, 100 if len(labels) > 1000 else 30)
    words = [
        1 if cell.isalnum() and cell.isascii() else len(_WORD.findall(cell, 0, 500))
        for cell in sample
    ]
    totals = sum(words), sum(count > 1 for count in words), sum("|" in cell for cell in sample)
    return LabelSummary(*(total / len(sample) for total in totals))
