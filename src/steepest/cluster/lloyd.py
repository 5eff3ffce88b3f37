"""Lloyd's algorithm: give each row its nearest centre, move each centre to the mean of its rows.

A step is a sum over ``Block``s of rows (see ``moves``), and all that follows it is (k, features).
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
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
from steepest.cluster.table import Crew, Table
from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import WIDE_LANES
from steepest.core.threads import sum_blocks

_MOVE, _EMPTY, _DONE = range(3)  # What a step's sum calls for.
_STEPS, _MOVES, _SETTLED = range(3)
_MOST_STEPS = 100_000


class Block:
    """A part's rows, with what is known of their place among one run's centres."""

    def __init__(self, part: Part, centres: Centres, labels: np.ndarray | None = None) -> None:
        self.part, rows = part, len(part.rows)
        self.sweeps = sweep_is_quicker(*centres.exact.shape)
        # Whole vectors are read.
        self.labels = np.zeros(rows + WIDE_LANES, np.int32)[:rows] if labels is None else labels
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
        distances = own_distances(self.part.rows, self.labels, points)
        return distances * weights if len(weights) else distances

    def inertia(self, points: np.ndarray) -> float:
        return float(self.weighted_distances(points, self.part.weights).sum())

    def farthest(self, points: np.ndarray, count: int, first_row: int) -> list["_Stray"]:
        rows, weights = self.part.rows, self.part.weights
        distances = self.weighted_distances(points, weights > 0)
        far = np.argpartition(-distances, min(count, len(distances) - 1))[:count]
        return [
            _Stray(
                distances[i],
                first_row + i,
                rows[i].copy(),
                self.labels[i],
                weights[i] if len(weights) else 1.0,
            )
            for i in far
            if distances[i] > 0
        ]

    def hand_over(self, i: int, cluster: int) -> None:
        self.labels[i], self.lower[:, i : i + 1] = cluster, 0


class _Stray(NamedTuple):
    distance: float
    number: int
    row: np.ndarray
    home: int
    weight: float


class _Blocks:
    """One partition's blocks. Only their labels are ``kept`` when the rows are let go."""

    def __init__(
        self, parts: list[Part], first_row: int, kept: list, centres: Centres, n_jobs: int | None
    ) -> None:
        labels = kept or [None] * len(parts)
        self.blocks = [Block(part, centres, own) for part, own in zip(parts, labels, strict=True)]
        kept[:] = [block.labels for block in self.blocks]
        self.first_row, self.kept, self.n_jobs = first_row, kept, n_jobs

    def reassign(self, centres: Centres, first: bool, add: bool) -> np.ndarray:
        return sum_blocks(methodcaller("reassign", centres, first, add), self.blocks, self.n_jobs)

    def inertia(self, points: np.ndarray) -> float:
        return sum_blocks(methodcaller("inertia", points), self.blocks, self.n_jobs)

    def farthest(self, points: np.ndarray, count: int) -> list[_Stray]:
        return [row for block, at in self._placed() for row in block.farthest(points, count, at)]

    def hand_over(self, clusters: dict[int, int]) -> None:
        for block, first_row in self._placed():
            for number, cluster in clusters.items():
                if 0 <= number - first_row < len(block.labels):
                    block.hand_over(number - first_row, cluster)

    def renumber(self, new_labels: np.ndarray) -> None:
        for labels in self.kept:
            labels[:] = new_labels[labels]

    def _placed(self) -> Iterable[tuple[Block, int]]:
        return zip(
            self.blocks, accumulate(map(len, self.kept), initial=self.first_row), strict=False
        )


class _Progress(NamedTuple):
    sizes: np.ndarray  # (k, 2): the weight and the rows of each cluster
    shifts: np.ndarray  # (k,) squared, in this step
    falls: np.ndarray  # by how much each move, with the assignment after it, lowered the inertia
    counters: np.ndarray  # at _STEPS, _MOVES and _SETTLED
    least_shift: float


@dataclass
class Run:
    centres: np.ndarray  # (clusters that have rows, features)
    labels: np.ndarray | None  # of rows in this process's memory
    history: np.ndarray  # the inertia at the start, and after each move
    steps: int


