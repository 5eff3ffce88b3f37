"""Lloyd's algorithm: give each row its nearest centre, move each centre to the mean of its rows.

A step is a sum over ``Block``s of rows. Since a centre is the mean of its last members, only the
rows that join or leave pull on it, and only they are added up.
"""

from dataclasses import dataclass
from operator import methodcaller

import numpy as np

from steepest.cluster.assignment import (
    Bounds,
    Centres,
    assign_tile,
    grouped_centres,
    note_drift,
    room_for_doubtful,
    unknown_bounds,
)
from steepest.cluster.screening import Frame, exact_distance, tile_rows
from steepest.core.kernels import kernel
from steepest.core.threads import map_threads, sum_blocks
from steepest.core.validation import read_only

# A step's sum is (k, features + 4): the pull on each centre, Σ w (x - centre), then these columns.
_WEIGHT, _MEMBERS, _ARRIVALS, _FALL = range(-4, 0)
NO_WEIGHTS = read_only(np.zeros(0))


class Block:
    """Some rows, with what is known of their place among one run's centres."""

    def __init__(self, rows: np.ndarray, weights: np.ndarray, frame: Frame, centres: Centres):
        self.rows, self.weights, self.frame = rows, weights, frame
        self.bounds = unknown_bounds(len(rows), centres)
        self.tile = min(tile_rows(rows.shape[1]), len(rows))

    def reassign(self, centres: Centres, first: bool = False, add: bool = True) -> np.ndarray:
        k, features = centres.exact.shape
        sums = np.zeros((k if add else 0, features + 4))
        _reassign(self.rows, self.weights, self.frame, centres, self.bounds, self.tile, first, sums)
        return sums

    def distances(self, points: np.ndarray) -> np.ndarray:
        """Each row's squared distance to its own centre."""
        distances = np.empty(len(self.rows))
        _own_distances(self.rows, self.bounds.labels, points, distances)
        return distances

    def inertia(self, points: np.ndarray) -> float:
        distances = self.distances(points)
        return float((distances * self.weights if len(self.weights) else distances).sum())

    def farthest(self, points: np.ndarray, count: int) -> list[tuple[float, int]]:
        distances = self.distances(points) * (self.weights > 0 if len(self.weights) else 1)
        far = np.argpartition(-distances, min(count, len(distances) - 1))[:count]
        return [(distances[i], i) for i in far if distances[i] > 0]

    def hand_over(self, i: int, cluster: int) -> None:
        self.bounds.labels[i], self.bounds.lower[:, i] = cluster, 0


@dataclass
class Run:
    centres: np.ndarray  # (clusters that have rows, features)
    labels: np.ndarray
    history: np.ndarray  # the inertia at the start, and after each step
    steps: int


def lloyd(
    parts: list[tuple[np.ndarray, np.ndarray]],
    frame: Frame,
    start: np.ndarray,
    max_steps: int,
    least_shift: float,
    reseed: bool,
    n_jobs: int | None,
) -> Run:
    """Run from the centres ``start`` on ``parts``, each (rows, weights or ``NO_WEIGHTS``), until
    no row changes cluster or the centres' squared shifts add up to ``least_shift`` or less.
    """
    centres = grouped_centres(start, frame)
    blocks = [Block(rows, weights, frame, centres) for rows, weights in parts]
    sizes = np.zeros((len(start), 2))  # the weight and the members of each cluster
    falls, settled, steps = [0.0], False, 0
    while True:
        sums = sum_blocks(methodcaller("reassign", centres, steps == 0), blocks, n_jobs)
        fall, arrivals, empty = _tally(sums, sizes)
        falls[-1] += fall
        if steps == max_steps or (settled and not empty):
            break
        steps += 1
        shifts, fall = np.zeros(len(sizes)), 0.0
        if empty and reseed:
            fall = _reseed(blocks, centres.exact, sums, sizes, shifts)
        if not arrivals and not fall:
            break
        fall_by_moving, shift = _move_centres(sums, sizes, shifts, frame, centres)
        falls.append(fall + fall_by_moving)
        settled = shift <= least_shift
        if empty and not reseed:
            centres, sizes = _drop_empty(blocks, centres, sizes)
    if not sizes[:, 1].all():
        centres, sizes = _drop_empty(blocks, centres, sizes)
        map_threads(methodcaller("reassign", centres, add=False), blocks, n_jobs)
    inertia = sum_blocks(methodcaller("inertia", centres.exact), blocks, n_jobs)
    # Counted back from the measured end, so no sum of squares is ever subtracted from another.
    history = np.cumsum([inertia, *falls[:0:-1]])[::-1]
    labels = np.concatenate([block.bounds.labels for block in blocks])
    return Run(centres.exact, labels, history.copy(), steps)


