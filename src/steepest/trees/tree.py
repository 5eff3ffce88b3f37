"""A single decision tree, which can be printed as rules and drawn."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from steepest.core.threads import thread_count
from steepest.core.validation import check_number
from steepest.trees import outline
from steepest.trees.averaging import AveragingClassifier, AveragingRegressor, AveragingTrees
from steepest.trees.base import class_columns, keep_parameters, shares
from steepest.trees.binning import bin_rows, find_bins
from steepest.trees.grower import Grower

if TYPE_CHECKING:
    from steepest.report.tree_diagram import TreeDiagram


class _DecisionTree(AveragingTrees):
    """
    Parameters have scikit-learn's meanings. Besides them:

    max_bins
        A feature with up to this many distinct values is split at the exact midpoints.
    categorical_features
        Names, positions or a mask. A frame's text and category columns are always categories.

    Attributes
    ----------
    feature_importances_ : (features,) each feature's share of the fall in impurity
    tree_ : the nodes as arrays, under scikit-learn's names, and each split's ``gain``
    """

    max_bins: int
    node_weights_: np.ndarray
    node_gains_: np.ndarray
    node_impurities_: np.ndarray
    has_missing_: np.ndarray

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to ``X`` (rows, features), in which NaN is a missing value, and ``y`` (rows,)."""
        check_number("max_bins", self.max_bins, 2, 65_535, whole=True)
        X, y = self._training_data(X, y)
        repeats, weights = self._weights(sample_weight, y)
        mass = repeats * (1.0 if weights is None else weights)
        rules = self._rules(len(y), mass.sum())
        bins = find_bins(X, repeats, self.is_categorical_, self.max_bins, 1, self.n_jobs)
        data = bin_rows([X], bins, self.n_jobs)
        threads = thread_count(self.n_jobs) if data.by_row.size > 50_000 else 1
        grower = Grower(data, bins, rules, threads, len(y), midpoints=True)
        tree = self._targets(y, repeats, weights).grow(grower, repeats, self._seed())
        self.node_weights_, gains = grower.weights_and_gains()
        self.node_gains_ = self._gain_factor() * gains / self.node_weights_
        self.has_missing_ = data.by_column.min(axis=1) == 0
        self.feature_importances_ = shares(tree.importances)
        self.trees_ = self._joined([tree], bins)
        self.node_impurities_ = self._impurities(X, y, mass)
        return self

    def _impurities(self, X: Any, y: np.ndarray, mass: np.ndarray) -> np.ndarray:
        values = self._node_values()
        if self.criterion == "gini":
            return 1 - (values**2).sum(axis=1)
        if is_classifier(self):
            return -(values * np.log2(np.where(values > 0, values, 1))).sum(axis=1) + 0.0
        return outline.variances(self.trees_, X, y, mass, self.node_weights_, self.node_gains_)

    def _node_values(self) -> np.ndarray:
        values = self.trees_.values
        return class_columns(values, len(self.classes_)) if is_classifier(self) else values

    @property
    def tree_(self) -> Bunch:
        check_is_fitted(self)
        codes, left = self.trees_.links.T
        is_leaf = left == np.arange(len(left))
        return Bunch(
            node_count=len(left),
            max_depth=int(self.trees_.depths[0]),
            n_leaves=int(is_leaf.sum()),
            children_left=np.where(is_leaf, -1, left),
            children_right=np.where(is_leaf, -1, left + 1),
            feature=np.where(is_leaf, -2, codes >> 1),
            threshold=np.where(is_leaf, -2.0, self.trees_.thresholds),
            missing_go_to_left=~is_leaf & (codes & 1 == 0),
            value=self._node_values()[:, None],
            impurity=self.node_impurities_,
            gain=self.node_gains_,
            n_node_samples=self.trees_.row_counts,
            weighted_n_node_samples=self.node_weights_,
        )

    def get_depth(self) -> int:
        return int(self.tree_.max_depth)

    def get_n_leaves(self) -> int:
        return int(self.tree_.n_leaves)

    def apply(self, X: Any) -> np.ndarray:
        """The number of each row's leaf: (rows,)."""
        return self._leaves(X)[:, 0]

    def export_text(self, feature_names: Any = None, max_depth: int = 10) -> str:
        """The tree as indented rules, down to ``max_depth``."""
        return outline.as_text(outline.branches(self, feature_names, max_depth))

    def plot(self, feature_names: Any = None, max_depth: int = 3) -> "TreeDiagram":
        """A picture of the top levels. It shows in a notebook; ``.figure()`` is Matplotlib's."""
        from steepest.report.tree_diagram import TreeDiagram

        return TreeDiagram("Decision tree", outline.branches(self, feature_names, max_depth))


class DecisionTreeRegressor(AveragingRegressor, _DecisionTree):
    __doc__ = f"A tree that splits on the fall in variance.\n{_DecisionTree.__doc__}"

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        max_bins: int = 10_000,
        categorical_features: Any = "from_dtype",
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        keep_parameters(self, locals())


class DecisionTreeClassifier(AveragingClassifier, _DecisionTree):
    __doc__ = (
        "A tree that splits on Gini impurity, or on information gain in bits with "
        f"``criterion='entropy'``.\n{_DecisionTree.__doc__}"
    )

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        max_bins: int = 10_000,
        categorical_features: Any = "from_dtype",
        class_weight: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        keep_parameters(self, locals())
