"""Give each row its nearest centre, measuring only what the last step leaves in doubt.

Centres are taken in groups. Each row keeps an ``upper`` bound on the distance to its own centre,
and for each group a ``lower`` bound on the distance to the others (Hamerly's bounds, by group as
in Yinyang k-means). When centres drift, the bounds loosen by as much; while they do not cross, the
group cannot hold a nearer centre. Bounds are float32, in the units of the ``screening`` frame.
"""

from typing import NamedTuple

import numpy as np

from steepest.cluster.moves import add_moves
from steepest.cluster.screening import (
    Frame,
    exact_distance,
    exact_nearest,
    frame_points,
    into_frame,
)
from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import prefetch
from steepest.core.linalg.nearest import best_two
from steepest.core.linalg.tiles import TILE, empty_panels, score_tile

# Every bound is rounded outwards.
_UP, _DOWN = np.float32(1 + 2.0**-21), np.float32(1 - 2.0**-21)
_TINY, _ZERO = np.float32(1e-34), np.float32(0)
FAR = np.float32(1e36)  # A squared length in the frame, beyond which products may overflow.


class Centres(NamedTuple):
    exact: np.ndarray  # (k, features) float64
    local: np.ndarray  # the same in the frame
    offsets: np.ndarray  # (k,)
    panels: np.ndarray  # both, packed for products
    drift: np.ndarray  # (k,) how far each has just moved, in the frame
    group_drift: np.ndarray  # (groups,) the most that any of a group has
    group_size: int


