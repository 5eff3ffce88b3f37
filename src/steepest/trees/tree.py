"""A single decision tree, which can be printed as rules and drawn."""

from collections.abc import Iterable
from dataclasses import field
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from steepest.core.array_types import FloatMatrix, MatrixLike, MonotonicCst, RandomStateLike
from steepest.core.estimator import estimator_dataclass
from steepest.core.jit.kernels import kernel
from steepest.core.threads import thread_count
from steepest.core.validation import check_number
from steepest.trees import export
from steepest.trees.averaging import AveragingClassifier, AveragingRegressor, AveragingTrees
from steepest.trees.base import MaxFeatures, normalised, probability_columns
from steepest.trees.binned import bin_rows
from steepest.trees.docstrings import documented
from steepest.trees.grower import TreeGrower
from steepest.trees.predictor import leaf_indices
from steepest.trees.pruning import weakest_links
from steepest.trees.weights import ClassWeight

if TYPE_CHECKING:
    from steepest.report.tree_diagram import TreeDiagram

_MIN_PARALLEL_CELLS = 50_000


@estimator_dataclass(kw_only=True)
class _DecisionTree(AveragingTrees):
    criterion: str = "squared_error"
    splitter: str = "best"
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: MaxFeatures = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: MonotonicCst = None
    max_bins: int = 10_000
    categorical_features: ArrayLike | None = "from_dtype"
    random_state: RandomStateLike = 0
    n_jobs: int | None = None
    node_weights_: np.ndarray = field(init=False)
    node_gains_: np.ndarray = field(init=False)
    node_impurities_: np.ndarray = field(init=False)
    has_missing_: np.ndarray = field(init=False)

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to ``X`` (rows, features), in which NaN is a missing value, and ``y`` (rows,)."""
        check_number("max_bins", self.max_bins, 2, 65_535, whole=True)
        X, y = self._check_training_data(X, y)
        _, used, weights = self._row_weights(sample_weight, y)
        row_weights = used * (1.0 if weights is None else weights)
        rules = self._growth_rules(len(y), row_weights.sum())
        bins = self._find_bins(X, used)
        data = bin_rows([X], bins, self.n_jobs)
        cells = data.by_row.size + len(data.entries)
        threads = thread_count(self.n_jobs) if cells > _MIN_PARALLEL_CELLS else 1
        grower = TreeGrower(data, bins, rules, threads, len(y), midpoints=True)
        tree = self._targets(y, used, weights).grow(grower, used, self._seed())
        tree, self.node_weights_, gains = self._pruned(tree, grower)
        self.node_gains_ = gains / self.node_weights_
        self.has_missing_ = data.has_missing()
        self.feature_importances_ = normalised(tree.importances)
        self.trees_ = self._join([tree], bins)
        self.node_impurities_ = self._impurities(X, y, row_weights)
        return self

    def cost_complexity_pruning_path(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Bunch:
        """The ``ccp_alphas`` at which the whole tree loses a branch, and its ``impurities``."""
        whole = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        shares = whole.node_weights_ / whole.node_weights_[0]
        alphas, lost = weakest_links(whole.trees_.links, whole.node_gains_ * shares)
        of_leaves = (whole.node_impurities_ * shares)[whole.tree_.children_left < 0].sum()
        return Bunch(
            ccp_alphas=np.append(0, alphas), impurities=np.append(of_leaves, lost).cumsum()
        )

    def _impurities(self, X: FloatMatrix, y: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
        values = self._node_values()
        if self.criterion == "gini":
            return 1 - (values**2).sum(axis=1)
        if is_classifier(self):
            return -(values * np.log2(np.where(values > 0, values, 1))).sum(axis=1) + 0.0
        # A leaf's squared error comes from its rows, and a parent's from its children and its gain.
        leaves = leaf_indices(self.trees_, X, None)[:, 0]
        errors = np.bincount(leaves, row_weights * (y - values[leaves, 0]) ** 2, len(values))
        _sum_errors_upwards(self.trees_.links, self.node_gains_ * self.node_weights_, errors)
        return errors / self.node_weights_

    def _node_values(self) -> np.ndarray:
        values = self.trees_.values
        return probability_columns(values, len(self.classes_)) if is_classifier(self) else values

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

    def apply(self, X: MatrixLike) -> np.ndarray:
        """The number of each row's leaf: (rows,)."""
        return self._leaf_indices(X)[:, 0]

    def export_text(self, feature_names: Iterable[str] | None = None, max_depth: int = 10) -> str:
        """The tree as indented rules, down to ``max_depth``."""
        return export.as_text(export.describe_nodes(self, feature_names, max_depth))

    def plot(self, feature_names: Iterable[str] | None = None, max_depth: int = 3) -> "TreeDiagram":
        """A picture of the top levels. It shows in a notebook; ``.figure()`` is Matplotlib's."""
        from steepest.report.tree_diagram import TreeDiagram

        return TreeDiagram("Decision tree", export.describe_nodes(self, feature_names, max_depth))


@kernel(allocates=False)
def _sum_errors_upwards(links: np.ndarray, gains: np.ndarray, errors: np.ndarray) -> None:
    for node in range(len(errors) - 1, -1, -1):
        left = links[node, 1]
        if left != node:
            errors[node] = errors[left] + errors[left + 1] + gains[node]


@documented("tree_")
class DecisionTreeRegressor(AveragingRegressor, _DecisionTree):
    """A tree that splits on the fall in variance."""


@documented("tree_", "classes_")
@estimator_dataclass(kw_only=True)
class DecisionTreeClassifier(AveragingClassifier, _DecisionTree):
    """A tree that splits on Gini impurity, or on information gain in bits with
    ``criterion='entropy'``.
    """

    criterion: str = "gini"
    class_weight: ClassWeight = None
