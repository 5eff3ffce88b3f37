"""Find a feature's best split from its histogram.

The occupied bins are put in a sequence, by value or for a category by mean, and each cut of the
sequence is scored. With G and H the sums of gradient and curvature on each side, a cut gains

    GL²/(HL + λ) + GR²/(HR + λ) − G²/(H + λ)

which is also the fall in squared error, and summed over classes the fall in Gini impurity.
"""

from typing import Any

import numpy as np

from steepest.core.jit.intrinsics import element
from steepest.core.jit.kernels import inlined
from steepest.core.losses import log
from steepest.trees.chance import draw_below
from steepest.trees.whole_numbers import small_to_float, to_float, upper_bits
from steepest.trees.workspace import Scratch

# A cut's position is kept in the low bits of its gain, so one vectorised maximum finds both.
# Between features, the same bits break a tie at random.
POSITION = 0xFFFF


@inlined
def _separation(left: float, right: float, left_weight: float, right_weight: float) -> float:
    """GL²/HL + GR²/HR − G²/H, times H·HL·HR. In this form no large terms cancel."""
    difference = left * right_weight - right * left_weight
    return difference * difference


@inlined
def _information(left: float, right: float) -> float:
    """Weight times entropy, in nats, of sharing ``left + right`` between two sides."""
    whole = 1.0 / (left + right)
    return -left * log(max(left * whole, 1e-300)) - right * log(max(right * whole, 1e-300))


@inlined
def _is_a_leaf(packed: int, state: Any, min_weight: int) -> bool:
    """Whether these sums are enough for a leaf."""
    return (packed & ((1 << state.count_bits) - 1) >= state.min_leaf_rows) & (packed >= min_weight)


@inlined
def _keyed(gain: float, position: int) -> Any:
    """Floats that are not negative sort as their bits do. Of equal gains, the first wins."""
    return (np.float64(gain).view(np.int64) | POSITION) - position


@inlined
def _best_cut(
    histogram: np.ndarray,
    sequence: np.ndarray,
    in_a_row: bool,
    first: int,
    last: int,
    total: np.ndarray,
    state: Any,
    scratch: Scratch,
) -> int:
    """The key of the best cut after one of the positions ``first`` to ``last`` - 1, or below 0."""
    lanes, bits, all_packed = len(total), state.count_bits, total[0]
    weight, l2 = float(all_packed >> bits), state.l2 * state.curvature_scale
    min_weight = np.int64(min(state.min_leaf_weight * state.curvature_scale, weight)) << bits
    packs, sums = scratch.running[0], scratch.running[1]
    packed = gradient = 0
    if lanes == 2 and in_a_row:
        cells = histogram[2 * sequence[0] :]
        for i in range(first):
            packed += element(cells, 2 * i)
            gradient += element(cells, 2 * i + 1)
        for i in range(first, last):
            packed += element(cells, 2 * i)
            gradient += element(cells, 2 * i + 1)
            packs[np.uint64(i)], sums[np.uint64(i)] = packed, gradient
    else:
        for i in range(last):
            packed += element(histogram, sequence[i] * lanes)
            gradient += element(histogram, sequence[i] * lanes + 1)
            packs[i], sums[i] = packed, gradient
    # The left side only grows, so the cuts that leave enough on both sides lie together.
    while first < last and not _is_a_leaf(element(packs, first), state, min_weight):
        first += 1
    while first < last and not _is_a_leaf(all_packed - element(packs, last - 1), state, min_weight):
        last -= 1
    packs, best = packs[first:last], -1

    if lanes == 2:
        whole, all_gradient, lefts = weight + 2 * l2, total[1], sums[first:]
        for i in range(len(packs)):
            left, own_weight = lefts[i], small_to_float(upper_bits(packs[i], bits))
            left_weight, right_weight = own_weight + l2, (weight - own_weight) + l2
            right = to_float(all_gradient - left)
            gain = _separation(to_float(left), right, left_weight, right_weight)
            best = max(best, _keyed(gain / (left_weight * right_weight * whole), i))
        return best - first

    gains, entropy = scratch.gains, state.entropy
    for i in range(len(packs)):
        gains[i] = 0.0
    for lane in range(1, lanes):
        of_class = total[lane]
        if of_class == 0:
            continue
        left = 0
        for i in range(last):
            left += element(histogram, sequence[i] * lanes + lane)
            sums[i] = left
        for i in range(len(packs)):
            share = small_to_float(element(sums, first + i))
            left_weight = small_to_float(upper_bits(packs[i], bits))
            if entropy:
                gains[i] += _information(share, of_class - share)
            else:
                gains[i] += _separation(share, of_class - share, left_weight, weight - left_weight)
    for i in range(len(packs)):
        left_weight = small_to_float(upper_bits(packs[i], bits))
        if entropy:  # Information gain is symmetric: what the class tells about the side.
            gain = max(_information(left_weight, weight - left_weight) - gains[i], 0.0) / np.log(2)
        else:
            gain = gains[i] / (left_weight * (weight - left_weight) * weight)
        best = max(best, _keyed(gain, first + i))
    return best


