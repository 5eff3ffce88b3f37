"""Try the candidates, blend the good ones, and fit the blend."""

import dataclasses
import itertools
import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from steepest.automl.blending import (
    choose_bounds,
    choose_weights,
    fit_calibration,
    forecast_weights,
)
from steepest.automl.budget import Budget
from steepest.automl.candidates import Candidate, StoppedError, run_candidate
from steepest.automl.features import FORECAST
from steepest.automl.presets import Presets
from steepest.automl.recipes import UNPENALISED
from steepest.automl.schedule import Schedule
from steepest.core.progress import OnProgress
from steepest.core.threads import map_threads, serial_blas, thread_count
from steepest.core.workers import current_client, map_workers
from steepest.model_selection.cross_validation import CrossValidator
from steepest.model_selection.metrics import Metric, get_metric
from steepest.model_selection.splits import Fold
from steepest.model_selection.trials import Trial
from steepest.models.blend import Blend, BlendMember, calibrate
from steepest.models.ngrams import TextScores
from steepest.models.pipeline import TablePipeline

# Further folds add little to a choice that rests on so many rows, and so many of the rarest class.
_ENOUGH_ROWS, _ENOUGH_OF_RAREST = 5000, 200
_MAX_MEMBERS = 12
_MAX_LOG_COEFFICIENT = 7.0  # A factor of a thousand, for a level or one standard deviation.
_PRICE_OF_INTERVALS = 0.02  # So much more error is accepted for coefficients with intervals.


@dataclass(kw_only=True)
class SearchResult:
    """What the search chose, all of it on the folds of ``cv``."""

    cv: CrossValidator  # With just the folds that were needed, and their cached encodings.
    blend: Blend  # Fitted on all of ``cv.data``.
    predictions: np.ndarray  # The blend's, out of fold, for ``cv.rows(cv.all_folds)``.
    leaderboard: list[dict[str, Any]]
    best_single: Trial  # The best candidate on the target's own scale, with its fitted learners.
    family: str  # Of ``best_single``.
    applied: list[str]  # The changes that validation showed to help, in words.
    tried_formulas: bool
    tried_sizes: bool  # Of ``best_single``: a line's every λ, a network's every length, or growth.
    text_scores: TextScores | None  # Unfitted: the tuned linear model of the n-grams.
    was_cut_short: bool  # Before its main stage had run.
    interrupted: bool
    # The result of the search with one more pipeline, or None if there is no time for it.
    adopt: Callable[[TablePipeline, str], "SearchResult | None"]


def search_models(
    cv: CrossValidator,
    *,
    family: str | None = None,
    params: dict[str, Any] | None = None,
    budget: float | None = None,
    diagnosis_fits: float = 0,
    in_blocks: bool = False,
    spare_bytes: float = np.inf,
    lean: bool = False,
    monotonic: dict[str, int] | None = None,
    on_progress: OnProgress = lambda fraction, text: None,
) -> SearchResult:
    """Choose a model for ``cv.data``.

    Without a ``budget`` in seconds the clock plays no part, so a seed always gives the same model.
    A budget also covers a second fit, and ``diagnosis_fits`` more of the best candidate on a fold.
    ``in_blocks`` keeps to candidates that can be fitted a block at a time, and ``spare_bytes`` to
    those whose features fit. ``lean`` tries only the likeliest, on fewer folds. Every candidate
    keeps to ``monotonic``, and so does their blend.
    The linear ``family`` gives one model, whose coefficients can be read.
    """
    metric, clock = cv.metric, Budget(budget, diagnosis_fits, thread_count(cv.n_jobs))
    # Right and wrong labels are too coarse to tell candidates apart; a threshold serves them later.
    objective = get_metric(None, metric.task) if metric.kind == "labels" else metric
    folds = _needed_folds(cv, 0.1 if lean else max(1, (budget or 0) / 30))
    cv = dataclasses.replace(cv, folds=folds, metric=objective, cache={})
    presets = Presets(
        cv=cv,
        family=family,
        in_blocks=in_blocks,
        spare_bytes=spare_bytes,
        monotonic=monotonic or {},
    )
    presets.effort = min(clock.effort(presets.work), 1 if lean or params else np.inf)
    search = _Search(presets, metric, clock, lean, params or {}, on_progress)
    stages = search.schedule.stages()
    if budget is not None and not params:
        usual = presets.work / presets.effort
        later = search.schedule.later_stages(lambda: max(1, clock.effort(usual)))
        stages = itertools.chain(
            stages, itertools.takewhile(lambda _: not search.should_stop(), later)
        )
    try:
        # Rough fits are enough to compare penalties.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            # The schedule goes on when time is up, to judge the stages that did run.
            for stage in stages:
                if not search.should_stop():
                    search.run(stage)
        on_progress(0.7, "Fitting the chosen model")
        return search.result()
    except KeyboardInterrupt:
        if not search.candidates:
            raise
        search.interrupted.set()
        return search.result()


