"""Greedy k-means++: draw a few rows, each with a probability proportional to its weight times its
squared distance from the nearest centre so far, and keep the one that lowers the inertia most.
"""

import abc
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from steepest.cluster.blocks import (
    BlockLayout,
    DistanceScaling,
    RowBlock,
    scale_centres,
    squared_distance,
)
from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import (
    WIDE_SIMD_WIDTH,
    greater_equal_mask,
    load,
    multiply_add,
    reduce_add,
    simd_max,
    splat_wide,
    store,
    trailing_zeros,
)
from steepest.core.linalg.panels import MICROKERNEL_ROWS, score_tile
from steepest.core.partitions import Partition
from steepest.core.threads import map_threads, sum_blocks
from steepest.core.worker_state import WorkerState

# They share one pass over the rows, so eight cost little more than two.
CANDIDATES = MICROKERNEL_ROWS


def kmeans_plus_plus(
    seeders: WorkerState, k: int, rng: np.random.Generator, first_draws: int = CANDIDATES
) -> np.ndarray:
    """``k`` of the rows, or fewer when no distinct row is left.

    The first centre is the first of ``first_draws`` rows that are drawn by weight alone.
    """
    if isinstance(seeders.local, DenseSeeder) and len(seeders.local.blocks) == 1:
        return _seed_on_block(seeders.local.blocks[0], rng.random((k, CANDIDATES)))
    centres: list[np.ndarray] = []
    potentials = seeders.map("potential")
    while len(centres) < k and any(potentials):
        edges = [0.0, *accumulate(potentials)]
        targets = rng.random(CANDIDATES if centres else first_draws) * edges[-1]
        candidates = seeders.sum("draw", targets, edges)
        best = _first_best(seeders.sum("gains", candidates)) if centres else 0
        centres.append(candidates[best].copy())
        if len(centres) < k:
            potentials = seeders.map("add_centre", candidates, best, len(centres) == 1)
    return np.array(centres)


@kernel
def _seed_on_block(block: "_SeedingBlock", draws: np.ndarray) -> np.ndarray:
    """The same rounds without returning to Python, which on few rows doubles their time."""
    k, features = len(draws), block.X.shape[1]
    centres, candidates = np.empty((k, features)), np.empty((CANDIDATES, features))
    for j in range(k):
        if block.cumulative[-1] == 0:
            return centres[:j]
        _draw(block, draws[j] * block.cumulative[-1], candidates)
        best = _first_best(_gains(block, candidates)) if j else 0
        for f in range(features):
            centres[j, f] = candidates[best, f]
        if j + 1 < k:
            _add_centre(candidates, best, j == 0, block)
    return centres


@kernel(allocates=False)
def _first_best(gains: np.ndarray) -> int:
    """The index of the largest gain. Of gains that differ only by rounding, the first wins."""
    best = 0
    for index, gain in enumerate(gains):
        if gain > gains[best] * (1 + 1e-5):
            best = index
    return best


class Seeder(abc.ABC):
    """One partition's part of k-means++. Its rows must stay in memory.

    A row's *potential* is its weight times its squared distance to the nearest centre, or its
    weight alone before there is one. Any constant factor may be applied to all rows.
    """

    number: int  # of the partition

    @abc.abstractmethod
    def potential(self) -> float:
        """The sum over the partition's rows."""

    def draw(self, targets: np.ndarray, edges: list[float]) -> np.ndarray:
        """The rows at ``targets`` on the cumulative potential, or zeros if in another partition.

        ``edges`` is the cumulative potential at the start of each partition, and at the end.
        """
        start, stop = edges[self.number : self.number + 2]
        return self._rows_at(np.where(targets < stop, targets - start, -1.0))

    @abc.abstractmethod
    def _rows_at(self, targets: np.ndarray) -> np.ndarray:
        """As ``draw``, counted from this partition's start. A negative target gives zeros."""

    @abc.abstractmethod
    def gains(self, candidates: np.ndarray) -> np.ndarray:
        """By how much each candidate would lower the potential."""

    @abc.abstractmethod
    def add_centre(self, candidates: np.ndarray, chosen: int, is_first: bool) -> float:
        """Make a centre of one of the last candidates, and return the new potential."""


class _SeedingBlock(NamedTuple):
    X: np.ndarray
    scaling: DistanceScaling
    panels: np.ndarray
    weights: np.ndarray  # (panels, lanes), at most 1; 0 in spare lanes
    closest: np.ndarray  # (panels, lanes): half the scaled squared distance to the nearest centre
    maybe_closer: np.ndarray  # (panels, candidates): a bit for each row that may be nearer to it
    cumulative: np.ndarray  # (panels,): the running sum of weights * closest


