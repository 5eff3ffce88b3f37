"""A table's values as bin numbers, laid out for histograms and for splits."""

from typing import Any, NamedTuple

import numpy as np

from steepest.core.array_types import FloatMatrix
from steepest.core.errors import SteepestError
from steepest.core.jit.intrinsics import load_element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.threads import map_threads, row_blocks
from steepest.trees.binning import (
    BLOCK_CELLS,
    INFINITY_MESSAGE,
    Bins,
    canonical,
    category_bin,
    dense,
    search_step,
    search_together,
    table_width,
)
from steepest.trees.bundles import N_CODES, fill_bundle, list_entries

_MIN_COLUMN_DENSITY = 1 / 32  # A rarer column of a sparse matrix is not stored as a column.
_ROW_COST = 4  # Of going through a row's entries, in bins added.


class BinnedData(NamedTuple):
    """A histogram reads whole rows, and a split reads one column.

    Every bin of a sparse feature but its default has a *cell*, and these are numbered through all
    features. A row lists its cells, in order, as its *entries*.
    """

    by_row: np.ndarray  # (rows, dense features and then bundles)
    by_column: np.ndarray  # (columns, rows): the dense features, and then most of the sparse ones
    columns: np.ndarray  # (features,) the place in both, or -1
    entries: np.ndarray  # uint32
    entry_starts: np.ndarray  # (rows + 1,)
    cell_starts: np.ndarray  # (features + 1,)
    cell_features: np.ndarray  # (cells,) int32
    bundles: np.ndarray  # (bundles, codes, 2) int32: see ``bundles``
    n_bins: np.ndarray
    categorical: np.ndarray
    defaults: np.ndarray

    def has_missing(self) -> np.ndarray:
        """For each feature, whether any row is in bin 0."""
        is_used = np.bincount(self.entries, minlength=self.cell_starts[-1] + 1) > 0
        in_column = np.append(self.by_column.min(axis=1) == 0, False)
        return np.where(self.defaults, is_used[self.cell_starts[:-1]], in_column[self.columns])


@inlined
def cell_of_bin(data: BinnedData, feature: int, b: int) -> int:
    return load_element(data.cell_starts, feature) + b - (b > load_element(data.defaults, feature))


@inlined
def bin_of_cell(data: BinnedData, feature: int, cell: int) -> int:
    index = cell - load_element(data.cell_starts, feature)
    return index + (index >= load_element(data.defaults, feature))


@inlined
def sparse_bin(data: BinnedData, feature: int, row: int) -> int:
    """A row's bin in a sparse feature, by a binary search of its entries."""
    start, stop = load_element(data.entry_starts, row), load_element(data.entry_starts, row + 1)
    first_cell, size = load_element(data.cell_starts, feature), stop - start
    while size > 0:
        half = size // 2
        start += size - half if load_element(data.entries, start + half) < first_cell else 0
        size = half
    if start < stop and load_element(data.entries, start) < data.cell_starts[feature + 1]:
        return bin_of_cell(data, feature, np.int64(load_element(data.entries, start)))
    return data.defaults[feature]


def empty_layout(bins: Bins, rows: int = 0, has_column: np.ndarray | bool = True) -> BinnedData:
    """With room for ``rows``, and no entries yet. A dense feature always has a column."""
    is_dense = bins.defaults == 0
    stored = np.append(np.flatnonzero(is_dense), np.flatnonzero(has_column & ~is_dense))
    columns = np.full(len(is_dense), -1)
    columns[stored] = np.arange(len(stored))
    n_cells = (bins.n_bins - 1) * ~is_dense
    dtype = np.uint8 if bins.n_bins.max() <= 256 else np.uint16
    return BinnedData(
        by_row=np.empty((rows, is_dense.sum()), dtype),
        by_column=np.empty((len(stored), rows), dtype),
        columns=columns,
        entries=np.empty(0, np.uint32),
        entry_starts=np.zeros(rows + 1, np.int64),
        cell_starts=np.append(0, n_cells.cumsum()),
        cell_features=np.arange(len(n_cells), dtype=np.int32).repeat(n_cells),
        bundles=np.empty((0, N_CODES, 2), np.int32),
        n_bins=bins.n_bins,
        categorical=bins.categorical,
        defaults=bins.defaults,
    )


