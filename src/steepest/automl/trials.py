"""Score one candidate on the validation folds, and tune its rounds or its λ on the way."""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from scipy import special
from sklearn.base import clone

from steepest.linear import logistic_path, ridge_path
from steepest.model_selection.metrics import Metric
from steepest.models.blend import LogScale, floored
from steepest.models.pipeline import TablePipeline, outputs

_PENALTIES = 10.0 ** np.arange(3.5, -3.1, -0.5)
_FAINT = 1e-3  # of the rows' total weight
_ROUNDS_AT_A_TIME = 10
_MOST_CELLS_KEPT = 1_000_000
_FAINTEST_EVIDENCE = 0.1  # In log likelihood, over all the validation rows.


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of a search."""

    frame: pl.DataFrame
    y: np.ndarray
    weights: np.ndarray | None
    n_classes: int | None
    folds: list[tuple[np.ndarray, np.ndarray]]
    in_time: bool = False  # Whether each fold is validated on later rows.
    _encoded: dict[tuple[Any, ...], tuple[np.ndarray, ...]] = field(default_factory=dict)

    @property
    def validation(self) -> np.ndarray:
        return np.concatenate([held for _, held in self.folds])

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows]

    def encoded(self, encoder: Any, fold: int, learn: np.ndarray) -> tuple[np.ndarray, ...]:
        """The rows ``learn`` and the fold's validation rows as matrices, and which features are
        categories. Candidates share them, unless they are too large to keep.
        """
        key = encoder.style, fold, len(learn)
        if not (found := self._encoded.get(key)):
            X = encoder.fit_transform(self.frame[learn])
            found = X, encoder.transform(self.frame[self.folds[fold][1]]), encoder.categorical_
            if X.size <= _MOST_CELLS_KEPT:
                self._encoded[key] = found
        return found


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    family: str
    pipeline: TablePipeline
    tunes: bool = True  # Whether the trial chooses the rounds, or λ.
    scale: LogScale | None = None
    most_rows: int | None = None  # Each fold trains on a sample of this size.
    final: Callable[[dict[str, Any]], dict[str, Any]] = dict  # Tuned settings to the final fit's.


@dataclass(frozen=True, eq=False)
class Trial:
    candidate: Candidate
    predictions: np.ndarray  # Of ``Rows.validation``, each by a model that did not see it.
    seconds: float
    tuned: dict[str, Any] = field(default_factory=dict)


class StoppedError(Exception):
    """The time ran out, or the user pressed Ctrl-C."""


@dataclass
class _Fold:
    learner: Any
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    X_val: np.ndarray
    y_val: np.ndarray
    weights_val: np.ndarray | None


def run_trial(candidate: Candidate, rows: Rows, metric: Metric, stop: Callable[[], bool]) -> Trial:
    started = time.perf_counter()
    y = candidate.scale.forward(rows.y) if candidate.scale else rows.y

    def folds() -> Any:
        for fold, (learn, held) in enumerate(rows.folds):
            if stop():
                raise StoppedError
            learn = sample_of(learn, candidate.most_rows)
            pipeline = clone(candidate.pipeline)
            X, X_val, categorical = rows.encoded(pipeline.steps[0][1], fold, learn)
            X = pipeline.expand(X, y[learn], categorical)
            X_val = pipeline.steps[1][1].transform(X_val)
            weights = rows.weights_of(learn), rows.weights_of(held)
            yield _Fold(pipeline.learner, X, y[learn], weights[0], X_val, y[held], weights[1])

    if candidate.tunes and candidate.family == "boosting":
        predictions, tuned = _tune_rounds(folds(), rows.n_classes, stop)
    elif candidate.tunes and candidate.family == "linear":
        predictions, tuned = _tune_penalty(folds(), rows, y, None if candidate.scale else metric)
    else:
        fitted = ((f.learner.fit(f.X, f.y, sample_weight=f.weights), f.X_val) for f in folds())
        predictions, tuned = np.concatenate([outputs(*f, rows.n_classes) for f in fitted]), {}

    if candidate.scale:
        scale = _unbiased(candidate.scale, predictions, rows, metric)
        candidate, predictions = (
            dataclasses.replace(candidate, scale=scale),
            scale.back(predictions),
        )
    predictions = floored(predictions) if rows.n_classes else predictions
    return Trial(candidate, predictions, time.perf_counter() - started, tuned)


def sample_of(rows: np.ndarray, most: int | None) -> np.ndarray:
    if most is None or len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def _unbiased(scale: LogScale, logs: np.ndarray, rows: Rows, metric: Metric) -> LogScale:
    """The scale with the factor that suits the metric best."""
    y, weights = rows.y[rows.validation], rows.weights_of(rows.validation)
    scales = [dataclasses.replace(scale, factor=1.02**power) for power in range(-5, 26)]
    return min(scales, key=lambda each: metric.error(y, each.back(logs), weights))


def _tune_rounds(
    folds: Any, n_classes: int | None, stop: Callable[[], bool]
) -> tuple[np.ndarray, dict[str, Any]]:
    """Boost all folds in step, and stop where their mean loss does.

    A fold that chose its own round would flatter itself, by much when it has few rows.
    """
    fits = []
    for fold in folds:
        # Rows of a class that this fold has not met have no loss to follow.
        met = np.isin(fold.y_val, fold.y) if n_classes else np.ones(len(fold.y_val), bool)
        validation = {
            "X_val": fold.X_val,
            "y_val": fold.y_val,
            "sample_weight_val": fold.weights_val,
        }
        rounds = fold.learner.start(fold.X, fold.y, fold.weights, **validation if met.any() else {})
        fits.append((fold.learner, rounds, fold.X_val))
    # Where classes part cleanly the loss falls for ever, long after the rows can vouch for it.
    unseen = _FAINTEST_EVIDENCE * sum(1 / len(X) for *_, X in fits) / len(fits) if n_classes else 0
    limit, done, best = fits[0][0].n_estimators, 0, 1
    while done < min(limit, 1.15 * best + 2 / fits[0][0].learning_rate) and not (done and stop()):
        step = min(_ROUNDS_AT_A_TIME, limit - done)
        for _, rounds, _ in fits:
            rounds.advance(step)
        done += step
        curves = [rounds.losses for _, rounds, _ in fits if rounds.losses]
        losses = np.sum(curves, axis=0)[1:] if curves else np.zeros(1)
        # The first round that is all but as good as the best.
        best = 1 + int(np.argmax(losses <= losses.min() * (1 + 3e-4) + unseen))
    found = [outputs(model.finish(rounds, best), X, n_classes) for model, rounds, X in fits]
    return np.concatenate(found), {"n_estimators": best}


def _tune_penalty(
    folds: Any, rows: Rows, y: np.ndarray, metric: Metric | None
) -> tuple[np.ndarray, dict[str, Any]]:
    # Each λ costs logistic regression some passes over the rows, and least squares none.
    penalties, paths = _PENALTIES[3:-1:2] if rows.n_classes else _PENALTIES, []
    penalties = penalties * (1.0 if rows.weights is None else rows.weights.mean())
    for fold in folds:
        weight = len(fold.y) if fold.weights is None else fold.weights.sum()
        if rows.n_classes:
            coef, intercept, _ = logistic_path(
                fold.X, fold.y, penalties, sample_weight=fold.weights,
                n_classes=rows.n_classes, tol=1e-2, max_iter=50,
            )  # fmt: skip
            logits = fold.X_val @ coef.transpose(0, 2, 1) + intercept[:, None]
            if rows.n_classes == 2:
                logits = np.concatenate([np.zeros_like(logits), logits], axis=2)
            paths.append(special.softmax(logits, axis=2))
        else:
            coef, intercept = ridge_path(fold.X, fold.y, penalties, sample_weight=fold.weights)
            paths.append(coef @ fold.X_val.T + intercept[:, None])
    by_penalty, held = np.concatenate(paths, axis=1), rows.validation
    errors = [
        metric.error(y[held], found, rows.weights_of(held))
        if metric
        else np.average((found - y[held]) ** 2, weights=rows.weights_of(held))
        for found in by_penalty
    ]
    # A faint λ lets near-twin columns take huge opposite weights, which fail as soon as new rows
    # part the twins. It must win by a clear margin; in a time series, where they do part, never.
    faintness = np.clip(np.log10(_FAINT * weight / penalties), 0, 1)
    margin = 1e9 if rows.in_time else 0.03
    best = int(np.argmin(np.nan_to_num(errors * (1 + margin * faintness), nan=np.inf)))
    penalty = float(f"{penalties[best]:.2g}")
    return by_penalty[best], {"C": float(f"{1 / penalty:.2g}")} if rows.n_classes else {
        "alpha": penalty
    }