class DenseSeeder(Seeder):
    """Compares candidates in float32, and measures only the chosen one in float64."""

    def __init__(
        self, partition: Partition, n_jobs: int | None, layout: BlockLayout, max_weight: float
    ) -> None:
        def prepare(block: RowBlock) -> _SeedingBlock:
            panels = block.panels(layout.scaling)
            weights = np.zeros((len(panels), WIDE_SIMD_WIDTH), np.float32)
            relative_weights = block.weights / max_weight if len(block.weights) else 1
            weights.ravel()[: len(block.X)] = relative_weights
            return _SeedingBlock(
                X=block.X,
                scaling=layout.scaling,
                panels=panels,
                weights=weights,
                closest=np.ones_like(weights),
                maybe_closer=np.full((len(panels), CANDIDATES), 2**32 - 1, np.uint32),
                cumulative=np.cumsum(weights.sum(axis=1), dtype=np.float64),
            )

        self.number, self._n_jobs = partition.number, n_jobs
        self.blocks = map_threads(prepare, layout.blocks(partition), n_jobs)

    def potential(self) -> float:
        return float(sum(block.cumulative[-1] for block in self.blocks))

    def _rows_at(self, targets: np.ndarray) -> np.ndarray:
        candidates = np.zeros((CANDIDATES, self.blocks[0].X.shape[1]))
        for block in self.blocks:
            _draw(block, targets, candidates)
        return candidates

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        return sum_blocks(lambda block: _gains(block, candidates), self.blocks, self._n_jobs)

    def add_centre(self, candidates: np.ndarray, chosen: int, is_first: bool) -> float:
        map_threads(partial(_add_centre, candidates, chosen, is_first), self.blocks, self._n_jobs)
        return self.potential()


@kernel(allocates=False)
def _draw(block: _SeedingBlock, targets: np.ndarray, candidates: np.ndarray) -> None:
    """Copy out the row at each target that is not negative, and subtract this block's potential.

    A target beyond this block stays positive, so a later block overwrites its row.
    """
    cumulative = block.cumulative
    for c in range(len(targets)):
        if targets[c] >= 0 and cumulative[-1] > 0:
            p, last = 0, len(cumulative) - 1
            while p < last:
                middle = (p + last) // 2
                if cumulative[middle] > targets[c] or cumulative[middle] == cumulative[-1]:
                    last = middle
                else:
                    p = middle + 1
            total, drawn = cumulative[p - 1] if p else 0.0, 0
            for lane in range(WIDE_SIMD_WIDTH):
                potential = block.closest[p, lane] * block.weights[p, lane]
                drawn = lane if potential > 0 and total <= targets[c] else drawn
                total += potential
            for f in range(candidates.shape[1]):
                candidates[c, f] = block.X[p * WIDE_SIMD_WIDTH + drawn, f]
            targets[c] -= cumulative[-1]


@kernel
def _gains(block: _SeedingBlock, candidates: np.ndarray) -> np.ndarray:
    """Each candidate's approximate decrease in potential. Also fills ``maybe_closer``."""
    scaled, offsets = np.empty(candidates.shape, np.float32), np.empty(CANDIDATES, np.float32)
    scale_centres(candidates, block.scaling, scaled, offsets)
    scores, sums = np.empty((2, CANDIDATES, WIDE_SIMD_WIDTH), np.float32), np.empty(CANDIDATES)
    indices = np.empty(CANDIDATES, np.uint32)
    for c in range(CANDIDATES):
        indices[c] = c
        store(scores[1], c * WIDE_SIMD_WIDTH, splat_wide(0.0))
    _add_gains(block, scaled, offsets, indices, scores[0], scores[1])
    for c in range(CANDIDATES):
        sums[c] = reduce_add(load(scores[1], c * WIDE_SIMD_WIDTH, splat_wide(0.0)))
    return sums


@kernel(allocates=False)
def _add_gains(
    block: _SeedingBlock,
    scaled: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    scores: np.ndarray,
    gains: np.ndarray,
) -> None:
    zero, one = splat_wide(0.0), splat_wide(1.0)
    for p in range(len(block.panels)):
        score_tile(scaled, indices, block.panels[p : p + 1], scores)
        closest = load(block.closest, p * WIDE_SIMD_WIDTH, zero)
        weights = load(block.weights, p * WIDE_SIMD_WIDTH, zero)
        for c in range(CANDIDATES):
            offset = c * WIDE_SIMD_WIDTH
            score = multiply_add(offsets[c], one, load(scores, offset, zero))
            improvement = multiply_add(1.0, score, closest)
            block.maybe_closer[p, c] = greater_equal_mask(improvement, 0.0)
            gain = multiply_add(weights, simd_max(improvement, zero), load(gains, offset, zero))
            store(gains, offset, gain)


@kernel(allocates=False)
def _add_centre(candidates: np.ndarray, chosen: int, is_first: bool, block: _SeedingBlock) -> None:
    """Update ``closest`` in float64, so that duplicates of a centre get a probability of 0."""
    zero, total = splat_wide(0.0), 0.0
    to_scaled_half = 0.5 * np.float64(block.scaling.scale) * block.scaling.scale
    for p in range(len(block.panels)):
        rows, closest = block.X[p * WIDE_SIMD_WIDTH : (p + 1) * WIDE_SIMD_WIDTH], block.closest[p]
        maybe_closer = np.int64(block.maybe_closer[p, chosen]) & ((1 << len(rows)) - 1)
        while maybe_closer:
            lane = np.uint32(trailing_zeros(maybe_closer))
            maybe_closer &= maybe_closer - 1
            squared = squared_distance(rows, lane, candidates, chosen)
            half = min(max(squared * to_scaled_half, 1e-30), 1e30) if squared else 0.0
            closest[lane] = half if is_first else min(half, closest[lane])
        weights = load(block.weights, p * WIDE_SIMD_WIDTH, zero)
        total += reduce_add(multiply_add(weights, load(closest, 0, zero), zero))
        block.cumulative[p] = total
