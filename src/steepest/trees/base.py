"""What all tree estimators share: their inputs, weights and seeds, and how they are saved."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from steepest.core.saved import IfSet
from steepest.core.validation import (
    check_fit_X_y,
    check_number,
    check_predict_X,
    check_sample_weight,
    encode_classes,
    has_fitted_columns,
)
from steepest.trees import frames
from steepest.trees.predictor import Trees, check_trees
from steepest.trees.weights import Weighting, choose_weighting, weight_sums
from steepest.trees.workspace import NO_LIMIT

_CHECKS = {"ensure_all_finite": False, "accept_sparse": "csr"}


class TreeEstimator(BaseEstimator):
    categorical_features: Any
    max_depth: int | None
    max_features: Any
    max_leaf_nodes: int | None
    min_samples_leaf: Any
    n_jobs: int | None
    random_state: Any
    trees_: Trees
    n_features_in_: int
    category_labels_: dict[int, Any]
    is_categorical_: np.ndarray
    feature_importances_: np.ndarray
    classes_: IfSet[np.ndarray]

    def _training_data(self, X: Any, y: Any, labels: Any = None) -> tuple[Any, np.ndarray]:
        """A float matrix, and the targets as float64: for a classifier, class numbers.

        Where ``X`` is a sample, ``labels`` are the categories of the whole table.
        """
        check_number("max_depth", self.max_depth, 1, whole=True, optional=True)
        check_number("max_leaf_nodes", self.max_leaf_nodes, 2, whole=True, optional=True)
        self.__dict__.pop("trees_", None)  # A fit that fails must not leave the old trees behind.
        self.category_labels_ = labels or frames.find_labels(X)
        options = {"y_numeric": not is_classifier(self), **_CHECKS}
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
        return X, np.array(y, np.float64)

    def _rows(self, X: Any, while_fitting: bool = False) -> Any:
        """New rows as a float matrix."""
        if not (while_fitting or hasattr(self, "trees_")):
            check_is_fitted(self)
        names = frames.column_names(X) if self.category_labels_ else None
        if names is None:
            return check_predict_X(self, X, **_CHECKS)
        if not has_fitted_columns(self, len(names), names):
            validate_data(self, X, reset=False, skip_check_array=True)
        return frames.encode(X, self.category_labels_)

    def _weights(self, sample_weight: Any, y: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """How many times each row counts, and the weight of each of those copies."""
        weighting, weights = self._weighting_of(sample_weight, y)
        return weighting.split(weights, y)

    def _weighting_of(self, sample_weight: Any, y: np.ndarray) -> tuple[Weighting, Any]:
        weights = check_sample_weight(sample_weight, len(y))
        has_class_weight = getattr(self, "class_weight", None) is not None
        class_sums = np.bincount(y.astype(np.intp), weights) if has_class_weight else None
        return self._weighting(weight_sums(weights, len(y)), class_sums), weights

    def _weighting(self, sums: np.ndarray, class_sums: np.ndarray | None) -> Weighting:
        classes = getattr(self, "classes_", None)
        return choose_weighting(sums, getattr(self, "class_weight", None), classes, class_sums)

    def _seed(self) -> int:
        """The first of a run of seeds, one a tree, far from any other ``random_state``'s."""
        state = self.random_state
        if not isinstance(state, Integral):  # Making a generator takes 0.2 ms.
            state = check_random_state(state).randint(2**31 - 1)
        return (int(state) << 30) % 2**62

    def _limits(self, rows: int) -> dict[str, Any]:
        """The rules that every tree estimator takes from the same parameters."""
        return {
            "max_depth": min(self.max_depth or NO_LIMIT, NO_LIMIT),
            "max_leaves": min(self.max_leaf_nodes or NO_LIMIT, NO_LIMIT),
            "min_leaf_rows": row_limit("min_samples_leaf", self.min_samples_leaf, 1, rows),
        }

    def _node_features(self, features: int) -> int:
        wanted = self.max_features
        if wanted is None:
            return features
        if wanted in ("sqrt", "log2"):
            return max(1, int(math.sqrt(features) if wanted == "sqrt" else math.log2(features)))
        if isinstance(wanted, Integral):
            check_number("max_features", wanted, 1, whole=True)
            return min(int(wanted), features)
        check_number("max_features, unless 'sqrt', 'log2' or a count,", wanted, 0, 1, above=True)
        return max(1, int(wanted * features))

    def _output_count(self) -> int:
        """The numbers that the trees give for a row: one, unless there are many classes."""
        classes = len(getattr(self, "classes_", ()))
        return classes if classes > 2 else 1

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "trees_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "trees_"):
            self.trees_ = self.trees_.frozen()

    def _check_loaded(self) -> None:
        if hasattr(self, "trees_"):
            check_trees(self.trees_, self.n_features_in_, self._output_count())


def keep_parameters(estimator: Any, arguments: dict[str, Any]) -> None:
    """Store a constructor's ``locals()`` unchanged, as scikit-learn requires."""
    vars(estimator).update({name: value for name, value in arguments.items() if name != "self"})


def row_limit(name: str, value: Any, least: int, rows: int) -> int:
    """A number of rows that was given as a count or as a share."""
    if isinstance(value, float):
        check_number(name, value, 0, 1, above=True)
        return max(least, math.ceil(value * rows))
    check_number(name, value, least, whole=True)
    return min(int(value), NO_LIMIT)


def shares(amounts: np.ndarray) -> np.ndarray:
    total = amounts.sum()
    return amounts / total if total > 0 else amounts


def class_columns(values: np.ndarray, classes: int) -> np.ndarray:
    """Probabilities (rows, classes), where for two classes ``values`` has only the second's."""
    if classes > 2:
        return values
    probabilities = np.empty((len(values), 2))
    np.subtract(1.0, values, out=probabilities[:, :1])
    probabilities[:, 1:] = values
    return probabilities[:, :classes]
