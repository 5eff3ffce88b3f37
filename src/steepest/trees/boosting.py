"""Gradient boosting: second-order, regularised, on histograms."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from steepest.core.array_types import FloatMatrix, RandomStateLike
from steepest.core.dask_predictions import by_partition, computed
from steepest.core.errors import SteepestError
from steepest.core.partition_inputs import class_totals, input_partitions
from steepest.core.partitions import Partitions, is_partitioned
from steepest.core.validation import check_choice, check_number, check_sample_weight
from steepest.trees import gradients
from steepest.trees.base import MaxFeatures, TreeEstimator, normalised, probability_columns
from steepest.trees.binning import Bins, bin_rows, binning_sample, find_bins
from steepest.trees.docstrings import documented
from steepest.trees.ensemble import join_trees
from steepest.trees.partitioned import PartitionedRounds, ShardSpec, summarise_partitions
from steepest.trees.predictor import sum_trees
from steepest.trees.rounds import BoostingRounds, LocalRounds
from steepest.trees.shard import BoostingTask, Shard, WeightedTargets, boosting_start, hold_out
from steepest.trees.weights import ClassWeight, TreeWeighting
from steepest.trees.workspace import GrowthRules

_MIN_LEVEL_ROWS = 5


@dataclass(eq=False, repr=False)
class _GradientBoosting(TreeEstimator):
    n_estimators: int = 100
    _: KW_ONLY
    learning_rate: float = 0.1
    max_depth: int | None = 6
    max_leaf_nodes: int | None = None
    min_samples_leaf: int = 10
    min_child_weight: float = 1e-3
    min_split_gain: float = 0.0
    l2_regularization: float = 1.0
    subsample: float = 1.0
    colsample_bytree: float = 1.0
    max_features: MaxFeatures = 1.0
    splitter: str = "best"
    max_bins: int = 255
    categorical_features: ArrayLike | None = "from_dtype"
    category_smoothing: float = 10.0
    early_stopping: bool | str = "auto"
    validation_fraction: float = 0.1
    n_iter_no_change: int = 20
    tol: float = 1e-7
    random_state: RandomStateLike = 0
    n_jobs: int | None = None
    n_iter_: int = field(init=False)
    validation_score_: np.ndarray = field(init=False)
    baseline_: np.ndarray = field(init=False)

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Fit to ``X`` (rows, features), in which NaN is a missing value, and ``y`` (rows,).

        ``X_val``, ``y_val`` and ``sample_weight_val`` are validation rows for early stopping.
        """
        rounds = self.start(
            X, y, sample_weight, X_val=X_val, y_val=y_val, sample_weight_val=sample_weight_val
        )
        losses, best = rounds.losses, 1
        stops_early = bool(losses) and self.early_stopping is not False
        for count in range(1, self.n_estimators + 1):
            rounds.advance()
            if not stops_early or losses[count] < losses[best] * (1 - self.tol):
                best = count
            elif count - best >= self.n_iter_no_change:
                break
        return self.finish(rounds, best)

    def start(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> BoostingRounds:
        """Begin a fit that the caller advances round by round, and then gives to ``finish``."""
        self._check_parameters()
        if (X_val is None) != (y_val is None):
            raise SteepestError("Give both X_val and y_val, or neither.")
        if is_partitioned(X):
            partitions = input_partitions(X, y, sample_weight)
            return self._start_on_partitions(partitions, X_val, y_val, sample_weight_val)
        X, y = self._check_training_data(X, y)
        seed, task, matrices = self._seed(), self._task(), [X]
        weighting, repeats, weights = self._row_weights(sample_weight, y)
        held_out = hold_out(task, y, repeats, self._validation_share(X_val), seed)
        targets = WeightedTargets(y=y, repeats=repeats, weights=weights, validation_rows=held_out)
        bins = self._find_bins(X, targets.training_repeats())
        if X_val is not None:
            X_val, more = self._check_validation_data(X_val, y_val, sample_weight_val, weighting)
            matrices, targets = [X, X_val], targets.concatenate(more)
        shard = Shard(bin_rows(matrices, bins, self.n_jobs), targets, task)
        start = boosting_start(task, *shard.totals_for_start())
        return LocalRounds(shard, bins, start, self._growth_rules(start.copies), seed, self.n_jobs)

    def _start_on_partitions(
        self,
        partitions: Partitions,
        X_val: Any,
        y_val: ArrayLike | None,
        sample_weight_val: ArrayLike | None,
    ) -> BoostingRounds:
        """Labels, classes and weights come from all partitions, and the bins from a sample."""
        if is_partitioned(X_val):
            raise SteepestError(
                "X_val must be in memory. Or leave it out, with early_stopping=True."
            )
        labels, weight_sums = summarise_partitions(partitions)
        classes, class_sums = None, np.empty(0)
        if is_classifier(self):
            classes, class_sums = class_totals(partitions)
        sample = partitions.take(binning_sample(partitions.rows))
        X, y = self._check_training_data(sample.X, sample.y, labels)
        if classes is not None:
            y = np.searchsorted(classes, self.classes_)[y.astype(np.intp)]
            self.classes_ = classes
        weighting = self._weighting(weight_sums, class_sums)
        repeats, _ = weighting.split(check_sample_weight(sample.weights, len(y)), y)
        spec = ShardSpec(
            category_labels=labels,
            classes=classes,
            weighting=weighting,
            bins=self._find_bins(X, repeats),
            task=self._task(),
            validation_share=self._validation_share(X_val),
            seed=self._seed(),
        )
        validation = None
        if X_val is not None:
            validation = self._check_validation_data(X_val, y_val, sample_weight_val, weighting)
        return PartitionedRounds(partitions, spec, validation, self._growth_rules)

    def finish(self, rounds: BoostingRounds, count: int) -> Self:
        """Keep the first ``count`` rounds as the fitted model."""
        grown = [tree for trees in rounds.trees[:count] for tree in trees]
        self.n_iter_, self.validation_score_ = len(rounds.trees[:count]), -np.array(rounds.losses)
        self.feature_importances_ = normalised(np.sum([tree.importances for tree in grown], axis=0))
        self.baseline_, self.trees_ = rounds.start.baseline, join_trees(grown, rounds.bins)
        return self

    def _task(self) -> BoostingTask:
        outputs, loss = self._n_outputs(), gradients.SQUARED
        if is_classifier(self):
            loss = gradients.SOFTMAX if outputs > 1 else gradients.LOGISTIC
        return BoostingTask(loss=loss, outputs=outputs, subsample=float(self.subsample))

    def _validation_share(self, X_val: Any) -> float:
        return self.validation_fraction if self.early_stopping is True and X_val is None else 0.0

    def _find_bins(self, X: FloatMatrix, repeats: np.ndarray) -> Bins:
        return find_bins(
            X, repeats, self.is_categorical_, self.max_bins, _MIN_LEVEL_ROWS, self.n_jobs
        )

    def _growth_rules(self, rows: int) -> GrowthRules:
        tree_features = max(1, round(self.colsample_bytree * self.n_features_in_))
        return GrowthRules(
            **self._size_limits(rows),
            min_leaf_weight=self.min_child_weight,
            min_gain=max(self.min_split_gain, np.finfo(float).tiny),
            l2=self.l2_regularization,
            category_smoothing=self.category_smoothing,
            shrinkage=-self.learning_rate,
            tree_features=tree_features,
            node_features=self._node_features(tree_features),
            random_splits=self.splitter == "random",
            count_copies=True,
        )

    def _check_validation_data(
        self, X_val: Any, y_val: Any, sample_weight: ArrayLike | None, weighting: TreeWeighting
    ) -> tuple[FloatMatrix, WeightedTargets]:
        X_val = self._check_X(X_val, while_fitting=True)
        y_val = column_or_1d(y_val)
        check_consistent_length(X_val, y_val)
        if is_classifier(self):
            # A class that the training rows lack has no probability to score.
            known = np.isin(y_val, self.classes_)
            if not known.any():
                raise SteepestError("None of the labels in y_val is among those in y.")
            y_val = np.searchsorted(self.classes_, np.where(known, y_val, self.classes_[0]))
        else:
            y_val = check_array(y_val, ensure_2d=False, dtype=np.float64, input_name="y_val")
            known = np.ones(len(y_val), bool)
        weights = check_sample_weight(sample_weight, len(y_val))
        repeats, weights = weighting._replace(as_repeats=False).split(weights, y_val)
        return X_val, WeightedTargets(
            y=y_val.astype(np.float64),
            repeats=repeats * known,
            weights=weights,
            validation_rows=np.flatnonzero(known),
        )

    def _check_parameters(self) -> None:
        for name in ("n_estimators", "n_iter_no_change"):
            check_number(name, getattr(self, name), 1, whole=True)
        for name in ("subsample", "colsample_bytree", "validation_fraction"):
            check_number(name, getattr(self, name), 0, 1, above=True)
        for name in ("min_child_weight", "min_split_gain", "l2_regularization", "tol"):
            check_number(name, getattr(self, name), 0)
        check_number("category_smoothing", self.category_smoothing, 0)
        check_number("learning_rate", self.learning_rate, 0, 2, above=True)
        check_number("max_bins", self.max_bins, 2, 255, whole=True)
        check_choice("splitter", self.splitter, ("best", "random"))
        check_choice("early_stopping", self.early_stopping, ("auto", True, False))

    def _raw_predict(self, X: Any) -> np.ndarray:
        X = self._check_X(X)
        return sum_trees(self.trees_, X, self.baseline_, self.n_jobs)

    def _staged_raw_predict(self, X: Any) -> Iterator[np.ndarray]:
        X = self._check_X(X)
        scores, outputs = self.baseline_, len(self.baseline_)
        for first in range(0, len(self.trees_.depths), outputs):
            trees = self.trees_.select(first, first + outputs)
            scores = scores + sum_trees(trees, X, np.zeros(outputs), self.n_jobs)
            yield scores

    def _value_width(self) -> int:
        return 1  # Each class has its own trees.

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if hasattr(self, "trees_"):
            outputs = self._n_outputs()
            if self.baseline_.shape != (outputs,) or len(self.trees_.depths) % outputs:
                raise SteepestError("The model's baseline or trees do not match its classes.")


@documented("n_iter_", "baseline_", "validation_score_")
class GradientBoostingRegressor(RegressorMixin, _GradientBoosting):
    """Boosted trees for numbers, on squared error.

    Each round fits a tree to the loss's gradients g and Hessians h, and adds
    ``-learning_rate * Σg / (Σh + l2_regularization)`` to the rows of each leaf.
    """

    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        return self._raw_predict(X)[:, 0]

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R²."""
        y, predictions, weights = computed(y, self.predict(X), sample_weight)
        return r2_score(y, predictions, sample_weight=weights)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The prediction after each round."""
        return (scores[:, 0] for scores in self._staged_raw_predict(X))


@documented("n_iter_", "baseline_", "validation_score_", "classes_")
@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingClassifier(ClassifierMixin, _GradientBoosting):
    """Boosted trees for classes, on cross-entropy.

    Each round fits a tree to the loss's gradients g and Hessians h, and adds
    ``-learning_rate * Σg / (Σh + l2_regularization)`` to the rows of each leaf.
    """

    class_weight: ClassWeight = None

    @by_partition
    def decision_function(self, X: Any) -> np.ndarray:
        """Logits: (rows,) for two classes, otherwise (rows, classes)."""
        scores = self._raw_predict(X)
        return scores if scores.shape[1] > 1 else scores[:, 0]

    @by_partition
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._probabilities(self._raw_predict(X))

    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        return self._labels(self._raw_predict(X))

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows that ``predict`` gets right."""
        y, predictions, weights = computed(y, self.predict(X), sample_weight)
        return accuracy_score(y, predictions, sample_weight=weights)

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """The probabilities after each round."""
        return map(self._probabilities, self._staged_raw_predict(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._labels, self._staged_raw_predict(X))

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        if scores.shape[1] == 1:
            return probability_columns(expit(scores), len(self.classes_))
        exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
        return exponentials / exponentials.sum(axis=1, keepdims=True)

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        indices = scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] > 0
        return self.classes_.take(indices, mode="clip")  # There may be only one class.