@inlined
def _sort_levels(
    histogram: np.ndarray,
    levels: np.ndarray,
    lane: int,
    total: np.ndarray,
    state: Any,
    keys: np.ndarray,
) -> None:
    """Order category levels by their mean in ``lane``, shrunk toward the node's own mean."""
    lanes, bits = len(total), state.count_bits
    weight = float(total[0] >> bits)
    mean = total[lane] / weight
    prior = state.category_smoothing * weight / (total[0] & ((1 << bits) - 1))
    for i in range(len(levels)):
        level_weight = float(element(histogram, levels[i] * lanes) >> bits)
        excess = element(histogram, levels[i] * lanes + lane) - mean * level_weight
        key = np.float64(excess / (level_weight + prior)).view(np.int64)
        keys[i] = ((key ^ ((key >> 63) & 0x7FFFFFFFFFFFFFFF)) & ~255) | levels[i]
    # For 256 keys at most, counting the smaller ones in vector registers beats a sort.
    for i in range(len(levels)):
        key, rank = keys[i], 0
        for j in range(len(levels)):
            rank += keys[j] < key
        levels[np.uint64(rank)] = key & 255


@inlined
def improve_split(
    histogram: np.ndarray,
    occupied: np.ndarray,
    feature: int,
    categorical: bool,
    node_key: int,
    total: np.ndarray,
    state: Any,
    scratch: Scratch,
    best: Any,
    left_sums: np.ndarray,
) -> None:
    """Replace ``best`` and its ``left_sums`` if this feature has a better split.

    ``occupied`` lists the bins that hold rows; for a number, it may list empty ones between them.
    """
    lanes, has_missing = len(total), occupied[0] == 0
    # Levels are ordered once for each class; missing numbers are tried on each side.
    for attempt in range(lanes - 1 if categorical else 1 + has_missing):
        sequence = occupied if categorical else occupied[attempt:]
        first, last = 0, len(sequence) - 1
        if last < 1 or (categorical and lanes > 2 and total[attempt + 1] == 0):
            continue
        if categorical:
            _sort_levels(histogram, sequence, attempt + 1, total, state, scratch.running[0])
        if state.random_cuts:
            first = draw_below(last, node_key, 3 * feature + 1)
            last = first + 1
        in_a_row = sequence[-1] - sequence[0] < len(sequence) and not categorical
        key = _best_cut(histogram, sequence, in_a_row, first, last, total, state, scratch)
        luck = draw_below(POSITION, node_key, 3 * feature + 2) if state.shuffle else 0
        gain = np.int64(key & ~POSITION | luck).view(np.float64)
        if key < 0 or gain < best.gain or (gain == best.gain and feature >= best.feature):
            continue

        cut = POSITION - (key & POSITION)
        below, above = cut, cut + 1
        while element(histogram, sequence[below] * lanes) == 0:
            below -= 1
        while element(histogram, sequence[above] * lanes) == 0:
            above += 1
        left_sums[0], left_sums[1] = scratch.running[0, cut], scratch.running[1, cut]
        if lanes > 2:
            for lane in range(1, lanes):
                left_sums[lane] = 0
                for i in range(cut + 1 if total[lane] else 0):
                    left_sums[lane] += element(histogram, sequence[i] * lanes + lane)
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
