"""Dense networks on a CPU: the forward pass, back-propagation and Adam, as plain loops.

A *level* is the input, or one layer's outputs. Everything with a column for each of a level's units
(its values, their gradients, the kernel that makes them) has rows of the level's ``stride``. Values
end in a 1 and kernels in the bias, so one product gives x @ kernel + bias, and one its gradient.

Each number is summed in one order by one task, so the weights do not depend on the threads.
"""

from typing import NamedTuple

import numpy as np

from steepest.core.jit.kernels import inlined, kernel
from steepest.core.jit.simd import LANES, WIDE_LANES, filled, filled_wide, larger, load, store
from steepest.core.jit.team import claim, finish, offer
from steepest.core.losses import exp, logistic_loss, sigmoid
from steepest.neural.batches import Steps
from steepest.neural.window_kernels import tiles

ACTIVATIONS = ("linear", "relu", "sigmoid", "tanh", "softmax")
LINEAR, RELU, SIGMOID, TANH, SOFTMAX = range(5)
SQUARED_ERROR, BINARY_CROSS_ENTROPY, CROSS_ENTROPY = range(3)
ROWS = 72  # Go through all layers together, in the cache.
SUMMED_ROWS, KERNEL_ROWS = 256, 48  # Of the batch and of a kernel, in one product for a gradient.
# Arithmetic on numbers near the smallest float is many times slower, so these count as zero.
_TINY, _SMALLEST = np.float32(1e-15), np.float32(1e-34)
_ZERO, _ONE = np.float32(0), np.float32(1)

# `values` counts the columns of the levels before. `kernel` and `transposed` are positions in the
# weights, and in their transposed copy. `dropout_layer` sets the dropout's seed apart.
_WHOLE = ("units", "stride", "values", "kernel", "transposed", "activation", "dropout_layer")
LEVEL = np.dtype([*((name, np.int64) for name in _WHOLE), ("dropout", "f4"), ("l2", "f4")])


class Model(NamedTuple):
    levels: np.ndarray
    starts: np.ndarray  # (levels + 1, rows): 0, 1, 2, ... times each level's stride; then times 1.
    weights: np.ndarray
    mean: np.ndarray  # The input is (x - mean) · factor.
    factor: np.ndarray


class Work(NamedTuple):
    """What training keeps besides the model."""

    transposed: np.ndarray
    moments: np.ndarray  # Adam's means of the gradient and its square; no columns for descent.
    values: np.ndarray
    deltas: np.ndarray  # The loss's gradient in each value, before its activation.
    gradients: np.ndarray  # (tasks, levels, scratch)
    team: np.ndarray
    turn: np.ndarray


@kernel(allocates=False)
def _multiply(
    source: np.ndarray,
    starts: np.ndarray,
    taps: np.ndarray,
    factors: np.ndarray,
    lines: np.ndarray,
    out: np.ndarray,
    level: np.record,
    adds: bool,
) -> None:
    """``out[i] = Σ_j source[starts[i] + taps[j]] · factors[lines[j]:]``, in a level's columns."""
    at, stride = 0, level.stride
    while at < level.units:
        if level.units - at > LANES:
            tiles(source, starts, taps, factors[at:], lines, out[at:], stride, adds, filled_wide(0))
            at += WIDE_LANES
        else:
            tiles(source, starts, taps, factors[at:], lines, out[at:], stride, adds, filled(0))
            at += LANES


@inlined
def _span(level: np.record, batch: int, first: int, count: int) -> slice:
    """Where ``count`` of a batch's rows lie, in the values or the deltas."""
    start = level.values * batch + first * level.stride
    return slice(start, start + count * level.stride)


@inlined
def _enter(row: np.ndarray, model: Model, out: np.ndarray) -> None:
    for i in range(len(row)):
        x = (row[i] - model.mean[i]) * model.factor[i]
        out[i] = min(max(x, -1e30), 1e30)  # A far outlier stays finite in float32.
    out[len(row)] = 1


@kernel(allocates=False)
def _activate(activation: int, z: np.ndarray) -> None:
    if activation == RELU:
        zero = filled(0)  # As a plain loop this becomes a masked store, which is slow in AVX2.
        for at in range(0, len(z), LANES):
            store(z, at, larger(zero, load(z, at, zero)))
    elif activation in (SIGMOID, TANH):
        wide = 1.0 + (activation == TANH)  # tanh z = 2 σ(2z) - 1
        for i in range(len(z)):
            a = wide * sigmoid(wide * z[i]) + (1 - wide)
            z[i] = 0 if abs(a) < _TINY else a


