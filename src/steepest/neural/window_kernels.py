"""Convolution and pooling on a CPU, one group of images at a time so that all stays in the cache.

Arrays are flat, and ``windows`` explains the tables of positions. Output channels fill whole
vectors. A *mask* has a bit for each channel of a vector: set if that pixel won its pooling window
and passed the ReLU, and so takes the gradient.
"""

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import (
    LANES,
    blend,
    filled,
    filled_wide,
    has_room_for_eight,
    lanes_not_below,
    larger,
    load,
    multiply_add,
    store,
)
from steepest.neural.windows import Tables


@kernel(inline=True, allocates=False)
def tiles(
    source: np.ndarray,
    starts: np.ndarray,
    taps: np.ndarray,
    factors: np.ndarray,
    lines: np.ndarray,
    out: np.ndarray,
    width: int,
    adds: bool,
    zero: object,
) -> None:
    """One vector of columns of ``products``, with the sums of six or eight rows in registers."""
    last, takes_eight = len(starts) - 1, has_room_for_eight(zero)
    for i0 in range(0, len(starts), 8 if takes_eight else 6):
        # Past the end the last row is repeated, and stores the same sum again.
        i1, i2, i3, i4 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last), min(i0 + 4, last)
        i5, i6, i7 = min(i0 + 5, last), min(i0 + 6, last), min(i0 + 7, last)
        r0, r1, r2, r3 = starts[i0], starts[i1], starts[i2], starts[i3]
        r4, r5, r6, r7 = starts[i4], starts[i5], starts[i6], starts[i7]
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zero
        if adds:
            s0, s1 = load(out, i0 * width, zero), load(out, i1 * width, zero)
            s2, s3 = load(out, i2 * width, zero), load(out, i3 * width, zero)
            s4, s5 = load(out, i4 * width, zero), load(out, i5 * width, zero)
            s6, s7 = load(out, i6 * width, zero), load(out, i7 * width, zero)
        for j in range(len(taps)):
            tap, line = taps[j], load(factors, lines[j], zero)
            s0 = multiply_add(source[r0 + tap], line, s0)
            s1 = multiply_add(source[r1 + tap], line, s1)
            s2 = multiply_add(source[r2 + tap], line, s2)
            s3 = multiply_add(source[r3 + tap], line, s3)
            s4 = multiply_add(source[r4 + tap], line, s4)
            s5 = multiply_add(source[r5 + tap], line, s5)
            s6 = multiply_add(source[r6 + tap], line, s6)
            s7 = multiply_add(source[r7 + tap], line, s7)
        store(out, i0 * width, s0)
        store(out, i1 * width, s1)
        store(out, i2 * width, s2)
        store(out, i3 * width, s3)
        store(out, i4 * width, s4)
        store(out, i5 * width, s5)
        if takes_eight:
            store(out, i6 * width, s6)
            store(out, i7 * width, s7)


