"""Find the table in a sheet: its names, below any titles, and its first row of data."""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Note, Schema
from steepest.tables.typing.dates import looks_like_date, parse_clock
from steepest.tables.typing.numbers import parse_number
from steepest.tables.typing.words import TRUTH, column_names, fold_name, looks_missing, quoted, tidy

HEAD_ROWS = 100  # The header is looked for among this many rows.
SHOWN_COLUMNS = 60  # A wide table shows its layout in its first columns.
Row = Sequence[str | None]


@dataclass
class Layout:
    header: list[str] | None  # The header's cells, if there is one.
    first_row: int  # Of the data, counted from 0.
    used: list[int]  # The columns that hold something,
    typed: list[int]  # and those that hold values.
    notes: list[Note] = field(default_factory=list)
    short_lines: dict[int, int] = field(default_factory=dict)  # By row of data, the line's number.


@functools.lru_cache(4096)
def is_value(cell: str) -> bool:
    """Whether a tidy cell is a number, date, time or truth value, and so hardly a name."""
    if cell[:1].isalpha() and cell[-1].isalpha() and " " not in cell:
        return cell.casefold() in TRUTH
    number = parse_number(cell)
    return bool(
        (number and not number[1][-1:].isalpha()) or looks_like_date(cell) or parse_clock(cell)
    )


def is_word(cell: str) -> bool:
    return not (looks_missing(cell) or is_value(cell))


class _Head:
    """The first rows of a sheet. A column is *typed* if its lower cells are values, not words."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.cells = rows
        self.filled = [index for index, row in enumerate(rows) if any(map(tidy, filter(None, row)))]
        lower = self.filled[(len(self.filled) + 1) // 2 :] or self.filled
        self.width = max(map(len, rows))
        self._rows: dict[int, list[str]] = {}
        self.shown = min(self.width, SHOWN_COLUMNS)
        body = [self.row(index) for index in lower[:: len(lower) // 6 + 1]]
        self.used = [at for at in range(self.shown) if any(row[at] for row in body)]
        self.typed = []
        for at in self.used:
            cells = [row[at] for row in body if not looks_missing(row[at])]
            if cells and 2 * sum(map(is_value, cells)) > len(cells):
                self.typed.append(at)
        self.body = body

    def row(self, index: int) -> list[str]:
        if index not in self._rows:
            cells = [tidy(cell or "") for cell in self.cells[index][: self.shown]]
            self._rows[index] = cells + [""] * (self.shown - len(cells))
        return self._rows[index]

    def whole_row(self, index: int) -> list[str]:
        cells = [(cell or "").strip() for cell in self.cells[index]]
        return cells + [""] * (self.width - len(cells))

    def has_value(self, index: int) -> bool:
        cells = self.cells[index]
        return any(is_value(tidy(cells[at] or "")) for at in self.typed if at < len(cells))

    def is_full(self, index: int) -> bool:
        row = self.row(index)
        filled = sum(bool(row[at]) for at in self.used)
        unnamed_index = len(self.used) == 2 and not row[self.used[0]] and filled
        return 2 * filled > len(self.used) or bool(unnamed_index)

    def words_and_values(self, index: int) -> tuple[int, int]:
        """How many typed columns hold a word in this row, and how many a value."""
        cells = [cell for at in self.typed if not looks_missing(cell := self.row(index)[at])]
        values = sum(map(is_value, cells))
        return len(cells) - values, values

    def is_names(self, index: int) -> bool:
        words, values = self.words_and_values(index)
        return (
            words > values
            or (words and self.row(index)[self.typed[0]][:1].isalpha())
            or self._numbers_columns(index)
        )

    def _numbers_columns(self, index: int) -> bool:
        """Whether the row's numbers are names: 0, 1, 2, or years, or rising wavelengths."""

        def numbers(row: list[str]) -> list[float]:
            return [read[0] for at in self.typed if (read := parse_number(row[at]))]

        def rises(values: list[float]) -> bool:
            return all(left < right for left, right in itertools.pairwise(values))

        values = numbers(self.row(index))
        if len(values) < 2 or not rises(values):
            return False
        others = [numbers(row) for row in self.body if row is not self.row(index)]
        if all(value.is_integer() and 1900 <= value <= 2100 for value in values):
            return not any(1900 <= value <= 2100 for row in others[:1] for value in row[:1])
        counting = values == list(range(len(values))) and len(values) == self.shown
        return (counting or len(values) >= 8) and not all(map(rises, others))

    def recurs(self, index: int) -> bool:
        """Whether most of the row's cells come again in their columns, as names do not."""
        row, later = self.row(index), [self.row(other) for other in self.filled if other > index]
        if len(self.used) > 1 and sum(other == row for other in later) < 0.2 * len(later):
            later = [other for other in later if other != row]  # Files were joined, names and all.
        return 2 * sum(any(other[at] == row[at] for other in later) for at in self.used) > len(
            self.used
        )


