"""Choose each feature's bins, so that a tree can be grown from histograms.

Bin 0 is a missing value. A numeric feature's bins then run in order of value. For a category,
bin 1 pools the rare and unknown levels, and the frequent levels follow.

A *sparse* feature has few bins, or half its rows or more in one. Histograms skip the rows of its
largest bin, the *default*, and get that by subtraction.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from steepest.core.array_types import FloatMatrix
from steepest.core.jit.intrinsics import load_element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.threads import map_threads, row_blocks

CATEGORY_BINS = 256
BLOCK_CELLS = 1 << 17
INFINITY_MESSAGE = "Input X contains infinity. Replace it with a number, or with NaN for missing."
_MAX_SMALL_BINS = 10  # Several such features fit in one bundle.
_MIN_SPARSE, _MIN_LARGE_SPARSE = 3, 32  # Fewer features save too little for their cost.
_MIN_BIN_BUDGET, _ENTRIES_PER_BIN = 1 << 15, 32

# From a range of columns: their sorted values end to end, where each starts, and its absent zeros.
_SortColumns = Callable[[slice], tuple[np.ndarray, np.ndarray, np.ndarray]]


class Bins(NamedTuple):
    """How each feature is binned.

    The first three hold a table for each feature, padded with infinity to a power of two. Bin b of
    the feature f is at ``starts[f] + b - 1``.
    """

    edges: np.ndarray  # A bin's upper edge. For a category, its sorted levels.
    lowest: np.ndarray  # The least and greatest value seen in the bin.
    highest: np.ndarray
    starts: np.ndarray  # (features + 1,)
    n_bins: np.ndarray  # (features,) the bins in use, counting bin 0
    categorical: np.ndarray  # (features,)
    defaults: np.ndarray  # (features,) a sparse feature's default bin, and 0 for the others


def dense(block: FloatMatrix) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()


def find_bins(
    X: FloatMatrix,
    used: np.ndarray,
    categorical: np.ndarray,
    max_bins: int,
    min_level_rows: int,
    n_jobs: int | None,
    known_levels: np.ndarray | None = None,
    *,
    max_sparse_bins: int = 256,
    limits_bins: bool = False,
) -> Bins:
    """Bins of about equal size, from the rows that are ``used``.

    ``known_levels`` are the ``TreeEnsemble.levels`` of trees that the new ones will join. Only a
    feature with ``max_sparse_bins`` or fewer may be sparse. With ``limits_bins``, thousands of
    sparse features share a budget of bins, since each node must scan them all.
    """
    rows: Any = np.flatnonzero(used)
    n_rows, features = len(rows), X.shape[1]
    if n_rows == X.shape[0]:
        rows = slice(None)
    is_dense = isinstance(X, np.ndarray)
    sort_columns = _dense_sorter(X, rows) if is_dense else _sparse_sorter(X[rows])
    n_values = n_rows * features if is_dense else X.size + features
    blocks = row_blocks(features, max(BLOCK_CELLS * features // n_values, 8))

    def quantile_bins(limits: np.ndarray) -> tuple[np.ndarray, ...]:
        def of_block(block: slice) -> tuple[np.ndarray, ...]:
            return _bin_tables(*sort_columns(block), limits[block], categorical[block])

        parts = map_threads(of_block, blocks, n_jobs)
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    limits = np.full(features, min(max_bins, n_rows))
    *tables, widths, n_bins, defaults, n_entries = quantile_bins(limits)
    is_sparse = (2 * n_entries <= n_rows) & (n_bins <= max_sparse_bins) & (defaults > 0)
    budget = max(_MIN_BIN_BUDGET, n_entries[is_sparse].sum() // _ENTRIES_PER_BIN)
    if limits_bins and (n_bins[is_sparse] - 3).sum() > budget:
        shares = budget * n_entries // n_entries[is_sparse].sum()
        limits = np.where(is_sparse, np.minimum(limits, 2 + (defaults > 1) + shares), limits)
        *tables, widths, n_bins, defaults, _ = quantile_bins(limits)
    is_small = (n_bins <= min(_MAX_SMALL_BINS, max_sparse_bins)) & (defaults > 0)
    is_sparse = is_small | (is_sparse & (np.sum(is_sparse & ~is_small) >= _MIN_LARGE_SPARSE))
    is_sparse &= is_sparse.sum() >= _MIN_SPARSE

    starts = np.append(0, widths.cumsum())
    for number, feature in enumerate(np.flatnonzero(categorical)):
        if known_levels is None:
            levels = _frequent_levels(dense(X[:, [feature]][rows])[:, 0], min_level_rows)
        else:
            levels = known_levels[number][np.isfinite(known_levels[number])]
        tables[0][starts[feature] :][: len(levels)] = levels
        n_bins[feature] = 2 + len(levels)
    edges, lowest, highest = tables
    return Bins(edges, lowest, highest, starts, n_bins, categorical, defaults * is_sparse)


def _dense_sorter(X: Any, rows: np.ndarray | slice) -> _SortColumns:
    def sort_columns(block: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        columns = np.array(X[rows, block].T, order="C")
        columns.sort()
        starts = np.arange(len(columns) + 1) * columns.shape[1]
        return columns.ravel().astype(np.float64, copy=False), starts, np.zeros_like(starts[1:])

    return sort_columns


def _sparse_sorter(X: Any) -> _SortColumns:
    X = canonical(X)
    order = np.argsort(X.data)
    # The conversion is a stable sort by column, so each column's values stay in order.
    ranked = (X.data[order].astype(np.float64), X.indices[order], np.arange(X.nnz + 1))
    by_column = scipy.sparse.csr_array(ranked, (X.nnz, X.shape[1])).tocsc()

    def sort_columns(block: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        starts = by_column.indptr[block.start : block.stop + 1].astype(np.int64)
        return by_column.data, starts, X.shape[0] - np.diff(starts)

    return sort_columns


def canonical(X: Any) -> Any:
    """A CSR matrix with each row's columns in order, and none twice."""
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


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


