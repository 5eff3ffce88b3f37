"""Build a ``Schema`` from blocks of cells. No step asks which column is the target."""

import functools
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.threads import map_threads
from steepest.tables.cells import Cells
from steepest.tables.conversion import Converted, convert
from steepest.tables.dates import DAY, instants_of_numbers
from steepest.tables.markers import find_markers
from steepest.tables.numbers import parse_number
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Column, Schema
from steepest.tables.series import counts
from steepest.tables.spelling import Conventions, named_like_id, value_kind
from steepest.tables.statistics import (
    LabelSummary,
    NumberSummary,
    Survey,
    summarise_labels,
    summarise_numbers,
    survey,
)
from steepest.tables.words import fold, name_words

Result = TypeVar("Result")
_MEASURE = re.compile(
    r"[tx]|time(stamp)?|(step|period|year|yr|month|week|day|hour|minute|second|epoch|trial)s?"
    r"|sec|age|rank|size|depth|length|年份?|月份?|年龄|天数?"
)
_VALUE_KINDS = {"category": "label", "text": "label"}


@dataclass
class Inferred:
    """One column on its way from cells to a ``Column``."""

    name: str
    blocks: list[Cells]
    survey: Survey
    column: Column
    converted: list[Converted] = field(default_factory=list)
    summary: NumberSummary | LabelSummary | None = None
    merged: list[str] = field(default_factory=list)  # Rarer spellings of its levels.
    problem: SteepestError | None = None  # Why it could only be read as text.


def for_columns(work: Callable[[Any], Result], columns: Iterable[Any], rows: int) -> list[Result]:
    """Long columns are shared among threads; short ones would only contend for the interpreter."""
    return map_threads(work, columns, None if rows > 50_000 else 1)


def infer_columns(
    blocks: Sequence[Mapping[str, Cells]], options: ReadOptions, delimiter: str | None = None
) -> list[Inferred]:
    """Two passes over the blocks: one settles the spelling, and one the use of each column."""
    names = list(blocks[0])
    rows = len(blocks[0][names[0]].raw)
    given = {
        name: _VALUE_KINDS.get(kind, kind) for name, kind in options.types.items() if kind != "id"
    }

    def surveyed(name: str) -> Survey:
        return _total(survey(block[name], given.get(name)) for block in blocks)

    surveys = dict(zip(names, for_columns(surveyed, names, rows), strict=True))
    kinds = {name: given.get(name) or value_kind(name, surveys[name]) for name in names}
    conventions = Conventions.of(surveys, kinds, options, delimiter)

    def summarised(name: str) -> Inferred:
        found = Inferred(
            name, [block[name] for block in blocks], surveys[name], Column(name, "text", "label")
        )
        try:
            _read(found, _spelled(name, kinds[name], surveys[name], conventions), options)
        except SteepestError as problem:
            found.problem = problem
            _read(found, Column(name, "text", "label"), options)
        return found

    columns = for_columns(summarised, names, rows)
    numeric = [found.summary for found in columns if isinstance(found.summary, NumberSummary)]
    markers = {marker for summary in numeric for marker in find_markers(summary)}
    for position, found in enumerate(columns):
        if isinstance(found.summary, NumberSummary):
            _settle_numbers(found, found.summary, options, markers, position, len(columns))
        elif isinstance(found.summary, LabelSummary):
            _settle_labels(found, found.summary, options)
        elif found.name not in options.types and _is_constant(found.converted):
            found.column = replace(found.column, kind="constant")
        if found.name in options.types and not found.problem:
            found.column = replace(found.column, kind=options.types[found.name])
    return columns


def infer_schema(blocks: Sequence[pl.DataFrame], options: ReadOptions | None = None) -> Schema:
    """The schema of a table that comes in blocks of rows."""
    options = options or ReadOptions()
    cells = [
        {raw.name: Cells(raw, options.missing_in(raw.name)) for raw in block} for block in blocks
    ]
    columns = infer_columns(cells, options)
    for found in columns:
        if found.problem:
            raise found.problem
    return Schema(tuple(found.column for found in columns), tuple(blocks[0].columns))


def _total(parts: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, parts)


def given_markers(values: Iterable[str]) -> tuple[float, ...]:
    numbers = [parse_number(value) for value in values]
    return tuple(dict.fromkeys(read[0] for read in numbers if read and abs(read[0]) < float("inf")))


def _spelled(name: str, kind: str, found: Survey, conventions: Conventions) -> Column:
    missing = conventions.options.missing_in(name)
    if kind == "label":
        return Column(
            name, "category", "label", missing_words=conventions.missing_labels(name, found)
        )
    if kind == "number":
        unit = max(found.units, key=found.units.__getitem__, default="")
        decimal = conventions.decimal_mark(name, found)
        strays = tuple(sorted(found.strays)) if len(found.strays) <= 5 else ()
        return Column(
            name, kind, "integer", decimal, unit=unit, missing_words=missing, strays=strays
        )
    if kind == "date":
        clocks = found.clocks or not (found.any_dates or found.native == "date")
        holds = "utc" if found.zoned else "datetime" if clocks else "date"
        order = conventions.order_of_dates(name, found) if found.any_dates else None
        return Column(name, kind, holds, date_order=order, missing_words=missing)
    return Column(name, kind, kind, missing_words=missing)


def _read(found: Inferred, column: Column, options: ReadOptions) -> None:
    found.column, found.converted = column, [convert(cells, column) for cells in found.blocks]
    values = [block.values for block in found.converted]
    if column.holds == "integer":
        markers = given_markers(options.missing_in(found.name))
        named = named_like_id(found.name)
        found.summary = _total(summarise_numbers(block, named, markers) for block in values)
    elif column.holds == "label":
        found.summary = _total(map(_summarised_labels, found.blocks, found.converted))


