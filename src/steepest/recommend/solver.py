"""Half a sweep of alternating least squares: each row's vector, given the other side's vectors.

A row w with events e, whose other side has the vectors x_e, lowers

    Σ_e loss(w · x_e, value_e) + ½ Σ_f diagonal_f w_f²

by a few steps of preconditioned conjugate gradients. No matrix is formed: a step is one pass over
the row's events.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import load, multiply_add, prefetch, store
from steepest.core.losses import logistic_derivatives, squared_derivatives
from steepest.core.threads import map_threads
from steepest.core.validation import read_only
from steepest.recommend.events import Events
from steepest.recommend.lanes import GROUP, divided, dot, times, width_of, zero_row

SQUARED, LOGISTIC, IMPLICIT = range(3)
_EVENTS_PER_BLOCK = 20_000
_AHEAD = 8  # Events by which the fetching of vectors runs ahead of their use.
_NO_VALUES = np.zeros(0, np.float32)


class Terms(NamedTuple):
    """A number for each lane."""

    diagonal: np.ndarray
    free: np.ndarray  # 1 where a row may change, 0 where it holds a constant
    mean_square: np.ndarray  # Of the other side's vectors, over events. It steers the steps.


def improve_rows(
    rows: Events,
    own: np.ndarray,
    other: np.ndarray,
    loss: int,
    confidence: float,
    terms: Terms,
    steps: int,
    n_jobs: int | None,
) -> None:
    """Change ``own`` in place. Both sides' vectors come from ``lanes.padded_rows``."""
    values = read_only(_NO_VALUES if rows.values is None else rows.values)
    starts, others = read_only(rows.starts), read_only(rows.others)
    by_lane = np.array(terms, np.float32)
    firsts = np.searchsorted(starts, np.arange(0, starts[-1], _EVENTS_PER_BLOCK))
    edges = sorted({0, *firsts.tolist(), len(own)})

    def improve(block: tuple[int, int]) -> None:
        first, stop = block
        mine = starts[first : stop + 1]
        curvatures = np.empty(np.diff(mine).max(), np.float32)
        _improve(
            *(mine, others, values, own[first:stop], other, loss, np.float32(confidence)),
            *(by_lane, steps, curvatures, width_of(own)),
        )

    map_threads(improve, pairwise(edges), n_jobs)


@kernel(inline=True, allocates=False)
def _derivatives(loss: int, score: float, value: float, confidence: float) -> tuple[Any, Any]:
    if loss == IMPLICIT:
        # ½ (1 + extra) (score - 1)², less the ½ score² that the diagonal charges for every pair.
        extra = confidence * value
        return extra * (score - np.float32(1)) - np.float32(value > 0), extra
    if loss == SQUARED:
        return np.float32(squared_derivatives(score, value)[0]), np.float32(1)
    slope = logistic_derivatives(score, value)[0]
    # The curvature of a parabola that lies above the loss (Jaakkola and Jordan): no overshoot.
    curvature = (slope + value - 0.5) / score if abs(score) > 1e-3 else 0.25
    return np.float32(slope), np.float32(curvature)


@kernel(allocates=False)
def _improve(
    starts: np.ndarray,
    others: np.ndarray,
    values: np.ndarray,
    own: np.ndarray,
    other: np.ndarray,
    loss: int,
    confidence: float,
    by_lane: np.ndarray,
    steps: int,
    curvatures: np.ndarray,
    width: tuple,
) -> None:
    zero, lanes, last = zero_row(width), GROUP * len(width), len(others) - 1
    for row in range(len(own)):
        start, stop = starts[row], starts[row + 1]
        w = load(own, row * lanes, zero)
        diagonal = load(by_lane, 0, zero)
        gradient, total_curvature = times(diagonal, w), np.float32(0)
        for e in range(start, stop):
            coming = others[np.uint64(min(e + _AHEAD, last))] * lanes
            for group in range(len(width)):
                prefetch(other, coming + group * GROUP)
            x = load(other, others[np.uint64(e)] * lanes, zero)
            value = values[np.uint64(e)] if len(values) else np.float32(1)
            slope, curvature = _derivatives(loss, dot(w, x), value, confidence)
            gradient = multiply_add(slope, x, gradient)
            curvatures[np.uint64(e - start)] = curvature
            total_curvature += curvature
        stiffness = multiply_add(total_curvature, load(by_lane, 2 * lanes, zero), diagonal)
        preconditioner = divided(load(by_lane, lanes, zero), stiffness)
        direction = times(preconditioner, gradient)
        remaining = dot(direction, gradient)
        negligible = max(np.float32(1e-12) * remaining, np.float32(1e-20))
        for _ in range(steps):
            if not remaining > negligible:
                break
            bent = times(diagonal, direction)  # The Hessian times the direction.
            for e in range(start, stop):
                x = load(other, others[np.uint64(e)] * lanes, zero)
                bent = multiply_add(curvatures[np.uint64(e - start)] * dot(direction, x), x, bent)
            length = remaining / dot(direction, bent)
            w = multiply_add(-length, direction, w)
            gradient = multiply_add(-length, bent, gradient)
            steered = times(preconditioner, gradient)
            before, remaining = remaining, dot(steered, gradient)
            direction = multiply_add(remaining / before, direction, steered)
        store(own, row * lanes, w)
