"""Gradient boosting: second-order, regularised, on histograms."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from steepest.core.dask_predictions import by_partition, computed
from steepest.core.errors import SteepestError
from steepest.core.partitions import Partitions, as_partitions, is_partitioned
from steepest.core.validation import check_choice, check_number, check_sample_weight
from steepest.trees import gradients
from steepest.trees.base import TreeEstimator, class_columns, keep_parameters, shares
from steepest.trees.binning import Bins, bin_rows, find_bins, rows_for_bins
from steepest.trees.predictor import join_trees, sum_trees
from steepest.trees.rounds import LocalRounds, Rounds
from steepest.trees.shard import Labelled, Shard, Task, choose_start, hold_out
from steepest.trees.weights import Weighting
from steepest.trees.workspace import Rules

_MIN_LEVEL_ROWS = 5


class _GradientBoosting(TreeEstimator):
    """
    Each round fits a tree to the loss's gradients g and curvatures h, and adds
    ``-learning_rate * Σg / (Σh + l2_regularization)`` to the rows of each leaf.

    Parameters
    ----------
    n_estimators
        The most rounds. With many classes, a round has a tree for each.
    max_depth, max_leaf_nodes, min_samples_leaf, min_child_weight, min_split_gain
        Limits on a tree. ``min_child_weight`` is the least Σh in a leaf.
    subsample, colsample_bytree, max_features
        The share of rows for each round, of features for each tree, and of those for each split.
    splitter
        ``"random"`` tries one random threshold a feature, which gives a smoother model.
    categorical_features
        Names, positions or a mask. A frame's text and category columns are always categories.
    category_smoothing
        Levels are ranked as if each had this many more rows of the node's mean.
    early_stopping
        Stop after ``n_iter_no_change`` rounds that do not lower the validation loss by the share
        ``tol``, and keep the best round. The rows are ``X_val``, or else a ``validation_fraction``
        of ``X``. ``"auto"`` stops early only when ``X_val`` is given.

    Attributes
    ----------
    n_iter_ : the number of rounds kept
    validation_score_ : minus the validation loss, before the first round and after each
    feature_importances_ : (features,) each feature's share of the gain
    """

    n_estimators: int
    learning_rate: float
    min_child_weight: float
    min_split_gain: float
    l2_regularization: float
    subsample: float
    colsample_bytree: float
    splitter: str
    max_bins: int
    category_smoothing: float
    early_stopping: bool | str
    validation_fraction: float
    n_iter_no_change: int
    tol: float
    n_iter_: int
    validation_score_: np.ndarray
    baseline_: np.ndarray

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        learning_rate: float = 0.1,
        max_depth: int | None = 6,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: int = 10,
        min_child_weight: float = 1e-3,
        min_split_gain: float = 0.0,
        l2_regularization: float = 1.0,
        subsample: float = 1.0,
        colsample_bytree: float = 1.0,
        max_features: Any = 1.0,
        splitter: str = "best",
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        category_smoothing: float = 10.0,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 20,
        tol: float = 1e-7,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        keep_parameters(self, locals())

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit to ``X`` (rows, features), in which NaN is a missing value, and ``y`` (rows,)."""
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
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Rounds:
        """Begin a fit that the caller advances round by round, and then gives to ``finish``."""
        self._check_parameters()
        if (X_val is None) != (y_val is None):
            raise SteepestError("Give both X_val and y_val, or neither.")
        if is_partitioned(X):
            rows = as_partitions(X, y, sample_weight).derive()
            return self._start_on_partitions(rows, X_val, y_val, sample_weight_val)
        X, y = self._training_data(X, y)
        seed, task, parts = self._seed(), self._task(), [X]
        weighting, weights = self._weighting_of(sample_weight, y)
        repeats, weights = weighting.split(weights, y)
        held = hold_out(task, y, repeats, self._held_share(X_val), seed)
        labelled = Labelled(y, repeats, weights, held)
        bins = self._bins(X, labelled.training_repeats())
        if X_val is not None:
            X_val, more = self._validation_rows(X_val, y_val, sample_weight_val, weighting)
            parts, labelled = [X, X_val], labelled.followed_by(more)
        shard = Shard(bin_rows(parts, bins, self.n_jobs), labelled, task)
        start = choose_start(task, *shard.sums())
        return LocalRounds(shard, bins, start, self._rules(start.copies), seed, self.n_jobs)

    def _start_on_partitions(
        self, rows: Partitions, X_val: Any, y_val: Any, weights_val: Any
    ) -> Rounds:
        from steepest.trees import partitioned

        if is_partitioned(X_val):
            raise SteepestError(
                "X_val must be in memory. Or leave it out, with early_stopping=True."
            )
        found = partitioned.survey(rows, is_classifier(self))
        sample = rows.take(rows_for_bins(rows.rows))
        X, y = self._training_data(sample.X, sample.y, found.labels)
        if is_classifier(self):
            y = np.searchsorted(found.classes, self.classes_)[y.astype(np.intp)]
            self.classes_ = found.classes
        weighting = self._weighting(found.weight_sums, found.class_sums)
        used = weighting.split(check_sample_weight(sample.weights, len(y)), y)[0]
        recipe = partitioned.Recipe(
            found.labels, getattr(self, "classes_", None), weighting, self._bins(X, used),
            self._task(), self._held_share(X_val), self._seed(),
        )  # fmt: skip
        validation = None
        if X_val is not None:
            validation = self._validation_rows(X_val, y_val, weights_val, weighting)
        return partitioned.PartitionedRounds(rows, recipe, validation, self._rules)

    def finish(self, rounds: Rounds, count: int) -> Self:
        """Keep the first ``count`` rounds as the fitted model."""
        grown = [tree for trees in rounds.trees[:count] for tree in trees]
        self.n_iter_, self.validation_score_ = len(rounds.trees[:count]), -np.array(rounds.losses)
        self.feature_importances_ = shares(np.sum([tree.importances for tree in grown], axis=0))
        self.baseline_, self.trees_ = rounds.start.scores, join_trees(grown, rounds.bins)
        return self

    def _task(self) -> Task:
        outputs, loss = self._output_count(), gradients.SQUARED
        if is_classifier(self):
            loss = gradients.SOFTMAX if outputs > 1 else gradients.LOGISTIC
        return Task(loss, outputs, float(self.subsample))

    def _held_share(self, X_val: Any) -> float:
        return self.validation_fraction if self.early_stopping is True and X_val is None else 0.0

    def _bins(self, X: Any, used: np.ndarray) -> Bins:
        return find_bins(X, used, self.is_categorical_, self.max_bins, _MIN_LEVEL_ROWS, self.n_jobs)

    def _rules(self, rows: int) -> Rules:
        tree_features = max(1, round(self.colsample_bytree * self.n_features_in_))
        return Rules(
            **self._limits(rows),
            min_leaf_weight=self.min_child_weight,
            min_gain=max(self.min_split_gain, np.finfo(float).tiny),
            l2=self.l2_regularization,
            category_smoothing=self.category_smoothing,
            shrinkage=-self.learning_rate,
            tree_features=tree_features,
            node_features=self._node_features(tree_features),
            random_cuts=self.splitter == "random",
            count_copies=True,
        )

    def _validation_rows(
        self, X_val: Any, y_val: Any, sample_weight: Any, weighting: Weighting
    ) -> tuple[Any, Labelled]:
        X_val = self._rows(X_val, while_fitting=True)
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
        held = np.flatnonzero(known)
        return X_val, Labelled(y_val.astype(np.float64), repeats * known, weights, held)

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

    def _scores(self, X: Any) -> np.ndarray:
        X = self._rows(X)
        return sum_trees(self.trees_, X, self.baseline_, self.n_jobs)

    def _staged_scores(self, X: Any) -> Iterator[np.ndarray]:
        X = self._rows(X)
        scores, outputs = self.baseline_, len(self.baseline_)
        for first in range(0, len(self.trees_.depths), outputs):
            trees = self.trees_.select(first, first + outputs)
            scores = scores + sum_trees(trees, X, np.zeros(outputs), self.n_jobs)
            yield scores

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if hasattr(self, "trees_") and self.baseline_.shape != (self._output_count(),):
            raise SteepestError("The model's starting scores do not match its classes.")


