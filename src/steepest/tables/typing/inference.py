"""Infer each ``Column`` from its cells. The target is treated like any other column."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from steepest.tables.options import ReadOptions
from steepest.tables.schema import Column
from steepest.tables.series import map_columns, strided_sample, value_counts
from steepest.tables.strings import CJK, name_words
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.conventions import (
    FormatConventions,
    infer_unit,
    named_like_id,
    value_kind,
)
from steepest.tables.typing.conversion import ConvertedColumn, UnsettledColumnError, convert
from steepest.tables.typing.dates import MICROSECONDS_PER_DAY, timestamps_from_numbers
from steepest.tables.typing.levels import spelling_variants
from steepest.tables.typing.markers import NumberSummary, find_markers, summarise_numbers
from steepest.tables.typing.numbers import parse_number
from steepest.tables.typing.statistics import ParseStats, collect_stats

_MAX_STORED_LEVELS = 20_000
_MEASUREMENT_NAME = re.compile(
    r"[tx]|time(stamp)?|(step|period|year|yr|month|week|day|hour|minute|second|epoch|trial)s?"
    r"|sec|age|rank|size|depth|length|年份?|月份?|年龄|天数?"
)
# These match the words of a name, joined by spaces.
_DATE_NAME = re.compile(
    r"date .*|(.* )?((birth|start|end|order|due|ship)?date|dob|birthday|datetime)|day|datum|fecha"
    r"|.*日期"
)
_WEAK_DATE_NAME = re.compile(
    r"(.* )?(at|on|dt|since|until|when|timestamp|week|month|period|start|end|due|expiry|deadline"
    r"|born|seen|sent|joined|created|updated|modified|opened|closed|started|ended|hired|signup"
    r"|registered|ordered|shipped|delivered|admitted|discharged|login|visit)|.*时间"
)
_WORD = re.compile(f"[{CJK}]{{1,2}}|[^\\s|{CJK}]+")
_VALUE_KINDS = {"category": "label", "text": "label"}


@dataclass(slots=True)
class InferredColumn:
    """One column on its way from cells to a ``Column``."""

    cells: Cells
    stats: ParseStats
    column: Column
    converted: ConvertedColumn
    summary: NumberSummary | None = None
    merged: Sequence[str] = ()  # Spelling variants that were merged into its levels.
    problem: UnsettledColumnError | None = None  # Why it could only be read as text.

    def reconvert(self, column: Column) -> None:
        self.column, self.converted = column, convert(self.cells, column)


def infer_columns(
    table: Mapping[str, Cells], options: ReadOptions, delimiter: str | None = None
) -> list[InferredColumn]:
    """Two passes: the first decides how each column is parsed, and the second how it is used."""
    names = list(table)
    n_rows = len(table[names[0]].raw)
    given_kinds = {
        name: _VALUE_KINDS.get(kind, kind) for name, kind in options.types.items() if kind != "id"
    }
    stats_in_order = map_columns(
        lambda name: collect_stats(table[name], given_kinds.get(name)), names, n_rows
    )
    column_stats = dict(zip(names, stats_in_order, strict=True))
    kinds = {name: given_kinds.get(name) or value_kind(name, column_stats[name]) for name in names}
    conventions = FormatConventions.of(column_stats, kinds, options, delimiter)

    def infer(name: str) -> InferredColumn:
        cells, stats, problem = table[name], column_stats[name], None
        try:
            column = _initial_column(name, kinds[name], cells, stats, conventions)
            converted = convert(cells, column)
        except UnsettledColumnError as error:
            column, problem = Column(name, "text", "label"), error
            converted = convert(cells, column)
        inferred = InferredColumn(
            cells=cells, stats=stats, column=column, converted=converted, problem=problem
        )
        if column.kind == "number":
            inferred.summary = summarise_numbers(converted.values, given_markers(cells.missing))
        elif column.holds == "label":
            _finish_label_column(inferred, options.types.get(name))
        elif _is_constant(converted.values):
            inferred.column = replace(column, kind="constant")
        return inferred

    results = map_columns(infer, names, n_rows)
    summaries = [inferred.summary for inferred in results if inferred.summary]
    markers = {marker for summary in summaries for marker in find_markers(summary)}
    # Only the first column can be a row number without having an id-like name.
    other_names = names[1:] if len(names) > 2 else []
    for name, inferred in zip(names, results, strict=True):
        if inferred.summary:
            _finish_number_column(inferred, inferred.summary, options, markers, other_names)
        if name in options.types and not inferred.problem:
            inferred.column = replace(inferred.column, kind=options.types[name])
        other_names = []
    return results


def given_markers(values: Iterable[str]) -> tuple[float, ...]:
    """The finite numbers among the user's missing or kept values."""
    numbers = [parsed[0] for value in values if (parsed := parse_number(value))]
    return tuple(dict.fromkeys(filter(math.isfinite, numbers)))


