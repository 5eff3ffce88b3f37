"""Lloyd's algorithm: assign each row to its nearest centre, move each centre to the mean of its
rows, and repeat.

Only the assigners read the rows. This loop works on (k, features) arrays, so it is the same for
dense and sparse rows, in memory, in files and on a cluster.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steepest.cluster.assigner import COUNT, DECREASE, JOINED, WEIGHT, FarRow
from steepest.cluster.blocks import update_centres
from steepest.cluster.exhaustive import ExhaustiveAssigner, ExhaustiveBlock, assign_block
from steepest.cluster.training_data import KMeansData
from steepest.core.jit.kernels import kernel
from steepest.core.worker_state import WorkerState


@dataclass
class LloydResult:
    centres: np.ndarray  # (clusters that are not empty, features)
    labels: np.ndarray | None  # None unless the rows are in this process
    inertias: np.ndarray  # at the start, and after each update of the centres
    n_iter: int


class _ClusterSizes(NamedTuple):
    weights: np.ndarray  # (k,)
    counts: np.ndarray  # (k,) rows of weight above 0


def lloyd(
    data: KMeansData,
    initial_centres: np.ndarray,
    *,
    max_iter: int,
    tol: float,
    reseed: bool,
    n_jobs: int | None,
) -> LloydResult:
    """Iterate until no row changes cluster, or the centres' squared shifts sum to ``tol`` or less.

    An empty cluster is moved to the farthest row if ``reseed``, and is otherwise dropped.
    """
    centres = np.array(initial_centres, np.float64, order="C")
    sizes = _ClusterSizes(weights=np.zeros(len(centres)), counts=np.zeros(len(centres)))
    assigners = WorkerState(data.partitions, data.make_assigner, n_jobs)
    exhaustive = assigners.local if isinstance(assigners.local, ExhaustiveAssigner) else None
    changes = assigners.sum("assign", centres)
    any_moved, any_empty, _ = _count_changes(changes, sizes, 0.0)
    decreases: list[float] = []  # Of the inertia, by each update with the assignment after it.
    n_iter, has_converged = 0, False
    while n_iter < max_iter and (any_empty or not has_converged):
        if exhaustive and any_moved and not any_empty and (block := exhaustive.only_block()):
            new_decreases = np.empty(min(max_iter - n_iter, 100))
            count, has_converged, any_moved, any_empty = _iterate_on_block(
                block, centres, changes, sizes, float(tol), new_decreases
            )
            decreases.extend(new_decreases[:count])
            n_iter += count
            continue

        n_iter += 1
        shift = decrease = 0.0
        if any_empty and reseed:
            shift, decrease = _reseed_empty(assigners, centres, sizes, changes)
        elif any_empty:
            changes = changes[sizes.counts > 0]
            centres, sizes = _drop_empty(assigners, centres, sizes)
        if not (any_moved or shift):
            break

        shift, decrease = _move_to_means(centres, changes, sizes.weights, shift, decrease)
        changes = assigners.sum("assign", centres)
        any_moved, any_empty, decrease = _count_changes(changes, sizes, decrease)
        decreases.append(decrease)
        has_converged = shift <= tol

    if not sizes.counts.all():
        centres, sizes = _drop_empty(assigners, centres, sizes)
        assigners.sum("assign", centres)  # Rows of weight 0 need a centre that remains.
    # The history is summed backwards from the measured end, so no large sums are subtracted.
    inertias = np.cumsum([assigners.sum("inertia"), *decreases[::-1]])[::-1]
    labels = assigners.local.labels if assigners.local else None
    return LloydResult(centres=centres, labels=labels, inertias=inertias, n_iter=n_iter)


@kernel
def _iterate_on_block(
    block: ExhaustiveBlock,
    centres: np.ndarray,
    changes: np.ndarray,
    sizes: _ClusterSizes,
    tol: float,
    decreases: np.ndarray,
) -> tuple[int, bool, bool, bool]:
    """Up to ``len(decreases)`` iterations in which rows move and no cluster is empty.

    On a few thousand rows, returning to Python takes as long as an iteration, and holds the GIL.
    Returns the number made, and the last one's ``has_converged``, ``any_moved`` and ``any_empty``.
    """
    count, has_converged, any_moved, any_empty = 0, False, True, False
    while count < len(decreases) and any_moved and not (any_empty or has_converged):
        shift, decrease = _move_to_means(centres, changes, sizes.weights, 0.0, 0.0)
        update_centres(block.centres, centres, block.scaling)
        changes.fill(0.0)
        assign_block(block, np.bool_(False), changes)
        any_moved, any_empty, decreases[count] = _count_changes(changes, sizes, decrease)
        count, has_converged = count + 1, shift <= tol
    return count, has_converged, any_moved, any_empty


@kernel(allocates=False)
def _count_changes(
    changes: np.ndarray, sizes: _ClusterSizes, decrease: float
) -> tuple[bool, bool, float]:
    """Update the cluster sizes. Returns whether any row moved, whether any cluster is empty, and
    ``decrease`` plus the assignment's decrease in inertia.
    """
    weights, counts = sizes
    any_moved = any_empty = False
    for j in range(len(changes)):
        counts[j] += changes[j, COUNT]
        weights[j] = weights[j] + changes[j, WEIGHT] if counts[j] else 0.0
        decrease += max(changes[j, DECREASE], 0.0)
        any_moved |= changes[j, JOINED] > 0
        any_empty |= counts[j] == 0
    return any_moved, any_empty, decrease


@kernel(allocates=False)
def _move_to_means(
    centres: np.ndarray, changes: np.ndarray, weights: np.ndarray, shift: float, decrease: float
) -> tuple[float, float]:
    """The update step: c += Σ ±w (x - c) / Σw, which lowers the inertia by Σw |Δc|².

    Returns ``shift`` plus all |Δc|², and ``decrease`` plus that decrease in inertia.
    """
    for j in range(len(centres)):
        if weights[j] > 0:
            squared = 0.0
            for f in range(centres.shape[1]):
                before = centres[j, f]
                centres[j, f] += changes[j, f] / weights[j]
                squared += (centres[j, f] - before) * (centres[j, f] - before)
            shift += squared
            decrease += weights[j] * squared
    return shift, decrease


def _reseed_empty(
    assigners: WorkerState, centres: np.ndarray, sizes: _ClusterSizes, changes: np.ndarray
) -> tuple[float, float]:
    """Move each empty cluster's centre to one of the rows farthest from their own, in place.

    Returns the centres' squared shifts and the decrease in inertia: 0 if all rows are at centres.
    """
    empty = np.flatnonzero(sizes.counts == 0).tolist()
    far_rows: list[FarRow] = assigners.sum("farthest_rows", len(empty))
    new_labels, shift, decrease = {}, 0.0, 0.0
    for row in sorted(far_rows, key=lambda row: -row.distance):
        if empty and sizes.counts[row.label] > 1:
            changes[row.label, :WEIGHT] -= row.weight * (row.x - centres[row.label])
            sizes.weights[row.label] -= row.weight
            sizes.counts[row.label] -= 1
            new_labels[row.number] = cluster = empty.pop(0)
            shift += np.sum((row.x - centres[cluster]) ** 2)
            decrease += row.weight * row.distance
            centres[cluster], changes[cluster] = row.x, 0
            sizes.weights[cluster], sizes.counts[cluster] = row.weight, 1
    assigners.map("relabel", new_labels)
    return shift, decrease


def _drop_empty(
    assigners: WorkerState, centres: np.ndarray, sizes: _ClusterSizes
) -> tuple[np.ndarray, _ClusterSizes]:
    keep = sizes.counts > 0
    assigners.map("drop_clusters", keep)
    return centres[keep], _ClusterSizes(weights=sizes.weights[keep], counts=sizes.counts[keep])