def split_sheet(
    cells: pl.DataFrame, options: ReadOptions, schema: Schema | None
) -> tuple[pl.DataFrame, Layout]:
    """The rows of data in a sheet of text, and their layout."""
    cells = cells.cast(pl.String)
    layout = find_layout(cells.head(HEAD_ROWS + int(options.header or 0)).rows(), options, schema)
    return cells.slice(layout.first_row), layout


def find_layout(rows: Sequence[Row], options: ReadOptions, schema: Schema | None) -> Layout:
    """Where the names and the data begin, given the sheet's first rows."""
    if not any(tidy(cell) for row in rows for cell in row if cell):
        raise SteepestError(
            f"it is empty in its first {HEAD_ROWS} rows. Save the table with its names on top."
        )
    if options.header:
        if options.header > len(rows):
            raise SteepestError(
                f"The header cannot be row {options.header}: there are {len(rows)} rows."
            )
        head = _Head(rows[options.header - 1 :])
        names = [cell or "" for cell in rows[options.header - 1]]
        return Layout(names, int(options.header), head.used, head.typed)
    head = _Head(rows)
    if options.header is not None:
        return _layout(head, None, options)
    known = _known_header(head, schema) if schema else None
    if schema is None or known is None:
        return _layout(head, _guessed_header(head), options)
    layout, wanted = _layout(head, known, options), set(map(fold_name, schema.names))

    def matches(one: Layout) -> int:
        return len(wanted.intersection(map(fold_name, one.header or ())))

    if wanted <= set(layout.header or ()) or matches(layout) == len(wanted):
        return layout
    # Names that were joined from two rows may match the wrong one of them best.
    return max(layout, _layout(head, _guessed_header(head), options), key=matches)


def _layout(head: _Head, header: int | None, options: ReadOptions) -> Layout:
    layout = Layout(None, 0, head.used, head.typed)
    if header is None:
        data = (at for at in head.filled if head.is_full(at) or head.words_and_values(at)[1])
        top = layout.first_row = next(data, head.filled[0])
        message = "No row of column names was found (--header-row names one; --names gives names)."
        layout.notes += [Note("no-header", (), message)] if options.names is None else []
    else:
        top = _read_names(head, header, layout, options.keep_rows)
    if titles := [next(filter(None, head.row(at)), "") for at in head.filled if at < top]:
        message = f"Skipped what stands above row {top + 1}: {quoted(titles, 2)} (--header-row)."
        layout.notes.insert(0, Note("title-rows", (), message))
    return layout


def _read_names(head: _Head, header: int, layout: Layout, keep_rows: bool) -> int:
    """Fill in the layout from the header and its neighbours, and return the first of these rows."""
    top, names = header, head.whole_row(header)
    if header - 1 in head.filled and (joined := _joined(head.whole_row(header - 1), names, names)):
        top, names = header - 1, joined
    row = header + 1
    while not keep_rows and row < header + 4 and _is_units(head, row):
        below, row = head.whole_row(row), row + 1
        if joined := _joined(names, below, names):
            names = joined
        else:
            message = f"Skipped a row of units: {quoted(filter(None, below))} (--keep-rows)."
            layout.notes.append(Note("units-row", (), message))
    if names != head.whole_row(header):
        message = "The names are joined from several rows (--header-row names one)."
        layout.notes.append(Note("joined-names", (), message))
    named = max((at + 1 for at, name in enumerate(names) if name), default=0)
    layout.header, layout.first_row = names[: max(named, len(head.cells[header]))], row
    return top


