"""Dense rows and centres, packed for fast float32 distances with a known error.

Both are shifted and scaled to lie near the origin. There the float32 value of
|x - c|² = |x|² - 2x·c + |c|² is off by less than ``rounding * (|x|² + |c|²)``. Both norms are
shrunk by that factor, so the fast value is a lower bound. It settles nearly every comparison, and
near ties are measured again in float64 from the rows as given, so assignments are exact.

A *panel* holds one row or centre in each SIMD lane: see ``core.linalg.panels``.
"""

from typing import NamedTuple

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import (
    WIDE_SIMD_WIDTH,
    aligned_zeros,
    load,
    multiply_add,
    splat_wide,
    store,
)
from steepest.core.linalg.panels import empty_panels
from steepest.core.partitions import Partition
from steepest.core.threads import even_blocks
from steepest.core.validation import read_only

SCALING_SAMPLE = 31  # The rows from which a scaling is chosen.
MAX_SQUARED_NORM = np.float32(1e36)  # After scaling. Beyond it, float32 products may overflow.
ROUND_UP, ROUND_DOWN = np.float32(1 + 2.0**-21), np.float32(1 - 2.0**-21)
_NO_WEIGHTS = read_only(np.zeros(0))


class DistanceScaling(NamedTuple):
    """A point x is scaled to ``(x - origin) * scale``."""

    origin: np.ndarray  # (features,), in the rows' dtype
    scale: np.float32  # a power of two, so multiplying by it is exact
    rounding: np.float32  # the relative error of a float32 dot product


