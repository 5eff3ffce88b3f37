"""Find a feature's best split from its histogram.

The occupied bins are ordered, by value or for a category by mean, and each cut of that sequence is
scored. With G and H the sums of gradients and Hessians on each side, a cut gains

    GL²/(HL + λ) + GR²/(HR + λ) − G²/(H + λ)

which is also the decrease in squared error, and summed over classes that in Gini impurity.
"""

from typing import Any

import numpy as np

from steepest.core.jit.intrinsics import load_element
from steepest.core.jit.kernels import inlined
from steepest.core.losses import log
from steepest.trees.counter_rng import random_below
from steepest.trees.fixed_point import logical_shift_right, small_to_float, to_float
from steepest.trees.monotonic import clipped_value
from steepest.trees.workspace import SplitScratch

# A cut's position is kept in the low bits of its gain, so one vectorised maximum finds both.
# Between features, the same bits break a tie at random.
POSITION_MASK = 0xFFFF


@inlined
def gain_numerator(left: float, right: float, left_weight: float, right_weight: float) -> float:
    """GL²/HL + GR²/HR − G²/H, times H·HL·HR. In this form no large terms cancel."""
    difference = left * right_weight - right * left_weight
    return difference * difference


@inlined
def _weighted_entropy(left: float, right: float) -> float:
    """Weight times entropy, in nats, of sharing ``left + right`` between two sides."""
    inverse_total = 1.0 / (left + right)
    p_left, p_right = max(left * inverse_total, 1e-300), max(right * inverse_total, 1e-300)
    return -left * log(p_left) - right * log(p_right)


@inlined
def _is_large_enough(packed: int, state: Any, min_weight: int) -> bool:
    """Whether a child with these sums has the rows and the weight that a leaf needs."""
    return (packed & ((1 << state.count_bits) - 1) >= state.min_leaf_rows) & (packed >= min_weight)


@inlined
def _gain_key(gain: float, position: int) -> Any:
    """An integer that sorts by gain, and then puts the earlier position first.

    Floats that are not negative sort as their bits do.
    """
    return (np.float64(gain).view(np.int64) | POSITION_MASK) - position


@inlined
def _best_bounded_cut(
    left_packed: np.ndarray,
    left_gradients: np.ndarray,
    direction: int,
    node: Any,
    total: np.ndarray,
    state: Any,
) -> int:
    """As the plain search, among the cuts whose values go in ``direction``, and less the gain that
    the bounds of ``node`` forbid.
    """
    weight, l2 = float(total[0] >> state.count_bits), state.l2 * state.hessian_scale
    unit = state.shrinkage * state.hessian_scale / state.gradient_scale
    total_gradient, bits, best = total[1], state.count_bits, -1
    lost_before = clipped_value(float(total_gradient), weight + l2, unit, node)[1]
    for i in range(len(left_packed)):
        left, right = to_float(left_gradients[i]), to_float(total_gradient - left_gradients[i])
        left_hessian = small_to_float(logical_shift_right(left_packed[i], bits))
        left_weight, right_weight = left_hessian + l2, (weight - left_hessian) + l2
        gain = gain_numerator(left, right, left_weight, right_weight)
        left_value, left_lost = clipped_value(left, left_weight, unit, node)
        right_value, right_lost = clipped_value(right, right_weight, unit, node)
        gain /= left_weight * right_weight * (weight + 2 * l2)
        gain += lost_before - left_lost - right_lost
        rise = right_value - left_value
        is_allowed = (rise != 0) & (rise * direction >= 0) & (gain > 0)
        best = max(best, _gain_key(gain, i) if is_allowed else -1)
    return best


@inlined
def _best_cut(
    histogram: np.ndarray,
    sequence: np.ndarray,
    is_contiguous: bool,
    first: int,
    last: int,
    direction: int,
    node: Any,
    total: np.ndarray,
    state: Any,
    scratch: SplitScratch,
) -> int:
    """The ``_gain_key`` of the best cut after a position in [first, last); negative if none."""
    n_stats, bits, total_packed = len(total), state.count_bits, total[0]
    weight, l2 = float(total_packed >> bits), state.l2 * state.hessian_scale
    min_weight = np.int64(min(state.min_leaf_weight * state.hessian_scale, weight)) << bits
    left_packed, sums = scratch.prefix_sums[0], scratch.prefix_sums[1]
    packed = gradient = 0
    if n_stats == 2 and is_contiguous:
        cells = histogram[2 * sequence[0] :]
        for i in range(first):
            packed += load_element(cells, 2 * i)
            gradient += load_element(cells, 2 * i + 1)
        for i in range(first, last):
            packed += load_element(cells, 2 * i)
            gradient += load_element(cells, 2 * i + 1)
            left_packed[np.uint64(i)], sums[np.uint64(i)] = packed, gradient
    else:
        for i in range(last):
            packed += load_element(histogram, sequence[i] * n_stats)
            gradient += load_element(histogram, sequence[i] * n_stats + 1)
            left_packed[i], sums[i] = packed, gradient
    # The left side only grows, so the cuts that leave enough on both sides form one range.
    while first < last and not _is_large_enough(
        load_element(left_packed, first), state, min_weight
    ):
        first += 1
    while first < last and not _is_large_enough(
        total_packed - load_element(left_packed, last - 1), state, min_weight
    ):
        last -= 1
    left_packed, best = left_packed[first:last], -1

    if state.is_monotonic:
        sums = sums[first:]
        return _best_bounded_cut(left_packed, sums, direction, node, total, state) - first
    if n_stats == 2:
        total_weight, total_gradient, left_gradients = weight + 2 * l2, total[1], sums[first:]
        for i in range(len(left_packed)):
            left = left_gradients[i]
            left_hessian = small_to_float(logical_shift_right(left_packed[i], bits))
            left_weight, right_weight = left_hessian + l2, (weight - left_hessian) + l2
            right = to_float(total_gradient - left)
            gain = gain_numerator(to_float(left), right, left_weight, right_weight)
            best = max(best, _gain_key(gain / (left_weight * right_weight * total_weight), i))
        return best - first

    gains, entropy = scratch.gains, state.entropy
    for i in range(len(left_packed)):
        gains[i] = 0.0
    for stat in range(1, n_stats):
        class_total = total[stat]
        if class_total == 0:
            continue
        left = 0
        for i in range(last):
            left += load_element(histogram, sequence[i] * n_stats + stat)
            sums[i] = left
        for i in range(len(left_packed)):
            class_left = small_to_float(load_element(sums, first + i))
            left_weight = small_to_float(logical_shift_right(left_packed[i], bits))
            if entropy:
                gains[i] += _weighted_entropy(class_left, class_total - class_left)
            else:
                gains[i] += gain_numerator(
                    class_left, class_total - class_left, left_weight, weight - left_weight
                )
    for i in range(len(left_packed)):
        left_weight = small_to_float(logical_shift_right(left_packed[i], bits))
        if entropy:  # Mutual information is symmetric: H(side) - H(side | class).
            side_entropy = _weighted_entropy(left_weight, weight - left_weight)
            gain = max(side_entropy - gains[i], 0.0) / np.log(2)
        else:
            gain = gains[i] / (left_weight * (weight - left_weight) * weight)
        best = max(best, _gain_key(gain, first + i))
    return best