def _summarised_labels(cells: Cells, read: Converted) -> LabelSummary:
    levels = cells.distinct
    if read.respelled:
        levels = list({read.respelled.get(cell, cell) for cell in levels} - {None})  # type: ignore[arg-type]
    return summarise_labels(read.values, levels)


def _is_constant(blocks: list[Converted]) -> bool:
    ends = {end for block in blocks for end in (block.values.min(), block.values.max())} - {None}
    return not ends or (len(ends) == 1 and not any(block.values.null_count() for block in blocks))


def _settle_numbers(
    found: Inferred,
    summary: NumberSummary,
    options: ReadOptions,
    elsewhere: set[float],
    position: int,
    width: int,
) -> None:
    name = found.name
    kept, given = given_markers(options.kept_in(name)), given_markers(options.missing_in(name))
    detected = () if named_like_id(name) else find_markers(summary, elsewhere)
    markers = tuple(sorted({*detected, *given} - set(kept)))
    ways_missing = sum(summary.outliers[marker] > 0 for marker in markers) + (
        summary.count < summary.rows
    )
    levels = None if summary.few is None else len(summary.few)
    kind = "number"
    if levels == 0 or (levels == 1 and summary.count == summary.rows):
        kind = "constant"
    elif name not in options.types and not markers and _named_dates(name, summary):
        return _read(
            found, Column(name, "date", "datetime" if summary.fractions else "date"), options
        )
    elif _is_row_number(name, summary, position, width):
        kind = "id"
    holds = "float" if summary.fractions else "integer"
    found.column = replace(
        found.column, kind=kind, holds=holds, markers=markers, marker_indicators=ways_missing > 1
    )
    return None


def _named_dates(name: str, summary: NumberSummary) -> bool:
    """Whether a column that is called a date holds spreadsheet day counts, or 20240131."""
    if not re.search(r"(?i:date)|日期|^(?i:day|datum|fecha)$", name) or summary.outliers:
        return False
    words = name_words(name)
    if not (
        "date" in (words[0], words[-1])
        or name.endswith("日期")
        or words in (["day"], ["datum"], ["fecha"])
    ):
        return False
    ends = instants_of_numbers(pl.Series([summary.low, summary.high]))
    one_form = summary.high < 80_000 or (summary.low > 1e7 and summary.high < 3e7)
    return one_form and not ends.null_count() and ends[1] < 40_000 * DAY


def _is_row_number(name: str, summary: NumberSummary, position: int, width: int) -> bool:
    if summary.fractions or summary.count < 2:
        return False
    low = min([summary.low, *summary.outliers])
    if named_like_id(name):
        # A price index or a room number may be all distinct by chance, in few rows.
        doubtful = name_words(name)[-1] in ("index", "number", "order", "no")
        if doubtful and summary.count < 50 and not summary.counts_up():
            return False
        return summary.distinct.count >= 0.95 * summary.count
    # Consecutive numbers may also be years, seconds, or the x of a table of x and y.
    if not summary.counts_up() or any(map(_MEASURE.fullmatch, name_words(name))):
        return False
    if name == "column_1" and width > 2 and low in (0, 1):
        return True
    years = 1500 <= low <= 2100 and summary.high <= 2200
    starts_like_id = low in (0, 1) or (100 <= low < 1e8 and not years)
    return position == 0 and width > 2 and summary.count >= 20 and starts_like_id


def _settle_labels(found: Inferred, summary: LabelSummary, options: ReadOptions) -> None:
    kind = options.types.get(found.name) or _use_of_labels(found, summary)
    levels = sorted(summary.levels or ()) if kind in ("category", "constant") else []
    found.column = replace(found.column, kind=kind, levels=tuple(levels))
    if found.name not in options.types and (variants := _retyped_words(levels)):
        rows = _total(counts(block.values) for block in found.converted)
        for spellings in variants:
            found.merged += sorted(spellings, key=rows.__getitem__)[:-1]
        _read(
            found, replace(found.column, levels=tuple(sorted({*levels} - {*found.merged}))), options
        )


def _retyped_words(levels: list[str]) -> list[list[str]]:
    """Groups of levels that are one word as different people type it: Male, male and MALE.

    Case has a meaning in codes (Aa, mW, x1B), so these stay apart.
    """
    groups = defaultdict(list)
    for level in levels if len(levels) <= 1000 else ():
        groups[fold(level)].append(level)
    return [
        spellings
        for key, spellings in groups.items()
        if len(spellings) > 1
        and re.fullmatch(r"no|[^\W\d]{3,}\D*", key)
        and not any(re.search("[a-z][A-Z]", spelling) for spelling in spellings)
    ]


def _use_of_labels(found: Inferred, summary: LabelSummary) -> str:
    levels = summary.distinct.count
    if levels == 0 or (levels == 1 and summary.count == summary.rows):
        return "constant"
    if found.blocks[0].declared_category:
        return "category"
    nearly_unique = levels >= 0.95 * summary.count
    if nearly_unique and levels > 1 and named_like_id(found.name):
        return "id"
    if summary.lists >= 0.2 * summary.sampled and levels > 10:
        return "text"
    if summary.words >= 4 * summary.sampled and levels > min(100, max(15, 0.2 * summary.count)):
        return "text"
    if levels >= 20 and summary.phrases >= 0.5 * summary.sampled and levels >= 0.5 * summary.count:
        return "text"
    return "id" if nearly_unique and levels >= 20 else "category"
