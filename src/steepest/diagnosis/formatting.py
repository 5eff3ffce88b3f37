"""Errors as text, in the metric's own units."""

from steepest.model_selection.metrics import Metric
from steepest.report.formatting import number, score_number


def format_as_score(metric: Metric, error: float) -> str:
    return score_number(metric.to_error(error)) if metric.higher_is_better else number(error)


def format_range(metric: Metric, *errors: float) -> str:
    """Such as "0.81 to 0.86", the lower score first."""
    ordered = sorted(errors, key=metric.to_error)
    return " to ".join(format_as_score(metric, error) for error in ordered)
