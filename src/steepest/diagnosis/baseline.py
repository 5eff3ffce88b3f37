"""The baseline: the error thought achievable. The user gives it, or the best refit sets it."""

import math

from steepest.core.errors import SteepestError
from steepest.core.validation import check_number
from steepest.diagnosis.records import NO_BETTER_MODEL, Step
from steepest.model_selection.metrics import Estimate, Metric


def check_baseline(baseline: float | None, metric: Metric) -> None:
    check_number("The baseline", baseline, optional=True)
    if baseline is not None and not 0 <= metric.to_error(baseline) < math.inf:
        limit = "at most 1" if metric.higher_is_better else "0 or more"
        raise SteepestError(
            f"The baseline is a value of the {metric.label}, so it must be {limit}; got "
            f"{baseline:g}."
        )


def baseline_as_error(baseline: float | None, metric: Metric, trivial: float) -> float | None:
    """The user's baseline, which is a score, as an error."""
    if baseline is None:
        return None
    error = metric.to_error(baseline)
    # As an accuracy, 0.05 is worse than guessing: it can only be meant as an error rate.
    return baseline if metric.is_proportion and baseline < trivial <= error else error


def best_refit(steps: list[Step], family: str, n_rows: int) -> tuple[Estimate, str]:
    """The gain and the name of the best step that was measured on all ``n_rows``.

    ``steps`` are sorted by gain. If none helped, the name is ``NO_BETTER_MODEL``.
    """
    # A flexible model is not too simple just because an engineered column would help it.
    comparable = [
        step for step in steps if step.rows == n_rows and (step.kind != "add" or family == "linear")
    ]
    if not comparable:
        return Estimate(0.0, 0.0, 0.0), NO_BETTER_MODEL
    best = next((step for step in comparable if step.helped), comparable[0])
    gain = Estimate(best.gain, best.low, best.high)
    if not best.helped:
        return gain, NO_BETTER_MODEL
    if best.kind == "switch":
        return gain, best.action.removeprefix("Switch to ")
    return gain, "a changed version of it"