def _initial_column(
    name: str, kind: str, cells: Cells, stats: ParseStats, conventions: FormatConventions
) -> Column:
    """The column with its parsing settled, and a provisional kind."""
    missing = cells.missing
    if kind == "label":
        words = conventions.missing_labels(name, stats)
        return Column(name, "category", "label", missing_words=words)
    if kind == "number":
        decimal = conventions.resolve_decimal(name, stats)
        unit = infer_unit(stats, cells) if stats.units else ""
        unparsed = tuple(sorted(stats.unparsed)) if 0 < len(stats.unparsed) <= 5 else ()
        # "integer" is provisional. The first cell shows most floats, which speeds up wide tables.
        is_float = type(cells.dtype) is pl.Float64 and (cells.raw[0] or 0) % 1 > 0
        return Column(
            name,
            kind,
            "float" if is_float else "integer",
            decimal=decimal,
            unit=unit,
            missing_words=missing,
            strays=unparsed,
        )
    if kind == "date":
        has_time = stats.has_time or not (stats.n_dates or stats.native_kind == "date")
        has_time = has_time or bool(stats.n_dates and stats.decimal_marks)  # In serial dates.
        holds = "utc" if stats.has_zone else "datetime" if has_time else "date"
        order = conventions.resolve_date_order(name, stats) if stats.n_dates else None
        return Column(name, kind, holds, date_order=order, missing_words=missing)
    return Column(name, kind, kind, missing_words=missing)


def _is_constant(values: pl.Series) -> bool:
    return not values.count() or (values.min() == values.max() and not values.null_count())


def _finish_number_column(
    inferred: InferredColumn,
    summary: NumberSummary,
    options: ReadOptions,
    table_markers: set[float],
    other_names: list[str],
) -> None:
    column, name = inferred.column, inferred.column.name
    changes: dict[str, Any] = {}
    if summary.has_fractions and column.holds != "float":
        changes["holds"] = "float"
    if summary.outliers:
        detected = () if named_like_id(name) else find_markers(summary, table_markers)
        markers = {*detected, *given_markers(column.missing_words)}
        markers -= set(given_markers(options.kept_in(name)))
        has_blanks = summary.n_values < summary.n_rows
        n_missing_kinds = has_blanks + sum(summary.outliers[marker] > 0 for marker in markers)
        changes |= {"markers": tuple(sorted(markers)), "marker_indicators": n_missing_kinds > 1}
    if summary.is_constant:
        changes["kind"] = "constant"
    elif name not in options.types and not column.unit and _are_serial_dates(name, summary):
        inferred.reconvert(Column(name, "date", "datetime" if summary.has_fractions else "date"))
        return
    elif not summary.has_fractions and _is_row_number(
        name, inferred.converted.values, summary, other_names
    ):
        changes["kind"] = "id"
    if changes:
        inferred.column = replace(column, **changes)


