"""Random forests: trees on rows drawn with replacement, with a few features tried at each node."""

import queue
from collections.abc import Callable
from dataclasses import KW_ONLY, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score

from steepest.core.array_types import FloatMatrix, MatrixLike, MonotonicCst, RandomStateLike
from steepest.core.errors import SteepestError
from steepest.core.estimator import estimator_dataclass
from steepest.core.jit.kernels import kernel
from steepest.core.saved import IfSet
from steepest.core.threads import map_threads, thread_count
from steepest.core.validation import check_number
from steepest.trees.averaging import AveragingClassifier, AveragingRegressor, AveragingTrees
from steepest.trees.base import (
    MaxFeatures,
    normalised,
    probability_columns,
    row_count_parameter,
)
from steepest.trees.binned import BinnedData, bin_of_cell, bin_rows
from steepest.trees.binning import Bins
from steepest.trees.counter_rng import random_below, splitmix64
from steepest.trees.docstrings import documented
from steepest.trees.grower import GrownTree, TreeGrower
from steepest.trees.predictor import sum_trees
from steepest.trees.weights import ClassWeight

_MIN_PARALLEL_CELLS = 1500  # A smaller tree grows in less time than threads lose to the GIL.


@estimator_dataclass()
class _RandomForest(AveragingTrees):
    n_estimators: int = 100
    _: KW_ONLY
    criterion: str = "squared_error"
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: MaxFeatures = 1.0
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    bootstrap: bool = True
    oob_score: bool | Callable[..., float] = False
    max_samples: float | None = None
    ccp_alpha: float = 0.0
    monotonic_cst: MonotonicCst = None
    splitter: str = "best"
    max_bins: int = 255
    categorical_features: ArrayLike | None = "from_dtype"
    warm_start: bool = False
    verbose: int = 0
    random_state: RandomStateLike = 0
    n_jobs: int | None = None
    oob_score_: IfSet[float] = field(init=False)
    oob_prediction_: IfSet[np.ndarray] = field(init=False)
    oob_decision_function_: IfSet[np.ndarray] = field(init=False)

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to ``X`` (rows, features), in which NaN is a missing value, and ``y`` (rows,)."""
        check_number("n_estimators", self.n_estimators, 1, whole=True)
        check_number("max_bins", self.max_bins, 2, 10_000, whole=True)
        if not self.bootstrap and (self.oob_score or self.max_samples is not None):
            raise SteepestError("oob_score and max_samples need bootstrap=True.")
        with self._earlier_fit() as earlier:
            return self._grow(X, y, sample_weight, earlier)

    def _grow(self, X: Any, y: Any, sample_weight: ArrayLike | None, earlier: Self | None) -> Self:
        n_grown = len(earlier.trees_.depths) if earlier else 0
        X, y = self._check_training_data(X, y, earlier.category_labels_ if earlier else None)
        if earlier:
            self._check_continues(earlier, n_grown)
        _, used, weights = self._row_weights(sample_weight, y)
        levels = earlier.trees_.levels if earlier else None
        bins = self._find_bins(X, used, levels)
        data, seed = bin_rows([X], bins, self.n_jobs), self._seed()

        # Drawing from rows in an order set by their content makes the forest the same however the
        # table is sorted.
        order = np.argsort(_row_hashes(data, y)).astype(np.int32)
        pool = order[used[order] > 0]
        draws = row_count_parameter("max_samples", self.max_samples or 1.0, 1, len(pool))
        # As in scikit-learn, a bootstrap draws rows by their weights, and each draw then counts 1.
        chances = np.empty(0) if weights is None else weights[pool].cumsum() / weights.sum()
        own_weights = None if self.bootstrap else weights
        total_weight = draws if own_weights is None else own_weights.sum()
        rules = self._growth_rules(len(y), total_weight, random_ties=True)

        def copies(tree: int) -> np.ndarray:
            return (
                _bootstrap(pool, chances, draws, len(y), ~seed - tree) if self.bootstrap else used
            )

        is_small = draws * rules.node_features < _MIN_PARALLEL_CELLS
        threads = 1 if is_small else min(thread_count(self.n_jobs), self.n_estimators)
        growers: queue.SimpleQueue[TreeGrower] = queue.SimpleQueue()
        for _ in range(threads):
            growers.put(TreeGrower(data, bins, rules, 1, draws, midpoints=True))
        shared_targets = self._targets(y, used, own_weights)

        def grow(number: int) -> GrownTree:
            grower, drawn, targets = growers.get(), copies(number), shared_targets
            if getattr(self, "class_weight", None) == "balanced_subsample":
                targets = self._targets(y, used, _balanced(y, drawn, own_weights))
            tree = targets.grow(grower, drawn, seed + number)
            tree = self._pruned(tree, grower)[0] if self.ccp_alpha else tree
            growers.put(grower)
            if self.verbose > 0:
                print(f"Grew tree {number + 1} of {self.n_estimators}\n", end="")
            return tree

        self._keep(map_threads(grow, range(n_grown, self.n_estimators), threads), bins, earlier)
        if self.oob_score:
            self._score_out_of_bag(X, y, used * (1 if weights is None else weights), copies)
        return self

    def _keep(self, grown: list[GrownTree], bins: Bins, earlier: Self | None) -> None:
        shares = sum(normalised(tree.importances) for tree in grown)
        if earlier is None:
            self.trees_ = self._join(grown, bins)
        else:
            shares += len(earlier.trees_.depths) * earlier.feature_importances_
            kept = earlier.trees_
            self.trees_ = kept.followed_by(self._join(grown, bins)) if grown else kept
        self.feature_importances_ = normalised(np.asarray(shares))

    def _class_factors(self, totals: np.ndarray) -> np.ndarray | None:
        is_by_tree = self.class_weight == "balanced_subsample"
        return None if is_by_tree else super()._class_factors(totals)

    def _score_out_of_bag(
        self,
        X: FloatMatrix,
        y: np.ndarray,
        weights: np.ndarray,
        copies: Callable[[int], np.ndarray],
    ) -> None:
        start = np.zeros(self._n_outputs())
        sums, votes = np.zeros((len(y), len(start))), np.zeros((len(y), 1))
        for tree in range(self.n_estimators):
            rows = np.flatnonzero(copies(tree) == 0)
            if len(rows):
                sums[rows] += sum_trees(self.trees_.select(tree, tree + 1), X[rows], start, 1)
                votes[rows] += 1
        # A row that every tree drew has no such prediction, and is not scored.
        means = np.divide(sums, votes, out=np.full_like(sums, np.nan), where=votes > 0)
        scored = (votes[:, 0] > 0) & (weights > 0)
        if is_classifier(self):
            self.oob_decision_function_ = probability_columns(means, len(self.classes_))
            truth = self.classes_[y.astype(np.intp)]
            predictions = self.classes_[self.oob_decision_function_.argmax(1)]
            metric = accuracy_score
        else:
            self.oob_prediction_ = means[:, 0]
            truth, predictions, metric = y, means[:, 0], r2_score
        truth, predictions = truth[scored], predictions[scored]
        if not scored.any():
            self.oob_score_ = np.nan
        elif callable(self.oob_score):
            self.oob_score_ = self.oob_score(truth, predictions)
        else:
            self.oob_score_ = metric(truth, predictions, sample_weight=weights[scored])

    def apply(self, X: MatrixLike) -> np.ndarray:
        """The number of each row's leaf in each tree: (rows, trees)."""
        return self._leaf_indices(X)


