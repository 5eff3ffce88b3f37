"""Subsets of rows, of whatever type the rows are."""

from typing import Any

import numpy as np


def is_pandas(X: Any) -> bool:
    return hasattr(X, "iloc")


def take_rows(X: Any, rows: np.ndarray) -> Any:
    if isinstance(X, list):
        return [X[row] for row in rows]
    return X.iloc[rows] if is_pandas(X) else X[rows]


def subsample(rows: np.ndarray, max_rows: int | None) -> np.ndarray:
    """At most ``max_rows`` of ``rows``, the same each time and in their order."""
    if max_rows is None or len(rows) <= max_rows:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), max_rows, replace=False))]
