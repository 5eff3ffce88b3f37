"""The fit of a generalised linear model, for one penalty or a path of them."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, column_or_1d

from steepest.core import losses
from steepest.core.array_types import MatrixLike
from steepest.core.errors import SteepestError
from steepest.core.linalg.moments import Moments
from steepest.core.partitions import Partition, Partitions, Rows
from steepest.core.threads import serial_blas
from steepest.core.validation import check_directions, check_number, check_sample_weight
from steepest.linear.coordinate_descent import Penalty, Quadratic, descend, is_stationary
from steepest.linear.cost import Family, LinearLoss
from steepest.linear.design import check_alphas, check_training_data
from steepest.linear.newton import NewtonSolver
from steepest.linear.partitioned_design import DesignPartition, PartitionedDesign
from steepest.linear.proximal import ProximalSolver

_WARM_START_STEP = 13  # A large fit starts from a fit to every 13th row.
_PASSES_FOR_A_FIT = 6  # About what proximal Newton makes, to set against the cost of X'X.
_MAX_GRAM_COLUMNS = 2000
# The parameters, the steps that found them, and whether those converged.
Solution = tuple[np.ndarray, int, bool]


class LinearPath(NamedTuple):
    """``coef`` (λs, outputs, n), ``intercept`` (λs, outputs) and ``n_iter`` (λs,).

    For a number, the axis of outputs is left out.
    """

    coef: np.ndarray
    intercept: np.ndarray
    n_iter: np.ndarray


@dataclass(frozen=True, kw_only=True)
class SolverOptions:
    fit_intercept: bool
    tol: float
    max_iter: int
    n_jobs: int | None
    signs: np.ndarray  # int8, for each column: 1 or -1 fixes the sign of its coefficient.
    start: np.ndarray | None = None  # (outputs, n + 1), with the intercepts last.
    verbose: bool = False
    use_gram: bool = False


def elastic_net_path(
    X: MatrixLike,
    y: ArrayLike,
    alphas: Iterable[float],
    *,
    l1_ratio: float = 1.0,
    power: float = 0.0,
    sample_weight: ArrayLike | None = None,
    monotonic_cst: ArrayLike | None = None,
    fit_intercept: bool = True,
    tol: float = 1e-4,
    max_iter: int = 1000,
    n_jobs: int | None = None,
) -> LinearPath:
    """``ElasticNet`` for each of ``alphas``, in the order given; by default the lasso.

    With a ``power`` of 1 or more, the loss is that of ``TweedieRegressor``. Each fit starts from
    that of the next larger penalty.
    """
    X, y = check_training_data(None, X, y, y_numeric=True)
    check_number("l1_ratio", l1_ratio, 0, 1)
    rows = Partitions.of(X, y, check_sample_weight(sample_weight, len(y)))
    signs = check_directions(monotonic_cst, X.shape[1])
    options = SolverOptions(
        fit_intercept=fit_intercept, tol=tol, max_iter=max_iter, n_jobs=n_jobs, signs=signs
    )
    return fit_regression(rows, tweedie_family(power), check_alphas(alphas), l1_ratio, options)


def tweedie_family(power: float, link: str = "auto") -> Family:
    check_number("power", power, 0, 10)
    if 0 < power < 1:
        raise SteepestError(f"No distribution has a power between 0 and 1; got {power!r}.")
    if power and link == "identity":
        raise SteepestError("link='identity' is offered for power=0 only. Use link='log'.")
    return Family(losses.TWEEDIE if power or link == "log" else losses.SQUARED, float(power))


def fit_regression(
    rows: Partitions, family: Family, alphas: np.ndarray, l1_ratio: float, options: SolverOptions
) -> LinearPath:
    """Minimise the mean loss + α (l1_ratio Σ|w| + ½ (1 - l1_ratio) Σw²), for validated X."""
    data = PartitionedDesign(rows.derive(one_float_target), options.fit_intercept, options.n_jobs)
    cost = LinearLoss(data, family, options.fit_intercept)
    coef, intercept, n_iter = fit_path(cost, alphas * cost.total_weight, l1_ratio, options)
    return LinearPath(coef[:, 0], intercept[:, 0], n_iter)


def one_float_target(partition: Partition) -> Rows:
    y = check_array(partition.y, dtype=np.float64, ensure_2d=False, order="C", input_name="y")
    return Rows(X=partition.X, y=column_or_1d(y, warn=True), weights=partition.weights)


def fit_path(
    cost: LinearLoss, strengths: np.ndarray, l1_ratio: float, options: SolverOptions
) -> LinearPath:
    """Minimise the summed loss plus each strength times the penalty, from the strongest down."""
    data, order = cost.data, np.argsort(-strengths, kind="stable")
    penalties = [Penalty(one * l1_ratio, one * (1 - l1_ratio)) for one in strengths[order].tolist()]
    start = options.start
    if start is not None:
        start = np.column_stack([start[:, :-1], start[:, -1] + start[:, :-1] @ data.shift])
        start[:, -1] *= cost.fit_intercept
    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        if not (any(one.l1 for one in penalties) or options.signs.any()):
            fits = _by_newton(cost, penalties, start, options)
        elif cost.family.loss == losses.SQUARED and (
            options.use_gram or _gram_pays(cost, len(penalties))
        ):
            fits = _by_gram(cost, penalties, start, options)
        else:
            solver = ProximalSolver(cost, cost.start if start is None else start, options.signs)
            limits = options.tol, options.max_iter
            fits = [solver.minimise(one, *limits, _reporter(cost, options)) for one in penalties]
    solutions, n_iter, converged = (
        np.array(one)[np.argsort(order)] for one in zip(*fits, strict=True)
    )
    if not converged.all():
        warnings.warn(
            f"The fit had not converged after {n_iter[~converged][0]} steps. Raise max_iter, or "
            "strengthen the penalty.",
            ConvergenceWarning,
            stacklevel=4,
        )
    coef = solutions[:, :, :-1].copy()
    return LinearPath(coef, solutions[:, :, -1] - coef @ data.shift, n_iter.astype(np.int32))


def _reporter(cost: LinearLoss, options: SolverOptions) -> Callable[[float], object]:
    steps = itertools.count(1)
    return lambda value: (
        options.verbose and print(f"Step {next(steps)}, cost {value / cost.total_weight:.8g}")
    )


def _by_newton(
    cost: LinearLoss, penalties: Sequence[Penalty], start: np.ndarray | None, options: SolverOptions
) -> list[Solution]:
    first = penalties[0].l2
    solver = _initial_solver(cost, first) if start is None else _resumed(cost, start, first)
    limits = options.tol, options.max_iter
    return [solver.minimise(one.l2, *limits, _reporter(cost, options)) for one in penalties]


def _initial_solver(cost: LinearLoss, alpha: float) -> NewtonSolver:
    """A solver that starts from the best constant or, on many rows, from a fit to a subsample."""
    data = cost.data
    if data.rows < _WARM_START_STEP * max(1000, 10 * cost.start.size):
        return NewtonSolver(cost, cost.start, alpha)
    try:
        sample = LinearLoss(data.subsample(_WARM_START_STEP), cost.family, cost.fit_intercept)
    except SteepestError:  # Its weights or its targets are all 0.
        return NewtonSolver(cost, cost.start, alpha)
    if not np.isfinite(sample.start).all():  # It lacks a class.
        return NewtonSolver(cost, cost.start, alpha)
    # λ shrinks with the rows, down to a floor that keeps a separable sample's fit finite.
    step = max(_WARM_START_STEP, data.rows // sample.data.rows)
    sample_alpha = max(alpha / step, 0.1 * sample.scale / sample.data.rows)
    warm_start = _initial_solver(sample, sample_alpha).minimise(sample_alpha, 0.02, 30)[0]
    return _resumed(cost, warm_start, alpha)


def _resumed(cost: LinearLoss, start: np.ndarray, alpha: float) -> NewtonSolver:
    """From ``start``, unless that is worse than a constant."""
    solver = NewtonSolver(cost, start, alpha, damping=1.0)
    return solver if solver.loss < cost.start_loss else NewtonSolver(cost, cost.start, alpha)


def _gram_pays(cost: LinearLoss, n_fits: int) -> bool:
    data, totals = cost.data, cost.totals
    is_small = data.columns <= min(_MAX_GRAM_COLUMNS, max(data.rows, 100))
    is_cheap = totals.gram_ns <= _PASSES_FOR_A_FIT * n_fits * (totals.pass_ns + 60_000)
    return is_small and (is_cheap or not data.in_memory)


def _by_gram(
    cost: LinearLoss, penalties: Sequence[Penalty], start: np.ndarray | None, options: SolverOptions
) -> list[Solution]:
    """Squared error needs the rows only once, for X'X and X'y."""
    stats, n = cost.data.sum(_moments_with_target), cost.data.columns
    both = Quadratic.of_moments(stats, cost.fit_intercept)
    gram, cross, total = both.gram[:n, :n].copy(), both.gram[n, :n], both.gram[n, n]
    problem = Quadratic(gram, both.diagonal[:n], both.mean[:n], both.weight)
    coef, fits = np.zeros(n) if start is None else start[0, :-1].copy(), []
    coef *= coef * options.signs >= 0
    for penalty in penalties:
        steps, has_converged, is_done, min_gain = 0, False, False, np.inf
        while not is_done and steps <= options.max_iter:
            gradient = gram @ coef - cross
            value = max((total + coef @ (gradient - cross)) / 2 + penalty(coef), 1e-12 * total)
            # The tolerance is a share of the objective, which may fall a long way.
            previous, min_gain = min_gain, options.tol**2 * (value + 1e-4 * total)
            is_done = is_hard = has_converged and min_gain >= previous / 2
            is_done = is_done and is_stationary(
                coef, gradient, options.signs, penalty, value, options.tol
            )
            if not is_done:
                limits = min_gain, 0.0, is_hard
                has_converged = descend(problem, gradient, coef, options.signs, penalty, *limits)
                steps += 1
        solution = np.append(coef, both.mean[n] - problem.mean @ coef)[None]
        fits.append((solution, min(steps, options.max_iter), is_done))
        _reporter(cost, options)(value)
    return fits


def _moments_with_target(part: DesignPartition) -> Moments:
    return part.design.moments(part.weights, targets=part.y[:, None])
