"""Lloyd's algorithm: give each row its nearest centre, move each centre to the mean of its rows.

A step is a sum over ``Block``s of rows (see ``moves``), and all that follows it is (k, features).
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from steepest.cluster.assignment import (
    Bounds,
    Centres,
    grouped_centres,
    note_drift,
    reassign_with_bounds,
)
from steepest.cluster.moves import ARRIVALS, FALL, MEMBERS, WEIGHT
from steepest.cluster.screening import Frame, Part, exact_distance
from steepest.cluster.sweep import reassign_by_sweep, sweep_is_quicker
from steepest.core.kernels import kernel
from steepest.core.threads import map_threads, sum_blocks
from steepest.core.vectors import WIDE_LANES

_MOVE, _EMPTY, _DONE = range(3)  # What a step's sum calls for.
_STEPS, _MOVES, _SETTLED = range(3)
_MOST_STEPS = 100_000


class Block:
    """A part's rows, with what is known of their place among one run's centres."""

    def __init__(self, part: Part, centres: Centres) -> None:
        self.part, rows = part, len(part.rows)
        self.sweeps = sweep_is_quicker(*centres.exact.shape)
        self.labels = np.zeros(rows + WIDE_LANES, np.int32)[:rows]  # Whole vectors are read.
        bounded = 0 if self.sweeps else rows
        self.upper = np.zeros(bounded, np.float32)
        self.lower = np.zeros((len(centres.group_drift), bounded), np.float32)

    def arguments(self, centres: Centres) -> tuple:
        part = self.part
        state = (
            (self.labels, part.panels)
            if self.sweeps
            else Bounds(self.labels, self.upper, self.lower)
        )
        return part.rows, part.weights, part.frame, centres, state

    def reassign(self, centres: Centres, first: bool = False, add: bool = True) -> np.ndarray:
        k, features = centres.exact.shape
        sums = np.zeros((k if add else 0, features + 4))
        reassign: Callable[..., None] = reassign_by_sweep if self.sweeps else reassign_with_bounds
        reassign(*self.arguments(centres), first, sums)
        return sums

    def weighted_distances(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each row's squared distance to its own centre, times its weight if there are any."""
        distances = np.empty(len(self.labels))
        _own_distances(self.part.rows, self.labels, points, distances)
        return distances * weights if len(weights) else distances

    def inertia(self, points: np.ndarray) -> float:
        return float(self.weighted_distances(points, self.part.weights).sum())

    def farthest(self, points: np.ndarray, count: int) -> list[tuple[float, int]]:
        distances = self.weighted_distances(points, self.part.weights > 0)
        far = np.argpartition(-distances, min(count, len(distances) - 1))[:count]
        return [(distances[i], i) for i in far if distances[i] > 0]

    def hand_over(self, i: int, cluster: int) -> None:
        self.labels[i], self.lower[:, i : i + 1] = cluster, 0


class _Progress(NamedTuple):
    sizes: np.ndarray  # (k, 2): the weight and the rows of each cluster
    shifts: np.ndarray  # (k,) squared, in this step
    falls: np.ndarray  # by how much each move, with the assignment after it, lowered the inertia
    counters: np.ndarray  # at _STEPS, _MOVES and _SETTLED
    least_shift: float


@dataclass
class Run:
    centres: np.ndarray  # (clusters that have rows, features)
    labels: np.ndarray
    history: np.ndarray  # the inertia at the start, and after each move
    steps: int


def lloyd(
    parts: list[Part],
    start: np.ndarray,
    max_steps: int,
    least_shift: float,
    reseed: bool,
    n_jobs: int | None,
) -> Run:
    """Run from the centres ``start`` until no row changes cluster, or the centres' squared shifts
    add up to ``least_shift`` or less.
    """
    k, frame = len(start), parts[0].frame
    centres = grouped_centres(start, frame)
    blocks = [Block(part, centres) for part in parts]
    falls, counters = np.zeros(min(max_steps, _MOST_STEPS) + 1), np.zeros(3, np.intp)
    progress = _Progress(np.zeros((k, 2)), np.zeros(k), falls, counters, float(least_shift))
    while True:
        call, sums = _assign(blocks, centres, progress, n_jobs)
        if call == _EMPTY and not reseed:
            sums = sums[progress.sizes[:, 1] > 0]
            centres, progress = _drop_empty(blocks, centres, progress)
        elif call == _EMPTY and not _reseed(blocks, centres.exact, sums, progress):
            call = _MOVE if sums[:, ARRIVALS].any() else _DONE
        if call == _DONE:
            break
        _move_centres(sums, progress, frame, centres)
    if not progress.sizes[:, 1].all():
        centres, progress = _drop_empty(blocks, centres, progress)
        map_threads(methodcaller("reassign", centres, add=False), blocks, n_jobs)
    inertia = sum_blocks(methodcaller("inertia", centres.exact), blocks, n_jobs)
    # Counted back from the measured end, so that no sum of squares is subtracted from another.
    history = np.cumsum([inertia, *falls[counters[_MOVES] : 0 : -1]])[::-1]
    labels = np.concatenate([block.labels for block in blocks])
    return Run(centres.exact, labels, history, int(counters[_STEPS]))


