"""Partial dependence: the mean prediction when every row is given the same value of one column."""

from typing import Any

import numpy as np
import polars as pl

from steepest.diagnosis.columns import take_rows_by_column
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.bins import bin_table
from steepest.model_selection.dataset import subsample
from steepest.model_selection.trials import Trial, skip_on_error

_ROWS, _POINTS, _LEVELS = 150, 16, 8


def partial_dependence(
    cv: ScreeningValidator, main: Trial, index: int, output: int
) -> tuple[list[Any], list[float]]:
    """Some values of the column at ``index``, and the mean of ``output`` at each.

    They are quantiles from 2% to 98%, or the commonest levels.
    """
    column, fold = cv.table().to_series(index), cv.screening_folds[0]
    donors, rows = _donors(column), subsample(cv.folds[fold][1], _ROWS)
    overrides = {index: np.repeat(donors, len(rows))}
    grid = take_rows_by_column(cv.data.X, np.tile(rows, len(donors)), overrides)
    with skip_on_error():
        predictions = cv.predict(main.fits[fold].model, grid).reshape(len(donors), len(rows), -1)
    means = np.average(predictions[:, :, output], axis=1, weights=cv.data.weights_of(rows))
    return column.gather(donors).to_list(), means.tolist()


def _donors(column: pl.Series) -> np.ndarray:
    """A row that holds each value, so that the value keeps the type of the user's own table."""
    present = np.flatnonzero(
        (column.fill_nan(None) if column.dtype.is_float() else column).is_not_null()
    )
    values = column.gather(present)
    if not (column.dtype.is_numeric() or column.dtype.is_temporal()):
        codes = bin_table(values.to_frame()).codes[:, 0]  # The commonest first.
        return present[np.unique(codes, return_index=True)[1][:_LEVELS]]
    places = np.rint(np.linspace(0.02, 0.98, _POINTS) * (len(values) - 1)).astype(int)
    chosen = values.arg_sort().to_numpy()[places]
    return present[chosen[values.gather(chosen).is_first_distinct().to_numpy()]]
