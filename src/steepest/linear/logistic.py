"""The exact fit of logistic regression, for one λ or a path of them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from steepest.core.array_types import MatrixLike
from steepest.core.errors import SteepestError
from steepest.core.linalg.gram import CentredWideMatrix
from steepest.core.losses import LOGISTIC, SOFTMAX
from steepest.core.partitions import Partition, Partitions, Rows
from steepest.core.threads import serial_blas
from steepest.core.validation import check_directions, check_number, check_sample_weight
from steepest.linear.cost import DesignTotals, Family, LinearLoss
from steepest.linear.design import check_alphas, check_training_data
from steepest.linear.glm import LinearPath, SolverOptions, fit_path
from steepest.linear.partitioned_design import PartitionedDesign

# A logit this far below the others gives a probability of about 1e-16.
_ABSENT_CLASS_LOGIT = -36.0


def logistic_path(
    X: MatrixLike,
    y: ArrayLike,
    alphas: Iterable[float],
    *,
    l1_ratio: float = 0.0,
    sample_weight: ArrayLike | None = None,
    monotonic_cst: ArrayLike | None = None,
    n_classes: int | None = None,
    fit_intercept: bool = True,
    tol: float = 1e-5,
    max_iter: int = 1000,
    n_jobs: int | None = None,
) -> LinearPath:
    """Logistic regression for each λ = 1/C in ``alphas``, returned in the order given.

    ``y`` holds class numbers from 0 to ``n_classes - 1``. A class without rows gets a probability
    of about 1e-16. Each fit starts from that of the next larger λ, and with its Hessian. There
    is one output, the logit of class 1, for two classes, and otherwise one for each class.
    """
    X, y = check_training_data(None, X, y)
    if y.dtype.kind not in "biuf" or y.min() < 0 or (y != y.astype(np.int32)).any():
        raise SteepestError(
            "y must hold class numbers 0, 1, 2, ...: np.unique(y, return_inverse=True) makes them."
        )
    last_class = int(y.max())
    if n_classes is not None and n_classes <= last_class:
        raise SteepestError(f"y holds class {last_class}, but n_classes is {n_classes}.")
    check_number("l1_ratio", l1_ratio, 0, 1)
    rows = Partitions.of(X, y.astype(np.int32), check_sample_weight(sample_weight, len(y)))
    signs = check_directions(monotonic_cst, X.shape[1])
    options = SolverOptions(
        fit_intercept=fit_intercept, tol=tol, max_iter=max_iter, n_jobs=n_jobs, signs=signs
    )
    return fit_logistic(rows, n_classes or last_class + 1, check_alphas(alphas), l1_ratio, options)


def fit_logistic(
    partitions: Partitions,
    n_classes: int,
    alphas: np.ndarray,
    l1_ratio: float,
    options: SolverOptions,
) -> LinearPath:
    """``logistic_path`` for validated input."""
    whole, fit_intercept, n_jobs = partitions.whole, options.fit_intercept, options.n_jobs
    if n_classes > 2 and options.signs.any():
        raise SteepestError(f"monotonic_cst needs two classes; y has {n_classes}.")
    is_plain = not (l1_ratio or options.signs.any()) and options.start is None
    span = _row_span(whole, alphas.min(), fit_intercept, n_jobs) if whole and is_plain else None
    if whole and span:
        partitions = Partitions.of(span.coordinates, whole.y, whole.weights)
    outputs = 1 if n_classes <= 2 else n_classes
    path = LinearPath(
        coef=np.zeros((len(alphas), outputs, partitions.features)),
        intercept=np.full((len(alphas), outputs), _ABSENT_CLASS_LOGIT),
        n_iter=np.zeros(len(alphas), np.int32),
    )
    data = PartitionedDesign(partitions, fit_intercept, n_jobs)
    family = Family(LOGISTIC if outputs == 1 else SOFTMAX, n_classes=n_classes)
    totals = DesignTotals.of(data, family)
    # The intercept of a class without rows would fall for ever, so that class is not fitted.
    # Without intercepts, the penalty keeps its coefficients finite.
    present = (totals.weights > 0) | (not fit_intercept)
    fitted = present[-outputs:]
    if present.sum() == 1:
        data.check_finite()  # Any other fit would refuse NaN.
        if n_classes > 1:
            path.intercept[:, fitted] = -_ABSENT_CLASS_LOGIT
        return span.to_feature_space(path) if span else path
    if not present.all():
        new_labels = np.maximum(np.cumsum(present, dtype=np.int32) - 1, 0)
        data = PartitionedDesign(partitions.derive(_relabel, new_labels), fit_intercept, n_jobs)
        totals = totals._replace(weights=totals.weights[present])
        family = family._replace(n_classes=int(present.sum()))
        options = replace(options, start=None)
    found = fit_path(LinearLoss(data, family, fit_intercept, totals), alphas, l1_ratio, options)
    path.coef[:, fitted], path.intercept[:, fitted], path.n_iter[:] = found
    return span.to_feature_space(path) if span else path


def _relabel(partition: Partition, new_labels: np.ndarray) -> Rows:
    return Rows(X=partition.X, y=new_labels[partition.y], weights=partition.weights)


class _RowSpan(NamedTuple):
    """A wide X in an orthonormal basis of its rows, where the penalised solution lies.

    With C the centred X and CC' = LL', the rows of L are those of C in such a basis. So fitting L
    is the same problem, in at most m columns.
    """

    centred: CentredWideMatrix
    coordinates: np.ndarray  # L
    independent_rows: np.ndarray  # The rows that form a basis. Their part of L is triangular.

    def to_feature_space(self, path: LinearPath) -> LinearPath:
        """Turn coefficients v for L into w = C'a, where L'a = v."""
        triangle, rows = self.coordinates[self.independent_rows], len(self.coordinates)
        duals = np.zeros((*path.coef.shape[:2], rows))
        for coef, dual in zip(path.coef, duals, strict=True):
            solution = solve_triangular(triangle, coef.T, trans="T", lower=True)
            dual[:, self.independent_rows] = solution.T
        coef = self.centred.left_multiply(duals.reshape(-1, rows)).reshape(*duals.shape[:2], -1)
        return path._replace(coef=coef, intercept=path.intercept - coef @ self.centred.mean)


def _row_span(
    partition: Partition, alpha: float, fit_intercept: bool, n_jobs: int | None
) -> _RowSpan | None:
    """``None`` where the reduction would not save time, or where λ is too small to be exact."""
    X, _, weights = partition.data
    rows, columns = X.shape
    is_faster = rows < columns if rows <= 400 else 3 * rows < columns and rows <= 2000
    if not (isinstance(X, np.ndarray) and is_faster and alpha > 0):
        return None
    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        mean = X.mean(axis=0, dtype=np.float64) * fit_intercept
        centred = CentredWideMatrix(X=X, mean=mean, factors=np.ones(columns), n_jobs=n_jobs)
        gram = centred.gram()
        rounding_error = 1e-16 * gram.trace() * (1.0 if weights is None else weights.max())
    if not 0 < rounding_error < 1e-6 * alpha:
        return None
    with serial_blas():
        factor, pivots, rank, _ = dpstrf(gram, lower=True)
    coordinates = np.tril(factor)[:, :rank][np.argsort(pivots)]
    return _RowSpan(centred=centred, coordinates=coordinates, independent_rows=pivots[:rank] - 1)
