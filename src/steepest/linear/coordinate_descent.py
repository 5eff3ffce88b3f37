"""Coordinate descent on a quadratic with an elastic-net penalty, and perhaps fixed signs.

    minimise  g·d + ½ d'Hd + l1 Σ|w| + ½ l2 Σw²,  where d = w - start

H is the Hessian of centred columns, which leaves the intercept out. Every few sweeps,
Anderson's extrapolation tries a long step, which saves most of them on correlated columns.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from steepest.core.jit.kernels import inlined, kernel
from steepest.core.linalg.moments import Moments
from steepest.core.validation import read_only

_HISTORY = 5  # The sweeps from which a step is extrapolated.


class Quadratic(NamedTuple):
    """H, as a ``gram`` matrix; or, if that is empty, as sparse columns and each row's curvature.

    For sparse columns a step then costs their entries, however many columns there are.
    """

    gram: np.ndarray
    diagonal: np.ndarray
    mean: np.ndarray  # Of each column, weighted by the curvature. 0 without an intercept.
    weight: float  # The curvature of all rows together.
    data: np.ndarray = read_only(np.empty(0))
    indices: np.ndarray = read_only(np.empty(0, np.uint32))
    spans: np.ndarray = np.empty((0, 2), np.uint64)  # Where each column starts and stops.
    curvature: np.ndarray = read_only(np.empty(0))

    @classmethod
    def of_moments(cls, stats: Moments, fit_intercept: bool) -> "Quadratic":
        gram = np.ascontiguousarray(stats.scatter if fit_intercept else stats.about(0.0))
        return cls(gram, gram.diagonal().copy(), stats.mean * fit_intercept, float(stats.weight))

    @classmethod
    def of_columns(
        cls, X: sparse.csc_array, columns: np.ndarray, curvature: np.ndarray, fit_intercept: bool
    ) -> "Quadratic":
        spans = np.column_stack([X.indptr[columns], X.indptr[columns + 1]]).astype(np.uint64)
        indices = X.indices.astype(np.int32, copy=False).view(np.uint32)
        arrays = read_only(X.data), read_only(indices), spans, read_only(curvature)
        (sums, squares), weight = _column_sums(*arrays), float(curvature.sum())
        mean = sums / weight * fit_intercept
        diagonal = squares - sums * mean
        return cls(np.empty((0, 0)), diagonal * (diagonal > 1e-12 * squares), mean, weight, *arrays)


class Penalty(NamedTuple):
    l1: float
    l2: float

    def __call__(self, coef: np.ndarray) -> float:
        return self.l1 * np.abs(coef).sum() + 0.5 * self.l2 * np.square(coef).sum()


@kernel(reorder=True)
def _column_sums(
    data: np.ndarray, indices: np.ndarray, spans: np.ndarray, curvature: np.ndarray
) -> np.ndarray:
    sums = np.empty((2, len(spans)))
    for j in range(len(spans)):
        total = squares = 0.0
        for entry in range(spans[j, 0], spans[j, 1]):
            weighted = data[entry] * curvature[indices[entry]]
            total += weighted
            squares += weighted * data[entry]
        sums[0, j], sums[1, j] = total, squares
    return sums


@kernel(inline=True, allocates=False, reorder=True)
def _slope(problem: Quadratic, state: np.ndarray, j: int) -> float:
    """(Hd)[j]. ``state`` is Hd; or for sparse columns, curvature · Xd, and last its sum."""
    if len(problem.gram):
        return state[j]
    total, data, indices = 0.0, problem.data, problem.indices
    for entry in range(problem.spans[j, 0], problem.spans[j, 1]):
        total += data[entry] * state[indices[entry]]
    return total - problem.mean[j] * state[-1]


@kernel(inline=True, allocates=False, reorder=True)
def _move(problem: Quadratic, state: np.ndarray, j: int, step: float) -> None:
    if len(problem.gram):
        column = problem.gram[j]
        for i in range(len(column)):
            state[i] += step * column[i]
        return
    data, indices, curvature = problem.data, problem.indices, problem.curvature
    for entry in range(problem.spans[j, 0], problem.spans[j, 1]):
        state[indices[entry]] += step * data[entry] * curvature[indices[entry]]
    state[-1] += step * problem.weight * problem.mean[j]


@kernel
def descend(
    problem: Quadratic,
    gradient: np.ndarray,
    coef: np.ndarray,
    signs: np.ndarray,
    penalty: Penalty,
    min_gain: float,
    min_share: float,
    max_sweeps: int,
) -> int:
    """Move ``coef`` from the start, where the loss has ``gradient``, and return the sweeps made.

    It stops when a cycle of sweeps gains under ``min_gain``, or under ``min_share`` of all so far.
    """
    state = np.zeros(len(coef) if len(problem.gram) else len(problem.curvature) + 1)
    history, trial = np.empty((_HISTORY + 1, len(coef))), np.empty(len(coef))
    total = cycle = 0.0
    for sweep in range(max_sweeps):
        place = sweep % (_HISTORY + 1)
        gain = _sweep(problem, gradient, coef, signs, penalty, state)
        if gain <= 1e-3 * min_gain:  # So little that no extrapolation would make it count.
            return sweep + 1
        cycle += gain
        for j in range(len(coef)):
            history[place, j] = coef[j]
        if place == _HISTORY:
            _extrapolate(history, signs, trial)
            cycle += _try_step(problem, gradient, coef, trial, penalty, state)
            total += cycle
            if cycle <= max(min_gain, min_share * total):
                return sweep + 1
            cycle = 0.0
    return max_sweeps + 1


@inlined
def _sweep(
    problem: Quadratic,
    gradient: np.ndarray,
    coef: np.ndarray,
    signs: np.ndarray,
    penalty: Penalty,
    state: np.ndarray,
) -> float:
    """Set each weight in turn to its best, by soft thresholding. Returns a floor of the gain."""
    gain = 0.0
    for j in range(len(coef)):
        curvature = problem.diagonal[j]
        pull = curvature * coef[j] - gradient[j] - _slope(problem, state, j)
        best = 0.0  # Also for a constant column.
        if abs(pull) > penalty.l1 and pull * signs[j] >= 0 and curvature > 0:
            best = (pull - np.sign(pull) * penalty.l1) / (curvature + penalty.l2)
        step = best - coef[j]
        if step:
            _move(problem, state, j, step)
            coef[j] = best
            gain += 0.5 * (curvature + penalty.l2) * step * step
    return gain


@kernel(reorder=True)
def _extrapolate(history: np.ndarray, signs: np.ndarray, trial: np.ndarray) -> None:
    """The mix of the last iterates whose steps most nearly cancel, with shares that sum to 1."""
    products, shares = np.zeros((_HISTORY, _HISTORY)), np.ones(_HISTORY)
    for a in range(_HISTORY):
        for b in range(a + 1):
            total = 0.0
            for j in range(len(trial)):
                total += (history[a + 1, j] - history[a, j]) * (history[b + 1, j] - history[b, j])
            products[a, b] = products[b, a] = total * (1 + 1e-12 * (a == b))
    for a in range(_HISTORY):  # Gauss-Jordan. If it fails, the step is NaN and is not taken.
        for b in range(_HISTORY):
            factor = products[b, a] / products[a, a] if b != a else 0.0
            for c in range(_HISTORY):
                products[b, c] -= factor * products[a, c]
            shares[b] -= factor * shares[a]
    total = 0.0
    for a in range(_HISTORY):
        shares[a] /= products[a, a]
        total += shares[a]
    for j in range(len(trial)):
        value, last = 0.0, history[_HISTORY, j]
        for a in range(_HISTORY):
            value += shares[a] / total * history[a + 1, j]
        trial[j] = 0.0 if last == 0 or value * signs[j] < 0 else value


@kernel
def _try_step(
    problem: Quadratic,
    gradient: np.ndarray,
    coef: np.ndarray,
    trial: np.ndarray,
    penalty: Penalty,
    state: np.ndarray,
) -> float:
    """Move to ``trial`` if that is better, and return the gain."""
    change, gain = np.zeros(len(state)), 0.0
    for j in range(len(coef)):
        if trial[j] != coef[j]:
            _move(problem, change, j, trial[j] - coef[j])
    for i in range(len(state)):  # The mean slope along the step is that at its middle.
        change[i] = state[i] + change[i] / 2
    for j in range(len(coef)):
        step = trial[j] - coef[j]
        if step:
            slope = gradient[j] + _slope(problem, change, j) + penalty.l2 * (coef[j] + step / 2)
            gain -= step * slope + penalty.l1 * (abs(trial[j]) - abs(coef[j]))
    if not gain > 0:
        return 0.0
    for i in range(len(state)):
        state[i] = 2 * change[i] - state[i]
    for j in range(len(coef)):
        coef[j] = trial[j]
    return gain