def _joined(upper: list[str], lower: list[str], own: list[str]) -> list[str] | None:
    """The names ``own``, with the empty and the repeated ones completed from the other row.

    An upper cell stands for the empty ones to its right too, as a merged cell does.
    """
    if own is lower and not any(upper[1:]):  # It is a title.
        return None
    spread = list(upper)
    for at in range(1, len(upper)):
        if lower[at] and lower[at - 1] and not upper[at]:
            spread[at] = spread[at - 1]
    primary = lower if own is lower else spread
    repeats = Counter(primary)
    names = [
        name if name and repeats[name] == 1 else " ".join(filter(None, (above, below)))
        for name, above, below in zip(primary, spread, lower, strict=True)
    ]
    return names if len(set(names) - {""}) > len(set(own) - {""}) else None


def _known_header(head: _Head, schema: Schema) -> int | None:
    names = set(map(fold_name, schema.order or schema.names))
    best, most = None, 0
    for index in head.filled[:30]:
        row = [cell for cell in head.row(index) if cell]
        matches = len(names.intersection(map(fold_name, row)))
        if matches > most and 2 * matches > min(len(names), len(row)):
            best, most = index, matches
            if matches == min(len(names), len(head.used)) or (matches > 1 and head.is_full(index)):
                break
    return best


def _guessed_header(head: _Head) -> int | None:
    first = next(filter(head.is_full, head.filled), head.filled[0])
    if not head.typed:
        return None if head.recurs(first) else first
    # Details of an export can be as wide as a narrow table, but a gap or the names set them apart.
    for index in (at for at in head.filled[:60] if first < at < first + 15):
        # A row that is longer than those below it is data with a stray delimiter.
        is_long = any(head.cells[index][len(head.cells[head.filled[-1]]) :]) and len(
            head.cells[first]
        ) == len(head.cells[head.filled[-1]])
        if head.has_value(index) or is_long or not head.is_full(index):
            continue
        if head.words_and_values(index)[0] and head.row(index) != head.row(first):
            after_gap = index - 1 not in head.filled
            fuller = len(set(head.row(index)) - {""}) > len(set(head.row(first)) - {""})
            if (fuller or after_gap) and _only_words_above(head, first, index):
                return index
    # A blank corner above an index leaves no typed column to go by.
    corner = (
        not any(head.words_and_values(first)) and not head.row(first)[0] and not head.recurs(first)
    )
    return first if corner or head.is_names(first) else None


def _only_words_above(head: _Head, first: int, index: int) -> bool:
    """Whether the rows from ``first`` to just before ``index`` can be something else than data."""
    if index == first + 1:
        return not head.words_and_values(first)[1] or len(head.used) > 2
    rows = [head.row(at) for at in head.filled if first <= at < index]
    names_all = all(head.row(index)[at] for at in head.used)
    return (
        names_all
        and all(sum(map(bool, row)) <= 2 and row[0][:1].isalpha() for row in rows)
        and (len(head.used) > 2 or index - 1 not in head.filled)
    )


def _is_units(head: _Head, index: int) -> bool:
    if index not in head.filled[:-1]:
        return False
    words, values = head.words_and_values(index)
    row = head.row(index)
    labels = [row[at] for at in head.used if at not in head.typed and not looks_missing(row[at])]
    if values or not (words or labels):
        return not values and len(head.used) > 1 and set(row) <= {"", "-", "–", "—"}
    lower = [head.row(at) for at in head.filled if index < at < index + 30]
    if any(row[at] == other[at] for at in head.used if is_word(row[at]) for other in lower):
        return False  # It is data, though it has words such as "refused".
    if not words:  # pandas gives the name of its index a row of its own.
        return len(head.used) > 2 and not any(row[1:]) and not head.row(index - 1)[0]
    bracketed = any(cell[:1] in ("(", "[") for cell in row)
    return words > 1 or bracketed or (len(head.used) > 1 and not labels)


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
                f"--names gives {len(options.names)} names, but there are {width} columns."
            )
        return column_names(options.names)
    if header is not None or schema is None:
        return column_names(header or [""] * width)
    order = list(schema.order or schema.names)
    unused = [name for name in order if name not in schema or name in optional]
    without_each = [
        [name for name in order if name != gone] for gone in unused if len(order) - 1 == width
    ]
    for choices in ([order], [[name for name in order if name not in unused]], without_each):
        if len(choices) == 1 and len(choices[0]) == width:
            return choices[0]
    raise SteepestError(
        f"The table has no row of column names, and {width} columns where the training file had "
        f"{len(order)}. Add the names ({quoted(schema.names)}) as its first row, or give --names."
    )
