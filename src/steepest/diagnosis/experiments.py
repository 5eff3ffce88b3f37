"""The order of a diagnosis: fit the model and its references, then run all that rests on them."""

import functools
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from steepest.core.threads import serial_blas
from steepest.diagnosis import error_analysis
from steepest.diagnosis.advice.gains import (
    StepProposal,
    drop_redundant_switch,
    measure_gains,
    propose_switches,
)
from steepest.diagnosis.advice.search import StepSearch
from steepest.diagnosis.bias_variance import (
    AMPLE_ROWS,
    add_fit,
    baseline_as_error,
    indicated_step_kinds,
)
from steepest.diagnosis.checks.suite import data_checks
from steepest.diagnosis.forecast import add_forecast, learning_curve_trials
from steepest.diagnosis.introspection import family_of, learner_of
from steepest.diagnosis.pages.prediction_charts import series_chart
from steepest.diagnosis.records import Errors, Finding
from steepest.diagnosis.references import ReferenceModels
from steepest.diagnosis.results import Diagnosis
from steepest.diagnosis.validator import ScreeningValidator
from steepest.diagnosis.verdict import against_the_guess, leak_verdict, overrule
from steepest.model_selection.metrics import METRICS
from steepest.model_selection.trials import SkippedError, Trial, skip_on_error
from steepest.model_selection.trivial import Guess
from steepest.tables import Note

PARTS = ("verdict", "forecast", "findings")
NamedJob = tuple[str, Callable[[], Any]]  # The name is its key in ``Diagnosis.skipped``.


@dataclass(frozen=True, kw_only=True)
class DiagnosisRequest:
    """What to diagnose, and how far to go."""

    cv: ScreeningValidator
    main: Trial  # What is refitted.
    final: Trial  # The user's model: ``main``, or the predictions of a blend that it stands for.
    baseline: float | None = None  # The score that the user thinks achievable.
    X_with_source: pl.DataFrame | None = None  # If the groups' column is no feature: X with it.
    known: Collection[str] = ()  # Columns that are known in time, and so are no leaks.
    has_test_rows: bool = False  # Then those, and not the folds, are set against the guess.
    notes: Sequence[Note] = ()  # What the reader decided about the table.
    n_rows: int | None = None  # How many rows the user has, if the validator holds only some.
    first_row: int = 0  # The number by which the user knows the first row.
    may_change_metric: bool = False  # Whether the Brier score may replace an infinite log loss.
    is_tuned: bool = False  # Whether the model has already beaten the reference families.
    parts: Collection[str] = PARTS
    max_hyperparameters: int = 4  # How many are varied.
    may_rebuild: bool = True  # Whether a next step may add steps to the pipeline.
    may_engineer: bool = True  # Whether to look for formulas of the columns.
    on_progress: Callable[[float], object] = lambda share: None


