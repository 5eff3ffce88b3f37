"""Engineered columns (products, ratios, roots, logs) that follow what a model gets wrong."""

import itertools
from collections.abc import Iterator

import numpy as np
import polars as pl

from steepest.diagnosis.columns import Formula, column_as_floats
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.dataset import take_rows
from steepest.model_selection.trials import SkippedError

_MAX_INPUTS = 6
_MAX_FORMULAS = 4
_MIN_SCORE = 20.0  # For n · R², which is χ² under the null. Noise seldom reaches it in 100 tries.
_N_BINS = 6


def choose_formulas(
    cv: ScreeningValidator,
    rows: np.ndarray,
    predictions: np.ndarray,
    importances: np.ndarray,
    for_trees: bool,
) -> list[Formula]:
    """Forward selection of formulas, of the most important columns, that predict the residuals.

    A tree can use any shape of effect, so ``for_trees`` fits bin means instead of a line. A
    column whose importance is NaN is not used.
    """
    frame = take_rows(cv.table(), rows)
    ranked = np.argsort(-importances, kind="stable")[: np.isfinite(importances).sum()].tolist()
    numeric = (index for index in ranked if _is_continuous(cv, frame, index))
    inputs = sorted(itertools.islice(numeric, _MAX_INPUTS))
    formulas = list(_candidate_formulas(frame, inputs, for_trees))
    if not formulas:
        raise SkippedError("there are too few numeric columns to combine")
    residuals = cv.data.residuals(rows, predictions)
    residuals = np.clip(residuals, *np.quantile(residuals, [0.005, 0.995], axis=0))
    residuals -= residuals.mean(axis=0)
    chosen: list[Formula] = []
    values = {formula: _centre_and_impute(formula.values(frame)) for formula in formulas}
    design = [np.ones(len(rows))]
    design += [_centre_and_impute(column_as_floats(frame, index)) for index in inputs]
    while formulas and len(chosen) < _MAX_FORMULAS:
        basis = np.linalg.qr(np.column_stack(design))[0]
        fits = [
            _bin_means(values[formula], residuals)
            if for_trees
            else _projection(values[formula], residuals, basis)
            for formula in formulas
        ]
        scores = [len(rows) * (fit**2).sum() / ((residuals**2).sum() or 1) for fit in fits]
        best = int(np.argmax(scores))
        if chosen and scores[best] < _MIN_SCORE:
            break
        chosen.append(formulas.pop(best))
        design.append(values[chosen[-1]])
        residuals = residuals - fits[best]
    return chosen


def _is_continuous(cv: ScreeningValidator, frame: pl.DataFrame, index: int) -> bool:
    """Whether the column is a measurement, and numeric in the model's own ``X`` too."""
    column = frame.to_series(index)
    if not column.dtype.is_numeric() or cv.is_key(column.name):
        return False
    try:
        Formula("square", (index,)).values(take_rows(cv.data.X, np.arange(min(len(column), 100))))
    except (ValueError, TypeError, pl.exceptions.PolarsError):
        return False
    return column.n_unique() > 2


def _candidate_formulas(
    frame: pl.DataFrame, inputs: list[int], for_trees: bool
) -> Iterator[Formula]:
    minimum = {index: np.nanmin(column_as_floats(frame, index)) for index in inputs}
    std = {index: _centre_and_impute(column_as_floats(frame, index)).std() for index in inputs}
    for first, second in itertools.permutations(inputs, 2):
        if first < second:
            yield Formula("product", (first, second))
        if first < second and for_trees and std[first] / 4 < std[second] < std[first] * 4:
            yield Formula("difference", (first, second))
        if minimum[second] > 0:
            yield Formula("ratio", (first, second))
    for index in () if for_trees else inputs:  # Trees see only the order of a column's values.
        yield Formula("square", (index,))
        if minimum[index] >= 0:
            yield Formula("log" if minimum[index] > 0 else "root", (index,))


def _centre_and_impute(values: np.ndarray) -> np.ndarray:
    """Centred, with 0 for missing values."""
    known = np.isfinite(values)
    mean = values[known].mean() if known.any() else 0.0
    return np.where(known, values - mean, 0.0)


def _projection(values: np.ndarray, residuals: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The least-squares fit of the residuals by the part of ``values`` orthogonal to ``basis``."""
    orthogonal = values - basis @ (basis.T @ values)
    squared_norm = max(orthogonal @ orthogonal, 1e-12 * (values @ values), 1e-300)
    return np.outer(orthogonal, orthogonal @ residuals) / squared_norm


def _bin_means(values: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    bins = np.searchsorted(np.quantile(values, np.arange(1, _N_BINS) / _N_BINS), values)
    counts = np.maximum(np.bincount(bins), 1)
    return np.column_stack([(np.bincount(bins, output) / counts)[bins] for output in residuals.T])
