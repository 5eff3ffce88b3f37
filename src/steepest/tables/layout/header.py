"""Header detection: find the column names, below any titles, and the first row of data."""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Note, Schema
from steepest.tables.strings import (
    BOOLEANS,
    clean_cell,
    column_names,
    looks_missing,
    name_key,
    quote_values,
)
from steepest.tables.typing.dates import looks_like_date, parse_time
from steepest.tables.typing.numbers import parse_number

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


@functools.lru_cache(4096)
def is_value(cell: str) -> bool:
    """Whether a cleaned cell is a number, date, time or boolean, and so unlikely to be a name."""
    if cell[:1].isalpha() and cell[-1].isalpha() and " " not in cell:
        return cell.casefold() in BOOLEANS
    number = parse_number(cell)
    return bool(
        (number and not number[1][-1:].isalpha()) or looks_like_date(cell) or parse_time(cell)
    )


def is_word(cell: str) -> bool:
    """Whether a cleaned cell is text: neither a value nor missing."""
    return not (looks_missing(cell) or is_value(cell))


class _SheetHead:
    """The first rows of a sheet. Columns are classified by a sample from the lower half."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.cells = rows
        self.filled_rows = [
            index for index, row in enumerate(rows) if any(map(clean_cell, filter(None, row)))
        ]
        lower_half = self.filled_rows[(len(self.filled_rows) + 1) // 2 :] or self.filled_rows
        self.width = max(map(len, rows))
        self._rows: dict[int, list[str]] = {}
        self.n_inspected = min(self.width, MAX_INSPECTED_COLUMNS)
        self.body_sample = [self.row(index) for index in lower_half[:: len(lower_half) // 6 + 1]]
        self.used_columns, self.value_columns = [], []
        for col, column in enumerate(zip(*self.body_sample, strict=True)):
            if any(column):
                self.used_columns.append(col)
            cells = [cell for cell in column if not looks_missing(cell)]
            if 2 * sum(map(is_value, cells)) > len(cells):
                self.value_columns.append(col)

    def row(self, index: int) -> list[str]:
        """The cleaned cells of the inspected columns."""
        if index not in self._rows:
            cells = [clean_cell(cell or "") for cell in self.cells[index][: self.n_inspected]]
            self._rows[index] = cells + [""] * (self.n_inspected - len(cells))
        return self._rows[index]

    def full_width_row(self, index: int) -> list[str]:
        cells = [(cell or "").strip() for cell in self.cells[index]]
        return cells + [""] * (self.width - len(cells))

    def has_value(self, index: int) -> bool:
        cells = self.cells[index]
        return any(
            is_value(clean_cell(cells[col] or "")) for col in self.value_columns if col < len(cells)
        )

    def is_mostly_filled(self, index: int) -> bool:
        row = self.row(index)
        n_filled = sum(bool(row[col]) for col in self.used_columns)
        unnamed_index = len(self.used_columns) == 2 and not row[self.used_columns[0]] and n_filled
        return 2 * n_filled > len(self.used_columns) or bool(unnamed_index)

    def count_words_and_values(self, index: int) -> tuple[int, int]:
        """How many value columns hold a word in this row, and how many a value."""
        row = self.row(index)
        cells = [row[col] for col in self.value_columns if not looks_missing(row[col])]
        n_values = sum(map(is_value, cells))
        return len(cells) - n_values, n_values

    def looks_like_header(self, index: int) -> bool:
        n_words, n_values = self.count_words_and_values(index)
        return (
            n_words > n_values
            or (n_words and self.row(index)[self.value_columns[0]][:1].isalpha())
            or self._has_numeric_names(index)
        )

    def _has_numeric_names(self, index: int) -> bool:
        """Whether the row's numbers are names: 0, 1, 2, or years, or rising wavelengths."""

        def numbers(row: list[str]) -> list[float]:
            return [parsed[0] for col in self.value_columns if (parsed := parse_number(row[col]))]

        def is_increasing(values: list[float]) -> bool:
            return all(left < right for left, right in itertools.pairwise(values))

        values = numbers(self.row(index))
        if len(values) < 2 or not is_increasing(values):
            return False
        others = [numbers(row) for row in self.body_sample if row is not self.row(index)]
        if all(value.is_integer() and 1900 <= value <= 2100 for value in values):
            return not any(1900 <= value <= 2100 for row in others[:1] for value in row[:1])
        is_range = values == list(range(len(values))) and len(values) == self.n_inspected
        return (is_range or len(values) >= 8) and not all(map(is_increasing, others))

    def recurs_below(self, index: int) -> bool:
        """Whether most of the row's cells recur further down their columns, which names do not."""
        row = self.row(index)
        later = [self.row(other) for other in self.filled_rows if other > index]
        if len(self.used_columns) > 1 and sum(other == row for other in later) < 0.2 * len(later):
            # Ignore occasional exact repeats: concatenated files each bring their header.
            later = [other for other in later if other != row]
        n_recur = sum(any(other[col] == row[col] for other in later) for col in self.used_columns)
        return 2 * n_recur > len(self.used_columns)


