"""Try the candidates, blend the good ones, and fit the result."""

import dataclasses
import functools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import clone

from steepest.automl.candidates import stages
from steepest.automl.menu import Menu
from steepest.automl.trials import Candidate, Rows, StoppedError, Trial, run_trial
from steepest.core.threads import map_threads, serial_blas, thread_count
from steepest.core.workers import current_client, map_workers
from steepest.model_selection.metrics import Metric, get_metric
from steepest.model_selection.splits import Fold
from steepest.models.blend import (
    Blend,
    Member,
    choose_limits,
    choose_weights,
    fit_calibration,
    recalibrated,
)
from steepest.models.pipeline import TablePipeline
from steepest.tables import Schema

Progress = Callable[[float, str], None]
# Further folds add little to a choice that rests on this many rows, and on the rarest class's.
_ENOUGH_ROWS, _ENOUGH_OF_RAREST = 7000, 500


@dataclass
class Choice:
    """What the search chose. Every choice in it was made on the validation folds."""

    recipe: Blend  # Unfitted.
    model: Blend  # Fitted on all the rows of the search.
    folds: int  # How many of the folds were needed.
    validation_rows: np.ndarray
    validation_predictions: np.ndarray
    leaderboard: list[dict[str, Any]]
    single: TablePipeline  # The best candidate alone, unfitted,
    family: str
    settings: dict[str, Any]  # and the values for ``--set`` that give it.
    interrupted: bool
    n_jobs: int | None

    def refit(self, frame: pl.DataFrame, y: np.ndarray, weights: np.ndarray | None) -> Blend:
        return _fitted(self.recipe, frame, y, weights, self.n_jobs)


def choose_model(
    frame: pl.DataFrame,
    y: np.ndarray,
    *,
    task: str,
    n_classes: int | None = None,
    schema: Schema,
    folds: list[Fold],
    weights: np.ndarray | None = None,
    metric: Metric,
    family: str | None = None,
    params: dict[str, Any] | None = None,
    budget: float | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    on_progress: Progress | None = None,
    in_blocks: bool = False,
    in_time: bool = False,
    lean: bool = False,
) -> Choice:
    """Choose a model for ``y`` (floats, or class codes) on the validation ``folds``.

    Without a ``budget`` in seconds the clock plays no part, so a seed always gives the same model.
    ``in_blocks`` keeps to candidates that ``refit_in_blocks`` can fit. ``lean`` tries only the
    likeliest, on fewer folds.
    """
    n_classes = n_classes if task == "classification" else None
    y = y if n_classes else np.asarray(y, np.float64)
    rows = Rows(frame, y, weights, n_classes, _needed(folds, y, n_classes, lean), in_time)
    menu = Menu(rows, schema, seed, n_jobs, effort=float(np.clip((budget or 5) / 5, 0.1, 1)))
    menu.in_blocks, menu.lean = in_blocks, lean
    # Right and wrong labels are too coarse to tell candidates apart; a threshold serves them later.
    guide = get_metric(None, task, n_classes) if metric.kind == "labels" else metric
    search = _Search(rows, guide, budget, n_jobs, on_progress or (lambda *_: None))
    search.is_as_asked = bool(family or params)
    try:
        for stage in stages(menu, family, params or {}, search.standings, budget):
            if search.stop():
                break
            search.try_all(stage)
        search.report(0.7, "Fitting the chosen model")
        return _choice(search, metric, hurried=search.spare_seconds() < -search.final_seconds / 2)
    except KeyboardInterrupt:
        if not search.trials:
            raise
        search.interrupted.set()
        return _choice(search, metric, hurried=True)


def _needed(folds: list[Fold], y: np.ndarray, n_classes: int | None, lean: bool) -> list[Fold]:
    """The last few folds (of a time series, the latest) that hold enough validation rows."""
    for count in range(2, len(folds)):
        held = np.concatenate([rows for _, rows in folds[-count:]])
        rarest = np.bincount(y[held], minlength=n_classes).min() if n_classes else len(held)
        if min(len(held) / _ENOUGH_ROWS, rarest / _ENOUGH_OF_RAREST) >= (0.1 if lean else 1):
            return folds[-count:]
    return folds


