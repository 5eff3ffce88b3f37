"""Dense networks on a CPU: the forward pass, back-propagation and Adam, as plain loops.

A *level* is the input, or one layer's outputs. Every matrix with a column for each of a level's
units (its values, their gradients, the kernel that produces them) has rows of the level's
``stride``. Each row of values ends in a 1 and each kernel in its bias, so one product gives
x @ kernel + bias, and one gives both gradients.

Each sum is made in one order by one task, so the weights do not depend on the number of threads.
"""

from typing import NamedTuple

import numpy as np

from steepest.core.jit.kernels import inlined, kernel
from steepest.core.jit.simd import (
    SIMD_WIDTH,
    WIDE_SIMD_WIDTH,
    load,
    simd_max,
    splat,
    splat_wide,
    store,
)
from steepest.core.jit.team import claim_task, finish_task, publish_tasks
from steepest.core.losses import exp, logistic_loss, sigmoid
from steepest.neural.kernels.matmul import matmul_columns

ACTIVATIONS = ("linear", "relu", "sigmoid", "tanh", "softmax")
LINEAR, RELU, SIGMOID, TANH, SOFTMAX = range(5)
SQUARED_ERROR, BINARY_CROSS_ENTROPY, CROSS_ENTROPY = range(3)
BLOCK_ROWS = 72  # Rows that pass through all layers together, so that they stay in the cache.
GRADIENT_BATCH_ROWS, GRADIENT_KERNEL_ROWS = 256, 48  # The block of one product for a gradient.
# Subnormal arithmetic is many times slower, so values that could lead to it are flushed to zero.
_TINY, _SMALLEST = np.float32(1e-15), np.float32(1e-34)
_ZERO, _ONE = np.float32(0), np.float32(1)

LEVEL = np.dtype(
    [
        ("units", np.int64),
        ("stride", np.int64),
        ("values", np.int64),  # The sum of the earlier levels' strides.
        ("kernel", np.int64),  # The offset in the weights.
        ("transposed", np.int64),  # The offset in their transposed copy.
        ("activation", np.int64),
        ("dropout_layer", np.int64),  # The index of the Dropout layer, which seeds it.
        ("dropout", np.float32),
        ("l2", np.float32),
    ]
)


class DenseModel(NamedTuple):
    levels: np.ndarray
    starts: np.ndarray  # starts[l, r] is r times level l's stride. starts[-1, r] is r.
    weights: np.ndarray
    mean: np.ndarray  # The input is (x - mean) · inverse_scale.
    inverse_scale: np.ndarray


class DenseWorkspace(NamedTuple):
    """The optimiser's state and the scratch arrays of training."""

    transposed: np.ndarray  # The kernels after the first, for the backward pass.
    moments: np.ndarray  # Adam's first and second moments. For plain SGD it has no columns.
    values: np.ndarray
    deltas: np.ndarray  # The loss's gradient in each value, before its activation.
    gradients: np.ndarray  # (tasks, levels, scratch)
    team: np.ndarray
    phase: np.ndarray  # phase[0] is 2 · step in a step's passes, and one more in its update.


class Minibatches(NamedTuple):
    """A row for each training step. A short batch is padded with rows of weight 0."""

    rows: np.ndarray  # (steps, batch size): indices into X.
    row_weights: np.ndarray  # (steps, batch size): each row's weight in the batch's loss.
    sizes: np.ndarray  # The rows that are not padding.
    seeds: np.ndarray
    rates: np.ndarray  # Learning rates.


@kernel(allocates=False)
def _matmul(
    source: np.ndarray,
    starts: np.ndarray,
    taps: np.ndarray,
    factors: np.ndarray,
    factor_rows: np.ndarray,
    out: np.ndarray,
    level: np.record,
    accumulate: bool,
) -> None:
    """``matmul.indexed_matmul``, over the columns of one level."""
    column, stride = 0, level.stride
    while column < level.units:
        panel, sums = factors[column:], out[column:]
        operands = (source, starts, taps, panel, factor_rows, sums, stride, accumulate)
        if level.units - column > SIMD_WIDTH:
            matmul_columns(*operands, splat_wide(0))
            column += WIDE_SIMD_WIDTH
        else:
            matmul_columns(*operands, splat(0))
            column += SIMD_WIDTH


