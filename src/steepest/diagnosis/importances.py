"""Permutation importance: how far the validation error rises when a column is shuffled."""

from typing import Any

import numpy as np

from steepest.core.threads import row_blocks
from steepest.diagnosis.columns import take_rows_by_column
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.dataset import subsample, take_rows
from steepest.model_selection.trials import Trial, skip_on_error

_MAX_BATCH_CELLS = 4_000_000
_MAX_PREDICTIONS = 20_000  # For all columns together.
_MAX_COLUMNS = 40
_NO_COLUMN = -1  # Stands for the copy of the rows in which nothing is shuffled.


def permutation_importances(
    cv: ScreeningValidator, main: Trial, priorities: np.ndarray
) -> dict[str, float]:
    """By column, the largest first. Of a wide table, only the highest ``priorities`` are tried."""
    names = cv.table().columns
    columns = np.argsort(-priorities, kind="stable")[:_MAX_COLUMNS]
    copies = np.r_[_NO_COLUMN, columns]
    rows_per_fold = min(_MAX_PREDICTIONS // len(columns), 2000) // len(cv.screening_folds)
    scored_rows, predictions = [], []
    for fold in cv.screening_folds:
        rows = subsample(cv.folds[fold][1], rows_per_fold)
        permutation = np.random.default_rng(cv.seed).permutation(len(rows))
        model, X = main.fits[fold].model, take_rows(cv.data.X, rows)
        batches = row_blocks(len(copies), max(1, _MAX_BATCH_CELLS // (len(rows) * len(names))))
        permuted = (_permuted_copies(X, copies[batch], permutation) for batch in batches)
        with skip_on_error():
            predicted = np.concatenate([cv.predict(model, batch) for batch in permuted])
        predictions.append(predicted.reshape(len(copies), len(rows), *predicted.shape[1:]))
        scored_rows.append(rows)
    rows = np.concatenate(scored_rows)
    errors = np.array([cv.error_on(rows, copy) for copy in np.concatenate(predictions, axis=1)])
    rises = errors[1:] - errors[0]
    order = np.argsort(-rises, kind="stable")
    return {names[columns[index]]: float(rises[index]) for index in order}


def _permuted_copies(X: Any, columns: np.ndarray, permutation: np.ndarray) -> Any:
    """One copy of ``X`` for each of ``columns``, with that column permuted."""
    identity = np.arange(len(permutation))
    overrides = {
        int(column): np.where(columns[:, None] == column, permutation, identity).ravel()
        for column in columns[columns != _NO_COLUMN]
    }
    return take_rows_by_column(X, np.tile(identity, len(columns)), overrides)
