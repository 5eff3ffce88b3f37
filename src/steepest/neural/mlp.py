"""Dense networks as scikit-learn estimators, which scale their own inputs and targets."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import column_or_1d

from steepest.core.errors import SteepestError
from steepest.core.estimator import estimator_dataclass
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
        X, y, weights, output = self._prepare(X, y, sample_weight, self._resumes(False), None)
        validation_set = _validation_set(X_val, y_val, sample_weight_val, self._encode_targets)
        if len(X) <= self.batch_size:
            X, y, weights = merge_duplicates(X, y, weights)
        return self._train(X, y, weights, output, validation_set)

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """One epoch over these rows. The first call sets the scaling, and needs all ``classes``."""
        resumes = self._resumes(True)
        if classes is None and not resumes:
            raise SteepestError("classes must be passed on the first call to partial_fit.")
        if (
            resumes
            and classes is not None
            and not np.array_equal(np.unique(classes), self.classes_)
        ):
            raise SteepestError("classes is not the same as on the first call to partial_fit.")
        return self._train_one_epoch(*self._prepare(X, y, sample_weight, resumes, classes))

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, resumes: bool, classes: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, Dense]:
        """The rows, their encoded targets and weights, and the output layer."""
        X, y = self._validate_fit(X, y, resumes)
        is_multilabel = y.ndim == 2 and y.shape[1] > 1
        y = y if is_multilabel else column_or_1d(y, warn=True)
        if not resumes:
            self._multilabel_dtype = y.dtype if is_multilabel else None
            labels = y if classes is None else np.asarray(classes)
            self.classes_ = np.arange(y.shape[1]) if is_multilabel else encode_classes(labels)[0]
        output = Dense(len(self.classes_), "sigmoid" if is_multilabel else "softmax")
        return X, self._encode_targets(y), check_sample_weight(sample_weight, len(X)), output

    def _encode_targets(self, y: Any) -> np.ndarray:
        y = np.asarray(y)
        if self._multilabel_dtype is None:
            met, codes = encode_classes(y.ravel())
            if len(new := met[~np.isin(met, self.classes_)]):
                raise SteepestError(
                    f"The class {new.tolist()[0]!r} is in y_val or a later y, but not in the first."
                )
            return np.searchsorted(self.classes_, met).astype(np.int32)[codes]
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


@estimator_dataclass(kw_only=True)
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
        X, y, weights, output = self._prepare(X, y, sample_weight, self._resumes(False))
        validation_set = _validation_set(X_val, y_val, sample_weight_val, self._encode_targets)
        return self._train(X, y, weights, output, validation_set)

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """One epoch over these rows. The first call sets the scaling of X and y."""
        return self._train_one_epoch(*self._prepare(X, y, sample_weight, self._resumes(True)))

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, resumes: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, Dense]:
        """The rows, their scaled targets and weights, and the output layer."""
        X, y = self._validate_fit(X, y, resumes, y_numeric=True)
        y = np.asarray(y, float).reshape(len(X), -1)
        weights = check_sample_weight(sample_weight, len(X))
        if len(X) <= self.batch_size:
            X, y, weights = merge_duplicates(X, y, weights)
        if self.non_negative and y.min() < 0:
            raise SteepestError(f"With non_negative, y cannot be below 0; it has {y.min():g}.")
        if not resumes:
            self.target_mean_, self.target_scale_ = mean_and_scale(y, weights)
            self.target_mean_ *= not self.non_negative
        elif y.shape[1:] != self.target_mean_.shape:
            raise SteepestError("To go on training, y must have the columns of the earlier fit.")
        output = Dense(y.shape[1], "relu" if self.non_negative else "linear")
        return X, self._encode_targets(y), weights, output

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
