"""Replace each value by the number of its bin, so that a tree can be grown from histograms.

Bin 0 is a missing value. A numeric feature's bins then run in order of value. For a category,
bin 1 pools the rare and unknown levels, and the frequent levels follow.
"""

from typing import Any, NamedTuple

import numpy as np

from steepest.core.array_types import FloatMatrix
from steepest.core.errors import SteepestError
from steepest.core.jit.intrinsics import load_element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.threads import map_threads, row_blocks

CATEGORY_BINS = 256
_SAMPLE_ROWS = 200_000
_BLOCK_CELLS = 1 << 17
INFINITY_MESSAGE = "Input X contains infinity. Replace it with a number, or with NaN for missing."


class Bins(NamedTuple):
    """How each feature is binned. Tables are (features, a power of two), padded with infinity."""

    edges: np.ndarray  # The upper edge of bin b, at b - 1. For a category, its sorted levels.
    lowest: np.ndarray  # The least and greatest value seen in bin b, at b - 1.
    highest: np.ndarray
    n_bins: np.ndarray  # (features,) the bins in use, counting bin 0
    categorical: np.ndarray  # (features,)


class BinnedData(NamedTuple):
    """Bin numbers in both layouts: a histogram reads whole rows, and a split reads one column."""

    by_row: np.ndarray  # (rows, features)
    by_column: np.ndarray  # (features, rows)
    n_bins: np.ndarray
    categorical: np.ndarray


def dense(block: FloatMatrix) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()


def binning_sample(rows: int) -> np.ndarray:
    """The indices of the rows from which the bins are found."""
    if rows <= _SAMPLE_ROWS:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, _SAMPLE_ROWS, replace=False))


def find_bins(
    X: FloatMatrix,
    used: np.ndarray,
    categorical: np.ndarray,
    max_bins: int,
    min_level_rows: int,
    n_jobs: int | None,
    known_levels: np.ndarray | None = None,
) -> Bins:
    """Bins of about equal size, from a sample of the rows that are ``used``.

    ``known_levels`` are the ``TreeEnsemble.levels`` of trees that the new ones will join.
    """
    rows: Any = np.flatnonzero(used)
    rows = rows[binning_sample(len(rows))]
    n_rows, features = len(rows), X.shape[1]
    max_bins = min(max_bins, len(rows))
    table_width = 1 << max(max_bins, CATEGORY_BINS - 1 if categorical.any() else 1).bit_length()
    edges, lowest, highest = np.full((3, features, table_width), np.inf)
    n_bins = np.empty(features, np.int64)
    if len(rows) == X.shape[0]:
        rows = slice(None)

    def bin_columns(columns: slice) -> None:
        block = dense(X[:, columns][rows])
        for feature, values in enumerate(block.T, columns.start):
            if categorical[feature]:
                if known_levels is None:
                    levels = _frequent_levels(values, min_level_rows)
                else:
                    levels = known_levels[np.count_nonzero(categorical[:feature])]
                    levels = levels[np.isfinite(levels)]
                edges[feature, : len(levels)] = levels
                n_bins[feature] = 2 + len(levels)
            else:
                sorted_values = np.sort(values).astype(np.float64, copy=False)
                feature_tables = edges[feature], lowest[feature], highest[feature]
                n_bins[feature] = 1 + _quantile_bins(sorted_values, max_bins, *feature_tables)

    is_large = n_rows * features > _BLOCK_CELLS
    map_threads(bin_columns, row_blocks(features, 8), n_jobs if is_large else 1)
    return Bins(edges=edges, lowest=lowest, highest=highest, n_bins=n_bins, categorical=categorical)


def _frequent_levels(values: np.ndarray, min_rows: int) -> np.ndarray:
    """The sorted levels that get a bin of their own."""
    levels, rows = np.unique(values[~np.isnan(values)], return_counts=True)
    most_frequent = np.argsort(-rows, kind="stable")[: CATEGORY_BINS - 2]
    return np.sort(levels[most_frequent[rows[most_frequent] >= min_rows]])


