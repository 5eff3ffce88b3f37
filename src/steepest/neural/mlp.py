"""Dense networks as scikit-learn estimators, which scale their own inputs and targets."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.validation import column_or_1d

from steepest.core.errors import SteepestError
from steepest.core.validation import check_sample_weight, encode_classes
from steepest.neural.layers.basic import Dense
from steepest.neural.mlp_base import BaseMLP, mean_and_scale, merge_repeats


def _validation_rows(X: Any, y: Any, sample_weight: Any, encode: Callable[[Any], Any]) -> Any:
    if X is None and y is None:
        return None
    if X is None or y is None or np.shape(X)[0] != len(y):
        raise SteepestError("Give X_val and y_val together, with the same number of rows.")
    return X, encode(y), check_sample_weight(sample_weight, len(y))


class MLPClassifier(ClassifierMixin, BaseMLP):
    __doc__ = f"""A dense network for classes; or, when y is a 0/1 matrix, one sigmoid a label.
    {BaseMLP.__doc__}"""

    classes_: np.ndarray
    _label_dtype: np.dtype | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        X, y = self._checked(X, y)
        weights = check_sample_weight(sample_weight, len(X))
        self._label_dtype = y.dtype if y.ndim == 2 and y.shape[1] > 1 else None
        if self._label_dtype is None:
            self.classes_, y = encode_classes(column_or_1d(y, warn=True))
            output = Dense(len(self.classes_), "softmax")
        else:
            self.classes_ = np.arange(y.shape[1])
            y, output = self._encode(y), Dense(y.shape[1], "sigmoid")
        given = _validation_rows(X_val, y_val, sample_weight_val, self._encode)
        if len(X) <= self.batch_size:
            X, y, weights = merge_repeats(X, y, weights)
        return self._train(X, y, weights, output, given)

    def _encode(self, y: Any) -> np.ndarray:
        y = np.asarray(y)
        if self._label_dtype is None:
            if not np.isin(y, self.classes_).all():
                raise SteepestError("y_val has a class that y does not have.")
            return np.searchsorted(self.classes_, y.ravel()).astype(np.int32)
        if y.shape[1:] != self.classes_.shape or not np.isin(y, (0, 1)).all():
            raise SteepestError(
                "Unknown label type: with several columns, y must hold a 0 or 1 for each label."
            )
        return y.astype(np.float32)

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes), or the chance of each label."""
        return self._outputs(X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self._outputs(X))

    def predict(self, X: Any) -> np.ndarray:
        chances = self._outputs(X)
        if self._label_dtype is None:
            return self.classes_[chances.argmax(1)]
        return (chances >= 0.5).astype(self._label_dtype)


@dataclass(eq=False, repr=False, kw_only=True)
class MLPRegressor(RegressorMixin, BaseMLP):
    __doc__ = f"""A dense network for one number or several.

    When no training target is below zero, ``non_negative=True`` gives it a ReLU output.
    {BaseMLP.__doc__}"""

    non_negative: bool = False
    target_mean_: Any = field(init=False)
    target_scale_: Any = field(init=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        X, y = self._checked(X, y, y_numeric=True)
        y, weights = (
            np.asarray(y, float).reshape(len(X), -1),
            check_sample_weight(sample_weight, len(X)),
        )
        if len(X) <= self.batch_size:
            X, y, weights = merge_repeats(X, y, weights)
        self.target_mean_, self.target_scale_ = mean_and_scale(y, weights)
        if self.non_negative:
            if y.min() < 0:
                raise SteepestError(f"With non_negative, y cannot be below 0; it has {y.min():g}.")
            self.target_mean_[:] = 0
        given = _validation_rows(X_val, y_val, sample_weight_val, self._encode)
        output = Dense(y.shape[1], "relu" if self.non_negative else "linear")
        return self._train(X, self._encode(y), weights, output, given)

    def _encode(self, y: Any) -> np.ndarray:
        y = check_array(y, ensure_2d=False, input_name="y").reshape(len(y), len(self.target_mean_))
        return ((y - self.target_mean_) / self.target_scale_).astype(np.float32)

    def predict(self, X: Any) -> np.ndarray:
        y = self._outputs(X) * self.target_scale_ + self.target_mean_
        return y[:, 0] if y.shape[1] == 1 else y
