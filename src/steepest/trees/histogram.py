"""Histograms: the sums of a node's rows by feature and bin, each bin with its ``n_stats``."""

from typing import Any

import numpy as np

from steepest.core.jit.intrinsics import add_pair, load_element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.jit.simd import prefetch, trailing_zeros
from steepest.trees.binned import BinnedData
from steepest.trees.workspace import DEFAULT_STRIDE

_PREFETCH_ROWS = 12


@kernel(allocates=False)
def add_rows(
    by_row: np.ndarray,
    rows: np.ndarray,
    statistics: np.ndarray,
    targets: np.ndarray,
    features: np.ndarray,
    n_stats: int,
    stride: int,
    histograms: np.ndarray,
) -> None:
    """Add ``rows`` to one histogram for each of these dense ``features``, given as columns.

    Most of a fit is spent here.
    """
    width, count = by_row.shape[1], len(features)
    first = last = features[0]
    is_contiguous = stride == DEFAULT_STRIDE and n_stats == 2
    for j in range(1, count if len(rows) > _PREFETCH_ROWS else 0):
        is_contiguous &= features[j] == last + 1
        first, last = min(first, features[j]), max(last, features[j])
    if is_contiguous and len(rows) > _PREFETCH_ROWS:  # Constant offsets save a quarter of the time.
        for i in range(len(rows)):
            row, packed, gradient = _fetch_row(by_row, rows, statistics, i, first, last)
            for j in range(count):
                cell = j * DEFAULT_STRIDE + 2 * load_element(by_row, row * width + first + j)
                add_pair(histograms, cell, packed, gradient)
    elif n_stats == 2:
        for i in range(len(rows)):
            row, packed, gradient = _fetch_row(by_row, rows, statistics, i, first, last)
            for j in range(count):
                cell = j * stride + 2 * load_element(by_row, row * width + features[j])
                add_pair(histograms, cell, packed, gradient)
    else:
        for i in range(len(rows)):
            row, packed, weight = _fetch_row(by_row, rows, statistics, i, first, last)
            stat = 1 + int(load_element(targets, row))
            for j in range(count):
                cell = j * stride + n_stats * load_element(by_row, row * width + features[j])
                histograms[np.uint64(cell)] += packed
                histograms[np.uint64(cell + stat)] += weight


@kernel(allocates=False)
def add_entries(
    data: BinnedData,
    rows: np.ndarray,
    statistics: np.ndarray,
    targets: np.ndarray,
    n_stats: int,
    sign: int,
    cells: np.ndarray,
) -> None:
    """Add ``rows`` to the ``cells`` of all sparse features; with the ``sign`` -1, take them off."""
    entries, starts, last = data.entries, data.entry_starts, len(rows) - 1
    for i in range(len(rows)):
        ahead = np.int64(load_element(rows, min(i + _PREFETCH_ROWS, last)))
        prefetch(starts, ahead)
        prefetch(statistics, 2 * ahead)
        prefetch(entries, load_element(starts, load_element(rows, min(i + 4, last))))
        row = np.int64(load_element(rows, i))
        packed = sign * load_element(statistics, 2 * row)
        gradient = sign * load_element(statistics, 2 * row + 1)
        start, stop = load_element(starts, row), load_element(starts, row + 1)
        if n_stats == 2:
            for j in range(start, stop):
                add_pair(cells, 2 * np.int64(load_element(entries, j)), packed, gradient)
        else:
            stat = 1 + int(load_element(targets, row))
            for j in range(start, stop):
                cell = n_stats * np.int64(load_element(entries, j))
                cells[np.uint64(cell)] += packed
                cells[np.uint64(cell + stat)] += gradient


@inlined
def _fetch_row(
    by_row: np.ndarray, rows: np.ndarray, statistics: np.ndarray, i: int, first: int, last: int
) -> tuple[Any, int, int]:
    """Row ``i`` and its statistics. Rows are scattered in memory, so a later one is prefetched."""
    ahead = np.int64(load_element(rows, min(i + _PREFETCH_ROWS, len(rows) - 1)))
    prefetch(by_row, ahead * by_row.shape[1] + first)
    prefetch(by_row, ahead * by_row.shape[1] + last)
    prefetch(statistics, 2 * ahead)
    row = np.int64(load_element(rows, i))
    return row, load_element(statistics, 2 * row), load_element(statistics, 2 * row + 1)


@inlined
def clear(histogram: np.ndarray) -> None:
    for i in range(len(histogram)):
        histogram[i] = 0


@inlined
def clear_bins(histogram: np.ndarray, bins: np.ndarray, n_stats: int) -> None:
    for i in range(len(bins)):
        cell = np.uint64(bins[i] * n_stats)
        histogram[cell] = histogram[cell + np.uint64(1)] = 0
        for stat in range(2, n_stats):
            histogram[cell + np.uint64(stat)] = 0


@inlined
def add_multiple(histogram: np.ndarray, other: np.ndarray, sign: int) -> None:
    for i in range(len(histogram)):
        histogram[i] += sign * other[i]


@inlined
def list_occupied(histogram: np.ndarray, bins: int, n_stats: int, order: np.ndarray) -> int:
    """List the bins that hold a row, and return their number."""
    count = 0
    for b in range(bins):
        order[np.uint64(count)] = b
        count += load_element(histogram, b * n_stats) != 0
    return count


@inlined
def list_range(histogram: np.ndarray, bins: int, n_stats: int, order: np.ndarray) -> Any:
    """List the missing bin, if used, and every bin from the lowest used to the highest.

    Faster than ``list_occupied`` where few are empty.
    """
    first, last, has_missing = 1, bins - 1, np.int64(histogram[0] != 0)
    while first <= last and load_element(histogram, first * n_stats) == 0:
        first += 1
    while first <= last and load_element(histogram, last * n_stats) == 0:
        last -= 1
    order[0], span = 0, order[has_missing : has_missing + last + 1 - first]
    for i in range(len(span)):
        span[i] = first + i
    return has_missing + len(span)


@inlined
def _group_bits(bins: int) -> int:
    """log2 of the bins that one bit of the bitset's 64-bit summary stands for."""
    return 6 if bins <= 1 << 12 else 8 if bins <= 1 << 14 else 10


@inlined
def mark_bins(
    by_row: np.ndarray, rows: np.ndarray, feature: int, bins: int, bitset: np.ndarray
) -> int:
    """Set the bit of each row's bin, and return the summary.

    With ``list_marked``, this sorts a small node's bins in time proportional to its rows.
    """
    summary, group_bits = 0, _group_bits(bins)
    for i in range(len(rows)):
        b = np.int64(load_element(by_row, np.int64(rows[i]) * by_row.shape[1] + feature))
        bitset[np.uint64(b >> 6)] |= 1 << (b & 63)
        summary |= 1 << (b >> group_bits)
    return summary


@inlined
def list_marked(bitset: np.ndarray, summary: int, bins: int, order: np.ndarray) -> int:
    """List the marked bins, clear the bitset, and return their number."""
    count, words = 0, 1 << _group_bits(bins) - 6
    while summary:
        first = trailing_zeros(summary) * words
        summary &= summary - 1
        for word in range(first, first + words):
            bits, bitset[np.uint64(word)] = load_element(bitset, word), 0
            while bits:
                order[np.uint64(count)] = 64 * word + trailing_zeros(bits)
                bits &= bits - 1
                count += 1
    return count
