"""Training for one target: search, score, refit and diagnose."""

from dataclasses import replace
from time import perf_counter

import numpy as np

from steepest.automl.search import SearchResult, search_models
from steepest.core.memory import TABLE_COPIES
from steepest.core.progress import OnProgress
from steepest.diagnosis.verdict import overrule
from steepest.jobs.scoring import score_rows
from steepest.jobs.train.derive import inputs_of, needed_for
from steepest.jobs.train.diagnosis import diagnose_training, notes_on_time, take_advice
from steepest.jobs.train.holdout import judge_holdout
from steepest.jobs.train.last_period import rows_to_refit
from steepest.jobs.train.problem import Problem
from steepest.jobs.train.streaming import family_that_fits, refit_on_all_blocks
from steepest.jobs.train.target_result import TargetResult
from steepest.jobs.train.telling_words import find_telling_words
from steepest.jobs.train.thresholds import Threshold, ThresholdRule, choose_threshold
from steepest.model_selection.dataset import Dataset
from steepest.model_selection.dependence import timestamps
from steepest.model_selection.trials import Trial
from steepest.model_selection.trivial import TrivialModel
from steepest.models.coefficients import coefficient_table, readable_pipeline
from steepest.models.conformal import ConformalIntervals
from steepest.models.explanation import choose_background
from steepest.models.supervised import Predictor
from steepest.report.formatting import count
from steepest.tables import Note

_NO_TIME = 1e-3  # A budget within which the search makes just its first model.
_DIAGNOSIS_FITS = 12  # About how many fits of the best candidate on a fold a diagnosis makes.
_MAX_STEPS_TAKEN = 2


def fit_target(
    problem: Problem, deadline: float | None, hurry: bool, on_progress: OnProgress
) -> TargetResult:
    """Ctrl-C after the first model keeps what is done. In a ``hurry``, that model is all."""
    options = problem.options
    search_share = 0.6 if options.diagnose else 0.85
    budget = deadline and max(deadline - perf_counter(), _NO_TIME)
    search = search_models(
        problem.cv,
        family=family_that_fits(problem),
        params=options.params,
        budget=_NO_TIME if hurry else budget and budget * _share_in_memory(problem),
        diagnosis_fits=_DIAGNOSIS_FITS * options.diagnose,
        in_blocks=problem.source.is_sampled,
        spare_bytes=_spare_bytes(problem),
        lean=problem.is_large and deadline is None,
        monotonic=problem.monotonic,
        on_progress=lambda fraction, text: on_progress(search_share * fraction, text),
    )
    hurry = hurry or search.interrupted
    try:
        result = _score(problem, search)
    except KeyboardInterrupt:
        result, hurry = _score(problem, search), True

    def finish(search: SearchResult, result: TargetResult) -> None:
        on_progress(search_share, "Refitting on all rows")
        if deadline and perf_counter() > deadline and _can_spare_refit(problem):
            message = "The budget left no time to refit the model with the test rows."
            result.notes.append(Note("out-of-time", (), message))
        else:
            _refit(problem, result)
        if options.diagnose:
            result.diagnosis = diagnose_training(
                problem,
                search,
                result.predictor.metric(),
                deadline,
                lambda fraction: on_progress(0.7 + 0.3 * fraction, "Diagnosing"),
            )

    try:
        if not hurry:
            finish(search, result)
        for _ in range(_MAX_STEPS_TAKEN):
            if not (improved := take_advice(problem, search, result.diagnosis)):
                break
            finish(improved, new_result := _score(problem, improved))
            search, result = improved, new_result
    except KeyboardInterrupt:
        hurry = True
    result.notes += [Note("applied-step", (), text) for text in search.applied]
    result.objection, notes = judge_holdout(
        problem, result.test, result.validation, result.validated_rows
    )
    result.notes += notes
    if result.diagnosis:
        overrule(result.diagnosis, result.objection)
        result.notes += notes_on_time(result.diagnosis)
    ranked = list(result.diagnosis.importances) if result.diagnosis else []
    result.predictor.background = choose_background(
        problem.training.select(problem.inputs), inputs_of(ranked, options.derived)
    )
    _add_coefficients(problem, result)
    result.telling_words = find_telling_words(
        result.predictor.estimator, search.text_scores, problem.training, problem.target
    )
    if hurry:
        fitted = count(result.fitted_rows, "row")
        message = f"Stopped by Ctrl-C: this is the best model so far, fitted on {fitted}."
        result.notes.append(Note("interrupted", (), message))
        result.interrupted = True
    return result


def _can_spare_refit(problem: Problem) -> bool:
    """A forecast needs the latest rows, and a streamed table those beyond its sample."""
    return not (problem.timeline or problem.source.is_sampled or problem.test_was_given)


def _spare_bytes(problem: Problem) -> float:
    """The memory that the table's copies leave. A sample is drawn with room for any candidate."""
    if problem.source.is_sampled:
        return np.inf
    return problem.options.memory.room - TABLE_COPIES * problem.final.frame.estimated_size()


def _share_in_memory(problem: Problem) -> float:
    """Of a budget. The rest is for the fit on a table that is read in blocks."""
    return len(problem.final) / problem.source.n_rows if problem.source.is_sampled else 1.0


