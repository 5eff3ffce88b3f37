"""What the test rows say against a model: that it loses to a guess, or differs from validation."""

import numpy as np
import polars as pl

from steepest.diagnosis.verdict import DOES_NOT_HOLD, NO_BETTER, Verdict
from steepest.jobs.scoring import HoldoutScores
from steepest.jobs.train.problem import Problem
from steepest.model_selection.dependence import is_time_like
from steepest.model_selection.intervals import Estimate, as_error, score_interval
from steepest.model_selection.shift import shifted_columns
from steepest.report import count, listed, number, percent
from steepest.tables import Note

# The chosen model is a little lucky on the rows that chose it, so a smaller gap is no news.
_MIN_RATIO = 1.15
_MIN_UNSEEN = 0.02
_MIN_TARGET_SHIFT = 0.2  # In standard deviations of the target.
_LINK_CHANGED = "No column has moved much, so their link to the target has changed, or its noise."
_EASIER = "The tested model had more rows to learn from, and the test rows may be easier ones."


def judge_holdout(
    problem: Problem, test: HoldoutScores, validation: Estimate, n_validated: int
) -> tuple[Verdict | None, list[Note]]:
    """The verdict against the model, if there is one. ``validation`` is an error."""
    metric, score = test.metrics[problem.cv.metric.name], test.scores[problem.cv.metric.name]
    tested = as_error(metric, Estimate(score.value, score.low, score.high))
    if problem.cv.is_time_series:
        # Errors that grow through the test period widen its interval, yet are the very evidence.
        rows, units = test.rows, problem.test_plan.units()
        tested = as_error(metric, score_interval(metric, rows.y, test.outputs, rows.weights, units))
    verdict = test.against_the_guess("test row")
    if verdict and verdict.code == NO_BETTER and validation.high < metric.to_error(score.trivial):
        figure = metric.format_error(validation.value)
        doubt = f"In validation the {metric.label} was {figure}, so more test rows may show a gain."
        verdict = verdict._replace(reason=f"{verdict.reason} {doubt}")
    is_worse, is_better = _exceeds(tested, validation), _exceeds(validation, tested)
    # Two scores that are both all but perfect can differ by any factor.
    is_visible = abs(tested.value - validation.value) > 0.01 * metric.to_error(score.trivial)
    if not (is_visible and (is_worse or is_better)):
        return verdict, []
    reason = (
        f"The {metric.label} is {metric.format_error(tested.value)} on the test rows, but "
        f"{metric.format_error(validation.value)} on {count(n_validated, 'validation row')}. "
        f"{_what_shifted(problem, test) or (_LINK_CHANGED if is_worse else _EASIER)}"
    )
    if is_worse and verdict is None:
        return Verdict(DOES_NOT_HOLD, reason), []
    return verdict, [Note("test-differs", (), reason)]


def _exceeds(larger: Estimate, smaller: Estimate) -> bool:
    """Whether the difference is sizeable, and outside its 95% interval by Newcombe's method."""
    noise = np.hypot(larger.value - larger.low, smaller.high - smaller.value)
    return bool(larger.value > max(smaller.value + noise, _MIN_RATIO * smaller.value))


def _what_shifted(problem: Problem, test: HoldoutScores) -> str:
    before, after, target = problem.training, test.rows, problem.target
    keys = problem.cv.plan.columns
    names = [
        one for one in problem.features if not (one in keys or is_time_like(before.frame[one]))
    ]
    sentences = []
    if shifted := shifted_columns(before.frame.select(names), after.frame.select(names)):
        sentences.append(f"The test rows have other values of {listed(map(repr, shifted))}.")
    for name in (name for name in names if before.frame[name].dtype == pl.String):
        seen = before.frame[name]
        unseen = float(
            np.mean(~after.frame[name].is_in(seen.unique().implode()).fill_null(True).to_numpy())
        )
        # By Good and Turing, new values turn up about as often as single ones did.
        if unseen > _MIN_UNSEEN + 3 * seen.is_unique().to_numpy().mean():
            sentences.append(f"{percent(unseen)} of the test rows have a new {name!r}.")
    earlier, later = (rows.outcomes(np.arange(len(rows))) for rows in (before, after))
    noise = 3 * np.sqrt(1 / len(earlier) + 1 / len(later))
    shifts = np.abs(later.mean(0) - earlier.mean(0)) / np.maximum(earlier.std(0), 1e-300)
    place = target.positive if target.n_classes == 2 else int(shifts.argmax())
    if shifts[place] > max(_MIN_TARGET_SHIFT, noise):
        means = earlier[:, place].mean(), later[:, place].mean()
        if before.classes:
            what, (old, new) = f"share of {before.classes[place]!r}", map(percent, means)
        else:
            what, (old, new) = f"mean of {target.name!r}", map(number, means)
        sentences.append(f"The {what} moved from {old} to {new}.")
    return " ".join(sentences)
