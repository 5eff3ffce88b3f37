"""Engineered columns (products, ratios, roots, logs) that follow what a model gets wrong."""

import itertools
from collections.abc import Iterator

import numpy as np
import polars as pl

from steepest.diagnosis.columns import Formula, numbers_in
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.sampling import take_rows
from steepest.model_selection.trials import SkippedError

_MOST_INPUTS = 6
_MOST_FORMULAS = 4
_SURE = 20.0  # A chi-squared that chance does not reach in a hundred tries.
_BANDS = 6


def choose_formulas(
    cv: ScreeningValidator,
    rows: np.ndarray,
    predictions: np.ndarray,
    shares: np.ndarray,
    for_trees: bool,
) -> list[Formula]:
    """The formulas of the most useful numeric columns that best predict the residuals."""
    frame = take_rows(cv.table(), rows)
    numeric = (
        place for place in np.argsort(-shares, kind="stable") if _is_measure(cv, frame, int(place))
    )
    inputs = sorted(int(place) for place in itertools.islice(numeric, _MOST_INPUTS))
    formulas = list(_formulas(frame, inputs, for_trees))
    if not formulas:
        raise SkippedError("there are too few numeric columns to combine")
    residuals = cv.data.residuals(rows, predictions)
    residuals = np.clip(residuals, *np.quantile(residuals, [0.005, 0.995], axis=0))
    residuals -= residuals.mean(axis=0)
    chosen: list[Formula] = []
    values = {formula: _filled(formula.values(frame)) for formula in formulas}
    known = [
        np.ones(len(rows)),
        *(_filled(numbers_in(frame, place)) for place in inputs),
    ]
    while formulas and len(chosen) < _MOST_FORMULAS:
        basis = np.linalg.qr(np.column_stack(known))[0]
        fits = [
            _band_means(values[one], residuals)
            if for_trees
            else _projection(values[one], residuals, basis)
            for one in formulas
        ]
        strengths = [len(rows) * (fit**2).sum() / ((residuals**2).sum() or 1) for fit in fits]
        best = int(np.argmax(strengths))
        if chosen and strengths[best] < _SURE:
            break
        chosen.append(formulas.pop(best))
        known.append(values[chosen[-1]])
        residuals = residuals - fits[best]
    return chosen


def _is_measure(cv: ScreeningValidator, frame: pl.DataFrame, place: int) -> bool:
    """A number both to us and in the table that the model is given, which may spell it as text."""
    column = frame.to_series(place)
    if not column.dtype.is_numeric() or cv.is_key(column.name):
        return False
    try:
        Formula("square", (place,)).values(take_rows(cv.data.X, np.arange(min(len(column), 100))))
    except (ValueError, TypeError, pl.exceptions.PolarsError):
        return False
    return column.n_unique() > 2


def _formulas(frame: pl.DataFrame, inputs: list[int], for_trees: bool) -> Iterator[Formula]:
    lowest = {place: np.nanmin(numbers_in(frame, place)) for place in inputs}
    spread = {place: _filled(numbers_in(frame, place)).std() for place in inputs}
    for first, second in itertools.permutations(inputs, 2):
        if first < second:
            yield Formula("product", (first, second))
        if first < second and for_trees and spread[first] / 4 < spread[second] < spread[first] * 4:
            yield Formula("difference", (first, second))
        if lowest[second] > 0:
            yield Formula("ratio", (first, second))
    for place in () if for_trees else inputs:  # Trees see only the order of a column's values.
        yield Formula("square", (place,))
        if lowest[place] >= 0:
            yield Formula("log" if lowest[place] > 0 else "root", (place,))


def _filled(values: np.ndarray) -> np.ndarray:
    """Centred, with 0 for missing values."""
    known = np.isfinite(values)
    return (
        np.where(known, values - values[known].mean(), 0.0)
        if known.any()
        else np.zeros(len(values))
    )


def _projection(values: np.ndarray, residuals: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The least-squares fit of the residuals by the part of ``values`` that is new."""
    new = values - basis @ (basis.T @ values)
    return np.outer(new, new @ residuals) / max(new @ new, 1e-12 * (values @ values), 1e-300)


def _band_means(values: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    band = np.searchsorted(np.quantile(values, np.arange(1, _BANDS) / _BANDS), values)
    counts = np.maximum(np.bincount(band), 1)
    return np.column_stack([(np.bincount(band, one) / counts)[band] for one in residuals.T])
