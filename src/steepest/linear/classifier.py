"""Logistic regression, as a scikit-learn estimator."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from steepest.core.array_types import FloatMatrix, MatrixLike, MonotonicCst, RandomStateLike
from steepest.core.dask_predictions import by_partition, computed
from steepest.core.errors import SteepestError
from steepest.core.estimator import estimator_dataclass
from steepest.core.losses import LOGISTIC
from steepest.core.partition_inputs import encode_partitions
from steepest.core.partitions import Partitions, is_partitioned
from steepest.core.validation import (
    apply_class_weights,
    check_choice,
    check_directions,
    check_loaded_shapes,
    check_number,
    class_weight_factors,
    encode_classes,
)
from steepest.linear.cost import Family
from steepest.linear.descent import DESCENT_METHODS
from steepest.linear.descent_cost import LinearCost
from steepest.linear.descent_model import DescentModel
from steepest.linear.logistic import fit_logistic


@estimator_dataclass()
class LogisticRegression(ClassifierMixin, DescentModel):
    """The sigmoid of w·x + b, or a softmax for many classes, minimising the cross-entropy
    J = (1/m) Σ -log p(y) + (λ/m) (r Σ|w| + ½ (1 - r) Σw²), where r is ``l1_ratio``.

    Parameters
    ----------
    C : float, default=1.0
        1/λ, as in scikit-learn; ``np.inf`` is no penalty. Intercepts are not penalised.
    fit_intercept : bool, default=True
        ``False`` keeps b at 0.
    class_weight : dict or "balanced", default=None
        A weight for each label. "balanced" gives every class the same total weight.
    threshold : float, default=0.5
        For two classes, ``predict`` gives the second when its probability is above this.
    solver : str, default="auto"
        "auto" is Newton's method, which needs no scaled features. scikit-learn's names, such as
        "lbfgs", mean the same. "gd", "minibatch" and "adam" use gradient descent.
    learning_rate : float or "auto", default="auto"
        For descent. A number is used on the features as they are. "auto" descends as if
        the features were z-scored, at a safe rate that halves whenever an epoch raises J.
    tol : float, default=1e-5
        Newton's method stops when its next step would lower J by less than ``tol**2`` of J.
        Descent stops when J changes by less than ``tol**2``.
    max_iter : int, default=1000
        The maximum number of steps or, with batches, of epochs. Stopping short gives a warning.
    batch_size : int, default=128
        The rows in a batch, for "minibatch" and "adam".
    random_state : int, RandomState or None, default=0
        Seeds the shuffling of batches.
    penalty : {"elasticnet", "l1", "l2", None}, default="elasticnet"
        "l1" and "l2" stand for an ``l1_ratio`` of 1 and 0. ``None`` is no penalty, whatever ``C``.
    l1_ratio : float or None, default=0.0
        The share of the penalty that is L1, which sets coefficients to exactly 0.
    monotonic_cst : array or dict, default=None
        For two classes: 1 for a feature whose coefficient must not be negative, -1 for one that
        must not be positive, and 0 for the others; or a dict of those by name.
    verbose : int, default=0
        Above 0, print J at each step.
    warm_start : bool, default=False
        Start from the last fit's coefficients.
    n_jobs : int, default=None
        The number of threads; ``None`` is every core.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The weights w. Two classes have one row, for the second class.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts b.
    n_iter_ : ndarray of shape (1,)
        The steps taken.
    cost_history_ : ndarray of shape (n_steps + 1,)
        Only after descent: J at each step.
    parameter_history_ : ndarray or None
        Only after descent: for one feature, (w, b) at each step.
    learning_rate_ : float
        Only after descent: the rate that it started with.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame.
    """

    C: float = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    class_weight: str | Mapping[Any, float] | None = None
    threshold: float = 0.5
    solver: str = "auto"
    learning_rate: float | str = "auto"
    tol: float = 1e-5
    max_iter: int = 1000
    batch_size: int = 128
    random_state: RandomStateLike = 0
    penalty: str | None = "elasticnet"
    l1_ratio: float | None = 0.0
    monotonic_cst: MonotonicCst = None
    verbose: int = 0
    warm_start: bool = False
    n_jobs: int | None = None

    _sklearn_solvers = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
    classes_: np.ndarray = field(init=False)
    intercept_: Any = field(init=False)  # An array, unless a user has set a plain number.
    n_iter_: np.ndarray = field(init=False)

    def fit(
        self,
        X: MatrixLike | Partitions,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        self._start_fit()
        alphas, l1_ratio = self._penalty()
        rows = given = self._training_rows(X, y, sample_weight)
        if is_partitioned(X):
            classes, rows = encode_partitions(rows, self.class_weight)
        else:
            classes, labels = encode_classes(rows.head.y)
            weights = self._apply_class_weight(rows.head.weights, classes, labels)
            rows = Partitions.of(rows.head.X, labels, weights)
        self._check_threshold(len(classes))
        options = self._solver_options(len(classes) if len(classes) > 2 else 1)
        if self.solver not in DESCENT_METHODS or len(classes) == 1:
            path = fit_logistic(rows, len(classes), alphas, l1_ratio, options)
            self.coef_, self.intercept_, steps = path.coef[0], path.intercept[0], path.n_iter[0]
        elif l1_ratio or options.signs.any() or options.start is not None:
            raise SteepestError(
                f"solver={self.solver!r} takes no l1_ratio, monotonic_cst or warm_start. "
                "Use 'auto'."
            )
        else:
            self.coef_, self.intercept_, steps = self._fit_by_descent(self._cost(*given.head))
            for step, cost in enumerate(self.cost_history_ if self.verbose > 0 else ()):
                print(f"Step {step}, cost {cost:.8g}")
        self.classes_, self.n_iter_ = classes, np.array([steps])
        return self

    @by_partition
    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Logits: (m,) of the second class for two classes, else (m, classes)."""
        scores = self._raw_predict(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @by_partition
    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        scores = self._raw_predict(X)
        if scores.shape[1] > 1:
            # A softmax with the classes first, because NumPy is slow along a short last axis.
            probabilities = np.ascontiguousarray(scores.T)
            probabilities -= probabilities.max(axis=0)
            np.exp(probabilities, out=probabilities)
            return np.divide(probabilities.T, probabilities.sum(axis=0)[:, None], out=scores)
        probabilities = np.empty((len(scores), 2))
        odds_against = np.exp(np.minimum(-scores[:, 0], 708))
        np.reciprocal(1 + odds_against, out=probabilities[:, 1])
        np.multiply(odds_against, probabilities[:, 1], out=probabilities[:, 0])
        return probabilities[:, : len(self.classes_)]

    @by_partition
    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        scores = self._raw_predict(X)
        if scores.shape[1] > 1:
            return special.log_softmax(scores, axis=1)
        return special.log_expit(np.hstack([-scores, scores]))[:, : len(self.classes_)]

    @by_partition
    def predict(self, X: MatrixLike) -> np.ndarray:
        scores = self._raw_predict(X)
        self._check_threshold(len(self.classes_))
        if len(self.classes_) == 2:
            return self.classes_[(scores[:, 0] > special.logit(self.threshold)).astype(np.intp)]
        return self.classes_[scores.argmax(axis=1)]

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Accuracy."""
        y, predictions, weights = computed(y, self.predict(X), sample_weight)
        return accuracy_score(y, predictions, sample_weight=weights)

    def _cost(self, X: FloatMatrix, y: np.ndarray, weights: np.ndarray | None) -> LinearCost:
        classes, labels = encode_classes(y.ravel())
        is_binary = len(classes) == 2
        targets = (labels[:, None] == np.arange(int(is_binary), len(classes))).astype(np.float64)
        weights = self._apply_class_weight(weights, classes, labels)
        loss: Literal["logistic", "softmax"] = "logistic" if is_binary else "softmax"
        return LinearCost(X, targets, weights, loss, self._penalty()[0][0], self.fit_intercept)

    def _penalty(self) -> tuple[np.ndarray, float]:
        check_number("C", self.C, 0, above=True)
        check_choice("penalty", self.penalty, ("elasticnet", "l1", "l2", None))
        check_number("l1_ratio", self.l1_ratio, 0, 1, optional=True)
        l1_ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty or "l2", float(self.l1_ratio or 0))
        if self.penalty and self.l1_ratio and self.l1_ratio != l1_ratio:
            raise SteepestError(
                f"penalty={self.penalty!r} contradicts l1_ratio={self.l1_ratio!r}. Leave one out."
            )
        return np.array([1 / self.C if self.penalty else 0.0]), l1_ratio

    def _family(self) -> Family:
        return Family(LOGISTIC, n_classes=2)

    def _signs(self) -> np.ndarray:
        names = getattr(self, "feature_names_in_", None)  # ``classes_`` may be the last fit's.
        return check_directions(self.monotonic_cst, self.n_features_in_, names)

    def _numeric_targets(self, rows: Partitions) -> Partitions:
        classes, encoded = encode_partitions(rows, self.class_weight)
        if not np.array_equal(classes, self.classes_):
            raise SteepestError("y must have the classes of the fit.")
        return encoded

    def _apply_class_weight(
        self, weights: np.ndarray | None, classes: np.ndarray, labels: np.ndarray
    ) -> np.ndarray | None:
        if self.class_weight is None:
            return weights
        totals = np.bincount(labels, weights, len(classes))
        factors = class_weight_factors(self.class_weight, classes, totals)
        return apply_class_weights(weights, factors, labels)

    def _check_threshold(self, n_classes: int) -> None:
        check_number("threshold", self.threshold, 0, 1)
        if n_classes > 2 and self.threshold != 0.5:
            raise SteepestError(
                f"A threshold needs two classes; y has {n_classes}. Leave it at 0.5."
            )

    def _check_loaded(self) -> None:
        if hasattr(self, "coef_"):
            if self.classes_.ndim != 1 or not len(self.classes_):
                raise SteepestError("its LogisticRegression has no list of classes")
            outputs = len(self.classes_) if len(self.classes_) > 2 else 1
            check_loaded_shapes(self, coef_=(outputs, self.n_features_in_))
            if len(self.classes_) == 1 and self.coef_.any():
                raise SteepestError("its LogisticRegression has coefficients, but only one class")