@inlined
def midpoint(low: float, high: float) -> float:
    """A threshold with low <= threshold < high, even for neighbouring or huge floats."""
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@kernel
def _quantile_bins(
    sorted_values: np.ndarray,
    max_bins: int,
    edges: np.ndarray,
    lowest: np.ndarray,
    highest: np.ndarray,
) -> int:
    """Group sorted values into at most ``max_bins`` bins, and return how many there are."""
    n_present = len(sorted_values)
    while n_present and np.isnan(sorted_values[n_present - 1]):
        n_present -= 1
    ends = np.empty(n_present + 1, np.int64)  # Where each run of equal values ends.
    ends[0] = n_runs = 0
    for i in range(1, n_present + 1):
        ends[n_runs + 1] = i
        n_runs += i == n_present or sorted_values[i] != sorted_values[i - 1]
    # A frequent value gets one bin however many rows it has. So each run's mass is capped at the
    # mass of one bin, which itself depends on the cap: iterate to the fixed point.
    remaining = float(n_present)
    cap = remaining / max_bins
    for _ in range(8):
        before, cap, remaining = remaining, remaining / max_bins, 0.0
        for run in range(n_runs):
            remaining += min(ends[run + 1] - ends[run], cap)
        if remaining > 0.99 * before:
            break
    bins, filled, target = 0, 0.0, 0.0
    for run in range(n_runs):
        value, mass = sorted_values[ends[run]], min(ends[run + 1] - ends[run], cap)
        starts_bin = filled + mass / 2 > target or mass >= cap or n_runs - run <= max_bins - bins
        if starts_bin and bins < max_bins:
            if bins:
                edges[bins - 1] = midpoint(highest[bins - 1], value)
            lowest[bins] = value
            filled, target = 0.0, remaining / (max_bins - bins)
            bins += 1
        highest[bins - 1] = value
        filled += mass
        remaining -= mass
    return bins


def bin_rows(matrices: list[FloatMatrix], bins: Bins, n_jobs: int | None) -> BinnedData:
    """Bin the rows of each matrix in ``matrices``, one under the other."""
    rows, features = sum(X.shape[0] for X in matrices), len(bins.n_bins)
    dtype = np.uint8 if bins.n_bins.max() <= 256 else np.uint16
    by_row, by_column = np.empty((rows, features), dtype), np.empty((features, rows), dtype)
    blocks, offset = [], 0
    for X in matrices:
        block_rows = max(256, _BLOCK_CELLS // features)
        blocks += [(X, block, offset) for block in row_blocks(X.shape[0], block_rows)]
        offset += X.shape[0]

    def bin_block(job: tuple[FloatMatrix, slice, int]) -> None:
        X, block, offset = job
        columns = np.array(dense(X[block]).T, np.float64, order="C")
        if not _bin_columns(columns, bins, offset + block.start, by_row, by_column):
            raise SteepestError(INFINITY_MESSAGE)

    map_threads(bin_block, blocks, n_jobs)
    return BinnedData(
        by_row=by_row, by_column=by_column, n_bins=bins.n_bins, categorical=bins.categorical
    )


@inlined
def _search_step(table: np.ndarray, position: int, step: int, value: float) -> Any:
    """One step of a binary search for the entries below ``value``.

    It uses the sign of a difference, since a comparison compiles to a branch that mispredicts.
    """
    difference = np.float64(load_element(table, position + step - 1) - value + 0.0)  # Never -0.
    return position + (step & difference.view(np.int64) >> 63)


@inlined
def category_bin(levels: np.ndarray, value: float) -> int:
    """0 for NaN, 1 for a value that is not in ``levels``, and otherwise 2 plus its index."""
    position, step = 0, CATEGORY_BINS // 2
    while step:
        position, step = _search_step(levels, position, step, value), step >> 1
    return (1 + (load_element(levels, position) == value) * (1 + position)) * (not np.isnan(value))


@kernel(allocates=False)
def _bin_columns(
    columns: np.ndarray, bins: Bins, start: int, by_row: np.ndarray, by_column: np.ndarray
) -> bool:
    """Bin a block (features, rows) into place. False if it holds an infinity."""
    features, rows = columns.shape
    infinite = False
    for feature in range(features):
        values, edges = columns[feature], bins.edges[feature]
        column = by_column[feature, start : start + rows]
        for i in range(rows):
            infinite |= np.isinf(values[i])
        if bins.categorical[feature]:
            for i in range(rows):
                column[i] = category_bin(edges, values[i])
        else:
            for i in range(rows):
                column[i] = 0
            step = len(edges) // 2
            while step:  # All rows take each step together, so their loads overlap.
                for i in range(rows):
                    column[i] = _search_step(edges, column[i], step, values[i])
                step >>= 1
            for i in range(rows):
                column[i] = (1 + column[i]) * (not np.isnan(values[i]))
        strided = by_row[start : start + rows, feature]
        for i in range(rows):
            strided[i] = column[i]
    return not infinite
