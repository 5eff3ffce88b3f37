"""Lines with too few cells: either trailing cells were omitted, or the others have shifted."""

from collections.abc import Callable

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.layout.header import MAX_INSPECTED_COLUMNS, TableLayout, is_value, is_word
from steepest.tables.layout.non_data_rows import inspected_cells
from steepest.tables.schema import Note
from steepest.tables.strings import clean_cell, looks_missing, quote_values
from steepest.tables.typing.numbers import parse_number

_MAX_SUSPECT_LINES = 20  # More than this means that the exporter omits trailing empty cells.


def check_short_lines(cells: pl.DataFrame, layout: TableLayout, dropped: np.ndarray) -> list[Note]:
    """Refuse a line whose cells fit later columns better than their own; report the others."""
    rows = [row for row in layout.short_lines if not dropped[row]]
    if not rows:
        return []
    lines = [f"{layout.short_lines[row]:,}" for row in rows]
    if len(rows) <= _MAX_SUSPECT_LINES:
        complete_rows = np.setdiff1d(np.flatnonzero(~dropped[:2000]), rows)
        columns = cells[complete_rows].get_columns()[:MAX_INSPECTED_COLUMNS]
        tests = list(map(_plausibility_test, columns))
        for row, line in zip(rows, lines, strict=True):
            row_cells = inspected_cells(cells, row)
            while row_cells and not row_cells[-1]:
                row_cells.pop()
            values = [row_cells[col] for col in layout.value_columns if col < len(row_cells)]
            words = filter(is_word, values)
            misfits = [word for word in words if not tests[row_cells.index(word)](word)]
            if shifted := _shifted_cells(row_cells, tests) or misfits:
                raise SteepestError(
                    f"line {line} has too few cells, and {quote_values(shifted, 2)} seems to be in "
                    "the wrong column. Add the missing delimiter, or put quotes around a cell with "
                    "a line break; `keep_rows=True` reads the line as it is."
                )
    others = f" and {len(lines) - 1:,} more have" if len(lines) > 1 else " has"
    message = f"Line {lines[0]}{others} too few cells: the last columns are read as missing."
    return [Note("short-lines", (), message)]


def _shifted_cells(cells: list[str], tests: list[Callable[[str], bool]]) -> list[str]:
    """The cells that are out of place, if shifting them to the right would make all of them fit."""
    misfits = [index for index, cell in enumerate(cells) if not tests[index](cell)]
    for shift in (1, len(tests) - len(cells)) if len(cells) < len(tests) else ():
        for rank, start in enumerate(misfits):
            if all(tests[index + shift](cells[index]) for index in range(start, len(cells))):
                return [cells[index] for index in misfits[rank:]]
    return []


def _plausibility_test(column: pl.Series) -> Callable[[str], bool]:
    """A test of whether a cell is like those of the column."""
    seen = {clean_cell(str(cell)) for cell in column.to_list() if cell is not None}
    seen = {cell for cell in seen if not looks_missing(cell)}
    numbers = [parsed[0] for cell in seen if (parsed := parse_number(cell))]
    n_values = sum(map(is_value, seen))
    is_category = 0 < 5 * len(seen) <= column.count()
    low, high = min(numbers, default=0), max(numbers, default=0)

    def is_plausible(cell: str) -> bool:
        if cell in seen or looks_missing(cell) or not seen:
            return True
        if 2 * n_values <= len(seen):
            return is_word(cell) and not is_category
        if 2 * len(numbers) <= len(seen):
            return is_value(cell) and not parse_number(cell)
        parsed = parse_number(cell)
        return parsed is not None and (
            len(numbers) < 5 or 2 * low - high <= parsed[0] <= 2 * high - low
        )

    return is_plausible