def run_experiments(request: DiagnosisRequest) -> Diagnosis:
    """Run the parts that were asked for. What cannot be measured is listed in ``skipped``."""
    cv = request.cv
    result = Diagnosis(
        model=type(learner_of(request.main.estimator)).__name__,
        metric=cv.metric,
        rows=request.n_rows or len(cv.data),
        validation=cv.plan.reason,
        first_row=request.first_row,
        findings=[
            Finding("missing-marker", list(note.columns), note.message, evidence={})
            for note in request.notes
            if note.code in ("missing-marker", "suspect-value")
        ],
    )
    # Refits on few rows, or at odd settings, warn of things that the user did not ask for.
    with warnings.catch_warnings(), serial_blas(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            references = _fit_models(request, result)
            result.errors, guess = _measure_errors(request, result)
        except SkippedError as reason:
            result.skipped["Everything"] = str(reason)
            result.reason = f"Nothing could be measured: {reason}."
            return result
        request.on_progress(0.3)
        _run_parts(request, references, result.errors, result)
        if "verdict" in request.parts:
            _conclude(request, result.errors, guess, result)
        charts = functools.partial(_analyse_errors, request, guess, result)
        _attempt(result, "Charts of the predictions", charts)
    for part in PARTS:
        if part not in request.parts:
            result.skipped[part.capitalize()] = "not asked for"
    return result


def _fit_models(request: DiagnosisRequest, result: Diagnosis) -> ReferenceModels:
    """Fit the model and the references, and give up the folds on which the model fails."""
    cv, main = request.cv, request.main
    if not cv.folds:
        raise SkippedError("there are too few rows to hold some out")
    main.keep_models = main.score_training = True
    compete = "verdict" in request.parts and not request.is_tuned
    references = ReferenceModels(cv, main.estimator, compete=compete)
    needed = references.trials.values() if set(request.parts) - {"forecast"} else ()
    cv.run([main, *needed], cv.measuring_folds)
    if main.failures:
        first_failure = main.failures[min(main.failures)]
        if not main.fits:
            raise SkippedError(first_failure)
        result.skipped["Some folds"] = first_failure
        cv.restrict_to(main.fits)
    return references


def _measure_errors(request: DiagnosisRequest, result: Diagnosis) -> tuple[Errors, Trial]:
    """The errors, and the trivial model's predictions."""
    cv, folds = request.cv, request.cv.measuring_folds
    if request.may_change_metric and cv.metric.name == "log_loss":
        y, probabilities = cv.data.y[cv.rows(folds)], cv.predictions(request.final, folds)
        # A probability of 0 for one actual class makes the log loss infinite.
        if not probabilities[np.arange(len(y)), y].all():
            cv.metric = result.metric = METRICS["brier"]
    validation = cv.interval(request.final, folds)
    name, guess = cv.best_guess()
    errors = Errors(
        validation=validation.value,
        low=validation.low,
        high=validation.high,
        training=cv.training_error(request.main, folds),
        trivial=cv.error(guess, folds),
        guess=name,
        rows=len(cv.rows(folds)),
    )
    if not np.isfinite([errors.validation, errors.training]).all():
        raise SkippedError(f"the {cv.metric.label} has no value on these rows")
    return errors, guess


def _run_parts(
    request: DiagnosisRequest, references: ReferenceModels, errors: Errors, result: Diagnosis
) -> None:
    """Run the refits of all parts in one pool, then draw each part's conclusions."""
    cv, main, final, parts = request.cv, request.main, request.final, request.parts
    result.references = {
        family: cv.error(trial, cv.measuring_folds)
        for family, trial in references.competitors().items()
    }
    baseline = baseline_as_error(request.baseline, cv.metric, errors.trivial)
    indicated = indicated_step_kinds(result, baseline, request.is_tuned)
    search = StepSearch(cv, main, references, indicated)

    checks: Sequence[NamedJob] = ()
    searches: Sequence[NamedJob] = ()
    if "findings" in parts:
        checks = data_checks(
            cv, main, final, references, request.X_with_source, request.known, result
        )
    if "verdict" in parts:
        searches = search.jobs(
            request.max_hyperparameters, request.may_rebuild, request.may_engineer
        )
    curve_trials = learning_curve_trials(cv, main) if "forecast" in parts else []
    curve_fits = [("", functools.partial(cv.run, [fit], cv.curve_folds)) for fit in curve_trials]
    outcomes = _attempt_all(cv, result, [*checks, *searches, *curve_fits])
    request.on_progress(0.8)

    findings = [finding for outcome in outcomes[: len(checks)] for finding in outcome or ()]
    result.findings = findings + result.findings
    if "forecast" in parts:
        _attempt(result, "Forecast", lambda: add_forecast(result, cv, main, curve_trials))
    if "verdict" in parts:
        family = family_of(main.estimator)
        proposals = [outcome for outcome in outcomes if isinstance(outcome, StepProposal)]
        proposals += propose_switches(references)
        result.next_steps = measure_gains(cv, proposals, main, final, indicated)
        add_fit(result, cv, family, baseline, request.is_tuned)
        result.next_steps = drop_redundant_switch(result.next_steps, family)
        for index, step in enumerate(result.next_steps):
            step.how = step.how or f"model = diagnosis.next_steps[{index}].estimator"
        result.curves += search.validation_curves(cv.error(final, cv.measuring_folds))


def _conclude(request: DiagnosisRequest, errors: Errors, guess: Trial, result: Diagnosis) -> None:
    cv = request.cv
    overrule(result, leak_verdict(result))
    # A fault of the fit already says no, and says why.
    if not request.has_test_rows and result.fit in ("good", "unclear"):
        gain = cv.gain(guess, request.final, cv.measuring_folds)
        verdict = against_the_guess(
            cv.metric, errors.validation, errors.guess, gain, errors.rows, "validation row"
        )
        if verdict and gain.value > 0 and errors.rows < AMPLE_ROWS:
            verdict = verdict._replace(code="unclear")
        overrule(result, verdict)


def _analyse_errors(request: DiagnosisRequest, guess: Trial, result: Diagnosis) -> None:
    cv, main = request.cv, request.main
    predictions = cv.predictions(request.final, cv.measuring_folds)
    has_probabilities = hasattr(main.estimator, "predict_proba")
    error_analysis.add_error_analysis(result, cv, predictions, has_probabilities)
    if cv.is_time_series and cv.plan.timeline and result.errors:
        rows = cv.rows(cv.measuring_folds)
        naive = Guess(result.errors.guess, cv.predictions(guess, cv.measuring_folds))
        timeline, scored = cv.plan.timeline.take(rows), cv.data.select([]).take(rows)
        result.series_chart = series_chart(scored, timeline, predictions, naive, cv.metric.positive)
    model = main.fits[cv.screening_folds[0]].model
    boundary = functools.partial(error_analysis.decision_boundary, cv, model)
    result.prediction_charts += _attempt(result, "Decision boundary", boundary) or []


def _attempt(result: Diagnosis, name: str, job: Callable[[], Any]) -> Any:
    """What ``job`` returns, or None if it fails: one odd column must not end the diagnosis."""
    try:
        with skip_on_error("the check"):
            return job()
    except SkippedError as reason:
        result.skipped[name] = str(reason)
        return None


def _attempt_all(cv: ScreeningValidator, result: Diagnosis, jobs: list[NamedJob]) -> list[Any]:
    outcomes = cv.map([functools.partial(_attempt, result, *job) for job in jobs])
    # Threads finish in any order, but the result must not depend on it.
    order = {name: index for index, (name, _) in enumerate(jobs)}
    result.skipped = dict(sorted(result.skipped.items(), key=lambda item: order.get(item[0], -1)))
    return outcomes
