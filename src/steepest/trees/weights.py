"""Sample and class weights, as the grower takes them."""

from typing import Any, NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.validation import apply_class_weights, class_weight_factors

ClassWeight = dict[Any, float] | str | None
MAX_ROWS = 250_000_000
_MAX_MEAN_REPEATS = 10


class TreeWeighting(NamedTuple):
    """Small integer weights act as repeated rows in every respect. Others scale the loss."""

    as_repeats: bool
    class_weights: np.ndarray | None  # (classes,)

    def split(
        self, weights: np.ndarray | None, y: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """How many times each row counts, as int32, and the weight of each copy, or ``None``."""
        repeats = np.ones(len(y), np.int32)
        if weights is not None and self.as_repeats:
            repeats, weights = weights.astype(np.int32), None
        weights = apply_class_weights(weights, self.class_weights, y)
        if weights is not None:
            repeats[weights == 0] = 0
        return repeats, weights


def weight_sums(weights: np.ndarray | None, rows: int) -> np.ndarray:
    """The rows, their weight, and how many weights are not integers. Partitions' sums add up."""
    if weights is None:
        return np.array([rows, rows, 0.0])
    return np.array([rows, weights.sum(), np.count_nonzero(weights % 1)])


def choose_weighting(
    sums: np.ndarray, class_weight: ClassWeight, classes: np.ndarray, class_sums: np.ndarray
) -> TreeWeighting:
    """From ``weight_sums`` and the total weight of each class, both over all rows."""
    rows, total, n_fractional = sums
    if rows > MAX_ROWS:
        raise SteepestError(f"Trees take up to {MAX_ROWS:,} rows; got {rows:,.0f}.")
    return TreeWeighting(
        as_repeats=not n_fractional and total <= min(_MAX_MEAN_REPEATS * rows, MAX_ROWS),
        class_weights=class_weight_factors(class_weight, classes, class_sums),
    )
