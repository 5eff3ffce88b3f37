"""Assign rows by measuring the distance to every centre, for a SIMD vector of rows at a time.

With few centres and few features this takes a few cycles a row: less than keeping bounds would.
"""

from typing import NamedTuple

import numpy as np

from steepest.cluster.assigner import DenseAssigner, add_changes, padded_labels
from steepest.cluster.blocks import (
    MAX_SQUARED_NORM,
    DistanceScaling,
    PackedCentres,
    RowBlock,
    exact_nearest,
)
from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import (
    WIDE_SIMD_WIDTH,
    greater_equal_mask,
    load,
    multiply_add,
    select_greater,
    simd_max,
    simd_min,
    splat_wide,
    store,
    trailing_zeros,
)
from steepest.core.linalg.panels import MICROKERNEL_ROWS, score_tile

_CHUNK_ROWS = 512  # Rows that moved are added up while their chunk is still in the cache.
_CHUNK_PANELS = _CHUNK_ROWS // WIDE_SIMD_WIDTH


class ExhaustiveBlock(NamedTuple):
    """A ``RowBlock`` with its labels and the centres, as kernels take them."""

    X: np.ndarray
    weights: np.ndarray
    panels: np.ndarray
    scaling: DistanceScaling
    centres: PackedCentres
    labels: np.ndarray  # With room for a SIMD vector after the last row's.

    @classmethod
    def of(
        cls, rows: RowBlock, scaling: DistanceScaling, centres: PackedCentres, labels: np.ndarray
    ) -> "ExhaustiveBlock":
        return cls(rows.X, rows.weights, rows.panels(scaling), scaling, centres, labels)


class ExhaustiveAssigner(DenseAssigner):
    def only_block(self) -> ExhaustiveBlock | None:
        """The partition's block, if it has just one."""
        blocks = self._layout.blocks(self._partition)
        return self._with_labels(blocks[0]) if len(blocks) == 1 else None

    def _assign_block(self, block: RowBlock, changes: np.ndarray) -> None:
        assign_block(self._with_labels(block), self._is_first, changes)

    def _with_labels(self, block: RowBlock) -> ExhaustiveBlock:
        labels = self._padded_labels[block.span.start :]
        return ExhaustiveBlock.of(block, self._layout.scaling, self._centres, labels)


def label_short_rows(X: np.ndarray, scaling: DistanceScaling, centres: PackedCentres) -> np.ndarray:
    """The labels of rows that are seen only once; -1 for a row that is not finite."""
    rows = RowBlock(X, None, slice(None), cache_panels=False)
    block = ExhaustiveBlock.of(rows, scaling, centres, padded_labels(len(X)))
    assign_block(block, False, np.empty((0, 0)))
    return block.labels[: len(X)]


@kernel
def assign_block(block: ExhaustiveBlock, is_first: bool, changes: np.ndarray) -> None:
    """Update the labels, and add the rows that moved to ``changes`` unless that is empty."""
    X, weights, panels, _, centres, labels = block
    k = len(centres.exact)
    indices = np.empty(k + MICROKERNEL_ROWS, np.uint32)  # The centres, padded to whole tiles.
    for j in range(len(indices)):
        indices[j] = min(j, k - 1)
    scores = np.empty((k + MICROKERNEL_ROWS, WIDE_SIMD_WIDTH), np.float32)
    moved, old_labels = np.empty(_CHUNK_ROWS, np.uint32), np.empty(_CHUNK_ROWS, np.int32)
    for start in range(0, len(panels), _CHUNK_PANELS):
        count = _label_chunk(block, start, is_first, indices, scores, moved, old_labels)
        if len(changes):
            for i in moved[:count]:  # If all its distances overflow, a row takes the first centre.
                labels[i] = max(labels[i], 0)
            add_changes(
                X, weights, moved[:count], old_labels, labels, centres.exact, is_first, changes
            )


@kernel(allocates=False)
def _label_chunk(
    block: ExhaustiveBlock,
    start: int,
    is_first: bool,
    indices: np.ndarray,
    scores: np.ndarray,
    moved: np.ndarray,
    old_labels: np.ndarray,
) -> np.intp:
    """Label one chunk. Lists the rows whose label may have changed, and returns their number."""
    X, _, panels, (_, _, rounding), centres, labels = block
    (k, features), count = centres.scaled.shape, np.uint32(0)
    zero, one = splat_wide(0.0), splat_wide(1.0)
    for p in range(start, min(start + _CHUNK_PANELS, len(panels))):
        for j in range(0, k, MICROKERNEL_ROWS):
            score_tile(centres.scaled, indices[j:], panels[p : p + 1], scores[j:])
        # A score is -|x - c|² / 2, so the nearest centre has the highest.
        best = second = splat_wide(-np.inf)
        nearest = label = zero
        for j in range(k):
            score = multiply_add(centres.offsets[j], one, load(scores, j * WIDE_SIMD_WIDTH, zero))
            nearest = select_greater(score, best, label, nearest)
            second = simd_max(simd_min(best, score), second)
            best = simd_max(score, best)
            label = multiply_add(1.0, one, label)
        # A lead within the rounding error is a near tie. That error is relative to |x|² + |c|²,
        # which is at most 3|x|² + 2|x - c|².
        offsets = load(panels[p], features * WIDE_SIMD_WIDTH, zero)
        shortfall = multiply_add(-1.0 - 5.0 * rounding, best, second)
        near_ties = greater_equal_mask(multiply_add(-7.5 * rounding, offsets, shortfall), -1e-34)
        near_ties |= greater_equal_mask(multiply_add(-2.0, offsets, zero), MAX_SQUARED_NORM)
        change = multiply_add(-1.0, load(labels, p * WIDE_SIMD_WIDTH, zero), nearest)
        changed = greater_equal_mask(multiply_add(change, change, zero), 1)
        pending = -1 if is_first else near_ties | changed
        pending &= (1 << min(WIDE_SIMD_WIDTH, len(X) - p * WIDE_SIMD_WIDTH)) - 1
        store(scores, 0, nearest)
        while pending:
            lane = trailing_zeros(pending)
            pending &= pending - 1
            i = np.uint32(p * WIDE_SIMD_WIDTH + lane)
            moved[count], old_labels[count] = i, labels[i]
            count = np.uint32(count + 1)
            if near_ties >> lane & 1:
                labels[i] = exact_nearest(X, i, centres.exact)
            else:
                labels[i] = int(scores[0, lane])
    return np.intp(count)
