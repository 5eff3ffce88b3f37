"""Read a block of cells as its ``Column`` says."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.schema import DTYPES, Column
from steepest.tables.series import counts, nulls, spread
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.dates import instants_of_dates, instants_of_numbers
from steepest.tables.typing.words import LOOSE_TRUTH, fold, looks_missing, tidy


@dataclass(slots=True)
class Converted:
    values: pl.Series  # Missing markers are still in place.
    unreadable: dict[str, int] = field(default_factory=dict)  # With the rows of each.
    respelled: dict[str, str | None] = field(default_factory=dict)


def convert(cells: Cells, column: Column) -> Converted:
    """Whole numbers come back as Int64, unless the column holds floats."""
    if column.holds == "label":
        values, changes = cells.labels(column.label)
        return Converted(values, respelled=changes)
    if cells.raw.null_count() == len(cells.raw):
        return Converted(pl.Series(cells.raw.name, [None] * len(cells.raw), DTYPES[column.holds]))
    if column.holds in ("integer", "float"):
        values = _numbers(cells, column)
    elif column.holds == "boolean":
        values = cells.raw if cells.native == "boolean" else _booleans(cells)
    elif column.holds == "time":
        values = (
            cells.raw.cast(pl.Time) if cells.raw.dtype in (pl.Time, pl.Datetime) else cells.times
        )
    else:
        values = _dates(cells, column)
    if values.null_count() == cells.raw.null_count():
        return Converted(values)
    return Converted(values, _unreadable(cells, values, column))


def _numbers(cells: Cells, column: Column) -> pl.Series:
    if cells.native in ("number", "boolean"):
        values = cells.raw.cast(pl.Int64) if cells.native == "boolean" else cells.raw
    else:
        values = cells.numbers.settled(column.decimal, column.unit)
    if type(values.dtype) is pl.Int64:
        return values if column.holds == "integer" else values.cast(pl.Float64)
    if not math.isfinite(values.sum()):  # One pass finds NaN and infinities.
        array = values.to_numpy()
        infinite = np.isinf(array)
        if infinite.any() and "inf" not in column.missing_words:
            raise infinity_error(column.name, infinite)
        values = pl.Series(values.name, np.where(infinite, np.nan, array), nan_to_null=True)
    return values.cast(pl.Int64) if column.holds == "integer" and _all_whole(values) else values


def infinity_error(name: str, infinite: np.ndarray) -> SteepestError:
    return SteepestError(
        f"Column {name!r} is infinite in {infinite.sum():,} of its rows, first in row "
        f"{infinite.argmax() + 1:,}. Correct those cells, or give --missing inf to read them "
        "as missing."
    )


def _all_whole(values: pl.Series) -> bool:
    if any(value is not None and not value.is_integer() for value in values.head(4).to_list()):
        return False
    array = values.to_numpy()
    return not ((array > np.floor(array)) | (np.abs(array) > 2**53)).any()


def _booleans(cells: Cells) -> pl.Series:
    truth = {cell: LOOSE_TRUTH.get(fold(tidy(cell))) for cell in cells.distinct}
    return spread(cells.text, truth, pl.Boolean)


def _dates(cells: Cells, column: Column) -> pl.Series:
    raw, dtype = cells.raw, DTYPES[column.holds]
    if raw.dtype == dtype:
        return raw
    if cells.native == "date":
        instants = instants_of_dates(raw)
    elif cells.native == "number":
        instants = instants_of_numbers(raw)
    else:
        readings = cells.dates.instants
        instants = readings[column.date_order or "dmy"]
        if instants.null_count() > raw.null_count():
            numbers = instants_of_numbers(cells.numbers.settled(None, ""))
            instants = numbers.zip_with(pl.Series(nulls(instants)), instants)
    return instants.cast(pl.Datetime("us") if column.holds == "date" else dtype).cast(dtype)


def _unreadable(cells: Cells, values: pl.Series, column: Column) -> Counter[str]:
    lost: Counter[str] = Counter()
    if not (cells.native == "number" and values.dtype.is_numeric()):
        failed = cells.text[np.flatnonzero(nulls(values) & ~nulls(cells.text))]
        for cell, rows in counts(failed).items():
            word = tidy(cell)
            infinite = (
                word.casefold().lstrip("+-") in ("inf", "infinity") and values.dtype.is_numeric()
            )
            if not (looks_missing(word) or word in column.missing_words or infinite):
                lost[word] += rows
    return lost


def without_markers(values: pl.Series, column: Column) -> tuple[pl.Series, int]:
    """The values with null in place of the column's markers, and the number of these."""
    if not column.markers:
        return values, 0
    rows = np.flatnonzero(np.isin(values.to_numpy(), column.markers))
    return (values.clone().scatter(rows, None) if len(rows) else values), len(rows)
