"""Two savings for convolutions over whole vectors of channels.

Forward, the 2x2 outputs of a 3x3 kernel need 16 products, not 36 (Lavin and Gray's use of
Winograd's minimal filtering). Backward, only a pooling window's winner has a gradient, and only if
it passed the ReLU: about one value in seven. So both gradients are sums over lists of the winners.
"""

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import LANES, filled, first_lane, load, multiply_add, store
from steepest.neural.window_kernels import finish_strip, frame, products
from steepest.neural.windows import Tables

TILES = 24  # Pooling windows transformed at a time.
LISTED = 64  # Pooling windows whose winners are listed at a time.
SUMS = 9  # Vectors summed at a time. A 3x3 window has a multiple of them.
_G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
KERNEL_TRANSFORM = np.kron(_G, _G)


@kernel(inline=True, allocates=False)
def _plus(left: object, right: object) -> object:
    return multiply_add(1.0, right, left)


@kernel(inline=True, allocates=False)
def _minus(left: object, right: object) -> object:
    return multiply_add(-1.0, right, left)


@kernel(inline=True, allocates=False)
def _mixed(d0: object, d1: object, d2: object, d3: object) -> tuple:
    return _minus(d0, d2), _plus(d1, d2), _minus(d2, d1), _minus(d1, d3)


@kernel(inline=True, allocates=False)
def _unmixed(m0: object, m1: object, m2: object, m3: object) -> tuple:
    return _plus(_plus(m0, m1), m2), _minus(_minus(m1, m2), m3)


@kernel(inline=True, allocates=False)
def _four(values: np.ndarray, at: int, step: int) -> tuple:
    like = filled(0.0)
    first, second = load(values, at, like), load(values, at + step, like)
    return first, second, load(values, at + 2 * step, like), load(values, at + 3 * step, like)


@kernel(inline=True, allocates=False)
def _store_four(out: np.ndarray, at: int, step: int, vectors: tuple) -> None:
    store(out, at, vectors[0])
    store(out, at + step, vectors[1])
    store(out, at + 2 * step, vectors[2])
    store(out, at + 3 * step, vectors[3])


