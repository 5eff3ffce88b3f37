"""Find out whether rows depend on each other: in time, through a shared source, or as copies."""

from steepest.model_selection.dependence.duplicates import find_duplicates
from steepest.model_selection.dependence.near_copies import find_near_copies
from steepest.model_selection.dependence.panels import find_series_keys
from steepest.model_selection.dependence.sources import RepeatedSource, find_source
from steepest.model_selection.dependence.time_columns import is_time_like, is_year, timestamps
from steepest.model_selection.dependence.time_series import (
    find_time_column,
    is_series_in_row_order,
)

__all__ = [
    "RepeatedSource",
    "find_duplicates",
    "find_near_copies",
    "find_series_keys",
    "find_source",
    "find_time_column",
    "is_series_in_row_order",
    "is_time_like",
    "is_year",
    "timestamps",
]
