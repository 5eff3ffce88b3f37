"""Lines with too few cells. Either their last cells were left off, or the rest have moved."""

from collections.abc import Callable

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.layout.header import SHOWN_COLUMNS, Layout, is_value, is_word
from steepest.tables.schema import Note
from steepest.tables.typing.numbers import parse_number
from steepest.tables.typing.words import looks_missing, quoted, tidy

_HABIT = 20  # With more short lines than this, their program leaves off empty cells.


def check_short_lines(cells: pl.DataFrame, layout: Layout, dropped: np.ndarray) -> list[Note]:
    """Refuse a line whose cells suit later columns better than their own; report the others."""
    rows = [row for row in layout.short_lines if not dropped[row]]
    if not rows:
        return []
    lines = [f"{layout.short_lines[row]:,}" for row in rows]
    if len(rows) <= _HABIT:
        whole = np.setdiff1d(np.flatnonzero(~dropped[:2000]), rows)
        tests = [_suits(column) for column in cells[whole].get_columns()[:SHOWN_COLUMNS]]
        for row, line in zip(rows, lines, strict=True):
            own = ["" if cell is None else tidy(str(cell)) for cell in cells.row(row)[: len(tests)]]
            while own and not own[-1]:
                own.pop()
            words = [own[at] for at in layout.typed if at < len(own) and is_word(own[at])]
            if moved := _moved_cells(own, tests) or [
                cell for cell in words if not tests[own.index(cell)](cell)
            ]:
                raise SteepestError(
                    f"line {line} has too few cells, and {quoted(moved, 2)} seems to be in the "
                    "wrong column. Add the missing delimiter, or put quotes around a cell with a "
                    "line break; --keep-rows reads the line as it is."
                )
    others = f" and {len(lines) - 1:,} more have" if len(lines) > 1 else " has"
    message = f"Line {lines[0]}{others} too few cells: the last columns are read as missing."
    return [Note("short-lines", (), message)]


def _moved_cells(cells: list[str], tests: list[Callable[[str], bool]]) -> list[str]:
    """The cells that are out of place, if a gap before them would put the line right."""
    wrong = [at for at, cell in enumerate(cells) if not tests[at](cell)]
    for gap in (1, len(tests) - len(cells)) if len(cells) < len(tests) else ():
        for number, start in enumerate(wrong):
            if all(tests[at + gap](cells[at]) for at in range(start, len(cells))):
                return [cells[at] for at in wrong[number:]]
    return []


def _suits(column: pl.Series) -> Callable[[str], bool]:
    """A test of whether a cell is like those of the column."""
    seen = {tidy(str(cell)) for cell in column.to_list() if cell is not None}
    seen = {cell for cell in seen if not looks_missing(cell)}
    numbers = [read[0] for cell in seen if (read := parse_number(cell))]
    values = sum(map(is_value, seen))
    is_category = 0 < 5 * len(seen) <= column.count()
    low, high = min(numbers, default=0), max(numbers, default=0)

    def suits(cell: str) -> bool:
        if cell in seen or looks_missing(cell) or not seen:
            return True
        if 2 * values <= len(seen):
            return is_word(cell) and not is_category
        if 2 * len(numbers) <= len(seen):
            return is_value(cell) and not parse_number(cell)
        read = parse_number(cell)
        return read is not None and (
            len(numbers) < 5 or 2 * low - high <= read[0] <= 2 * high - low
        )

    return suits
