"""What validation needs of any estimator: to fit it in stages, and to read its outputs."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn.pipeline import Pipeline

from steepest.model_selection.dataset import take_rows


class StagedEstimator(ABC):
    """An estimator whose first stage can be fitted once a fold, and shared between trials."""

    learner: Any  # The last stage.

    @abstractmethod
    def fit_first_stage(self, X: Any, y: np.ndarray, weights: np.ndarray | None) -> tuple[Any, Any]:
        """The fitted first stage, which has ``transform``, and its output for these rows."""

    @abstractmethod
    def resume(
        self, first_stage: Any, X: Any, y: np.ndarray, weights: np.ndarray | None, X_val: Any
    ) -> tuple[Any, Any]:
        """Adopt a fitted first stage, whose outputs are ``X`` and ``X_val``, and fit any stages
        before the learner. Returns both as the learner takes them.
        """

    def offset(self, X: Any) -> np.ndarray | None:
        """What is added to the learner's predictions for its matrix ``X``, if anything."""
        return None


class _StagedPipeline(StagedEstimator):
    """A scikit-learn pipeline, in which the first stage is every step but the last."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.learner = pipeline, pipeline[-1]

    def fit_first_stage(self, X: Any, y: np.ndarray, weights: np.ndarray | None) -> tuple[Any, Any]:
        first = self.pipeline[:-1]
        return first, first.fit_transform(X, y)

    def resume(
        self, first_stage: Any, X: Any, y: np.ndarray, weights: np.ndarray | None, X_val: Any
    ) -> tuple[Any, Any]:
        self.pipeline.steps = [*first_stage.steps, (self.pipeline.steps[-1][0], self.learner)]
        # A copy, since a learner may change its input.
        return take_rows(X.tocsr() if sparse.issparse(X) else X, np.arange(len(y))), X_val


def stages_of(estimator: Any) -> StagedEstimator | None:
    """``estimator`` as stages, if it has them. Fitting the stages fits the estimator."""
    if isinstance(estimator, StagedEstimator):
        return estimator
    has_stages = type(estimator) is Pipeline and len(estimator) > 1
    return _StagedPipeline(estimator) if has_stages else None


def weight_argument(estimator: Any) -> str:
    """The argument of ``fit`` that takes row weights to the learner inside ``estimator``.

    Under metadata routing, the steps that have made no request are set to do as without it.
    """
    from sklearn.compose import TransformedTargetRegressor  # 0.1 s, which predict need not pay.

    if sklearn.get_config()["enable_metadata_routing"]:
        _request_weights(estimator, True)
        return "sample_weight"
    if isinstance(estimator, Pipeline):
        return f"{estimator.steps[-1][0]}__{weight_argument(estimator[-1])}"
    if isinstance(estimator, TransformedTargetRegressor):
        return weight_argument(estimator.regressor)
    return "sample_weight"


def _request_weights(estimator: Any, is_wanted: bool) -> None:
    if isinstance(estimator, Pipeline):
        for place, (_, step) in enumerate(estimator.steps, start=1):
            _request_weights(step, is_wanted and place == len(estimator))
    elif hasattr(estimator, "regressor"):
        _request_weights(estimator.regressor, is_wanted)
    elif hasattr(estimator, "set_fit_request"):
        requests = getattr(getattr(estimator.get_metadata_routing(), "fit", None), "requests", {})
        if requests.get("sample_weight", False) is None:
            estimator.set_fit_request(sample_weight=is_wanted)


def class_probabilities(model: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """(rows, K) probabilities of the sorted ``classes``, with 0 for any that the fit never met."""
    given, met = np.asarray(model.predict_proba(X)), getattr(model, "classes_", classes)
    if np.array_equal(met, classes):
        return given
    probabilities = np.zeros((len(given), len(classes)))
    probabilities[:, np.searchsorted(classes, met)] = given[:, : len(met)]
    return probabilities


def class_scores(model: Any, X: Any, classes: np.ndarray, for_labels: bool) -> np.ndarray:
    """``class_probabilities``, or the nearest thing that ``model`` offers.

    ``for_labels`` asks that the highest score be that of the class which the model predicts.
    """
    has_own_threshold = hasattr(model, "best_threshold_") or hasattr(model, "threshold")
    if hasattr(model, "predict_proba"):
        if not (for_labels and has_own_threshold):
            return class_probabilities(model, X, classes)
    elif len(classes) == 2 and hasattr(model, "decision_function"):
        margin = np.ravel(model.decision_function(X))
        positive = 0.5 + 0.5 * margin / (1 + np.abs(margin))  # This keeps order and sign.
        return np.column_stack([1 - positive, positive])
    return np.reshape(model.predict(X), (-1, 1)) == classes
