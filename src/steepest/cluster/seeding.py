"""Greedy k-means++: draw a few rows, each with a chance in proportion to its squared distance from
the nearest centre so far, and make a centre of the one that lowers the inertia most.
"""

from operator import methodcaller

import numpy as np

from steepest.cluster.screening import Frame, exact_distance, into_frame, pack_centres, tile_rows
from steepest.core.kernels import kernel
from steepest.core.products import TILE, empty_panels, score_tile
from steepest.core.threads import map_threads, sum_blocks
from steepest.core.vectors import (
    filled,
    first_lane,
    lanes_not_below,
    larger,
    load,
    multiply_add,
    store,
)

_CANDIDATES = 8  # They share one vector, so eight cost no more than two.
_STRETCH = 64  # Rows whose chances are kept as one sum, so that a draw need not visit them all.


class _Block:
    def __init__(self, rows: np.ndarray, weights: np.ndarray, frame: Frame) -> None:
        self.rows, self.weights, self.frame = rows, weights, frame
        self.nearest = np.ones(len(rows))  # the squared distance to the nearest centre
        self.owner = np.zeros(len(rows), np.uint32)  # which centre that is
        self.tempted = np.zeros(len(rows), np.uint8)  # a bit for each candidate that may be nearer
        self.chances = np.empty(-(-len(rows) // _STRETCH))  # a running total
        self.adopt(np.zeros((0, rows.shape[1])), 0)

    def gains(self, panels: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """By how much each candidate would lower the inertia."""
        state, tile = (self.nearest, self.owner, self.tempted), tile_rows(self.rows.shape[1])
        return _gains(self.rows, self.weights, self.frame, state, panels, reach, tile)

    def adopt(self, centres: np.ndarray, candidate: int) -> float:
        """Take note of the last of ``centres``, and return the block's inertia."""
        state = self.nearest, self.owner, self.tempted
        return _adopt(self.rows, self.weights, state, centres, candidate, self.chances)


def kmeans_plus_plus(
    parts: list[tuple[np.ndarray, np.ndarray]],
    frame: Frame,
    k: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> np.ndarray:
    """``k`` of the rows; fewer when no distinct row is left."""
    blocks = [_Block(rows, weights, frame) for rows, weights in parts]
    features = len(frame.origin)
    centres, candidates = np.empty((k, features)), np.empty((_CANDIDATES, features))
    panels, norms = empty_panels(_CANDIDATES, features), np.empty(_CANDIDATES, np.float32)
    totals = [block.chances[-1] for block in blocks]
    for found, draws in enumerate(rng.random((k, _CANDIDATES))):
        if not (total := sum(totals)) > 0:
            return centres[:found]
        targets = draws * total
        for block in blocks:
            _draw(block.rows, block.weights, block.nearest, block.chances, targets, candidates)
        best = 0
        if found:
            pack_centres(candidates, frame, panels, norms)
            gains = methodcaller("gains", panels, _reach(centres[:found], candidates))
            best = int(sum_blocks(gains, blocks, n_jobs).argmax())
        centres[found] = candidates[best]
        if found + 1 < k:
            totals = map_threads(methodcaller("adopt", centres[: found + 1], best), blocks, n_jobs)
    return centres


@kernel(allocates=False)
def _draw(
    rows: np.ndarray,
    weights: np.ndarray,
    nearest: np.ndarray,
    chances: np.ndarray,
    targets: np.ndarray,
    candidates: np.ndarray,
) -> None:
    """Copy out the row at each target on the running total, and take this block's total off."""
    for c in range(len(targets)):
        if targets[c] >= 0 and chances[-1] > 0:
            stretch, last = 0, len(chances) - 1
            while stretch < last:
                middle = (stretch + last) // 2
                if chances[middle] > targets[c] or chances[middle] == chances[-1]:
                    last = middle
                else:
                    stretch = middle + 1
            total, drawn = chances[stretch - 1] if stretch else 0.0, 0
            for i in range(stretch * _STRETCH, min((stretch + 1) * _STRETCH, len(rows))):
                chance = nearest[i] * (weights[i] if len(weights) else 1.0)
                drawn = i if chance > 0 and total <= targets[c] else drawn
                total += chance
            for f in range(rows.shape[1]):
                candidates[c, f] = rows[drawn, f]
            targets[c] -= chances[-1]


@kernel
def _reach(centres: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """A row nearer to its centre than half the way to any candidate cannot be tempted away."""
    reach = np.empty(len(centres))
    for j in range(len(centres)):
        reach[j] = np.inf
        for c in range(len(candidates)):
            reach[j] = min(reach[j], exact_distance(candidates, c, centres, j) / 4)
    return reach


@kernel
def _gains(
    rows: np.ndarray,
    weights: np.ndarray,
    frame: Frame,
    state: tuple,
    panels: np.ndarray,
    reach: np.ndarray,
    tile: int,
) -> np.ndarray:
    nearest, owner, tempted = state
    lanes, zero, squared_scale = panels.shape[2], filled(0.0), np.float64(frame.scale) ** 2
    local, scores = np.empty((TILE, rows.shape[1]), np.float32), np.empty((TILE, lanes), np.float32)
    within, in_order = np.empty(tile + TILE, np.uint32), np.empty(TILE, np.uint32)
    margins, gains = np.empty(TILE, np.float32), np.empty(_CANDIDATES)
    for t in range(TILE):
        in_order[t], gains[t] = t, 0.0
    for start in range(0, len(rows), tile):
        count, gain = 0, zero
        for i in range(np.uint32(start), np.uint32(min(start + tile, len(rows)))):
            within[np.uint32(count)], tempted[i] = i, 0
            count += nearest[i] > reach[owner[i]]
        for first in range(0, count, TILE):
            for t in range(TILE):
                i = within[np.uint32(min(first + t, count - 1))]
                norm = into_frame(rows, i, frame, local, t)
                margins[t] = np.float32(nearest[i] * squared_scale) - norm
            score_tile(local, in_order, panels, scores)
            for t in range(min(TILE, count - first)):
                i = within[np.uint32(first + t)]
                nearer_by = multiply_add(2.0, load(scores, t * lanes, zero), filled(margins[t]))
                tempted[i] = lanes_not_below(nearer_by, 0.0) & 255
                weight = weights[i] if len(weights) else 1.0
                gain = multiply_add(weight, larger(nearer_by, zero), gain)
        store(scores, 0, gain)
        for c in range(_CANDIDATES):
            gains[c] += scores[0, c]
    return gains


@kernel(allocates=False, reorder=True)
def _adopt(
    rows: np.ndarray,
    weights: np.ndarray,
    state: tuple,
    centres: np.ndarray,
    candidate: int,
    chances: np.ndarray,
) -> float:
    nearest, owner, tempted = state
    newest, total = len(centres) - 1, 0.0
    for stretch in range(len(chances)):
        start, size = stretch * _STRETCH, min(_STRETCH, len(rows) - stretch * _STRETCH)
        near, owners, flags = nearest[start:], owner[start:], tempted[start:]
        to_measure = 0
        for i in range(size):
            to_measure |= np.int64((flags[i] >> candidate & 1) | (newest == 0)) << i
        while to_measure:
            i = first_lane(to_measure)
            to_measure &= to_measure - 1
            squared = exact_distance(rows, start + i, centres, newest)
            if squared < near[i] or newest == 0:
                near[i], owners[i] = squared, newest
        part, part_weights = 0.0, weights[start:]
        for i in range(size):
            part += near[i] * (part_weights[i] if len(weights) else 1.0)
        chances[stretch] = total = _plus(total, part)
    return total


@kernel(allocates=False, inline=True)
def _plus(total: float, part: float) -> float:
    """Apart, so that the compiler may not reorder it, and the running total never falls."""
    return total + part
