"""Missing markers: sentinel numbers such as -200 from a sensor or 99 in a survey.

A marker is a conventional code that lies far outside all the other values. Zero, a round cap and
anything close to the rest of its column are real values.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from steepest.tables.series import distinct, non_null_values

_MAX_DISTINCT = 20
_NINES = re.compile(r"-?9+(\.9+)?|-?99+[6-8]|9[78]|-(77+|88+)|(777+|888+)")
_ROUND_NEGATIVE = re.compile(r"-[1-9]0*")
_TYPE_LIMITS = (32767, -32767, -32768, 65535, 2**31 - 1, -(2**31), 2**32 - 1)


@dataclass(slots=True)
class NumberSummary:
    """``low`` and ``high`` bound all values but the ``outliers``, which may be missing markers."""

    n_rows: int
    n_values: int = 0
    has_fractions: bool = False
    low: float = np.inf
    high: float = -np.inf
    outliers: dict[float, int] = field(default_factory=dict)  # With their counts.
    distinct: set[float] | None = None  # Only if they are few and some are outliers.

    @property
    def is_constant(self) -> bool:
        one_value = len(self.distinct or ()) == 1 if self.outliers else self.low == self.high
        return not self.n_values or (one_value and self.n_values == self.n_rows)


def summarise_numbers(column: pl.Series, markers: Sequence[float] = ()) -> NumberSummary:
    """``column`` has no NaN, and is Int64 if all its values are whole."""
    n_rows, low, high = len(column), column.min(), column.max()
    if not isinstance(low, int | float) or not isinstance(high, int | float):
        return NumberSummary(n_rows)
    summary = NumberSummary(
        n_rows, n_values=column.count(), has_fractions=type(low) is float, low=low, high=high
    )
    if not (markers or could_be_marker(low) or could_be_marker(high)):
        return summary
    summary.distinct, values = few_distinct(column), non_null_values(column)
    for marker in markers:
        summary.outliers[marker] = int((values == marker).sum())
        values = values[values != marker]
    while len(values):
        summary.low, summary.high = values.min().item(), values.max().item()
        extremes = [extreme for extreme in {summary.low, summary.high} if could_be_marker(extreme)]
        if not extremes:
            return summary
        for extreme in extremes:
            others = values[values != extreme]
            summary.outliers[extreme], values = len(values) - len(others), others
    summary.low, summary.high = np.inf, -np.inf
    return summary


def few_distinct(values: pl.Series) -> set[float] | None:
    """The distinct values, or None if there are more than ``_MAX_DISTINCT``."""
    unique = set(values.slice(0, 3 * _MAX_DISTINCT).to_list()) - {None}
    if len(unique) <= _MAX_DISTINCT and len(values) > 3 * _MAX_DISTINCT:
        unique = set(distinct(values, _MAX_DISTINCT + 1))
    return unique if len(unique) <= _MAX_DISTINCT else None


def _format(value: float) -> str:
    return f"{value:.15g}"


def could_be_marker(value: float) -> bool:
    """Whether the value is a conventional code: nines, a round negative, or an integer limit."""
    fraction = abs(value) % 1
    if -1 < value < 97 or (fraction and (fraction < 0.89 or -9 < value < 0)):
        return False
    if value in _TYPE_LIMITS:
        return True
    return bool(_NINES.fullmatch(_format(value)) or _ROUND_NEGATIVE.fullmatch(_format(value)))


def find_markers(summary: NumberSummary, elsewhere: Collection[float] = ()) -> tuple[float, ...]:
    """The column's markers. Those found ``elsewhere`` in the table need less evidence."""
    if not summary.outliers:
        return ()
    below = sorted(value for value in summary.outliers if value < summary.low)
    above = sorted((value for value in summary.outliers if value > summary.high), reverse=True)
    if summary.low > summary.high:  # It holds nothing else.
        return tuple(value for value in below if value in elsewhere and abs(value) >= 97)
    markers: list[float] = []
    for tail in (below, above):
        # Codes come in groups (97, 98, 99), so a gap may lie after any number of them.
        for n_outermost in range(min(len(tail), 4), 0, -1):
            rest = [summary.low, summary.high, *tail[n_outermost:]]
            if all(
                _is_isolated(value, min(rest), max(rest), summary, value in elsewhere)
                for value in tail[:n_outermost]
            ):
                markers += tail[:n_outermost]
                break
    return tuple(sorted(map(float, markers)))


def _is_isolated(
    value: float, low: float, high: float, summary: NumberSummary, is_marker_elsewhere: bool
) -> bool:
    """Whether a candidate lies far enough outside the other values, ``low`` to ``high``."""
    gap, span, count = max(low - value, value - high), high - low, summary.outliers[value]
    n_others = summary.n_values - sum(summary.outliers.values())
    is_nines = abs(value) >= 97 and not _ROUND_NEGATIVE.fullmatch(_format(value))
    impossible_sign = value < 0 <= low
    if is_marker_elsewhere and abs(value) >= 97:
        return impossible_sign or gap >= span / 2
    is_unmistakable = is_nines and (value < 0 or (value > 990 and count == 2))
    if count < 3 and not (is_marker_elsewhere or is_unmistakable):
        return False
    if summary.distinct is not None:
        # With few distinct values, require a short scale (1 to 5): 9, 49, 999 may be prices.
        n_levels = len(summary.distinct - summary.outliers.keys())
        if impossible_sign and is_nines:
            return True
        on_a_scale = n_levels >= 2 and span <= 3 * n_levels
        return on_a_scale and (gap >= 3 * max(span, 3) or (impossible_sign and value == -9))
    if impossible_sign:
        return is_nines or (gap >= 5 and gap >= span * max(0.1, 10 / n_others))
    return gap >= span * (1 if is_nines else 2)
