"""Convert a column's cells to the values that its ``Column`` describes."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.schema import DTYPES, Column
from steepest.tables.series import map_values, null_mask, replace_values, value_counts
from steepest.tables.strings import LOOSE_BOOLEANS, clean_cell, label_key, looks_missing
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.dates import timestamps_from_dates, timestamps_from_numbers


class UnsettledColumnError(SteepestError):
    """A column cannot be typed without the ``argument`` that the message names.

    If the column is not needed, it stays text and gets a ``note``: the same message, but with the
    command's ``option``, as in all notes.
    """

    def __init__(self, message: str, argument: str = "", option: str = "") -> None:
        super().__init__(message)
        self.note = message.replace(argument, option)


@dataclass(slots=True)
class ConvertedColumn:
    values: pl.Series  # Missing markers are still in place.
    unreadable: dict[str, int] = field(default_factory=dict)  # Cell to its number of rows.
    respelled: dict[str, str | None] = field(default_factory=dict)  # Cell to its label.


def convert(cells: Cells, column: Column) -> ConvertedColumn:
    """Whole numbers come back as Int64, unless the column holds floats."""
    if column.holds == "label":
        respelled = {
            cell: label for cell in cells.distinct if (label := column.label(cell)) != cell
        }
        return ConvertedColumn(replace_values(cells.text, respelled), respelled=respelled)
    if cells.raw.null_count() == len(cells.raw):
        return ConvertedColumn(
            pl.Series(cells.raw.name, [None] * len(cells.raw), DTYPES[column.holds])
        )
    if column.holds in ("integer", "float"):
        values = _to_numbers(cells, column)
    elif column.holds == "boolean":
        values = cells.raw if cells.native_kind == "boolean" else _to_booleans(cells)
    elif column.holds == "time":
        values = cells.raw.cast(pl.Time) if cells.dtype in (pl.Time, pl.Datetime) else cells.times
    else:
        values = _to_dates(cells, column)
    if values.null_count() == cells.raw.null_count():
        return ConvertedColumn(values)
    return ConvertedColumn(values, unreadable=_count_unreadable(cells, values, column))


def _to_numbers(cells: Cells, column: Column) -> pl.Series:
    if cells.native_kind in ("number", "boolean"):
        values = cells.raw.cast(pl.Int64) if cells.native_kind == "boolean" else cells.raw
    else:
        values = cells.numbers.resolve(column.decimal, column.unit)
    if type(values.dtype) is pl.Int64:
        return values if column.holds == "integer" else values.cast(pl.Float64)
    if not math.isfinite(values.sum()):  # One pass finds NaN and infinities.
        array = values.to_numpy()
        infinite = np.isinf(array)
        if infinite.any() and "inf" not in column.missing_words:
            raise infinity_error(column.name, infinite)
        values = pl.Series(values.name, np.where(infinite, np.nan, array), nan_to_null=True)
    return values.cast(pl.Int64) if column.holds == "integer" and _all_integers(values) else values


def infinity_error(name: str, infinite: np.ndarray) -> SteepestError:
    argument = '`missing=["inf"]`'
    return UnsettledColumnError(
        f"Column {name!r} is infinite in {infinite.sum():,} of its rows, first in row "
        f"{infinite.argmax() + 1:,}. Correct those cells, or give {argument} to read them "
        "as missing.",
        argument,
        "--missing inf",
    )


def _all_integers(values: pl.Series) -> bool:
    if any(value is not None and not value.is_integer() for value in values.head(4).to_list()):
        return False
    array = values.to_numpy()
    return not ((array > np.floor(array)) | (np.abs(array) > 2**53)).any()


def _to_booleans(cells: Cells) -> pl.Series:
    truth = {cell: LOOSE_BOOLEANS.get(label_key(clean_cell(cell))) for cell in cells.distinct}
    return map_values(cells.text, truth, pl.Boolean)


def _to_dates(cells: Cells, column: Column) -> pl.Series:
    raw, dtype = cells.raw, DTYPES[column.holds]
    if raw.dtype == dtype:
        return raw
    if cells.native_kind == "date":
        timestamps = timestamps_from_dates(raw)
    elif cells.native_kind == "number":
        timestamps = timestamps_from_numbers(raw)
    else:
        by_order = cells.dates.timestamps
        timestamps = by_order[column.date_order or "dmy"]
        if timestamps.null_count() > raw.null_count():
            numbers = timestamps_from_numbers(cells.numbers.resolve(None, ""))
            timestamps = numbers.zip_with(pl.Series(null_mask(timestamps)), timestamps)
    return timestamps.cast(pl.Datetime("us") if column.holds == "date" else dtype).cast(dtype)


def _count_unreadable(cells: Cells, values: pl.Series, column: Column) -> Counter[str]:
    """The cells that became null although they are not a known missing token."""
    unreadable: Counter[str] = Counter()
    is_numeric = values.dtype.is_numeric()
    if not (cells.native_kind == "number" and is_numeric):
        failed = cells.text[np.flatnonzero(null_mask(values) & ~null_mask(cells.text))]
        for cell, count in value_counts(failed).items():
            word = clean_cell(cell)
            infinite = is_numeric and word.casefold().lstrip("+-") in ("inf", "infinity")
            if not (looks_missing(word) or word in column.missing_words or infinite):
                unreadable[word] += count
    return unreadable


def markers_to_null(values: pl.Series, column: Column) -> tuple[pl.Series, int]:
    """The values with null in place of the column's markers, and the number of these."""
    if not column.markers:
        return values, 0
    rows = np.flatnonzero(np.isin(values.to_numpy(), column.markers))
    return (values.clone().scatter(rows, None) if len(rows) else values), len(rows)
