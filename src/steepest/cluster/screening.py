"""Quick float32 distances with a known error, which settle nearly every comparison.

Rows and centres are shifted and scaled to lie near the origin, where |x - c|² = |x|² - 2x·c + |c|²
is off by less than ``rounding * (|x|² + |c|²)``. Both norms are shrunk by that share, so the quick
value is a lower bound. Whatever it leaves in doubt is measured in float64, from the rows as given.
"""

from typing import NamedTuple

import numpy as np

from steepest.core.kernels import kernel


class Frame(NamedTuple):
    origin: np.ndarray  # (features,), in the rows' type
    scale: np.float32  # a power of two, which rounds nothing
    rounding: np.float32


def frame_around(points: np.ndarray, dtype: np.dtype) -> Frame:
    """A frame at the median of a few of ``points``, so that outliers do not drag it away."""
    few = points[:: -(-len(points) // 31)].astype(dtype)
    origin = np.sort(few, axis=0)[len(few) // 2].copy()
    exponent = np.frexp(np.abs(few - origin).max())[1]
    scale = 2.0 ** -min(max(int(exponent), -120), 120)
    return Frame(origin, np.float32(scale), np.float32((points.shape[1] + 12) * 2.0**-23))


def tile_rows(features: int) -> int:
    """How many rows to bring into the frame at once, so that they stay in the cache."""
    return min(max(2**16 // features, 32), 1024)


@kernel(reorder=True, allocates=False, inline=True)
def exact_distance(rows: np.ndarray, i: int, centres: np.ndarray, j: int) -> float:
    """The squared distance from row ``i`` to centre ``j``."""
    total = 0.0
    for f in range(rows.shape[1]):
        difference = rows[i, f] - centres[j, f]
        total += difference * difference
    return total


@kernel(reorder=True, allocates=False, inline=True)
def into_frame(rows: np.ndarray, i: int, frame: Frame, local: np.ndarray, at: int) -> float:
    """Copy row ``i`` to ``local[at]``, and return its shrunk squared norm there."""
    origin, scale, rounding = frame
    norm = np.float32(0)
    for f in range(rows.shape[1]):
        value = _shifted(rows[i, f], origin[f], scale)
        local[at, f] = value
        norm += value * value
    return norm * (np.float32(1) - rounding)


@kernel(allocates=False, inline=True)
def _shifted(value: float, origin: float, scale: float) -> np.float32:
    """Apart, so that the compiler may not reorder it: the subtraction must come first."""
    return np.float32((value - origin) * scale)


@kernel(allocates=False)
def pack_centres(centres: np.ndarray, frame: Frame, panels: np.ndarray, norms: np.ndarray) -> None:
    """Fill ``panels`` so that a row's quick squared distance is its norm less twice its score."""
    origin, scale, rounding = frame
    features, lanes = centres.shape[1], panels.shape[2]
    for j in range(len(centres)):
        panel, lane, norm = j // lanes, j % lanes, 0.0
        for f in range(features):
            value = (centres[j, f] - origin[f]) * scale
            panels[panel, f, lane] = value
            norm += value * value
        norms[j] = norm
        panels[panel, features, lane] = -0.5 * (1.0 - rounding) * norm