def lloyd(
    table: Table,
    start: np.ndarray,
    max_steps: int,
    least_shift: float,
    reseed: bool,
    n_jobs: int | None,
) -> Run:
    """Run from the centres ``start`` until no row changes cluster, or the centres' squared shifts
    add up to ``least_shift`` or less.
    """
    k, frame = len(start), table.cut.frame
    centres = grouped_centres(start, frame)
    crew = Crew(table, _Blocks)
    crew.start(centres, n_jobs)
    falls, counters = np.zeros(min(max_steps, _MOST_STEPS) + 1), np.zeros(3, np.intp)
    progress = _Progress(np.zeros((k, 2)), np.zeros(k), falls, counters, float(least_shift))
    while True:
        call, sums = _assign(crew, centres, progress)
        if call == _EMPTY and not reseed:
            sums = sums[progress.sizes[:, 1] > 0]
            centres, progress = _drop_empty(crew, centres, progress, n_jobs)
        elif call == _EMPTY and not _reseed(crew, centres.exact, sums, progress):
            call = _MOVE if sums[:, ARRIVALS].any() else _DONE
        if call == _DONE:
            break
        _move_centres(sums, progress, frame, centres)
    if not progress.sizes[:, 1].all():
        centres, progress = _drop_empty(crew, centres, progress, n_jobs)
        crew.map("reassign", centres, False, False)
    inertia = crew.sum("inertia", centres.exact)
    # Counted back from the measured end, so that no sum of squares is subtracted from another.
    history = np.cumsum([inertia, *falls[counters[_MOVES] : 0 : -1]])[::-1]
    labels = np.concatenate(crew.only.kept) if crew.only else None
    return Run(centres.exact, labels, history, int(counters[_STEPS]))


def _assign(crew: Crew, centres: Centres, progress: _Progress) -> tuple[int, np.ndarray]:
    blocks = crew.only.blocks if crew.only else []
    if len(blocks) == 1 and blocks[0].sweeps:
        sums = np.empty((len(centres.exact), centres.exact.shape[1] + 4))
        return _steps_on_one_block(*blocks[0].arguments(centres), progress, sums), sums
    first = bool(progress.counters[_STEPS] == 0)
    sums = crew.sum("reassign", centres, first, True)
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


def _reseed(crew: Crew, points: np.ndarray, sums: np.ndarray, progress: _Progress) -> bool:
    """Give each empty cluster one of the rows farthest from their centres, if any is off one."""
    sizes, shifts, falls, counters, _ = progress
    empty = np.flatnonzero(sizes[:, 1] == 0).tolist()
    strays, handed = crew.sum("farthest", points, len(empty)), {}
    for distance, number, row, home, weight in sorted(strays, key=lambda stray: -stray.distance):
        if empty and sizes[home, 1] > 1:
            handed[number] = cluster = empty.pop(0)
            sums[home, :WEIGHT] -= weight * (row - points[home])
            sizes[home] -= weight, 1
            shifts[cluster] = np.sum((row - points[cluster]) ** 2)
            points[cluster], sums[cluster], sizes[cluster] = row, 0, (weight, 1)
            falls[counters[_MOVES] + 1] += weight * distance
    crew.map("hand_over", handed)
    return bool(handed)


def _drop_empty(
    crew: Crew, centres: Centres, progress: _Progress, n_jobs: int | None
) -> tuple[Centres, _Progress]:
    kept = progress.sizes[:, 1] > 0
    centres = grouped_centres(centres.exact[kept], crew.table.cut.frame)
    # Only rows of weight 0 can belong to a dropped cluster, and any label will do for them.
    crew.map("renumber", np.maximum(np.cumsum(kept) - 1, 0))
    crew.start(centres, n_jobs)  # The bounds were for other groups of centres.
    return centres, progress._replace(sizes=progress.sizes[kept], shifts=progress.shifts[kept])


@kernel
def own_distances(rows: np.ndarray, labels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each row's squared distance to its own centre."""
    distances = np.empty(len(rows))
    for i in range(len(rows)):
        distances[i] = exact_distance(rows, i, points, np.uint32(labels[i]))
    return distances
