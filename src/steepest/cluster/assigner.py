"""The assignment step of k-means: its interface, and the part that dense assigners share.

An assigner holds the labels of one partition's rows. There are three:

- ``ExhaustiveAssigner`` measures every distance. It suits few centres and features.
- ``BoundedAssigner`` skips the distances that the triangle inequality rules out.
- ``SparseAssigner`` multiplies a sparse matrix by the centres.

A centre is the mean of its previous members, so only rows that join or leave it can move it. An
assignment therefore returns the *changes*, (k, features + 4), which add up over blocks and
partitions. For each cluster they hold Σ ±w (x - centre) over those rows, then the columns below.
"""

import abc
import weakref
from typing import NamedTuple

import numpy as np

from steepest.cluster.blocks import (
    BlockLayout,
    PackedCentres,
    RowBlock,
    assigned_distances,
    pack_centres,
    update_centres,
)
from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import WIDE_SIMD_WIDTH
from steepest.core.partitions import Partition
from steepest.core.threads import sum_blocks

# The net change in weight and in rows, the rows that joined, and the decrease in inertia.
WEIGHT, COUNT, JOINED, DECREASE = range(-4, 0)


class FarRow(NamedTuple):
    """A row far from its centre, which an empty cluster may take over."""

    distance: float  # squared
    number: int  # in the whole table
    x: np.ndarray
    label: int
    weight: float


class Assigner(abc.ABC):
    """Rows of weight 0 get labels, but count nowhere."""

    labels: np.ndarray  # (rows,) int32
    first_row: int

    @abc.abstractmethod
    def assign(self, centres: np.ndarray) -> np.ndarray:
        """Label each row with its nearest centre, and return the changes."""

    @abc.abstractmethod
    def inertia(self) -> float:
        """The weighted sum of squared distances in the last assignment."""

    @abc.abstractmethod
    def farthest_rows(self, count: int) -> list[FarRow]:
        """Rows that include the ``count`` farthest in the last assignment. None is at a centre."""

    def relabel(self, new_labels: dict[int, int]) -> None:
        """Set the labels of some rows, given by their numbers in the whole table."""
        for number, label in new_labels.items():
            if 0 <= number - self.first_row < len(self.labels):
                self._relabel_row(number - self.first_row, label)

    def _relabel_row(self, row: int, label: int) -> None:
        self.labels[row] = label

    def drop_clusters(self, keep: np.ndarray) -> None:
        """Renumber the clusters after empty ones were removed. ``keep`` is a mask of the others."""
        # Only rows of weight 0 can belong to an empty cluster, and any label will do for them.
        self.labels[:] = np.maximum(np.cumsum(keep) - 1, 0)[self.labels]


class DenseAssigner(Assigner):
    """Shares a partition's blocks between threads. Subclasses assign one block."""

    def __init__(self, partition: Partition, n_jobs: int | None, layout: BlockLayout) -> None:
        self._padded_labels = padded_labels(partition.rows)
        self.labels, self.first_row = self._padded_labels[: partition.rows], partition.first_row
        self._partition = weakref.proxy(partition)  # It owns this object.
        self._layout, self._n_jobs = layout, n_jobs
        self._centres: PackedCentres
        self._is_first = self._needs_packing = True

    @abc.abstractmethod
    def _assign_block(self, block: RowBlock, changes: np.ndarray) -> None:
        """Update the block's labels, and add its rows that moved to ``changes``."""

    def assign(self, centres: np.ndarray) -> np.ndarray:
        if self._needs_packing:
            self._centres = pack_centres(centres, self._layout.scaling)
        else:
            update_centres(self._centres, centres, self._layout.scaling)
        blocks = self._layout.blocks(self._partition)
        changes = sum_blocks(self._block_changes, blocks, self._n_jobs)
        self._is_first = self._needs_packing = False
        return changes

    def _block_changes(self, block: RowBlock) -> np.ndarray:
        k, features = self._centres.exact.shape
        changes = np.zeros((k, features + 4))
        self._assign_block(block, changes)
        return changes

    def inertia(self) -> float:
        def block_inertia(block: RowBlock) -> float:
            distances = self._distances(block)
            return float((distances * block.weights if len(block.weights) else distances).sum())

        return sum_blocks(block_inertia, self._layout.blocks(self._partition), self._n_jobs)

    def farthest_rows(self, count: int) -> list[FarRow]:
        rows = []
        for block in self._layout.blocks(self._partition):
            weights = block.weights if len(block.weights) else np.ones(len(block.X))
            distances = self._distances(block) * (weights > 0)
            farthest = np.argpartition(-distances, min(count, len(distances) - 1))[:count]
            rows += [
                FarRow(
                    distance=distances[i],
                    number=self.first_row + block.span.start + i,
                    x=block.X[i].copy(),
                    label=self.labels[block.span.start + i],
                    weight=weights[i],
                )
                for i in farthest
                if distances[i] > 0
            ]
        return rows

    def drop_clusters(self, keep: np.ndarray) -> None:
        super().drop_clusters(keep)
        self._needs_packing = True

    def _distances(self, block: RowBlock) -> np.ndarray:
        return assigned_distances(block.X, self.labels[block.span], self._centres.exact)


def padded_labels(rows: int) -> np.ndarray:
    """Zeros with room behind them, because kernels read labels a whole SIMD vector at a time."""
    return np.zeros(rows + WIDE_SIMD_WIDTH, np.int32)


@kernel(allocates=False, reorder=True)
def add_changes(
    X: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    old_labels: np.ndarray,
    labels: np.ndarray,
    centres: np.ndarray,
    is_first: bool,
    changes: np.ndarray,
) -> None:
    """Add those of ``rows`` that have moved to ``changes``. ``old_labels`` go with ``rows``.

    In the first assignment every row joins a cluster, and leaves none.
    """
    for index in range(len(rows)):
        i = rows[index]
        old, new = np.uint32(old_labels[index]), np.uint32(labels[i])
        weight = weights[i] if len(weights) else 1.0
        if (is_first or old != new) and weight > 0:
            distance = _add_row(X, i, weight, centres, new, changes)
            changes[new, JOINED] += 1
            if not is_first:
                old_distance = _add_row(X, i, -weight, centres, old, changes)
                changes[new, DECREASE] += weight * (old_distance - distance)


@kernel(allocates=False, reorder=True, inline=True)
def _add_row(
    X: np.ndarray, i: int, weight: float, centres: np.ndarray, j: int, changes: np.ndarray
) -> float:
    """Add row ``i`` to cluster ``j``, or remove it with a negative weight. Returns |x - c|²."""
    distance = 0.0
    for f in range(X.shape[1]):
        difference = X[i, f] - centres[j, f]
        changes[j, f] += weight * difference
        distance += difference * difference
    changes[j, WEIGHT] += weight
    changes[j, COUNT] += 1.0 if weight > 0 else -1.0
    return distance
