"""The exact fit of logistic regression, for one λ or a path of them."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from sklearn.exceptions import ConvergenceWarning

from steepest.core.errors import SteepestError
from steepest.core.linalg.moments import WideRows
from steepest.core.partitions import Partition, Partitions, Rows
from steepest.core.threads import serial_blas
from steepest.core.validation import check_sample_weight
from steepest.linear.cross_entropy import Census, CrossEntropy
from steepest.linear.inputs import penalties_of, training_rows
from steepest.linear.newton import Newton
from steepest.linear.shards import Shards

# A logit this far below the others gives a probability that vanishes beside 1.
_NEVER = -36.0


class LogisticPath(NamedTuple):
    """``coef`` (λs, outputs, n), ``intercept`` (λs, outputs) and ``n_iter`` (λs,).

    There is one output, the logit of class 1, for two classes, and otherwise one for each class.
    """

    coef: np.ndarray
    intercept: np.ndarray
    n_iter: np.ndarray


def logistic_path(
    X: Any,
    y: Any,
    alphas: Iterable[float],
    *,
    sample_weight: Any = None,
    n_classes: int | None = None,
    fit_intercept: bool = True,
    tol: float = 1e-5,
    max_iter: int = 1000,
    n_jobs: int | None = None,
) -> LogisticPath:
    """Logistic regression for each λ = 1/C in ``alphas``, returned in the order given.

    ``y`` holds class numbers from 0 to ``n_classes - 1``. A class without rows gets a probability
    of about 1e-16. Each fit starts from that of the next larger λ, and with its Hessian.
    """
    X, y = training_rows(None, X, y)
    if y.dtype.kind not in "biuf" or y.min() < 0 or (y != y.astype(np.int32)).any():
        raise SteepestError(
            "y must hold class numbers 0, 1, 2, ...: np.unique(y, return_inverse=True) makes them."
        )
    classes = int(y.max()) + 1
    if n_classes is not None and n_classes < classes:
        raise SteepestError(f"y holds class {classes - 1}, but n_classes is {n_classes}.")
    weights = check_sample_weight(sample_weight, len(y))
    rows, classes = Partitions.of(X, y.astype(np.int32), weights), n_classes or classes
    return fit_logistic(rows, classes, penalties_of(alphas), fit_intercept, tol, max_iter, n_jobs)


def fit_logistic(
    rows: Partitions,
    classes: int,
    penalties: np.ndarray,
    fit_intercept: bool,
    tol: float,
    max_iter: int,
    n_jobs: int | None,
) -> LogisticPath:
    """``logistic_path`` for input that has been checked."""
    whole = rows.whole
    if whole and (span := _row_span(whole, penalties.min(), fit_intercept, n_jobs)):
        centred, independent, triangle, coordinates = span
        narrow = Partitions.of(coordinates, whole.y, whole.weights)
        settings = (penalties, fit_intercept, tol, max_iter, n_jobs)
        coef, intercept, n_iter = fit_logistic(narrow, classes, *settings)
        shares = np.zeros((*coef.shape[:2], rows.rows))
        for found, share in zip(coef, shares, strict=True):
            share[:, independent] = solve_triangular(triangle, found.T, trans="T", lower=True).T
        coef = centred.combined(shares.reshape(-1, rows.rows)).reshape(*coef.shape[:2], -1)
        return LogisticPath(coef, intercept - coef @ centred.mean, n_iter)
    outputs = 1 if classes <= 2 else classes
    path = LogisticPath(
        np.zeros((len(penalties), outputs, rows.features)),
        np.full((len(penalties), outputs), _NEVER),
        np.zeros(len(penalties), np.int32),
    )
    shards = Shards(rows, fit_intercept, n_jobs)
    census = Census.of(shards, classes)
    # The intercept of a class without rows would fall for ever; without one, its penalty holds it.
    present = (census.totals > 0) | (not fit_intercept)
    if present.sum() == 1:
        shards.refuse_nan()  # As any other fit would.
        if present[-outputs:].any() and classes > 1:
            path.intercept[:, present[-outputs:]] = -_NEVER
        return path
    if not present.all():
        numbers = np.maximum(np.cumsum(present, dtype=np.int32) - 1, 0)
        shards = Shards(rows.derive(_renumbered, numbers), fit_intercept, n_jobs)
        census = census._replace(totals=census.totals[present])
    fitted = present[-outputs:]
    cost = CrossEntropy(shards, census, int(fitted.sum()), fit_intercept)

    order = np.argsort(-penalties, kind="stable")
    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        solver = _started(cost, penalties[order[0]])
        for index in order:
            found, path.n_iter[index], converged = solver.minimise(penalties[index], tol, max_iter)
            path.coef[index, fitted] = found[:, :-1]
            path.intercept[index, fitted] = found[:, -1] - found[:, :-1] @ shards.shift
            if not converged:
                warnings.warn(
                    f"Logistic regression had not converged after {path.n_iter[index]} steps. "
                    "Raise max_iter, or lower C.",
                    ConvergenceWarning,
                    stacklevel=3,
                )
    return path


def _renumbered(part: Partition, numbers: np.ndarray) -> Rows:
    return Rows(part.X, numbers[part.y], part.weights)


def _row_span(
    whole: Partition, penalty: float, fit_intercept: bool, n_jobs: int | None
) -> tuple[WideRows, np.ndarray, np.ndarray, np.ndarray] | None:
    """A wide X in fewer columns, or ``None`` where that would not pay or be exact.

    The solution is a sum of rows. With XX' = LL', the rows of L are the rows of X on perpendicular
    axes that span them, so fitting L is the same problem. Returns X centred, the numbers
    of its independent rows, their part of L, and L.
    """
    X, _, weights = whole.data
    rows, columns = X.shape
    pays = rows < columns if rows <= 400 else 3 * rows < columns and rows <= 2000
    if not (isinstance(X, np.ndarray) and pays and penalty > 0):
        return None
    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        mean = X.mean(axis=0, dtype=np.float64) * fit_intercept
        centred = WideRows(X, mean, np.ones(columns), n_jobs)
        gram = centred.products()
        rounding = 1e-16 * gram.trace() * (1.0 if weights is None else weights.max())
    if not 0 < rounding < 1e-6 * penalty:
        return None
    with serial_blas():
        factor, pivots, rank, _ = dpstrf(gram, lower=True)
    lower = np.tril(factor)[:, :rank]
    return centred, pivots[:rank] - 1, lower[:rank], lower[np.argsort(pivots)]


def _started(cost: CrossEntropy, penalty: float) -> Newton:
    """A solver that starts from the class shares or, on many rows, from a fit to a few of them."""
    shards, totals, every = cost.shards, cost.census.totals, 13
    start = np.zeros((cost.outputs, shards.columns + 1))
    if cost.fit_intercept:
        logs = np.log(totals)
        start[:, -1] = logs[1] - logs[0] if cost.outputs == 1 else logs - logs.mean()
    if shards.rows < every * max(1000, 10 * start.size):
        return Newton(cost, start, penalty)
    sample = shards.every(every)
    few = CrossEntropy(sample, Census.of(sample, len(totals)), cost.outputs, cost.fit_intercept)
    if not few.census.totals.all():
        return Newton(cost, start, penalty)
    thinning = max(every, shards.rows // sample.rows)
    few_penalty = max(penalty / thinning, 0.1 * few.total_weight / sample.rows)
    rough = _started(few, few_penalty).minimise(few_penalty, 0.02, 30)[0]
    solver = Newton(cost, rough, penalty, caution=1.0)
    loss_of_shares = -totals @ np.log(totals / totals.sum()) if cost.fit_intercept else np.inf
    return solver if solver.loss < loss_of_shares else Newton(cost, start, penalty)