def split_sheet(
    cells: pl.DataFrame, options: ReadOptions, schema: Schema | None
) -> tuple[pl.DataFrame, TableLayout]:
    """The rows below the header, as text, and their layout."""
    cells = cells.cast(pl.String)
    first_rows = cells.head(HEADER_SEARCH_ROWS + int(options.header or 0)).rows()
    layout = find_layout(first_rows, options, schema)
    return cells.slice(layout.first_row), layout


def find_layout(rows: Sequence[Row], options: ReadOptions, schema: Schema | None) -> TableLayout:
    """Where the names and the data begin, given the sheet's first rows."""
    if not any(clean_cell(cell) for row in rows for cell in row if cell):
        raise SteepestError(
            f"it is empty in its first {HEADER_SEARCH_ROWS} rows. Save the table with its names "
            "on top."
        )
    if options.header:
        if options.header > len(rows):
            raise SteepestError(
                f"The header cannot be row {options.header}: there are {len(rows)} rows."
            )
        head = _SheetHead(rows[options.header - 1 :])
        names = [cell or "" for cell in rows[options.header - 1]]
        return TableLayout(
            header=names,
            first_row=int(options.header),
            used_columns=head.used_columns,
            value_columns=head.value_columns,
        )
    head = _SheetHead(rows)
    if options.header is not None:
        return _layout_with_header(head, None, options)
    matched_row = _header_matching_schema(head, schema) if schema else None
    if schema is None or matched_row is None:
        return _layout_with_header(head, _guess_header(head), options)
    layout = _layout_with_header(head, matched_row, options)
    schema_names = set(map(name_key, schema.names))

    def count_matches(candidate: TableLayout) -> int:
        return len(schema_names.intersection(map(name_key, candidate.header or ())))

    if schema_names <= set(layout.header or ()) or count_matches(layout) == len(schema_names):
        return layout
    # With a two-row header, the schema's joined names may match the wrong row best.
    return max(layout, _layout_with_header(head, _guess_header(head), options), key=count_matches)


def _layout_with_header(
    head: _SheetHead, header_row: int | None, options: ReadOptions
) -> TableLayout:
    layout = TableLayout(
        header=None, first_row=0, used_columns=head.used_columns, value_columns=head.value_columns
    )
    if header_row is None:
        data_rows = (
            row
            for row in head.filled_rows
            if head.is_mostly_filled(row) or head.count_words_and_values(row)[1]
        )
        top = layout.first_row = next(data_rows, head.filled_rows[0])
        message = "No row of column names was found (--header-row names one; --names gives names)."
        if options.names is None:
            layout.notes.append(Note("no-header", (), message))
    else:
        top = _read_header(head, header_row, layout, options.keep_rows)
    if titles := [next(filter(None, head.row(row)), "") for row in head.filled_rows if row < top]:
        shown = quote_values(titles, 2)
        message = f"Skipped what stands above row {top + 1}: {shown} (--header-row)."
        layout.notes.insert(0, Note("title-rows", (), message))
    return layout


def _read_header(head: _SheetHead, header_row: int, layout: TableLayout, keep_rows: bool) -> int:
    """Fill in ``layout`` from the header and its adjacent rows; return the topmost of these."""
    top, names = header_row, head.full_width_row(header_row)
    if header_row - 1 in head.filled_rows and (
        joined := _join_header_rows(head.full_width_row(header_row - 1), names, names)
    ):
        top, names = header_row - 1, joined
    row = header_row + 1
    while not keep_rows and row < header_row + 4 and _is_units_row(head, row):
        below, row = head.full_width_row(row), row + 1
        if joined := _join_header_rows(names, below, names):
            names = joined
        else:
            message = f"Skipped a row of units: {quote_values(filter(None, below))} (--keep-rows)."
            layout.notes.append(Note("units-row", (), message))
    if names != head.full_width_row(header_row):
        message = "The names are joined from several rows (--header-row names one)."
        layout.notes.append(Note("joined-names", (), message))
    n_named = max((col + 1 for col, name in enumerate(names) if name), default=0)
    layout.header, layout.first_row = names[: max(n_named, len(head.cells[header_row]))], row
    return top


def _join_header_rows(upper: list[str], lower: list[str], current: list[str]) -> list[str] | None:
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


