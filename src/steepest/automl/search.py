"""Try the candidates, blend the good ones, and fit the blend."""

import dataclasses
import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from steepest.automl.blending import choose_bounds, choose_weights, fit_calibration
from steepest.automl.candidates import Candidate, StoppedError, run_candidate
from steepest.automl.presets import UNPENALISED, Presets
from steepest.automl.schedule import stages
from steepest.core.progress import OnProgress
from steepest.core.threads import map_threads, serial_blas, thread_count
from steepest.core.workers import current_client, map_workers
from steepest.model_selection.cross_validation import CrossValidator
from steepest.model_selection.metrics import Metric, get_metric
from steepest.model_selection.splits import Fold
from steepest.model_selection.trials import Trial
from steepest.models.blend import Blend, BlendMember, calibrate

# Further folds add little to a choice that rests on so many rows, and so many of the rarest class.
_ENOUGH_ROWS, _ENOUGH_OF_RAREST = 7000, 500
_MAX_MEMBERS = 12
_MAX_LOG_COEFFICIENT = 7.0  # A factor of a thousand, for a level or one standard deviation.
_PRICE_OF_INTERVALS = 0.02  # The share of error that is given up for them.


@dataclass(kw_only=True)
class SearchResult:
    """What the search chose, all of it on the folds of ``cv``."""

    cv: CrossValidator  # With just the folds that were needed, and their cached encodings.
    blend: Blend  # Fitted on all of ``cv.data``.
    predictions: np.ndarray  # The blend's, out of fold, for ``cv.rows(cv.all_folds)``.
    leaderboard: list[dict[str, Any]]
    best_single: Trial  # The best candidate on the target's own scale, with its fitted learners.
    family: str  # Of ``best_single``.
    interrupted: bool


def search_models(
    cv: CrossValidator,
    *,
    family: str | None = None,
    params: dict[str, Any] | None = None,
    budget: float | None = None,
    in_blocks: bool = False,
    lean: bool = False,
    monotonic: dict[str, int] | None = None,
    on_progress: OnProgress = lambda fraction, text: None,
) -> SearchResult:
    """Choose a model for ``cv.data``.

    Without a ``budget`` in seconds the clock plays no part, so a seed always gives the same model.
    ``in_blocks`` keeps to candidates that can be fitted a block at a time. ``lean`` tries only the
    likeliest, on fewer folds. Every candidate keeps to ``monotonic``, and so does their blend.
    The linear ``family`` gives one model, whose coefficients can be read.
    """
    metric = cv.metric
    # Right and wrong labels are too coarse to tell candidates apart; a threshold serves them later.
    objective = get_metric(None, metric.task) if metric.kind == "labels" else metric
    cv = dataclasses.replace(cv, folds=_needed_folds(cv, lean), metric=objective, cache={})
    effort = float(np.clip((budget or 5) / 5, 0.1, 1))
    presets = Presets(
        cv=cv,
        seed=cv.seed,
        effort=effort,
        in_blocks=in_blocks,
        lean=lean,
        monotonic=monotonic or {},
    )
    search, is_bounded = _Search(cv, budget, on_progress), not (family or params)
    try:
        for stage in stages(presets, family, params or {}, search.ranking, budget):
            if search.should_stop():
                break
            search.run(stage)
        on_progress(0.7, "Fitting the chosen model")
        is_late = search.spare_seconds() < -search.final_seconds / 2
        return search.result(metric, is_bounded, hurried=is_late)
    except KeyboardInterrupt:
        if not search.candidates:
            raise
        search.interrupted.set()
        return search.result(metric, is_bounded, hurried=True)


def _needed_folds(cv: CrossValidator, lean: bool) -> list[Fold]:
    """The last few folds (of a time series, the latest) that hold enough validation rows."""
    y, n_classes = cv.data.y, cv.data.n_classes
    for count in range(2, len(cv.folds)):
        rows = cv.rows(cv.all_folds[-count:])
        rarest = np.bincount(y[rows], minlength=n_classes).min() if n_classes else len(rows)
        if min(len(rows) / _ENOUGH_ROWS, rarest / _ENOUGH_OF_RAREST) >= (0.1 if lean else 1):
            return cv.folds[-count:]
    return cv.folds


