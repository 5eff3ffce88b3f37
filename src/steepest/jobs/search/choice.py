"""Try the candidates, blend the good ones, and fit the result."""

import dataclasses
import functools
import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import clone

from steepest.core.threads import map_threads, serial_blas
from steepest.diagnosis.metrics import Metric, get_metric
from steepest.jobs.search.blend import Blend, Member, choose_weights, fit_calibration, recalibrated
from steepest.jobs.search.candidates import (
    Menu,
    first_candidates,
    further_candidates,
    quick_candidate,
)
from steepest.jobs.search.pipeline import TablePipeline
from steepest.jobs.search.trials import Candidate, Rows, StoppedError, Trial, run_trial
from steepest.tables import Schema

Progress = Callable[[float, str], None]
# The share of a budget that goes to trials. The rest is for the two fits of the chosen blend.
_TRIAL_SHARE = 0.65


@dataclass
class Choice:
    """What the search chose. Every choice in it was made on the validation folds."""

    recipe: Blend  # Unfitted.
    model: Blend  # Fitted on all the rows of the search.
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
    folds: list[tuple[np.ndarray, np.ndarray]],
    weights: np.ndarray | None = None,
    metric: Metric,
    family: str | None = None,
    params: dict[str, Any] | None = None,
    budget: float | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    on_progress: Progress | None = None,
) -> Choice:
    """Choose a model for ``y`` (floats, or class codes) on the validation ``folds``.

    Without a ``budget`` in seconds the clock plays no part, so a seed always gives the same model.
    """
    n_classes = n_classes if task == "classification" else None
    rows = Rows(frame, y if n_classes else np.asarray(y, np.float64), weights, n_classes, folds)
    menu = Menu(rows, schema, seed, n_jobs)
    # Right and wrong labels are too coarse to tell candidates apart; a threshold serves them later.
    guide = get_metric(None, task, n_classes) if metric.kind == "labels" else metric
    search = _Search(rows, guide, budget, n_jobs, on_progress or (lambda *_: None))
    search.try_all([quick_candidate(menu, family, params)], must_finish=True)
    try:
        search.try_all(first_candidates(menu, family, params))
        for level in itertools.count(1):
            if search.stop() or (budget is None and level > 1):
                break
            ranked = [trial.candidate for trial in search.ranked()]
            further = further_candidates(menu, ranked, level, budget is not None, bool(params))
            if not search.try_all(further):
                break
        search.report(0.8, "Fitting the chosen model")
        return _choice(search, metric, hurried=search.hurried)
    except KeyboardInterrupt:
        search.interrupted.set()
        return _choice(search, metric, hurried=True)


class _Search:
    def __init__(
        self, rows: Rows, guide: Metric, budget: float | None, n_jobs: int | None, report: Progress
    ) -> None:
        self.rows, self.guide, self.n_jobs, self.report = rows, guide, n_jobs, report
        self.started, self.seconds = time.perf_counter(), _TRIAL_SHARE * (budget or np.inf)
        self.interrupted = threading.Event()
        self.trials: list[Trial] = []
        self.hurried = False

    def stop(self) -> bool:
        return self.interrupted.is_set() or time.perf_counter() - self.started > self.seconds

    def try_all(self, candidates: list[Candidate], must_finish: bool = False) -> bool:
        """Run trials side by side. False if there were none."""
        self.hurried = self.stop() and len(self.trials) == 1
        done: dict[int, Trial] = {}

        def run(number: int) -> None:
            candidate = candidates[number]
            stop = (lambda: False) if must_finish else self.stop
            try:
                by_time = (time.perf_counter() - self.started) / self.seconds
                by_count = 0.0 if must_finish else len(done) / len(candidates)
                self.report(0.8 * (by_time if self.seconds < np.inf else by_count), candidate.name)
                done[number] = run_trial(candidate, self.rows, self.guide, stop)
            except StoppedError:
                pass
            except KeyboardInterrupt:
                self.interrupted.set()  # The other threads must hear of it before they are joined.
                raise

        try:
            with serial_blas():
                map_threads(run, range(len(candidates)), self.n_jobs)
        finally:
            self.trials += [done[number] for number in sorted(done)]
        return bool(candidates)

    def error(self, trial: Trial, metric: Metric) -> float:
        held = self.rows.validation
        found = metric.error(self.rows.y[held], trial.predictions, self.rows.weights_of(held))
        return float(np.nan_to_num(found, nan=np.inf))

    def ranked(self) -> list[Trial]:
        return sorted(self.trials, key=functools.partial(self.error, metric=self.guide))


def _choice(search: _Search, metric: Metric, hurried: bool) -> Choice:
    """In a hurry, the best candidate stands alone and is fitted just as it was tried."""
    rows, trials = search.rows, search.ranked()
    held = rows.validation
    y, weights = rows.y[held], rows.weights_of(held)
    contenders = trials[: 1 if hurried else 12]
    shares = choose_weights([trial.predictions for trial in contenders], y, weights, search.guide)
    chosen = [
        (trial, float(share)) for trial, share in zip(contenders, shares, strict=True) if share
    ]
    predictions: Any = sum(share * trial.predictions for trial, share in chosen)
    members = [
        Member(_tuned(trial, final=not hurried), share, trial.candidate.scale)
        for trial, share in chosen
    ]
    recipe = Blend(members, rows.n_classes)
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
        recipe, _fitted(recipe, rows.frame, rows.y, rows.weights, search.n_jobs), held, predictions,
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
