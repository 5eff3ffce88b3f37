"""Header detection: find the column names, below any titles, and the first row of data."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.layout.cell_kinds import is_value, is_word
from steepest.tables.layout.first_row import is_header
from steepest.tables.layout.request import ReadRequest
from steepest.tables.schema import Note, Schema
from steepest.tables.strings import clean_cell, column_names, name_key, quote_values
from steepest.tables.typing import units

HEADER_SEARCH_ROWS = 100  # The header is looked for among this many rows.
MAX_INSPECTED_COLUMNS = 60  # The layout of a wide table is judged from its first columns.
Row = Sequence[str | None]


@dataclass
class TableLayout:
    """Where the table lies in a grid of cells. Rows and columns are counted from 0."""

    header: list[str] | None
    first_row: int  # Of the data.
    used_columns: list[int]  # Those that are not empty.
    value_columns: list[int]  # Those that mostly hold numbers, dates, times or booleans.
    notes: list[Note] = field(default_factory=list)
    short_lines: dict[int, int] = field(default_factory=dict)  # Data row to line number.
    delimiter: str | None = None

    def has_misplaced_word(self, row: list[str]) -> bool:
        return any(is_word(row[col]) for col in self.value_columns if col < len(row))


def inspected_cells(cells: pl.DataFrame, index: int) -> list[str]:
    """The first cells of a row, as cleaned text."""
    row = cells.row(int(index))[:MAX_INSPECTED_COLUMNS]
    return ["" if cell is None else clean_cell(str(cell)) for cell in row]


class _SheetHead:
    """The first rows of a sheet. Columns are classified by a sample from the lower half."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.cells, self.width = rows, max(map(len, rows))
        self.row = functools.cache(lambda index: self.cleaned(index, MAX_INSPECTED_COLUMNS))
        self.filled = [i for i, row in enumerate(rows) if any(map(clean_cell, filter(None, row)))]
        lower_half = self.filled[(len(self.filled) + 1) // 2 :] or self.filled
        sample = list(zip(*map(self.row, lower_half[:: len(lower_half) // 6 + 1]), strict=True))
        self.used = [col for col, cells in enumerate(sample) if any(cells)]
        self.valued = [
            col
            for col, cells in enumerate(sample)
            if sum(map(is_value, cells)) > sum(map(is_word, cells))
        ]

    def cleaned(self, index: int, width: int | None = None) -> list[str]:
        cells = [clean_cell(cell or "") for cell in self.cells[index][:width]]
        return cells + [""] * (min(self.width, width or self.width) - len(cells))

    def is_mostly_filled(self, index: int) -> bool:
        n_filled = sum(bool(self.row(index)[col]) for col in self.used)
        has_unnamed_index = len(self.used) == 2 and not self.row(index)[self.used[0]] and n_filled
        return 2 * n_filled > len(self.used) or bool(has_unnamed_index)

    def count(self, test: Callable[[str], bool], index: int) -> int:
        """How many columns of values hold a word, or a value, in this row."""
        return sum(test(self.row(index)[col]) for col in self.valued)


def find_layout(rows: Sequence[Row], request: ReadRequest) -> TableLayout:
    """Where the names and the data begin, given the sheet's first rows."""
    header, schema = request.options.header, request.schema
    if not any(clean_cell(cell) for row in rows for cell in row if cell):
        raise SteepestError(
            f"it is empty in its first {HEADER_SEARCH_ROWS} rows. Save the table with its names "
            "on top."
        )
    if header and header > len(rows):
        raise SteepestError(f"The header cannot be row {header}: there are {len(rows)} rows.")
    head = _SheetHead(rows[header - 1 :] if header else rows)
    if header:
        return TableLayout(
            [cell or "" for cell in rows[header - 1]], header, head.used, head.valued
        )
    layout = _layout(head, _guess_header(head, schema) if header is None else None, request)
    names = set(map(name_key, schema.order or schema.names)) if schema and header is None else set()

    def n_known(cells: Iterable[str] | None) -> int:
        return len(names.intersection(map(name_key, cells or ())))

    # A row that has more of the training file's names beats the guess.
    for index in head.filled[:30] if names and n_known(layout.header) < len(names) else ():
        if 2 * n_known(head.row(index)) > min(len(names), sum(map(bool, head.row(index)))):
            layout = max(layout, _layout(head, index, request), key=lambda one: n_known(one.header))
    return layout


def _guess_header(head: _SheetHead, schema: Schema | None) -> int | None:
    first = next(filter(head.is_mostly_filled, head.filled), head.filled[0])
    # An export's details, such as "Author, X", can be as wide as a narrow table. The header then
    # follows a blank row, or has more distinct cells.
    for index in (row for row in head.filled if first < row < first + 15):
        row, is_narrow = head.row(index), len(head.used) <= 2
        if index > first + 1 or is_narrow:
            above = [head.row(other) for other in head.filled if first <= other < index]
            if any(sum(map(bool, cells)) > 2 or not is_word(cells[0]) for cells in above):
                break
        has_more_names = not is_narrow and len({*row, ""}) > len({*head.row(first), ""})
        are_names = head.count(is_word, index) and not head.count(is_value, index)
        if (
            are_names
            and (has_more_names or index - 1 not in head.filled)
            and row != head.row(first)
        ):
            return index if head.is_mostly_filled(index) else first
    if head.count(is_word, first) > 1 and not head.count(is_value, first):
        return first  # The usual case needs no closer look.
    had_no_header = schema and [*schema.order] == column_names([""] * len(schema.order))
    body = [head.row(index) for index in head.filled if index > first]
    return first if is_header(head.row(first), body, if_tied=not had_no_header) else None


def _layout(head: _SheetHead, header_row: int | None, request: ReadRequest) -> TableLayout:
    """The layout with this header, and with the rows beside it that belong to it."""
    notes: dict[str, str] = {}
    if header_row is None:
        data_rows = (i for i in head.filled if head.is_mostly_filled(i) or head.count(is_value, i))
        top = row = next(data_rows, head.filled[0])
        header = None
        if request.options.names is None:
            notes["no-header"] = (
                "No row of column names was found (--header-row names one; --names gives names)."
            )
    else:
        top, row, names = header_row, header_row + 1, head.cleaned(header_row)
        if top - 1 in head.filled and (joined := join_rows(head.cleaned(top - 1), names, names)):
            top, names = top - 1, joined
        while row < header_row + 4 and _is_units_row(head, row, request):
            below, row = head.cleaned(row), row + 1
            if not (joined := join_rows(names, below, names)):
                shown = quote_values(filter(None, below))
                notes["units-row"] = f"Skipped a row of units: {shown} (--keep-rows)."
            names = joined or names
        if names != head.cleaned(header_row):
            notes["joined-names"] = (
                "The names are joined from several rows (--header-row names one)."
            )
        n_named = max((col + 1 for col, name in enumerate(names) if name), default=0)
        header = names[: max(n_named, len(head.cells[header_row]))]
    if titles := [next(filter(None, head.row(index)), "") for index in head.filled if index < top]:
        shown = quote_values(titles, 2)
        notes["title-rows"] = f"Skipped what stands above row {top + 1}: {shown} (--header-row)."
    layout = TableLayout(header, row, head.used, head.valued)
    layout.notes = [Note(code, (), message) for code, message in notes.items()]
    return layout


def join_rows(upper: list[str], lower: list[str], current: list[str]) -> list[str] | None:
    """Complete the empty and repeated names in ``current``, one of the two rows, from the other.

    An upper cell also covers the empty cells to its right, as a merged cell does. Returns None
    unless that gives more distinct names.
    """
    if current is lower and not any(upper[1:]):  # It is a title.
        return None
    filled_upper = list(upper)
    for col in range(1, len(upper)):
        if lower[col] and lower[col - 1] and not upper[col]:
            filled_upper[col] = filled_upper[col - 1]
    primary = lower if current is lower else filled_upper
    repeats = Counter(primary)
    names = [
        name if name and repeats[name] == 1 else " ".join(filter(None, (above, below)))
        for name, above, below in zip(primary, filled_upper, lower, strict=True)
    ]
    return names if len(set(names) - {""}) > len(set(current) - {""}) else None


def _is_units_row(head: _SheetHead, index: int, request: ReadRequest) -> bool:
    """Whether a row under the header has no values, and no word that recurs as data would."""
    if request.options.keep_rows or index not in head.filled[:-1] or head.count(is_value, index):
        return False
    row, n_words = head.row(index), head.count(is_word, index)
    words = [col for col in head.used if is_word(row[col])]
    below = [head.row(other) for other in head.filled if index < other < index + 30]
    if any(row[col] == other[col] for col in words for other in below):
        return False
    if not n_words:  # pandas gives the name of its index a row of its own.
        is_index_name = len(head.used) > 2 and not (any(row[1:]) or head.row(index - 1)[0])
        return is_index_name or (set(row) <= {"", "-", "–", "—"} and not request.to_predict)
    if any(cell[:1] in ("(", "[") for cell in row):
        return True
    if len(words) == n_words:  # It has no labels.
        return len(head.used) > 1
    # Beside a label, plain words such as "absent" are answers. Units and questions are not.
    cells = [row[col] for col in head.valued if col in words]
    return n_words > 1 and not (request.to_predict or all(map(_is_plain_word, cells)))


def _is_plain_word(cell: str) -> bool:
    return cell.isalpha() and not units.is_known(cell)