def _assign(
    blocks: list[Block], centres: Centres, progress: _Progress, n_jobs: int | None
) -> tuple[int, np.ndarray]:
    if len(blocks) == 1 and blocks[0].sweeps:
        sums = np.empty((len(centres.exact), centres.exact.shape[1] + 4))
        return _steps_on_one_block(*blocks[0].arguments(centres), progress, sums), sums
    first = bool(progress.counters[_STEPS] == 0)
    sums = sum_blocks(methodcaller("reassign", centres, first), blocks, n_jobs)
    return _tally(sums, progress), sums


@kernel
def _steps_on_one_block(
    rows: np.ndarray,
    weights: np.ndarray,
    frame: Frame,
    centres: Centres,
    state: Any,
    progress: _Progress,
    sums: np.ndarray,
) -> int:
    """Take the ordinary steps without returning to Python, which on few rows costs the most."""
    call = _MOVE
    while call == _MOVE:
        for j in range(len(sums)):
            for column in range(sums.shape[1]):
                sums[j, column] = 0.0
        first = progress.counters[_STEPS] == 0
        reassign_by_sweep(rows, weights, frame, centres, state, first, sums)
        call = _tally(sums, progress)
        if call == _MOVE:
            _move_centres(sums, progress, frame, centres)
    return call


@kernel(allocates=False)
def _tally(sums: np.ndarray, progress: _Progress) -> int:
    sizes, _, falls, counters, _ = progress
    arrivals, empty = 0.0, False
    for j in range(len(sums)):
        sizes[j, 1] += sums[j, MEMBERS]
        sizes[j, 0] = sizes[j, 0] + sums[j, WEIGHT] if sizes[j, 1] else 0.0
        falls[counters[_MOVES]] += max(sums[j, FALL], 0.0)
        arrivals += sums[j, ARRIVALS]
        empty |= sizes[j, 1] == 0
    if counters[_STEPS] == len(falls) - 1 or (counters[_SETTLED] and not empty):
        return _DONE
    counters[_STEPS] += 1
    return _EMPTY if empty else _MOVE if arrivals else _DONE


@kernel(allocates=False)
def _move_centres(sums: np.ndarray, progress: _Progress, frame: Frame, centres: Centres) -> None:
    """Move each centre to its mean, which lowers the inertia by weight x shift²."""
    sizes, shifts, falls, counters, least_shift = progress
    counters[_MOVES] += 1
    for j in range(len(sums)):
        if sizes[j, 0] > 0:
            squared = 0.0
            for f in range(centres.exact.shape[1]):
                before = centres.exact[j, f]
                centres.exact[j, f] += sums[j, f] / sizes[j, 0]
                squared += (centres.exact[j, f] - before) * (centres.exact[j, f] - before)
            shifts[j] += squared
            falls[counters[_MOVES]] += sizes[j, 0] * squared
    note_drift(shifts, frame, centres)
    total = 0.0
    for j in range(len(shifts)):
        total, shifts[j] = total + shifts[j], 0.0
    counters[_SETTLED] = total <= least_shift


def _reseed(blocks: list[Block], points: np.ndarray, sums: np.ndarray, progress: _Progress) -> bool:
    """Give each empty cluster one of the rows farthest from their centres, if any is off one."""
    sizes, shifts, falls, counters, _ = progress
    empty = np.flatnonzero(sizes[:, 1] == 0).tolist()
    wanted = len(empty)
    far = [(*row, block) for block in blocks for row in block.farthest(points, wanted)]
    for distance, i, block in sorted(far, key=lambda row: -row[0]):
        row, home, weights = block.part.rows[i], block.labels[i], block.part.weights
        if empty and sizes[home, 1] > 1:
            cluster, weight = empty.pop(0), weights[i] if len(weights) else 1.0
            block.hand_over(i, cluster)
            sums[home, :WEIGHT] -= weight * (row - points[home])
            sizes[home] -= weight, 1
            shifts[cluster] = np.sum((row - points[cluster]) ** 2)
            points[cluster], sums[cluster], sizes[cluster] = row, 0, (weight, 1)
            falls[counters[_MOVES] + 1] += weight * distance
    return len(empty) < wanted


def _drop_empty(
    blocks: list[Block], centres: Centres, progress: _Progress
) -> tuple[Centres, _Progress]:
    kept = progress.sizes[:, 1] > 0
    centres = grouped_centres(centres.exact[kept], blocks[0].part.frame)
    # Only rows of weight 0 can belong to a dropped cluster, and any label will do for them.
    new_labels = np.maximum(np.cumsum(kept) - 1, 0)
    for number, block in enumerate(blocks):
        blocks[number] = Block(block.part, centres)
        blocks[number].labels[:] = new_labels[block.labels]
    return centres, progress._replace(sizes=progress.sizes[kept], shifts=progress.shifts[kept])


@kernel(allocates=False)
def _own_distances(
    rows: np.ndarray, labels: np.ndarray, points: np.ndarray, distances: np.ndarray
) -> None:
    for i in range(len(rows)):
        distances[i] = exact_distance(rows, i, points, np.uint32(labels[i]))
