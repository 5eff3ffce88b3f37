"""The passes over rows that are not histograms: quantise, partition, and add the leaf values."""

from typing import Any, NamedTuple

import numpy as np

from steepest.core.jit.intrinsics import deal_sixteen, element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.jit.simd import HAS_AVX512
from steepest.trees.binning import Binned
from steepest.trees.whole_numbers import round_any, round_small
from steepest.trees.workspace import Sample


@kernel(allocates=False, reorder=True)
def add_totals(
    gradients: np.ndarray, curvatures: np.ndarray, copies: np.ndarray, totals: np.ndarray
) -> None:
    """Add these rows to ``Sample.totals``."""
    gradient = curvature = count = 0.0
    for i in range(len(copies)):
        gradient += abs(gradients[i]) * copies[i]
        curvature += curvatures[i] * copies[i]
        count += copies[i]
    totals[0] += gradient
    totals[1] += curvature
    totals[2] += count


@inlined
def quantise(
    sample: Sample, state: Any, start: int, stop: int, statistics: np.ndarray, sums: np.ndarray
) -> None:
    """Fill ``statistics`` for a range of rows, and ``sums`` (lanes,) with their total."""
    gradients, curvatures = sample.gradients[start:stop], sample.curvatures[start:stop]
    copies, pairs = sample.copies[start:stop], statistics[2 * start : 2 * stop]
    gradient_scale, curvature_scale = state.gradient_scale, state.curvature_scale
    bits, most_counted = state.count_bits, 1 << 31 if state.count_copies else 1
    total_packed = total_gradient = np.int64(0)
    for i in range(len(copies)):
        # Rows that are not used took no part in the scale, and could overflow it.
        count = np.int64(copies[i])
        used = 1.0 if count else 0.0
        curvature = round_small(curvatures[i] * used * curvature_scale)
        gradient = round_any(gradients[i] * used * gradient_scale) * count
        packed = ((curvature + (curvature == 0)) * count << bits) + min(count, most_counted)
        pairs[np.uint64(2 * i)], pairs[np.uint64(2 * i + 1)] = packed, gradient
        total_packed += packed
        total_gradient += gradient
    sums[0], sums[1] = total_packed, total_gradient
    if state.classes:
        for lane in range(1, len(sums)):
            sums[lane] = 0
        for row in range(start, stop):
            statistics[2 * row + 1] = statistics[2 * row] >> bits
            sums[1 + int(sample.targets[row])] += statistics[2 * row + 1]


class _Test(NamedTuple):
    """Which rows go left. Row r's bin is ``bins.flat[start + r * step]``."""

    bins: np.ndarray
    start: Any
    step: int
    right_levels: np.ndarray
    shift: np.uint64  # 1 turns the missing bin, unsigned, into the greatest.
    last: np.uint64


@inlined
def _goes_left(test: _Test, categorical: bool, row: int) -> Any:
    found = np.int64(element(test.bins, test.start + row * test.step))
    if categorical:
        return ~element(test.right_levels, found >> 6) >> (found & 63) & 1
    return np.int64(np.uint64(found) - test.shift <= test.last)


@inlined
def _deal(test: _Test, categorical: bool, source: np.ndarray, target: np.ndarray) -> int:
    """Fill ``target`` from both ends, with no branch on the data. Returns the rows on the left."""
    rows, lefts, done = len(source), 0, 0
    while HAS_AVX512 and rows - done >= 32:  # Nothing else deals in one instruction.
        mask = 0
        for k in range(16):
            mask |= _goes_left(test, categorical, element(source, done + k)) << k
        lefts += deal_sixteen(source, done, mask, target, lefts, rows - done + lefts)
        done += 16
    for i in range(done, rows):
        row = element(source, i)
        target[np.uint64(lefts)] = target[np.uint64(rows - 1 - i + lefts)] = row
        lefts += _goes_left(test, categorical, row)
    return lefts


@inlined
def used_rows_first(copies: np.ndarray, start: int, spare: np.ndarray, target: np.ndarray) -> int:
    """List the rows from ``start`` on in ``target``, and return how many of them are used."""
    own, all_used = copies[start : start + len(target)], True
    for i in range(len(own)):
        all_used &= own[i] > 0
    listed = target if all_used else spare
    for i in range(len(listed)):
        listed[i] = start + i
    if all_used:
        return len(target)
    return _deal(_Test(copies, 0, 1, copies, np.uint64(1), np.uint64(2**31)), False, spare, target)


@inlined
def last_left_bin(split: Any) -> int:
    """Bins that are empty in the node are shared evenly between its children."""
    return (split.below + split.above - 1) // 2 if split.below else 0


@inlined
def partition(data: Binned, split: Any, source: np.ndarray, target: np.ndarray) -> int:
    """Copy ``source`` to ``target`` with the left child's rows first, and return their number."""
    (rows, features), feature = data.by_row.shape, np.int64(split.feature)
    shift = np.uint64(not split.missing_left)
    last = np.uint64(last_left_bin(split)) - shift
    # A few scattered rows are in the cache from their histograms; the column is not.
    if 128 * len(source) < rows and len(source) < 256:
        test = _Test(data.by_row, feature, features, split.right_levels, shift, last)
        return _deal(test, data.categorical[feature], source, target)
    test = _Test(data.by_column, feature * rows, 1, split.right_levels, shift, last)
    if data.categorical[feature]:
        return _deal(test, True, source, target)
    return _deal(test, False, source, target)


@inlined
def all_equal(targets: np.ndarray, rows: np.ndarray, value: float) -> bool:
    i = 0
    while i < len(rows) and element(targets, rows[i]) == value:
        i += 1
    return i == len(rows)


@inlined
def add_value(scores: np.ndarray, rows: np.ndarray, value: float) -> None:
    for i in range(len(rows)):
        scores[np.uint64(rows[i])] += value
