"""Find the table in a sheet: below any titles, above any totals and footnotes."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.dates import looks_like_date, parse_clock
from steepest.tables.numbers import parse_number
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Note, Schema
from steepest.tables.words import TRUTH, column_names, fold_name, looks_missing, quoted, tidy

HEAD_ROWS = 100  # The header is looked for among this many rows.
_TOTAL = re.compile(
    r"(grand |sub-?)?totals?( général)?|sum|summe|gesamt|average|mean"
    r"|[合总小共] ?计|總計|合計|平均值?"
)
_FOOTNOTE = re.compile(
    r"(sources?|notes?|数据来源|来源|备注|注) ?[:：]|[*#©]|```|\(?[0-9]+ rows?\b"
)
Row = Sequence[str | None]


@dataclass
class Layout:
    header: list[str] | None  # The header's cells, if there is one.
    first_row: int  # Of the data, counted from 0.
    notes: list[Note] = field(default_factory=list)


def _is_value(cell: str) -> bool:
    """Whether the cell is a number, date, time or truth value, and so hardly a name."""
    if cell[:1].isalpha() and cell[-1].isalpha() and " " not in cell:
        return cell.casefold() in TRUTH
    number = parse_number(cell)
    return bool(
        (number and not number[1][-1:].isalpha()) or looks_like_date(cell) or parse_clock(cell)
    )


class _Head:
    """The first rows of a sheet. A column is *typed* if its lower cells are values, not words."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.cells = rows
        self.filled = [
            index for index, row in enumerate(rows) if any(cell and tidy(cell) for cell in row)
        ]
        lower = self.filled[(len(self.filled) + 1) // 2 :] or self.filled
        self.width = max(map(len, rows))
        self._rows: dict[int, list[str]] = {}
        # Very wide tables show their layout in their first columns.
        self.shown = min(self.width, 200)
        body = [self.row(index) for index in lower[:: len(lower) // 6 + 1]]
        self.used = [at for at in range(self.shown) if any(row[at] for row in body)]
        self.typed = []
        for at in self.used:
            cells = [row[at] for row in body if not looks_missing(row[at])]
            if cells and 2 * sum(map(_is_value, cells)) > len(cells):
                self.typed.append(at)
        self.body = body

    def row(self, index: int) -> list[str]:
        if index not in self._rows:
            cells = [tidy(cell or "") for cell in self.cells[index][: self.shown]]
            self._rows[index] = cells + [""] * (self.shown - len(cells))
        return self._rows[index]

    def is_full(self, index: int) -> bool:
        row = self.row(index)
        filled = sum(bool(row[at]) for at in self.used)
        unnamed_index = len(self.used) == 2 and not row[self.used[0]] and filled
        return 2 * filled > len(self.used) or bool(unnamed_index)

    def words_and_values(self, index: int) -> tuple[int, int]:
        """How many typed columns hold a word in this row, and how many a value."""
        cells = [cell for at in self.typed if not looks_missing(cell := self.row(index)[at])]
        values = sum(map(_is_value, cells))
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


def find_layout(rows: Sequence[Row], options: ReadOptions, schema: Schema | None) -> Layout:
    """Where the names and the data begin, given the sheet's first rows."""
    if options.header:
        if options.header > len(rows):
            raise SteepestError(
                f"The header cannot be row {options.header}: there are {len(rows)} rows."
            )
        return Layout([cell or "" for cell in rows[options.header - 1]], int(options.header))
    head = _Head(rows)
    header = None
    if options.header is None:
        header = _known_header(head, schema) if schema else None
        header = _guessed_header(head) if header is None else header
    layout = Layout(None, 0)
    if header is None:
        data = (at for at in head.filled if head.is_full(at) or head.words_and_values(at)[1])
        top = layout.first_row = next(data, head.filled[0])
        message = "No row of column names was found (--header-row names one; --names gives names)."
        layout.notes += [Note("no-header", (), message)] if options.names is None else []
    else:
        top, layout.header, layout.first_row = (
            header,
            [cell or "" for cell in rows[header]],
            header + 1,
        )
        if not options.keep_rows and _is_units(head, header + 1):
            layout.first_row += 1
            cells = quoted(filter(None, head.row(header + 1)))
            layout.notes.append(
                Note("units-row", (), f"Skipped a row of units: {cells} (--keep-rows).")
            )
    if titles := [next(filter(None, head.row(at)), "") for at in head.filled if at < top]:
        message = f"Skipped what stands above row {top + 1}: {quoted(titles, 2)} (--header-row)."
        layout.notes.insert(0, Note("title-rows", (), message))
    return layout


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
    full = (index for index in head.filled if head.is_full(index))
    first = next(full, head.filled[0])
    if not head.typed:
        return None if head.recurs(first) else first
    # Details of an export can be as wide as a narrow table, but a gap or the names set them apart.
    for index in itertools.takewhile(lambda at: at < first + 15, full):
        words, values = head.words_and_values(index)
        if words and not values and head.row(index) != head.row(first):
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
    bracketed = any(cell[:1] in ("(", "[") for cell in row)
    return bool(
        words and not values and (words > 1 or bracketed or (len(head.used) > 1 and not labels))
    )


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


def trim(
    cells: pl.DataFrame, header: list[str] | None, options: ReadOptions, ends: bool = True
) -> tuple[pl.DataFrame, list[Note]]:
    """Drop empty rows, repeated headers, and totals and footnotes if the file ``ends`` here."""
    notes: list[Note] = []
    cells = _without_empty_rows(cells)
    if options.keep_rows:
        return cells, notes
    # A repeated header stops the parser from making numbers, so all cells are then text.
    all_text = set(cells.dtypes) == {pl.String}
    if (
        header
        and all_text
        and cells.width > 1
        and (repeats := cells.to_series(0).eq_missing(header[0] or None)).any()
    ):
        for position in range(1, min(len(header), cells.width, 8)):
            repeats &= cells.to_series(position).eq_missing(header[position] or None)
        if repeats.any() and not any(_is_value(name) for name in header[:2] if name):
            cells = _without(cells, repeats)
            notes.append(
                Note(
                    "repeated-header",
                    (),
                    f"Skipped {repeats.sum():,} repeats of the header (--keep-rows).",
                )
            )
    footer: list[str] = []
    while (
        ends
        and cells.height > 1
        and cells.width > 1
        and len(footer) < 10
        and (label := _footer_label(cells))
    ):
        footer.append(label)
        cells = cells.head(-1)
    if footer:
        message = (
            f"Skipped totals or remarks below the data: {quoted(reversed(footer))} (--keep-rows)."
        )
        notes.append(Note("footer-rows", (), message))
    return cells, notes


def _without(cells: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    return pl.DataFrame([column.filter(~rows) for column in cells])


def _text(cell: object) -> str:
    return "" if cell is None else tidy(str(cell))


def _without_empty_rows(cells: pl.DataFrame) -> pl.DataFrame:
    if not cells.height or (
        cells.width > 1 and not all(column.null_count() for column in cells.get_columns()[1:])
    ):
        return cells
    first = cells.to_series(0)
    empty = first.is_null() | (first < "!") if first.dtype == pl.String else first.is_null()
    for column in cells.get_columns()[1:]:
        if not empty.any():
            return cells
        empty &= column.is_null()
    rows = empty.arg_true()
    blank = [not _text(cell) for cell in first[rows].to_list()]
    return _without(cells, empty.scatter(rows, blank)) if any(blank) else cells


def _footer_label(cells: pl.DataFrame) -> str | None:
    """The label of the last row, if that row is no data."""
    last = [_text(cell) for cell in cells.row(-1)[:200]]
    filled = [at for at, cell in enumerate(last) if cell]
    if not filled:
        return None
    label = last[filled[0]]
    if filled == [0]:
        above = [_text(cell) for cell in cells.to_series(0).head(20).to_list()[:-1] if cell]
        among_values = (
            above
            and all(map(_is_value, above))
            and not _is_value(label)
            and not looks_missing(label)
        )
        if _FOOTNOTE.match(label.casefold()) and not any(
            _FOOTNOTE.match(cell.casefold()) for cell in above[:1]
        ):
            return label
        if among_values:
            return label
    words = [at for at in filled if not looks_missing(last[at]) and parse_number(last[at]) is None]
    if len(words) == 1 and _TOTAL.fullmatch(last[words[0]].casefold().rstrip(":： ")):
        column = cells.to_series(words[0])
        is_level = (column == column[-1]).sum() > 1
        sure = last[words[0]].casefold() not in ("average", "mean", "sum") or _adds_up(cells, last)
        return last[words[0]] if sure and not is_level else None
    return (
        label
        if not words and not last[0] and cells.height > 3 and _adds_up(cells, last, mean=False)
        else None
    )


def _adds_up(cells: pl.DataFrame, last: list[str], mean: bool = True) -> bool:
    """Whether the numbers in the last row are the sums (or means) of those above."""
    agree: Counter[bool] = Counter()
    for at, cell in enumerate(last):
        if (read := parse_number(cell)) and read[0]:
            above = cells.to_series(at).head(-1).cast(pl.Float64, strict=False).drop_nulls()
            if len(above) > 1:
                total, digits = float(above.sum()), len(cell.partition(".")[2])
                close = [
                    abs(value - read[0]) <= 0.51 * 10.0**-digits
                    for value in (total, total / len(above))
                ]
                agree[close[0] or (mean and close[1])] += 1
    return agree[True] > agree[False]
