"""Operations on a column that use Python when it is short, and Polars' query engine when long.

A query costs tens of microseconds at any size, and cannot run in a forked process.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from steepest.tables.forks import engine_works

_SHORT = 1000


def is_short(cells: pl.Series) -> bool:
    return len(cells) <= _SHORT or not engine_works()


def distinct(cells: pl.Series, most: int | None = None) -> list[Any]:
    """The values other than null, in order of first appearance."""
    if is_short(cells):
        found = dict.fromkeys(cells.to_list())
        found.pop(None, None)
        return list(found)[:most]
    return cells.unique(maintain_order=True).drop_nulls()[:most].to_list()


def counts(cells: pl.Series) -> Counter[Any]:
    """The number of rows with each value, null included."""
    if is_short(cells):
        return Counter(cells.to_list())
    counted = cells.alias("cell").value_counts()
    cell, rows = counted.sort("cell").get_columns()
    return Counter(dict(zip(cell.to_list(), rows.to_list(), strict=True)))


def spread(cells: pl.Series, values: Mapping[Any, Any], dtype: Any) -> pl.Series:
    """``values[cell]`` for each cell, and null for a cell that is not among them."""
    if not values:
        return pl.Series(cells.name, np.full(len(cells), np.nan), nan_to_null=True).cast(dtype)
    if is_short(cells):
        return pl.Series(cells.name, list(map(values.get, cells.to_list())), dtype)
    old = pl.Series(list(values), dtype=cells.dtype)
    new = pl.Series(list(values.values()), dtype=dtype)
    if cells.dtype == pl.String and len(old) < 50_000:  # Several times faster than a join.
        return new.gather(cells.cast(pl.Enum(old), strict=False).to_physical()).alias(cells.name)
    return cells.replace_strict(old, new, default=None, return_dtype=dtype)


def respell(cells: pl.Series, changes: Mapping[str, str | None]) -> pl.Series:
    """The cells, with those in ``changes`` replaced."""
    if not changes:
        return cells
    if is_short(cells):
        changed = [changes.get(cell, cell) for cell in cells.to_list()]
        return pl.Series(cells.name, changed, pl.String)
    return cells.replace(list(changes), pl.Series(list(changes.values()), dtype=pl.String))


def matches(cells: pl.Series, pattern: str) -> np.ndarray:
    """Which cells contain the regular expression."""
    if is_short(cells):
        search = re.compile(pattern).search
        return np.array([bool(cell and search(cell)) for cell in cells.to_list()], bool)
    return cells.str.contains(pattern).fill_null(False).to_numpy()


def nulls(values: pl.Series) -> np.ndarray:
    if not values.null_count():
        return np.zeros(len(values), bool)
    if is_short(values):
        return np.array([value is None for value in values.to_physical().to_list()])
    return values.is_null().to_numpy()


def present(values: pl.Series) -> np.ndarray:
    """The numbers other than null."""
    return (values.filter(~nulls(values)) if values.null_count() else values).to_numpy()


def spaced_sample(cells: pl.Series, size: int) -> list[Any]:
    """About ``size`` values other than null, from all parts of the column."""
    step = cells.count() // size | 1  # An odd step meets both sides of alternating rows.
    if not cells.null_count():
        return [cells[row] for row in range(0, len(cells), step)]
    if is_short(cells):
        return [cell for cell in cells.to_list() if cell is not None][::step]
    return cells.drop_nulls().gather_every(step).to_list()
