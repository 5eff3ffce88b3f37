"""Validate one candidate, and tune its number of rounds or its λ on the way."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import clone

from steepest.linear import logistic_path, ridge_path
from steepest.model_selection.cross_validation import CrossValidator
from steepest.model_selection.trials import PreparedFold, Trial
from steepest.models.blend import LogTarget, smooth
from steepest.models.pipeline import TablePipeline

Params = dict[str, Any]
_PENALTIES = 10.0 ** np.arange(3.5, -3.1, -0.5)
_WEAK_PENALTY = 1e-3  # As a share of the rows' total weight.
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
        predictions = _tune_penalty(candidate, cv, prepared)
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
        best = 1 + int(np.argmax(losses <= losses.min() * (1 + 3e-4) + tolerance))
    candidate.tuned = {"n_estimators": best}
    finished = zip(candidate.learners.values(), runs, X_vals, strict=True)
    return np.concatenate([cv.predict(model.finish(run, best), X) for model, run, X in finished])


def _tune_penalty(
    candidate: Candidate, cv: CrossValidator, folds: Iterator[PreparedFold]
) -> np.ndarray:
    """Fit each fold's whole regularisation path, and choose one λ for all."""
    data, rows, paths = cv.data, cv.rows(cv.all_folds), []
    # Each λ costs logistic regression some passes over the rows, and least squares none.
    penalties = _PENALTIES[3:-1:2] if data.classes else _PENALTIES
    penalties = penalties * (1.0 if data.weights is None else data.weights.mean())
    for fold in folds:
        total_weight = len(fold.y) if fold.weights is None else fold.weights.sum()
        paths.append(_path_predictions(fold, penalties, data.n_classes))
    by_penalty = np.concatenate(paths, axis=1)
    if candidate.y is None:
        errors = np.array([cv.error_on(rows, predictions) for predictions in by_penalty])
    else:  # The metric is not for logarithms.
        errors = np.average((by_penalty - candidate.y[rows]) ** 2, 1, data.weights_of(rows))
    # A weak λ lets nearly collinear columns take huge opposite weights, which fail on new rows in
    # which they differ. So it must win by a clear margin; in a time series, it never wins.
    weakness = np.clip(np.log10(_WEAK_PENALTY * total_weight / penalties), 0, 1)
    margin = 1e9 if cv.is_time_series else 0.03
    best = int(np.argmin(np.nan_to_num(errors * (1 + margin * weakness), nan=np.inf)))
    penalty = float(f"{penalties[best]:.2g}")
    candidate.tuned = {"C": float(f"{1 / penalty:.2g}")} if data.classes else {"alpha": penalty}
    return by_penalty[best]


def _path_predictions(
    fold: PreparedFold, penalties: np.ndarray, n_classes: int | None
) -> np.ndarray:
    """(penalties, rows) numbers, or (penalties, rows, classes) probabilities."""
    if not n_classes:
        coef, intercept = ridge_path(fold.X, fold.y, penalties, sample_weight=fold.weights)
        return coef @ fold.X_val.T + intercept[:, None]
    coef, intercept, _ = logistic_path(
        fold.X,
        fold.y,
        penalties,
        sample_weight=fold.weights,
        n_classes=n_classes,
        tol=1e-2,
        max_iter=50,
    )
    logits = fold.X_val @ coef.transpose(0, 2, 1) + intercept[:, None]
    if n_classes == 2:
        logits = np.concatenate([np.zeros_like(logits), logits], axis=2)
    return special.softmax(logits, axis=2)