@kernel(allocates=False)
def products(
    source: np.ndarray,
    starts: np.ndarray,
    taps: np.ndarray,
    factors: np.ndarray,
    lines: np.ndarray,
    lanes: int,
    panel_step: int,
    out: np.ndarray,
    width: int,
    adds: bool,
) -> None:
    """``out[i] = Σ_j source[starts[i] + taps[j]] · line j``, for rows of ``width`` columns.

    Line j's first ``lanes`` columns lie at ``factors[lines[j]]``, the next ``panel_step`` further.
    """
    for panel in range(width // lanes):
        these, sums = factors[panel * panel_step :], out[panel * lanes :]
        if lanes == LANES:
            tiles(source, starts, taps, these, lines, sums, width, adds, filled(0.0))
        else:
            tiles(source, starts, taps, these, lines, sums, width, adds, filled_wide(0.0))


@kernel(allocates=False)
def pool(
    values: np.ndarray,
    members: np.ndarray,
    cells: int,
    bias: np.ndarray,
    floor: float,
    out: np.ndarray,
    masks: np.ndarray,
) -> None:
    """The largest of each ``cells`` members, plus ``bias``, raised to ``floor``; and the masks."""
    width, floors = len(bias), filled(floor)
    vectors = width // LANES
    for window in range(len(members) // cells):
        first = window * cells
        for vector in range(vectors):
            at = vector * LANES
            best = load(values, members[np.uint64(first)] + at, floors)
            for cell in range(first + 1, first + cells):
                best = larger(best, load(values, members[np.uint64(cell)] + at, floors))
            biased = multiply_add(1.0, best, load(bias, at, floors))
            store(out, window * width + at, larger(floors, biased))
            unclaimed = ~lanes_not_below(multiply_add(-1.0, biased, floors), 0.0)
            for cell in range(first, first + cells):
                value = load(values, members[np.uint64(cell)] + at, floors)
                won = lanes_not_below(multiply_add(-1.0, best, value), 0.0) & unclaimed
                masks[np.uint64(cell * vectors + vector)] = won
                unclaimed &= ~won


@kernel(allocates=False)
def unpool(
    gradient: np.ndarray,
    masks: np.ndarray,
    members: np.ndarray,
    cells: int,
    adds: bool,
    out: np.ndarray,
    bias_gradient: np.ndarray,
) -> None:
    """Hand each window's gradient to the member that won it, and zero to the others."""
    width, zero = len(bias_gradient), filled(0.0)
    vectors = width // LANES
    for vector in range(vectors):
        at = vector * LANES
        total = load(bias_gradient, at, zero)
        for window in range(len(members) // cells):
            pooled, claimed = load(gradient, window * width + at, zero), 0
            for cell in range(window * cells, (window + 1) * cells):
                won, place = (
                    masks[np.uint64(cell * vectors + vector)],
                    members[np.uint64(cell)] + at,
                )
                claimed |= won
                share = blend(won, pooled, zero)
                if adds:
                    share = multiply_add(1.0, share, load(out, place, zero))
                store(out, place, share)
            total = multiply_add(1.0, blend(claimed, pooled, zero), total)
        store(bias_gradient, at, total)


@kernel(allocates=False)
def frame(images: np.ndarray, image_rows: np.ndarray, padded: np.ndarray) -> None:
    length = len(images) // len(image_rows)
    for row in range(len(image_rows)):
        source, target = images[row * length :], padded[image_rows[row] :]
        for at in range(length):
            target[at] = source[at]


@kernel(allocates=False)
def finish_strip(
    strip: np.ndarray,
    strip_rows: np.ndarray,
    first: int,
    cells: int,
    bias: np.ndarray,
    floor: float,
    out: np.ndarray,
    masks: np.ndarray,
    kept: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Pool a group's pixels from ``first`` on. With room in ``kept``, also keep them there, and
    add them and their squares to ``sums``.
    """
    width = len(bias)
    pooled, won = out[first // cells * width :], masks[first * width // LANES :]
    pool(strip, strip_rows, cells, bias, floor, pooled, won)
    for at in range(0, width * (len(kept) > 0), LANES):
        # Sums about the first pixel stay small, so float32 loses nothing to a large mean.
        origin = load(strip, at, filled(0.0))
        total = squares = filled(0.0)
        for row in strip_rows:
            value = load(strip, row + at, origin)
            store(kept, first * width + row + at, value)
            gap = multiply_add(-1.0, origin, value)
            total, squares = multiply_add(1.0, gap, total), multiply_add(gap, gap, squares)
        store(strip, at, total)
        for f in range(at, at + LANES):
            z = np.float64(kept[first * width + f])
            sums[0, f] += strip[f] + z * len(strip_rows)
            sums[1, f] += z * (2.0 * strip[f] + z * len(strip_rows))
        store(strip, at, squares)
        for f in range(at, at + LANES):
            sums[1, f] += strip[f]


@kernel(allocates=False)
def convolve(
    groups: np.ndarray,
    tables: Tables,
    panels: np.ndarray,
    lanes: int,
    bias: np.ndarray,
    floor: float,
    cells: int,
    lines: np.ndarray,
    strip_rows: np.ndarray,
    padded: np.ndarray,
    strip: np.ndarray,
    out: np.ndarray,
    masks: np.ndarray,
    kept: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Convolve and pool each of ``groups``. ``padded`` (zeros) and ``strip`` are scratch."""
    width, step, adds = len(bias), len(lines) * lanes, np.bool_(False)
    for group in range(len(groups)):
        frame(groups[group], tables.image_rows, padded)
        results = (out[group], masks[group], kept[group], sums)
        for first in range(0, len(tables.starts), len(strip_rows)):
            starts = tables.starts[first : first + len(strip_rows)]
            products(padded, starts, tables.taps, panels, lines, lanes, step, strip, width, adds)
            finish_strip(strip, strip_rows[: len(starts)], first, cells, bias, floor, *results)


@kernel(allocates=False)
def convolve_back(
    groups: np.ndarray,
    gradient: np.ndarray,
    masks: np.ndarray,
    kept: np.ndarray,
    line: np.ndarray,
    tables: Tables,
    cells: int,
    lanes: int,
    flipped: np.ndarray,
    flipped_lines: np.ndarray,
    flipped_lanes: int,
    padded: np.ndarray,
    spread: np.ndarray,
    kernel_gradient: np.ndarray,
    bias_gradient: np.ndarray,
    input_gradient: np.ndarray,
) -> None:
    """Add to the gradients of kernel and bias, and write the input's unless it has no columns.

    A value z that was ``kept`` has the further gradient ``line[0] + line[1] · z``.
    """
    width, depth = len(bias_gradient), input_gradient.shape[1] // len(tables.back_starts)
    sets, adds = np.bool_(False), np.bool_(True)
    for group in range(len(groups)):
        frame(groups[group], tables.image_rows, padded)
        unpool(gradient[group], masks[group], tables.slots, cells, sets, spread, bias_gradient)
        for at in range(0, width * (kept.shape[1] > 0), LANES):
            a, b = load(line, at, filled(0.0)), load(line, width + at, filled(0.0))
            for pixel, slot in enumerate(tables.slots):
                further = multiply_add(b, load(kept[group], pixel * width + at, a), a)
                store(spread, slot + at, multiply_add(1.0, further, load(spread, slot + at, a)))
        for first in range(0, len(tables.starts), 256):  # These lines of `spread` stay in cache.
            starts, slots = tables.starts[first : first + 256], tables.slots[first : first + 256]
            products(
                padded,
                tables.taps,
                starts,
                spread,
                slots,
                lanes,
                lanes,
                kernel_gradient,
                width,
                adds,
            )
        products(
            spread,
            tables.back_starts,
            tables.back_taps,
            flipped,
            flipped_lines,
            flipped_lanes,
            len(flipped_lines) * flipped_lanes,
            input_gradient[group],
            depth,
            sets,
        )