class _Search:
    """The candidates that have been run, and the clock."""

    def __init__(self, cv: CrossValidator, budget: float | None, on_progress: OnProgress) -> None:
        self.cv, self.on_progress = cv, on_progress
        self.started, self.budget = time.perf_counter(), budget or np.inf
        self.final_seconds = 0.0  # An estimate for the two fits of the chosen blend.
        self.interrupted = threading.Event()
        self.candidates: list[Candidate] = []

    def spare_seconds(self) -> float:
        return self.budget - self.final_seconds - (time.perf_counter() - self.started)

    def should_stop(self) -> bool:
        """Time never stops the first candidate."""
        return self.interrupted.is_set() or (bool(self.candidates) and self.spare_seconds() < 0)

    def run(self, stage: list[Candidate]) -> None:
        """Run candidates side by side: on the workers of a cluster, if one is open."""
        if current_client() and len(stage) > 1:
            fraction = 1 - 0.8 ** len(self.candidates)
            self.on_progress(0.7 * fraction, "Trying models on the cluster")
            deadline = time.time() + self.spare_seconds()
            self.candidates += filter(None, map_workers(_run_until, stage, self.cv, deadline))
        else:
            self._run_on_threads(stage)
        best = self._best_single()
        for candidate in self.candidates:
            if candidate is not best:
                candidate.learners.clear()

    def _run_on_threads(self, stage: list[Candidate]) -> None:
        threads = min(thread_count(self.cv.n_jobs), 3)

        def finished() -> list[Candidate]:
            return [*self.candidates, *(candidate for candidate in stage if candidate.seconds)]

        def run(candidate: Candidate) -> None:
            elapsed = time.perf_counter() - self.started
            fraction = elapsed / self.budget or 1 - 0.8 ** len(finished())
            try:
                self.on_progress(0.7 * min(fraction, 1), candidate.name)
                run_candidate(candidate, self.cv, self.should_stop)
            except StoppedError:
                return
            except KeyboardInterrupt:
                self.interrupted.set()  # The other threads must hear of it before they are joined.
                raise
            longest = sorted(other.seconds for other in finished())[-4:]
            self.final_seconds = 3 * sum(longest) / len(self.cv.folds) / threads

        try:
            with serial_blas():
                map_threads(run, stage, self.cv.n_jobs)
        finally:
            self.candidates = finished()

    def ranking(self, metric: Metric | None = None) -> list[tuple[Candidate, float]]:
        """The candidates with their errors, best first. Ties in ``metric`` go by the objective."""
        cv = dataclasses.replace(self.cv, metric=metric) if metric else self.cv
        candidates = [one for one, _ in self.ranking()] if metric else self.candidates
        errors = np.nan_to_num([cv.error(one, cv.all_folds) for one in candidates], nan=np.inf)
        return sorted(zip(candidates, errors.tolist(), strict=True), key=lambda pair: pair[1])

    def _best_single(self) -> Candidate:
        """No penalty, if that costs next to nothing: only then do coefficients have intervals."""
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

    def result(self, metric: Metric, is_bounded: bool, hurried: bool) -> SearchResult:
        """In a hurry, the best candidate stands alone and is fitted just as it was tried."""
        cv, best = self.cv, self._best_single()
        contenders = [one for one, _ in self.ranking()[: 1 if hurried else _MAX_MEMBERS]]
        is_readable = not is_bounded and best.family == "linear"
        contenders = [best] if is_readable else contenders
        blend, shares, predictions = _blend(cv, contenders, is_bounded, is_readable, not hurried)
        # Learners that saw only a sample of their fold cannot stand for a fit to all of it.
        is_whole = all(len(training) <= (best.max_rows or np.inf) for training, _ in cv.folds)
        return SearchResult(
            cv=cv,
            blend=blend.fitted(cv.data, cv.n_jobs),
            predictions=predictions,
            leaderboard=self._leaderboard(metric, shares, predictions),
            best_single=Trial(
                estimator=best.tuned_pipeline(),
                cache_key=best.cache_key,
                learners=best.learners if is_whole else {},
            ),
            family=best.family,
            interrupted=self.interrupted.is_set(),
        )

    def _leaderboard(
        self, metric: Metric, shares: dict[Candidate, float], blended: np.ndarray
    ) -> list[dict[str, Any]]:
        cv, rows = self.cv, self.cv.rows(self.cv.all_folds)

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
            for candidate, _ in self.ranking(metric)
        ]
        if len(shares) > 1:
            seconds = sum(candidate.seconds for candidate in shares)
            entries.insert(0, entry("blend", "blend", blended, seconds=seconds, weight=0.0))
        return entries


def _run_until(candidate: Candidate, cv: CrossValidator, deadline: float) -> Candidate | None:
    try:
        with serial_blas():
            return run_candidate(candidate, cv, lambda: time.time() > deadline)
    except StoppedError:
        return None


def _blend(
    cv: CrossValidator,
    contenders: list[Candidate],
    is_bounded: bool,
    is_readable: bool,
    final: bool,
) -> tuple[Blend, dict[Candidate, float], np.ndarray]:
    """The unfitted blend, its members' shares, and its out-of-fold predictions."""
    data, rows = cv.data, cv.rows(cv.all_folds)
    y, weights = data.y[rows], data.weights_of(rows)
    each = {candidate: cv.predictions(candidate, cv.all_folds) for candidate in contenders}
    chosen = choose_weights(list(each.values()), y, weights, cv.metric, cv.is_time_series)
    shares = {one: float(share) for one, share in zip(contenders, chosen, strict=True) if share}
    members = [
        BlendMember(pipeline=one.tuned_pipeline(final), weight=share, log_target=one.log_target)
        for one, share in shares.items()
    ]
    blend = Blend(members=members, n_classes=data.n_classes)
    if is_bounded and not data.classes:
        is_precise = np.mean((each[contenders[0]] - y) ** 2) < 0.1 * y.var()
        blend.bounds = choose_bounds(data.y, may_extrapolate=is_precise or cv.is_time_series)
    if cv.metric.power and not is_readable:  # A mean of 0 would cost without limit.
        floor = min(1e-3 * np.average(data.y, weights=data.weights), data.y[data.y > 0].min())
        blend.bounds = np.maximum([0, np.inf] if blend.bounds is None else blend.bounds, floor)
    predictions = blend.combine([each[candidate] for candidate in shares])
    if data.classes and not is_readable:
        blend.calibration = fit_calibration(predictions, y, weights)
        predictions = calibrate(predictions, blend.calibration)
    return blend, shares, predictions
