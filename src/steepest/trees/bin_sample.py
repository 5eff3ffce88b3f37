"""The rows from which boosting finds its bins: a sample, and the rare rows that it would miss.

A column that is constant in the sample would get one bin, and could never be split on.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from steepest.core.array_types import FloatMatrix
from steepest.core.threads import row_blocks
from steepest.trees.binning import BLOCK_CELLS, dense

_SAMPLE_ROWS = 200_000


def sample_of(rows: int) -> np.ndarray:
    """The indices of at most 200,000 of so many rows, in order."""
    if rows <= _SAMPLE_ROWS:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, _SAMPLE_ROWS, replace=False))


class ConstantColumns(NamedTuple):
    """The columns that have one value, gaps apart. It is infinite where they have only gaps."""

    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, X: Any, rows: np.ndarray) -> "ConstantColumns":
        columns = np.arange(X.shape[1])
        for part in rows[::200], rows:  # A few rows rule out most columns.
            low, high = _ranges(X[np.ix_(part, columns)])
            columns, values = columns[~(low < high)], low[~(low < high)]
        return cls(columns, np.where(np.isnan(values), np.inf, values))

    def exceptions(self, X: Any) -> np.ndarray:
        """Whether each row has another value in one of the columns."""
        differs, (columns, values) = np.zeros(X.shape[0], bool), self
        if not isinstance(X, np.ndarray):  # Its empty columns may be millions.
            differs[(abs(X[:, columns[values == 0]]) > 0).nonzero()[0]] = True
            columns, values = columns[values != 0], values[values != 0]
        for block in row_blocks(len(differs), BLOCK_CELLS // (len(columns) + 1) + 1):
            cells = dense(X[block][:, columns])
            differs[block] |= ((cells < values) | (cells > values)).any(axis=1)
        return differs


def with_rare_rows(
    sample: np.ndarray,
    constants: ConstantColumns,
    find_exceptions: Callable[[ConstantColumns], np.ndarray],
) -> np.ndarray:
    """``sample``, and at most as many more of the rows that ``find_exceptions`` lists."""
    if not len(constants.columns):
        return sample
    rare = find_exceptions(constants)
    return np.union1d(sample, rare[sample_of(len(rare))])


def binning_rows(X: FloatMatrix, used: np.ndarray) -> np.ndarray:
    """For a matrix in memory, among the rows that are ``used``."""
    rows = np.flatnonzero(used)
    if len(sample := rows[sample_of(len(rows))]) == len(rows):
        return rows
    constants = ConstantColumns.of(X, sample)
    return with_rare_rows(sample, constants, lambda them: rows[them.exceptions(X)[rows]])


def _ranges(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value, without NaN."""
    if isinstance(X, np.ndarray) or not X.shape[1]:
        return np.fmin.reduce(dense(X)), np.fmax.reduce(dense(X))
    return dense(X.nanmin(axis=0)).ravel(), dense(X.nanmax(axis=0)).ravel()