def _reseed(
    blocks: list[Block], points: np.ndarray, sums: np.ndarray, sizes: np.ndarray, shifts: np.ndarray
) -> float:
    """Give each empty cluster one of the rows farthest from their centres. Returns the fall."""
    empty = np.flatnonzero(sizes[:, 1] == 0).tolist()
    far = [(*row, block) for block in blocks for row in block.farthest(points, len(empty))]
    fall = 0.0
    for distance, i, block in sorted(far, key=lambda row: -row[0]):
        home, weight = block.bounds.labels[i], block.weights[i] if len(block.weights) else 1.0
        if empty and sizes[home, 1] > 1:
            cluster = empty.pop(0)
            block.hand_over(i, cluster)
            sums[home, :_WEIGHT] -= weight * (block.rows[i] - points[home])
            sizes[home] -= weight, 1
            shifts[cluster] = np.sum((block.rows[i] - points[cluster]) ** 2)
            points[cluster], sums[cluster], sizes[cluster] = block.rows[i], 0, (weight, 1)
            fall += weight * distance
    return fall


def _drop_empty(
    blocks: list[Block], centres: Centres, sizes: np.ndarray
) -> tuple[Centres, np.ndarray]:
    kept = sizes[:, 1] > 0
    centres = grouped_centres(centres.exact[kept], blocks[0].frame)
    # Only rows of weight 0 can belong to a dropped cluster, and any label will do for them.
    new_labels = np.maximum(np.cumsum(kept) - 1, 0)
    for block in blocks:
        labels = new_labels[block.bounds.labels]
        block.bounds = unknown_bounds(len(labels), centres)
        block.bounds.labels[:] = labels
    return centres, sizes[kept]


@kernel
def _reassign(
    rows: np.ndarray,
    weights: np.ndarray,
    frame: Frame,
    centres: Centres,
    bounds: Bounds,
    tile: int,
    first: bool,
    sums: np.ndarray,
) -> None:
    doubtful = room_for_doubtful(tile, rows.shape[1], centres.group_size)
    for start in range(0, len(rows), tile):
        count = assign_tile(rows, start, frame, centres, bounds, doubtful)
        if len(sums):
            moves = doubtful.rows[:count], doubtful.labels
            _add_moves(rows, weights, moves, bounds.labels, centres.exact, first, sums)


@kernel(allocates=False, reorder=True)
def _add_moves(
    rows: np.ndarray,
    weights: np.ndarray,
    moves: tuple[np.ndarray, np.ndarray],
    labels: np.ndarray,
    points: np.ndarray,
    first: bool,
    sums: np.ndarray,
) -> None:
    positions, old_labels = moves
    for d in range(len(positions)):
        i = positions[d]
        old, new = np.uint32(old_labels[d]), np.uint32(labels[i])
        weight = weights[i] if len(weights) else 1.0
        if (first or old != new) and weight > 0:
            distance = _pull(rows, i, weight, points, new, sums)
            sums[new, _ARRIVALS] += 1
            if not first:
                sums[new, _FALL] += weight * (_pull(rows, i, -weight, points, old, sums) - distance)


@kernel(allocates=False, reorder=True, inline=True)
def _pull(
    rows: np.ndarray, i: int, weight: float, points: np.ndarray, j: int, sums: np.ndarray
) -> float:
    """Add row ``i`` to cluster ``j``, or with a negative weight take it away."""
    distance = 0.0
    for f in range(rows.shape[1]):
        difference = rows[i, f] - points[j, f]
        sums[j, f] += weight * difference
        distance += difference * difference
    sums[j, _WEIGHT] += weight
    sums[j, _MEMBERS] += 1.0 if weight > 0 else -1.0
    return distance


@kernel(allocates=False)
def _tally(sums: np.ndarray, sizes: np.ndarray) -> tuple[float, float, int]:
    fall, arrivals, empty = 0.0, 0.0, 0
    for j in range(len(sums)):
        sizes[j, 1] += sums[j, _MEMBERS]
        sizes[j, 0] = sizes[j, 0] + sums[j, _WEIGHT] if sizes[j, 1] else 0.0
        fall += max(sums[j, _FALL], 0.0)
        arrivals += sums[j, _ARRIVALS]
        empty += sizes[j, 1] == 0
    return fall, arrivals, empty


@kernel(allocates=False)
def _move_centres(
    sums: np.ndarray, sizes: np.ndarray, shifts: np.ndarray, frame: Frame, centres: Centres
) -> tuple[float, float]:
    """Move each centre to its mean, which lowers the inertia by weight x shift²."""
    fall = total_shift = 0.0
    for j in range(len(sums)):
        if sizes[j, 0] > 0:
            squared = 0.0
            for f in range(centres.exact.shape[1]):
                before = centres.exact[j, f]
                centres.exact[j, f] += sums[j, f] / sizes[j, 0]
                squared += (centres.exact[j, f] - before) ** 2
            shifts[j] += squared
            fall += sizes[j, 0] * squared
        total_shift += shifts[j]
    note_drift(shifts, frame, centres)
    return fall, total_shift


@kernel(allocates=False)
def _own_distances(
    rows: np.ndarray, labels: np.ndarray, points: np.ndarray, distances: np.ndarray
) -> None:
    for i in range(len(rows)):
        distances[i] = exact_distance(rows, i, points, np.uint32(labels[i]))