@inlined
def _row_slice(level: np.record, batch_size: int, first: int, count: int) -> slice:
    """Where ``count`` of a batch's rows lie, in the values or the deltas."""
    start = level.values * batch_size + first * level.stride
    return slice(start, start + count * level.stride)


@inlined
def _standardise(row: np.ndarray, model: DenseModel, out: np.ndarray) -> None:
    for i in range(len(row)):
        x = (row[i] - model.mean[i]) * model.inverse_scale[i]
        out[i] = min(max(x, -1e30), 1e30)  # A far outlier stays finite in float32.
    out[len(row)] = 1


@kernel(allocates=False)
def _activate(activation: int, z: np.ndarray) -> None:
    if activation == RELU:
        zero = splat(0)  # As a plain loop this becomes a masked store, which is slow in AVX2.
        for start in range(0, len(z), SIMD_WIDTH):
            store(z, start, simd_max(zero, load(z, start, zero)))
    elif activation in (SIGMOID, TANH):
        gain = 1.0 + (activation == TANH)  # tanh z = 2 σ(2z) - 1
        for i in range(len(z)):
            a = gain * sigmoid(gain * z[i]) + (1 - gain)
            z[i] = 0 if abs(a) < _TINY else a


@kernel(allocates=False)
def _activation_backward(level: np.record, values: np.ndarray, deltas: np.ndarray) -> None:
    """Multiply by the activation's derivative, which is computed from its output."""
    keep_rate = _ONE - level.dropout
    if level.activation == RELU:
        for i in range(len(values)):
            deltas[i] *= np.float32(values[i] > _ZERO)
    elif level.activation == SIGMOID:
        for i in range(len(values)):
            deltas[i] *= keep_rate * values[i] * (_ONE - keep_rate * values[i])
    elif level.activation == TANH:
        for i in range(len(values)):
            deltas[i] *= _ONE - keep_rate * values[i] * keep_rate * values[i]


@inlined
def _hash(number: int) -> np.uint32:
    """The hash of ``backend.prng``, so that dropout zeroes the same values as under JAX."""
    bits = np.uint32(number)
    bits = np.uint32(np.uint32(bits ^ bits >> 16) * np.uint32(0x85EBCA6B))
    bits = np.uint32(np.uint32(bits ^ bits >> 13) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ bits >> 16)


