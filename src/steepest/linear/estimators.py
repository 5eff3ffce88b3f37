"""Linear and logistic regression, as scikit-learn estimators."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from steepest.core.errors import SteepestError
from steepest.core.lazy import by_partition, computed
from steepest.core.partition_inputs import encode_partitions, float_partitions
from steepest.core.partitions import Partitions, is_partitioned
from steepest.core.threads import map_threads, row_blocks, serial_blas
from steepest.core.validation import (
    check_choice,
    check_number,
    class_factors,
    encode_classes,
    row_weights,
    rows_to_predict,
    with_class_weights,
)
from steepest.linear.descent import METHODS
from steepest.linear.inputs import training_rows, with_float_targets
from steepest.linear.least_squares import fit_ridge
from steepest.linear.logistic import fit_logistic
from steepest.linear.plots import plot_contours
from steepest.linear.stepwise import LinearCost, descend
from steepest.report import Chart
from steepest.report.descent import cost_chart


class _LinearModel(BaseEstimator):
    coef_: np.ndarray
    intercept_: Any
    fit_intercept: bool
    solver: str
    tol: float
    max_iter: int
    n_jobs: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def plot_cost(self) -> Chart:
        """The cost J at each step of gradient descent."""
        check_is_fitted(self)
        if not hasattr(self, "cost_history_"):
            raise SteepestError("The exact solver keeps no history. Fit with solver='gd' for one.")
        return cost_chart(self.cost_history_, self.learning_rate_)

    def plot_path(self, X: Any, y: Any, sample_weight: Any = None) -> Chart:
        """For one feature, the path of descent on the contours of J(w, b) over these rows."""
        check_is_fitted(self)
        X, y = training_rows(None, X, y, multi_output=True)
        if X.shape[1] != self.n_features_in_:
            raise SteepestError(f"X has {X.shape[1]} features; give the rows that were fitted.")
        cost, rows = self._cost(X, y, row_weights(sample_weight, len(y))), np.arange(len(y))
        path = getattr(self, "parameter_history_", None)
        return plot_contours(lambda parameters: cost(parameters, rows)[0], path, ("w", "b"))

    def _cost(self, X: Any, y: np.ndarray, weights: np.ndarray | None) -> LinearCost:
        raise NotImplementedError

    def _prepare(self) -> None:
        check_choice("solver", self.solver, ("auto", *METHODS))
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        check_number("tol", self.tol, 0)
        check_number("max_iter", self.max_iter, 1, whole=True)
        check_number("n_jobs", self.n_jobs, whole=True, optional=True)
        for stale in ("cost_history_", "parameter_history_", "learning_rate_"):
            self.__dict__.pop(stale, None)

    def _partitions(self, X: Any, y: Any, sample_weight: Any) -> Partitions:
        if self.solver != "auto":
            raise SteepestError(
                f"solver={self.solver!r} needs its rows in memory. On partitions, use 'auto'."
            )
        return float_partitions(self, X, y, sample_weight, accept_sparse="csr")

    def _descend(self, cost: LinearCost) -> tuple[np.ndarray, np.ndarray, int]:
        # Near the minimum the cost changes with the square of the parameters' error.
        run = descend(cost, self, self.tol**2)
        self.cost_history_, self.learning_rate_ = run.costs, run.learning_rate
        self.parameter_history_ = run.path if run.x.size == 2 else None
        tail = run.costs[len(run.costs) * 4 // 5 :]
        fall = tail[: len(tail) // 2 or 1].mean() - tail[len(tail) // 2 :].mean()
        if run.status == "max_iter" and (len(tail) < 2 or fall > 1e-3 * tail[-1]):
            warnings.warn(
                f"The cost was still falling after {self.max_iter} steps. "
                "Raise max_iter or learning_rate, or use solver='auto'.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return run.x[:, :-1].copy(), run.x[:, -1].copy(), len(run.costs) - 1

    def _scores(self, X: Any) -> np.ndarray:
        """w·x + b in float64, a block at a time so that float32 rows are never copied whole."""
        X = rows_to_predict(self, X, accept_sparse="csr", ensure_all_finite=False)
        with np.errstate(invalid="ignore", over="ignore"):
            if isinstance(X, np.ndarray) and X.size > 1_000_000:
                blocks = row_blocks(len(X), 250_000 // X.shape[1] + 1)
                with serial_blas():
                    parts = map_threads(lambda rows: X[rows] @ self.coef_.T, blocks, self.n_jobs)
                scores = np.concatenate(parts)
            else:
                scores = X @ self.coef_.T
        # A NaN or infinity in X always reaches its score, which saves a pass to look for one.
        if not np.isfinite(scores).all():
            raise SteepestError("X contains NaN or infinity. Fill in or remove those values first.")
        scores += self.intercept_
        return scores


class LinearRegression(RegressorMixin, _LinearModel):
    """f = w·x + b, minimising J = (1/2m) Σ(f - y)² + (λ/2m) Σw².

    Parameters
    ----------
    alpha
        The penalty λ, as in scikit-learn's ``Ridge``. The intercept is not penalised.
    solver
        "auto" is exact, and gives the least norm when several fits are equally good. "gd",
        "minibatch" and "adam" descend the gradient; the remaining settings are theirs.
    learning_rate
        A number is used on the features as they are. "auto" descends as if features and target
        were z-scored, at a safe rate that halves whenever an epoch raises J.
    tol
        Descent stops when J changes by less than ``tol**2``.
    max_iter
        The most steps, or epochs of batches.

    Attributes
    ----------
    coef_, intercept_
        (n,) and a number; for y of shape (m, k), (k, n) and (k,).
    cost_history_, parameter_history_, learning_rate_
        After gradient descent: J at each step; for one feature, (w, b) at each step; and the
        rate that it started with.
    """

    def __init__(
        self,
        alpha: float = 0.0,
        *,
        fit_intercept: bool = True,
        solver: str = "auto",
        learning_rate: float | str = "auto",
        tol: float = 1e-5,
        max_iter: int = 1000,
        batch_size: int = 128,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.learning_rate = learning_rate
        self.tol = tol
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self._prepare()
        check_number("alpha", self.alpha, 0, 1e300)
        if is_partitioned(X):
            rows = self._partitions(X, y, sample_weight).derive(with_float_targets)
        else:
            X, y = training_rows(self, X, y, multi_output=True, y_numeric=True)
            rows = Partitions.of(X, y, weights := row_weights(sample_weight, len(y)))
        if self.solver == "auto":
            penalty = np.array([self.alpha], np.float64)
            path = fit_ridge(rows, penalty, self.fit_intercept, self.n_jobs)
            self.coef_, self.intercept_, self.n_iter_ = path.coef[0], path.intercept[0], 1
            return self
        coef, intercept, self.n_iter_ = self._descend(self._cost(X, y, weights))
        self.coef_, self.intercept_ = (coef, intercept) if y.ndim > 1 else (coef[0], intercept[0])
        return self

    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²."""
        y, predictions, weights = computed(y, self.predict(X), sample_weight)
        return r2_score(y, predictions, sample_weight=weights)

    def _cost(self, X: Any, y: np.ndarray, weights: np.ndarray | None) -> LinearCost:
        targets = np.asarray(y, np.float64).reshape(len(y), -1)
        return LinearCost(X, targets, weights, "squared", self.alpha, self.fit_intercept)


