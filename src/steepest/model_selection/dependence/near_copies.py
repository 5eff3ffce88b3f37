"""Rows that are nearly copies of each other, such as several readings of one specimen.

Among independent rows of intrinsic dimension D, the distances r to a row's neighbours grow
smoothly: j · D · log(r[j + 1] / r[j]) is a standard exponential. Copies show as a gap after them.
"""

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse import csgraph

from steepest.core.threads import row_blocks
from steepest.model_selection.dataset import subsample
from steepest.model_selection.dependence.grouping import MAX_COLUMNS, dense_codes

_MAX_COPIES = 30
_MIN_VALUES = 20  # With fewer, a column has gaps of its own.
_MIN_ROWS = 40
_N_PROBES, _MIN_PROBES, _MAX_DISTANCES = 400, 60, 20_000_000
_MIN_SURPRISE = 8.0  # One of 30 exponentials exceeds it for about 1% of rows.
_MIN_GAP = 1.5
_MIN_SHARE = 0.1  # Of the rows, that must have a copy.


def find_near_copies(frame: pl.DataFrame, y: np.ndarray, task: str) -> np.ndarray | None:
    """A code for each row that its near copies share, or None if there are too few to matter."""
    measures = [
        column
        for column in frame
        if column.dtype.is_numeric() and column.head(5000).n_unique() >= _MIN_VALUES
    ][:MAX_COLUMNS]
    if len(measures) < 2 or frame.height < _MIN_ROWS:
        return None
    # Equal rows become one point, since whether they repeat by chance is another question.
    hashes = pl.DataFrame(measures).hash_rows()
    first = hashes.arg_unique().to_numpy()
    if len(first) < _MIN_ROWS:
        return None
    points, target = np.column_stack([_scaled(one.gather(first)) for one in measures]), y[first]
    n_probes = np.clip(_MAX_DISTANCES // len(points), _MIN_PROBES, _N_PROBES)
    probes = subsample(np.arange(len(points)), n_probes)
    distances, neighbours = _neighbours(points, probes)
    # Copies may differ freely in a column or two, which would hide their nearness in the rest.
    spreads = np.median(np.abs(points[probes] - points[neighbours[:, 0]]), axis=0)
    is_shared = spreads <= 1.6 * np.median(spreads)
    if 2 <= is_shared.sum() < len(is_shared) and np.median(spreads) > 0:
        points = points[:, is_shared]
        distances, neighbours = _neighbours(points, probes)

    n_copies = _count_copies(distances, np.sqrt(2 * points.var(axis=0).sum()))
    found = np.flatnonzero(n_copies)
    if len(found) < max(10, _MIN_SHARE * len(probes)):
        return None
    last = n_copies[found] - 1

    own = target[probes[found]]
    inner, outer = (target[neighbours[found, places]] for places in (last, last + 1))
    near, far = (
        np.abs(own - one) if task == "regression" else 1.0 * (own != one) for one in (inner, outer)
    )
    # Copies flatter a score only if they share their target more than the next rows do.
    if not np.mean(far - near) > max(0.25 * far.mean(), 2.5 * np.std(far - near) / len(far) ** 0.5):
        return None
    for radius in np.quantile(distances[found, last], [0.95, 0.5, 0.1]):
        groups = _link(points, radius)
        if np.bincount(groups).max() <= max(3 * _MAX_COPIES, 0.02 * len(groups)):  # No long chain.
            place = hashes.replace_strict(hashes.gather(first), groups, return_dtype=pl.Int64)
            return dense_codes(place.to_numpy())
    return None


def _scaled(column: pl.Series) -> np.ndarray:
    """In units of the column's spread. Long tails are drawn in, or the rest would all be near."""
    values = column.cast(pl.Float64).to_numpy()
    known = values[np.isfinite(values)][:100_000]
    low, middle, high = np.quantile(known, [0.15, 0.5, 0.85])
    scaled = np.arcsinh(
        np.where(np.isfinite(values), values - middle, 0) / (high - low or known.std() or 1)
    )
    return scaled / (scaled.std() or 1)


def _neighbours(points: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each probe, the distances to its nearest other points, rising, and their indices."""
    count, norms = min(_MAX_COPIES + 1, len(points) // 3), (points**2).sum(axis=1)
    nearest = []
    for block in row_blocks(len(probes), 1 + 2_000_000 // len(points)):
        squares = norms - 2 * points[probes[block]] @ points.T  # Less each probe's own norm.
        squares[np.arange(len(squares)), probes[block]] = np.inf
        nearest.append(np.argpartition(squares, count, axis=1)[:, :count].copy())
    neighbours = np.concatenate(nearest)
    distances = np.linalg.norm(points[neighbours] - points[probes, None], axis=2)
    order = np.argsort(distances, axis=1)
    return np.take_along_axis(distances, order, 1), np.take_along_axis(neighbours, order, 1)


def _count_copies(distances: np.ndarray, typical: float) -> np.ndarray:
    """For each probe, how many neighbours lie before a gap that chance does not explain."""
    logs = np.log(np.maximum(distances, 1e-9 * typical))
    gaps, rank = np.diff(logs, axis=1), np.arange(1, logs.shape[1])
    # The median of a standard exponential is log 2. A few true gaps hardly move it.
    dimension = np.log(2) / max(np.median(rank * gaps), 1e-9)
    is_gap = (rank * dimension * gaps > _MIN_SURPRISE) & (gaps > np.log(_MIN_GAP))
    is_gap &= distances[:, :-1] < 0.4 * typical
    return np.where(is_gap.any(axis=1), np.where(is_gap, gaps, 0).argmax(axis=1) + 1, 0)


def _link(points: np.ndarray, radius: float) -> np.ndarray:
    """The connected groups of points that lie within ``radius`` of one another."""
    from scipy.spatial import KDTree  # Slow to import, and seldom needed.

    _, near = KDTree(points).query(points, 8, eps=1, distance_upper_bound=1.2 * radius)
    rows, places = np.nonzero(near < len(points))
    links = sparse.coo_array((np.ones(len(rows)), (rows, near[rows, places])), (len(points),) * 2)
    return csgraph.connected_components(links, directed=False)[1]
