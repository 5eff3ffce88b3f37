"""Dense networks as scikit-learn estimators, which scale their own inputs and targets."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import column_or_1d

from steepest.core.errors import SteepestError
from steepest.core.validation import check_sample_weight, encode_classes
from steepest.neural.layers.basic import Dense
from steepest.neural.mlp_base import (
    MLP_ATTRIBUTES,
    MLP_PARAMETERS,
    BaseMLP,
    ValidationSet,
    mean_and_scale,
    merge_duplicates,
)


def _validation_set(
    X: Any, y: Any, sample_weight: ArrayLike | None, encode: Callable[[ArrayLike], np.ndarray]
) -> ValidationSet | None:
    if X is None and y is None:
        return None
    if X is None or y is None or np.shape(X)[0] != len(y):
        raise SteepestError("Give X_val and y_val together, with the same number of rows.")
    return X, encode(y), check_sample_weight(sample_weight, len(y))


class MLPClassifier(ClassifierMixin, BaseMLP):
    __doc__ = f"""A dense network for classes; or, when y is a 0/1 matrix, one sigmoid a label.

    Parameters
    ----------
    {MLP_PARAMETERS}

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels; for a 0/1 matrix, the indices of its columns.
    {MLP_ATTRIBUTES}
    """

    classes_: np.ndarray
    _multilabel_dtype: np.dtype | None  # That of y, if it was a 0/1 matrix.

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        X, y = self._validate_fit(X, y)
        weights = check_sample_weight(sample_weight, len(X))
        self._multilabel_dtype = y.dtype if y.ndim == 2 and y.shape[1] > 1 else None
        if self._multilabel_dtype is None:
            self.classes_, y = encode_classes(column_or_1d(y, warn=True))
            output = Dense(len(self.classes_), "softmax")
        else:
            self.classes_ = np.arange(y.shape[1])
            y, output = self._encode_targets(y), Dense(y.shape[1], "sigmoid")
        validation_set = _validation_set(X_val, y_val, sample_weight_val, self._encode_targets)
        if len(X) <= self.batch_size:
            X, y, weights = merge_duplicates(X, y, weights)
        return self._train(X, y, weights, output, validation_set)

    def _encode_targets(self, y: Any) -> np.ndarray:
        y = np.asarray(y)
        if self._multilabel_dtype is None:
            if not np.isin(y, self.classes_).all():
                raise SteepestError("y_val has a class that y does not have.")
            return np.searchsorted(self.classes_, y.ravel()).astype(np.int32)
        if y.shape[1:] != self.classes_.shape or not np.isin(y, (0, 1)).all():
            raise SteepestError(
                "Unknown label type: with several columns, y must hold a 0 or 1 for each label."
            )
        return y.astype(np.float32)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """(rows, classes): the probability of each class, or of each label."""
        return self._outputs(X)

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self._outputs(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        probabilities = self._outputs(X)
        if self._multilabel_dtype is None:
            return self.classes_[probabilities.argmax(1)]
        return (probabilities >= 0.5).astype(self._multilabel_dtype)

    def _check_loaded(self) -> None:
        if hasattr(self, "network_") and self.classes_.shape != self.network_.shapes[-1]:
            raise SteepestError("its classes do not fit its outputs")


@dataclass(eq=False, repr=False, kw_only=True)
class MLPRegressor(RegressorMixin, BaseMLP):
    __doc__ = f"""A dense network for one number or several.

    Parameters
    ----------
    {MLP_PARAMETERS}
    non_negative : bool, default=False
        Give the network a ReLU output. No training target may then be below zero.

    Attributes
    ----------
    {MLP_ATTRIBUTES}
    """

    non_negative: bool = False
    target_mean_: np.ndarray = field(init=False)
    target_scale_: np.ndarray = field(init=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        X, y = self._validate_fit(X, y, y_numeric=True)
        y = np.asarray(y, float).reshape(len(X), -1)
        weights = check_sample_weight(sample_weight, len(X))
        if len(X) <= self.batch_size:
            X, y, weights = merge_duplicates(X, y, weights)
        self.target_mean_, self.target_scale_ = mean_and_scale(y, weights)
        if self.non_negative:
            if y.min() < 0:
                raise SteepestError(f"With non_negative, y cannot be below 0; it has {y.min():g}.")
            self.target_mean_[:] = 0
        validation_set = _validation_set(X_val, y_val, sample_weight_val, self._encode_targets)
        output = Dense(y.shape[1], "relu" if self.non_negative else "linear")
        return self._train(X, self._encode_targets(y), weights, output, validation_set)

    def _encode_targets(self, y: Any) -> np.ndarray:
        y = check_array(y, ensure_2d=False, input_name="y").reshape(len(y), len(self.target_mean_))
        return ((y - self.target_mean_) / self.target_scale_).astype(np.float32)

    def predict(self, X: ArrayLike) -> np.ndarray:
        y = self._outputs(X) * self.target_scale_ + self.target_mean_
        return y[:, 0] if y.shape[1] == 1 else y

    def _check_loaded(self) -> None:
        if hasattr(self, "network_") and not (
            self.target_mean_.shape == self.target_scale_.shape == self.network_.shapes[-1]
        ):
            raise SteepestError("its target scaling does not fit its outputs")
