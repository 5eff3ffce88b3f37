"""Permutation importance: how far the validation error rises when a column is shuffled."""

from typing import Any

import numpy as np

from steepest.core.threads import row_blocks
from steepest.diagnosis.columns import take_rows_by_column
from steepest.diagnosis.drivers import describe_effect
from steepest.diagnosis.partial_dependence import partial_dependence
from steepest.diagnosis.records import Driver
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.dataset import subsample, take_rows
from steepest.model_selection.trials import Trial, skip_on_error
from steepest.report.formatting import shortened

_MAX_BATCH_CELLS = 4_000_000
_MAX_PREDICTIONS = 20_000  # For all columns together.
_MAX_COLUMNS = 40
_MAX_DRIVERS, _MIN_DRIVER_SHARE = 5, 0.02
_NO_COLUMN = -1  # Stands for the copy of the rows in which nothing is shuffled.


def permutation_importances(
    cv: ScreeningValidator, main: Trial, priorities: np.ndarray
) -> tuple[dict[str, float], list[Driver]]:
    """By column, the largest first; and the effects of the first few.

    Of a wide table, only the highest ``priorities`` are tried.
    """
    names = cv.table().columns
    columns = np.argsort(-priorities, kind="stable")[:_MAX_COLUMNS]
    copies = np.r_[_NO_COLUMN, columns]
    rows_per_fold = min(_MAX_PREDICTIONS // len(columns), 2000) // len(cv.screening_folds)
    scored_rows: list[np.ndarray] = []
    donors, predictions = [], []
    for fold in cv.screening_folds:
        rows = subsample(cv.folds[fold][1], rows_per_fold)
        permutation = np.random.default_rng(cv.seed).permutation(len(rows))
        model, X = main.fits[fold].model, take_rows(cv.data.X, rows)
        batches = row_blocks(len(copies), max(1, _MAX_BATCH_CELLS // (len(rows) * len(names))))
        permuted = (_permuted_copies(X, copies[batch], permutation) for batch in batches)
        with skip_on_error():
            predicted = np.concatenate([cv.predict(model, batch) for batch in permuted])
        predictions.append(predicted.reshape(len(copies), len(rows), *predicted.shape[1:]))
        donors.append(permutation + sum(map(len, scored_rows)))
        scored_rows.append(rows)
    rows, by_copy = np.concatenate(scored_rows), np.concatenate(predictions, axis=1)
    errors = np.array([cv.error_on(rows, copy) for copy in by_copy])
    rises = errors[1:] - errors[0]
    order = np.argsort(-rises, kind="stable")
    shares = rises / (rises.clip(0).sum() or 1)
    drivers = []
    for index in order[shares[order] > _MIN_DRIVER_SHARE][:_MAX_DRIVERS]:
        column = cv.table().to_series(int(columns[index])).gather(rows)
        changes = (by_copy[index + 1] - by_copy[0]).reshape(len(rows), -1)
        is_binary, classes = cv.data.n_classes == 2, cv.data.classes
        outputs = np.array([cv.metric.positive]) if is_binary else np.arange(changes.shape[1])
        found = describe_effect(column, np.concatenate(donors), changes, outputs)
        driver, output = found or (Driver(column.name), 0)
        driver.share = float(shares[index])
        driver.label = classes[output] if classes and found else None
        if found:
            driver.values, driver.predictions = partial_dependence(
                cv, main, int(columns[index]), output
            )
        if driver.direction == "levels":  # From the chart, so that the two cannot disagree.
            ends = np.argmin(driver.predictions), np.argmax(driver.predictions)
            driver.start, driver.end = (shortened(driver.values[at], 30) for at in ends)
            driver.change = float(np.ptp(driver.predictions))
        if classes:  # Effects that are added up can pass what a probability can do.
            driver.change = float(np.clip(driver.change, -1, 1))
        drivers.append(driver)
    return {names[columns[index]]: float(rises[index]) for index in order}, drivers


def _permuted_copies(X: Any, columns: np.ndarray, permutation: np.ndarray) -> Any:
    """One copy of ``X`` for each of ``columns``, with that column permuted."""
    identity = np.arange(len(permutation))
    overrides = {
        int(column): np.where(columns[:, None] == column, permutation, identity).ravel()
        for column in columns[columns != _NO_COLUMN]
    }
    return take_rows_by_column(X, np.tile(identity, len(columns)), overrides)
