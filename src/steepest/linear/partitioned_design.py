"""The training data as the solvers see it: a design matrix for each partition, with one shift."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
from scipy import sparse

from steepest.core.array_types import FloatMatrix
from steepest.core.partitions import Partition, Partitions
from steepest.linear.design import DenseDesign, Design, make_design

T = TypeVar("T")

_MAX_SAMPLE_VALUES = 2**22


@dataclass
class DesignPartition:
    """One partition's rows. A solver may keep in ``cache`` what it could also compute again."""

    design: Design
    y: np.ndarray
    weights: np.ndarray | None
    cache: Any = None

    def subsample(self, step: int, start: int) -> "DesignPartition":
        """The rows ``start::step``."""
        if start >= len(self.y):  # There are none: one row of weight 0 stands in.
            design = self.design.subsample(len(self.y))
            return DesignPartition(design=design, y=self.y[:1], weights=np.zeros(1))
        return DesignPartition(
            design=self.design.subsample(step, start),
            y=self.y[start::step].copy(),
            weights=None if self.weights is None else self.weights[start::step].copy(),
        )


class PartitionedDesign:
    """All the training rows. ``partitions`` are validated, and used by no other fit.

    ``in_memory`` is the only partition, if all rows are in this process's memory.
    """

    def __init__(self, partitions: Partitions, may_shift: bool, n_jobs: int | None) -> None:
        self.partitions, self.n_jobs, self.step = partitions, n_jobs, 1
        self.rows, self.columns = partitions.rows, partitions.features
        self.in_memory: DesignPartition | None = None
        if partitions.whole is not None:
            X, y, weights = partitions.whole.data
            design = make_design(X, may_shift, n_jobs)
            self.in_memory = DesignPartition(design=design, y=y, weights=weights)
            self.shift = design.shift
        elif may_shift and not sparse.issparse(partitions.head.X):
            self.shift = partitions.map(_shift_of_first_partition)[0]
        else:
            self.shift = np.zeros(self.columns)

    def sum(self, function: Callable[..., T], *arguments: Any) -> T:
        """The sum of ``function(part, *arguments)`` over each ``DesignPartition``."""
        if self.in_memory:
            return function(self.in_memory, *arguments)
        shift = self.shift if self.shift.any() else None
        return self.partitions.sum(_call, shift, self.step, self.n_jobs, function, *arguments)

    def check_finite(self) -> None:
        self.sum(_check_finite)

    def subsample(self, step: int) -> Self:
        """Every ``step``-th row, with the same shift.

        Rows that come from files are read once into memory, with a larger step if need be.
        """
        sample = copy.copy(self)
        sample.step, sample.rows = self.step * step, -(-self.rows // step)
        if self.in_memory:
            sample.in_memory = self.in_memory.subsample(step, 0)
        elif not self.partitions.resident:
            step = max(step, self.rows * self.columns // _MAX_SAMPLE_VALUES)
            X, y, weights = self.partitions.take(np.arange(0, self.rows, step))
            design = _shifted_design(X, self.shift, self.n_jobs)
            sample.in_memory = DesignPartition(design=design, y=y, weights=weights)
            sample.rows = len(y)
        return sample


def _check_finite(part: DesignPartition) -> float:
    """``moments`` refuses NaN and infinity. The weight is returned only to have a summand."""
    return part.design.moments(None, diagonal=True).weight


def _shift_of_first_partition(partition: Partition) -> Any:
    """A column with a large offset in all rows has one in the first partition too."""
    return None if partition.number else DenseDesign(partition.X, may_shift=True, n_jobs=1).shift


def _shifted_design(X: FloatMatrix, shift: np.ndarray | None, n_jobs: int | None) -> Design:
    design = make_design(X, may_shift=False, n_jobs=n_jobs)
    if shift is not None and isinstance(design, DenseDesign):
        design.shift = shift
    return design


def _call(
    partition: Partition,
    shift: np.ndarray | None,
    step: int,
    n_jobs: int | None,
    function: Callable[..., T],
    *arguments: Any,
) -> T:
    """Call ``function`` on every ``step``-th row of a partition. Each subsample is cached."""

    def all_rows() -> DesignPartition:
        design = _shifted_design(partition.X, shift, n_jobs)
        return DesignPartition(design=design, y=partition.y, weights=partition.weights)

    full = partition.cached(1, all_rows)
    part = partition.cached(step, full.subsample, step, -partition.first_row % step)
    return function(part, *arguments)
