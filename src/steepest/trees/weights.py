"""Sample and class weights, as the grower takes them.

As in scikit-learn, a weight scales its row's loss, and limits such as ``min_samples_leaf`` count
rows whatever they weigh.
"""

from typing import Any

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.validation import apply_class_weights

ClassWeight = dict[Any, float] | str | None
MAX_ROWS = 250_000_000


def row_weights(
    weights: np.ndarray | None, class_factors: np.ndarray | None, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Whether each row is used, as an int32 0 or 1; and its weight, or ``None`` if all are 1."""
    weights = apply_class_weights(weights, class_factors, y)
    return np.ones(len(y), np.int32) if weights is None else (weights > 0).astype(np.int32), weights


def check_row_count(rows: int) -> None:
    if rows > MAX_ROWS:
        raise SteepestError(f"Trees take up to {MAX_ROWS:,} rows; got {rows:,}.")
