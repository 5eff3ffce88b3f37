"""Engineered columns (products, ratios, roots, logs) that follow what a model gets wrong."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from steepest.model_selection.dependence.grouping import group_means
from steepest.models.formulas import SHAPES, Formula

MAX_INPUTS, MAX_ROWS = 8, 3000
_MAX_FORMULAS, _CLEARLY_LESS = 4, 0.8
# For n · R², which is χ² under the null, with one degree of freedom or five. Noise seldom reaches
# it in 150 tries.
_MIN_SCORE, _MIN_SCORE_OF_BINS = 20.0, 26.0
_BIN_EDGES = np.array([0.03, 0.15, 0.5, 0.85, 0.97])  # Trees miss most where rows are few.


def choose_formulas(
    inputs: Mapping[str, np.ndarray],
    residuals: np.ndarray,
    outcomes: np.ndarray,
    for_trees: bool,
    at_least: int = 0,
) -> list[Formula]:
    """Forward selection of the formulas of ``inputs`` that predict the (rows, K) ``residuals``.

    A tree can use any shape of effect, so ``for_trees`` fits bin means instead of a line. Its
    residuals tell which columns to combine better than how: the ``outcomes`` may name another way.
    """
    residuals = np.clip(residuals, *np.quantile(residuals, [0.005, 0.995], axis=0))
    residuals = residuals - residuals.mean(axis=0)
    if residuals.shape[1] > 2:  # The direction in which the classes' residuals vary most.
        residuals = residuals @ np.linalg.eigh(residuals.T @ residuals)[1][:, -1:]
    values = {
        formula: _centre_and_impute(formula.evaluate([inputs[name] for name in formula.columns]))
        for formula in _candidate_formulas(inputs, for_trees)
    }
    bins = {formula: _bins(one) for formula, one in values.items() if for_trees}
    design = [np.ones(len(residuals)), *map(_centre_and_impute, inputs.values())]
    chosen: list[Formula] = []
    while values and len(chosen) < _MAX_FORMULAS:
        basis = np.linalg.qr(np.column_stack(design))[0]
        fits = {
            formula: _bin_means(bins[formula], residuals)
            if for_trees
            else _projection(one, residuals, basis)
            for formula, one in values.items()
        }
        best = max(fits, key=lambda formula: (fits[formula] ** 2).sum())
        score = len(residuals) * (fits[best] ** 2).sum() / ((residuals**2).sum() or 1)
        if len(chosen) >= at_least and score < (_MIN_SCORE_OF_BINS if for_trees else _MIN_SCORE):
            break
        chosen.append(best)
        design.append(values.pop(best))
        residuals = residuals - fits[best]
        if for_trees:
            ways = [one for one in bins if {*one.columns} == {*best.columns}]
            unexplained = [(outcomes - _bin_means(bins[one], outcomes)).var() for one in ways]
            way, least = ways[int(np.argmin(unexplained))], min(unexplained)
            if way in values and least < _CLEARLY_LESS * unexplained[ways.index(best)]:
                chosen.append(way)
                del values[way]
    return chosen


def _candidate_formulas(inputs: Mapping[str, np.ndarray], for_trees: bool) -> Iterator[Formula]:
    least = {name: np.fmin.reduce(values, initial=np.inf) for name, values in inputs.items()}
    std = {name: _centre_and_impute(values).std() for name, values in inputs.items()}
    for pair in itertools.combinations(inputs, 2):
        yield Formula(pair, SHAPES["product"])
        if for_trees and std[pair[0]] / 4 < std[pair[1]] < std[pair[0]] * 4:
            yield from (Formula(pair, SHAPES[shape]) for shape in ("difference", "sum"))
        # Trees see only the order of a column's values, which a ratio's inverse shares.
        ratios = [one for one in (pair, pair[::-1]) if least[one[1]] > 0]
        yield from (Formula(one, SHAPES["ratio"]) for one in ratios[: 1 if for_trees else 2])
    for name in () if for_trees else inputs:
        yield Formula((name,), SHAPES["square"])
        if least[name] >= 0:
            yield Formula((name,), SHAPES["log" if least[name] > 0 else "root"])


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


def _bins(values: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(values)[(_BIN_EDGES * len(values)).astype(int)], values)


def _bin_means(bins: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    return np.column_stack([group_means(bins, output) for output in residuals.T])
