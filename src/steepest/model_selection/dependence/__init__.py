"""Find out whether rows depend on each other: in time, through a shared source, or as copies."""

from steepest.model_selection.dependence.series import (
    find_time,
    is_calendar,
    moments,
    runs_in_row_order,
)
from steepest.model_selection.dependence.sources import Source, find_source
from steepest.model_selection.dependence.twins import find_twins

__all__ = [
    "Source",
    "find_source",
    "find_time",
    "find_twins",
    "is_calendar",
    "moments",
    "runs_in_row_order",
]
