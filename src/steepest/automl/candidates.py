"""Validate one candidate, and tune its rounds, its epochs or its λ on the way."""

import copy
import dataclasses
import functools
import operator
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import clone

from steepest.automl.penalties import tune_penalty, validation_loss
from steepest.core.threads import map_threads
from steepest.model_selection.cross_validation import CrossValidator
from steepest.model_selection.trials import PreparedFold, Trial
from steepest.models.blend import LogTarget, smooth
from steepest.models.networks import AveragedNetworks
from steepest.models.pipeline import TablePipeline
from steepest.trees.rounds import BoostingRounds

Params = dict[str, Any]
T = TypeVar("T")
_ROUNDS_AT_A_TIME, _EPOCHS_OF_PATIENCE = 10, 2
_MIN_LIKELIHOOD_GAIN = 0.1  # In log likelihood, over all the validation rows.


@dataclass(eq=False, kw_only=True)
class Candidate(Trial):
    """A trial of the search. ``run_candidate`` fills in its fits, ``tuned`` and ``seconds``."""

    estimator: TablePipeline = field()
    name: str
    family: str
    tunes: bool = True  # Whether validation chooses the rounds, or λ.
    log_target: LogTarget | None = None
    is_affordable: bool = True
    is_eligible: bool = True  # Whether it may join the blend.
    # Adapts ``tuned`` to a fit on all rows, which may take so many times the work.
    for_final_fit: Callable[[Params, float], Params] | None = None
    tuned: Params = field(default_factory=dict)
    threads: int = 1  # That it had for its ``seconds``.
    late_gain: float = 0.0  # The share of its loss that its last half of the rounds removed.
    seconds: float = 0.0  # Above 0 only once it has run to the end.

    def variant(self, name: str, **changes: Any) -> Self:
        """A changed copy that has not been run."""
        return dataclasses.replace(
            self, name=name, fits={}, learners={}, tuned={}, late_gain=0.0, seconds=0.0, **changes
        )

    def tuned_pipeline(self, room: float = 0) -> TablePipeline:
        """An unfitted pipeline, as it was validated or with ``room`` as a final fit should be."""
        pipeline = clone(self.estimator)
        adapted = self.for_final_fit(self.tuned, room) if room and self.for_final_fit else {}
        pipeline.learner.set_params(**self.tuned | adapted)
        return pipeline


class StoppedError(Exception):
    """The time ran out, or the user pressed Ctrl-C."""


def run_candidate(candidate: Candidate, cv: CrossValidator, stop: Callable[[], bool]) -> Candidate:
    started = time.perf_counter()
    if candidate.log_target:
        candidate.y = candidate.log_target.transform(cv.data.y)

    def on_folds(function: Callable[[int], T]) -> list[T]:
        """Side by side, if no other candidate has the threads."""

        def unless_stopped(fold: int) -> T:
            if stop():
                raise StoppedError
            return function(fold)

        return map_threads(unless_stopped, cv.all_folds, cv.n_jobs)

    learner, prepare = candidate.estimator.learner, functools.partial(cv.prepare, candidate)
    if candidate.tunes and candidate.family == "linear":
        candidate.tuned, predictions = tune_penalty(candidate, cv, on_folds)
    elif candidate.tunes and candidate.family == "boosting":
        predictions = _tune_rounds(candidate, cv, on_folds(prepare), stop)
    elif candidate.tunes and isinstance(learner, AveragedNetworks):
        predictions = _tune_epochs(candidate, cv, on_folds(prepare), stop)
    else:
        fits = on_folds(functools.partial(cv.fit, dataclasses.replace(candidate, keep_models=True)))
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
    candidate: Candidate, cv: CrossValidator, folds: list[PreparedFold], stop: Callable[[], bool]
) -> np.ndarray:
    """Boost all folds in step, and stop where their mean loss does.

    A fold that chose its own round would flatter itself, by much when it has few rows.
    """

    def start(fold: PreparedFold) -> BoostingRounds:
        validation = {
            "X_val": fold.X_val,
            "y_val": fold.y_val,
            "sample_weight_val": fold.weights_val,
        }
        if cv.data.classes and not np.isin(fold.y_val, fold.y).any():
            validation = {}  # Rows of classes that the fold never met have no loss to follow.
        return fold.learner.start(fold.X, fold.y, fold.weights, **validation)

    learner, runs = candidate.estimator.learner, map_threads(start, folds, cv.n_jobs)
    # Where classes separate, the loss falls for ever by amounts that so few rows cannot confirm.
    tolerance = _MIN_LIKELIHOOD_GAIN * np.mean([1 / len(fold.y_val) for fold in folds])
    tolerance *= cv.data.classes is not None
    patience, done, best = 2 / learner.learning_rate, 0, 1
    while done < min(learner.n_estimators, 1.15 * best + patience) and not (done and stop()):
        step = min(max(_ROUNDS_AT_A_TIME, done // 10), learner.n_estimators - done)
        map_threads(operator.methodcaller("advance", step), runs, cv.n_jobs)
        done += step
        curves = [run.losses for run in runs if run.losses]
        losses = np.sum(curves, axis=0)[1:] if curves else np.zeros(1)
        # The first round that is all but as good as the best.
        best = 1 + int(np.argmax(losses <= losses.min() + 3e-4 * abs(losses.min()) + tolerance))
    if best > 0.9 * learner.n_estimators:
        candidate.late_gain = float(1 - losses[best - 1] / losses[best // 2])
    candidate.tuned = {"n_estimators": best}
    candidate.learners = {index: fold.learner for index, fold in enumerate(folds)}

    def finish(index: int) -> np.ndarray:
        fold = folds[index]
        return fold.restore(cv.predict(fold.learner.finish(runs[index], best), fold.X_val))

    return np.concatenate(map_threads(finish, cv.all_folds, cv.n_jobs))


def _tune_epochs(
    candidate: Candidate, cv: CrossValidator, folds: list[PreparedFold], stop: Callable[[], bool]
) -> np.ndarray:
    """As ``_tune_rounds``, for networks."""
    most, rows = candidate.estimator.learner.n_epochs, cv.rows(cv.all_folds)
    runs = [fold.learner.start(fold.X, fold.y, fold.weights) for fold in folds]

    def advance(epochs: int, index: int) -> tuple[Any, np.ndarray]:
        for run in runs[index]:
            run.advance(epochs)
        learner = copy.copy(folds[index].learner).finish(runs[index])
        return learner, cv.predict(learner, folds[index].X_val)

    done, best, errors = 0, 0, dict[int, float]()
    while done < min(most, 1.5 * best + _EPOCHS_OF_PATIENCE) and not (done and stop()):
        step = min(1 + done // 5, most - done)
        found = map_threads(functools.partial(advance, step), cv.all_folds, cv.n_jobs)
        done, predictions = done + step, np.concatenate([one for _, one in found])
        errors[done] = validation_loss(candidate, cv, rows, predictions)
        if not best or errors[done] < errors[best] * (1 - 1e-3):
            best, kept = done, predictions
            candidate.learners = {index: learner for index, (learner, _) in enumerate(found)}
    if best == most > 1:
        halfway = max(epochs for epochs in errors if epochs <= most // 2)
        candidate.late_gain = 1 - errors[best] / errors[halfway]
    candidate.tuned = {"n_epochs": best}
    return kept
