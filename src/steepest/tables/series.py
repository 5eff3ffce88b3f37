"""Work on a column through its distinct values.

A Polars expression costs some hundred microseconds at any size, so short columns use Python.
"""

from collections.abc import Mapping
from typing import Any

import polars as pl

SHORT = 2000


def distinct(cells: pl.Series) -> list[Any]:
    """The values other than null, in order of first appearance."""
    found = (
        dict.fromkeys(cells.to_list())
        if len(cells) <= SHORT
        else cells.unique(maintain_order=True).to_list()
    )
    return [value for value in found if value is not None]


def spread(cells: pl.Series, values: Mapping[Any, Any], dtype: Any) -> pl.Series:
    """``values[cell]`` for each cell, and null for a cell that is not among them."""
    if len(cells) <= SHORT or not values:
        return pl.Series(cells.name, list(map(values.get, cells.to_list())), dtype)
    old, new = (
        pl.Series(list(values), dtype=cells.dtype),
        pl.Series(list(values.values()), dtype=dtype),
    )
    return cells.replace_strict(old, new, default=None, return_dtype=dtype)


def respell(cells: pl.Series, changes: Mapping[str, str | None]) -> pl.Series:
    """The cells, with those in ``changes`` replaced."""
    if not changes:
        return cells
    if len(cells) <= SHORT:
        return pl.Series(
            cells.name, [changes.get(cell, cell) for cell in cells.to_list()], pl.String
        )
    return cells.replace(list(changes), pl.Series(list(changes.values()), dtype=pl.String))


def spaced_sample(cells: pl.Series, size: int) -> list[Any]:
    """About ``size`` values other than null, from all parts of the column."""
    cells = cells.drop_nulls() if cells.null_count() else cells
    step = len(cells) // size | 1  # An odd step meets both sides of alternating rows.
    return (cells.gather_every(step) if step > 1 else cells).to_list()
