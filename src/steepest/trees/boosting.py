"""Gradient boosting for numbers and for classes: the losses, and the predictions."""

from collections.abc import Iterator
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit, log_softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from steepest.core import losses
from steepest.core.dask_predictions import by_partition, computed
from steepest.core.errors import SteepestError
from steepest.core.estimator import estimator_dataclass
from steepest.core.validation import check_choice, check_number
from steepest.trees.base import probability_columns
from steepest.trees.boosting_base import GradientBoosting
from steepest.trees.boosting_task import CUSTOM, BoostingTask, LossFunction
from steepest.trees.docstrings import documented
from steepest.trees.weights import ClassWeight


@documented("n_iter_", "baseline_", "link_", "validation_score_")
@estimator_dataclass(kw_only=True)
class GradientBoostingRegressor(RegressorMixin, GradientBoosting):
    """Boosted trees for numbers: means, medians, quantiles, counts and amounts.

    Each round fits a tree to the loss's gradients g and Hessians h, and adds
    ``-learning_rate * Σg / (Σh + l2_regularization)`` to the rows of each leaf. Under the absolute,
    quantile and Huber losses, a leaf takes the best value for its residuals instead.
    """

    loss: str | LossFunction = "squared_error"
    quantile: float | None = None
    alpha: float = 0.9
    power: float = 1.5
    link_: str = field(init=False)

    def _task(self) -> BoostingTask:
        task = BoostingTask(loss=CUSTOM, outputs=1, subsample=float(self.subsample))
        check_number("alpha", self.alpha, 0, 1 - 1e-9, above=True)
        check_number("quantile", self.quantile, 0, 1 - 1e-9, above=True, optional=True)
        check_number("power", self.power, 1, 2)
        if self.quantile is not None and self.loss != "quantile":
            raise SteepestError("quantile needs loss='quantile'.")
        if callable(self.loss):
            self.link_ = "identity"
            return task._replace(function=self.loss)
        known = {
            "squared_error": (losses.SQUARED, 0),
            "absolute_error": (losses.QUANTILE, 0.5),
            "quantile": (losses.QUANTILE, self.quantile or self.alpha),
            "huber": (losses.HUBER, self.alpha),
            "poisson": (losses.TWEEDIE, 1),
            "gamma": (losses.TWEEDIE, 2),
            "tweedie": (losses.TWEEDIE, self.power),
        }
        check_choice("loss", self.loss, tuple(known))
        loss, parameter = known[self.loss]
        self.link_ = "log" if loss == losses.TWEEDIE else "identity"
        return task._replace(loss=loss, parameter=float(parameter))

    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        return self._means(self._raw_predict(X))

    @by_partition
    def apply(self, X: Any) -> np.ndarray:
        """The number of each row's leaf in each tree: (rows, rounds)."""
        return self._leaf_indices(X)

    def _means(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores[:, 0]) if self.link_ == "log" else scores[:, 0]

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R²."""
        y, predictions, weights = computed(y, self.predict(X), sample_weight)
        return r2_score(y, predictions, sample_weight=weights)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The prediction after each round."""
        return map(self._means, self._staged_raw_predict(X))


@documented("n_iter_", "baseline_", "validation_score_", "classes_")
@estimator_dataclass(kw_only=True)
class GradientBoostingClassifier(ClassifierMixin, GradientBoosting):
    """Boosted trees for classes, on cross-entropy.

    Each round fits a tree to the loss's gradients g and Hessians h, and adds
    ``-learning_rate * Σg / (Σh + l2_regularization)`` to the rows of each leaf.
    """

    loss: str | LossFunction = "log_loss"
    class_weight: ClassWeight = None

    def _task(self) -> BoostingTask:
        outputs, function = self._n_outputs(), self.loss if callable(self.loss) else None
        if function is None:
            check_choice("loss", self.loss, ("log_loss",))
        return BoostingTask(
            loss=CUSTOM if function else losses.SOFTMAX if outputs > 1 else losses.LOGISTIC,
            outputs=outputs,
            subsample=float(self.subsample),
            n_classes=len(self.classes_),
            function=function,
        )

    @by_partition
    def decision_function(self, X: Any) -> np.ndarray:
        """Logits: (rows,) for two classes, otherwise (rows, classes)."""
        scores = self._raw_predict(X)
        return scores if scores.shape[1] > 1 else scores[:, 0]

    @by_partition
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._probabilities(self._raw_predict(X))

    @by_partition
    def predict_log_proba(self, X: Any) -> np.ndarray:
        scores = self._raw_predict(X)
        if scores.shape[1] > 1:
            return log_softmax(scores, axis=1)
        return log_expit(np.hstack([-scores, scores]))[:, : len(self.classes_)]

    @by_partition
    def apply(self, X: Any) -> np.ndarray:
        """The number of each row's leaf in each tree: (rows, rounds, trees in a round)."""
        return self._leaf_indices(X).reshape(-1, self.n_iter_, self._n_outputs())

    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        return self._labels(self._raw_predict(X))

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows that ``predict`` gets right."""
        y, predictions, weights = computed(y, self.predict(X), sample_weight)
        return accuracy_score(y, predictions, sample_weight=weights)

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """The logits after each round."""
        return (one if one.shape[1] > 1 else one[:, 0] for one in self._staged_raw_predict(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """The probabilities after each round."""
        return map(self._probabilities, self._staged_raw_predict(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._labels, self._staged_raw_predict(X))

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        if scores.shape[1] == 1:
            return probability_columns(expit(scores), len(self.classes_))
        exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
        return exponentials / exponentials.sum(axis=1, keepdims=True)

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        indices = scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] > 0
        return self.classes_.take(indices, mode="clip")  # There may be only one class.
