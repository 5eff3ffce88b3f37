"""Logistic regression, as a scikit-learn estimator."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from steepest.core.array_types import FloatMatrix, MatrixLike, RandomStateLike
from steepest.core.dask_predictions import by_partition, computed
from steepest.core.errors import SteepestError
from steepest.core.partition_inputs import encode_partitions
from steepest.core.partitions import Partitions, is_partitioned
from steepest.core.validation import (
    apply_class_weights,
    check_loaded_shapes,
    check_number,
    check_sample_weight,
    class_weight_factors,
    encode_classes,
)
from steepest.linear.base import LinearModel
from steepest.linear.descent import DESCENT_METHODS
from steepest.linear.descent_cost import LinearCost
from steepest.linear.design import check_training_data
from steepest.linear.logistic import fit_logistic


@dataclass(eq=False, repr=False)
class LogisticRegression(ClassifierMixin, LinearModel):
    """The sigmoid of w·x + b, or a softmax for many classes, minimising the cross-entropy
    J = (1/m) Σ -log p(y) + (λ/2m) Σw².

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
    penalty : "l2" or None, default="l2"
        ``None`` is no penalty, whatever ``C`` is.
    l1_ratio : float or None, default=0.0
        Must be 0 or ``None``: there is no L1 penalty.
    verbose : int, default=0
        Has no effect.
    warm_start : bool, default=False
        Has no effect: the minimum is the same from any start.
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
    penalty: str | None = "l2"
    l1_ratio: float | None = 0.0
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
        alpha = self._alpha()
        if is_partitioned(X):
            partitions = self._check_partitions(X, y, sample_weight)
            classes, partitions = encode_partitions(partitions, self.class_weight)
        else:
            X, targets = check_training_data(self, X, y)
            classes, labels = encode_classes(targets)
            weights = check_sample_weight(sample_weight, len(targets))
            class_weighted = self._apply_class_weight(weights, classes, labels)
            partitions = Partitions.of(X, labels, class_weighted)
        self._check_threshold(len(classes))
        if self.solver not in DESCENT_METHODS or len(classes) == 1:
            path = fit_logistic(
                partitions,
                np.array([alpha]),
                n_classes=len(classes),
                fit_intercept=self.fit_intercept,
                tol=self.tol,
                max_iter=self.max_iter,
                n_jobs=self.n_jobs,
            )
            self.coef_, self.intercept_, steps = path.coef[0], path.intercept[0], path.n_iter[0]
        else:
            cost = self._cost(X, targets, weights)
            self.coef_, self.intercept_, steps = self._fit_by_descent(cost)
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
        return LinearCost(X, targets, weights, loss, self._alpha(), self.fit_intercept)

    def _alpha(self) -> float:
        check_number("C", self.C, 0, above=True)
        if self.penalty not in ("l2", None) or self.l1_ratio:
            raise SteepestError(
                f"penalty={self.penalty!r} with l1_ratio={self.l1_ratio!r} is not offered, only "
                "'l2' or None with l1_ratio=0. For an L1 penalty, use scikit-learn's estimator."
            )
        return 1 / self.C if self.penalty else 0.0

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
