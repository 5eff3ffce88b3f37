"""Trees whose leaves hold a mean or class shares: the part that single trees and forests share."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier

from steepest.core.validation import check_choice, check_number
from steepest.trees.base import TreeEstimator, class_columns, row_limit
from steepest.trees.binning import Bins
from steepest.trees.grower import Grower, Grown
from steepest.trees.predictor import Trees, join_trees, leaf_numbers, sum_trees
from steepest.trees.rows import add_totals
from steepest.trees.workspace import Rules, Sample


class Targets:
    """Targets as the grower takes them: squared error's gradient at a constant is the residual."""

    def __init__(self, y: np.ndarray, weights: np.ndarray | None, centre: float) -> None:
        self._y, self._centre = y, centre
        self._weights = np.ones(len(y)) if weights is None else np.array(weights)
        self._residuals = (y - centre) * self._weights

    def grow(self, grower: Grower, copies: np.ndarray, seed: int) -> Grown:
        totals = np.zeros(3)
        add_totals(self._residuals, self._weights, copies, totals)
        sample = Sample(self._residuals, self._weights, copies, totals, self._y, np.empty(0))
        return grower.grow(sample, seed, self._centre)


class AveragingTrees(TreeEstimator):
    criterion: str
    splitter: str
    min_samples_split: Any
    min_weight_fraction_leaf: float
    min_impurity_decrease: float

    def _targets(self, y: np.ndarray, repeats: np.ndarray, weights: np.ndarray | None) -> Targets:
        # The median, unlike the mean, leaves most residuals small beside a wild outlier.
        centre = 0.0 if is_classifier(self) else float(np.median(y[repeats > 0]))
        return Targets(y, weights, centre)

    def _rules(self, rows: int, total_weight: float, **more: Any) -> Rules:
        choices = ("gini", "entropy", "log_loss") if is_classifier(self) else ("squared_error",)
        check_choice("criterion", self.criterion, choices)
        check_choice("splitter", self.splitter, ("best", "random"))
        check_number("min_weight_fraction_leaf", self.min_weight_fraction_leaf, 0, 0.5)
        check_number("min_impurity_decrease", self.min_impurity_decrease, 0)
        classes = max(2, len(self.classes_)) if is_classifier(self) else 0
        return Rules(
            **self._limits(rows),
            min_split_rows=row_limit("min_samples_split", self.min_samples_split, 2, rows),
            min_leaf_weight=self.min_weight_fraction_leaf * total_weight,
            min_gain=self.min_impurity_decrease * total_weight / self._gain_factor(),
            node_features=self._node_features(self.n_features_in_),
            classes=0 if self._gain_factor() == 2 else classes,
            entropy=self.criterion in ("entropy", "log_loss"),
            random_cuts=self.splitter == "random",
            persist=True,
            **more,
        )

    def _gain_factor(self) -> int:
        """Two classes' Gini impurity is twice the variance of 0 and 1, which is quicker to grow."""
        return 2 if self.criterion == "gini" and len(self.classes_) <= 2 else 1

    def _joined(self, grown: list[Grown], bins: Bins) -> Trees:
        """Of two classes' shares, only the second is kept."""
        trees = join_trees(grown, bins)
        if is_classifier(self) and self._output_count() == 1:
            return trees._replace(values=np.clip(trees.values[:, -1:], 0, 1)).frozen()
        return trees

    def _means(self, X: Any) -> np.ndarray:
        X = self._rows(X)
        means = sum_trees(self.trees_, X, np.zeros(self.trees_.values.shape[1]), self.n_jobs)
        means /= len(self.trees_.depths)
        return means

    def _leaves(self, X: Any) -> np.ndarray:
        X = self._rows(X)
        return leaf_numbers(self.trees_, X, self.n_jobs)


class AveragingRegressor(RegressorMixin, AveragingTrees):
    def predict(self, X: Any) -> np.ndarray:
        return self._means(X)[:, 0]


class AveragingClassifier(ClassifierMixin, AveragingTrees):
    def predict_proba(self, X: Any) -> np.ndarray:
        """The class shares in each row's leaf, averaged over the trees: (rows, classes)."""
        return class_columns(self._means(X), len(self.classes_))

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_.take(likeliest)