@inlined
def _sort_levels(
    histogram: np.ndarray,
    levels: np.ndarray,
    stat: int,
    total: np.ndarray,
    state: Any,
    keys: np.ndarray,
) -> None:
    """Order category levels by their mean in ``stat``, shrunk toward the node's own mean."""
    n_stats, bits = len(total), state.count_bits
    weight = float(total[0] >> bits)
    mean = total[stat] / weight
    prior = state.category_smoothing * weight / (total[0] & ((1 << bits) - 1))
    for i in range(len(levels)):
        level_weight = float(load_element(histogram, levels[i] * n_stats) >> bits)
        excess = load_element(histogram, levels[i] * n_stats + stat) - mean * level_weight
        key = np.float64(excess / (level_weight + prior)).view(np.int64)
        # An integer that sorts as the float does, with the level in its low byte.
        keys[i] = ((key ^ ((key >> 63) & 0x7FFFFFFFFFFFFFFF)) & ~255) | levels[i]
    # For 256 keys at most, counting the smaller ones in vector registers beats a sort.
    for i in range(len(levels)):
        key, rank = keys[i], 0
        for j in range(len(levels)):
            rank += keys[j] < key
        levels[np.uint64(rank)] = key & 255


@inlined
def update_best_split(
    histogram: np.ndarray,
    occupied: np.ndarray,
    feature: int,
    categorical: bool,
    direction: int,
    node: Any,
    total: np.ndarray,
    state: Any,
    scratch: SplitScratch,
    best: Any,
    left_sums: np.ndarray,
) -> None:
    """Replace ``best`` and its ``left_sums`` if this feature has a better split.

    ``occupied`` lists the bins that hold rows; for a number, it may list empty ones between them.
    """
    n_stats, has_missing = len(total), occupied[0] == 0
    # Levels are ordered once for each class; missing numbers are tried on each side.
    for attempt in range(n_stats - 1 if categorical else 1 + has_missing):
        sequence = occupied if categorical else occupied[attempt:]
        first, last = 0, len(sequence) - 1
        if last < 1 or (categorical and n_stats > 2 and total[attempt + 1] == 0):
            continue
        if categorical:
            _sort_levels(histogram, sequence, attempt + 1, total, state, scratch.prefix_sums[0])
        if state.random_splits:
            first = random_below(last, node.key, 3 * feature + 1)
            last = first + 1
        is_contiguous = sequence[-1] - sequence[0] < len(sequence) and not categorical
        key = _best_cut(
            histogram, sequence, is_contiguous, first, last, direction, node, total, state, scratch
        )
        tie_break = (
            random_below(POSITION_MASK, node.key, 3 * feature + 2) if state.random_ties else 0
        )
        gain = np.int64(key & ~POSITION_MASK | tie_break).view(np.float64)
        if key < 0 or gain < best.gain or (gain == best.gain and feature >= best.feature):
            continue

        cut = POSITION_MASK - (key & POSITION_MASK)
        below, above = cut, cut + 1
        while load_element(histogram, sequence[below] * n_stats) == 0:
            below -= 1
        while load_element(histogram, sequence[above] * n_stats) == 0:
            above += 1
        left_sums[0], left_sums[1] = scratch.prefix_sums[0, cut], scratch.prefix_sums[1, cut]
        if n_stats > 2:
            for stat in range(1, n_stats):
                left_sums[stat] = 0
                for i in range(cut + 1 if total[stat] else 0):
                    left_sums[stat] += load_element(histogram, sequence[i] * n_stats + stat)
        # Values that the node has not seen follow the heavier child.
        left_is_heavier = 2 * (left_sums[0] >> state.count_bits) >= total[0] >> state.count_bits
        best.gain, best.feature = gain, feature
        best.below, best.above = sequence[below], sequence[above]
        best.missing_left = attempt == 0 if has_missing else left_is_heavier
        if categorical:
            for word in range(4):
                best.right_levels[word] = 0 if left_is_heavier else -1
            for level in sequence[cut + 1 :] if left_is_heavier else sequence[: cut + 1]:
                best.right_levels[level >> 6] ^= 1 << (level & 63)