@kernel(allocates=False)
def _transform_input(
    padded: np.ndarray, starts: np.ndarray, row: int, channels: int, planes: np.ndarray
) -> None:
    """B'dB of each window's 4x4 patch d: one row in each of 16 planes."""
    plane = planes.shape[1]
    for tile in range(len(starts) // 4):
        for at in range(0, channels, LANES):
            corner, place = starts[4 * tile] + at, tile * channels + at
            a = _mixed(*_four(padded, corner, channels))
            b = _mixed(*_four(padded, corner + row, channels))
            c = _mixed(*_four(padded, corner + 2 * row, channels))
            d = _mixed(*_four(padded, corner + 3 * row, channels))
            _store_four(planes, place, 4 * plane, _mixed(a[0], b[0], c[0], d[0]))
            _store_four(planes, place + plane, 4 * plane, _mixed(a[1], b[1], c[1], d[1]))
            _store_four(planes, place + 2 * plane, 4 * plane, _mixed(a[2], b[2], c[2], d[2]))
            _store_four(planes, place + 3 * plane, 4 * plane, _mixed(a[3], b[3], c[3], d[3]))


@kernel(allocates=False)
def _transform_output(planes: np.ndarray, tiles: int, width: int, strip: np.ndarray) -> None:
    """A'mA of each window's 16 products m: its four pixels."""
    plane = planes.shape[1]
    for tile in range(tiles):
        for at in range(0, width, LANES):
            place = tile * width + at
            a = _unmixed(*_four(planes, place, 4 * plane))
            b = _unmixed(*_four(planes, place + plane, 4 * plane))
            c = _unmixed(*_four(planes, place + 2 * plane, 4 * plane))
            d = _unmixed(*_four(planes, place + 3 * plane, 4 * plane))
            pixels = _unmixed(a[0], b[0], c[0], d[0]) + _unmixed(a[1], b[1], c[1], d[1])
            _store_four(strip, 4 * tile * width + at, width, pixels)


@kernel(allocates=False)
def convolve_3x3(
    groups: np.ndarray,
    tables: Tables,
    panels: np.ndarray,
    lanes: int,
    bias: np.ndarray,
    floor: float,
    cells: int,
    lines: np.ndarray,
    strip_rows: np.ndarray,
    plane_rows: np.ndarray,
    padded: np.ndarray,
    strip: np.ndarray,
    mixed: np.ndarray,
    summed: np.ndarray,
    out: np.ndarray,
    masks: np.ndarray,
    kept: np.ndarray,
    sums: np.ndarray,
) -> None:
    """``window_kernels.convolve`` by squares of 2x2. ``panels`` has the 16 transformed kernels."""
    width, channels, adds = len(bias), len(lines), np.bool_(False)
    taps, row, step = tables.taps[:channels], np.int64(tables.taps[3 * channels]), channels * lanes
    for group in range(len(groups)):
        frame(groups[group], tables.image_rows, padded)
        for first in range(0, len(tables.starts), 4 * TILES):
            starts = tables.starts[first : first + 4 * TILES]
            rows = plane_rows[: len(starts) // 4]
            _transform_input(padded, starts, row, channels, mixed)
            for k in range(16):
                products(
                    mixed[k], rows, taps, panels[k], lines, lanes, step, summed[k], width, adds
                )
            _transform_output(summed, len(rows), width, strip)
            results = (out[group], masks[group], kept[group], sums)
            finish_strip(strip, strip_rows[: len(starts)], first, cells, bias, floor, *results)


@kernel(inline=True, allocates=False)
def _add_to(out: np.ndarray, at: int, vector: object) -> None:
    store(out, at, _plus(vector, load(out, at, vector)))


@kernel(allocates=False)
def _listed_sums(
    values: np.ndarray,
    places: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
    source: np.ndarray,
    source_taps: np.ndarray,
    out: np.ndarray,
    out_starts: np.ndarray,
    out_taps: np.ndarray,
) -> None:
    """For list i and tap t, add Σ_e values[e] · (the vector at ``places[e] + source_taps[t]``)
    to the vector at ``out_starts[i] + out_taps[t]``. Taps come in whole sets of SUMS.
    """
    zero = filled(0.0)
    for first in range(0, len(source_taps), SUMS):
        a, b = source_taps[first:], out_taps[first:]
        a0, a1, a2, a3, a4, a5, a6, a7, a8 = a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8]
        for i in range(len(out_starts)):
            if begins[i] == ends[i]:
                continue
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = s8 = zero
            for entry in range(begins[i], ends[i]):
                value, place = values[np.uint64(entry)], places[np.uint64(entry)]
                s0 = multiply_add(value, load(source, place + a0, zero), s0)
                s1 = multiply_add(value, load(source, place + a1, zero), s1)
                s2 = multiply_add(value, load(source, place + a2, zero), s2)
                s3 = multiply_add(value, load(source, place + a3, zero), s3)
                s4 = multiply_add(value, load(source, place + a4, zero), s4)
                s5 = multiply_add(value, load(source, place + a5, zero), s5)
                s6 = multiply_add(value, load(source, place + a6, zero), s6)
                s7 = multiply_add(value, load(source, place + a7, zero), s7)
                s8 = multiply_add(value, load(source, place + a8, zero), s8)
            start = out_starts[i]
            _add_to(out, start + b[0], s0)
            _add_to(out, start + b[1], s1)
            _add_to(out, start + b[2], s2)
            _add_to(out, start + b[3], s3)
            _add_to(out, start + b[4], s4)
            _add_to(out, start + b[5], s5)
            _add_to(out, start + b[6], s6)
            _add_to(out, start + b[7], s7)
            _add_to(out, start + b[8], s8)


@kernel(allocates=False)
def _list_winners(
    gradient: np.ndarray,
    masks: np.ndarray,
    starts: np.ndarray,
    cells: int,
    filter_starts: np.ndarray,
    values: np.ndarray,
    places: np.ndarray,
    bounds: np.ndarray,
    bias_gradient: np.ndarray,
) -> None:
    """List the winners twice: in row 0 by pixel, and in row 1 by filter.

    Pixel i's list ends at ``bounds[0, i + 1]``; filter f's spans ``bounds[1:, f]``.
    """
    width = len(bias_gradient)
    vectors = width // LANES
    for each in range(width):  # An odd step spreads the lists over the cache.
        bounds[1, each] = bounds[2, each] = each * (LISTED + 1)
    count = np.uint64(0)
    for pixel in range(len(starts)):
        pooled, won, start = (
            gradient[pixel // cells * width :],
            masks[pixel * vectors :],
            starts[pixel],
        )
        for first in range(0, vectors, 64 // LANES):
            bits = np.int64(0)
            for vector in range(first, min(first + 64 // LANES, vectors)):
                bits |= np.int64(won[np.uint64(vector)]) << (vector - first) * LANES
            while bits:
                f = np.uint64(first * LANES + first_lane(bits))
                bits &= bits - 1
                value, end = pooled[f], bounds[2, f]
                values[0, count], places[0, count] = value, filter_starts[f]
                values[1, end], places[1, end] = value, start
                bounds[2, f] = end + 1
                bias_gradient[f] += value
                count += np.uint64(1)
        bounds[0, pixel + 1] = count


@kernel(allocates=False)
def convolve_back_listed(
    groups: np.ndarray,
    gradient: np.ndarray,
    masks: np.ndarray,
    tables: Tables,
    cells: int,
    filters: np.ndarray,
    filter_starts: np.ndarray,
    filter_taps: np.ndarray,
    image_taps: np.ndarray,
    padded: np.ndarray,
    spread: np.ndarray,
    values: np.ndarray,
    places: np.ndarray,
    bounds: np.ndarray,
    filter_gradient: np.ndarray,
    bias_gradient: np.ndarray,
    input_gradient: np.ndarray,
) -> None:
    """``window_kernels.convolve_back``, with the kernel and its gradient as a row for each filter.

    Spare taps read zeros in ``filters``, and write to spare columns of ``filter_gradient``.
    """
    width, length = len(bias_gradient), input_gradient.shape[1] // len(tables.image_rows)
    for group in range(len(groups)):
        frame(groups[group], tables.image_rows, padded)
        for at in range(len(spread)):
            spread[at] = 0
        for first in range(0, len(tables.starts), LISTED * cells):
            starts = tables.starts[first : first + LISTED * cells]
            pooled = gradient[group][first // cells * width :]
            won = masks[group][first * width // LANES :]
            _list_winners(
                pooled, won, starts, cells, filter_starts, values, places, bounds, bias_gradient
            )
            by_filter = (values[1], places[1], bounds[1], bounds[2])
            _listed_sums(
                *by_filter, padded, image_taps, filter_gradient, filter_starts, filter_taps
            )
            if length:
                by_pixel = (values[0], places[0], bounds[0], bounds[0][1:])
                _listed_sums(*by_pixel, filters, filter_taps, spread, starts, image_taps)
        for row in range(len(tables.image_rows)):
            source, target = spread[tables.image_rows[row] :], input_gradient[group][row * length :]
            for at in range(length):
                target[at] = source[at]
