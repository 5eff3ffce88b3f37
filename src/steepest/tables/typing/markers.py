"""Numbers that stand for a missing value, such as -200 from a sensor or 99 in a survey.

A marker is a value that people choose for the purpose, lying far outside all the other values.
Zero, a round cap and anything close to the rest of its column are real pile-ups.
"""

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from steepest.tables.typing.statistics import NumberSummary

_NINES = re.compile(r"-?9+(\.9+)?|-?99+[6-8]|9[78]|-(77+|88+)|(777+|888+)")
_ROUND_NEGATIVE = re.compile(r"-[1-9]0*")
_TYPE_LIMITS = (32767, -32767, -32768, 65535, 2**31 - 1, -(2**31), 2**32 - 1)


def _spelled(value: float) -> str:
    return f"{value:.15g}"


def could_be_marker(value: float) -> bool:
    fraction = abs(value) % 1
    if -1 < value < 97 or (fraction and (fraction < 0.89 or -9 < value < 0)):
        return False
    if value in _TYPE_LIMITS:
        return True
    return bool(_NINES.fullmatch(_spelled(value)) or _ROUND_NEGATIVE.fullmatch(_spelled(value)))


def find_markers(column: "NumberSummary", elsewhere: Collection[float] = ()) -> tuple[float, ...]:
    """The column's markers. Those found ``elsewhere`` in the table need less evidence."""
    if not column.outliers:
        return ()
    below = sorted(value for value in column.outliers if value < column.low)
    above = sorted((value for value in column.outliers if value > column.high), reverse=True)
    if column.low > column.high:  # It holds nothing else.
        return tuple(value for value in below if value in elsewhere and abs(value) >= 97)
    markers: list[float] = []
    for side in (below, above):
        # Codes come in groups (97, 98, 99), so a gap may lie after any number of them.
        for size in range(min(len(side), 4), 0, -1):
            rest = [column.low, column.high, *side[size:]]
            if all(
                _stands_apart(value, min(rest), max(rest), column, value in elsewhere)
                for value in side[:size]
            ):
                markers += side[:size]
                break
    return tuple(sorted(map(float, markers)))


def _stands_apart(
    value: float, low: float, high: float, column: "NumberSummary", known: bool
) -> bool:
    gap, width, rows = max(low - value, value - high), high - low, column.outliers[value]
    others = column.count - sum(column.outliers.values())
    nines = abs(value) >= 97 and not _ROUND_NEGATIVE.fullmatch(_spelled(value))
    impossible_sign = value < 0 <= low
    if known and abs(value) >= 97:
        return impossible_sign or gap >= width / 2
    if rows < 3 and not (known or (nines and value < 0) or (nines and value > 990 and rows == 2)):
        return False
    if column.few is not None:
        # Among few values, only a short scale (1 to 5) shows a code; 9, 49, 999 is a price list.
        levels = len(column.few - column.outliers.keys())
        if impossible_sign and nines:
            return True
        on_a_scale = levels >= 2 and width <= 3 * levels
        return on_a_scale and (gap >= 3 * max(width, 3) or (impossible_sign and value == -9))
    if impossible_sign:
        return nines or (gap >= 5 and gap >= width * max(0.1, 10 / others))
    return gap >= width * (1 if nines else 2)
