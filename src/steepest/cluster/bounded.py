"""Assign rows with Hamerly's bounds, kept for groups of centres as in Yinyang k-means.

Each row has an ``upper`` bound on the distance to its own centre, and for each group a ``lower``
bound on the distance to the group's other centres. When centres move, the triangle inequality
loosens the bounds by as much. While upper < lower, the group cannot hold a nearer centre, and is
not measured. Bounds are float32 in the scaled units of ``blocks``, and are rounded outwards.
"""

from typing import NamedTuple

import numpy as np

from steepest.cluster.assigner import DenseAssigner, add_changes
from steepest.cluster.blocks import (
    MAX_SQUARED_NORM,
    ROUND_DOWN,
    ROUND_UP,
    BlockLayout,
    DistanceScaling,
    PackedCentres,
    RowBlock,
    exact_nearest,
    scale_row,
    squared_distance,
)
from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import prefetch
from steepest.core.linalg.nearest import top_two
from steepest.core.linalg.panels import MICROKERNEL_ROWS, score_tile
from steepest.core.partitions import Partition

_TINY, _ZERO = np.float32(1e-34), np.float32(0)
_NO_BOUND = MAX_SQUARED_NORM  # Above every distance that is measured in float32.


class _DistanceBounds(NamedTuple):
    """Of one block. Bounds of 0 are valid: they make the row be measured in full."""

    labels: np.ndarray  # (rows,) int32
    upper: np.ndarray  # (rows,)
    lower: np.ndarray  # (groups, rows)
    group_size: int


class _ActiveRows(NamedTuple):
    """The rows of one chunk whose bounds do not settle their label."""

    rows: np.ndarray  # their indices in the block
    old_labels: np.ndarray
    scaled: np.ndarray  # (chunk, features)
    norms: np.ndarray
    best_lower: np.ndarray  # a lower bound on the distance to the best centre so far
    others_lower: np.ndarray  # the least lower bound on the distance to any other
    selected: np.ndarray  # those of the active rows that must search the current group
    scores: np.ndarray  # (MICROKERNEL_ROWS, group size)


