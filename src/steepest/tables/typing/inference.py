"""Infer each ``Column`` from its cells. The target is treated like any other column."""

import datetime
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from steepest.tables.options import ReadOptions
from steepest.tables.schema import Column
from steepest.tables.series import map_columns, value_counts
from steepest.tables.strings import ALWAYS_MISSING
from steepest.tables.typing import names
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.conventions import (
    TableConventions,
    UnsettledColumnError,
    Votes,
    are_hundredths,
    are_strays,
    count_votes,
)
from steepest.tables.typing.conversion import ConvertedColumn, convert
from steepest.tables.typing.dates import (
    EXCEL_EPOCH,
    MICROSECONDS_PER_DAY,
    first_year,
    times_from_numbers,
    years_of,
)
from steepest.tables.typing.levels import are_words, is_free_text, usual_spellings
from steepest.tables.typing.markers import (
    Extremes,
    find_extremes,
    given_markers,
    settle_shared_markers,
)
from steepest.tables.typing.parsers import column_unit, value_kind
from steepest.tables.typing.units import PER_CENT

_MAX_STORED_LEVELS = 20_000
_HOLDS = {"number": "integer", "date": "datetime", "category": "label", "text": "label"}


def infer_columns(
    table: Mapping[str, Cells], options: ReadOptions, delimiter: str | None = None
) -> list[ConvertedColumn]:
    """Choose each column's parser, settle its convention, convert it, and find what it is for."""
    table_names = list(table)
    n_rows = len(table[table_names[0]].raw)

    def choose_parser(name: str) -> tuple[Column, Votes]:
        cells, kind = table[name], options.types.get(name, "id")
        kind = value_kind(cells).replace("label", "category") if kind == "id" else kind
        missing = cells.missing
        if kind in ("category", "text"):  # NA and None may be levels.
            missing = tuple(sorted({*ALWAYS_MISSING, *missing} - {*options.kept_in(name)}))
        column = Column(name, kind, _HOLDS.get(kind, kind), missing_words=missing)
        return column, count_votes(cells, column)

    parsed = map_columns(choose_parser, table, n_rows)
    conventions = TableConventions(parsed, options, delimiter)

    def read(pair: tuple[Column, Votes]) -> tuple[ConvertedColumn, Extremes | None]:
        column, votes = pair
        cells, given_kind = table[column.name], options.types.get(column.name)
        try:
            column = column if cells.native_kind else conventions.settle(column, votes)
            if column.kind == "number":
                return _read_numbers(cells, column, votes, given_kind)
            if column.kind == "date":
                return _read_dates(cells, column, votes), None
        except UnsettledColumnError as error:
            text = convert(cells, Column(column.name, "text", "label"), Votes())
            return replace(text, problem=error), None
        converted = convert(cells, column, votes)
        return _find_levels(converted, given_kind) if column.holds == "label" else converted, None

    results = map_columns(read, parsed, n_rows)
    settle_shared_markers([(one.values, extremes) for one, extremes in results if extremes])
    for position, (converted, extremes) in enumerate(results):
        column = _with_extremes(converted, extremes, options) if extremes else converted.column
        if column.name in options.types and not converted.problem:
            column = replace(column, kind=options.types[column.name])
        elif column.holds != "label" and _is_constant(converted.values):
            column = replace(column, kind="constant")
        elif column.holds == "integer" and not column.unit:
            is_id = _is_id(converted.values, position, table_names)
            column = replace(column, kind="id") if is_id else column
        converted.column = column
    return [converted for converted, _ in results]


def _read_numbers(
    cells: Cells, column: Column, votes: Votes, given_kind: str | None
) -> tuple[ConvertedColumn, Extremes | None]:
    if unit := column_unit(column.name, cells):
        column = replace(column, unit=unit)
    if not cells.native_kind and unit in ("", "%"):
        n_signs = cells.numbers.rows_with("unit")["%"]
        if 0 < n_signs < cells.numbers.values.count():
            column, votes = _settle_percentages(cells, column)
    converted = convert(cells, column, votes)
    values = converted.values
    low, high = values.min(), values.max()
    if not isinstance(low, int | float) or not isinstance(high, int | float):
        return converted, None
    is_bare = not unit or (not cells.native_kind and len(cells.numbers.formatted) == 1)
    if is_bare and not given_kind and _are_dates(values, high):
        return _read_dates(cells, Column(column.name, "date", "datetime"), Votes()), None
    converted.column = replace(
        column,
        holds="float" if type(low) is float else "integer",
        decimal="." if cells.has_decimal_point else column.decimal,
        bounds=(float(low), float(high)),
        strays=tuple(sorted(converted.unreadable)) if len(converted.unreadable) <= 5 else (),
    )
    return converted, find_extremes(values, low, high, given_markers(cells.missing))


def _settle_percentages(cells: Cells, column: Column) -> tuple[Column, Votes]:
    """Where only some cells have a % sign, the more numerous give the range for the others."""
    values = cells.numbers.resolve(column).to_numpy()
    usual = values[cells.numbers.is_percent() == bool(column.unit)] / (100 if column.unit else 1)
    ends = np.outer([np.nanmin(usual), np.nanmax(usual)], [1 / 3, 3])
    column = replace(column, bounds=(ends.min(), ends.max()))
    votes = count_votes(cells, column)
    is_per_cent = not (column.unit or are_hundredths(column, votes))
    return replace(column, unit=PER_CENT) if is_per_cent else column, votes