def _header_matching_schema(head: _SheetHead, schema: Schema) -> int | None:
    """The row that has the most of the training file's column names, if any has enough."""
    names = set(map(name_key, schema.order or schema.names))
    best_row, max_matches = None, 0
    for index in head.filled_rows[:30]:
        row = [cell for cell in head.row(index) if cell]
        n_matches = len(names.intersection(map(name_key, row)))
        if n_matches > max_matches and 2 * n_matches > min(len(names), len(row)):
            best_row, max_matches = index, n_matches
            if n_matches == min(len(names), len(head.used_columns)) or (
                n_matches > 1 and head.is_mostly_filled(index)
            ):
                break
    return best_row


def _guess_header(head: _SheetHead) -> int | None:
    first = next(filter(head.is_mostly_filled, head.filled_rows), head.filled_rows[0])
    if not head.value_columns:
        return None if head.recurs_below(first) else first
    last_width = len(head.cells[head.filled_rows[-1]])
    # An export's preamble can be as wide as a narrow table. The header then follows a blank row,
    # or has more distinct cells.
    for index in (row for row in head.filled_rows[:60] if first < row < first + 15):
        # A row that is longer than those below it is data with a stray delimiter.
        is_long = len(head.cells[first]) == last_width and any(head.cells[index][last_width:])
        if head.has_value(index) or is_long or not head.is_mostly_filled(index):
            continue
        if head.count_words_and_values(index)[0] and head.row(index) != head.row(first):
            after_blank = index - 1 not in head.filled_rows
            has_more_names = len(set(head.row(index)) - {""}) > len(set(head.row(first)) - {""})
            if (has_more_names or after_blank) and _is_preamble(head, first, index):
                return index
    # The header of an unnamed index is blank, which may leave no value column to judge by.
    has_blank_corner = (
        not any(head.count_words_and_values(first))
        and not head.row(first)[0]
        and not head.recurs_below(first)
    )
    return first if has_blank_corner or head.looks_like_header(first) else None


def _is_preamble(head: _SheetHead, first: int, index: int) -> bool:
    """Whether the rows from ``first`` up to ``index`` can be metadata such as ``Author: X``."""
    if index == first + 1:
        return not head.count_words_and_values(first)[1] or len(head.used_columns) > 2
    rows = [head.row(other) for other in head.filled_rows if first <= other < index]
    names_every_column = all(head.row(index)[col] for col in head.used_columns)
    return (
        names_every_column
        and all(sum(map(bool, row)) <= 2 and row[0][:1].isalpha() for row in rows)
        and (len(head.used_columns) > 2 or index - 1 not in head.filled_rows)
    )


def _is_units_row(head: _SheetHead, index: int) -> bool:
    if index not in head.filled_rows[:-1]:
        return False
    n_words, n_values = head.count_words_and_values(index)
    row = head.row(index)
    label_columns = set(head.used_columns) - set(head.value_columns)
    labels = [row[col] for col in label_columns if not looks_missing(row[col])]
    if n_values or not (n_words or labels):
        return not n_values and len(head.used_columns) > 1 and set(row) <= {"", "-", "–", "—"}
    rows_below = [head.row(other) for other in head.filled_rows if index < other < index + 30]
    word_columns = [col for col in head.used_columns if is_word(row[col])]
    if any(row[col] == other[col] for col in word_columns for other in rows_below):
        return False  # It is data, though it has words such as "refused".
    if not n_words:  # pandas gives the name of its index a row of its own.
        return len(head.used_columns) > 2 and not any(row[1:]) and not head.row(index - 1)[0]
    bracketed = any(cell[:1] in ("(", "[") for cell in row)
    return n_words > 1 or bracketed or (len(head.used_columns) > 1 and not labels)


def name_columns(
    header: list[str] | None,
    width: int,
    options: ReadOptions,
    schema: Schema | None,
    optional: Collection[str],
) -> list[str]:
    """The user's names, or the header's, or those of the training file in its order."""
    if options.names is not None:
        if len(options.names) != width:
            raise SteepestError(
                f"`names` gives {len(options.names)} names, but there are {width} columns."
            )
        return column_names(options.names)
    if header is not None or schema is None:
        return column_names(header or [""] * width)
    order = list(schema.order or schema.names)
    unused = [name for name in order if name not in schema or name in optional]
    one_dropped = [
        [name for name in order if name != dropped] for dropped in unused if len(order) - 1 == width
    ]
    # All the training columns, or only the needed ones, or all but one; if that is unambiguous.
    for candidates in ([order], [[name for name in order if name not in unused]], one_dropped):
        if len(candidates) == 1 and len(candidates[0]) == width:
            return candidates[0]
    raise SteepestError(
        f"The table has no row of column names, and {width} columns where the training file had "
        f"{len(order)}. Add the names ({quote_values(schema.names)}) as its first row, or give "
        "`names`."
    )
