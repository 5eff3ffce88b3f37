"""Operations on a column that run in Python when it is short, and in Polars when it is long.

A Polars query costs tens of microseconds at any size, which adds up for one wide row, and it
hangs in a forked process. The Python versions let a saved model read new rows in both cases.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import polars as pl

from steepest.core.forks import polars_engine_works
from steepest.core.threads import map_threads

T = TypeVar("T")
_MAX_PYTHON_ROWS = 1000


def map_columns(function: Callable[[Any], T], columns: Iterable[Any], n_rows: int) -> list[T]:
    """Map over columns, on threads if they are long. Short ones would only contend for the GIL."""
    return map_threads(function, columns) if n_rows > 50_000 else list(map(function, columns))


def prefers_python(cells: pl.Series) -> bool:
    return len(cells) <= _MAX_PYTHON_ROWS or not polars_engine_works()


def distinct(cells: pl.Series, limit: int | None = None) -> list[Any]:
    """The values other than null, in order of first appearance."""
    if prefers_python(cells):
        unique = dict.fromkeys(cells.to_list())
        unique.pop(None, None)
        return list(unique)[:limit]
    return cells.unique(maintain_order=True).drop_nulls()[:limit].to_list()


def value_counts(cells: pl.Series) -> Counter[Any]:
    """The number of rows with each value, null included."""
    if prefers_python(cells):
        return Counter(cells.to_list())
    frequencies = cells.alias("cell").value_counts()
    values, sizes = frequencies.sort("cell").get_columns()
    return Counter(dict(zip(values.to_list(), sizes.to_list(), strict=True)))


def map_values(
    cells: pl.Series, mapping: Mapping[Any, Any], dtype: type[pl.DataType], default: Any = None
) -> pl.Series:
    """``mapping[cell]`` for each cell, and ``default`` for a cell that is not a key."""
    if prefers_python(cells) or not mapping:
        return pl.Series(
            cells.name, [mapping.get(cell, default) for cell in cells.to_list()], dtype
        )
    old = pl.Series(list(mapping), dtype=cells.dtype)
    new = pl.Series(list(mapping.values()), dtype=dtype)
    if cells.dtype == pl.String and len(old) < 50_000 and default is None:  # Faster than a join.
        return new.gather(cells.cast(pl.Enum(old), strict=False).to_physical()).alias(cells.name)
    return cells.replace_strict(old, new, default=default, return_dtype=dtype)


def replace_values(cells: pl.Series, replacements: Mapping[str, str | None]) -> pl.Series:
    """The cells, with those in ``replacements`` replaced."""
    if not replacements:
        return cells
    if prefers_python(cells):
        changed = [replacements.get(cell, cell) for cell in cells.to_list()]
        return pl.Series(cells.name, changed, pl.String)
    new = pl.Series(list(replacements.values()), dtype=pl.String)
    return cells.replace(list(replacements), new)


def contains_pattern(cells: pl.Series, pattern: str) -> np.ndarray:
    """Which cells contain the regular expression."""
    if prefers_python(cells):
        search = re.compile(pattern).search
        return np.array([bool(cell and search(cell)) for cell in cells.to_list()], bool)
    return cells.str.contains(pattern).fill_null(False).to_numpy()


def null_mask(values: pl.Series) -> np.ndarray:
    if not values.null_count():
        return np.zeros(len(values), bool)
    if prefers_python(values):
        return np.array([value is None for value in values.to_physical().to_list()])
    return values.is_null().to_numpy()


def strided_sample(cells: pl.Series, size: int) -> list[Any]:
    """About ``size`` values other than null, from all parts of the column."""
    step = cells.count() // size | 1  # An odd stride samples both of two alternating values.
    if not cells.null_count():
        return [cells[row] for row in range(0, len(cells), step)]
    if prefers_python(cells):
        return [cell for cell in cells.to_list() if cell is not None][::step]
    return cells.drop_nulls().gather_every(step).to_list()
