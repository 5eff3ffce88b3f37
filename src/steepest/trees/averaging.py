"""Trees whose leaves hold a mean or class shares: the part that single trees and forests share."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier

from steepest.core.array_types import FloatMatrix, MatrixLike
from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_monotonic, check_number
from steepest.trees.base import TreeEstimator, probability_columns, row_count_parameter
from steepest.trees.binning import Bins, find_bins
from steepest.trees.ensemble import TreeEnsemble, join_trees
from steepest.trees.grower import GrownTree, TreeGrower
from steepest.trees.predictor import sum_trees
from steepest.trees.pruning import prune
from steepest.trees.row_passes import add_totals
from steepest.trees.workspace import GrowthRules, TreeSample


class TreeTargets:
    """Targets as the grower takes them: the residuals from a constant stand for the gradients."""

    def __init__(self, y: np.ndarray, weights: np.ndarray | None, centre: float) -> None:
        self._y, self._centre = y, centre
        self._weights = np.ones(len(y)) if weights is None else np.array(weights)
        self._residuals = (y - centre) * self._weights

    def grow(self, grower: TreeGrower, copies: np.ndarray, seed: int) -> GrownTree:
        g, h, totals = self._residuals, self._weights, np.zeros(3)
        add_totals(g, h, copies, totals)
        sample = TreeSample(gradients=g, hessians=h, copies=copies, totals=totals, targets=self._y)
        return grower.grow(sample, seed, self._centre)


class AveragingTrees(TreeEstimator):
    criterion: str
    splitter: str
    min_samples_split: float
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    ccp_alpha: float
    max_bins: int

    def _find_bins(
        self, X: FloatMatrix, used: np.ndarray, levels: np.ndarray | None = None
    ) -> Bins:
        """A search of a sparse feature visits all its bins, which the many small nodes of a deep
        tree would feel. And a node that draws few features saves nothing by skipping the others.
        """
        most = 256
        if isinstance(X, np.ndarray):
            most = 16 if 3 * self._node_features(X.shape[1]) >= X.shape[1] else 0
        settings = self.is_categorical_, self.max_bins, 1, self.n_jobs, levels
        return find_bins(X, used, *settings, max_sparse_bins=most)

    def _targets(self, y: np.ndarray, used: np.ndarray, weights: np.ndarray | None) -> TreeTargets:
        # The median, unlike the mean, keeps most residuals small when there is a huge outlier.
        centre = 0.0 if is_classifier(self) else float(np.median(y[used > 0]))
        return TreeTargets(y, weights, centre)

    def _growth_rules(self, rows: int, total_weight: float, **other_rules: Any) -> GrowthRules:
        choices = ("gini", "entropy", "log_loss") if is_classifier(self) else ("squared_error",)
        check_choice("criterion", self.criterion, choices)
        check_choice("splitter", self.splitter, ("best", "random"))
        check_number("min_weight_fraction_leaf", self.min_weight_fraction_leaf, 0, 0.5)
        check_number("min_impurity_decrease", self.min_impurity_decrease, 0)
        check_number("ccp_alpha", self.ccp_alpha, 0)
        if self.criterion in ("entropy", "log_loss") and check_monotonic(self).any():
            raise SteepestError("monotonic_cst needs criterion='gini'.")
        classes = max(2, len(self.classes_)) if is_classifier(self) else 0
        return GrowthRules(
            **self._common_rules(rows),
            min_split_rows=row_count_parameter(
                "min_samples_split", self.min_samples_split, 2, rows
            ),
            min_leaf_weight=self.min_weight_fraction_leaf * total_weight,
            min_gain=self.min_impurity_decrease * total_weight / self._impurity_factor(),
            node_features=self._node_features(self.n_features_in_),
            n_classes=0 if self._impurity_factor() == 2 else classes,
            entropy=self.criterion in ("entropy", "log_loss"),
            random_splits=self.splitter == "random",
            redraw_features=True,
            **other_rules,
        )

    def _impurity_factor(self) -> int:
        """The ratio of impurity to the grower's gain: 2 for Gini on two classes, otherwise 1.

        That impurity is twice the variance of the labels 0 and 1, and regression trees grow faster.
        """
        return 2 if self.criterion == "gini" and len(self.classes_) <= 2 else 1

    def _pruned(
        self, tree: GrownTree, grower: TreeGrower
    ) -> tuple[GrownTree, np.ndarray, np.ndarray]:
        """The grower's last tree after ``ccp_alpha``, with its nodes' weights and gains."""
        weights, gains = grower.weights_and_gains()
        gains *= self._impurity_factor()
        if not self.ccp_alpha:
            return tree, weights, gains
        tree, kept = prune(tree, gains / weights[0], self.ccp_alpha, self.is_categorical_)
        return tree, weights[kept], gains[kept] * (tree.links[:, 1] != np.arange(len(kept)))

    def _join(self, grown: list[GrownTree], bins: Bins) -> TreeEnsemble:
        """The trees as one model. With two classes, a leaf keeps only the second one's share."""
        trees = join_trees(grown, bins)
        if is_classifier(self) and self._n_outputs() == 1:
            return trees._replace(values=np.clip(trees.values[:, -1:], 0, 1)).frozen()
        return trees

    def _mean_leaf_values(self, X: MatrixLike) -> np.ndarray:
        X = self._check_X(X)
        means = sum_trees(self.trees_, X, np.zeros(self.trees_.values.shape[1]), self.n_jobs)
        means /= len(self.trees_.depths)
        return means


class AveragingRegressor(RegressorMixin, AveragingTrees):
    def predict(self, X: MatrixLike) -> np.ndarray:
        return self._mean_leaf_values(X)[:, 0]


class AveragingClassifier(ClassifierMixin, AveragingTrees):
    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """The class shares in each row's leaf, averaged over the trees: (rows, classes)."""
        return probability_columns(self._mean_leaf_values(X), len(self.classes_))

    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: MatrixLike) -> np.ndarray:
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_.take(most_probable)