@kernel(allocates=False)
def _dropout(level: np.record, seed: int, first: int, rows: np.ndarray) -> None:
    if level.dropout == 0:
        return
    seed = _hash(_hash(seed) + level.dropout_layer + 1)
    threshold, scale = np.uint32(level.dropout * 2.0**32), _ONE / (_ONE - level.dropout)
    for r in range(len(rows) // level.stride):
        row, start = rows[r * level.stride :], (first + r) * level.units
        for i in range(level.units):
            row[i] *= scale if _hash((start + i) * 0x9E3779B9 + seed) >= threshold else _ZERO


@kernel(allocates=False)
def _forward(
    model: DenseModel, values: np.ndarray, batch_size: int, first: int, count: int, seed: int
) -> None:
    """Fill each level from the one before. A ``seed`` below zero means no dropout."""
    levels, starts = model.levels, model.starts
    for depth in range(1, len(levels)):
        previous, level = levels[depth - 1], levels[depth]
        x = values[_row_slice(previous, batch_size, first, count)]
        z = values[_row_slice(level, batch_size, first, count)]
        taps, weights = starts[-1][: previous.units + 1], model.weights[level.kernel :]
        rows = starts[depth - 1][:count]
        _matmul(x, rows, taps, weights, starts[depth], z, level, np.bool_(False))
        _activate(level.activation, z)
        if seed >= 0:
            _dropout(level, seed, first, z)
        for r in range(count):
            z[r * level.stride + level.units] = 1


@inlined
def _softmax(z: np.ndarray, out: np.ndarray) -> float:
    """Write the probabilities to ``out``, and return log Σ e^z."""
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
def _loss(kind: int, f: np.ndarray, y: np.ndarray, weight: float, delta: np.ndarray) -> float:
    """One row's weighted loss, as ``losses`` defines it. Its gradient goes to ``delta``."""
    loss = _softmax(f, delta) if kind == CROSS_ENTROPY else 0.0
    for k in range(len(f)):
        if kind == CROSS_ENTROPY:
            # y holds a probability for each class, or one class index.
            target = y[k] if len(y) == len(f) else np.float32(y[0] == k)
            loss, slope = loss - target * f[k], np.float64(delta[k] - target)
        elif kind == BINARY_CROSS_ENTROPY:
            z, target = np.float64(f[k]), y[k]
            loss, slope = loss + logistic_loss(z, target), sigmoid(z) - target
        else:
            slope = (f[k] - y[k]) / len(f)
            loss += 0.5 * (f[k] - y[k]) * slope
        delta[k] = 0 if abs(weight * slope) < _TINY else weight * slope
    return weight * loss


@inlined
def _backward(
    model: DenseModel, work: DenseWorkspace, batch_size: int, first: int, count: int, seed: int
) -> None:
    """Back-propagate the output level's deltas to every hidden level."""
    levels, starts = model.levels, model.starts
    for depth in range(len(levels) - 1, 0, -1):
        previous, level = levels[depth - 1], levels[depth]
        block = _row_slice(level, batch_size, first, count)
        deltas = work.deltas[block]
        _dropout(level, seed, first, deltas)
        _activation_backward(level, work.values[block], deltas)
        if depth > 1:
            rows, taps = starts[depth][:count], starts[-1][: level.units]
            weights = work.transposed[level.transposed :]
            out = work.deltas[_row_slice(previous, batch_size, first, count)]
            _matmul(deltas, rows, taps, weights, starts[depth - 1], out, previous, np.bool_(False))


@kernel(allocates=False)
def _optimizer_step(
    weights: np.ndarray,
    gradient: np.ndarray,
    first_moments: np.ndarray,
    second_moments: np.ndarray,
    n_penalised: int,
    l2: float,
    rate: float,
    step: int,
) -> None:
    """Adam's update number ``step``, counted from 1; or plain SGD if there are no moments."""
    for i in range(n_penalised):
        gradient[i] += (l2 + l2) * weights[i]
    if len(first_moments) == 0:
        for i in range(len(weights)):
            weights[i] -= np.float32(rate) * gradient[i]
        return
    bias_correction = np.sqrt(1 - 0.999**step)
    step_size = np.float32(rate * bias_correction / (1 - 0.9**step))
    epsilon = np.float32(1e-8 * bias_correction)
    for i in range(len(weights)):
        g = _ZERO if abs(gradient[i]) < _TINY else gradient[i]
        mean = np.float32(0.9) * first_moments[i] + np.float32(0.1) * g
        first_moments[i] = _ZERO if abs(mean) < _SMALLEST else mean
        square = np.float32(0.999) * second_moments[i] + np.float32(0.001) * g * g
        second_moments[i] = _ZERO if square < _SMALLEST else square
        weights[i] -= step_size * mean / (np.sqrt(square) + epsilon)


@inlined
def _task_range(count: int, task: int, tasks: int) -> tuple[int, int]:
    """A task's even share of ``count`` rows, in whole tiles of eight."""
    tiles = -(-count // 8)
    return tiles * task // tasks * 8, min(tiles * (task + 1) // tasks * 8, count)


@inlined
def _update(
    model: DenseModel,
    work: DenseWorkspace,
    batches: Minibatches,
    step: int,
    adam_step: int,
    task: int,
) -> None:
    """For a task's rows of each kernel: gradient = valuesᵀ @ deltas, then the optimiser's step."""
    levels, starts = model.levels, model.starts
    batch_size, size = batches.rows.shape[1], batches.sizes[step]
    for depth in range(1, len(levels)):
        previous, level, gradient = levels[depth - 1], levels[depth], work.gradients[task][depth]
        low, high = _task_range(previous.units + 1, task, len(work.gradients))
        for top in range(low, high, GRADIENT_KERNEL_ROWS):
            bottom = min(top + GRADIENT_KERNEL_ROWS, high)
            for first in range(0, size, GRADIENT_BATCH_ROWS):
                count = min(GRADIENT_BATCH_ROWS, size - first)
                x = work.values[_row_slice(previous, batch_size, first, count)]
                deltas = work.deltas[_row_slice(level, batch_size, first, count)]
                inputs, rows = starts[-1][top:bottom], starts[depth - 1][:count]
                _matmul(x, inputs, rows, deltas, starts[depth], gradient, level, first > 0)
            chunk = slice(level.kernel + top * level.stride, level.kernel + bottom * level.stride)
            weights, inputs = model.weights[chunk], min(bottom, previous.units) - top
            moments, rate = (work.moments[0][chunk], work.moments[1][chunk]), batches.rates[step]
            _optimizer_step(
                weights, gradient, *moments, inputs * level.stride, level.l2, rate, adam_step
            )
            for unit in range(level.units if depth > 1 else 0):
                out = work.transposed[level.transposed + unit * previous.stride + top :]
                for i in range(inputs):
                    out[i] = weights[starts[depth, i] + np.uint32(unit)]


@kernel(allocates=False)
def train(
    model: DenseModel,
    work: DenseWorkspace,
    X: np.ndarray,
    y: np.ndarray,
    loss: int,
    batches: Minibatches,
    steps_done: int,
    losses: np.ndarray,
    thread: int,
) -> None:
    """Take a step on each of ``batches``, and write each row's loss. Every thread runs this.

    A step has two phases. Its tasks first divide the batch's rows for the forward and backward
    passes, and then divide the kernels' rows for the update.
    """
    tasks, batch_size = len(work.gradients), batches.rows.shape[1]
    input_level, output_level = model.levels[0], model.levels[-1]
    task = claim_task(work.team, thread, False)
    while task >= 0:
        step, is_update = divmod(work.phase[0], 2)
        if step >= 0 and is_update:
            _update(model, work, batches, step, steps_done + step + 1, task)
        elif step >= 0:
            low, high = _task_range(batches.sizes[step], task, tasks)
            for first in range(low, high, BLOCK_ROWS):
                count, seed = min(BLOCK_ROWS, high - first), np.int64(batches.seeds[step])
                for r in range(first, first + count):
                    x = work.values[_row_slice(input_level, batch_size, r, 1)]
                    _standardise(X[batches.rows[step, r]], model, x)
                _forward(model, work.values, batch_size, first, count, seed)
                for r in range(first, first + count):
                    row = _row_slice(output_level, batch_size, r, 1)
                    f, delta = work.values[row][: output_level.units], work.deltas[row]
                    target, weight = y[batches.rows[step, r]], batches.row_weights[step, r]
                    losses[step, r] = _loss(loss, f, target, weight, delta)
                _backward(model, work, batch_size, first, count, seed)
        if finish_task(work.team):
            work.phase[0] += 1
            publish_tasks(work.team, tasks if work.phase[0] < 2 * len(losses) else 0)
        task = claim_task(work.team, thread, False)


@kernel(allocates=False)
def predict(
    model: DenseModel, X: np.ndarray, values: np.ndarray, batch_size: int, out: np.ndarray
) -> None:
    """The last level for each row of X. ``values`` is scratch for ``batch_size`` rows."""
    input_level, output_level = model.levels[0], model.levels[-1]
    for first in range(0, len(X), batch_size):
        count = min(batch_size, len(X) - first)
        for r in range(count):
            _standardise(X[first + r], model, values[r * input_level.stride :])
        _forward(model, values, batch_size, np.int64(0), count, np.int64(-1))
        for r in range(count):
            z = values[_row_slice(output_level, batch_size, r, 1)][: output_level.units]
            if output_level.activation == SOFTMAX:
                _softmax(z, out[first + r])
            else:
                for k in range(len(z)):
                    out[first + r, k] = z[k]
