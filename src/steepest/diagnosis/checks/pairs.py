"""Columns that matter through another: leaks that hide in a pair, and formulas of other columns."""

from collections.abc import Collection

import numpy as np
import polars as pl

from steepest.model_selection.bins import bin_table
from steepest.models.formulas import SHAPES, Formula

_MAX_COLUMNS, _MAX_PAIRS = 80, 60
_MIN_CORRELATION = 0.7
_MIN_R2 = 0.45
_CHECKED_ROWS, _SCREENED_ROWS = 300, 12


def find_suppressed_leak(
    frame: pl.DataFrame, outcomes: np.ndarray, univariate_r2: np.ndarray, hidden: Collection[int]
) -> tuple[int, int] | None:
    """A column that gives the target away beside another, as an actual time does beside a planned.

    The two nearly agree, neither says much alone, and their difference or ratio is the target.
    Two true causes are not so alike. The first of the pair is the one that says more by itself.
    """
    usable = [
        index
        for index, column in enumerate(frame)
        if index not in hidden and _is_measure(column) and univariate_r2[index] < _MIN_R2
    ][:_MAX_COLUMNS]
    if len(usable) < 2:
        return None
    values = {index: _as_floats(frame.to_series(index)) for index in usable}
    ranks = [one.rank().fill_null(strategy="mean").to_numpy() for one in values.values()]
    correlations = np.triu(np.nan_to_num(np.corrcoef(ranks)), 1).ravel()
    order = np.argsort(-correlations, kind="stable")[:_MAX_PAIRS]
    cells = order[correlations[order] > _MIN_CORRELATION]
    pairs = [(usable[cell // len(usable)], usable[cell % len(usable)]) for cell in cells]
    if not pairs:
        return None
    contrasts = [one for a, b in pairs for one in (values[a] - values[b], values[a] / values[b])]
    table = pl.DataFrame({str(place): one for place, one in enumerate(contrasts)})
    r2 = bin_table(table).univariate_r2(outcomes).reshape(-1, 2).max(axis=1)
    r2 *= r2 > 3 * univariate_r2[pairs].max(axis=1)
    if r2.max() < _MIN_R2:
        return None
    leak, partner = sorted(pairs[r2.argmax()], key=lambda index: -univariate_r2[index])
    return leak, partner


def find_derived(frame: pl.DataFrame) -> dict[int, tuple[int, ...]]:
    """The columns that are a formula of one or two others, with those inputs.

    A product's factor is also a ratio, so the later column is taken to be the derived one.
    """
    numeric = [j for j, one in enumerate(frame) if one.dtype.is_numeric() and one.n_unique() > 2]
    numeric = numeric[:_MAX_COLUMNS]
    matrix = frame.head(_CHECKED_ROWS)[:, numeric].cast(pl.Float64).to_numpy()
    derived, inputs = {}, list(range(len(numeric)))
    for place in reversed(range(len(numeric))):
        others = [other for other in inputs if other != place]
        rows = matrix[np.isfinite(matrix[:, place])]
        if (
            others
            and len(rows) >= _SCREENED_ROWS
            and (found := _inputs_of(rows[:, place], rows[:, others]))
        ):
            derived[numeric[place]] = tuple(numeric[others[index]] for index in found)
            inputs = others
    return derived


def _inputs_of(wanted: np.ndarray, X: np.ndarray) -> tuple[int, ...]:
    # A file rounds its numbers, so they need only agree to a fiftieth of the usual spread.
    deviations = np.abs(wanted - np.median(wanted))
    tolerance = 0.02 * deviations.mean()
    # All pairs are screened at once, on a few rows that are off the median.
    few = np.flatnonzero(deviations > 0)[:_SCREENED_ROWS]
    for postfix in SHAPES.values():
        formula, count = Formula((), postfix), 1 + (1 in postfix)
        screened = formula.evaluate((X[few, :, None], X[few, None, :])[:count])
        hits = (np.abs(screened - wanted[few, None, None]) < tolerance).sum(axis=0)
        for cell in np.argwhere(hits > 0.7 * len(few))[:, :count].tolist():
            if np.mean(np.abs(formula.evaluate([*X.T[cell]]) - wanted) < tolerance) > 0.97:
                return tuple(cell)
    return ()


def _is_measure(column: pl.Series) -> bool:
    return (column.dtype.is_numeric() or column.dtype.is_temporal()) and column.n_unique() > 10


def _as_floats(column: pl.Series) -> pl.Series:
    is_date = column.dtype in (pl.Date, pl.Datetime)
    return (column.dt.epoch("ms") if is_date else column.to_physical()).cast(pl.Float64)
