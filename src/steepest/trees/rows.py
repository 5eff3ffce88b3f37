"""The passes over rows that are not histograms: quantise, partition, and add the leaf values."""

from typing import Any

import numpy as np

from steepest.core.kernels import kernel
from steepest.trees.intrinsics import element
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


@kernel(inline=True, allocates=False)
def quantise(
    sample: Sample, state: Any, start: int, stop: int, statistics: np.ndarray, sums: np.ndarray
) -> None:
    """Fill ``statistics`` for a range of rows, and ``sums`` (lanes,) with their total."""
    gradients, curvatures = sample.gradients[start:stop], sample.curvatures[start:stop]
    copies, pairs = sample.copies[start:stop], statistics[start:stop]
    gradient_scale, curvature_scale = state.gradient_scale, state.curvature_scale
    bits, most_counted = state.count_bits, 1 << 31 if state.count_copies else 1
    total_packed = total_gradient = 0
    for i in range(len(copies)):
        # Rows that are not used took no part in the scale, and could overflow it.
        used = copies[i] > 0
        curvature = np.int64(max(np.rint(curvatures[i] * curvature_scale), 1.0) if used else 0.0)
        gradient = np.int64(np.rint(gradients[i] * gradient_scale) if used else 0.0) * copies[i]
        packed = (curvature * copies[i] << bits) + min(copies[i], most_counted)
        pairs[i, 0], pairs[i, 1] = packed, gradient
        total_packed += packed
        total_gradient += gradient
    sums[0], sums[1] = total_packed, total_gradient
    if state.classes:
        for lane in range(1, len(sums)):
            sums[lane] = 0
        for row in range(start, stop):
            statistics[row, 1] = statistics[row, 0] >> bits
            sums[1 + int(sample.targets[row])] += statistics[row, 1]


@kernel(inline=True, allocates=False)
def _place(row: int, position: int, goes_left: bool, lefts: int, target: np.ndarray) -> int:
    """Fill ``target`` from both ends. Writing the row to both costs less than a branch."""
    target[np.uint64(lefts)] = row
    target[np.uint64(len(target) - 1 - position + lefts)] = row
    return lefts + goes_left


@kernel(inline=True, allocates=False)
def used_rows_first(copies: np.ndarray, start: int, target: np.ndarray) -> int:
    """List the rows from ``start`` on in ``target``, and return how many of them are used."""
    used = 0
    for i in range(len(target)):
        used = _place(start + i, i, element(copies, start + i) > 0, used, target)
    return used


@kernel(inline=True, allocates=False)
def last_left_bin(split: Any) -> int:
    """Bins that are empty in the node are shared evenly between its children."""
    return (split.below + split.above - 1) // 2 if split.below else 0


@kernel(inline=True, allocates=False)
def partition(
    column: np.ndarray, split: Any, categorical: bool, source: np.ndarray, target: np.ndarray
) -> int:
    """Copy ``source`` to ``target`` with the left child's rows first, and return their number."""
    lefts = 0
    if categorical:
        right_levels = split.right_levels
        for i in range(len(source)):
            level = np.int64(element(column, source[i]))
            goes_left = (right_levels[np.uint64(level >> 6)] >> (level & 63)) & 1 == 0
            lefts = _place(source[i], i, goes_left, lefts, target)
    else:
        # Taking 1 from an unsigned bin turns the missing bin into the greatest.
        shift = np.uint64(not split.missing_left)
        last = np.uint64(last_left_bin(split)) - shift
        for i in range(len(source)):
            goes_left = np.uint64(element(column, source[i])) - shift <= last
            lefts = _place(source[i], i, goes_left, lefts, target)
    return lefts


@kernel(inline=True, allocates=False)
def all_equal(targets: np.ndarray, rows: np.ndarray, value: float) -> bool:
    i = 0
    while i < len(rows) and element(targets, rows[i]) == value:
        i += 1
    return i == len(rows)


@kernel(inline=True, allocates=False)
def add_value(scores: np.ndarray, rows: np.ndarray, value: float) -> None:
    for i in range(len(rows)):
        scores[np.uint64(rows[i])] += value