def _are_serial_dates(name: str, summary: NumberSummary) -> bool:
    """Whether a column that is named like a date holds Excel serial dates, or 20240131.

    A name that only hints at a date, such as "joined", needs days from 1982 to 2036.
    """
    low, high = summary.low, summary.high
    is_yyyymmdd = low > 1e7 and high < 3e7
    if summary.outliers or not (is_yyyymmdd or (low >= 10_000 and high < 80_000)):
        return False
    words = " ".join(name_words(name))
    is_recent = (low > 19_820_000 and high < 20_370_000) or (low > 30_000 and high < 50_000)
    if not (_DATE_NAME.fullmatch(words) or (is_recent and _WEAK_DATE_NAME.fullmatch(words))):
        return False
    ends = timestamps_from_numbers(pl.Series([low, high]))
    return not ends.null_count() and ends[1] < 40_000 * MICROSECONDS_PER_DAY


def _is_row_number(
    name: str, values: pl.Series, summary: NumberSummary, other_names: list[str]
) -> bool:
    """``other_names`` are the other columns, if this is the first of several."""
    is_named = named_like_id(name)
    if summary.n_values < 2 or not (is_named or other_names):
        return False
    low, high = values.min(), values.max()
    assert isinstance(low, int) and isinstance(high, int)
    counts_up = high - low + 1 == summary.n_values == summary.n_rows
    counts_up = counts_up and bool((np.diff(values.to_numpy()) == 1).all())
    if is_named:
        # A price index or a room number may be all distinct by chance, in few rows.
        is_weak_name = name_words(name)[-1] in ("index", "number", "order", "no")
        if is_weak_name and summary.n_values < 50 and not counts_up:
            return False
        return counts_up or values.n_unique() - values.has_nulls() >= 0.95 * summary.n_values
    # Consecutive numbers may also be years, seconds, or the x of a table of x and y.
    are_years = 1500 <= low <= 2100 and high <= 2200
    if name == "column_1" and other_names[0] != "column_2":
        return not are_years  # A pandas or R index, which skips numbers after filtering.
    if name in ("column_1", "X") and low in (0, 1):
        return counts_up and (name != "X" or not {"Y", "y"} & set(other_names))
    if not counts_up or any(map(_MEASUREMENT_NAME.fullmatch, name_words(name))):
        return False
    return summary.n_values >= 20 and (low in (0, 1) or (100 <= low < 1e8 and not are_years))


def _finish_label_column(inferred: InferredColumn, given_kind: str | None) -> None:
    values, respelled = inferred.converted.values, inferred.converted.respelled
    levels = inferred.cells.distinct
    if respelled:
        levels = list({label for cell in levels if (label := respelled.get(cell, cell))})
    kind = given_kind or _label_kind(inferred, len(levels))
    stores_levels = kind in ("category", "constant") and len(levels) <= _MAX_STORED_LEVELS
    levels = sorted(levels) if stores_levels else []
    inferred.column = replace(inferred.column, kind=kind, levels=tuple(levels))
    if not given_kind and (merged := spelling_variants(levels, lambda: value_counts(values))):
        inferred.merged = merged
        inferred.reconvert(replace(inferred.column, levels=tuple(sorted({*levels} - {*merged}))))


def _label_kind(inferred: InferredColumn, n_levels: int) -> str:
    values = inferred.converted.values
    count = values.count()
    if n_levels == 0 or (n_levels == 1 and count == len(values)):
        return "constant"
    if inferred.cells.is_categorical:
        return "category"
    nearly_unique = n_levels >= 0.95 * count
    if nearly_unique and n_levels > 1 and named_like_id(inferred.column.name):
        return "id"
    if n_levels <= 10:
        return "category"
    if _is_free_text(values, n_levels):
        return "text"
    return "id" if nearly_unique and n_levels >= 20 else "category"


def _is_free_text(labels: pl.Series, n_levels: int) -> bool:
    """Whether a sample of the labels are lists such as Comedy|Drama, sentences, or many phrases."""
    sample, count = strided_sample(labels, 100 if len(labels) > 1000 else 30), labels.count()
    n_words = np.array([len(_WORD.findall(cell, 0, 500)) for cell in sample])
    are_lists = np.mean(["|" in cell for cell in sample]) >= 0.2
    are_sentences = n_words.mean() >= 4 and n_levels > min(100, max(15, 0.2 * count))
    are_phrases = np.mean(n_words > 1) >= 0.5 and n_levels >= max(20, 0.5 * count)
    return bool(are_lists or are_sentences or are_phrases)
