"""Sample and class weights, as the grower takes them."""

from typing import Any, NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.validation import class_factors, with_class_weights

MAX_ROWS = 250_000_000
_MOST_REPEATS = 10


class Weighting(NamedTuple):
    """Small whole-number weights are repeated rows, in every way. Other weights scale the loss."""

    as_repeats: bool
    by_class: np.ndarray | None

    def split(self, weights: np.ndarray | None, y: np.ndarray) -> tuple[np.ndarray, Any]:
        """How many times each row counts, as int32, and the weight of each copy, or ``None``."""
        repeats = np.ones(len(y), np.int32)
        if weights is not None and self.as_repeats:
            repeats, weights = weights.astype(np.int32), None
        weights = with_class_weights(weights, self.by_class, y)
        if weights is not None:
            repeats[weights == 0] = 0
        return repeats, weights


def weight_sums(weights: np.ndarray | None, rows: int) -> np.ndarray:
    """The rows, their weight, and how many weights are not whole. These add across partitions."""
    if weights is None:
        return np.array([rows, rows, 0.0])
    return np.array([rows, weights.sum(), np.count_nonzero(weights % 1)])


def choose_weighting(
    sums: np.ndarray, class_weight: Any = None, classes: Any = None, class_sums: Any = None
) -> Weighting:
    rows, total, fractions = sums
    if rows > MAX_ROWS:
        raise SteepestError(f"Trees take up to {MAX_ROWS:,} rows; got {rows:,.0f}.")
    by_class = class_factors(class_weight, classes, class_sums)
    return Weighting(not fractions and total <= min(_MOST_REPEATS * rows, MAX_ROWS), by_class)
