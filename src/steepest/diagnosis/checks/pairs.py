"""Columns that matter through another: leaks that hide in a pair, and formulas of other columns."""

import itertools
from collections.abc import Collection

import numpy as np
import polars as pl

from steepest.diagnosis.columns import FORMULAS, Formula
from steepest.model_selection.bins import bin_table

_MAX_COLUMNS, _MAX_PAIRS = 80, 60
_MIN_CORRELATION = 0.7
_MIN_R2 = 0.45
_CHECKED_ROWS = 300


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
    likeness = np.triu(np.nan_to_num(np.corrcoef(ranks)), 1)
    order = np.argsort(-likeness, axis=None, kind="stable")[:_MAX_PAIRS]
    pairs = [
        divmod(int(cell), len(usable)) for cell in order if likeness.flat[cell] > _MIN_CORRELATION
    ]
    pairs = [(usable[first], usable[second]) for first, second in pairs]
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


def find_inputs(frame: pl.DataFrame, index: int, hidden: Collection[int]) -> tuple[int, ...]:
    """The one or two other columns of which column ``index`` is a formula, if there are any."""
    if not frame.dtypes[index].is_numeric():
        return ()
    sample = frame.filter(frame.to_series(index).is_not_null()).head(_CHECKED_ROWS)
    others = [
        j for j, kind in enumerate(frame.dtypes) if kind.is_numeric() and j not in (index, *hidden)
    ]
    columns = [index, *others[:_MAX_COLUMNS]]
    matrix = sample[:, columns].cast(pl.Float64).to_numpy()
    wanted = matrix[:, 0]
    # A file rounds its numbers, so they need only agree to a fiftieth of the usual spread.
    tolerance = 0.02 * np.nanmean(np.abs(wanted - np.nanmedian(wanted)))
    for kind, (text, _) in FORMULAS.items():
        for places in itertools.permutations(range(1, len(columns)), text.count("{}")):
            if np.mean(np.abs(Formula(kind, places).values(matrix) - wanted) < tolerance) > 0.97:
                return tuple(columns[place] for place in places)
    return ()


def _is_measure(column: pl.Series) -> bool:
    return (column.dtype.is_numeric() or column.dtype.is_temporal()) and column.n_unique() > 10


def _as_floats(column: pl.Series) -> pl.Series:
    is_date = column.dtype in (pl.Date, pl.Datetime)
    return (column.dt.epoch("ms") if is_date else column.to_physical()).cast(pl.Float64)
