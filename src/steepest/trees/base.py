"""What all tree estimators share: their inputs, weights and seeds, and how they are saved."""

import contextlib
import copy
import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from steepest.core.array_types import FloatMatrix, MonotonicCst, RandomStateLike
from steepest.core.dask_predictions import by_partition
from steepest.core.errors import SteepestError
from steepest.core.estimator import Estimator
from steepest.core.saved import IfSet
from steepest.core.validation import (
    agree_on,
    check_choice,
    check_fit_X_y,
    check_monotonic,
    check_number,
    check_predict_X,
    check_sample_weight,
    class_weight_factors,
    encode_classes,
)
from steepest.trees import frames, tree_shap
from steepest.trees.ensemble import TreeEnsemble, check_trees
from steepest.trees.predictor import leaf_indices
from steepest.trees.weights import check_row_count, row_weights
from steepest.trees.workspace import NO_LIMIT

MaxFeatures = float | str | None
INPUT_CHECKS = {"ensure_all_finite": False, "accept_sparse": "csr"}


class TreeEstimator(Estimator):
    """Subclasses are dataclasses, which give the parameters their order and defaults."""

    categorical_features: ArrayLike | None
    max_depth: int | None
    max_features: MaxFeatures
    max_leaf_nodes: int | None
    min_samples_leaf: float
    monotonic_cst: MonotonicCst
    n_jobs: int | None
    random_state: RandomStateLike
    trees_: TreeEnsemble
    n_features_in_: int
    category_labels_: frames.CategoryLabels
    is_categorical_: np.ndarray
    feature_importances_: np.ndarray
    classes_: IfSet[np.ndarray]
    _directions: IfSet[np.ndarray]  # The monotonic constraints that all the trees keep.

    def _check_training_data(
        self, X: Any, y: ArrayLike | None, labels: frames.CategoryLabels | None = None
    ) -> tuple[FloatMatrix, np.ndarray]:
        """A float matrix, and the targets as float64: for a classifier, class numbers.

        Where ``X`` is a sample, ``labels`` are the categories of the whole table.
        """
        check_number("max_depth", self.max_depth, 1, whole=True, optional=True)
        check_number("max_leaf_nodes", self.max_leaf_nodes, 2, whole=True, optional=True)
        self.__dict__.pop("trees_", None)  # A fit that fails must not leave the old trees behind.
        self.category_labels_ = labels or frames.find_category_labels(X)
        options = {"y_numeric": not is_classifier(self), **INPUT_CHECKS}
        if self.category_labels_:
            validate_data(self, X, y, skip_check_array=True)
            X, y = check_fit_X_y(None, frames.encode(X, self.category_labels_), y, **options)
        else:
            X, y = check_fit_X_y(self, X, y, **options)
        self.is_categorical_ = frames.categorical_mask(
            self.categorical_features,
            self.category_labels_,
            X.shape[1],
            getattr(self, "feature_names_in_", None),
        )
        if is_classifier(self):
            self.classes_, y = encode_classes(y)
        check_row_count(len(y))
        return X, np.array(y, np.float64)

    @contextlib.contextmanager
    def _earlier_fit(self) -> Iterator[Self | None]:
        """A copy of the fitted model, if ``warm_start`` asks to add to it. An error restores it."""
        check_choice("warm_start", self.warm_start, (True, False))
        earlier = copy.copy(self) if self.warm_start and hasattr(self, "trees_") else None
        try:
            yield earlier
        except BaseException:
            self.__dict__.update(vars(earlier) if earlier else {})
            raise

    def _check_continues(self, earlier: Self, n_grown: int) -> None:
        """Refuse to add trees to ``earlier`` unless they are for the same columns and classes."""
        if not agree_on(self, earlier, "is_categorical_", "classes_"):
            raise SteepestError("warm_start needs the columns and classes of the earlier fit.")
        directions = check_monotonic(self)
        if (directions * (directions != getattr(earlier, "_directions", 0))).any():
            raise SteepestError(
                "warm_start cannot add a monotonic_cst that the earlier trees lack."
            )
        if self.n_estimators < n_grown:
            raise SteepestError(
                f"With warm_start, n_estimators must be at least the {n_grown} that there are."
            )

    def _check_X(self, X: Any, while_fitting: bool = False) -> FloatMatrix:
        """New rows as a float matrix. Infinity is refused later, by the kernels that read it."""
        if not (while_fitting or hasattr(self, "trees_")):
            check_is_fitted(self)
        if not (self.category_labels_ and frames.is_frame(X)):
            return check_predict_X(self, X, **INPUT_CHECKS)
        validate_data(self, X, reset=False, skip_check_array=True)
        return frames.encode(X, self.category_labels_)

    def _row_weights(
        self, sample_weight: ArrayLike | None, y: np.ndarray
    ) -> tuple[np.ndarray | None, np.ndarray, np.ndarray | None]:
        """Each class's factor, whether each row is used, and the weights with those factors."""
        weights, factors = check_sample_weight(sample_weight, len(y)), None
        if getattr(self, "class_weight", None) is not None:
            factors = self._class_factors(np.bincount(y.astype(np.intp), weights))
        return factors, *row_weights(weights, factors, y)

    def _class_factors(self, totals: np.ndarray) -> np.ndarray | None:
        return class_weight_factors(self.class_weight, self.classes_, totals)

    def _seed(self) -> int:
        """The first tree's seed. Later trees count up from it, so random states lie 2**30 apart."""
        state = self.random_state
        if not isinstance(state, Integral):
            state = check_random_state(state).randint(2**31 - 1)
        return (int(state) << 30) % 2**62

    def _common_rules(self, rows: int) -> dict[str, Any]:
        """The rules that every tree estimator takes from the same parameters."""
        min_leaf_rows = row_count_parameter("min_samples_leaf", self.min_samples_leaf, 1, rows)
        directions = self._directions = check_monotonic(self)
        for feature in np.flatnonzero(directions * self.is_categorical_):
            name = getattr(self, "feature_names_in_", range(len(directions)))[feature]
            raise SteepestError(
                f"monotonic_cst constrains column {name!r}, a category, whose levels have no order."
            )
        return {
            "directions": tuple(directions.tolist()) if directions.any() else (),
            "max_depth": min(self.max_depth or NO_LIMIT, NO_LIMIT),
            "max_leaves": min(self.max_leaf_nodes or NO_LIMIT, NO_LIMIT),
            "min_leaf_rows": min_leaf_rows,
        }

    def _node_features(self, features: int) -> int:
        """``max_features`` as a count."""
        value = self.max_features
        if value is None:
            return features
        if isinstance(value, str) and value in ("sqrt", "log2"):
            return max(1, int(math.sqrt(features) if value == "sqrt" else math.log2(features)))
        if isinstance(value, Integral):
            check_number("max_features", value, 1, whole=True)
            return min(int(value), features)
        check_number("max_features, unless 'sqrt', 'log2' or a count,", value, 0, 1, above=True)
        return max(1, int(value * features))

    def _n_outputs(self) -> int:
        """The values that the trees give for a row: one, or one for each of 3 or more classes."""
        classes = len(getattr(self, "classes_", ()))
        return classes if classes > 2 else 1

    @by_partition
    def shap_values(self, X: Any) -> np.ndarray:
        """What each feature adds to each prediction, exactly, by TreeSHAP: (rows, features).

        A row's values add up to its prediction less ``expected_value_``. For boosting that is the
        raw prediction: a logit, or the logarithm of a mean. With two classes they are for the
        second, and more classes add a last axis.
        """
        X = self._check_X(X)
        values = tree_shap.shap_values(self.trees_, X, self._n_outputs(), self.n_jobs)
        values *= self._start_and_share()[1]
        return values if values.shape[2] > 1 else values[:, :, 0]

    @property
    def expected_value_(self) -> np.ndarray | float:
        check_is_fitted(self)
        start, share = self._start_and_share()
        values = start + share * tree_shap.expected_values(self.trees_, self._n_outputs())
        return values if len(values) > 1 else float(values[0])

    def _start_and_share(self) -> tuple[np.ndarray | float, float]:
        """The raw prediction is the first, plus the second times the sum of the trees."""
        return 0.0, 1 / len(self.trees_.depths)

    def _leaf_indices(self, X: Any) -> np.ndarray:
        X = self._check_X(X)
        return leaf_indices(self.trees_, X, self.n_jobs)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "trees_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "trees_"):
            self.trees_ = self.trees_.frozen()

    def _value_width(self) -> int:
        """The values that a leaf holds."""
        return self._n_outputs()

    def _check_loaded(self) -> None:
        if hasattr(self, "trees_"):
            if hasattr(self, "classes_") and self.classes_.ndim != 1:
                raise SteepestError("The model's classes are damaged.")
            check_trees(self.trees_, self.n_features_in_, self._value_width())


def row_count_parameter(name: str, value: float, minimum: int, rows: int) -> int:
    """A number of rows that was given as a count or as a share."""
    if isinstance(value, float):
        check_number(name, value, 0, 1, above=True)
        return max(minimum, math.ceil(value * rows))
    check_number(name, value, minimum, whole=True)
    return min(int(value), NO_LIMIT)


def normalised(amounts: np.ndarray) -> np.ndarray:
    """``amounts`` scaled to a sum of 1, unless all are 0."""
    total = amounts.sum()
    return amounts / total if total > 0 else amounts


def probability_columns(values: np.ndarray, classes: int) -> np.ndarray:
    """Probabilities (rows, classes), where for two classes ``values`` has only the second's."""
    return values if classes > 2 else np.concatenate([1 - values, values], axis=1)[:, :classes]
