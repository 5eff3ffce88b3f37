"""The rows from which boosting finds its bins: a sample, and the rare rows that it would miss.

A value that the sample lacks shares a bin with the usual one, and could never be split from it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from steepest.core.array_types import FloatMatrix
from steepest.core.threads import row_blocks
from steepest.trees.binning import BLOCK_CELLS, dense

_SAMPLE_ROWS = 200_000
_THINNING = 200
_BLOCK_ROWS = 10_000
_MAX_EXCEPTIONS = 50  # With more in the sample, any kind of them that is missed is a small part.


def sample_of(rows: int) -> np.ndarray:
    """The indices of at most 200,000 of so many rows, in order."""
    if rows <= _SAMPLE_ROWS:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, _SAMPLE_ROWS, replace=False))


class ConstantColumns(NamedTuple):
    """The columns that have one value, but for gaps and a few exceptions.

    The value is infinite where there are only gaps.
    """

    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, X: Any, rows: np.ndarray) -> "ConstantColumns":
        # Of three thin samples, one will have no exception, and so the greatest least value.
        thin = [rows[start::_THINNING] for start in range(3)]
        usual = np.fmax.reduce([_least(X[part]) for part in thin])
        found = cls(np.arange(X.shape[1]), np.where(np.isnan(usual), np.inf, usual))
        counts = np.zeros(X.shape[1], np.int64)
        for block in row_blocks(len(rows), _BLOCK_ROWS):  # Most columns drop out in the first.
            places = np.arange(len(counts))
            cells = X[np.ix_(rows[block], found.columns)]
            differing = cls(places, found.values)._exceptions(cells)[1]
            counts += np.bincount(differing, minlength=len(places))
            is_constant = counts <= _MAX_EXCEPTIONS
            found = cls(found.columns[is_constant], found.values[is_constant])
            counts = counts[is_constant]
        return found

    def rare_rows(self, X: Any, used: np.ndarray) -> np.ndarray:
        """The ``used`` rows, in order, that have another value in one of the columns."""
        rows = np.unique(self._exceptions(X)[0])
        return rows[used[rows] != 0]

    def _exceptions(self, X: Any) -> np.ndarray:
        """The row, and the place in ``columns``, of each cell with another value: (2, cells)."""
        # A sparse matrix may have millions of empty columns, which must not be made dense.
        is_stored = (self.values == 0) & (not isinstance(X, np.ndarray))
        found = [np.empty((2, 0), np.int64)]
        if len(places := np.flatnonzero(is_stored)):
            rows, at = (abs(X[:, self.columns[places]]) > 0).nonzero()
            found.append(np.array([rows, places[at]]))
        places = np.flatnonzero(~is_stored)
        for block in row_blocks(X.shape[0], BLOCK_CELLS // (len(places) + 1) + 1):
            cells, values = dense(X[block][:, self.columns[places]]), self.values[places]
            rows, at = np.nonzero((cells < values) | (cells > values))
            found.append(np.array([block.start + rows, places[at]]))
        return np.hstack(found)


class BinningRows(NamedTuple):
    """Row indices, in order."""

    sample: np.ndarray  # Drawn evenly, so only these can stand for the target.
    with_rare: np.ndarray


def with_rare_rows(
    sample: np.ndarray,
    constants: ConstantColumns,
    find_rare_rows: Callable[[ConstantColumns], np.ndarray],
) -> np.ndarray:
    """``sample``, and at most as many more of the rows that ``find_rare_rows`` lists."""
    if not len(constants.columns):
        return sample
    rare = find_rare_rows(constants)
    return np.union1d(sample, rare[sample_of(len(rare))])


def binning_rows(X: FloatMatrix, used: np.ndarray) -> BinningRows:
    """For a matrix in memory, among the rows that are ``used``."""
    rows = np.flatnonzero(used)
    if len(sample := rows[sample_of(len(rows))]) == len(rows):
        return BinningRows(rows, rows)
    constants = ConstantColumns.of(X, sample)
    return BinningRows(
        sample, with_rare_rows(sample, constants, lambda one: one.rare_rows(X, used))
    )


def _least(X: Any) -> np.ndarray:
    """Each column's least value, without NaN."""
    return np.fmin.reduce(X) if isinstance(X, np.ndarray) else dense(X.nanmin(axis=0)).ravel()
