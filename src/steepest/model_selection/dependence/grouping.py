"""Group rows by a key column, and measure how much the rows of one group resemble each other."""

import numpy as np
import polars as pl
from scipy import special

MAX_COLUMNS = 100  # Only so many are examined. Keys come early in a wide table.


def key_columns(frame: pl.DataFrame) -> list[pl.Series]:
    """The columns that could identify a group: those of integers or text."""
    keys = [column for column in frame if column.dtype.is_integer() or column.dtype == pl.String]
    return keys[:MAX_COLUMNS]


def factorize(column: pl.Series) -> np.ndarray:
    """A code from 0 for each distinct value, in sorted order. Each null gets a code of its own."""
    if column.dtype.is_integer() and len(column) and not column.has_nulls():
        values = column.to_numpy()
        if int(values.max()) - int(values.min()) < 4 * len(values):  # Then counting beats sorting.
            values = values.astype(np.int64) - values.min().astype(np.int64)
            return (np.cumsum(np.bincount(values) > 0) - 1)[values]
    ranks = column.rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
    return np.where(ranks > 0, ranks - 1, ranks.max(initial=0) + np.cumsum(ranks == 0) - 1)


def dense_codes(values: np.ndarray) -> np.ndarray:
    """A code from 0 for each distinct value, in sorted order."""
    return np.unique(values, return_inverse=True)[1]


def pair_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A code from 0 for each distinct pair of codes."""
    return dense_codes(first * (second.max() + 1) + second)


def robust_target(y: np.ndarray, task: str) -> np.ndarray:
    """Ranks, or an indicator of the commonest class: unaffected by outliers and class order."""
    if task == "regression":
        return pl.Series(y).rank().to_numpy().astype(np.float64)
    return (y == np.bincount(y).argmax()).astype(np.float64)


def group_means(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the mean of ``values`` over its group."""
    return (np.bincount(groups, values) / np.maximum(np.bincount(groups), 1))[groups]


def intraclass_correlation(groups: np.ndarray, values: np.ndarray, alpha: float = 1e-3) -> float:
    """The share of the variance that lies between groups, as a one-way ANOVA's adjusted R².

    It is 0 unless the F test is significant at level ``alpha``.
    """
    n_rows, n_groups, variance = len(groups), np.count_nonzero(np.bincount(groups)), values.var()
    if not (variance > 1e-12 and 1 < n_groups < n_rows):
        return 0.0
    r2 = min(group_means(groups, values).var() / variance, 1.0)
    # With no group effect, R² follows Beta((k − 1) / 2, (n − k) / 2).
    if special.betaincc((n_groups - 1) / 2, (n_rows - n_groups) / 2, r2) > alpha:
        return 0.0
    return 1 - (1 - r2) * (n_rows - 1) / (n_rows - n_groups)