class GradientBoostingRegressor(RegressorMixin, _GradientBoosting):
    __doc__ = f"Boosted trees for numbers, on squared error.\n{_GradientBoosting.__doc__}"

    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²."""
        y, predictions, weights = computed(y, self.predict(X), sample_weight)
        return r2_score(y, predictions, sample_weight=weights)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The prediction after each round."""
        return (scores[:, 0] for scores in self._staged_scores(X))


class GradientBoostingClassifier(ClassifierMixin, _GradientBoosting):
    __doc__ = f"Boosted trees for classes, on cross-entropy.\n{_GradientBoosting.__doc__}"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        learning_rate: float = 0.1,
        max_depth: int | None = 6,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: int = 10,
        min_child_weight: float = 1e-3,
        min_split_gain: float = 0.0,
        l2_regularization: float = 1.0,
        subsample: float = 1.0,
        colsample_bytree: float = 1.0,
        max_features: Any = 1.0,
        splitter: str = "best",
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        category_smoothing: float = 10.0,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 20,
        tol: float = 1e-7,
        class_weight: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        keep_parameters(self, locals())

    @by_partition
    def decision_function(self, X: Any) -> np.ndarray:
        """Logits: (rows,) for two classes, otherwise (rows, classes)."""
        scores = self._scores(X)
        return scores if scores.shape[1] > 1 else scores[:, 0]

    @by_partition
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._probabilities(self._scores(X))

    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        return self._labels(self._scores(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that ``predict`` gets right."""
        y, predictions, weights = computed(y, self.predict(X), sample_weight)
        return accuracy_score(y, predictions, sample_weight=weights)

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """The probabilities after each round."""
        return map(self._probabilities, self._staged_scores(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._labels, self._staged_scores(X))

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        if scores.shape[1] == 1:
            return class_columns(expit(scores), len(self.classes_))
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_.take(scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] > 0)
