"""Fit and score any estimator on fixed folds, so that all are compared on the same rows.

The search and the diagnosis are policies over this: they choose which trials run on which folds.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import sklearn
from scipy import sparse
from sklearn.base import clone
from threadpoolctl import ThreadpoolController

from steepest.core.threads import map_threads, thread_count
from steepest.model_selection.dataset import Dataset, subsample, take_rows
from steepest.model_selection.estimators import class_scores, stages_of, weight_argument
from steepest.model_selection.intervals import Estimate, as_error, paired_gain, score_interval
from steepest.model_selection.metrics import Metric
from steepest.model_selection.splits import Fold, SplitPlan
from steepest.model_selection.trials import (
    FoldFit,
    PreparedFold,
    SkippedError,
    Trial,
    skip_on_error,
)
from steepest.model_selection.trivial import mean_outcome

T = TypeVar("T")
Folds = Sequence[int]  # Positions in ``CrossValidator.folds``.
_MAX_TRAINING_ROWS_SCORED = 3000


@dataclass(eq=False, kw_only=True)
class CrossValidator:
    """``folds`` are (training, validation) rows of ``data``, which ``plan`` made or explains."""

    data: Dataset
    plan: SplitPlan
    folds: list[Fold]
    metric: Metric
    seed: int = 0
    n_jobs: int | None = None
    # Fitted first stages with their outputs, and how many values of those are worth keeping.
    cache: dict[Hashable, tuple[Any, Any, Any]] = field(default_factory=dict, repr=False)
    max_cached_values: float = 25_000_000

    @property
    def all_folds(self) -> Folds:
        return range(len(self.folds))

    @property
    def is_time_series(self) -> bool:
        return self.plan.kind == "time"

    def prepare(self, trial: Trial, fold: int) -> PreparedFold:
        """Do all of a fold's fit but the last step, for a caller that tunes the learner itself."""
        data, (available, validation) = self.data, self.folds[fold]
        rows = available = subsample(available, trial.max_rows)
        if trial.share < 1:
            rows = self.plan.subset(available, trial.share, self.seed + fold)
        X = data.X if trial.X is None else trial.X
        y = data.estimator_y if trial.y is None else trial.y
        is_by_fold = isinstance(trial.estimator, list)
        model = learner = clone(trial.estimator[fold] if is_by_fold else trial.estimator)
        offset = offset_val = None
        if trial.cache_key is None or (stages := stages_of(model)) is None:
            X_train, X_val = take_rows(X, rows), take_rows(X, validation)
        else:
            key = trial.cache_key, fold, len(available)
            if cached := self.cache.get(key):
                first, X_train, X_val = cached
            else:
                first, X_train = stages.fit_first_stage(
                    take_rows(X, available), y[available], data.weights_of(available)
                )
                X_val = first.transform(take_rows(X, validation))
                if self._n_cached_values() + _size(X_train) <= self.max_cached_values:
                    self.cache[key] = first, X_train, X_val
            if trial.share < 1:
                X_train = take_rows(X_train, np.flatnonzero(np.isin(available, rows)))
            learner = stages.learner = trial.learners.get(fold, stages.learner)
            X_train, X_val = stages.resume(first, X_train, y[rows], data.weights_of(rows), X_val)
            offset, offset_val = stages.offset(X_train), stages.offset(X_val)
        return PreparedFold(
            model=model,
            learner=learner,
            rows=rows,
            X=X_train,
            y=y[rows] if offset is None else y[rows] - offset,
            weights=data.weights_of(rows),
            X_val=X_val,
            y_val=y[validation] if offset_val is None else y[validation] - offset_val,
            weights_val=data.weights_of(validation),
            offset=offset,
            offset_val=offset_val,
        )

    def _n_cached_values(self) -> int:
        return sum(_size(X) for _, X, _ in [*self.cache.values()])

    def fit(self, trial: Trial, fold: int) -> FoldFit:
        """Fit one fold, and predict its validation rows. The estimator's errors are raised."""
        prepared = self.prepare(trial, fold)
        learner, weights = prepared.learner, prepared.weights
        scored = subsample(np.arange(len(prepared.rows)), _MAX_TRAINING_ROWS_SCORED)
        X_scored = take_rows(prepared.X, scored) if trial.score_training else None
        if fold not in trial.learners:
            arguments = {} if weights is None else {weight_argument(learner): weights}
            learner.fit(prepared.X, prepared.y, **arguments)
        fit = FoldFit(
            predictions=prepared.restore(self.predict(learner, prepared.X_val)),
            n_training_rows=len(prepared.rows),
            model=prepared.model if trial.keep_models else None,
        )
        if trial.score_training:
            predictions = self.predict(learner, X_scored)
            if prepared.offset is not None:
                predictions = predictions + prepared.offset[scored]
            fit.training_predictions = prepared.rows[scored], predictions
        return fit

    def predict(self, model: Any, X: Any) -> np.ndarray:
        """(m,) numbers, or (m, K) probabilities with a column for every class."""
        if self.data.classes is None:
            return np.asarray(model.predict(X), np.float64).reshape(-1)
        for_labels = self.metric.kind == "labels" and self.metric.threshold is None
        scores = class_scores(model, X, self.data.estimator_classes, for_labels)
        return np.asarray(scores, np.float64)

    def run(self, trials: Iterable[Trial], folds: Folds) -> None:
        """Fit, side by side, what has not been fitted yet. Failures are recorded, not raised."""
        jobs = [
            functools.partial(self._try_fit, trial, fold)
            for trial in trials
            for fold in folds
            if fold not in trial.fits and fold not in trial.failures
        ]
        self.map(jobs)

    def _try_fit(self, trial: Trial, fold: int) -> None:
        try:
            with skip_on_error():
                trial.fits[fold] = self.fit(trial, fold)
        except SkippedError as failure:
            trial.failures[fold] = str(failure)

    def map(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Run jobs side by side, each on one thread unless it is alone."""
        is_parallel = len(jobs) > 1 and thread_count(self.n_jobs) > 1
        config, openmp = sklearn.get_config(), self._openmp  # The config is the calling thread's.

        def call(job: Callable[[], T]) -> T:
            with (
                sklearn.config_context(**config),
                openmp.limit(limits=1 if is_parallel else None),
                np.errstate(all="ignore"),
            ):
                return job()

        return map_threads(call, jobs, self.n_jobs if is_parallel else 1)

    @functools.cached_property
    def _openmp(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="openmp")

    def rows(self, folds: Folds) -> np.ndarray:
        """The validation rows of ``folds``, in the order in which predictions are given."""
        return np.concatenate([self.folds[fold][1] for fold in folds])

    def predictions(self, trial: Trial, folds: Folds) -> np.ndarray:
        """Out of fold, fitting first if need be. Raises ``SkippedError`` if a fit fails."""
        for fold in folds:
            if fold not in trial.fits and not trial.failures:
                self._try_fit(trial, fold)
            if fold not in trial.fits:
                raise SkippedError(trial.failures[min(trial.failures)])
        return np.concatenate([trial.fits[fold].predictions for fold in folds])

    def as_fits(self, predictions: np.ndarray, folds: Folds | None = None) -> dict[int, FoldFit]:
        """Predictions for the rows of ``folds``, by default of all, as a trial holds them."""
        folds = self.all_folds if folds is None else folds
        parts = np.split(predictions, np.cumsum([len(self.folds[one][1]) for one in folds])[:-1])
        return {fold: FoldFit(predictions=part) for fold, part in zip(folds, parts, strict=True)}

    def mean_model(self) -> Trial:
        """Always the mean, or the class shares, of each fold's training rows."""
        data, trial = self.data, Trial()
        for fold, (training, validation) in enumerate(self.folds):
            constant = mean_outcome(data.y[training], data.weights_of(training), data.n_classes)
            predictions = np.full((len(validation), *np.shape(constant)), constant)
            trial.fits[fold] = FoldFit(predictions=predictions)
        return trial

    def error_on(self, rows: np.ndarray, predictions: np.ndarray) -> float:
        return self.metric.error(self.data.y[rows], predictions, self.data.weights_of(rows))

    def error(self, trial: Trial, folds: Folds) -> float:
        return self.error_on(self.rows(folds), self.predictions(trial, folds))

    def training_error(self, trial: Trial, folds: Folds) -> float:
        parts = zip(*(trial.fits[fold].training_predictions for fold in folds), strict=True)
        return self.error_on(*map(np.concatenate, parts))

    def interval(self, trial: Trial, folds: Folds) -> Estimate:
        """The validation error, with its 95% interval."""
        predictions = self.predictions(trial, folds)
        y, weights, units = self._truth(folds, self.data.residuals(self.rows(folds), predictions))
        score = score_interval(self.metric, y, predictions, weights, units, seed=self.seed)
        return as_error(self.metric, score)

    def gain(self, before: Trial, after: Trial, folds: Folds) -> Estimate:
        """The fall in error from one trial to another, with its paired 95% interval."""
        earlier, later = self.predictions(before, folds), self.predictions(after, folds)
        contrasts = self.data.contrasts(self.rows(folds), earlier, later)
        y, weights, units = self._truth(folds, contrasts)
        return paired_gain(self.metric, y, earlier, later, weights, units, seed=self.seed)

    def _truth(
        self, folds: Folds, residuals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        rows = self.rows(folds)
        return self.data.y[rows], self.data.weights_of(rows), self.plan.units(rows, residuals)


def _size(X: Any) -> int:
    return int(X.nnz if sparse.issparse(X) else np.prod(getattr(X, "shape", 0)))
