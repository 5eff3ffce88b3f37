"""Apply a layout to a grid of cells: drop the lines that are not rows, and name the columns."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.layout.cell_kinds import is_value, is_word
from steepest.tables.layout.header import TableLayout, inspected_cells
from steepest.tables.layout.request import ReadRequest
from steepest.tables.layout.short_lines import check_short_lines
from steepest.tables.schema import Note
from steepest.tables.strings import quote_values
from steepest.tables.typing.conventions import Votes

_MAX_FOOTER_ROWS = 40
_COMMENT = re.compile(r"#+(\s|$)|//")
FOOTNOTE = re.compile(r"[^\W\d][\w ]{0,20}[:：]|[*†©] |```|\(?[0-9]+ rows?\b")  # As "Source: ...".


@dataclass
class RawTable:
    """Named columns that are not typed yet, and the notes on how they were found."""

    cells: pl.DataFrame
    notes: list[Note] = field(default_factory=list)
    delimiter: str | None = None
    header: list[str] | None = None  # As written in the file, with any empty margin columns.
    votes: Mapping[str, Votes] | None = None  # Of the whole table, if this is a block of it.


def extract_table(
    cells: pl.DataFrame, layout: TableLayout, request: ReadRequest, is_file_end: bool = True
) -> RawTable:
    """The table in ``cells``, the rows below the header. A footer needs ``is_file_end``."""
    header = layout.header and layout.header + [""] * (cells.width - len(layout.header))
    dropped, notes = _non_data_rows(cells, layout, request, is_file_end)
    if dropped.any():
        cells = cells.filter(~dropped)
    columns = cells.get_columns()
    # An empty column without a name is a margin, or a delimiter at the end of each line.
    kept = [
        index
        for index, column in enumerate(columns)
        if (header and header[index].strip()) or column.count()
    ]
    if header is None and kept:
        expected = len(request.options.names or (request.schema.order if request.schema else ()))
        kept = list(range(expected if kept[-1] < expected <= len(columns) else kept[-1] + 1))
    if len(kept) < len(columns):
        cells = pl.DataFrame([columns[index] for index in kept])
    if kept:
        cells.columns = request.name_columns(header and [header[i] for i in kept], len(kept))
    return RawTable(cells, layout.notes + notes, layout.delimiter, header)


def skipped_note(code: str, description: str, cells: pl.DataFrame, rows: np.ndarray) -> Note:
    first_cells = (next(filter(None, inspected_cells(cells, row)), "") for row in rows[:3])
    count = "1 row" if len(rows) == 1 else f"{len(rows):,} rows"
    labels = quote_values(dict.fromkeys(first_cells))
    return Note(code, (), f"Skipped {count} {description}: {labels} (--keep-rows).")


def _non_data_rows(
    cells: pl.DataFrame, layout: TableLayout, request: ReadRequest, is_file_end: bool
) -> tuple[np.ndarray, list[Note]]:
    """A mask of the rows to drop, and notes on them."""
    is_empty, notes = _empty_rows(cells), []
    dropped = is_empty.copy()

    def drop(rows: np.ndarray | list[int], code: str, description: str) -> None:
        if len(rows := np.asarray(rows, int)[~dropped[rows]]):
            notes.append(skipped_note(code, description, cells, rows))
            dropped[rows] = True

    if not request.options.keep_rows and cells.width > 1 and cells.height > 1:
        drop(_repeated_headers(cells, layout.header or []), "repeated-header", "of repeated names")
        short = layout.short_lines
        comments = [row for row in short if not dropped[row] and _COMMENT.match(str(cells[row, 0]))]
        drop(comments, "comment-rows", "of comments")
        if not request.to_predict:
            end = _second_table(cells, layout, is_empty, is_file_end)
            drop(np.arange(end, cells.height), "footer-rows", "of another table below the data")
        remarks = _remarks(cells, layout, dropped) if is_file_end else []
        # A line with all its delimiters is a row, whatever it says.
        remarks = [row for row in remarks if row in short or not request.to_predict]
        drop(remarks, "footer-rows", "of remarks at the end")
    if not request.options.keep_rows:
        notes += check_short_lines(cells, layout, dropped)
    if (request.to_predict or cells.width == 1) and is_empty.any():
        # An empty row keeps its place, unless it is a blank line or pads the end of the sheet.
        end = np.flatnonzero(~dropped).max(initial=-1) + 1 if is_file_end else cells.height
        is_empty[list(layout.short_lines)] = False
        dropped[:end] &= ~is_empty[:end]
        if cells.width > 1 and (n_padding := int(is_empty[end:].sum())):
            notes.append(
                Note("empty-rows", (), f"Skipped the empty rows at the end: {n_padding:,}.")
            )
    return dropped, notes


def _empty_rows(cells: pl.DataFrame) -> np.ndarray:
    """A mask of the rows of nulls. A line of whitespace, whose first cell is not null, counts."""
    first, *others = cells.get_columns()
    if not all(column.has_nulls() for column in others):
        return np.zeros(cells.height, bool)
    first = first.str.strip_chars().replace("", None) if first.dtype == pl.String else first
    return np.logical_and.reduce([column.is_null().to_numpy() for column in (first, *others)])


def _repeated_headers(cells: pl.DataFrame, header: list[str]) -> np.ndarray:
    # A repeated header stops the parser from making numbers, so all cells are then text.
    names = header[: min(cells.width, 8)]
    if len(names) < 2 or {*cells.dtypes[:8]} != {pl.String} or any(map(is_value, names[:2])):
        return np.empty(0, int)
    rows = cells.to_series(1).eq_missing(names[1] or None).arg_true()
    # Joined files each keep their byte-order mark, which cleaning removes.
    return np.array(
        [row for row in rows if inspected_cells(cells, row)[: len(names)] == names], int
    )


def _second_table(
    cells: pl.DataFrame, layout: TableLayout, is_empty: np.ndarray, is_file_end: bool
) -> int:
    """Where the table ends, if a blank row, perhaps a title, and names above values follow."""
    for start in (np.flatnonzero(is_empty[:-1] & ~is_empty[1:])[:20] + 1).tolist():
        top = start + (sum(map(bool, inspected_cells(cells, start))) == 1)
        if top + 1 >= cells.height or is_empty[:start].all():
            continue
        row, below = inspected_cells(cells, top), inspected_cells(cells, top + 1)
        heads_values = any(map(is_value, compress(below, map(is_word, row))))
        are_names = sum(map(is_word, row)) > 1 and not any(map(is_value, row))
        if not (are_names and heads_values and layout.has_misplaced_word(row)):
            continue
        above = {cell for index in range(min(start, 100)) for cell in inspected_cells(cells, index)}
        if above.intersection(filter(None, row)) or row[:2] == (layout.header or [])[:2]:
            continue
        if not is_file_end or cells.height - start > start + 2:
            raise SteepestError(
                f"a second table, with the names {quote_values(filter(None, row))}, begins "
                f"{top + 1:,} rows below the first one's. Save each table by itself, or give "
                "`header`."
            )
        return start
    return cells.height


def _remarks(cells: pl.DataFrame, layout: TableLayout, dropped: np.ndarray) -> list[int]:
    """The last rows, if they hold no record, and stand apart or do not suit their columns."""
    rows, remarks = np.flatnonzero(~dropped)[1:][-_MAX_FOOTER_ROWS:].tolist(), []
    has_few_blanks = np.count_nonzero(dropped[1:] < dropped[:-1]) < 4 + cells.height / 10
    for rank, index in reversed(list(enumerate(rows))):
        row, is_apart = inspected_cells(cells, index), has_few_blanks and dropped[index - 1]
        filled, is_misplaced = list(filter(None, row)), layout.has_misplaced_word(row)
        has_value = any(is_value(row[col]) for col in layout.value_columns if col < len(row))
        is_line = len(filled) == 1 or index in layout.short_lines  # As if it had no columns.
        is_sparse = is_line or 2 * len(filled) <= len(layout.used_columns)
        if not (filled and is_sparse) or (has_value and not (is_misplaced and is_apart)):
            break
        above = cells[: min(index, 20), row.index(filled[0])]
        is_prose = len(filled[0].split()) > 2 * max(len(str(cell).split()) for cell in above) + 1
        if is_apart or (is_line and (is_misplaced or is_prose or FOOTNOTE.match(filled[0]))):
            remarks = rows[rank:]
    return remarks
