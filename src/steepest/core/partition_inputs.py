"""The checks of ``validation``, made on each partition where it lives."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from steepest.core.errors import SteepestError
from steepest.core.linalg.moments import Moments, moments
from steepest.core.partitions import Partition, Partitions, Rows, as_partitions, is_partitioned
from steepest.core.validation import (
    FLOATS,
    check_fit_X,
    check_sample_weight,
    class_factors,
    encode_classes,
    with_class_weights,
)

# Each partition sends back a matrix with this many rows and columns: 128 MB.
MOST_SQUARED_FEATURES = 4096


def float_partitions(
    estimator: Any, X: Any, y: Any = None, sample_weight: Any = None, **checks: Any
) -> Partitions:
    """Partitions with a fresh state, whose X is float and may still hold NaN, and whose weights
    have been checked. ``estimator`` notes the columns; ``checks`` are those of ``check_array``.
    """
    given = as_partitions(X, y, sample_weight)
    validate_data(estimator, given.head.X, given.head.y, skip_check_array=True)
    return given.derive(_floats, checks)


def unlabelled_rows(estimator: Any, X: Any) -> Partitions:
    """Two or more rows of floats, which may still hold NaN. An array becomes one partition."""
    if not is_partitioned(X):
        checks = {"ensure_all_finite": False, "ensure_min_samples": 2}
        return Partitions.of(check_fit_X(estimator, X, **checks))
    rows = float_partitions(estimator, X)
    if rows.rows < 2:
        raise SteepestError("X has 1 row (n_samples=1), and at least 2 are needed.")
    return rows


def class_totals(rows: Partitions) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels of all partitions, and the weight of each."""
    labels, weights = zip(*rows.map(_class_totals), strict=True)
    classes, codes = np.unique(np.concatenate(labels), return_inverse=True)
    totals = np.bincount(codes, np.concatenate(weights))
    check_total_weight(totals.sum())
    return classes, totals


def encode_partitions(rows: Partitions, class_weight: Any = None) -> tuple[np.ndarray, Partitions]:
    """The sorted labels of all partitions, and the rows with y as int32 positions among them and
    their weights times ``class_weight``.
    """
    classes, totals = class_totals(rows)
    return classes, rows.derive(_encoded, classes, class_factors(class_weight, classes, totals))


def partition_weights(part: Partition) -> np.ndarray | None:
    """As ``check_sample_weight``, but that all of one partition's may be zero."""
    if part.weights is not None and not np.any(part.weights != 0):
        return np.zeros(part.rows)
    return check_sample_weight(part.weights, part.rows)


def partition_moments(part: Partition, diagonal: bool, n_jobs: int | None) -> Moments:
    return moments(part.X, diagonal=diagonal, n_jobs=n_jobs)


def check_total_weight(total: float) -> None:
    if total == 0:
        raise SteepestError("Every sample weight is zero: at least one must be above zero.")


def check_squared_features(rows: Partitions, method: str) -> None:
    if rows.whole is None and rows.features > MOST_SQUARED_FEATURES:
        raise SteepestError(
            f"{method} on partitions takes at most {MOST_SQUARED_FEATURES:,} features, not "
            f"{rows.features:,}. Use fewer, or fit a sample in memory."
        )


def _floats(part: Partition, checks: dict[str, Any]) -> Rows:
    X = check_array(part.X, dtype=FLOATS, ensure_all_finite=False, input_name="X", **checks)
    return Rows(X, part.y, partition_weights(part))


def _labels(part: Partition) -> np.ndarray:
    return column_or_1d(check_array(part.y, dtype=None, ensure_2d=False, input_name="y"))


def _class_totals(part: Partition) -> tuple[np.ndarray, np.ndarray]:
    classes, codes = encode_classes(_labels(part))
    return classes, np.bincount(codes, partition_weights(part)).astype(np.float64)


def _encoded(part: Partition, classes: np.ndarray, factors: np.ndarray | None) -> Rows:
    found, codes = encode_classes(_labels(part))
    codes = np.searchsorted(classes, found).astype(np.int32)[codes]
    return Rows(part.X, codes, with_class_weights(part.weights, factors, codes))
