"""Coordinate descent on a quadratic with an elastic-net penalty, and perhaps fixed signs.

    minimise  g·d + ½ d'Hd + l1 Σ|w| + ½ l2 Σw²,  where d = w - start

H is the Hessian of centred columns, which leaves the intercept out. Every few sweeps,
Anderson's extrapolation tries a long step, which saves most of them on correlated columns.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dposv

from steepest.core.jit.kernels import inlined, kernel
from steepest.core.linalg.moments import Moments
from steepest.core.validation import read_only

_HISTORY = 5  # The sweeps from which a step is extrapolated.
_MAX_SWEEPS, _SWEEPS_BEFORE_SOLVING = 1000, 120
_MAX_SOLVING_WORK = 1e10  # Cubes of the sizes of the systems: some tenths of a second.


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


def is_stationary(
    coef: np.ndarray,
    gradient: np.ndarray,
    signs: np.ndarray,
    penalty: Penalty,
    value: float,
    tol: float,
) -> bool:
    """Whether no slope that is left could gain much, even if it held for all of the weights' size.

    Small gains alone prove nothing: with more columns in use than rows, the loss is flat in some
    directions, and only a weak L1 penalty drives the weights along them.
    """
    slopes = gradient + penalty.l1 * np.sign(coef) + penalty.l2 * coef
    pull = np.abs(gradient) * ((coef == 0) & (gradient * signs <= 0))
    gap = np.abs(slopes * coef).sum() + max(pull.max() - penalty.l1, 0) * np.abs(coef).sum()
    return not penalty.l1 or gap <= max(100 * tol, 1e-5) * value


def descend(
    problem: Quadratic,
    gradient: np.ndarray,
    coef: np.ndarray,
    signs: np.ndarray,
    penalty: Penalty,
    min_gain: float,
    min_share: float,
    is_hard: bool,
) -> bool:
    """Move ``coef`` from the start, where the loss has ``gradient``. True if it converged.

    It stops when a cycle of sweeps gains under ``min_gain``, or under ``min_share`` of all so far.
    With a Gram matrix, a problem that ``is_hard`` or proves so also takes exact steps.
    """
    start = coef.copy()
    limit = _MAX_SWEEPS if len(problem.gram) == 0 else max(_SWEEPS_BEFORE_SOLVING, len(coef) // 3)
    has_converged = _descend(problem, gradient, coef, signs, penalty, min_gain, min_share, limit)
    if len(problem.gram) and (is_hard or not has_converged):
        _solve_in_use(problem.gram, gradient + problem.gram @ (coef - start), coef, signs, penalty)
    return has_converged


def _solve_in_use(
    gram: np.ndarray, gradient: np.ndarray, coef: np.ndarray, signs: np.ndarray, penalty: Penalty
) -> None:
    """Newton's step for the weights that are not 0, as far as their signs hold.

    The first to reach 0 stays there, and the others go on.
    """
    work = 0.0
    while len(used := np.flatnonzero(coef)) and work < _MAX_SOLVING_WORK:
        work += len(used) ** 3
        weights, hessian = coef[used], gram[np.ix_(used, used)]
        slopes = gradient[used] + penalty.l1 * np.sign(weights) + penalty.l2 * weights
        hessian.flat[:: len(used) + 1] += penalty.l2 + 1e-11 * hessian.diagonal()
        _, step, has_failed = dposv(hessian, -slopes)
        if has_failed:
            return
        may_cross = (signs[used] == 0) & (penalty.l1 == 0)
        reach = np.divide(
            -weights, step, out=np.full(len(used), np.inf), where=(weights * step < 0) & ~may_cross
        )
        coef[used] += min(reach.min(), 1.0) * step
        if reach.min() >= 1:
            return
        coef[used[reach <= reach.min() * (1 + 1e-12)]] = 0.0
        gradient = gradient + (coef[used] - weights) @ gram[used]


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
def _descend(
    problem: Quadratic,
    gradient: np.ndarray,
    coef: np.ndarray,
    signs: np.ndarray,
    penalty: Penalty,
    min_gain: float,
    min_share: float,
    max_sweeps: int,
) -> bool:
    state = np.zeros(len(coef) if len(problem.gram) else len(problem.curvature) + 1)
    history, trial = np.empty((_HISTORY + 1, len(coef))), np.empty(len(coef))
    total = cycle = 0.0
    for sweep in range(max_sweeps):
        place = sweep % (_HISTORY + 1)
        gain = _sweep(problem, gradient, coef, signs, penalty, state)
        if gain <= 1e-3 * min_gain:  # So little that no extrapolation would make it count.
            return True
        cycle += gain
        for j in range(len(coef)):
            history[place, j] = coef[j]
        if place == _HISTORY:
            _extrapolate(history, signs, trial)
            cycle += _try_step(problem, gradient, coef, trial, penalty, state)
            total += cycle
            if cycle <= max(min_gain, min_share * total):
                return True
            cycle = 0.0
    return False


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
