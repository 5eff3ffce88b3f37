"""Replace each value by the number of its bin, so that a tree can be grown from histograms.

Bin 0 is a missing value. A numeric feature's bins then run in order of value. For a category,
bin 1 pools the rare and unknown levels, and the frequent levels follow.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from steepest.core.errors import SteepestError
from steepest.core.jit.intrinsics import element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.threads import map_threads, row_blocks

CATEGORY_BINS = 256
_SAMPLE_ROWS = 200_000
_BLOCK_CELLS = 1 << 17
INFINITY_MESSAGE = "Input X contains infinity. Replace it with a number, or with NaN for missing."


class Bins(NamedTuple):
    """How each feature is binned. Tables are (features, a power of two), padded with infinity."""

    edges: np.ndarray  # A value above edges[b - 1] is above bin b; or a category's sorted levels.
    lowest: np.ndarray  # The least and greatest value seen in bin b, at b - 1.
    highest: np.ndarray
    counts: np.ndarray  # (features,) bins in use, with bin 0
    categorical: np.ndarray  # (features,)


class Binned(NamedTuple):
    """The bins twice: a histogram reads whole rows, and a split reads one column."""

    by_row: np.ndarray  # (rows, features)
    by_column: np.ndarray  # (features, rows)
    counts: np.ndarray
    categorical: np.ndarray


def dense(block: Any) -> np.ndarray:
    return block.toarray() if sparse.issparse(block) else block


def rows_for_bins(rows: int) -> np.ndarray:
    if rows <= _SAMPLE_ROWS:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, _SAMPLE_ROWS, replace=False))


def find_bins(
    X: Any,
    used: np.ndarray,
    categorical: np.ndarray,
    max_bins: int,
    min_level_rows: int,
    n_jobs: int | None,
) -> Bins:
    """Bins of about equal size, from a sample of the rows where ``used`` is above zero."""
    rows: Any = np.flatnonzero(used)
    rows = rows[rows_for_bins(len(rows))]
    copies, features = used[rows], X.shape[1]
    max_bins = min(max_bins, len(rows))
    width = 1 << max(max_bins, CATEGORY_BINS - 1 if categorical.any() else 1).bit_length()
    edges, lowest, highest = np.full((3, features, width), np.inf)
    counts = np.empty(features, np.int64)
    if len(rows) == X.shape[0]:
        rows = slice(None)

    def bin_columns(columns: slice) -> None:
        block = dense(X[:, columns][rows])
        for feature, values in enumerate(block.T, columns.start):
            if categorical[feature]:
                levels = _frequent_levels(values, copies, min_level_rows)
                edges[feature, : len(levels)] = levels
                counts[feature] = 2 + len(levels)
            else:
                ordered = np.sort(values).astype(np.float64, copy=False)
                tables = edges[feature], lowest[feature], highest[feature]
                counts[feature] = 1 + _cut_evenly(ordered, max_bins, *tables)

    many_cells = len(copies) * features > _BLOCK_CELLS
    map_threads(bin_columns, row_blocks(features, 8), n_jobs if many_cells else 1)
    return Bins(edges, lowest, highest, counts, categorical)


def _frequent_levels(values: np.ndarray, copies: np.ndarray, min_rows: int) -> np.ndarray:
    present = ~np.isnan(values)
    levels, codes = np.unique(values[present], return_inverse=True)
    rows = np.bincount(codes, copies[present], len(levels))
    commonest = np.argsort(-rows, kind="stable")[: CATEGORY_BINS - 2]
    return np.sort(levels[commonest[rows[commonest] >= min_rows]])


@inlined
def midpoint(low: float, high: float) -> float:
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@kernel
def _cut_evenly(
    ordered: np.ndarray, max_bins: int, edges: np.ndarray, lowest: np.ndarray, highest: np.ndarray
) -> int:
    """Group sorted values into at most ``max_bins`` bins, and return how many there are."""
    present = len(ordered)
    while present and np.isnan(ordered[present - 1]):
        present -= 1
    ends = np.empty(present + 1, np.int64)  # Where each run of equal values ends.
    ends[0] = distinct = 0
    for i in range(1, present + 1):
        ends[distinct + 1] = i
        distinct += i == present or ordered[i] != ordered[i - 1]
    # A value that fills more than a bin counts as one bin, which leaves the rest for the others.
    left = float(present)
    cap = left / max_bins
    for _ in range(8):
        before, cap, left = left, left / max_bins, 0.0
        for run in range(distinct):
            left += min(ends[run + 1] - ends[run], cap)
        if left > 0.99 * before:
            break
    bins, filled, wanted = 0, 0.0, 0.0
    for run in range(distinct):
        value, mass = ordered[ends[run]], min(ends[run + 1] - ends[run], cap)
        is_due = filled + mass / 2 > wanted or mass >= cap or distinct - run <= max_bins - bins
        if is_due and bins < max_bins:
            if bins:
                edges[bins - 1] = midpoint(highest[bins - 1], value)
            lowest[bins] = value
            filled, wanted = 0.0, left / (max_bins - bins)
            bins += 1
        highest[bins - 1] = value
        filled += mass
        left -= mass
    return bins


def bin_rows(parts: list[Any], bins: Bins, n_jobs: int | None) -> Binned:
    """Bin the rows of each matrix in ``parts``, one under the other."""
    rows, features = sum(part.shape[0] for part in parts), len(bins.counts)
    dtype = np.uint8 if bins.counts.max() <= 256 else np.uint16
    by_row, by_column = np.empty((rows, features), dtype), np.empty((features, rows), dtype)
    blocks, offset = [], 0
    for part in parts:
        block_rows = max(256, _BLOCK_CELLS // features)
        blocks += [(part, block, offset) for block in row_blocks(part.shape[0], block_rows)]
        offset += part.shape[0]

    def bin_block(job: tuple[Any, slice, int]) -> None:
        part, block, offset = job
        columns = np.array(dense(part[block]).T, np.float64, order="C")
        if not _bin_columns(columns, bins, offset + block.start, by_row, by_column):
            raise SteepestError(INFINITY_MESSAGE)

    map_threads(bin_block, blocks, n_jobs)
    return Binned(by_row, by_column, bins.counts, bins.categorical)


@inlined
def _advance(table: np.ndarray, position: int, step: int, value: float) -> Any:
    """One step of a binary search for the entries below ``value``.

    It uses the sign of a difference, since a comparison compiles to a branch that mispredicts.
    """
    difference = np.float64(element(table, position + step - 1) - value + 0.0)  # Never -0.
    return position + (step & difference.view(np.int64) >> 63)


@inlined
def category_bin(levels: np.ndarray, value: float) -> int:
    position, step = 0, CATEGORY_BINS // 2
    while step:
        position, step = _advance(levels, position, step, value), step >> 1
    return (1 + (element(levels, position) == value) * (1 + position)) * (not np.isnan(value))


@kernel(allocates=False)
def _bin_columns(
    columns: np.ndarray, bins: Bins, start: int, by_row: np.ndarray, by_column: np.ndarray
) -> bool:
    """Bin a block (features, rows) into place. False if it holds an infinity."""
    features, rows = columns.shape
    infinite = False
    for feature in range(features):
        values, edges = columns[feature], bins.edges[feature]
        found = by_column[feature, start : start + rows]
        for i in range(rows):
            infinite |= np.isinf(values[i])
        if bins.categorical[feature]:
            for i in range(rows):
                found[i] = category_bin(edges, values[i])
        else:
            for i in range(rows):
                found[i] = 0
            step = len(edges) // 2
            while step:  # One step for all rows, so that none waits for its own last load.
                for i in range(rows):
                    found[i] = _advance(edges, found[i], step, values[i])
                step >>= 1
            for i in range(rows):
                found[i] = (1 + found[i]) * (not np.isnan(values[i]))
        across = by_row[start : start + rows, feature]
        for i in range(rows):
            across[i] = found[i]
    return not infinite
