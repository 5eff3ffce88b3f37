"""Build a ``Schema`` from cells. No step asks which column is the target."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.threads import map_threads
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Column
from steepest.tables.series import counts
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.conversion import Converted, convert
from steepest.tables.typing.dates import DAY, instants_of_numbers
from steepest.tables.typing.levels import respellings
from steepest.tables.typing.markers import find_markers
from steepest.tables.typing.numbers import parse_number
from steepest.tables.typing.spelling import Conventions, named_like_id, unit_of, value_kind
from steepest.tables.typing.statistics import (
    NumberSummary,
    Survey,
    summarise_labels,
    summarise_numbers,
    survey,
)
from steepest.tables.typing.words import name_words

Result = TypeVar("Result")
MOST_LEVELS = 20_000  # Categories are listed up to this many.
_MEASURE = re.compile(
    r"[tx]|time(stamp)?|(step|period|year|yr|month|week|day|hour|minute|second|epoch|trial)s?"
    r"|sec|age|rank|size|depth|length|年份?|月份?|年龄|天数?"
)
# These match a name's words, joined by spaces.
_NAMES_A_DATE = re.compile(
    r"date .*|(.* )?((birth|start|end|order|due|ship)?date|dob|birthday|datetime)|day|datum|fecha"
    r"|.*日期"
)
_HINTS_AT_DATE = re.compile(
    r"(.* )?(at|on|dt|since|until|when|timestamp|week|month|period|start|end|due|expiry|deadline"
    r"|born|seen|sent|joined|created|updated|modified|opened|closed|started|ended|hired|signup"
    r"|registered|ordered|shipped|delivered|admitted|discharged|login|visit)|.*时间"
)
_VALUE_KINDS = {"category": "label", "text": "label"}


@dataclass(slots=True)
class Inferred:
    """One column on its way from cells to a ``Column``."""

    cells: Cells
    survey: Survey
    column: Column
    converted: Converted
    summary: NumberSummary | None = None
    merged: Iterable[str] = ()  # Rarer spellings of its levels.
    problem: SteepestError | None = None  # Why it could only be read as text.

    def read_as(self, column: Column) -> None:
        self.column, self.converted = column, convert(self.cells, column)


def for_columns(work: Callable[[Any], Result], columns: Iterable[Any], rows: int) -> list[Result]:
    """Long columns are shared among threads; short ones would only contend for the interpreter."""
    return map_threads(work, columns) if rows > 50_000 else list(map(work, columns))


def infer_columns(
    table: Mapping[str, Cells], options: ReadOptions, delimiter: str | None = None
) -> list[Inferred]:
    """Two passes: one settles the spelling, and one the use of each column."""
    names = list(table)
    rows = len(table[names[0]].raw)
    given = {
        name: _VALUE_KINDS.get(kind, kind) for name, kind in options.types.items() if kind != "id"
    }
    surveyed = for_columns(lambda name: survey(table[name], given.get(name)), names, rows)
    surveys = dict(zip(names, surveyed, strict=True))
    kinds = {name: given.get(name) or value_kind(name, surveys[name]) for name in names}
    conventions = Conventions.of(surveys, kinds, options, delimiter)

    def read(name: str) -> Inferred:
        cells, found = table[name], surveys[name]
        try:
            column = _spelled(name, kinds[name], cells, found, conventions)
            one = Inferred(cells, found, column, convert(cells, column))
        except SteepestError as problem:
            column = Column(name, "text", "label")
            one = Inferred(cells, found, column, convert(cells, column), problem=problem)
        if column.kind == "number":
            one.summary = summarise_numbers(one.converted.values, given_markers(cells.missing))
        elif column.holds == "label":
            _settle_labels(one, options.types.get(name))
        elif _is_constant(one.converted.values):
            one.column = replace(column, kind="constant")
        return one

    columns = for_columns(read, names, rows)
    markers = {marker for one in columns if one.summary for marker in find_markers(one.summary)}
    # Only a first column may count the rows without being called so.
    beside = names[1:] if len(names) > 2 else []
    for name, one in zip(names, columns, strict=True):
        if one.summary:
            _settle_numbers(one, one.summary, options, markers, beside)
        if name in options.types and not one.problem:
            one.column = replace(one.column, kind=options.types[name])
        beside = []
    return columns


def given_markers(values: Iterable[str]) -> tuple[float, ...]:
    if not values:
        return ()
    numbers = [parse_number(value) for value in values]
    return tuple(dict.fromkeys(read[0] for read in numbers if read and abs(read[0]) < float("inf")))


def _spelled(name: str, kind: str, cells: Cells, found: Survey, conventions: Conventions) -> Column:
    missing = cells.missing
    if kind == "label":
        words = conventions.missing_labels(name, found)
        return Column(name, "category", "label", missing_words=words)
    if kind == "number":
        decimal = conventions.decimal_mark(name, found)
        unit = unit_of(found, cells) if found.units else ""
        strays = tuple(sorted(found.strays)) if 0 < len(found.strays) <= 5 else ()
        holds = "float" if cells.has_fractions else "integer"
        return Column(name, kind, holds, decimal, None, unit, missing, strays)
    if kind == "date":
        clocks = found.clocks or not (found.any_dates or found.native == "date")
        clocks = clocks or bool(found.any_dates and found.decimal_marks)  # In its day counts.
        holds = "utc" if found.zoned else "datetime" if clocks else "date"
        order = conventions.order_of_dates(name, found) if found.any_dates else None
        return Column(name, kind, holds, date_order=order, missing_words=missing)
    return Column(name, kind, kind, missing_words=missing)


def _is_constant(values: pl.Series) -> bool:
    return not values.count() or (values.min() == values.max() and not values.null_count())


def _settle_numbers(
    found: Inferred,
    summary: NumberSummary,
    options: ReadOptions,
    elsewhere: set[float],
    beside: list[str],
) -> None:
    column, name = found.column, found.column.name
    changes: dict[str, Any] = {}
    if summary.fractions and column.holds != "float":
        changes["holds"] = "float"
    if summary.outliers:
        detected = () if named_like_id(name) else find_markers(summary, elsewhere)
        markers = {*detected, *given_markers(column.missing_words)}
        markers -= set(given_markers(options.kept_in(name)))
        ways = sum(summary.outliers[one] > 0 for one in markers) + (summary.count < summary.rows)
        changes |= {"markers": tuple(sorted(markers)), "marker_indicators": ways > 1}
    if summary.is_constant:
        changes["kind"] = "constant"
    elif name not in options.types and not column.unit and _are_day_counts(name, summary):
        found.read_as(Column(name, "date", "datetime" if summary.fractions else "date"))
        return
    elif not summary.fractions and _is_row_number(name, found.converted.values, summary, beside):
        changes["kind"] = "id"
    if changes:
        found.column = replace(column, **changes)


def _are_day_counts(name: str, summary: NumberSummary) -> bool:
    """Whether a column that is named like a date holds spreadsheet day counts, or 20240131.

    A name that only hints at a date, such as "joined", needs days from 1982 to 2036.
    """
    low, high = summary.low, summary.high
    compact = low > 1e7 and high < 3e7
    if summary.outliers or not (compact or (low >= 10_000 and high < 80_000)):
        return False
    words = " ".join(name_words(name))
    recent = (low > 19_820_000 and high < 20_370_000) or (low > 30_000 and high < 50_000)
    if not (_NAMES_A_DATE.fullmatch(words) or (recent and _HINTS_AT_DATE.fullmatch(words))):
        return False
    ends = instants_of_numbers(pl.Series([low, high]))
    return not ends.null_count() and ends[1] < 40_000 * DAY


def _is_row_number(name: str, values: pl.Series, summary: NumberSummary, beside: list[str]) -> bool:
    """``beside`` are the other columns, if this is the first of several."""
    is_named = named_like_id(name)
    if summary.count < 2 or not (is_named or beside):
        return False
    low, high = values.min(), values.max()
    assert isinstance(low, int) and isinstance(high, int)
    counts_up = high - low + 1 == summary.count == summary.rows
    counts_up = counts_up and bool((np.diff(values.to_numpy()) == 1).all())
    if is_named:
        # A price index or a room number may be all distinct by chance, in few rows.
        doubtful = name_words(name)[-1] in ("index", "number", "order", "no")
        if doubtful and summary.count < 50 and not counts_up:
            return False
        return counts_up or values.n_unique() - values.has_nulls() >= 0.95 * summary.count
    # Consecutive numbers may also be years, seconds, or the x of a table of x and y.
    years = 1500 <= low <= 2100 and high <= 2200
    if name == "column_1" and beside[0] != "column_2":
        return not years  # The index of pandas or R, which filtering leaves with gaps.
    if name in ("column_1", "X") and low in (0, 1):
        return counts_up and (name != "X" or not {"Y", "y"} & set(beside))
    if not counts_up or any(map(_MEASURE.fullmatch, name_words(name))):
        return False
    return summary.count >= 20 and (low in (0, 1) or (100 <= low < 1e8 and not years))


def _settle_labels(found: Inferred, given: str | None) -> None:
    values, changes = found.converted.values, found.converted.respelled
    levels = found.cells.distinct
    if changes:
        levels = list({label for cell in levels if (label := changes.get(cell, cell))})
    kind = given or _use_of_labels(found, len(levels))
    listed = kind in ("category", "constant") and len(levels) <= MOST_LEVELS
    levels = sorted(levels) if listed else []
    found.column = replace(found.column, kind=kind, levels=tuple(levels))
    if not given and (merged := respellings(levels, lambda: counts(values))):
        found.merged = merged
        found.read_as(replace(found.column, levels=tuple(sorted({*levels} - {*merged}))))


def _use_of_labels(found: Inferred, levels: int) -> str:
    values = found.converted.values
    count = values.count()
    if levels == 0 or (levels == 1 and count == len(values)):
        return "constant"
    if found.cells.declared_category:
        return "category"
    nearly_unique = levels >= 0.95 * count
    if nearly_unique and levels > 1 and named_like_id(found.column.name):
        return "id"
    if levels <= 10:
        return "category"
    cells = summarise_labels(values)
    if cells.lists >= 0.2 or (cells.words >= 4 and levels > min(100, max(15, 0.2 * count))):
        return "text"
    if levels >= 20 and cells.phrases >= 0.5 and levels >= 0.5 * count:
        return "text"
    return "id" if nearly_unique and levels >= 20 else "category"
