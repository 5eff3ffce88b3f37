"""An estimator's input as partitions, each validated in the process that holds it."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from steepest.core.errors import SteepestError
from steepest.core.linalg.moments import Moments, moments
from steepest.core.partitions import (
    Partition,
    Partitions,
    Rows,
    as_partitions,
    is_dask,
    is_partitioned,
)
from steepest.core.validation import (
    FLOATS,
    apply_class_weights,
    check_fit_X,
    check_sample_weight,
    class_weight_factors,
    encode_classes,
)

# Each partition sends back a matrix with this many rows and columns: 128 MB.
MAX_SQUARED_FEATURES = 4096


def input_partitions(X: Any, y: Any = None, weights: Any = None) -> Partitions:
    """As ``as_partitions``, but a Dask array or frame becomes partitions on its workers."""
    if is_dask(X):
        from steepest.core.dask_partitions import from_dask

        return from_dask(X, y, weights)
    return as_partitions(X, y, weights)


def float_partitions(
    estimator: BaseEstimator, X: Any, y: Any = None, sample_weight: Any = None, **checks: Any
) -> Partitions:
    """Partitions for one fit, with float X (which may still hold NaN) and checked weights.

    Sets ``n_features_in_`` and ``feature_names_in_`` of ``estimator``. ``checks`` are those of
    ``check_array``.
    """
    loaded = input_partitions(X, y, sample_weight)
    validate_data(estimator, loaded.head.X, loaded.head.y, skip_check_array=True)
    return loaded.derive(_as_floats, checks)


def unlabelled_rows(estimator: BaseEstimator, X: Any) -> Partitions:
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
    return classes, rows.derive(
        _encode_labels, classes, class_weight_factors(class_weight, classes, totals)
    )


def partition_weights(partition: Partition) -> np.ndarray | None:
    """As ``check_sample_weight``, except that one partition's weights may all be zero."""
    if partition.weights is not None and not np.any(partition.weights != 0):
        return np.zeros(partition.rows)
    return check_sample_weight(partition.weights, partition.rows)


def partition_moments(partition: Partition, diagonal: bool, n_jobs: int | None) -> Moments:
    return moments(partition.X, diagonal=diagonal, n_jobs=n_jobs)


def check_total_weight(total: float) -> None:
    if total == 0:
        raise SteepestError("Every sample weight is zero: at least one must be above zero.")


def check_squared_features(rows: Partitions, method: str) -> None:
    """Refuse a table so wide that a (features, features) sum from each partition is too large."""
    if rows.whole is None and rows.features > MAX_SQUARED_FEATURES:
        raise SteepestError(
            f"{method} on partitions takes at most {MAX_SQUARED_FEATURES:,} features, not "
            f"{rows.features:,}. Use fewer, or fit a sample in memory."
        )


def _as_floats(partition: Partition, checks: dict[str, Any]) -> Rows:
    X = check_array(partition.X, dtype=FLOATS, ensure_all_finite=False, input_name="X", **checks)
    return Rows(X, partition.y, partition_weights(partition))


def _checked_labels(partition: Partition) -> np.ndarray:
    return column_or_1d(check_array(partition.y, dtype=None, ensure_2d=False, input_name="y"))


def _class_totals(partition: Partition) -> tuple[np.ndarray, np.ndarray]:
    classes, codes = encode_classes(_checked_labels(partition))
    return classes, np.bincount(codes, partition_weights(partition)).astype(np.float64)


def _encode_labels(partition: Partition, classes: np.ndarray, factors: np.ndarray | None) -> Rows:
    own_classes, codes = encode_classes(_checked_labels(partition))
    codes = np.searchsorted(classes, own_classes).astype(np.int32)[codes]
    return Rows(partition.X, codes, apply_class_weights(partition.weights, factors, codes))
