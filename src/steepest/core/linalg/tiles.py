"""Dot products of eight rows at a time with many items, left in the cache for whoever scans them.

Items are packed in *panels*, (panels, features + 1, lanes): each item takes one lane, and the last
line holds an offset that is added to its products. Spare lanes have the offset -inf. Unlike BLAS,
this takes any eight rows without copying, and a row's result never depends on its neighbours.
"""

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import (
    LANES,
    WIDE_LANES,
    aligned_zeros,
    filled,
    filled_wide,
    has_room_for_eight,
    load,
    multiply_add,
    store,
)

TILE = 8


def empty_panels(items: int, features: int) -> np.ndarray:
    lanes = LANES if items <= LANES else WIDE_LANES
    panels = aligned_zeros(-(-items // lanes), features + 1, lanes)
    panels[:, features] = -np.inf
    return panels


def packed(items: np.ndarray, offsets: np.ndarray | float) -> np.ndarray:
    """Panels for ``items`` (items, features)."""
    panels = empty_panels(*items.shape)
    panel, lane = np.divmod(np.arange(len(items)), panels.shape[2])
    panels[panel, :-1, lane] = items
    panels[panel, -1, lane] = offsets
    return panels


@kernel(inline=True, allocates=False)
def score_tile(
    rows: np.ndarray, picked: np.ndarray, panels: np.ndarray, scores: np.ndarray
) -> None:
    """``scores[t, j] = rows[picked[t]] · item j + offset j`` for the first TILE of ``picked``."""
    if panels.shape[2] == LANES:
        _multiply(rows, picked, panels, scores, filled(0.0))
    else:
        for first in range(0, TILE, TILE if has_room_for_eight(filled_wide(0.0)) else 4):
            _multiply(rows, picked[first:], panels, scores[first:], filled_wide(0.0))


@kernel(inline=True, allocates=False)
def _multiply(
    rows: np.ndarray, picked: np.ndarray, panels: np.ndarray, scores: np.ndarray, like: object
) -> None:
    features, lanes, width = rows.shape[1], panels.shape[2], scores.shape[1]
    r0, r1, r2, r3 = picked[0], picked[1], picked[2], picked[3]
    more = picked[4 * has_room_for_eight(like) :]
    r4, r5, r6, r7 = more[0], more[1], more[2], more[3]
    for p in range(len(panels)):
        start = p * (features + 1) * lanes
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = load(panels, start + features * lanes, like)
        for f in range(features):
            items = load(panels, start + f * lanes, like)
            s0 = multiply_add(rows[r0, f], items, s0)
            s1 = multiply_add(rows[r1, f], items, s1)
            s2 = multiply_add(rows[r2, f], items, s2)
            s3 = multiply_add(rows[r3, f], items, s3)
            s4 = multiply_add(rows[r4, f], items, s4)
            s5 = multiply_add(rows[r5, f], items, s5)
            s6 = multiply_add(rows[r6, f], items, s6)
            s7 = multiply_add(rows[r7, f], items, s7)
        store(scores, p * lanes, s0)
        store(scores, p * lanes + width, s1)
        store(scores, p * lanes + 2 * width, s2)
        store(scores, p * lanes + 3 * width, s3)
        if has_room_for_eight(like):
            store(scores, p * lanes + 4 * width, s4)
            store(scores, p * lanes + 5 * width, s5)
            store(scores, p * lanes + 6 * width, s6)
            store(scores, p * lanes + 7 * width, s7)
