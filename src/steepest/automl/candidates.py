"""Validate one candidate, and tune its number of rounds or its λ on the way."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from steepest.automl.penalties import tune_penalty
from steepest.model_selection.cross_validation import CrossValidator
from steepest.model_selection.trials import PreparedFold, Trial
from steepest.models.blend import LogTarget, smooth
from steepest.models.pipeline import TablePipeline

Params = dict[str, Any]
_ROUNDS_AT_A_TIME = 10
_MIN_LIKELIHOOD_GAIN = 0.1  # In log likelihood, over all the validation rows.


@dataclass(eq=False, kw_only=True)
class Candidate(Trial):
    """A trial of the search. ``run_candidate`` fills in its fits, ``tuned`` and ``seconds``."""

    estimator: TablePipeline = field()
    name: str
    family: str
    tunes: bool = True  # Whether validation chooses the rounds, or λ.
    log_target: LogTarget | None = None
    for_final_fit: Callable[[Params], Params] = dict  # Adapts ``tuned`` to a fit on all rows.
    tuned: Params = field(default_factory=dict)
    seconds: float = 0.0  # Above 0 only once it has run to the end.

    def variant(self, name: str, **changes: Any) -> Self:
        """A changed copy that has not been run."""
        return dataclasses.replace(
            self, name=name, fits={}, learners={}, tuned={}, seconds=0.0, **changes
        )

    def tuned_pipeline(self, final: bool = False) -> TablePipeline:
        """An unfitted pipeline, as it was validated or as the ``final`` fit should be."""
        pipeline = clone(self.estimator)
        adapted = self.for_final_fit(self.tuned) if final else {}
        pipeline.learner.set_params(**self.tuned | adapted)
        return pipeline


class StoppedError(Exception):
    """The time ran out, or the user pressed Ctrl-C."""


def run_candidate(candidate: Candidate, cv: CrossValidator, stop: Callable[[], bool]) -> Candidate:
    started = time.perf_counter()
    if candidate.log_target:
        candidate.y = candidate.log_target.transform(cv.data.y)

    def folds() -> Iterator[int]:
        for fold in cv.all_folds:
            if stop():
                raise StoppedError
            yield fold

    prepared = (cv.prepare(candidate, fold) for fold in folds())
    if candidate.tunes and candidate.family == "linear":
        candidate.tuned, predictions = tune_penalty(candidate, cv, prepared)
    elif candidate.tunes and candidate.family == "boosting":
        predictions = _tune_rounds(candidate, cv, prepared, stop)
    else:
        fits = [cv.fit(dataclasses.replace(candidate, keep_models=True), fold) for fold in folds()]
        candidate.learners = {fold: fit.model.learner for fold, fit in enumerate(fits)}
        predictions = np.concatenate([fit.predictions for fit in fits])
    if candidate.log_target:
        candidate.log_target = _with_best_smearing(candidate.log_target, predictions, cv)
        predictions, candidate.y = candidate.log_target.inverse_transform(predictions), None
    candidate.fits = cv.as_fits(smooth(predictions) if cv.data.classes else predictions)
    candidate.seconds = time.perf_counter() - started
    return candidate


def _with_best_smearing(log_target: LogTarget, logs: np.ndarray, cv: CrossValidator) -> LogTarget:
    rows = cv.rows(cv.all_folds)
    choices = [dataclasses.replace(log_target, smearing=1.02**power) for power in range(-5, 26)]
    return min(choices, key=lambda choice: cv.error_on(rows, choice.inverse_transform(logs)))


def _tune_rounds(
    candidate: Candidate,
    cv: CrossValidator,
    folds: Iterator[PreparedFold],
    stop: Callable[[], bool],
) -> np.ndarray:
    """Boost all folds in step, and stop where their mean loss does.

    A fold that chose its own round would flatter itself, by much when it has few rows.
    """
    learner, runs, X_vals = candidate.estimator.learner, [], []
    for index, fold in enumerate(folds):
        validation = {
            "X_val": fold.X_val,
            "y_val": fold.y_val,
            "sample_weight_val": fold.weights_val,
        }
        if cv.data.classes and not np.isin(fold.y_val, fold.y).any():
            validation = {}  # Rows of classes that the fold never met have no loss to follow.
        runs.append(fold.learner.start(fold.X, fold.y, fold.weights, **validation))
        candidate.learners[index] = fold.learner
        X_vals.append(fold.X_val)
    # Where classes separate, the loss falls for ever by amounts that so few rows cannot confirm.
    tolerance = _MIN_LIKELIHOOD_GAIN * sum(1 / len(X) for X in X_vals) / len(X_vals)
    tolerance *= cv.data.classes is not None
    patience, done, best = 2 / learner.learning_rate, 0, 1
    while done < min(learner.n_estimators, 1.15 * best + patience) and not (done and stop()):
        step = min(_ROUNDS_AT_A_TIME, learner.n_estimators - done)
        for run in runs:
            run.advance(step)
        done += step
        curves = [run.losses for run in runs if run.losses]
        losses = np.sum(curves, axis=0)[1:] if curves else np.zeros(1)
        # The first round that is all but as good as the best.
        best = 1 + int(np.argmax(losses <= losses.min() + 3e-4 * abs(losses.min()) + tolerance))
    candidate.tuned = {"n_estimators": best}
    finished = zip(candidate.learners.values(), runs, X_vals, strict=True)
    return np.concatenate([cv.predict(model.finish(run, best), X) for model, run, X in finished])
