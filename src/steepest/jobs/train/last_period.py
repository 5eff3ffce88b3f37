"""An unfinished last period, as in an export at midday, which would drag every forecast with it."""

import numpy as np

from steepest.jobs.scoring import HoldoutScores
from steepest.jobs.train.problem import Problem
from steepest.model_selection.dataset import Dataset
from steepest.report import number
from steepest.tables import Note

_MIN_PERIODS, _PERIODS_BEFORE = 8, 3
_USUAL_JUMP, _FAR = 0.95, 3.0  # A quantile of the jumps; normal noise never reaches this multiple.


def rows_to_refit(problem: Problem, test: HoldoutScores) -> tuple[Dataset, list[Note]]:
    """All, but for a last period whose mean test error jumps far more than any did before it."""
    rows, timeline, tested = problem.final, problem.timeline, problem.test_plan.timeline
    if rows.classes or not (timeline and timeline.column and tested):
        return rows, []
    is_dated = np.isfinite(tested.times)
    times, period = np.unique(tested.times[is_dated], return_inverse=True)
    if len(times) < _MIN_PERIODS:
        return rows, []
    actual, expected = (
        np.bincount(period, one[is_dated]) / np.bincount(period)
        for one in (test.rows.y, test.outputs)
    )
    errors = actual - expected
    before = np.lib.stride_tricks.sliding_window_view(errors[:-1], _PERIODS_BEFORE)
    jumps = errors[_PERIODS_BEFORE:] - np.median(before, axis=1)
    limit = max(_FAR * np.quantile(np.abs(jumps[:-1]), _USUAL_JUMP), np.abs(jumps[:-1]).max())
    if not abs(jumps[-1]) > max(limit, 0.01 * rows.y.std()):
        return rows, []
    is_last, name = timeline.times == times[-1], problem.target.name
    message = (
        f"In the last period ({timeline.column} {rows.frame[timeline.column].filter(is_last)[0]}), "
        f"{name!r} averages {number(actual[-1])} where about {number(actual[-1] - jumps[-1])} was "
        "to be expected. It may be unfinished, so the saved model did not learn from it. If the "
        "change is real, train again when a second period shows it."
    )
    return rows.take(np.flatnonzero(~is_last)), [Note("odd-last-period", (name,), message)]
