"""Give each row its nearest centre by measuring them all, a vector of rows at a time.

With few centres and few features this takes a few cycles a row: less than keeping bounds would.
"""

import numpy as np

from steepest.cluster.assignment import FAR, Centres
from steepest.cluster.moves import add_moves
from steepest.cluster.screening import Frame, exact_nearest
from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import (
    WIDE_LANES,
    filled_wide,
    first_lane,
    lanes_not_below,
    larger,
    load,
    multiply_add,
    smaller,
    store,
    where_greater,
)
from steepest.core.linalg.tiles import TILE, score_tile

_PANELS_PER_TILE = 512 // WIDE_LANES


def sweep_is_quicker(k: int, features: int) -> bool:
    return max(k, 24) * (features + 6) <= 2000


@kernel
def reassign_by_sweep(
    rows: np.ndarray,
    weights: np.ndarray,
    frame: Frame,
    centres: Centres,
    state: tuple[np.ndarray, np.ndarray],
    first: bool,
    sums: np.ndarray,
) -> None:
    """Update the labels in ``state``, and add the rows that move to ``sums``."""
    k, tile = len(centres.exact), _PANELS_PER_TILE * WIDE_LANES
    in_order = np.empty(k + TILE, np.uint32)
    for j in range(len(in_order)):
        in_order[j] = min(j, k - 1)
    scores = np.empty((k + TILE, WIDE_LANES), np.float32)
    moves = np.empty(tile, np.uint32), np.empty(tile, np.int32)
    for start in range(0, len(state[1]), _PANELS_PER_TILE):
        count = _sweep(rows, start, frame.rounding, centres, state, first, in_order, scores, moves)
        add_moves(rows, weights, (moves[0][:count], moves[1]), state[0], centres.exact, first, sums)


@kernel(allocates=False)
def _sweep(
    rows: np.ndarray,
    start: int,
    rounding: float,
    centres: Centres,
    state: tuple[np.ndarray, np.ndarray],
    first: bool,
    in_order: np.ndarray,
    scores: np.ndarray,
    moves: tuple[np.ndarray, np.ndarray],
) -> np.intp:
    """Relabel one tile, and list in ``moves`` every row whose label may have changed."""
    labels, panels = state
    (k, features), count = centres.local.shape, np.uint32(0)
    zero, one = filled_wide(0.0), filled_wide(1.0)
    for p in range(start, min(start + _PANELS_PER_TILE, len(panels))):
        for j in range(0, k, TILE):
            score_tile(centres.local, in_order[j:], panels[p : p + 1], scores[j:])
        best = second = filled_wide(-np.inf)
        winner = number = zero
        for j in range(k):
            score = multiply_add(centres.offsets[j], one, load(scores, j * WIDE_LANES, zero))
            winner = where_greater(score, best, number, winner)
            second = larger(smaller(best, score), second)
            best = larger(score, best)
            number = multiply_add(1.0, one, number)
        # The error in half a squared distance: |x|² + |c|² is at most 3|x|² + 2|x - c|².
        offsets = load(panels[p], features * WIDE_LANES, zero)
        shortfall = multiply_add(-1.0 - 5.0 * rounding, best, second)
        near_ties = lanes_not_below(multiply_add(-7.5 * rounding, offsets, shortfall), -1e-34)
        near_ties |= lanes_not_below(multiply_add(-2.0, offsets, zero), FAR)
        change = multiply_add(-1.0, load(labels, p * WIDE_LANES, zero), winner)
        listed = -1 if first else near_ties | lanes_not_below(multiply_add(change, change, zero), 1)
        listed &= (1 << min(WIDE_LANES, len(rows) - p * WIDE_LANES)) - 1
        store(scores, 0, winner)
        while listed:
            lane = first_lane(listed)
            listed &= listed - 1
            i = np.uint32(p * WIDE_LANES + lane)
            moves[0][count], moves[1][count] = i, labels[i]
            count = np.uint32(count + 1)
            if near_ties >> lane & 1:
                labels[i] = max(exact_nearest(rows, i, centres.exact), 0)
            else:
                labels[i] = int(scores[0, lane])
    return np.intp(count)
