"""The passes over rows other than histograms: quantise, partition, and add leaf values."""

from typing import Any, NamedTuple

import numpy as np

from steepest.core.jit.intrinsics import compress_partition, load_element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.jit.simd import HAS_AVX512
from steepest.trees.binned import BinnedData, sparse_bin
from steepest.trees.fixed_point import round_small_to_int, round_to_int
from steepest.trees.workspace import TreeSample


@kernel(allocates=False, reorder=True)
def add_totals(
    gradients: np.ndarray, hessians: np.ndarray, copies: np.ndarray, totals: np.ndarray
) -> None:
    """Add these rows to ``TreeSample.totals``."""
    gradient = hessian = count = 0.0
    for i in range(len(copies)):
        gradient += abs(gradients[i]) * copies[i]
        hessian += hessians[i] * copies[i]
        count += copies[i]
    totals[0] += gradient
    totals[1] += hessian
    totals[2] += count


@inlined
def quantise(
    sample: TreeSample, state: Any, start: int, stop: int, statistics: np.ndarray, sums: np.ndarray
) -> None:
    """Convert a range of rows to fixed point in ``statistics``, and put their total in ``sums``."""
    gradients, hessians = sample.gradients[start:stop], sample.hessians[start:stop]
    copies, pairs = sample.copies[start:stop], statistics[2 * start : 2 * stop]
    gradient_scale, hessian_scale = state.gradient_scale, state.hessian_scale
    bits = state.count_bits
    total_packed = total_gradient = np.int64(0)
    for i in range(len(copies)):
        # Unused rows did not count towards the scale, so they could overflow: multiply them by 0.
        count = np.int64(copies[i])
        used = 1.0 if count else 0.0
        hessian = round_small_to_int(hessians[i] * used * hessian_scale)
        gradient = round_to_int(gradients[i] * used * gradient_scale) * count
        packed = ((hessian + (hessian == 0)) * count << bits) + min(count, 1)
        pairs[np.uint64(2 * i)], pairs[np.uint64(2 * i + 1)] = packed, gradient
        total_packed += packed
        total_gradient += gradient
    sums[0], sums[1] = total_packed, total_gradient
    if state.n_classes:
        for stat in range(1, len(sums)):
            sums[stat] = 0
        for row in range(start, stop):
            statistics[2 * row + 1] = statistics[2 * row] >> bits
            sums[1 + int(sample.targets[row])] += statistics[2 * row + 1]


class _SplitTest(NamedTuple):
    """Which rows go left. Row r's bin is ``bins.flat[start + r * step]``."""

    bins: np.ndarray
    start: Any
    step: int
    right_levels: np.ndarray
    shift: np.uint64  # 1 sends missing values right: bin 0 minus 1 wraps round to the largest.
    last: np.uint64  # The last bin that goes left, after the shift.


@inlined
def _goes_left(test: _SplitTest, categorical: bool, row: int) -> Any:
    row_bin = np.int64(load_element(test.bins, test.start + row * test.step))
    if categorical:
        return ~load_element(test.right_levels, row_bin >> 6) >> (row_bin & 63) & 1
    return np.int64(np.uint64(row_bin) - test.shift <= test.last)


@inlined
def _partition_by(
    test: _SplitTest, categorical: bool, source: np.ndarray, target: np.ndarray
) -> int:
    """Fill ``target`` from both ends, with no branch on the data. Returns how many go left."""
    rows, n_left, done = len(source), 0, 0
    while HAS_AVX512 and rows - done >= 32:  # Only AVX-512 has a compress instruction.
        mask = 0
        for k in range(16):
            mask |= _goes_left(test, categorical, load_element(source, done + k)) << k
        n_left += compress_partition(source, done, mask, target, n_left, rows - done + n_left)
        done += 16
    for i in range(done, rows):
        row = load_element(source, i)
        target[np.uint64(n_left)] = target[np.uint64(rows - 1 - i + n_left)] = row
        n_left += _goes_left(test, categorical, row)
    return n_left


@inlined
def used_rows_first(copies: np.ndarray, start: int, spare: np.ndarray, target: np.ndarray) -> int:
    """List the rows from ``start`` on in ``target``, and return how many of them are used."""
    own_copies, all_used = copies[start : start + len(target)], True
    for i in range(len(own_copies)):
        all_used &= own_copies[i] > 0
    listed = target if all_used else spare
    for i in range(len(listed)):
        listed[i] = start + i
    if all_used:
        return len(target)
    is_used = _SplitTest(copies, 0, 1, copies, np.uint64(1), np.uint64(2**31))  # 0 goes right.
    return _partition_by(is_used, False, spare, target)


@inlined
def last_left_bin(split: Any) -> int:
    """Bins that are empty in the node are shared evenly between its children."""
    return (split.below + split.above - 1) // 2 if split.below else 0


@inlined
def partition(data: BinnedData, split: Any, source: np.ndarray, target: np.ndarray) -> int:
    """Copy ``source`` to ``target`` with the left child's rows first, and return their number."""
    (rows, width), feature = data.by_row.shape, np.int64(split.feature)
    column, shift = data.columns[feature], np.uint64(not split.missing_left)
    last = np.uint64(last_left_bin(split)) - shift
    if column < 0:
        n_left = 0
        for i in range(len(source)):
            row = load_element(source, i)
            target[np.uint64(n_left)] = target[np.uint64(len(source) - 1 - i + n_left)] = row
            n_left += int(np.uint64(sparse_bin(data, feature, np.int64(row))) - shift <= last)
        return n_left
    test = _SplitTest(data.by_column, column * rows, 1, split.right_levels, shift, last)
    # A small node's rows are still in the cache from its histograms, and the column is not.
    if 128 * len(source) < rows and len(source) < 256 and not data.defaults[feature]:
        test = _SplitTest(data.by_row, column, width, split.right_levels, shift, last)
        return _partition_by(test, data.categorical[feature], source, target)
    if data.categorical[feature]:  # A constant argument compiles each case to its own loop.
        return _partition_by(test, True, source, target)
    return _partition_by(test, False, source, target)


@inlined
def all_equal(targets: np.ndarray, rows: np.ndarray, value: float) -> bool:
    i = 0
    while i < len(rows) and load_element(targets, rows[i]) == value:
        i += 1
    return i == len(rows)


@inlined
def add_value(scores: np.ndarray, rows: np.ndarray, value: float) -> None:
    for i in range(len(rows)):
        scores[np.uint64(rows[i])] += value
