"""The fit of gradient boosting: second-order, regularised, on histograms."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, field
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from steepest.core import losses
from steepest.core.array_types import FloatMatrix, MonotonicCst, RandomStateLike
from steepest.core.errors import SteepestError
from steepest.core.estimator import estimator_dataclass
from steepest.core.partition_inputs import class_totals, input_partitions
from steepest.core.partitions import Partitions, is_partitioned
from steepest.core.validation import (
    check_choice,
    check_number,
    check_sample_weight,
    class_weight_factors,
)
from steepest.trees.base import (
    MaxFeatures,
    TreeEstimator,
    normalised,
    row_count_parameter,
)
from steepest.trees.bin_sample import BinningRows, binning_rows
from steepest.trees.binned import bin_rows
from steepest.trees.binning import Bins, find_bins
from steepest.trees.boosting_task import BoostingTask
from steepest.trees.ensemble import join_trees
from steepest.trees.partition_rows import RowCoding, binning_sample, category_labels
from steepest.trees.partitioned import PartitionedRounds, ShardSpec
from steepest.trees.predictor import sum_trees
from steepest.trees.rounds import BoostingRounds, LocalRounds, RawPredict
from steepest.trees.shard import Shard, WeightedTargets, boosting_start, hold_out
from steepest.trees.weights import check_row_count, row_weights
from steepest.trees.workspace import GrowthRules

_MIN_LEVEL_ROWS = 5
_PATIENCE = 20
_Validation = tuple[Any, Any, Any]  # X_val, y_val and sample_weight_val.
# Newton's step for a logarithm is the ratio of target to prediction, which can be vast.
_MAX_LOG_STEP = 3.0


@estimator_dataclass()
class GradientBoosting(TreeEstimator):
    n_estimators: int = 100
    _: KW_ONLY
    learning_rate: float = 0.1
    max_depth: int | None = 6
    max_leaf_nodes: int | None = None
    min_samples_split: float = 2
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
    monotonic_cst: MonotonicCst = None
    early_stopping: bool | str = "auto"
    validation_fraction: float = 0.1
    n_iter_no_change: int | None = None
    tol: float = 1e-7
    warm_start: bool = False
    verbose: int = 0
    random_state: RandomStateLike = 0
    n_jobs: int | None = None
    n_iter_: int = field(init=False)
    validation_score_: np.ndarray = field(init=False)
    baseline_: np.ndarray = field(init=False)
    _total_gain: float = field(init=False)  # Of all splits: a warm start adds to it.

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        callback: Callable[[int, float | None], object] | None = None,
    ) -> Self:
        """Fit to ``X`` (rows, features), in which NaN is a missing value, and ``y`` (rows,).

        ``X_val``, ``y_val`` and ``sample_weight_val`` are validation rows for early stopping.
        ``callback(round, validation_loss)`` follows each round, and may return True to stop.
        """
        rounds = self.start(
            X, y, sample_weight, X_val=X_val, y_val=y_val, sample_weight_val=sample_weight_val
        )
        curve, n_earlier = rounds.losses, rounds.earlier.n_iter_ if rounds.earlier else 0
        best, stops_early = 0, bool(curve) and self.early_stopping is not False
        for count in range(1, self.n_estimators - n_earlier + 1):
            rounds.advance()
            loss = curve[count] if curve else None
            if self.verbose > 0:
                print(
                    f"Round {n_earlier + count}"
                    + (f", validation loss {loss:.6g}" if curve else "")
                )
            is_better = stops_early and curve[count] < curve[best] - self.tol * abs(curve[best])
            if is_better or not stops_early or n_earlier + count == 1:
                best = count
            is_stale = count - best >= (self.n_iter_no_change or _PATIENCE)
            if (callback and callback(n_earlier + count, loss)) or is_stale:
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
        validation = X_val, y_val, sample_weight_val
        with self._earlier_fit() as earlier:
            if is_partitioned(X):
                partitions = input_partitions(X, y, sample_weight)
                rounds = self._start_on_partitions(partitions, validation, earlier)
            else:
                rounds = self._start_in_memory(X, y, sample_weight, validation, earlier)
        rounds.earlier = earlier
        if earlier:  # Until ``finish``, so that a fit which is cut short loses nothing.
            self.trees_ = earlier.trees_
        return rounds

    def _start_in_memory(
        self, X: Any, y: Any, sample_weight: Any, validation: _Validation, earlier: Self | None
    ) -> BoostingRounds:
        X, y = self._check_training_data(X, y, earlier.category_labels_ if earlier else None)
        factors, used, weights = self._row_weights(sample_weight, y)
        task, share = self._task(), self._validation_share(validation[0])
        seed, earlier_scores = self._continuation(earlier)
        held_out = hold_out(task, y, used, share, self._seed() if earlier else seed)
        targets = WeightedTargets(y=y, used=used, weights=weights, validation_rows=held_out)
        task, bins = self._settle(
            task, X, targets, binning_rows(X, targets.training_rows()), earlier
        )
        matrices = [X]
        if validation[0] is not None:
            X_val, more = self._check_validation_data(*validation, factors)
            matrices, targets = [X, X_val], targets.concatenate(more)
        shard = Shard(bin_rows(matrices, bins, self.n_jobs), targets, task)
        start = boosting_start(task, *shard.totals_for_start())
        shard.initialise(
            start, np.vstack([*map(earlier_scores, matrices)]) if earlier_scores else None
        )
        rules = self._growth_rules(task, start.copies)
        return LocalRounds(shard, bins, start, rules, seed, self.n_jobs)

    def _start_on_partitions(
        self, partitions: Partitions, validation: _Validation, earlier: Self | None
    ) -> BoostingRounds:
        """Labels, classes and weights come from all partitions, and the bins from a sample."""
        if is_partitioned(validation[0]):
            raise SteepestError(
                "X_val must be in memory. Or leave it out, with early_stopping=True."
            )
        if partitions.head.y is None:
            raise SteepestError("Boosting requires y to be passed, but the target y is None.")
        check_row_count(partitions.rows)
        labels = earlier.category_labels_ if earlier else category_labels(partitions)
        classes = factors = None
        if is_classifier(self):
            classes, totals = class_totals(partitions)
            factors = class_weight_factors(self.class_weight, classes, totals)
        coding = RowCoding(labels, classes, factors)
        sample, is_sampled = binning_sample(partitions, coding)
        X, y = self._check_training_data(sample.X, sample.y, labels)
        if classes is not None:
            y = np.searchsorted(classes, self.classes_)[y.astype(np.intp)]
            self.classes_ = classes
        used, weights = row_weights(check_sample_weight(sample.weights, len(y)), factors, y)
        targets = WeightedTargets(y=y, used=used, weights=weights, validation_rows=np.empty(0, int))
        task = self._task()
        seed, earlier_scores = self._continuation(earlier)
        rows = BinningRows(np.flatnonzero(used * is_sampled), np.flatnonzero(used))
        task, bins = self._settle(task, X, targets, rows, earlier)
        spec = ShardSpec(
            coding=coding,
            bins=bins,
            task=task,
            validation_share=self._validation_share(validation[0]),
            seed=self._seed() if earlier else seed,
        )
        given = None if validation[0] is None else self._check_validation_data(*validation, factors)
        rules = partial(self._growth_rules, task)
        return PartitionedRounds(partitions, spec, given, rules, seed, earlier_scores)

    def _continuation(self, earlier: Self | None) -> tuple[int, RawPredict | None]:
        """The first new tree's seed, and the raw predictions that it adds to."""
        if earlier is None:
            return self._seed(), None
        self._check_continues(earlier, earlier.n_iter_)
        if getattr(self, "link_", None) != getattr(earlier, "link_", None):
            raise SteepestError(
                "warm_start cannot change between a loss of logarithms and another."
            )
        scores = partial(sum_trees, earlier.trees_, start=earlier.baseline_, n_jobs=self.n_jobs)
        return self._seed() + len(earlier.trees_.depths), scores

    def _settle(
        self,
        task: BoostingTask,
        X: FloatMatrix,
        targets: WeightedTargets,
        rows: BinningRows,
        earlier: Self | None,
    ) -> tuple[BoostingTask, Bins]:
        """The task with its start, and the bins: both from these training ``rows``."""
        used, levels = np.zeros(X.shape[0], bool), earlier.trees_.levels if earlier else None
        used[rows.with_rare], sample = True, rows.sample
        if task.loss != losses.SQUARED and not task.n_classes:
            weights = np.ones(len(sample)) if targets.weights is None else targets.weights[sample]
            task = task.with_start(targets.y[sample], weights)
        settings = self.is_categorical_, self.max_bins, _MIN_LEVEL_ROWS, self.n_jobs, levels
        return task, find_bins(X, used, *settings, limits_bins=True)

    def finish(self, rounds: BoostingRounds, count: int) -> Self:
        """Keep the first ``count`` rounds as the fitted model, after those of a warm start."""
        grown, earlier = [tree for trees in rounds.trees[:count] for tree in trees], rounds.earlier
        gains = sum((tree.importances for tree in grown), np.zeros(self.n_features_in_))
        self.n_iter_, self.validation_score_ = len(rounds.trees[:count]), -np.array(rounds.losses)
        if earlier is None:
            self.baseline_, self.trees_ = rounds.start.baseline, join_trees(grown, rounds.bins)
        else:
            gains += earlier._total_gain * earlier.feature_importances_
            self.n_iter_ += earlier.n_iter_
            kept = earlier.trees_
            self.trees_ = kept.followed_by(join_trees(grown, rounds.bins)) if grown else kept
        self.feature_importances_, self._total_gain = normalised(gains), float(gains.sum())
        return self

    def _task(self) -> BoostingTask:
        raise NotImplementedError

    def _validation_share(self, X_val: Any) -> float:
        is_asked = self.n_iter_no_change is not None
        stops_early = is_asked if self.early_stopping == "auto" else self.early_stopping
        return self.validation_fraction if stops_early and X_val is None else 0.0

    def _growth_rules(self, task: BoostingTask, rows: int) -> GrowthRules:
        tree_features = max(1, round(self.colsample_bytree * self.n_features_in_))
        return GrowthRules(
            **self._common_rules(rows),
            min_split_rows=row_count_parameter(
                "min_samples_split", self.min_samples_split, 2, rows
            ),
            min_leaf_weight=self.min_child_weight,
            min_gain=max(self.min_split_gain, np.finfo(float).tiny),
            l2=self.l2_regularization,
            category_smoothing=self.category_smoothing,
            shrinkage=-self.learning_rate,
            tree_features=tree_features,
            node_features=self._node_features(tree_features),
            random_splits=self.splitter == "random",
            max_value=self.learning_rate * _MAX_LOG_STEP if task.loss == losses.TWEEDIE else np.inf,
            refits_leaves=task.refit is not None,
        )

    def _check_validation_data(
        self, X_val: Any, y_val: Any, sample_weight: ArrayLike | None, factors: np.ndarray | None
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
        used, weights = row_weights(weights, factors, y_val)
        return X_val, WeightedTargets(
            y=y_val.astype(np.float64),
            used=used * known,
            weights=weights,
            validation_rows=np.flatnonzero(known),
        )

    def _check_parameters(self) -> None:
        if self.loss == "custom":
            raise SteepestError(
                "A saved model has no loss function. Give it again: set_params(loss=...)."
            )
        check_number("n_estimators", self.n_estimators, 1, whole=True)
        check_number("n_iter_no_change", self.n_iter_no_change, 1, whole=True, optional=True)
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

    def _start_and_share(self) -> tuple[np.ndarray | float, float]:
        return self.baseline_, 1.0

    def _saved_state(self, state: dict[str, Any]) -> dict[str, Any]:
        """A file holds no code, and predicting needs no loss."""
        return state | {"loss": "custom"} if callable(state["loss"]) else state

    def _value_width(self) -> int:
        return 1  # Each class has its own trees.

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if hasattr(self, "trees_"):
            outputs = self._n_outputs()
            if self.baseline_.shape != (outputs,) or len(self.trees_.depths) % outputs:
                raise SteepestError("The model's baseline or trees do not match its classes.")
