"""Gradient boosting: second-order, regularised, on histograms."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.trees import gradients
from steepest.trees.base import TreeEstimator, class_columns, keep_parameters, shares
from steepest.trees.binning import bin_rows, find_bins
from steepest.trees.predictor import join_trees, sum_trees
from steepest.trees.rounds import Rounds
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
        y: Any,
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
        y: Any,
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
        X, y = self._training_data(X, y)
        seed, parts = self._seed(), [X]
        repeats, weights = self._weights(sample_weight, y)
        if weights is not None:
            # Weights that sum to 1 would leave the penalty in charge of every leaf.
            weights = weights / min(1.0, weights[repeats > 0].mean())

        held = np.empty(0, np.intp)
        if X_val is not None:
            parts.append(self._rows(X_val, while_fitting=True))
            y, repeats, weights, held = self._with_validation_rows(
                y, repeats, weights, parts[1], y_val, sample_weight_val
            )
        elif self.early_stopping is True:
            held = self._hold_out(y, repeats, seed)
        held_weights = shares(repeats[held] * (1.0 if weights is None else weights[held]))
        repeats[held] = 0

        used = repeats[: X.shape[0]]
        bins = find_bins(X, used, self.is_categorical_, self.max_bins, _MIN_LEVEL_ROWS, self.n_jobs)
        data = bin_rows(parts, bins, self.n_jobs)
        objective = self._objective(y, repeats, weights)
        rules = self._rules(int(repeats.sum()), X.shape[1])
        return Rounds(data, bins, rules, objective, (held, held_weights), seed, self.n_jobs)

    def finish(self, rounds: Rounds, count: int) -> Self:
        """Keep the first ``count`` rounds as the fitted model."""
        grown = [tree for trees in rounds.trees[:count] for tree in trees]
        self.n_iter_, self.validation_score_ = len(rounds.trees[:count]), -np.array(rounds.losses)
        self.feature_importances_ = shares(np.sum([tree.importances for tree in grown], axis=0))
        self.trees_ = join_trees(grown, rounds.bins)
        return self

    def _objective(
        self, y: np.ndarray, repeats: np.ndarray, weights: np.ndarray | None
    ) -> gradients.Objective:
        outputs, loss = self._output_count(), gradients.SQUARED
        if is_classifier(self):
            loss = gradients.SOFTMAX if outputs > 1 else gradients.LOGISTIC
        mass = repeats if weights is None else repeats * weights
        self.baseline_ = gradients.starting_scores(loss, y, mass, outputs)
        return gradients.Objective(
            loss=loss,
            targets=y,
            weights=np.empty(0) if weights is None else weights,
            repeats=repeats,
            subsample=float(self.subsample),
            scores=np.repeat(self.baseline_[:, None], len(y), axis=1),
            gradients=np.empty((outputs, len(y))),
            curvatures=np.empty((outputs, len(y))),
            copies=repeats.copy() if self.subsample < 1 else repeats,
        )

    def _rules(self, rows: int, features: int) -> Rules:
        tree_features = max(1, round(self.colsample_bytree * features))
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

    def _with_validation_rows(
        self,
        y: np.ndarray,
        repeats: np.ndarray,
        weights: np.ndarray | None,
        X_val: Any,
        y_val: Any,
        sample_weight_val: Any,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]:
        """Targets, repeats and weights with the validation rows' after them, and those rows."""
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
        more_repeats, more_weights = self._weights(sample_weight_val, y_val)
        if weights is not None or more_weights is not None:
            weights = np.concatenate(
                [
                    np.ones(len(y)) if weights is None else weights,
                    np.ones(len(y_val)) if more_weights is None else more_weights,
                ]
            )
        repeats = np.concatenate([repeats, more_repeats * known])
        return np.concatenate([y, y_val]), repeats, weights, len(y) + np.flatnonzero(known)

    def _hold_out(self, y: np.ndarray, repeats: np.ndarray, seed: int) -> np.ndarray:
        """Rows at even steps through the sorted targets, so that each class gives its share."""
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(repeats))
        rows = rows[np.argsort(y[rows], kind="stable")]
        steps = np.floor(np.arange(len(rows) + 1) * self.validation_fraction + 0.5)
        chosen = np.diff(steps) > 0
        # Training keeps the first row of every class.
        chosen[np.unique(y[rows], return_index=True)[1] if is_classifier(self) else 0] = False
        return np.sort(rows[chosen])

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

    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)[:, 0]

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

    def decision_function(self, X: Any) -> np.ndarray:
        """Logits: (rows,) for two classes, otherwise (rows, classes)."""
        scores = self._scores(X)
        return scores if scores.shape[1] > 1 else scores[:, 0]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._probabilities(self._scores(X))

    def predict(self, X: Any) -> np.ndarray:
        return self._labels(self._scores(X))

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
