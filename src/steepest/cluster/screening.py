"""Quick float32 distances with a known error, which settle nearly every comparison.

Rows and centres are shifted and scaled to lie near the origin, where |x - c|² = |x|² - 2x·c + |c|²
is off by less than ``rounding * (|x|² + |c|²)``. Both norms are shrunk by that share, so the quick
value is a lower bound. Whatever it leaves in doubt is measured in float64, from the rows as given.
"""

from typing import NamedTuple

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import WIDE_LANES, aligned_zeros, filled_wide, load, multiply_add, store
from steepest.core.linalg.moments import even_blocks
from steepest.core.validation import read_only

FRAME_POINTS = 31
_NO_WEIGHTS = read_only(np.zeros(0))


class Frame(NamedTuple):
    origin: np.ndarray  # (features,), in the rows' type
    scale: np.float32  # a power of two, which rounds nothing
    rounding: np.float32


def frame_around(points: np.ndarray, dtype: np.dtype) -> Frame:
    """A frame at the median of a few of ``points``, so that outliers do not drag it away."""
    few = points[:: -(-len(points) // FRAME_POINTS)].astype(dtype)
    origin = np.sort(few, axis=0)[len(few) // 2].copy()
    exponent = np.frexp(np.abs(few - origin).max())[1]
    scale = 2.0 ** -min(max(int(exponent), -120), 120)
    return Frame(origin, np.float32(scale), np.float32((points.shape[1] + 12) * 2.0**-23))


class Part:
    """A block of rows with their weights, which are empty when every row counts once."""

    def __init__(self, rows: np.ndarray, weights: np.ndarray | None, frame: Frame) -> None:
        self.rows, self.frame = read_only(rows), frame
        self.weights = _NO_WEIGHTS if weights is None else read_only(weights)
        self._panels: np.ndarray | None = None

    @property
    def panels(self) -> np.ndarray:
        """The rows in the frame, one to a lane, each with minus half its norm as the offset."""
        if self._panels is None:
            count, features = self.rows.shape
            panels = aligned_zeros(-(-count // WIDE_LANES), features + 1, WIDE_LANES)
            _pack_rows(self.rows, self.frame, panels)
            self._panels = panels
        return self._panels

    def forget_panels(self) -> None:
        self._panels = None


def split(X: np.ndarray, weights: np.ndarray | None, frame: Frame, k: int) -> list[Part]:
    """Enough parts to share between threads, yet each large beside its sums, (k, features)."""
    rows = max(min(-(-len(X) // 16), 2**17), 12 * k, 2**20 // (X.shape[1] + 16))
    blocks = even_blocks(len(X), rows)
    return [Part(X[block], None if weights is None else weights[block], frame) for block in blocks]


@kernel(reorder=True, allocates=False, inline=True)
def exact_distance(rows: np.ndarray, i: int, centres: np.ndarray, j: int) -> float:
    """The squared distance from row ``i`` to centre ``j``."""
    total = 0.0
    for f in range(rows.shape[1]):
        difference = rows[i, f] - centres[j, f]
        total += difference * difference
    return total


@kernel(allocates=False)
def exact_nearest(rows: np.ndarray, i: int, points: np.ndarray) -> int:
    """In float64. Of centres equally near, the first wins; -1 if none is at a finite distance."""
    least, nearest = np.inf, -1
    for j in range(len(points)):
        squared = exact_distance(rows, i, points, j)
        if squared < least:
            least, nearest = squared, j
    return nearest


@kernel(reorder=True, allocates=False, inline=True)
def into_frame(rows: np.ndarray, i: int, frame: Frame, local: np.ndarray, at: int) -> np.float32:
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
def _pack_rows(rows: np.ndarray, frame: Frame, panels: np.ndarray) -> None:
    origin, scale, rounding = frame
    features = rows.shape[1]
    for p in range(len(panels)):
        some, panel = rows[p * WIDE_LANES : (p + 1) * WIDE_LANES], panels[p]
        for f in range(features):
            for lane in range(len(some)):
                panel[f, lane] = _shifted(some[lane, f], origin[f], scale)
        norms = filled_wide(0.0)
        for f in range(features):
            values = load(panel, f * WIDE_LANES, norms)
            norms = multiply_add(values, values, norms)
        offsets = multiply_add(-0.5 * (1.0 - rounding), norms, filled_wide(0.0))
        store(panel, features * WIDE_LANES, offsets)


@kernel(allocates=False)
def frame_points(points: np.ndarray, frame: Frame, local: np.ndarray, offsets: np.ndarray) -> None:
    """Bring centres into the frame, with minus half their shrunk norms as offsets: then
    x·c plus both offsets is at least minus half the squared distance.
    """
    origin, scale, rounding = frame
    for j in range(len(points)):
        norm = 0.0
        for f in range(points.shape[1]):
            local[j, f] = value = (points[j, f] - origin[f]) * scale
            norm += value * value
        offsets[j] = -0.5 * (1.0 - rounding) * norm
