"""How boosting reads partitions, and draws its sample for the bins from them."""

from typing import Any, NamedTuple

import numpy as np

from steepest.core.array_types import FloatMatrix
from steepest.core.partition_inputs import check_total_weight, partition_weights
from steepest.core.partitions import Partition, Partitions, Rows
from steepest.core.validation import check_fit_X, check_fit_X_y
from steepest.trees import frames
from steepest.trees.base import INPUT_CHECKS
from steepest.trees.bin_sample import ConstantColumns, sample_of, with_rare_rows
from steepest.trees.weights import row_weights


class RowCoding(NamedTuple):
    """What all partitions must agree on to turn their rows into numbers."""

    category_labels: frames.CategoryLabels
    classes: np.ndarray | None
    class_factors: np.ndarray | None

    def encoded(self, X: Any) -> Any:
        return frames.encode(X, self.category_labels) if self.category_labels else X

    def read(
        self, partition: Partition
    ) -> tuple[FloatMatrix, np.ndarray, np.ndarray, np.ndarray | None]:
        """X, y as float64, and the two results of ``row_weights``."""
        X, is_numeric = self.encoded(partition.X), self.classes is None
        X, y = check_fit_X_y(None, X, partition.y, y_numeric=is_numeric, **INPUT_CHECKS)
        y = np.array(y if self.classes is None else np.searchsorted(self.classes, y), np.float64)
        return X, y, *row_weights(partition_weights(partition), self.class_factors, y)


def category_labels(partitions: Partitions) -> frames.CategoryLabels:
    """Those of all partitions together."""
    all_labels = partitions.map(_category_labels)
    return {
        column: sorted({label for own in all_labels for label in own.get(column, ())}, key=str)
        for column in set().union(*all_labels)
    }


def _category_labels(partition: Partition) -> frames.CategoryLabels:
    return frames.find_category_labels(partition.X)


def binning_sample(partitions: Partitions, coding: RowCoding) -> tuple[Rows, np.ndarray]:
    """The rows that ``binning_rows`` would choose in memory, and which of them are its sample."""
    indices, n_used = sample_of(partitions.rows), partitions.rows
    drops_a_class = coding.class_factors is not None and not coding.class_factors.all()
    if len(indices) < n_used and (drops_a_class or partitions.head.weights is not None):
        indices, n_used = _sample_of_used(partitions, coding)
    sample = partitions.take(indices)
    if len(indices) == n_used:
        return sample, np.ones(n_used, bool)
    X = check_fit_X(None, coding.encoded(sample.X), **INPUT_CHECKS)
    rows = with_rare_rows(
        indices,
        ConstantColumns.of(X, np.arange(len(indices))),
        lambda constants: np.concatenate(partitions.map(_rare_rows, coding, constants)),
    )
    return sample if len(rows) == len(indices) else partitions.take(rows), np.isin(rows, indices)


def _sample_of_used(partitions: Partitions, coding: RowCoding) -> tuple[np.ndarray, int]:
    """A sample of the rows whose weight is above zero, and how many there are."""
    starts = np.cumsum([0, *partitions.map(_count_used, coding)])
    check_total_weight(starts[-1])
    places = sample_of(starts[-1])
    pieces = np.split(places, places.searchsorted(starts[1:-1]))
    each = [piece - start for piece, start in zip(pieces, starts[:-1], strict=True)]
    return np.concatenate(partitions.map(_used_rows, coding, each=each)), int(starts[-1])


def _count_used(partition: Partition, coding: RowCoding) -> int:
    return int(coding.read(partition)[2].sum())


def _used_rows(partition: Partition, coding: RowCoding, places: np.ndarray) -> np.ndarray:
    return partition.first_row + np.flatnonzero(coding.read(partition)[2])[places]


def _rare_rows(partition: Partition, coding: RowCoding, constants: ConstantColumns) -> np.ndarray:
    X, _, used, _ = coding.read(partition)
    return partition.first_row + constants.rare_rows(X, used)
