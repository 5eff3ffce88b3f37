"""Convert a column's cells to the values that its ``Column`` describes."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from steepest.tables.schema import DTYPES, Column
from steepest.tables.series import map_values, replace_values
from steepest.tables.strings import LOOSE_BOOLEANS, clean_cell, label_key
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.conventions import UnsettledColumnError, Votes, are_hundredths
from steepest.tables.typing.dates import times_from_numbers


@dataclass(slots=True)
class ConvertedColumn:
    """A column's cells, and what they became."""

    cells: Cells
    column: Column
    votes: Votes
    values: pl.Series  # Missing markers are still in place.
    gaps: Counter[str] = field(default_factory=Counter)  # Words that stand for missing, by rows.
    unreadable: Counter[str] = field(default_factory=Counter)
    respelled: dict[str, str | None] = field(default_factory=dict)  # Cell to its label.
    problem: UnsettledColumnError | None = None  # Why it could only be read as text.


def convert(cells: Cells, column: Column, votes: Votes) -> ConvertedColumn:
    """Whole numbers come back as Int64, unless the column holds floats."""
    raw = cells.raw
    if column.holds == "label":
        respelled = {
            cell: label for cell in cells.distinct if (label := column.label(cell)) != cell
        }
        values = replace_values(cells.text, respelled)
        if column.gap_level and values.null_count():
            labels = {cell: respelled.get(cell, cell) for cell in cells.distinct}
            values = map_values(cells.text, labels, pl.String, default=column.gap_level)
        return ConvertedColumn(cells, column, votes, values, respelled=respelled)
    if raw.null_count() == len(raw):
        values = pl.Series(raw.name, [None] * len(raw), DTYPES[column.holds])
    elif column.holds_numbers:
        values = _to_numbers(cells, column, votes)
    elif column.holds == "boolean":
        values = raw if cells.native_kind == "boolean" else to_booleans(cells, LOOSE_BOOLEANS)
    elif column.holds == "time":
        values = raw.cast(pl.Time) if raw.dtype in (pl.Time, pl.Datetime) else cells.times
    else:
        values = to_dates(cells, column)
    if values.null_count() == raw.null_count():
        return ConvertedColumn(cells, column, votes, values)
    return ConvertedColumn(cells, column, votes, values, *cells.left_out(values))


def _to_numbers(cells: Cells, column: Column, votes: Votes) -> pl.Series:
    if cells.native_kind == "boolean":
        values = cells.raw.cast(pl.Int64)
    elif cells.native_kind == "number" and column.unit != "%":
        values = cells.raw
    else:
        values = cells.numbers.resolve(column)
        if column.unit == "%" or (not column.unit and cells.numbers.formatted):
            values = _scale_percentages(values, cells.numbers.is_percent(), column, votes)
    if type(values.dtype) is pl.Int64:
        return values if column.holds == "integer" else values.cast(pl.Float64)
    if not math.isfinite(values.sum()):  # One pass finds NaN and infinities.
        array = values.to_numpy()
        infinite = np.isinf(array)
        if infinite.any() and "inf" not in column.missing_words:
            raise infinity_error(column.name, infinite)
        values = pl.Series(values.name, np.where(infinite, np.nan, array), nan_to_null=True)
    return values.cast(pl.Int64) if column.holds == "integer" and _all_integers(values) else values


def _scale_percentages(
    values: pl.Series, has_sign: np.ndarray, column: Column, votes: Votes
) -> pl.Series:
    """12% is 0.12, as a spreadsheet stores it."""
    array = values.cast(pl.Float64).to_numpy()
    is_usual = has_sign == bool(column.unit)
    is_scaled = np.where(is_usual, has_sign, are_hundredths(column, votes))
    is_scaled &= ~np.isin(array, column.markers)
    return pl.Series(values.name, np.where(is_scaled, array / 100, array), nan_to_null=True)


def infinity_error(name: str, infinite: np.ndarray) -> UnsettledColumnError:
    argument = '`missing=["inf"]`'
    return UnsettledColumnError(
        f"Column {name!r} is infinite in {infinite.sum():,} of its rows, first in row "
        f"{infinite.argmax() + 1:,}. Correct those cells, or give {argument} to read them "
        "as missing.",
        argument,
        "--missing inf",
    )


def _all_integers(values: pl.Series) -> bool:
    if (values[0] or 0) % 1:  # The first cell shows most floats, which speeds up wide tables.
        return False
    array = values.to_numpy()
    return not ((array > np.floor(array)) | (np.abs(array) > 2**53)).any()


def to_booleans(cells: Cells, words: dict[str, bool]) -> pl.Series:
    truth = {
        cell: words.get(label_key(clean_cell(cell), True).casefold()) for cell in cells.distinct
    }
    return map_values(cells.text, truth, pl.Boolean)


def to_dates(cells: Cells, column: Column) -> pl.Series:
    """In a column of local times an offset is ignored, since 15:00 is then what the clock said."""
    raw, dtype = cells.raw, DTYPES[column.holds]
    if raw.dtype == dtype:
        return raw
    if cells.native_kind == "number":
        times = times_from_numbers(raw)
    else:
        dates = cells.dates
        times = dates.local_times(column.date_order, column.first_year)
        if column.holds == "utc" and dates.offsets is not None:
            times = np.where(np.isnat(dates.offsets), times, times - dates.offsets)
            times = np.minimum(times, np.datetime64("9999-12-31T23:59:59"))  # Python's last.
        if not cells.native_kind and (is_absent := np.isnat(times)).sum() > raw.null_count():
            times = np.where(is_absent, times_from_numbers(cells.numbers.values), times)
    return pl.Series(raw.name, times).cast(dtype)


def markers_to_null(values: pl.Series, column: Column) -> tuple[pl.Series, int]:
    """The values with null in place of the column's markers, and the number of these."""
    if not column.markers:
        return values, 0
    rows = np.flatnonzero(np.isin(values.to_numpy(), column.markers))
    return (values.clone().scatter(rows, None) if len(rows) else values), len(rows)