def _needed_folds(cv: CrossValidator, effort: float) -> list[Fold]:
    """The last few folds (of a time series, the latest) that hold enough validation rows."""
    y, n_classes = cv.data.y, cv.data.n_classes
    for count in range(2, len(cv.folds)):
        rows = cv.rows(cv.all_folds[-count:])
        rarest = np.bincount(y[rows], minlength=n_classes).min() if n_classes else len(rows)
        if min(len(rows) / _ENOUGH_ROWS, rarest / _ENOUGH_OF_RAREST) >= effort:
            return cv.folds[-count:]
    return cv.folds


class _Search:
    """The candidates that have been run, and the clock."""

    def __init__(
        self,
        presets: Presets,
        metric: Metric,
        clock: Budget,
        lean: bool,
        params: dict[str, Any],
        on_progress: OnProgress,
    ) -> None:
        self.cv, self.metric, self.clock, self.on_progress = presets.cv, metric, clock, on_progress
        self.is_bounded, self.interrupted = not (presets.family or params), threading.Event()
        self.schedule = Schedule(presets=presets, ranking=self.ranking, params=params, lean=lean)
        self.candidates: list[Candidate] = []
        self._errors: dict[Candidate, float] = {}

    def should_stop(self, running: float = 0.0) -> bool:
        """``running`` is the time of a candidate that would join the blend, if it ended now."""
        is_late = self.clock.spare(running) < 0 and bool(self.ranking())  # Never before the first.
        return self.interrupted.is_set() or is_late

    def run(self, stage: list[Candidate]) -> None:
        """Run candidates side by side: on the workers of a cluster, if one is open."""
        if current_client() and len(stage) > 1:
            fraction = 1 - 0.8 ** len(self.candidates)
            self.on_progress(0.7 * fraction, "Trying models on the cluster")
            deadline = time.time() + self.clock.spare()
            copies = map_workers(_run_until, stage, self.cv, deadline)
            for candidate, copy in zip(stage, copies, strict=True):
                vars(candidate).update(vars(copy))  # The schedule knows them by identity.
            self.candidates += [candidate for candidate in stage if candidate.seconds]
        else:
            self._run_on_threads(stage)
        if not self.ranking():
            return
        leaders = {one.family: one for one, _ in reversed(self.ranking())}
        best = self._best_single()
        for candidate in self.candidates:
            if candidate not in (*leaders.values(), best):
                candidate.learners.clear()
        if self.clock.is_limited:
            self.clock.reserve(self.cv, [*self._shares()], best)

    def _run_on_threads(self, stage: list[Candidate]) -> None:
        def finished() -> list[Candidate]:
            return [*self.candidates, *(candidate for candidate in stage if candidate.seconds)]

        def run(candidate: Candidate) -> None:
            started = time.perf_counter()
            fraction = self.clock.share_spent() or 1 - 0.8 ** len(finished())
            try:
                self.on_progress(0.7 * fraction, candidate.name)
                run_candidate(
                    candidate, self.cv, lambda: self.should_stop(time.perf_counter() - started)
                )
            except StoppedError:
                return
            except KeyboardInterrupt:
                self.interrupted.set()  # The other threads must hear of it before they are joined.
                raise
            # Alone, it has had all the threads for its folds.
            candidate.threads = thread_count(self.cv.n_jobs) if len(stage) == 1 else 1

        try:
            with serial_blas():
                map_threads(run, stage, self.cv.n_jobs)
        finally:
            self.candidates = finished()

    def ranking(self) -> list[tuple[Candidate, float]]:
        """The candidates that may join the blend, with their errors, best first."""
        for one in self.candidates:
            if one not in self._errors:
                self._errors[one] = np.nan_to_num(self.cv.error(one, self.cv.all_folds), nan=np.inf)
        pairs = ((one, self._errors[one]) for one in self.candidates if one.is_eligible)
        return sorted(pairs, key=lambda pair: pair[1])

    def _best_single(self) -> Candidate:
        """An unpenalised line wins if it is near the best, as its coefficients have intervals."""
        ranking = self.ranking()
        for candidate, error in ranking:
            is_near = error <= ranking[0][1] * (1 + _PRICE_OF_INTERVALS)
            if candidate.name == UNPENALISED and is_near and self._is_finite(candidate):
                return candidate
        return next(one for one, _ in ranking if not (one.log_target or one.name == UNPENALISED))

    def _is_finite(self, candidate: Candidate) -> bool:
        """False where classes separate, or a level has no event: then a coefficient runs away."""
        sizes = [np.abs(learner.coef_).max() for learner in candidate.learners.values()]
        has_link = bool(self.cv.data.classes or self.cv.metric.power)
        return not has_link or max(sizes, default=np.inf) < _MAX_LOG_COEFFICIENT

    def adopt(self, pipeline: TablePipeline, action: str) -> SearchResult | None:
        best = self._best_single()
        if self.clock.spare(2 * best.seconds) < 0:
            return None
        name, tunes = f"{best.name}, {action.rpartition(': ')[2]}", best.family != "linear"
        self.run([best.variant(name, estimator=pipeline, tunes=tunes and best.tunes)])
        return self.result()

    def _shares(self) -> dict[Candidate, float]:
        """After Ctrl-C, the best candidate stands alone."""
        cv, best, rows = self.cv, self._best_single(), self.cv.rows(self.cv.all_folds)
        if self._is_readable(best) or best.family == "tree":
            return {best: 1.0}
        if self.interrupted.is_set():
            return {self.ranking()[0][0]: 1.0}
        ranked = enumerate(one for one, _ in self.ranking())
        contenders = [one for at, one in ranked if at < _MAX_MEMBERS or one.family == FORECAST]
        each = [cv.predictions(candidate, cv.all_folds) for candidate in contenders]
        y, weights = cv.data.y[rows], cv.data.weights_of(rows)
        if any(one.family == FORECAST for one in contenders):
            weights = forecast_weights(cv, each)
        chosen = choose_weights(each, y, weights, cv.metric, cv.is_time_series)
        return {one: float(share) for one, share in zip(contenders, chosen, strict=True) if share}

    def _is_readable(self, best: Candidate) -> bool:
        return not self.is_bounded and best.family == "linear"

    def result(self) -> SearchResult:
        cv, best, shares = self.cv, self._best_single(), self._shares()
        room = 0.0 if self.interrupted.is_set() else self.clock.room(cv, [*shares], best)
        blend, predictions = _blend(cv, shares, self.is_bounded, self._is_readable(best), room)
        # Learners that saw only a sample of their fold cannot stand for a fit to all of it.
        is_whole = all(len(training) <= (best.max_rows or np.inf) for training, _ in cv.folds)
        return SearchResult(
            cv=cv,
            blend=blend.fitted(cv.data, cv.n_jobs),
            predictions=predictions,
            leaderboard=self._leaderboard(shares, predictions),
            best_single=Trial(
                estimator=best.tuned_pipeline(),
                cache_key=best.cache_key,
                learners=best.learners if is_whole else {},
            ),
            family=best.family,
            applied=[*self.schedule.applied],
            tried_formulas=self.schedule.finds_formulas,
            tried_sizes=best.family in ("linear", "neural") or self.schedule.has_grown,
            text_scores=self.schedule.text_scores,
            was_cut_short=not all(one.seconds for one in self.schedule.essential),
            interrupted=self.interrupted.is_set(),
            adopt=self.adopt,
        )

    def _leaderboard(
        self, shares: dict[Candidate, float], blended: np.ndarray
    ) -> list[dict[str, Any]]:
        cv, metric, rows = self.cv, self.metric, self.cv.rows(self.cv.all_folds)

        def entry(name: str, family: str, predictions: np.ndarray, **more: Any) -> dict[str, Any]:
            score = metric.score(cv.data.y[rows], predictions, cv.data.weights_of(rows))
            return {"name": name, "family": family, "score": score, **more}

        entries = [
            entry(
                candidate.name,
                candidate.family,
                cv.predictions(candidate, cv.all_folds),
                seconds=candidate.seconds,
                weight=shares.get(candidate, 0.0),
                settings=candidate.tuned_pipeline().settings(),
            )
            for candidate, _ in self.ranking()
        ]
        # Ties in the metric go by the objective.
        entries.sort(key=lambda one: np.nan_to_num(metric.to_error(one["score"]), nan=np.inf))
        if len(shares) > 1:
            seconds = sum(candidate.seconds for candidate in shares)
            entries.insert(0, entry("blend", "blend", blended, seconds=seconds, weight=0.0))
        return entries


