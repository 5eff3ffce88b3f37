"""Logistic regression, as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from steepest.core.dask_predictions import by_partition, computed
from steepest.core.errors import SteepestError
from steepest.core.partition_inputs import encode_partitions
from steepest.core.partitions import Partitions, is_partitioned
from steepest.core.validation import (
    check_number,
    check_sample_weight,
    class_factors,
    encode_classes,
    with_class_weights,
)
from steepest.linear.base import LinearModel
from steepest.linear.descent import METHODS
from steepest.linear.inputs import training_rows
from steepest.linear.logistic import fit_logistic
from steepest.linear.stepwise import LinearCost


class LogisticRegression(ClassifierMixin, LinearModel):
    """The sigmoid of w·x + b, or a softmax for many classes, minimising the cross-entropy
    J = (1/m) Σ -log p(y) + (λ/2m) Σw².

    Parameters
    ----------
    C
        1/λ, as in scikit-learn; ``np.inf`` is no penalty. Intercepts are not penalised.
    fit_intercept
        ``False`` keeps b at 0.
    class_weight
        ``None``, "balanced", or a dict from label to weight.
    threshold
        For two classes, ``predict`` gives the second when its probability is above this.
    solver
        "auto" is Newton's method, which needs no scaled features. scikit-learn's names, such as
        "lbfgs", mean the same. "gd", "minibatch" and "adam" descend the gradient.
    learning_rate, batch_size, random_state
        For descent, as in ``LinearRegression``.
    tol, max_iter
        Newton's method stops when its next step would lower J by less than ``tol**2`` of J, or
        with a warning after so many steps.
    penalty, l1_ratio
        "l2" or ``None``, and 0: there is no L1 penalty.
    verbose, warm_start
        Have no effect: the minimum is the same from any start.
    n_jobs
        Threads; ``None`` is every core.

    Attributes
    ----------
    classes_
        The sorted labels.
    coef_, intercept_
        (1, n) and (1,) for two classes; else (classes, n) and (classes,).
    n_iter_
        (1,): the steps taken.
    cost_history_, parameter_history_, learning_rate_
        After gradient descent, as in ``LinearRegression``.
    """

    _exact_solvers = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
    classes_: np.ndarray

    def __init__(
        self,
        C: float = 1.0,
        *,
        fit_intercept: bool = True,
        class_weight: Any = None,
        threshold: float = 0.5,
        solver: str = "auto",
        learning_rate: float | str = "auto",
        tol: float = 1e-5,
        max_iter: int = 1000,
        batch_size: int = 128,
        random_state: Any = 0,
        penalty: str | None = "l2",
        l1_ratio: float | None = 0.0,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.threshold = threshold
        self.solver = solver
        self.learning_rate = learning_rate
        self.tol = tol
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.random_state = random_state
        self.penalty = penalty
        self.l1_ratio = l1_ratio
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self._prepare()
        penalty = self._penalty()
        if is_partitioned(X):
            rows = self._partitions(X, y, sample_weight)
            classes, rows = encode_partitions(rows, self.class_weight)
        else:
            X, y = training_rows(self, X, y)
            classes, labels = _encode(y)
            weights = check_sample_weight(sample_weight, len(y))
            rows = Partitions.of(X, labels, self._weighted(weights, classes, labels))
        self._check_threshold(len(classes))
        if self.solver not in METHODS or len(classes) == 1:
            settings = (self.fit_intercept, self.tol, self.max_iter, self.n_jobs)
            path = fit_logistic(rows, len(classes), np.array([penalty]), *settings)
            self.coef_, self.intercept_, steps = path.coef[0], path.intercept[0], path.n_iter[0]
        else:
            self.coef_, self.intercept_, steps = self._descend(self._cost(X, y, weights))
        self.classes_, self.n_iter_ = classes, np.array([steps])
        return self

    @by_partition
    def decision_function(self, X: Any) -> np.ndarray:
        """Logits: (m,) of the second class for two classes, else (m, classes)."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @by_partition
    def predict_proba(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        if scores.shape[1] > 1:
            shares = np.ascontiguousarray(scores.T)  # NumPy is slow along a short last axis.
            shares -= shares.max(axis=0)
            np.exp(shares, out=shares)
            return np.divide(shares.T, shares.sum(axis=0)[:, None], out=scores)
        shares, odds_against = np.empty((len(scores), 2)), np.exp(np.minimum(-scores[:, 0], 708))
        np.reciprocal(1 + odds_against, out=shares[:, 1])
        np.multiply(odds_against, shares[:, 1], out=shares[:, 0])
        return shares[:, : len(self.classes_)]

    @by_partition
    def predict_log_proba(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        if scores.shape[1] > 1:
            return special.log_softmax(scores, axis=1)
        return special.log_expit(np.hstack([-scores, scores]))[:, : len(self.classes_)]

    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        self._check_threshold(len(self.classes_))
        if len(self.classes_) == 2:
            return self.classes_[(scores[:, 0] > special.logit(self.threshold)).astype(np.intp)]
        return self.classes_[scores.argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that ``predict`` gets right."""
        y, predictions, weights = computed(y, self.predict(X), sample_weight)
        return accuracy_score(y, predictions, sample_weight=weights)

    def _cost(self, X: Any, y: np.ndarray, weights: np.ndarray | None) -> LinearCost:
        classes, labels = _encode(y.ravel())
        is_binary = len(classes) == 2
        targets = (labels[:, None] == np.arange(int(is_binary), len(classes))).astype(np.float64)
        weights = self._weighted(weights, classes, labels)
        loss = "logistic" if is_binary else "softmax"
        return LinearCost(X, targets, weights, loss, self._penalty(), self.fit_intercept)

    def _penalty(self) -> float:
        check_number("C", self.C, 0, above=True)
        if self.penalty not in ("l2", None) or self.l1_ratio:
            raise SteepestError(
                f"penalty={self.penalty!r} with l1_ratio={self.l1_ratio!r} is not offered, only "
                "'l2' or None with l1_ratio=0. For an L1 penalty, use scikit-learn's estimator."
            )
        return 1 / self.C if self.penalty else 0.0

    def _weighted(
        self, weights: np.ndarray | None, classes: np.ndarray, labels: np.ndarray
    ) -> np.ndarray | None:
        if self.class_weight is None:
            return weights
        totals = np.bincount(labels, weights, len(classes))
        return with_class_weights(
            weights, class_factors(self.class_weight, classes, totals), labels
        )

    def _check_threshold(self, classes: int) -> None:
        check_number("threshold", self.threshold, 0, 1)
        if classes > 2 and self.threshold != 0.5:
            raise SteepestError(f"A threshold needs two classes; y has {classes}. Leave it at 0.5.")


def _encode(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``encode_classes``, without a sort when the labels are small whole numbers."""
    if y.dtype.kind in "biuf" and y.min() >= 0 and y.max() < 20:
        numbers = y.astype(np.intp)
        if y.dtype.kind != "f" or (numbers == y).all():
            present = np.bincount(numbers) > 0
            positions = np.cumsum(present, dtype=np.int32) - 1
            labels = numbers.astype(np.int32) if present.all() else positions[numbers]
            return np.flatnonzero(present).astype(y.dtype), labels
    return encode_classes(y)