class LogisticRegression(ClassifierMixin, _LinearModel):
    """The sigmoid of w·x + b, or a softmax for many classes, minimising the cross-entropy
    J = (1/m) Σ -log p(y) + (λ/2m) Σw².

    Parameters
    ----------
    C
        1/λ, as in scikit-learn; ``np.inf`` is no penalty. Intercepts are not penalised.
    threshold
        For two classes, ``predict`` gives the second when its probability is above this.
    class_weight
        ``None``, "balanced", or a dict from label to weight.
    solver
        "auto" is Newton's method, which needs no scaled features. "gd", "minibatch" and "adam"
        descend the gradient, as in ``LinearRegression``.
    tol
        Newton's method stops when its next step would lower J by less than ``tol**2`` of J.

    Attributes
    ----------
    coef_, intercept_
        (1, n) and (1,) for two classes; else (classes, n) and (classes,).
    """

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
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self._prepare()
        check_number("C", self.C, 0, above=True)
        if is_partitioned(X):
            rows = self._partitions(X, y, sample_weight)
            classes, rows = encode_partitions(rows, self.class_weight)
        else:
            X, y = training_rows(self, X, y)
            classes, labels = _encode(y)
            weights = row_weights(sample_weight, len(y))
            rows = Partitions.of(X, labels, self._weighted(weights, classes, labels))
        self._check_threshold(len(classes))
        if self.solver == "auto" or len(classes) == 1:
            settings = (self.fit_intercept, self.tol, self.max_iter, self.n_jobs)
            path = fit_logistic(rows, len(classes), np.array([1 / self.C]), *settings)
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
        odds_against = np.hstack([scores, -scores])[:, : len(self.classes_)]
        with np.errstate(over="ignore"):
            np.exp(odds_against, out=odds_against)
        return 1 / (1 + odds_against)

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
        return LinearCost(X, targets, weights, loss, 1 / self.C, self.fit_intercept)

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
    """``encode_classes``, without a sort when the labels are small whole numbers or strings."""
    if y.dtype.kind in "biuf" and y.min() >= 0 and y.max() < 20:
        numbers = y.astype(np.intp)
        if y.dtype.kind != "f" or (numbers == y).all():
            present = np.bincount(numbers) > 0
            positions = np.cumsum(present, dtype=np.int32) - 1
            labels = numbers.astype(np.int32) if present.all() else positions[numbers]
            return np.flatnonzero(present).astype(y.dtype), labels
    if y.dtype.kind == "O" and all(isinstance(label, str) for label in set(y)):
        names = sorted(set(y))  # Sorting all the rows' strings would take longer than the fit.
        numbered = {name: number for number, name in enumerate(names)}
        return np.array(names, object), np.fromiter(map(numbered.get, y), np.int32, len(y))
    return encode_classes(y)
