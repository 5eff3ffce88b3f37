"""Training for one target: search, score, refit and diagnose."""

import numpy as np

from steepest.automl.search import SearchResult, search_models
from steepest.core.progress import OnProgress
from steepest.jobs.results import Score
from steepest.jobs.scoring import score_rows
from steepest.jobs.train.diagnosis import diagnose_training
from steepest.jobs.train.problem import Problem
from steepest.jobs.train.streaming import family_that_fits, refit_on_all_blocks
from steepest.jobs.train.target_result import TargetResult
from steepest.jobs.train.thresholds import Threshold, ThresholdRule, choose_threshold
from steepest.model_selection.dataset import Dataset
from steepest.model_selection.dependence import timestamps
from steepest.models.conformal import ConformalIntervals
from steepest.models.explanation import choose_background
from steepest.models.supervised import Predictor
from steepest.report.formatting import count
from steepest.tables import Note

_NO_TIME = 1e-3  # A budget within which the search makes just its first model.


def fit_target(
    problem: Problem, budget: float | None, hurry: bool, on_progress: OnProgress
) -> TargetResult:
    """Ctrl-C after the first model keeps what is done. In a ``hurry``, that model is all."""
    options = problem.options
    search_share = 0.6 if options.diagnose else 0.85
    search = search_models(
        problem.cv,
        family=family_that_fits(problem),
        params=options.params,
        budget=_NO_TIME if hurry else budget,
        in_blocks=problem.source.is_sampled,
        lean=problem.is_large and budget is None,
        on_progress=lambda fraction, text: on_progress(search_share * fraction, text),
    )
    hurry = hurry or search.interrupted
    try:
        result = _score(problem, search)
    except KeyboardInterrupt:
        result, hurry = _score(problem, search), True
    try:
        if not hurry:
            on_progress(search_share, "Refitting on all rows")
            _refit(problem, result)
        if options.diagnose and not hurry:
            result.diagnosis = diagnose_training(
                problem,
                search,
                result.predictor.metric(),
                lambda fraction: on_progress(0.7 + 0.3 * fraction, "Diagnosing"),
            )
    except KeyboardInterrupt:
        hurry = True
    ranked = list(result.diagnosis.importances) if result.diagnosis else []
    result.predictor.background = choose_background(problem.cv.data, ranked)
    if hurry:
        fitted = count(result.fitted_rows, "row")
        message = f"Stopped by Ctrl-C: this is the best model so far, fitted on {fitted}."
        result.notes.append(Note("interrupted", (), message))
        result.interrupted = True
    return result


def _score(problem: Problem, search: SearchResult) -> TargetResult:
    """Settle what rests on the validation rows, and then score the test rows."""
    target, metric = problem.target, problem.cv.metric
    validation_rows = search.cv.rows(search.cv.all_folds)
    validation = problem.cv.data.take(validation_rows)
    predictor = Predictor(
        target=target,
        features=problem.features,
        estimator=search.blend,
        metric_name=metric.name,
        trivial=_trivial(problem, problem.training),
        description=" + ".join(entry["name"] for entry in search.leaderboard if entry["weight"]),
    )
    notes, threshold = list(problem.notes), None
    if target.n_classes == 2:
        threshold = _threshold(problem, validation, search.predictions)
        predictor.threshold = threshold.value
        if not threshold.met:
            message = f"The requirement is not met: the threshold is set {threshold.reason}."
            notes.append(Note("threshold-unmet", (target.name,), message))
    test = score_rows(predictor, problem.test, problem.test_units, seed=problem.options.seed)
    if target.task == "regression":
        predictor.intervals = _intervals(problem, validation_rows, search.predictions, test.outputs)
    validated = predictor.metric().score(validation.y, search.predictions, validation.weights)
    notes += _disagreement(problem, test.scores[metric.name], validated, len(validation))
    return TargetResult(
        predictor=predictor,
        test=test,
        plan=problem.cv.plan,
        test_was_given=problem.test_was_given,
        folds=len(search.cv.folds),
        threshold=threshold,
        leaderboard=search.leaderboard,
        notes=notes,
        fitted_rows=len(problem.training),
    )


def _refit(problem: Problem, result: TargetResult) -> None:
    """Replace the scored model by one that has learnt from all the rows there are."""
    if problem.source.is_sampled:
        refit_on_all_blocks(problem, result)
    elif not problem.test_was_given:
        predictor, rows = result.predictor, problem.final.select(problem.features)
        blend = predictor.estimator.fitted(rows, problem.options.n_jobs)
        predictor.estimator, predictor.trivial = blend, _trivial(problem, rows)
        result.fitted_rows = len(rows)


def _trivial(problem: Problem, rows: Dataset) -> np.ndarray | float:
    return problem.cv.metric.trivial(rows.y, rows.weights, n_classes=rows.n_classes)


def _threshold(problem: Problem, rows: Dataset, probabilities: np.ndarray) -> Threshold:
    rule, metric = problem.options.threshold_rule, problem.cv.metric
    if rule.name == "default" and metric.name in ("f1", "accuracy", "balanced_accuracy"):
        rule = ThresholdRule(metric.name)
    positive = problem.target.positive
    return choose_threshold(rule, rows.y == positive, probabilities[:, positive], rows.weights)


def _intervals(
    problem: Problem, rows: np.ndarray, predictions: np.ndarray, test_predictions: np.ndarray
) -> ConformalIntervals:
    """From the validation ``rows``; of a time series, also from the test rows, once scored."""
    plan, y, test = problem.cv.plan, problem.training.y[rows], problem.test
    if plan.kind != "time":
        return ConformalIntervals.fit(y, predictions)
    order, time = np.argsort(plan.unit[rows], kind="stable"), plan.column_for("time")
    y, predictions = y[order], predictions[order]
    if not problem.test_was_given:
        order = np.argsort(timestamps(test.frame, time) if time else test.positions)
        y, predictions = np.r_[y, test.y[order]], np.r_[predictions, test_predictions[order]]
    frame = problem.final.frame[problem.features]
    return ConformalIntervals.fit_in_time(y, predictions, frame, time)


def _disagreement(problem: Problem, score: Score, validated: float, rows: int) -> list[Note]:
    """A note if the test rows disagree widely with the validation rows."""
    metric = problem.cv.metric
    tested, expected, trivial = map(metric.to_error, (score.value, validated, score.trivial))
    gap = abs(tested - expected)
    if not (gap > 0.5 * min(tested, expected) and gap > 0.1 * trivial):
        return []
    why = "Expect the truth to lie between: a few rows can sway either score."
    if problem.cv.is_time_series:
        why = "The series changes with time, so the next period may differ again."
    elif problem.test_was_given:
        why = "The test rows may be of another kind than the training rows."
    message = (
        f"The {metric.label} is {metric.format_error(tested)} on the test rows, but "
        f"{metric.format_error(expected)} on {count(rows, 'validation row')}. {why}"
    )
    return [Note("test-differs", (), message)]