def _balanced(y: np.ndarray, drawn: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Row weights that even out the classes among the rows that a tree has ``drawn``."""
    codes = y.astype(np.intp)
    totals = np.bincount(codes, drawn if weights is None else drawn * weights)
    factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    return factors[codes] * (1.0 if weights is None else weights)


@kernel
def _row_hashes(data: BinnedData, y: np.ndarray) -> np.ndarray:
    """The target's bits plus a hash of each feature's bin, whichever features are sparse."""
    hashes, of_defaults = np.empty(len(y), np.uint64), np.uint64(0)
    dense = np.empty(data.by_row.shape[1] - len(data.bundles), np.int64)
    for feature, default in enumerate(data.defaults):
        if default:
            of_defaults += splitmix64(feature, default)
        else:
            dense[data.columns[feature]] = feature
    for row in range(len(y)):
        row_hash = np.float64(y[row]).view(np.uint64) + of_defaults
        for column in range(len(dense)):
            row_hash += splitmix64(dense[column], np.int64(data.by_row[row, column]))
        for cell in data.entries[data.entry_starts[row] : data.entry_starts[row + 1]]:
            feature = int(np.int64(data.cell_features[cell]))
            row_hash += splitmix64(feature, bin_of_cell(data, feature, np.int64(cell)))
            row_hash -= splitmix64(feature, data.defaults[feature])
        hashes[row] = row_hash
    return hashes


@kernel
def _bootstrap(
    pool: np.ndarray, chances: np.ndarray, draws: int, rows: int, seed: int
) -> np.ndarray:
    """How many times each row comes up in ``draws`` draws from ``pool``, with replacement.

    ``chances`` are cumulative, or empty if all are equal.
    """
    copies = np.zeros(rows, np.int32)
    for draw in range(draws):
        if len(chances):
            uniform = (splitmix64(seed, draw) >> np.uint64(11)) * 2.0**-53
            place = min(np.searchsorted(chances, uniform, side="right"), len(pool) - 1)
        else:
            place = random_below(len(pool), seed, draw)
        copies[pool[place]] += 1
    return copies


@documented("oob_score_", "oob_prediction_")
class RandomForestRegressor(AveragingRegressor, _RandomForest):
    """A random forest that predicts the mean of its trees."""


@documented("oob_score_", "oob_decision_function_", "classes_")
@estimator_dataclass(kw_only=True)
class RandomForestClassifier(AveragingClassifier, _RandomForest):
    """A random forest whose trees vote with class shares."""

    criterion: str = "gini"
    max_features: MaxFeatures = "sqrt"
    class_weight: ClassWeight = None