def _are_dates(values: pl.Series, high: float) -> bool:
    """Whether numbers, but for strays, are days such as 20240131, or a spreadsheet's day counts."""
    if high < 10_000:
        return False
    typical, has_name = values.head(99).median() or high, names.named_like_date(values.name)
    if 19e6 < typical < 21e6:  # type: ignore[operator]
        # Hardly any other numbers all have a month and a day in their last digits.
        are_days = values.is_between(19e6, 21e6) & pl.Series(~np.isnat(times_from_numbers(values)))
        is_likely = has_name or values.n_unique() > 3
    elif is_likely := has_name:
        # Day counts look like any amounts, so the name decides, unless they lie far ahead.
        latest = EXCEL_EPOCH + (datetime.date.today().year + 20 - 1970) * 365
        are_days = values.is_between(10_000, latest)
    if not is_likely:
        return False
    n_odd = values.count() - int(are_days.sum())
    return not n_odd or are_strays(n_odd, values.count())


def _read_dates(cells: Cells, column: Column, votes: Votes) -> ConvertedColumn:
    if cells.raw.dtype == pl.Date:
        column = replace(column, holds="date")
    elif cells.native_kind != "number":
        offsets, days = cells.dates.offsets, cells.dates.days_in(column.date_order)
        if offsets is not None and 2 * (~np.isnat(offsets)).sum() >= votes.n_values:
            column = replace(column, holds="utc")
        if (years_of(days) < 100).any():
            column = replace(column, first_year=first_year(years_of(days[~np.isnat(days)])))
    converted = convert(cells, column, votes)
    values = converted.values
    if values.count() and column.first_year == Column.first_year:
        years = np.array([values.min().year, values.max().year])  # type: ignore[union-attr]
        column = replace(column, first_year=first_year(years))
    if column.holds == "datetime" and not (values.to_physical() % MICROSECONDS_PER_DAY).sum():
        column, values = replace(column, holds="date"), values.cast(pl.Date)
    return replace(converted, column=column, values=values)


def _with_extremes(converted: ConvertedColumn, extremes: Extremes, options: ReadOptions) -> Column:
    column, values = converted.column, converted.values
    if not (extremes.markers or extremes.pile_ups):
        return column
    kept = given_markers(options.kept_in(column.name))
    markers, array = sorted(map(float, extremes.markers - kept)), values.to_numpy()
    pile_ups = sorted(map(float, extremes.pile_ups - extremes.markers - kept))
    real = array[(array == array) & ~np.isin(array, markers)]
    return replace(
        column,
        markers=tuple(markers),
        marker_indicators=bool(values.has_nulls() + np.isin(markers, array).sum() > 1),
        pile_ups=tuple(pile_ups),
        bounds=(float(real.min()), float(real.max())) if len(real) else (),
    )


def _is_constant(values: pl.Series) -> bool:
    if values.has_nulls():
        return not values.count()
    return not len(values) or (values[0] == values[-1] and values.min() == values.max())


def _is_id(values: pl.Series, position: int, table_names: list[str]) -> bool:
    """Whether whole numbers only tell the rows apart. If any repeat, they are a feature."""
    name, count = values.name, values.count()
    is_first = position == 0 and len(table_names) > 2
    has_id_name, has_serial_name = names.named_like_id(name), names.named_like_serial(name)
    if count < 2 or not (is_first or has_id_name or has_serial_name):
        return False
    low, high = int(values.min()), int(values.max())  # type: ignore[arg-type]
    counts_up = high - low + 1 == count == len(values) and (np.diff(values.to_numpy()) == 1).all()
    if not (counts_up or values.n_unique() - values.has_nulls() >= 0.95 * count):
        return False
    if has_id_name or (1500 <= low <= 2100 and high <= 2200):  # Those are years.
        return has_id_name
    if is_first and names.starts_with_index(table_names):
        return name != "X" or bool(counts_up)  # An index skips numbers after filtering.
    # So many values in so short a range would repeat if they were measured.
    if has_serial_name:
        return bool(counts_up) or (count >= 50 and high - low < 3 * count)
    is_counter = counts_up and count >= 20 and (low in (0, 1) or 100 <= low < 1e8)
    return bool(is_counter) and not names.named_like_step(name)


def _find_levels(converted: ConvertedColumn, given_kind: str | None) -> ConvertedColumn:
    cells, column, values = converted.cells, converted.column, converted.values
    levels = cells.distinct
    if respelled := converted.respelled:
        levels = list({label for cell in levels if (label := respelled.get(cell, cell))})
    kind = given_kind or _label_kind(converted, len(levels))
    if kind not in ("category", "constant") or len(levels) > _MAX_STORED_LEVELS:
        return replace(converted, column=replace(column, kind=kind))
    usual = levels = sorted(levels)
    exact_case = not are_words(levels)
    if not (given_kind or exact_case):
        usual = usual_spellings(levels, lambda: value_counts(values))
    column = replace(column, kind=kind, levels=tuple(usual), exact_case=exact_case)
    if len(usual) < len(levels):
        converted = convert(cells, column, converted.votes)
    if len(column.null_levels) == 1 and not values.has_nulls():
        column = replace(column, gap_level=column.null_levels[0])
    return replace(converted, column=column)


def _label_kind(converted: ConvertedColumn, n_levels: int) -> str:
    values = converted.values
    count = values.count()
    if n_levels == 0 or (n_levels == 1 and count == len(values)):
        return "constant"
    if converted.cells.source_type in (pl.Categorical, pl.Enum):
        return "category"
    if n_levels > 10 and is_free_text(values, n_levels):
        return "text"
    # A few distinct labels may be ids or a small sample of categories.
    is_id = n_levels >= 20 or (n_levels > 1 and names.named_like_id(values.name))
    return "id" if is_id and n_levels >= 0.95 * count else "category"