class BoundedAssigner(DenseAssigner):
    def __init__(self, partition: Partition, n_jobs: int | None, layout: BlockLayout) -> None:
        super().__init__(partition, n_jobs, layout)
        self._bounds: dict[int, _DistanceBounds] = {}  # By the first row of their block.

    def _assign_block(self, block: RowBlock, changes: np.ndarray) -> None:
        bounds = self._bounds.get(block.span.start) or self._new_bounds(block)
        if self._partition.resident:  # For rows that do not fit in memory, nor would the bounds.
            self._bounds[block.span.start] = bounds
        scaling, centres = self._layout.scaling, self._centres
        _assign(block.X, block.weights, scaling, centres, bounds, self._is_first, changes)

    def _new_bounds(self, block: RowBlock) -> _DistanceBounds:
        group_size = _group_size(self._centres)
        groups = -(-len(self._centres.exact) // group_size)
        return _DistanceBounds(
            labels=self.labels[block.span],
            upper=np.zeros(len(block.X), np.float32),
            lower=np.zeros((groups, len(block.X)), np.float32),
            group_size=group_size,
        )

    def _relabel_row(self, row: int, label: int) -> None:
        super()._relabel_row(row, label)
        for start, bounds in self._bounds.items():
            if 0 <= row - start < len(bounds.labels):
                bounds.lower[:, row - start] = 0

    def drop_clusters(self, keep: np.ndarray) -> None:
        super().drop_clusters(keep)
        self._bounds.clear()  # The groups have changed.


def _group_size(centres: PackedCentres) -> int:
    """One centre, or a whole number of panels."""
    (k, features), (panels, _, lanes) = centres.exact.shape, centres.panels.shape
    if panels == 1 and features >= 4 * k:  # There is room for a bound on each centre, as in Elkan.
        return 1
    # With a group for every four features, the bounds take far less memory and time than the rows.
    # But a group of under 32 centres takes longer to bound than to measure.
    return lanes * max(-(-panels // max(features // 4, 1)), min(32 // lanes, panels))


@kernel
def _assign(
    X: np.ndarray,
    weights: np.ndarray,
    scaling: DistanceScaling,
    centres: PackedCentres,
    bounds: _DistanceBounds,
    is_first: bool,
    changes: np.ndarray,
) -> None:
    """Update the labels and bounds of one block, and add the rows that moved to ``changes``."""
    chunk = min(max(2**16 // X.shape[1], 32), 1024, len(X))  # Rows that fit in the cache.
    width = max(bounds.group_size, centres.panels.shape[2])
    active = _ActiveRows(
        rows=np.empty(chunk, np.uint32),
        old_labels=np.empty(chunk, np.int32),
        scaled=np.empty((chunk, X.shape[1]), np.float32),
        norms=np.empty(chunk, np.float32),
        best_lower=np.empty(chunk, np.float32),
        others_lower=np.empty(chunk, np.float32),
        selected=np.empty(chunk + MICROKERNEL_ROWS, np.uint32),
        scores=np.empty((MICROKERNEL_ROWS, width), np.float32),
    )
    for start in range(0, len(X), chunk):
        count = _loosen_bounds(start, min(chunk, len(X) - start), centres, bounds, active)
        count = _tighten_upper_bounds(X, count, scaling, centres, bounds, active)
        if bounds.group_size == 1:
            _search_single_panel(count, scaling.rounding, centres, bounds, active)
        else:
            for group in range(len(bounds.lower)):
                _search_group(group, count, scaling.rounding, centres, bounds, active)
        for a in range(count):
            i = active.rows[a]
            if not active.others_lower[a] > bounds.upper[i]:
                _resolve_near_tie(X, i, active.best_lower[a], scaling.scale, centres, bounds)
        moved = active.rows[:count]
        add_changes(
            X, weights, moved, active.old_labels, bounds.labels, centres.exact, is_first, changes
        )


@kernel
def label_rows(X: np.ndarray, scaling: DistanceScaling, centres: PackedCentres) -> np.ndarray:
    """Without bounds, for rows that are seen only once. A row that is not finite gets -1."""
    width = len(centres.panels) * centres.panels.shape[2]
    scaled = np.empty((MICROKERNEL_ROWS, X.shape[1]), np.float32)
    norms = np.empty(MICROKERNEL_ROWS, np.float32)
    scores = np.empty((MICROKERNEL_ROWS, width), np.float32)
    indices, labels = np.empty(MICROKERNEL_ROWS, np.uint32), np.empty(len(X), np.int32)
    for first in range(0, len(X), MICROKERNEL_ROWS):
        for t in range(MICROKERNEL_ROWS):
            norms[t] = scale_row(X, min(first + t, len(X) - 1), scaling, scaled, t)
            indices[t] = t
        score_tile(scaled, indices, centres.panels, scores)
        for t in range(min(MICROKERNEL_ROWS, len(X) - first)):
            column, best, second = top_two(scores, t, width)
            j, norm = np.uint32(min(column, len(centres.offsets) - 1)), norms[t]
            upper = _upper_bound(norm, best, centres.offsets[j], scaling.rounding)
            is_clear = norm < MAX_SQUARED_NORM and upper < _sqrt_down(norm - (second + second))
            labels[first + t] = j if is_clear else exact_nearest(X, first + t, centres.exact)
    return labels


@kernel(allocates=False)
def _loosen_bounds(
    start: int, size: int, centres: PackedCentres, bounds: _DistanceBounds, active: _ActiveRows
) -> np.intp:
    """Apply the triangle inequality. Rows whose bounds cross become active; returns how many."""
    k = len(centres.drift)
    least, labels, upper = active.best_lower, bounds.labels[start:], bounds.upper[start:]
    for i in range(size):
        least[i] = _NO_BOUND
    for group in range(len(bounds.lower)):
        lower, drift = bounds.lower[group][start:], _ZERO
        for j in range(group * bounds.group_size, min((group + 1) * bounds.group_size, k)):
            drift = max(drift, centres.drift[j])
        for i in range(size):
            lower[i] = bound = (lower[i] - drift) * ROUND_DOWN
            least[i] = bound if bound < least[i] else least[i]
    count = np.uint32(0)
    for i in range(size):
        upper[i] = bound = (upper[i] + centres.drift[np.uint32(labels[i])]) * ROUND_UP
        active.rows[count] = start + i
        active.others_lower[count] = least[i]
        count = np.uint32(count + (not bound < least[i]))  # A branch would mispredict.
    return np.intp(count)


@kernel(allocates=False)
def _tighten_upper_bounds(
    X: np.ndarray,
    count: int,
    scaling: DistanceScaling,
    centres: PackedCentres,
    bounds: _DistanceBounds,
    active: _ActiveRows,
) -> np.intp:
    """Measure each active row's distance to its own centre. Returns how many stay active."""
    kept, features = np.uint32(0), X.shape[1]
    ahead = 1 + 512 // (features + 16)
    for a in range(count):
        i, upcoming = active.rows[a], np.intp(active.rows[min(a + ahead, count - 1)])
        for f in range(0, features, 64 // X.itemsize):
            prefetch(X, upcoming * features + f)
        label = np.uint32(bounds.labels[i])
        squared = squared_distance(X, i, centres.exact, label) * scaling.scale * scaling.scale
        bounds.upper[i] = upper = _sqrt_up(np.float32(squared))
        active.rows[kept], active.old_labels[kept] = i, label
        active.best_lower[kept] = _sqrt_down(np.float32(squared))
        kept = np.uint32(kept + (not upper < active.others_lower[a]))
    for a in range(np.intp(kept)):
        norm = scale_row(X, active.rows[a], scaling, active.scaled, a)
        in_range = norm < MAX_SQUARED_NORM
        active.norms[a] = norm if in_range else np.nan  # NaN gives lower bounds of 0.
        active.others_lower[a] = _NO_BOUND if in_range else _ZERO
    return np.intp(kept)


@kernel(allocates=False)
def _search_group(
    group: int,
    count: int,
    rounding: float,
    centres: PackedCentres,
    bounds: _DistanceBounds,
    active: _ActiveRows,
) -> None:
    """Measure the centres of one group, for the active rows that it may be nearer to."""
    labels, upper, lower, _ = bounds
    selected, size, lanes = active.selected, bounds.group_size, centres.panels.shape[2]
    panels = centres.panels[group * size // lanes : (group + 1) * size // lanes]
    n_selected = 0
    for a in range(count):
        i = active.rows[a]
        selected[np.uint32(n_selected)] = a
        n_selected += not upper[i] < lower[group, i]
    for t in range(MICROKERNEL_ROWS):
        selected[n_selected + t] = 0
    for first in range(0, n_selected, MICROKERNEL_ROWS):
        score_tile(active.scaled, selected[first:], panels, active.scores)
        for t in range(min(MICROKERNEL_ROWS, n_selected - first)):
            a = selected[np.uint32(first + t)]
            i, norm = active.rows[a], active.norms[a]
            column, best, second = top_two(active.scores, t, len(panels) * lanes)
            j = np.uint32(min(group * size + column, len(centres.offsets) - 1))
            bound = _sqrt_down(norm - (best + best))
            next_bound = _sqrt_down(norm - (second + second))
            new_upper = _upper_bound(norm, best, centres.offsets[j], rounding)
            if j == labels[i]:
                bound = next_bound
            elif new_upper < upper[i]:
                old_group = np.uint32(labels[i]) // np.uint32(size)
                lower[old_group, i] = min(lower[old_group, i], active.best_lower[a])
                active.others_lower[a] = min(active.others_lower[a], active.best_lower[a])
                labels[i], upper[i], active.best_lower[a] = j, new_upper, bound
                bound = next_bound
            lower[group, i] = bound
            active.others_lower[a] = min(active.others_lower[a], bound)


@kernel(allocates=False)
def _search_single_panel(
    count: int,
    rounding: float,
    centres: PackedCentres,
    bounds: _DistanceBounds,
    active: _ActiveRows,
) -> None:
    """For groups of one centre. All centres share a panel, so one product measures them all."""
    labels, upper, lower, _ = bounds
    for first in range(0, count, MICROKERNEL_ROWS):
        for t in range(MICROKERNEL_ROWS):
            active.selected[t] = min(first + t, count - 1)
        score_tile(active.scaled, active.selected, centres.panels, active.scores)
        for t in range(min(MICROKERNEL_ROWS, count - first)):
            a = first + t
            i, norm = active.rows[a], active.norms[a]
            for j in range(len(lower)):
                lower[j, i] = _sqrt_down(norm - np.float32(2) * active.scores[t, j])
            column, best, second = top_two(active.scores, t, active.scores.shape[1])
            labels[i] = j = min(column, len(lower) - 1)
            upper[i] = _upper_bound(norm, best, centres.offsets[j], rounding)
            active.best_lower[a], lower[j, i] = lower[j, i], _NO_BOUND
            next_bound = _sqrt_down(norm - (second + second))
            active.others_lower[a] = min(active.others_lower[a], next_bound)


@kernel(allocates=False)
def _resolve_near_tie(
    X: np.ndarray,
    i: int,
    best_lower: float,
    scale: float,
    centres: PackedCentres,
    bounds: _DistanceBounds,
) -> None:
    """Measure in float64 the groups that the bounds leave open. The first centre wins a tie."""
    labels, upper, lower, _ = bounds
    label, size = labels[i], bounds.group_size
    lower[label // size, i] = min(lower[label // size, i], best_lower)
    least = np.inf
    for group in range(len(lower)):
        if not upper[i] < lower[group, i]:
            for j in range(group * size, min((group + 1) * size, len(centres.exact))):
                squared = squared_distance(X, i, centres.exact, j)
                if squared < least:
                    least, labels[i] = squared, j
    upper[i] = _sqrt_up(np.float32(least * scale * scale))


@kernel(allocates=False, inline=True)
def _upper_bound(norm: float, score: float, offset: float, rounding: float) -> np.float32:
    """An upper bound on a distance: its float32 value plus the largest rounding error."""
    error = np.float32(2.5) * rounding * (norm - (offset + offset))
    return _sqrt_up(norm - (score + score) + error)


@kernel(allocates=False, inline=True)
def _sqrt_up(squared: np.float32) -> np.float32:
    return np.sqrt(squared + _TINY) * ROUND_UP


@kernel(allocates=False, inline=True)
def _sqrt_down(squared: np.float32) -> np.float32:
    """A lower bound on the root, even if ``squared`` has underflowed, overflowed or is NaN."""
    squared = squared - _TINY if squared > _TINY else _ZERO
    return np.sqrt(squared if squared < MAX_SQUARED_NORM else MAX_SQUARED_NORM) * ROUND_DOWN