@kernel(allocates=False)
def _through_activation(level: np.record, values: np.ndarray, deltas: np.ndarray) -> None:
    """Multiply by the activation's slope, which follows from its value."""
    kept = _ONE - level.dropout
    if level.activation == RELU:
        for i in range(len(values)):
            deltas[i] *= np.float32(values[i] > _ZERO)
    elif level.activation == SIGMOID:
        for i in range(len(values)):
            deltas[i] *= kept * values[i] * (_ONE - kept * values[i])
    elif level.activation == TANH:
        for i in range(len(values)):
            deltas[i] *= _ONE - kept * values[i] * kept * values[i]


@inlined
def _scramble(number: int) -> np.uint32:
    """``chance``'s hash, so that JAX would drop the same values."""
    bits = np.uint32(number)
    bits = np.uint32(np.uint32(bits ^ bits >> 16) * np.uint32(0x85EBCA6B))
    bits = np.uint32(np.uint32(bits ^ bits >> 13) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ bits >> 16)


@kernel(allocates=False)
def _drop(level: np.record, seed: int, first: int, rows: np.ndarray) -> None:
    if level.dropout == 0:
        return
    seed = _scramble(_scramble(seed) + level.dropout_layer + 1)
    least, scale = np.uint32(level.dropout * 2.0**32), _ONE / (_ONE - level.dropout)
    for r in range(len(rows) // level.stride):
        row, start = rows[r * level.stride :], (first + r) * level.units
        for i in range(level.units):
            row[i] *= scale if _scramble((start + i) * 0x9E3779B9 + seed) >= least else _ZERO


@kernel(allocates=False)
def _forward(
    model: Model, values: np.ndarray, batch: int, first: int, count: int, seed: int
) -> None:
    """Fill each level from the one before. A ``seed`` below zero means no dropout."""
    levels, starts = model.levels, model.starts
    for at in range(1, len(levels)):
        before, level = levels[at - 1], levels[at]
        x = values[_span(before, batch, first, count)]
        z = values[_span(level, batch, first, count)]
        taps, weights = starts[-1][: before.units + 1], model.weights[level.kernel :]
        _multiply(x, starts[at - 1][:count], taps, weights, starts[at], z, level, np.bool_(False))
        _activate(level.activation, z)
        if seed >= 0:
            _drop(level, seed, first, z)
        for r in range(count):
            z[r * level.stride + level.units] = 1


@inlined
def _softmax(z: np.ndarray, out: np.ndarray) -> float:
    """Write the chances, and give log Σ e^z."""
    largest, total = np.float64(z[0]), 0.0
    for k in range(len(z)):
        largest = max(largest, z[k])
    for k in range(len(z)):
        power = exp(z[k] - largest)
        out[k] = power
        total += power
    for k in range(len(z)):
        out[k] /= total
    return largest + np.log(total)


@kernel(allocates=False)
def _loss(kind: int, f: np.ndarray, y: np.ndarray, share: float, delta: np.ndarray) -> float:
    """One row's share of the loss, as ``losses`` defines it, and the gradient of that."""
    loss = _softmax(f, delta) if kind == CROSS_ENTROPY else 0.0
    for k in range(len(f)):
        if kind == CROSS_ENTROPY:
            wanted = y[k] if len(y) == len(f) else np.float32(y[0] == k)  # Shares, or a number.
            loss, slope = loss - wanted * f[k], np.float64(delta[k] - wanted)
        elif kind == BINARY_CROSS_ENTROPY:
            z, wanted = np.float64(f[k]), y[k]
            loss, slope = loss + logistic_loss(z, wanted), sigmoid(z) - wanted
        else:
            slope = (f[k] - y[k]) / len(f)
            loss += 0.5 * (f[k] - y[k]) * slope
        delta[k] = 0 if abs(share * slope) < _TINY else share * slope
    return share * loss


@inlined
def _backward(model: Model, work: Work, batch: int, first: int, count: int, seed: int) -> None:
    """From the loss's gradient in the outputs, the deltas of each level after the input."""
    levels, starts = model.levels, model.starts
    for at in range(len(levels) - 1, 0, -1):
        before, level = levels[at - 1], levels[at]
        deltas = work.deltas[_span(level, batch, first, count)]
        _drop(level, seed, first, deltas)
        _through_activation(level, work.values[_span(level, batch, first, count)], deltas)
        if at > 1:
            rows, taps = starts[at][:count], starts[-1][: level.units]
            weights = work.transposed[level.transposed :]
            out = work.deltas[_span(before, batch, first, count)]
            _multiply(deltas, rows, taps, weights, starts[at - 1], out, before, np.bool_(False))


@kernel(allocates=False)
def _descend(
    weights: np.ndarray,
    gradient: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    penalised: int,
    l2: float,
    rate: float,
    step: int,
) -> None:
    """Adam's ``step``, counted from 1; or with no ``means``, plain descent."""
    for i in range(penalised):
        gradient[i] += (l2 + l2) * weights[i]
    if len(means) == 0:
        for i in range(len(weights)):
            weights[i] -= np.float32(rate) * gradient[i]
        return
    unbias = np.sqrt(1 - 0.999**step)
    size, epsilon = np.float32(rate * unbias / (1 - 0.9**step)), np.float32(1e-8 * unbias)
    for i in range(len(weights)):
        g = _ZERO if abs(gradient[i]) < _TINY else gradient[i]
        mean = np.float32(0.9) * means[i] + np.float32(0.1) * g
        means[i] = _ZERO if abs(mean) < _SMALLEST else mean
        square = np.float32(0.999) * squares[i] + np.float32(0.001) * g * g
        squares[i] = _ZERO if square < _SMALLEST else square
        weights[i] -= size * mean / (np.sqrt(square) + epsilon)


@inlined
def _part(count: int, task: int, tasks: int) -> tuple[int, int]:
    """A task's even share of ``count`` rows, in whole tiles."""
    whole = -(-count // 8)
    return whole * task // tasks * 8, min(whole * (task + 1) // tasks * 8, count)


@inlined
def _update(model: Model, work: Work, steps: Steps, step: int, taken: int, task: int) -> None:
    """For a task's rows of each kernel: gradient = values' @ deltas, and the descent."""
    levels, starts, batch, size = model.levels, model.starts, steps.rows.shape[1], steps.sizes[step]
    for at in range(1, len(levels)):
        before, level, gradient = levels[at - 1], levels[at], work.gradients[task][at]
        low, high = _part(before.units + 1, task, len(work.gradients))
        for top in range(low, high, KERNEL_ROWS):
            bottom = min(top + KERNEL_ROWS, high)
            for first in range(0, size, SUMMED_ROWS):
                count = min(SUMMED_ROWS, size - first)
                x = work.values[_span(before, batch, first, count)]
                deltas = work.deltas[_span(level, batch, first, count)]
                inputs, rows = starts[-1][top:bottom], starts[at - 1][:count]
                _multiply(x, inputs, rows, deltas, starts[at], gradient, level, first > 0)
            here = slice(level.kernel + top * level.stride, level.kernel + bottom * level.stride)
            weights, inputs = model.weights[here], min(bottom, before.units) - top
            moments, rate = (work.moments[0][here], work.moments[1][here]), steps.rates[step]
            _descend(weights, gradient, *moments, inputs * level.stride, level.l2, rate, taken)
            for unit in range(level.units if at > 1 else 0):
                out = work.transposed[level.transposed + unit * before.stride + top :]
                for i in range(inputs):
                    out[i] = weights[starts[at, i] + np.uint32(unit)]


@kernel(allocates=False)
def train(
    model: Model,
    work: Work,
    X: np.ndarray,
    y: np.ndarray,
    loss: int,
    steps: Steps,
    taken: int,
    losses: np.ndarray,
    thread: int,
) -> None:
    """Take ``steps`` after those ``taken``, and write each row's loss. Every thread runs this.

    A step has two turns. Its tasks first share the batch's rows, and then the kernels' rows.
    """
    tasks, batch = len(work.gradients), steps.rows.shape[1]
    entry, last = model.levels[0], model.levels[-1]
    task = claim(work.team, thread)
    while task >= 0:
        step, updates = divmod(work.turn[0], 2)
        if step >= 0 and updates:
            _update(model, work, steps, step, taken + step + 1, task)
        elif step >= 0:
            low, high = _part(steps.sizes[step], task, tasks)
            for first in range(low, high, ROWS):
                count, seed = min(ROWS, high - first), np.int64(steps.seeds[step])
                for r in range(first, first + count):
                    _enter(X[steps.rows[step, r]], model, work.values[_span(entry, batch, r, 1)])
                _forward(model, work.values, batch, first, count, seed)
                for r in range(first, first + count):
                    f = work.values[_span(last, batch, r, 1)][: last.units]
                    wanted, share = y[steps.rows[step, r]], steps.shares[step, r]
                    delta = work.deltas[_span(last, batch, r, 1)]
                    losses[step, r] = _loss(loss, f, wanted, share, delta)
                _backward(model, work, batch, first, count, seed)
        if finish(work.team):
            work.turn[0] += 1
            offer(work.team, tasks if work.turn[0] < 2 * len(losses) else 0)
        task = claim(work.team, thread)


@kernel(allocates=False)
def predict(model: Model, X: np.ndarray, values: np.ndarray, batch: int, out: np.ndarray) -> None:
    """The last level for each row of X. ``values`` is scratch for ``batch`` rows."""
    entry, last = model.levels[0], model.levels[-1]
    for first in range(0, len(X), batch):
        count = min(batch, len(X) - first)
        for r in range(count):
            _enter(X[first + r], model, values[r * entry.stride :])
        _forward(model, values, batch, np.int64(0), count, np.int64(-1))
        for r in range(count):
            z = values[_span(last, batch, r, 1)][: last.units]
            if last.activation == SOFTMAX:
                _softmax(z, out[first + r])
            else:
                for k in range(len(z)):
                    out[first + r, k] = z[k]
