"""Refits on shared folds, so that any two models are compared on the same rows."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from threadpoolctl import ThreadpoolController

from steepest.core.threads import map_threads, thread_count
from steepest.diagnosis.columns import take_rows
from steepest.diagnosis.problem import Problem
from steepest.diagnosis.results import Skipped
from steepest.model_selection.metrics import Estimate
from steepest.model_selection.sampling import subsample
from steepest.model_selection.splits import Fold

Folds = Sequence[int]
# Validation rows that are enough to screen a change, to draw a curve, and to measure an error.
_TO_SCREEN, _TO_DRAW, _TO_MEASURE = 400, 1200, 5000
_MOST_TRAINING_ROWS_SCORED = 3000


@dataclass
class Fit:
    predictions: np.ndarray  # For the fold's validation rows.
    on_training_rows: tuple[np.ndarray, ...] = ()  # Some of those rows, and their predictions.
    training_rows: int = 0
    model: Any = None


@dataclass(eq=False)
class Trial:
    """A model to refit, and its results on the folds that have been run.

    ``estimator`` may be a list, with one for each fold. ``X`` replaces the problem's table.
    ``same_head`` promises that a pipeline differs from the user's in its last step only.
    """

    estimator: Any
    X: Any = None
    share: float = 1.0  # Of each fold's training rows.
    keep_models: bool = False
    same_head: bool = False
    for_a_curve: bool = False  # Its error on the training rows is wanted too.
    fits: dict[int, Fit] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)


class Lab:
    """Runs trials. ``screening``, ``drawing`` and ``every`` are ever longer lists of folds."""

    def __init__(self, problem: Problem, folds: Sequence[Fold], seed: int, n_jobs: int | None):
        self.problem, self.folds, self.seed, self.n_jobs = problem, list(folds), seed, n_jobs
        self._heads: dict[int, tuple[Any, ...]] = {}
        self._settings = sklearn.get_config()  # It belongs to the calling thread.
        self._openmp = ThreadpoolController().select(user_api="openmp")
        self.use(range(len(folds)))

    def use(self, folds: Iterable[int]) -> None:
        """Take as few of ``folds`` as hold enough rows; of a time series, all, latest first."""
        in_time = self.problem.plan.kind == "time"
        order = sorted(folds, reverse=in_time)
        held = np.cumsum([self.problem.worth(self.folds[fold][1]) for fold in order])
        self.screening, self.drawing, self.every = (
            order[: np.searchsorted(held, enough) + 1]
            for enough in (_TO_SCREEN, _TO_DRAW, np.inf if in_time else _TO_MEASURE)
        )

    def map(self, jobs: Sequence[Callable[[], Any]]) -> list[Any]:
        """Run jobs side by side, each on one thread unless it is alone."""
        shared = len(jobs) > 1 and thread_count(self.n_jobs) > 1

        def call(job: Callable[[], Any]) -> Any:
            with (
                sklearn.config_context(**self._settings),
                self._openmp.limit(limits=1 if shared else None),
                np.errstate(all="ignore"),
            ):
                return job()

        return map_threads(call, jobs, self.n_jobs if shared else 1)

    def run(self, trials: Iterable[Trial], folds: Folds) -> None:
        """Fit what has not been fitted yet. Failures are recorded, not raised."""
        jobs = [
            functools.partial(self._attempt, trial, fold)
            for trial in trials
            for fold in folds
            if fold not in trial.fits and fold not in trial.failures
        ]
        self.map(jobs)

    def rows(self, folds: Folds) -> np.ndarray:
        return np.concatenate([self.folds[fold][1] for fold in folds])

    def predictions(self, trial: Trial, folds: Folds) -> np.ndarray:
        """For ``rows(folds)``, fitting first if need be. Raises ``Skipped`` if a fit fails."""
        for fold in folds:
            if fold not in trial.fits and not trial.failures:
                self._attempt(trial, fold)
            if fold not in trial.fits:
                raise Skipped(trial.failures[min(trial.failures)])
        return np.concatenate([trial.fits[fold].predictions for fold in folds])

    def error(self, trial: Trial, folds: Folds) -> float:
        return self.problem.error(self.rows(folds), self.predictions(trial, folds))

    def training_error(self, trial: Trial, folds: Folds) -> float:
        parts = zip(*(trial.fits[fold].on_training_rows for fold in folds), strict=True)
        return self.problem.error(*map(np.concatenate, parts))

    def interval(self, trial: Trial, folds: Folds) -> Estimate:
        """The validation error, with its 95% interval."""
        metric, (y, weights, units) = self.problem.metric, self._truth(folds)
        score = metric.interval(y, self.predictions(trial, folds), weights, units, seed=self.seed)
        value, *ends = (metric.to_error(figure) for figure in score)
        return Estimate(value, *sorted(ends))

    def gain(self, before: Trial, after: Trial, folds: Folds) -> Estimate:
        y, weights, units = self._truth(folds)
        pair = (self.predictions(before, folds), self.predictions(after, folds))
        return self.problem.metric.gain(y, *pair, weights, units, seed=self.seed)

    def trivial(self) -> Trial:
        """Always the mean, or the class shares, of each fold's training rows."""
        problem, trial = self.problem, Trial(None)
        for fold in self.every:
            training, validation = self.folds[fold]
            constant = problem.metric.trivial(
                problem.y[training], problem.weights_of(training), n_classes=problem.n_classes
            )
            trial.fits[fold] = Fit(np.full((len(validation), *np.shape(constant)), constant))
        return trial

    def _truth(self, folds: Folds) -> tuple[np.ndarray, Any, Any]:
        rows = self.rows(folds)
        return self.problem.y[rows], self.problem.weights_of(rows), self.problem.plan.units(rows)

    def _attempt(self, trial: Trial, fold: int) -> None:
        try:
            with foreign_code():
                trial.fits[fold] = self._fit(trial, fold)
        except Skipped as failure:
            trial.failures[fold] = str(failure)

    def _fitted_head(self, model: Any, X: Any, fold: int) -> tuple[Any, Any, Any]:
        """The pipeline, fitted but for its last step, and what that makes of the fold's rows."""
        table, held = (take_rows(X, rows) for rows in self.folds[fold])
        labels = self.problem.labels[self.folds[fold][0]]
        if hasattr(model, "prepare"):  # As train makes them.
            return model, model.prepare(table, labels), model.matrix(held)
        head = model[:-1]
        made = head.fit_transform(table, labels)
        whole = Pipeline([*head.steps, model.steps[-1]])
        return whole, made.tocsr() if sparse.issparse(made) else made, head.transform(held)

    def _fit(self, trial: Trial, fold: int) -> Fit:
        problem, (all_training, validation) = self.problem, self.folds[fold]
        training = all_training
        if trial.share < 1:
            training = problem.plan.subset(training, trial.share, self.seed + fold)
        X = problem.X if trial.X is None else trial.X
        estimator = trial.estimator[fold] if isinstance(trial.estimator, list) else trial.estimator
        model = whole = clone(estimator)
        if trial.same_head and has_head(model):
            # Preprocessing often costs more than learning, so it is done once a fold.
            if fold not in self._heads:
                self._heads[fold] = self._fitted_head(model, X, fold)
            head, made, held = self._heads[fold]
            if hasattr(head, "prepare") and hasattr(model[-1], "categorical_features"):
                model[-1].categorical_features = head[-1].categorical_features
            model, whole = model[-1], type(model)([*head.steps[:-1], model.steps[-1]])
            table = take_rows(made, np.flatnonzero(np.isin(all_training, training)))
        else:
            table, held = take_rows(X, training), take_rows(X, validation)
        weights = problem.weights_of(training)
        options = {} if weights is None else {_weight_key(model): weights}
        scored = subsample(np.arange(len(training)), _MOST_TRAINING_ROWS_SCORED)
        seen = (
            take_rows(table, scored) if trial.for_a_curve else None
        )  # A fit may change its table.
        model.fit(table, problem.labels[training], **options)
        return Fit(
            problem.predict(model, held),
            () if seen is None else (training[scored], problem.predict(model, seen)),
            len(training),
            whole if trial.keep_models else None,
        )


def has_head(estimator: Any) -> bool:
    """Whether it is a pipeline whose last step can be fitted apart from the others."""
    if isinstance(estimator, Pipeline) and hasattr(estimator, "prepare"):
        return True
    return type(estimator) is Pipeline and len(estimator) > 1


@contextmanager
def foreign_code(who: str = "the model") -> Iterator[None]:
    """An estimator may raise anything on rows that do not suit it: that skips a check."""
    try:
        yield
    except Skipped:
        raise
    except Exception as error:
        first_line = next(iter(str(error).strip().splitlines()), "")[:300]
        raise Skipped(f"{who} failed with {type(error).__name__}: {first_line}") from error


def _weight_key(model: Any) -> str:
    if sklearn.get_config()["enable_metadata_routing"]:
        return "sample_weight"
    if isinstance(model, Pipeline):
        return f"{model.steps[-1][0]}__{_weight_key(model[-1])}"
    if isinstance(model, TransformedTargetRegressor):
        return _weight_key(model.regressor)
    return "sample_weight"
