"""The diagnosis's policy over the cross-validator: spend only as many folds as a question needs."""

import dataclasses
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator

from steepest.model_selection.cross_validation import CrossValidator
from steepest.model_selection.trials import FoldFit, SkippedError, Trial
from steepest.model_selection.trivial import Guess, TrivialModel, best_guess

# Validation rows that are enough to screen a change, to draw a curve, and to measure an error.
_SCREENING_ROWS, _CURVE_ROWS, _MEASURING_ROWS = 400, 1200, 5000
OUT_OF_TIME = "the budget left no time for it"


@dataclass(eq=False, kw_only=True)
class ScreeningValidator(CrossValidator):
    """``screening_folds``, ``curve_folds`` and ``measuring_folds`` are ever longer lists."""

    measures_all: bool = False  # So that the validation score is the one that a search gave.
    deadline: float | None = None  # By ``perf_counter``. No fit starts after it.

    def __post_init__(self) -> None:
        self.max_cached_values = np.inf  # Only one model's preprocessing is cached from here on.
        self.restrict_to(self.all_folds)

    @classmethod
    def sharing(cls, cv: CrossValidator) -> Self:
        """A validator on the folds of ``cv``, with all the preprocessing that it has cached."""
        shared = {field.name: getattr(cv, field.name) for field in dataclasses.fields(cv)}
        return cls(**shared, measures_all=True)

    def restrict_to(self, folds: Iterable[int]) -> None:
        """Take as few of ``folds`` as hold enough rows; of a time series, all, latest first."""
        order = sorted(folds, reverse=self.is_time_series)
        sizes = np.cumsum([self.data.effective_size(self.folds[fold][1]) for fold in order])
        to_measure = np.inf if self.is_time_series or self.measures_all else _MEASURING_ROWS
        self.screening_folds, self.curve_folds, self.measuring_folds = (
            order[: np.searchsorted(sizes, enough) + 1]
            for enough in (_SCREENING_ROWS, _CURVE_ROWS, to_measure)
        )

    def fit(self, trial: Trial, fold: int) -> FoldFit:
        if self.deadline and time.perf_counter() > self.deadline and fold not in trial.learners:
            raise SkippedError(OUT_OF_TIME)
        return super().fit(trial, fold)

    def predict(self, model: BaseEstimator, X: Any) -> np.ndarray:
        predictions = super().predict(model, X)
        if not np.isfinite(predictions).all():
            raise SkippedError("the model predicted NaN or infinity")
        return predictions

    def best_guess(self) -> tuple[str, Trial]:
        """The name and the predictions of the trivial model, on the measuring folds."""
        folds, data, timeline = self.measuring_folds, self.data.select([]), self.plan.timeline
        constants, forecasts = [], []
        for fold in folds:
            training, validation = self.folds[fold]
            past, future = (timeline and timeline.take(rows) for rows in self.folds[fold])
            trivial = TrivialModel.fit(data.take(training), self.metric, past)
            constants.append(trivial.constant(self.metric, data.take(validation)).predictions)
            forecasts.append(dict(trivial.naive(future)))
        # One constant for all folds: a ranking or a label would mistake the slight differences
        # between the folds' constants for signal.
        scored = data.take(self.rows(folds))
        constant = TrivialModel.fit(scored, self.metric).constant(self.metric, scored)
        if not self.metric.is_proportion:
            constant = Guess(constant.name, np.concatenate(constants))
        guesses = [constant] + [
            Guess(name, np.concatenate([one[name] for one in forecasts]))
            for name in forecasts[0]
            if all(name in one for one in forecasts)
        ]
        name, predictions = best_guess(self.metric, scored, guesses)
        return name, Trial(fits=self.as_fits(predictions, folds))

    def squared_errors(self, rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Each row's squared residual, summed over the classes."""
        return (self.data.residuals(rows, predictions) ** 2).sum(axis=1)

    def table(self) -> pl.DataFrame:
        """The typed features, for a check that cannot do without them."""
        if not self.data.frame.width:
            raise SkippedError("X is not a table with columns to examine")
        return self.data.frame

    def is_key(self, name: str) -> bool:
        """Whether the column only names rows, sources or times, and measures nothing."""
        source = self.plan.source
        return (
            self.data.is_id(name)
            or name in self.plan.columns
            or bool(source and source.is_id and source.columns == (name,))
        )
