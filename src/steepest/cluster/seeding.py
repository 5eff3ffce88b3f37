"""Greedy k-means++: draw a few rows, each with a chance in proportion to its squared distance from
the nearest centre so far, and make a centre of the one that lowers the inertia most.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from steepest.cluster.screening import Frame, Part, exact_distance, frame_points
from steepest.cluster.table import Crew, Table
from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import (
    WIDE_LANES,
    filled_wide,
    first_lane,
    lanes_not_below,
    larger,
    load,
    multiply_add,
    store,
    sum_of_lanes,
)
from steepest.core.linalg.tiles import TILE, score_tile
from steepest.core.threads import map_threads, sum_blocks

CANDIDATES = TILE  # They share one pass over the rows, so eight cost little more than two.


class _Block(NamedTuple):
    rows: np.ndarray
    frame: Frame
    panels: np.ndarray
    weights: np.ndarray  # (panels, lanes), at most 1; 0 in spare lanes
    nearest: np.ndarray  # (panels, lanes): half the squared distance to a centre, in the frame
    tempted: np.ndarray  # (panels, candidates): a bit for each row that may be nearer to it
    chances: np.ndarray  # (panels,): the running total of weight x nearest


def _block(part: Part, heaviest: float) -> _Block:
    count = len(part.panels)
    weights = np.zeros((count, WIDE_LANES), np.float32)
    weights.ravel()[: len(part.rows)] = part.weights / heaviest if len(part.weights) else 1
    chances = np.cumsum(weights.sum(axis=1), dtype=np.float64)
    tempted = np.full((count, CANDIDATES), 2**32 - 1, np.uint32)
    nearest = np.ones_like(weights)
    return _Block(part.rows, part.frame, part.panels, weights, nearest, tempted, chances)


class _Blocks:
    """One partition's share of each round."""

    def __init__(
        self, parts: list[Part], first_row: int, kept: list, heaviest: float, n_jobs: int | None
    ) -> None:
        self.first_row, self.n_jobs = first_row, n_jobs
        self.blocks = map_threads(lambda part: _block(part, heaviest), parts, n_jobs)

    def total(self) -> tuple[int, float]:
        return self.first_row, sum(block.chances[-1] for block in self.blocks)

    def draw(self, owners: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The candidates that this partition owns, and zeros for the others."""
        candidates = np.zeros((CANDIDATES, self.blocks[0].rows.shape[1]))
        targets = np.where(owners == self.first_row, targets, -1.0)
        for block in self.blocks:
            _draw(block, targets, candidates)
        return candidates

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        return sum_blocks(lambda block: _gains(block, candidates), self.blocks, self.n_jobs)

    def adopt(self, candidates: np.ndarray, chosen: int, first: bool) -> tuple[int, float]:
        map_threads(partial(_adopt, candidates, chosen, first), self.blocks, self.n_jobs)
        return self.total()


def kmeans_plus_plus(
    table: Table, k: int, rng: np.random.Generator, n_jobs: int | None
) -> np.ndarray:
    """``k`` of the rows, which must be in memory here or on workers; fewer when no distinct row
    is left.
    """
    centres, draws = np.empty((k, table.rows.features)), rng.random((k, CANDIDATES))
    if table.parts and len(table.parts) == 1:
        block, room = (
            _block(table.parts[0], table.heaviest),
            np.empty((CANDIDATES, len(centres.T))),
        )
        return centres[: _rounds_on_one_block(block, draws, room, centres)]
    crew = Crew(table, _Blocks)
    crew.start(table.heaviest, n_jobs)
    totals = crew.map("total")
    for found in range(k):
        if not (left := [pair for pair in totals if pair[1] > 0]):
            return centres[:found]
        first_rows, chances = zip(*left, strict=True)
        edges = np.cumsum([0.0, *chances])
        targets = draws[found] * edges[-1]
        owners = np.searchsorted(edges[:-1], targets, side="right") - 1
        candidates = crew.sum("draw", np.array(first_rows)[owners], targets - edges[owners])
        best = _largest(crew.sum("gains", candidates)) if found else 0
        centres[found] = candidates[best]
        if found + 1 < k:
            totals = crew.map("adopt", candidates, best, found == 0)
    return centres


@kernel
def _rounds_on_one_block(
    block: _Block, draws: np.ndarray, candidates: np.ndarray, centres: np.ndarray
) -> int:
    """The same rounds without returning to Python, which on few rows costs the most."""
    for found in range(len(centres)):
        if block.chances[-1] == 0:
            return found
        for c in range(CANDIDATES):
            draws[found, c] *= block.chances[-1]
        _draw(block, draws[found], candidates)
        best = _largest(_gains(block, candidates)) if found else 0
        for f in range(centres.shape[1]):
            centres[found, f] = candidates[best, f]
        if found + 1 < len(centres):
            _adopt(candidates, best, found == 0, block)
    return len(centres)


@kernel(allocates=False)
def _largest(gains: np.ndarray) -> int:
    """Of gains that are equal but for rounding, the first."""
    best = 0
    for c in range(len(gains)):
        best = c if gains[c] > gains[best] * (1 + 1e-5) else best
    return best


@kernel(allocates=False)
def _draw(block: _Block, targets: np.ndarray, candidates: np.ndarray) -> None:
    """Copy out the row at each target on the running total, and take this block's total off."""
    chances = block.chances
    for c in range(len(targets)):
        if targets[c] >= 0 and chances[-1] > 0:
            p, last = 0, len(chances) - 1
            while p < last:
                middle = (p + last) // 2
                if chances[middle] > targets[c] or chances[middle] == chances[-1]:
                    last = middle
                else:
                    p = middle + 1
            total, drawn = chances[p - 1] if p else 0.0, 0
            for lane in range(WIDE_LANES):
                chance = block.nearest[p, lane] * block.weights[p, lane]
                drawn = lane if chance > 0 and total <= targets[c] else drawn
                total += chance
            for f in range(candidates.shape[1]):
                candidates[c, f] = block.rows[p * WIDE_LANES + drawn, f]
            targets[c] -= chances[-1]


@kernel
def _gains(block: _Block, candidates: np.ndarray) -> np.ndarray:
    """By how much each candidate would lower the inertia, roughly. Also fills ``tempted``."""
    local, offsets = np.empty(candidates.shape, np.float32), np.empty(CANDIDATES, np.float32)
    frame_points(candidates, block.frame, local, offsets)
    scores, sums = np.empty((2, CANDIDATES, WIDE_LANES), np.float32), np.empty(CANDIDATES)
    in_order = np.empty(CANDIDATES, np.uint32)
    for c in range(CANDIDATES):
        in_order[c] = c
        store(scores[1], c * WIDE_LANES, filled_wide(0.0))
    _add_gains(block, local, offsets, in_order, scores[0], scores[1])
    for c in range(CANDIDATES):
        sums[c] = sum_of_lanes(load(scores[1], c * WIDE_LANES, filled_wide(0.0)))
    return sums


@kernel(allocates=False)
def _add_gains(
    block: _Block,
    local: np.ndarray,
    offsets: np.ndarray,
    in_order: np.ndarray,
    scores: np.ndarray,
    gains: np.ndarray,
) -> None:
    zero, one = filled_wide(0.0), filled_wide(1.0)
    for p in range(len(block.panels)):
        score_tile(local, in_order, block.panels[p : p + 1], scores)
        nearest = load(block.nearest, p * WIDE_LANES, zero)
        weights = load(block.weights, p * WIDE_LANES, zero)
        for c in range(CANDIDATES):
            at = c * WIDE_LANES
            score = multiply_add(offsets[c], one, load(scores, at, zero))
            nearer_by = multiply_add(1.0, score, nearest)
            block.tempted[p, c] = lanes_not_below(nearer_by, 0.0)
            store(gains, at, multiply_add(weights, larger(nearer_by, zero), load(gains, at, zero)))


@kernel(allocates=False)
def _adopt(candidates: np.ndarray, chosen: int, first: bool, block: _Block) -> None:
    """Measure exactly, so that a centre's twins have no chance left."""
    zero, total = filled_wide(0.0), 0.0
    to_frame = 0.5 * np.float64(block.frame.scale) * block.frame.scale
    for p in range(len(block.panels)):
        rows, nearest = block.rows[p * WIDE_LANES : (p + 1) * WIDE_LANES], block.nearest[p]
        tempted = np.int64(block.tempted[p, chosen]) & ((1 << len(rows)) - 1)
        while tempted:
            lane = np.uint32(first_lane(tempted))
            tempted &= tempted - 1
            squared = exact_distance(rows, lane, candidates, chosen)
            half = min(max(squared * to_frame, 1e-30), 1e30) if squared else 0.0
            nearest[lane] = half if first else min(half, nearest[lane])
        weights = load(block.weights, p * WIDE_LANES, zero)
        total += sum_of_lanes(multiply_add(weights, load(nearest, 0, zero), zero))
        block.chances[p] = total
