"""Whether a table's first row holds names or data. Each column has a vote."""

import itertools
import statistics
from collections import Counter
from collections.abc import Sequence

from steepest.tables.layout.cell_kinds import cell_kind
from steepest.tables.typing.numbers import parse_number


def is_header(first: list[str], body: Sequence[list[str]], if_tied: bool) -> bool:
    """The cells are cleaned. ``if_tied`` decides a row of words that no column speaks for."""
    if 5 * body.count(first) < len(body):  # Joined files each bring their header.
        body = [row for row in body if row != first]
    kinds = set(map(cell_kind, first))
    if _are_numbered_names(first, body):
        return True
    votes = sum(likeness(cell, [row[col] for row in body]) for col, cell in enumerate(first))
    return votes < 0 or (votes == 0 and if_tied and kinds <= {"word", ""})


def likeness(cell: str, column: Sequence[str]) -> int:
    """1 if the cell is like those of the column, -1 if not, and -2 if it is of another kind."""
    kind, usual = cell_kind(cell), Counter(filter(None, map(cell_kind, column[:20])))
    if not (kind and usual):
        return 0
    if kind != usual.most_common(1)[0][0]:
        return 0 if kind in usual else -2
    counts = Counter(column)
    if cell in counts:
        return 1
    if kind == "number":  # A far-off number may be an outlier, or the id that heads a column.
        numbers = [number.value for number in map(parse_number, column[:30]) if number]
        low, high, own = min(numbers), max(numbers), parse_number(cell)
        return int(own is not None and 2 * low - high <= own.value <= 2 * high - low)
    if kind != "word":
        return 1
    if 10 * sum(count == 1 for count in counts.values()) < len(column):
        return -1  # A new level is unlikely where nearly all the others recur.
    others = [other for other in counts if other]
    if all(map(_has_digit, others)):
        return 1 if _has_digit(cell) and len(cell) >= min(map(len, others)) else -1
    lengths = list(map(len, others))
    if statistics.median(lengths) >= 20:  # Sentences.
        return 1 if len(cell) >= max(min(lengths) / 2, 15) else -(len(cell) < min(lengths))
    return 0


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _are_numbered_names(first: list[str], body: Sequence[list[str]]) -> bool:
    """Whether the row's numbers are names: 0, 1, 2, or years, or rising wavelengths."""

    def numbers(row: list[str]) -> list[float]:
        return [number.value for number in map(parse_number, row) if number]

    def steps(values: list[float]) -> set[float]:
        return {round(right - left, 9) for left, right in itertools.pairwise(values)}

    values = numbers(first)
    if len(values) < 2 or min(steps(values)) <= 0:
        return False
    below = [numbers(row) for row in body[:10]]
    if all(value.is_integer() and 1900 <= value <= 2100 for value in values):
        return not below or not all(1900 <= value <= 2100 for row in below for value in row[:1])
    # Few rows of data rise in even steps, or through many columns.
    is_even = len(steps(values)) == 1 and (
        len(values) > 2 + (values[0] < 10) or values == [*range(len(first))]
    )
    is_usual = all(min(steps(row), default=0) > 0 for row in below)
    return (is_even or len(values) >= 8) and not is_usual