def choose_scaling(points: np.ndarray, dtype: np.dtype) -> DistanceScaling:
    """The origin is the median of a sample of ``points``, so that outliers do not move it."""
    sample = points[:: -(-len(points) // SCALING_SAMPLE)].astype(dtype)
    origin = np.sort(sample, axis=0)[len(sample) // 2].copy()
    exponent = np.frexp(np.abs(sample - origin).max())[1]
    return DistanceScaling(
        origin=origin,
        scale=np.float32(2.0 ** -min(max(int(exponent), -120), 120)),
        rounding=np.float32((points.shape[1] + 12) * 2.0**-23),
    )


class BlockLayout(NamedTuple):
    """How every partition of a fit is divided into blocks."""

    scaling: DistanceScaling
    min_rows: int  # A block's work must outweigh adding up its (k, features) sums.
    cache_panels: bool  # The panels are a float32 copy of X.

    def blocks(self, partition: Partition) -> list["RowBlock"]:
        return partition.cached(RowBlock, self._split, partition)

    def _split(self, partition: Partition) -> list["RowBlock"]:
        X, _, weights = partition.data
        size = max(min(-(-len(X) // 16), 2**17), self.min_rows, 2**20 // (X.shape[1] + 16))
        return [
            RowBlock(X[span], None if weights is None else weights[span], span, self.cache_panels)
            for span in even_blocks(len(X), size)
        ]


class RowBlock:
    """The rows ``span`` of a partition: one thread's task. No weights means that all are 1."""

    def __init__(
        self, X: np.ndarray, weights: np.ndarray | None, span: slice, cache_panels: bool
    ) -> None:
        self.X, self.span = read_only(X), span
        self.weights = _NO_WEIGHTS if weights is None else read_only(weights)
        self._cache_panels = cache_panels
        self._panels: np.ndarray | None = None

    def panels(self, scaling: DistanceScaling) -> np.ndarray:
        """The scaled rows in panels, each with minus half its shrunk norm as its offset."""
        if self._panels is not None:
            return self._panels
        rows, features = self.X.shape
        panels = aligned_zeros(-(-rows // WIDE_SIMD_WIDTH), features + 1, WIDE_SIMD_WIDTH)
        _pack_rows(self.X, scaling, panels)
        if self._cache_panels:
            self._panels = panels
        return panels


class PackedCentres(NamedTuple):
    exact: np.ndarray  # (k, features) float64
    scaled: np.ndarray  # (k, features) float32
    offsets: np.ndarray  # (k,) minus half the shrunk norm
    panels: np.ndarray  # ``scaled`` and ``offsets``, packed
    drift: np.ndarray  # (k,) at least the scaled distance that each moved in the last update


def pack_centres(centres: np.ndarray, scaling: DistanceScaling) -> PackedCentres:
    k, features = centres.shape
    packed = PackedCentres(
        exact=centres.copy(),
        scaled=np.empty((k, features), np.float32),
        offsets=np.empty(k, np.float32),
        panels=empty_panels(k, features),
        drift=np.empty(k, np.float32),
    )
    update_centres(packed, centres, scaling)
    return packed


@kernel(allocates=False)
def update_centres(packed: PackedCentres, centres: np.ndarray, scaling: DistanceScaling) -> None:
    """Replace the contents of ``packed`` with ``centres``, and record how far each has moved."""
    scale_centres(centres, scaling, packed.scaled, packed.offsets)
    features, lanes = centres.shape[1], packed.panels.shape[2]
    for j in range(len(centres)):
        shift = np.sqrt(squared_distance(centres, j, packed.exact, j))
        packed.drift[j] = min(shift * scaling.scale * ROUND_UP, MAX_SQUARED_NORM)
        # Products with a very distant centre could be NaN, which would hide the other scores in its
        # panel. Only rows beyond MAX_SQUARED_NORM can be near it, and those are measured exactly.
        is_distant = not packed.offsets[j] > -3 * MAX_SQUARED_NORM
        if is_distant:
            packed.offsets[j] = -np.inf
        panel, lane = packed.panels[j // lanes], j % lanes
        for f in range(features):
            packed.exact[j, f] = centres[j, f]
            panel[f, lane] = packed.scaled[j, f] = 0 if is_distant else packed.scaled[j, f]
        panel[features, lane] = packed.offsets[j]


@kernel(allocates=False)
def scale_centres(
    centres: np.ndarray, scaling: DistanceScaling, scaled: np.ndarray, offsets: np.ndarray
) -> None:
    """Fill ``scaled`` and ``offsets``, so that x·c + both offsets ≥ -|x - c|² / 2."""
    origin, scale, rounding = scaling
    for j in range(len(centres)):
        norm = 0.0
        for f in range(centres.shape[1]):
            scaled[j, f] = value = (centres[j, f] - origin[f]) * scale
            norm += value * value
        offsets[j] = -0.5 * (1.0 - rounding) * norm


@kernel(reorder=True, allocates=False, inline=True)
def scale_row(
    X: np.ndarray, i: int, scaling: DistanceScaling, out: np.ndarray, index: int
) -> np.float32:
    """Scale row ``i`` into ``out[index]``, and return its shrunk squared norm."""
    origin, scale, rounding = scaling
    norm = np.float32(0)
    for f in range(X.shape[1]):
        value = _scale_value(X[i, f], origin[f], scale)
        out[index, f] = value
        norm += value * value
    return norm * (np.float32(1) - rounding)


@kernel(allocates=False, inline=True)
def _scale_value(value: float, origin: float, scale: float) -> np.float32:
    """A separate kernel, without ``reorder``: the subtraction must come first."""
    return np.float32((value - origin) * scale)


@kernel(allocates=False)
def _pack_rows(X: np.ndarray, scaling: DistanceScaling, panels: np.ndarray) -> None:
    origin, scale, rounding = scaling
    features = X.shape[1]
    for p in range(len(panels)):
        rows, panel = X[p * WIDE_SIMD_WIDTH : (p + 1) * WIDE_SIMD_WIDTH], panels[p]
        for f in range(features):
            for lane in range(len(rows)):
                panel[f, lane] = _scale_value(rows[lane, f], origin[f], scale)
        norms = splat_wide(0.0)
        for f in range(features):
            values = load(panel, f * WIDE_SIMD_WIDTH, norms)
            norms = multiply_add(values, values, norms)
        offsets = multiply_add(-0.5 * (1.0 - rounding), norms, splat_wide(0.0))
        store(panel, features * WIDE_SIMD_WIDTH, offsets)


@kernel(reorder=True, allocates=False, inline=True)
def squared_distance(X: np.ndarray, i: int, centres: np.ndarray, j: int) -> float:
    """From row ``i`` to centre ``j``, in float64."""
    total = 0.0
    for f in range(X.shape[1]):
        difference = X[i, f] - centres[j, f]
        total += difference * difference
    return total


@kernel(allocates=False)
def exact_nearest(X: np.ndarray, i: int, centres: np.ndarray) -> int:
    """In float64. The first centre wins a tie; -1 if no distance is finite."""
    least, nearest = np.inf, -1
    for j in range(len(centres)):
        squared = squared_distance(X, i, centres, j)
        if squared < least:
            least, nearest = squared, j
    return nearest


@kernel
def assigned_distances(X: np.ndarray, labels: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Each row's squared distance to the centre that ``labels`` gives it."""
    distances = np.empty(len(X))
    for i in range(len(X)):
        distances[i] = squared_distance(X, i, centres, np.uint32(labels[i]))
    return distances