def grouped_centres(points: np.ndarray, frame: Frame) -> Centres:
    k, features = points.shape
    panels = empty_panels(k, features)
    # A group for every four features: the bounds then take far less room and time than the rows.
    # But a group of under 32 centres takes longer to bound than to measure.
    lanes = panels.shape[2]
    group_size = lanes * max(
        -(-len(panels) // max(features // 4, 1)), min(32 // lanes, len(panels))
    )
    if len(panels) == 1 and features >= 4 * k:  # There is room for a bound on each, as Elkan has.
        group_size = 1
    centres = Centres(
        np.array(points, np.float64, order="C"),
        np.empty((k, features), np.float32),
        np.empty(k, np.float32),
        panels,
        np.zeros(k, np.float32),
        np.zeros(-(-k // group_size), np.float32),
        group_size,
    )
    note_drift(np.zeros(k), frame, centres)
    return centres


class Bounds(NamedTuple):
    labels: np.ndarray  # (rows,) int32
    upper: np.ndarray  # (rows,)
    lower: np.ndarray  # (groups, rows)


class Doubtful(NamedTuple):
    """The rows of one tile whose bounds have crossed."""

    rows: np.ndarray  # their positions
    labels: np.ndarray  # their labels before this step
    local: np.ndarray  # (tile, features): the rows in the frame
    norms: np.ndarray
    own: np.ndarray  # a lower bound on the distance to the best centre so far
    rival: np.ndarray  # the least lower bound that the search has found for any other
    picked: np.ndarray  # those of them that the current group concerns
    scores: np.ndarray  # (TILE, group size)


@kernel
def reassign_with_bounds(
    rows: np.ndarray,
    weights: np.ndarray,
    frame: Frame,
    centres: Centres,
    bounds: Bounds,
    first: bool,
    sums: np.ndarray,
) -> None:
    """Update ``bounds`` with its labels, and add the rows that move to ``sums``."""
    tile = min(max(2**16 // rows.shape[1], 32), 1024, len(rows))  # What the cache holds.
    doubtful = Doubtful(
        np.empty(tile, np.uint32),
        np.empty(tile, np.int32),
        np.empty((tile, rows.shape[1]), np.float32),
        np.empty(tile, np.float32),
        np.empty(tile, np.float32),
        np.empty(tile, np.float32),
        np.empty(tile + TILE, np.uint32),
        np.empty((TILE, max(centres.group_size, centres.panels.shape[2])), np.float32),
    )
    for start in range(0, len(rows), tile):
        count = _loosen(start, min(tile, len(rows) - start), centres, bounds, doubtful)
        count = _tighten(rows, count, frame, centres, bounds, doubtful)
        if centres.group_size == 1:
            _search_all(count, frame.rounding, centres, bounds, doubtful)
        else:
            for group in range(len(centres.group_drift)):
                _search_group(group, count, frame.rounding, centres, bounds, doubtful)
        for d in range(count):
            i = doubtful.rows[d]
            if not doubtful.rival[d] > bounds.upper[i]:
                _settle_exactly(rows, i, doubtful.own[d], frame.scale, centres, bounds)
        moves = doubtful.rows[:count], doubtful.labels
        add_moves(rows, weights, moves, bounds.labels, centres.exact, first, sums)


@kernel
def label_rows(rows: np.ndarray, frame: Frame, centres: Centres, labels: np.ndarray) -> None:
    """Without bounds, for rows that are seen once. A row that is not finite gets -1."""
    width = len(centres.panels) * centres.panels.shape[2]
    local, norms = np.empty((TILE, rows.shape[1]), np.float32), np.empty(TILE, np.float32)
    scores, in_order = np.empty((TILE, width), np.float32), np.empty(TILE, np.uint32)
    for first in range(0, len(rows), TILE):
        for t in range(TILE):
            norms[t] = into_frame(rows, min(first + t, len(rows) - 1), frame, local, t)
            in_order[t] = t
        score_tile(local, in_order, centres.panels, scores)
        for t in range(min(TILE, len(rows) - first)):
            column, best, second = best_two(scores, t, width)
            j, norm = np.uint32(min(column, len(centres.offsets) - 1)), norms[t]
            upper = _at_most(norm, best, centres.offsets[j], frame.rounding)
            is_sure = norm < FAR and upper < _below(norm - (second + second))
            labels[first + t] = j if is_sure else exact_nearest(rows, first + t, centres.exact)


@kernel(allocates=False)
def _loosen(start: int, size: int, centres: Centres, bounds: Bounds, doubtful: Doubtful) -> np.intp:
    """Apply the triangle inequality, and list the rows whose bounds cross."""
    least, labels, upper = doubtful.own, bounds.labels[start:], bounds.upper[start:]
    for i in range(size):
        least[i] = FAR
    for group in range(len(centres.group_drift)):
        lower, drift = bounds.lower[group][start:], centres.group_drift[group]
        for i in range(size):
            lower[i] = bound = (lower[i] - drift) * _DOWN
            least[i] = bound if bound < least[i] else least[i]
    count = np.uint32(0)
    for i in range(size):
        upper[i] = bound = (upper[i] + centres.drift[np.uint32(labels[i])]) * _UP
        doubtful.rows[count] = start + i
        doubtful.rival[count] = least[i]
        count = np.uint32(count + (not bound < least[i]))  # Without a branch, which would misfire.
    return np.intp(count)


@kernel(allocates=False)
def _tighten(
    rows: np.ndarray, count: int, frame: Frame, centres: Centres, bounds: Bounds, doubtful: Doubtful
) -> np.intp:
    """Measure each row's distance to its own centre, and keep the rows still in doubt."""
    kept, features = np.uint32(0), rows.shape[1]
    ahead = 1 + 512 // (features + 16)
    for d in range(count):
        i, soon = doubtful.rows[d], np.intp(doubtful.rows[min(d + ahead, count - 1)])
        for f in range(0, features, 64 // rows.itemsize):
            prefetch(rows, soon * features + f)
        label = np.uint32(bounds.labels[i])
        squared = exact_distance(rows, i, centres.exact, label) * frame.scale * frame.scale
        bounds.upper[i] = upper = _above(np.float32(squared))
        doubtful.rows[kept], doubtful.labels[kept] = i, label
        doubtful.own[kept] = _below(np.float32(squared))
        kept = np.uint32(kept + (not upper < doubtful.rival[d]))
    for d in range(np.intp(kept)):
        norm = into_frame(rows, doubtful.rows[d], frame, doubtful.local, d)
        doubtful.norms[d] = norm if norm < FAR else np.nan  # NaN gives lower bounds of 0.
        doubtful.rival[d] = FAR if norm < FAR else _ZERO
    return np.intp(kept)


@kernel(allocates=False)
def _search_group(
    group: int, count: int, rounding: float, centres: Centres, bounds: Bounds, doubtful: Doubtful
) -> None:
    labels, upper, lower = bounds
    picked, size, lanes = doubtful.picked, centres.group_size, centres.panels.shape[2]
    panels = centres.panels[group * size // lanes : (group + 1) * size // lanes]
    concerned = 0
    for d in range(count):
        i = doubtful.rows[d]
        picked[np.uint32(concerned)] = d
        concerned += not upper[i] < lower[group, i]
    for t in range(TILE):
        picked[concerned + t] = 0
    for first in range(0, concerned, TILE):
        score_tile(doubtful.local, picked[first:], panels, doubtful.scores)
        for t in range(min(TILE, concerned - first)):
            d = picked[np.uint32(first + t)]
            i, norm = doubtful.rows[d], doubtful.norms[d]
            column, best, second = best_two(doubtful.scores, t, len(panels) * lanes)
            j = np.uint32(min(group * size + column, len(centres.offsets) - 1))
            bound, next_bound = _below(norm - (best + best)), _below(norm - (second + second))
            at_most = _at_most(norm, best, centres.offsets[j], rounding)
            if j == labels[i]:
                bound = next_bound
            elif at_most < upper[i]:
                home = np.uint32(labels[i]) // np.uint32(size)
                lower[home, i] = min(lower[home, i], doubtful.own[d])
                doubtful.rival[d] = min(doubtful.rival[d], doubtful.own[d])
                labels[i], upper[i], doubtful.own[d] = j, at_most, bound
                bound = next_bound
            lower[group, i] = bound
            doubtful.rival[d] = min(doubtful.rival[d], bound)


@kernel(allocates=False)
def _search_all(
    count: int, rounding: float, centres: Centres, bounds: Bounds, doubtful: Doubtful
) -> None:
    """For groups of one. The centres share a panel, so measuring one measures all."""
    labels, upper, lower = bounds
    for first in range(0, count, TILE):
        for t in range(TILE):
            doubtful.picked[t] = min(first + t, count - 1)
        score_tile(doubtful.local, doubtful.picked, centres.panels, doubtful.scores)
        for t in range(min(TILE, count - first)):
            d = first + t
            i, norm = doubtful.rows[d], doubtful.norms[d]
            for j in range(len(lower)):
                lower[j, i] = _below(norm - np.float32(2) * doubtful.scores[t, j])
            column, best, second = best_two(doubtful.scores, t, doubtful.scores.shape[1])
            labels[i] = j = min(column, len(lower) - 1)
            upper[i] = _at_most(norm, best, centres.offsets[j], rounding)
            doubtful.own[d], lower[j, i] = lower[j, i], FAR
            doubtful.rival[d] = min(doubtful.rival[d], _below(norm - (second + second)))


@kernel(allocates=False)
def _settle_exactly(
    rows: np.ndarray, i: int, own: float, scale: float, centres: Centres, bounds: Bounds
) -> None:
    """Decide a near tie in float64. Of centres equally near, the first wins."""
    labels, upper, lower = bounds
    label, size = labels[i], centres.group_size
    lower[label // size, i] = min(lower[label // size, i], own)
    least = np.inf
    for group in range(len(lower)):
        if not upper[i] < lower[group, i]:
            for j in range(group * size, min((group + 1) * size, len(centres.exact))):
                squared = exact_distance(rows, i, centres.exact, j)
                if squared < least:
                    least, labels[i] = squared, j
    upper[i] = _above(np.float32(least * scale * scale))


@kernel(allocates=False, inline=True)
def _at_most(norm: float, score: float, offset: float, rounding: float) -> np.float32:
    """An upper bound on a distance, from its quick value."""
    error = np.float32(2.5) * rounding * (norm - (offset + offset))
    return _above(norm - (score + score) + error)


@kernel(allocates=False, inline=True)
def _above(squared: np.float32) -> np.float32:
    return np.sqrt(squared + _TINY) * _UP


@kernel(allocates=False, inline=True)
def _below(squared: np.float32) -> np.float32:
    """Also when ``squared`` has underflowed, overflowed or is NaN."""
    squared = squared - _TINY if squared > _TINY else _ZERO
    return np.sqrt(squared if squared < FAR else FAR) * _DOWN


@kernel(allocates=False)
def note_drift(squared_shifts: np.ndarray, frame: Frame, centres: Centres) -> None:
    """Bring the rest of ``centres`` in line with ``centres.exact``, which has just moved."""
    frame_points(centres.exact, frame, centres.local, centres.offsets)
    features, lanes = centres.local.shape[1], centres.panels.shape[2]
    for j in range(len(centres.local)):
        # Products with so far a centre could be NaN, which would hide its neighbours' scores. It
        # is beyond the greatest bound from all rows but the far ones, which are measured exactly.
        if not centres.offsets[j] > -3 * FAR:
            centres.offsets[j] = -np.inf
            for f in range(features):
                centres.local[j, f] = 0
        for f in range(features):
            centres.panels[j // lanes, f, j % lanes] = centres.local[j, f]
        centres.panels[j // lanes, features, j % lanes] = centres.offsets[j]
    for group in range(len(centres.group_drift)):
        centres.group_drift[group] = 0
    for j in range(len(squared_shifts)):
        centres.drift[j] = min(np.sqrt(squared_shifts[j]) * frame.scale * _UP, FAR)
        group = j // centres.group_size
        centres.group_drift[group] = max(centres.group_drift[group], centres.drift[j])