def _score(problem: Problem, search: SearchResult) -> TargetResult:
    """Settle what rests on the validation rows, and then score the test rows."""
    target, metric = problem.target, problem.cv.metric
    validation_rows = search.cv.rows(search.cv.all_folds)
    validation = problem.cv.data.take(validation_rows)
    predictor = Predictor(
        target=target,
        features=problem.inputs,
        estimator=search.blend,
        metric_name=metric.name,
        trivial=TrivialModel.fit(problem.training, metric, problem.cv.plan.timeline),
        costs=problem.options.threshold_rule.costs,
        description=" + ".join(entry["name"] for entry in search.leaderboard if entry["weight"]),
        exposure=problem.options.roles.exposure,
        monotonic=problem.options.monotonic or None,
        derived=needed_for(problem.features, problem.options.derived) or None,
    )
    notes, threshold = list(problem.notes), None
    if target.n_classes == 2:
        threshold = _threshold(problem, validation, search.predictions)
        predictor.threshold = threshold.value
        if not threshold.met:
            message = f"The requirement is not met: the threshold is set {threshold.reason}."
            notes.append(Note("threshold-unmet", (target.name,), message))
    test = score_rows(predictor, problem.test, problem.test_plan, seed=problem.options.seed)
    if target.task == "regression":
        predictor.intervals = _intervals(
            problem, predictor, validation_rows, search.predictions, test.outputs
        )
    cv = replace(search.cv, metric=predictor.metric())
    validated = cv.interval(Trial(fits=cv.as_fits(search.predictions)), cv.all_folds)
    # The model has one validation score, which is that after calibration and at its threshold.
    own = next(
        entry for entry in search.leaderboard if entry["weight"] == 1 or entry["family"] == "blend"
    )
    own["score"] = metric.to_error(validated.value)
    return TargetResult(
        predictor=predictor,
        test=test,
        plan=problem.cv.plan,
        test_was_given=problem.test_was_given,
        folds=len(search.cv.folds),
        threshold=threshold,
        leaderboard=search.leaderboard,
        validation=validated,
        validated_rows=len(validation),
        response=predictor.response(problem.training.frame[validation_rows], search.predictions),
        notes=notes,
        fitted_rows=len(problem.training),
    )


def _refit(problem: Problem, result: TargetResult) -> None:
    """Replace the scored model by one that has learnt from all the rows there are."""
    if problem.source.is_sampled:
        refit_on_all_blocks(problem, result)
    elif not problem.test_was_given:
        predictor, (rows, notes) = result.predictor, rows_to_refit(problem, result.test)
        rows = rows.select(problem.features)
        blend = predictor.estimator.fitted(rows, problem.options.n_jobs)
        final = problem.final.select(problem.features)
        trivial = TrivialModel.fit(final, problem.cv.metric, problem.timeline)
        result.notes += notes
        predictor.estimator, predictor.trivial = blend, trivial
        result.fitted_rows = len(rows)


def _add_coefficients(problem: Problem, result: TargetResult) -> None:
    """Intervals need the very rows of the fit, which a streamed table does not have at hand."""
    predictor, rows, units = result.predictor, None, None
    if (pipeline := readable_pipeline(predictor.estimator)) is None:
        return
    if result.fitted_rows == len(problem.final) and not problem.source.is_sampled:
        rows = problem.final.select(problem.features)
        residuals = rows.residuals(np.arange(len(rows)), predictor.outputs(problem.final.frame))
        units = problem.final_plan.units(residuals=residuals)
    predictor.coefficients = coefficient_table(pipeline, problem.target, rows, units)


def _threshold(problem: Problem, rows: Dataset, probabilities: np.ndarray) -> Threshold:
    rule, metric = problem.options.threshold_rule, problem.cv.metric
    if rule.name == "default" and metric.name in ("f1", "accuracy", "balanced_accuracy"):
        rule = ThresholdRule(metric.name)
    positive = problem.target.positive
    return choose_threshold(rule, rows.y == positive, probabilities[:, positive], rows.weights)


def _intervals(
    problem: Problem,
    predictor: Predictor,
    rows: np.ndarray,
    predictions: np.ndarray,
    test_predictions: np.ndarray,
) -> ConformalIntervals:
    """From the validation ``rows``; of a time series, also from the test rows, once scored."""
    plan, test = problem.cv.plan, problem.test
    exposures = np.broadcast_to(predictor.exposures(problem.training.frame), len(plan))[rows]
    y, predictions = problem.training.y[rows] * exposures, predictions * exposures
    if plan.kind != "time":
        return ConformalIntervals.fit(y, predictions)
    order, time = np.argsort(plan.unit[rows], kind="stable"), plan.column_for("time")
    y, predictions = y[order], predictions[order]
    if not problem.test_was_given:
        order = np.argsort(timestamps(test.frame, time) if time else test.positions)
        later = (np.stack([test.y, test_predictions]) * predictor.exposures(test.frame))[:, order]
        y, predictions = np.r_[y, later[0]], np.r_[predictions, later[1]]
    frame = problem.final.frame[problem.inputs]
    intervals = ConformalIntervals.fit_in_time(y, predictions, frame, time)
    amounts = problem.final.y * predictor.exposures(problem.final.frame)
    return intervals.with_series(frame, plan.timeline.keys if plan.timeline else (), amounts)