class _Search:
    def __init__(
        self, rows: Rows, guide: Metric, budget: float | None, n_jobs: int | None, report: Progress
    ) -> None:
        self.rows, self.guide, self.n_jobs, self.report = rows, guide, n_jobs, report
        self.started, self.budget = time.perf_counter(), budget or np.inf
        self.final_seconds = 0.0  # An estimate for the two fits of the chosen blend.
        self.is_as_asked = False  # The user chose the family, and gets it unaltered.
        self.interrupted = threading.Event()
        self.trials: list[Trial] = []

    def spare_seconds(self) -> float:
        return self.budget - self.final_seconds - (time.perf_counter() - self.started)

    def stop(self) -> bool:
        """Time never stops the first trial."""
        return self.interrupted.is_set() or (bool(self.trials) and self.spare_seconds() < 0)

    def try_all(self, candidates: list[Candidate]) -> None:
        """Run trials side by side: on the workers of a cluster, if one is open."""
        if current_client() and len(candidates) > 1:
            self.report(0.7 * (1 - 0.8 ** len(self.trials)), "Trying models on the cluster")
            shared = self.rows, self.guide, time.time() + self.spare_seconds()
            self.trials += filter(None, map_workers(_trial_until, candidates, *shared))
            return
        done: dict[int, Trial] = {}
        threads = thread_count(self.n_jobs)

        def run(number: int) -> None:
            tried = len(self.trials) + len(done)
            share = (time.perf_counter() - self.started) / self.budget or 1 - 0.8**tried
            try:
                self.report(0.7 * min(share, 1), candidates[number].name)
                done[number] = run_trial(candidates[number], self.rows, self.guide, self.stop)
            except StoppedError:
                return
            except KeyboardInterrupt:
                self.interrupted.set()  # The other threads must hear of it before they are joined.
                raise
            longest = sorted(trial.seconds for trial in [*self.trials, *list(done.values())])[-4:]
            self.final_seconds = 3 * sum(longest) / len(self.rows.folds) / min(threads, 3)

        try:
            with serial_blas():
                map_threads(run, range(len(candidates)), self.n_jobs)
        finally:
            self.trials += [done[number] for number in sorted(done)]

    def standings(self) -> list[tuple[Candidate, float]]:
        return [(trial.candidate, self.error(trial, self.guide)) for trial in self.ranked()]

    def error(self, trial: Trial, metric: Metric) -> float:
        held = self.rows.validation
        found = metric.error(self.rows.y[held], trial.predictions, self.rows.weights_of(held))
        return float(np.nan_to_num(found, nan=np.inf))

    def ranked(self) -> list[Trial]:
        return sorted(self.trials, key=functools.partial(self.error, metric=self.guide))


def _trial_until(candidate: Candidate, rows: Rows, guide: Metric, deadline: float) -> Trial | None:
    try:
        with serial_blas():
            return run_trial(candidate, rows, guide, lambda: time.time() > deadline)
    except StoppedError:
        return None


def _choice(search: _Search, metric: Metric, hurried: bool) -> Choice:
    """In a hurry, the best candidate stands alone and is fitted just as it was tried."""
    rows, trials = search.rows, search.ranked()
    held = rows.validation
    y, weights = rows.y[held], rows.weights_of(held)
    contenders = trials[: 1 if hurried else 12]
    found = [trial.predictions for trial in contenders]
    shares = choose_weights(found, y, weights, search.guide, rows.in_time)
    chosen = [
        (trial, float(share)) for trial, share in zip(contenders, shares, strict=True) if share
    ]
    members = [
        Member(_tuned(trial, final=not hurried), share, trial.candidate.scale)
        for trial, share in chosen
    ]
    recipe = Blend(members, rows.n_classes)
    if not (rows.n_classes or search.is_as_asked):
        is_precise = np.mean((trials[0].predictions - y) ** 2) < 0.1 * y.var()
        recipe.limits = choose_limits(rows.y, may_run_on=is_precise or rows.in_time)
    predictions: Any = sum(share * recipe.within_limits(one.predictions) for one, share in chosen)
    if rows.n_classes:
        recipe.calibration = fit_calibration(predictions, y, weights)
        predictions = recalibrated(predictions, recipe.calibration)

    def entry(name: str, family: str, found: np.ndarray, **more: Any) -> dict[str, Any]:
        return {"name": name, "family": family, "score": metric.score(y, found, weights), **more}

    leaderboard = [
        entry(
            trial.candidate.name, trial.candidate.family, trial.predictions, seconds=trial.seconds,
            weight=dict(chosen).get(trial, 0.0), settings=_tuned(trial).settings(),
        )
        for trial in sorted(trials, key=functools.partial(search.error, metric=metric))
    ]  # fmt: skip
    if len(chosen) > 1:
        seconds = sum(trial.seconds for trial, _ in chosen)
        leaderboard.insert(0, entry("blend", "blend", predictions, seconds=seconds, weight=0.0))
    single = next(trial for trial in trials if trial.candidate.scale is None)
    return Choice(
        recipe, _fitted(recipe, rows.frame, rows.y, rows.weights, search.n_jobs), len(rows.folds),
        held, predictions,
        leaderboard, _tuned(single), single.candidate.family, _tuned(single).settings(),
        search.interrupted.is_set(), search.n_jobs,
    )  # fmt: skip


def _tuned(trial: Trial, final: bool = False) -> TablePipeline:
    pipeline = clone(trial.candidate.pipeline)
    pipeline.learner.set_params(
        **trial.tuned | (trial.candidate.final(trial.tuned) if final else {})
    )
    return pipeline


def _fitted(
    recipe: Blend, frame: pl.DataFrame, y: np.ndarray, weights: Any, n_jobs: int | None
) -> Blend:
    def fit(member: Member) -> Member:
        target = y if recipe.n_classes else np.asarray(y, np.float64)
        target = member.scale.forward(target) if member.scale else target
        return dataclasses.replace(
            member, pipeline=clone(member.pipeline).fit(frame, target, weights)
        )

    # On a large table one member can keep all the threads busy, and needs less memory than several.
    with serial_blas():
        members = map_threads(fit, recipe.members, n_jobs if len(y) < 100_000 else 1)
    return dataclasses.replace(recipe, members=members)