def _run_until(candidate: Candidate, cv: CrossValidator, deadline: float) -> Candidate:
    try:
        with serial_blas():
            return run_candidate(candidate, cv, lambda: time.time() > deadline)
    except StoppedError:
        return candidate


def _blend(
    cv: CrossValidator,
    shares: dict[Candidate, float],
    is_bounded: bool,
    is_readable: bool,
    room: float,
) -> tuple[Blend, np.ndarray]:
    """The unfitted blend, and its out-of-fold predictions."""
    data, rows = cv.data, cv.rows(cv.all_folds)
    y, weights = data.y[rows], data.weights_of(rows)
    each = [cv.predictions(candidate, cv.all_folds) for candidate in shares]
    members = [
        BlendMember(pipeline=one.tuned_pipeline(room), weight=share, log_target=one.log_target)
        for one, share in shares.items()
    ]
    blend = Blend(members=members, n_classes=data.n_classes)
    if is_bounded and not data.classes:
        is_precise = np.mean((each[0] - y) ** 2) < 0.1 * y.var()
        blend.bounds = choose_bounds(data.y, may_extrapolate=is_precise or cv.is_time_series)
    if cv.metric.power and not is_readable:  # A mean of 0 would cost without limit.
        floor = min(1e-3 * np.average(data.y, weights=data.weights), data.y[data.y > 0].min())
        blend.bounds = np.maximum([0, np.inf] if blend.bounds is None else blend.bounds, floor)
    predictions = blend.combine(each)
    if data.classes and not is_readable:
        blend.calibration = fit_calibration(predictions, y, weights)
        predictions = calibrate(predictions, blend.calibration)
    return blend, predictions