def bin_rows(matrices: list[FloatMatrix], bins: Bins, n_jobs: int | None) -> BinnedData:
    """Bin the rows of each matrix in ``matrices``, one under the other."""
    matrices = [X if isinstance(X, np.ndarray) else canonical(X) for X in matrices]
    data = empty_layout(bins, sum(X.shape[0] for X in matrices), _needs_column(matrices, bins))
    stored = np.flatnonzero(data.columns >= 0)
    is_whole = len(stored) == len(data.columns)
    blocks, offset = [], 0
    for X in matrices:
        block_rows = max(256, BLOCK_CELLS // max(len(stored), 1))
        blocks += [(X, block, offset) for block in row_blocks(X.shape[0], block_rows)]
        offset += X.shape[0]

    def bin_block(job: tuple[FloatMatrix, slice, int]) -> np.ndarray:
        """Fill the block's part of the columns, and return any entries that they lack."""
        X, block, offset = job
        rows: Any = X[block]
        start = offset + block.start
        values = np.array(dense(rows if is_whole else rows[:, stored]).T, order="C")
        is_finite = _bin_columns(values.astype(np.float64, copy=False), stored, bins, start, data)
        if not (is_finite and (is_whole or not np.isinf(rows.data).any())):
            raise SteepestError(INFINITY_MESSAGE)
        if is_whole:
            return data.entries
        indices, indptr = rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
        csr = rows.data.astype(np.float64), indices, indptr
        return _entries_of_rows(*csr, stored[data.defaults[stored] > 0], bins, start, data).copy()

    entries = np.concatenate([data.entries, *map_threads(bin_block, blocks, n_jobs)])
    if is_whole and len(data.cell_features):
        return _with_bundles(data)
    np.cumsum(data.entry_starts, out=data.entry_starts)  # It held each row's count.
    return data._replace(entries=entries)


def _with_bundles(data: BinnedData) -> BinnedData:
    """With the entries of the sparse features' columns; and their bundles, if those are fewer."""
    n_rows, first = data.by_row.shape
    defaults = data.defaults[data.defaults > 0]
    cell_starts = np.unique(data.cell_starts)
    children, bundles, done = np.empty((N_CODES, N_CODES), np.int16), [], 0
    while done < len(defaults):
        bundles.append((np.zeros(n_rows, np.uint8), np.zeros((N_CODES, 2), np.int32)))
        features = data.by_column[first + done :], defaults[done:], cell_starts[done:]
        done += fill_bundle(*features, *bundles[-1], children)
        list_entries(*bundles[-1], data.entry_starts[:-1], data.entries)
    np.cumsum(data.entry_starts, out=data.entry_starts)
    data = data._replace(entries=np.empty(data.entry_starts[-1], np.uint32))
    for codes, links in reversed(bundles):
        list_entries(codes, links, data.entry_starts[:-1], data.entries)
    if len(bundles) > _ROW_COST + len(data.entries) / n_rows:
        return data
    by_row = np.ascontiguousarray(np.column_stack([data.by_row, *(codes for codes, _ in bundles)]))
    return data._replace(by_row=by_row, bundles=np.array([links for _, links in bundles]))


def _needs_column(matrices: list[Any], bins: Bins) -> np.ndarray | bool:
    """All features of a dense matrix. Of a sparse one, all but the rare ones whose default is 0."""
    if any(isinstance(X, np.ndarray) for X in matrices):
        return True
    counts = sum(np.bincount(X.indices, minlength=X.shape[1]) for X in matrices)
    default = bins.starts[:-1] + np.maximum(bins.defaults - 1, 0)
    holds_zero = (bins.lowest[default] <= 0) & (bins.highest[default] >= 0)
    return ~holds_zero | (counts >= _MIN_COLUMN_DENSITY * sum(X.shape[0] for X in matrices))


@kernel(allocates=False)
def _bin_columns(
    columns: np.ndarray, features: np.ndarray, bins: Bins, start: int, data: BinnedData
) -> bool:
    """Bin a block (features, rows) into place. False if it holds an infinity."""
    rows, infinite = columns.shape[1], False
    for index in range(len(features)):
        feature = features[index]
        values, edges = columns[index], bins.edges[bins.starts[feature] :]
        column = data.by_column[data.columns[feature], start : start + rows]
        for i in range(rows):
            infinite |= np.isinf(values[i])
        if bins.categorical[feature]:
            for i in range(rows):
                column[i] = category_bin(edges, values[i])
        else:
            search_together(edges, bins.n_bins[feature], values, column)
            for i in range(rows):
                column[i] = (1 + column[i]) * (not np.isnan(values[i]))
        if not bins.defaults[feature]:
            strided = data.by_row[start : start + rows, data.columns[feature]]
            for i in range(rows):
                strided[i] = column[i]
    return not infinite


@kernel
def _entries_of_rows(
    values: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    stored: np.ndarray,
    bins: Bins,
    start: int,
    data: BinnedData,
) -> np.ndarray:
    """The entries of a CSR block, with the ``stored`` features read from their columns.

    Each row's count goes into ``entry_starts``, one further.
    """
    entries, total = np.empty(len(values) + len(stored) * len(indptr), np.uint32), 0
    for row in range(len(indptr) - 1):
        before, i, j = total, indptr[row], 0
        while i < indptr[row + 1] or j < len(stored):  # Merge the two, by feature.
            if j < len(stored) and (i == indptr[row + 1] or stored[j] <= indices[i]):
                feature, j = stored[j], j + 1
                b = int(np.int64(data.by_column[data.columns[feature], start + row]))
            else:
                feature, value, i = indices[i], values[i], i + 1
                if data.columns[feature] >= 0:
                    continue
                b, step = 0, table_width(bins.n_bins[feature]) // 2
                while step:
                    b = search_step(bins.edges, bins.starts[feature] + b, step, value)
                    b, step = b - bins.starts[feature], step >> 1
                b = (1 + b) * (not np.isnan(value))
            entries[total] = cell_of_bin(data, feature, b)
            total += b != data.defaults[feature]
        data.entry_starts[start + row + 1] = total - before
    return entries[:total]
