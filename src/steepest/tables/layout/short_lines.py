"""Lines with too few cells: either trailing cells were omitted, or the others have shifted."""

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.layout.first_row import likeness
from steepest.tables.layout.header import TableLayout, inspected_cells
from steepest.tables.schema import Note
from steepest.tables.strings import quote_values

_MAX_SUSPECT_LINES = 20  # More than this means that the exporter omits trailing empty cells.


def check_short_lines(cells: pl.DataFrame, layout: TableLayout, dropped: np.ndarray) -> list[Note]:
    """Refuse a line with a cell that suits the next column better; report the others."""
    if not (lines := {row: line for row, line in layout.short_lines.items() if not dropped[row]}):
        return []
    whole_rows = np.setdiff1d(np.flatnonzero(~dropped[:200]), [*lines])
    columns = list(zip(*(inspected_cells(cells, row) for row in whole_rows), strict=True))
    for row, line in lines.items() if len(lines) <= _MAX_SUSPECT_LINES else ():
        for col, cell in enumerate(inspected_cells(cells, row)[: len(columns)]):
            own, *following = (likeness(cell, column) for column in columns[col : col + 2])
            if own < -1 or (own < 1 and 1 in following):
                raise SteepestError(
                    f"line {line:,} has too few cells, and {quote_values([cell])} seems to be in "
                    "the wrong column. Add the missing delimiter, or put quotes around a cell with "
                    "a line break; `keep_rows=True` reads the line as it is."
                )
    others = f" and {len(lines) - 1:,} more have" if len(lines) > 1 else " has"
    message = f"Line {min(lines.values()):,}{others} too few cells: the last columns are missing."
    return [Note("short-lines", (), message)]