@inlined
def table_width(n_bins: int) -> int:
    """The least power of two that holds a numeric feature's bins, but for that of NaN."""
    width = 1
    while width < n_bins - 1:
        width *= 2
    return width


@kernel
def _bin_tables(
    values: np.ndarray,
    starts: np.ndarray,
    zeros: np.ndarray,
    limits: np.ndarray,
    categorical: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The three tables of ``Bins``; then each column's width in them, its number of bins, its
    largest bin, and the rows outside that. A category's table is left empty.
    """
    features, size, longest = len(limits), 0, 0
    for f in range(features):
        length = starts[f + 1] - starts[f]
        size += CATEGORY_BINS if categorical[f] else 2 * min(limits[f], length + 1)
        longest = max(longest, length)
    edges, lowest, highest = np.empty(size), np.empty(size), np.empty(size)
    widths, n_bins = np.empty(features, np.int64), np.empty(features, np.int64)
    largest, others = np.empty(features, np.int64), np.empty(features, np.int64)
    distinct, ends, at = np.empty(longest + 2), np.empty(longest + 3, np.int64), 0
    for f in range(features):
        column, bins, largest[f], most = values[starts[f] : starts[f + 1]], 0, 0, 0
        if not categorical[f]:
            n_runs = _find_runs(column, zeros[f], distinct, ends)
            bins, largest[f], most = _quantile_bins(
                distinct[:n_runs], ends, limits[f], lowest[at:], highest[at:]
            )
        n_bins[f], others[f] = 1 + bins, len(column) + zeros[f] - most
        widths[f] = CATEGORY_BINS if categorical[f] else table_width(1 + bins)
        for b in range(at, at + widths[f]):
            edges[b] = midpoint(highest[b], lowest[b + 1]) if b + 1 < at + bins else np.inf
            if b >= at + bins:
                lowest[b] = highest[b] = np.inf
        at += widths[f]
    return edges[:at], lowest[:at], highest[:at], widths, n_bins, largest, others


@inlined
def _find_runs(ascending: np.ndarray, zeros: int, distinct: np.ndarray, ends: np.ndarray) -> int:
    """The distinct numbers, with ``zeros`` more of 0, and where each one's run ends."""
    n_runs, i, last, previous = 0, 0, len(ascending) - 1, np.nan
    ends[0] = total = 0
    while zeros or (i < len(ascending) and not np.isnan(ascending[i])):
        if zeros and not (i < len(ascending) and ascending[i] < 0):
            value, total, zeros = 0.0, total + zeros, 0
        else:
            value, step = load_element(ascending, i), 1
            if value == previous and load_element(ascending, min(i + 64, last)) == value:
                step = min(64, last + 1 - i)  # Most of a yes/no column need not be read.
            total, i = total + step, i + step
        n_runs += value != previous
        distinct[np.uint64(n_runs - 1)], ends[np.uint64(n_runs)], previous = value, total, value
    return n_runs


@inlined
def _quantile_bins(
    distinct: np.ndarray, ends: np.ndarray, max_bins: int, lowest: np.ndarray, highest: np.ndarray
) -> tuple[int, int, int]:
    """Group runs into at most ``max_bins`` bins. Returns their number, the largest and its rows."""
    n_runs = len(distinct)
    # A frequent value gets one bin however many rows it has. So each run's mass is capped at the
    # mass of one bin, which itself depends on the cap: iterate to the fixed point.
    remaining = float(ends[n_runs])
    cap = remaining / max_bins
    for _ in range(8):
        before, cap, remaining = remaining, remaining / max_bins, 0.0
        for run in range(n_runs):
            remaining += min(ends[run + 1] - ends[run], cap)
        if remaining > 0.99 * before:
            break
    bins, filled, target = 0, 0.0, 0.0
    first_row = largest = most = 0
    for run in range(n_runs):
        value, mass = distinct[run], min(ends[run + 1] - ends[run], cap)
        starts_bin = filled + mass / 2 > target or mass >= cap or n_runs - run <= max_bins - bins
        if starts_bin and bins < max_bins:
            lowest[bins], first_row = value, ends[run]
            filled, target = 0.0, remaining / (max_bins - bins)
            bins += 1
        highest[bins - 1] = value
        filled += mass
        remaining -= mass
        if ends[run + 1] - first_row > most:
            largest, most = bins, ends[run + 1] - first_row
    return bins, largest, most


@inlined
def search_step(table: np.ndarray, position: int, step: int, value: float) -> Any:
    """One step of a binary search for the entries below ``value``.

    It uses the sign of a difference, since a comparison compiles to a branch that mispredicts.
    """
    difference = np.float64(load_element(table, position + step - 1) - value + 0.0)  # Never -0.
    return position + (step & difference.view(np.int64) >> 63)


@inlined
def search_together(table: np.ndarray, n_bins: int, values: np.ndarray, below: np.ndarray) -> None:
    """Count the entries below each value. All take each step together, so their loads overlap."""
    step = table_width(n_bins) // 2
    middle = table[step - 1] if step else np.inf
    for i in range(len(values)):  # The first step, which is all of a yes/no feature's search.
        below[i] = step * (values[i] > middle)
    while step > 1:
        step >>= 1
        for i in range(len(values)):
            below[i] = search_step(table, below[i], step, values[i])


@inlined
def category_bin(levels: np.ndarray, value: float) -> int:
    """0 for NaN, 1 for a value that is not in ``levels``, and otherwise 2 plus its index."""
    position, step = 0, CATEGORY_BINS // 2
    while step:
        position, step = search_step(levels, position, step, value), step >> 1
    return (1 + (load_element(levels, position) == value) * (1 + position)) * (not np.isnan(value))
