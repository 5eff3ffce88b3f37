"""Find rows that are not data: blank rows, repeated headers, comments, totals and footers."""

import functools
import re

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.layout.header import MAX_INSPECTED_COLUMNS, TableLayout, is_value, is_word
from steepest.tables.schema import Note
from steepest.tables.series import contains_pattern, null_mask
from steepest.tables.strings import clean_cell, quote_values
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.numbers import parse_number

_MAX_FOOTER_ROWS = 40
_TOTAL = re.compile(
    r"(grand |sub[- ]?)?tota(ls?|le|al|ux)( général| general)?|(gesamt)?summe|gesamt|insgesamt"
    r"|[合总小共] ?计|總計|合計"
)
_AVERAGE = re.compile(r"sum|average|avg|mean|median|平均值?")
_STATISTIC = re.compile(
    r"min(imum)?|max(imum)?|count|n|sd|st(an)?d(ard)?\.? ?(dev\w*)?\.?|stdev|variance|range|summary"
)
_SUBTOTAL = r"(?i)(?:^|\s|sub-?)total:?\s*$|^\s*(?:sub)?total\s|[小合]\s?计|汇总"
_COMMENT = re.compile(r"#+(\s|$)|//")
FOOTNOTE = re.compile(
    r"(?i)((data )?sources?|(foot)?notes?|quelle|数据来源|来源|备注|注|说明) ?[:：]|[*#©†]|```"
    r"|\(?[0-9]+ rows?\b"
)


def find_non_data_rows(
    cells: pl.DataFrame, layout: TableLayout, keep_rows: bool, is_file_end: bool
) -> tuple[np.ndarray, list[Note]]:
    """A mask of the rows to drop, and notes on them. With ``keep_rows``, only empty rows go."""
    dropped = _empty_rows(cells)
    if keep_rows or cells.width < 2 or cells.height < 2:
        return dropped, []
    body, notes = _TableBody(cells, layout, dropped), []

    def drop(rows: np.ndarray, code: str, description: str) -> None:
        if len(rows := rows[~dropped[rows]]):
            first_cells = (next(filter(None, body.row(row)), "") for row in rows[:3])
            labels = quote_values(dict.fromkeys(first_cells))
            count = "1 row" if len(rows) == 1 else f"{len(rows):,} rows"
            notes.append(Note(code, (), f"Skipped {count} {description}: {labels} (--keep-rows)."))
            dropped[rows] = True

    drop(body.repeated_headers(), "repeated-header", "of repeated names")
    first = cells.to_series(0)
    comments = [row for row in layout.short_lines if _COMMENT.match(str(first[row]))]
    drop(np.array(comments, int), "comment-rows", "of comments")
    if second_table := body.second_table(is_file_end):
        rows = np.arange(second_table, cells.height)
        drop(rows, "footer-rows", "of another table below the data")
    drop(body.subtotals(), "total-rows", "of totals")
    if is_file_end:
        rows = body.footer(second_table or cells.height)
        drop(rows, "footer-rows", "of totals or remarks at the end")
    return dropped, notes


def inspected_cells(cells: pl.DataFrame, index: int) -> list[str]:
    """The first cells of a row, as cleaned text."""
    row = cells.row(int(index))[:MAX_INSPECTED_COLUMNS]
    return ["" if cell is None else clean_cell(str(cell)) for cell in row]


def _empty_rows(cells: pl.DataFrame) -> np.ndarray:
    """A mask of the rows of nulls. A line of whitespace, whose first cell is not null, counts."""
    if not cells.width or not all(
        cells.to_series(index).null_count() for index in range(1, cells.width)
    ):
        return np.zeros(cells.height, bool)
    first, *others = cells.get_columns()
    empty = null_mask(first)
    if first.dtype == pl.String:
        empty = empty | contains_pattern(first, r"^[\s\u00a0]*$")
    for column in others:
        if empty.any():
            empty = empty & null_mask(column)
    return empty.copy()


class _TableBody:
    """The rows below the header. ``dropped`` is kept up to date by the caller."""

    def __init__(self, cells: pl.DataFrame, layout: TableLayout, dropped: np.ndarray) -> None:
        self.cells, self.header, self.dropped = cells, layout.header, dropped
        self.row = functools.partial(inspected_cells, cells)
        self.value_columns = [col for col in layout.value_columns if col < cells.width]
        self.used_columns = [col for col in layout.used_columns if col < cells.width] or [0]
        self.rows_after_blank = np.flatnonzero(dropped[:-1] & ~dropped[1:]) + 1

    def _first_cells(self, col: int, n_rows: int) -> list[str]:
        cells = self.cells.to_series(col).head(n_rows).to_list()
        return [clean_cell(str(cell)) for cell in cells if cell is not None]

    def repeated_headers(self) -> np.ndarray:
        # A repeated header stops the parser from making numbers, so all cells are then text.
        names = (self.header or [])[: min(self.cells.width, 8)]
        if (
            len(names) < 2
            or any(self.cells.to_series(col).dtype != pl.String for col in range(len(names)))
            or any(map(is_value, names[:2]))
        ):
            return np.empty(0, int)
        repeats = self.cells.to_series(1).eq_missing(names[1] or None)
        for col, name in enumerate(names):
            if repeats.any():  # Concatenated files each keep their byte-order mark.
                column = self.cells.to_series(col).str.strip_prefix("\ufeff")
                repeats &= column.eq_missing(name or None)
        return np.flatnonzero(repeats.to_numpy())

    def second_table(self, is_file_end: bool) -> int | None:
        """The first row of another table: a blank row, perhaps a title, then names above values."""
        height = self.cells.height
        for start in self.rows_after_blank[:20].tolist():
            header_row = start + (start + 1 < height and sum(map(bool, self.row(start))) == 1)
            if header_row + 1 >= height or self.dropped[header_row] or self.dropped[:start].all():
                continue
            row, below = self.row(header_row), self.row(header_row + 1)
            misplaced = [col for col in self.value_columns if is_word(row[col])]
            if any(map(is_value, row)) or not misplaced or sum(map(bool, row)) < 2:
                continue
            pairs = zip(row, below, strict=True)
            if not any(is_word(name) and is_value(cell) for name, cell in pairs):
                continue
            n_above = min(start, 1000)
            if any(row[col] in self._first_cells(col, n_above) for col in self.used_columns):
                continue
            if not is_file_end or height - start > start + 2:
                raise SteepestError(
                    f"a second table, with the names {quote_values(filter(None, row))}, begins "
                    f"{header_row + 1:,} rows below the first one's. Save each table by "
                    "itself, or give `header`."
                )
            return start
        return None

    def subtotals(self) -> np.ndarray:
        """Subtotal rows. Unlike rows of a category named Total, they lack their other labels."""
        for col in self.used_columns[:3]:
            column = self.cells.to_series(col)
            if column.dtype != pl.String:
                continue
            head = "\n".join(filter(None, column.head(2000).to_list())).casefold()
            if not ("total" in head or "计" in head or "汇总" in head):
                continue
            has_total_label = contains_pattern(column, _SUBTOTAL)
            others = ~has_total_label & ~self.dropped
            if not 0 < has_total_label.sum() <= others.sum():
                continue
            is_certain = contains_pattern(column, r"(?i)sub-?\s?total|小\s?计")
            is_certain = is_certain | (col in self.value_columns)
            label_columns = set(self.used_columns[:8]) - set(self.value_columns)
            for other_col in {self.used_columns[0], *label_columns}:
                is_null = null_mask(self.cells.to_series(other_col))
                if not is_null[others].any() and is_null[has_total_label].all():
                    is_certain[:] = True
            for row in np.flatnonzero(has_total_label & ~is_certain)[:1000].tolist():
                if above := row and column[row - 1]:  # As in "East Total" below "East".
                    is_certain[row] = column[row].casefold() == f"{above} total".casefold()
            if (is_subtotal := has_total_label & is_certain).any():
                return np.flatnonzero(is_subtotal)
        return np.empty(0, int)

    def footer(self, end: int) -> np.ndarray:
        """The trailing rows that are not data, from a footnote, a total or a blank row onward."""
        rows = np.flatnonzero(~self.dropped[:end])[1:][-_MAX_FOOTER_ROWS:].tolist()
        has_few_blanks = len(self.rows_after_blank) < 4 + end / 10
        after_blank = self.rows_after_blank[-_MAX_FOOTER_ROWS:].tolist() if has_few_blanks else []
        start = end
        for index in reversed(rows):
            row = self.row(index)
            if self._is_footnote(row) or self._is_total(row, index):
                start = index
            elif self._looks_like_data(row):
                break
            elif index in after_blank:
                start = index
        return np.arange(start, end)

    def _looks_like_data(self, row: list[str]) -> bool:
        filled = [cell for cell in row if cell]
        label = filled[0].casefold() if filled else ""
        if label.endswith((":", "：")) or _STATISTIC.fullmatch(label) or _AVERAGE.fullmatch(label):
            return False
        if len(filled) == len(self.used_columns) or not self.value_columns:
            return 2 * len(filled) > len(self.used_columns)
        cells = [row[col] for col in self.value_columns]
        return any(map(is_value, cells)) and not any(map(is_word, cells))

    def _is_footnote(self, row: list[str]) -> bool:
        col = self.used_columns[0]
        label, n_filled = row[col], sum(map(bool, row))
        if not is_word(label) or (n_filled > 1 and not FOOTNOTE.match(label)):
            return False
        above = self._first_cells(col, min(20, self.cells.height - 1))
        if FOOTNOTE.match(label) and not any(map(FOOTNOTE.match, above[:1])):
            return n_filled < len(self.used_columns) or label[0].isalpha()
        max_words = max((len(cell.split()) for cell in above if cell != label), default=0)
        return n_filled == 1 and (
            col in self.value_columns or len(label.split()) > 2 * max_words + 1
        )

    def _is_total(self, row: list[str], index: int) -> bool:
        word_columns = [col for col, cell in enumerate(row) if is_word(cell)]
        if not word_columns:
            return not row[self.used_columns[0]] and index > 2 and self._sum_votes(row, index) > 0
        col = word_columns[0]
        label = row[col].casefold().rstrip(":： ")
        column = self.cells.to_series(col)
        is_total, is_average = _TOTAL.match(label), _AVERAGE.fullmatch(label)
        if not (is_total or is_average):  # Such as "All regions".
            return col == self.used_columns[0] and index > 4 and self._sum_votes(row, index) > 1
        if (column == column[index]).sum() > 1:  # It is a category.
            return False
        if col in self.value_columns or (len(word_columns) == 1 and _TOTAL.fullmatch(label)):
            return True
        labels_an_average = (
            is_average and col == self.used_columns[0] and len(word_columns) == 1 and index > 20
        )
        return bool(labels_an_average) or self._sum_votes(row, index, allow_mean=True) > 0

    def _sum_votes(self, row: list[str], index: int, allow_mean: bool = False) -> int:
        """Add up ``_sum_vote`` over the row's first numbers, stopping early at a mismatch."""
        votes = 0
        for col in self.value_columns[:8]:
            if votes >= -allow_mean and (parsed := parse_number(row[col])):
                votes += self._sum_vote(col, index, row[col], parsed, allow_mean)
        return votes

    def _sum_vote(
        self, col: int, index: int, cell: str, parsed: tuple[float, str], allow_mean: bool
    ) -> int:
        """1 if the cell is the sum (or mean) of those above, -1 if not, 0 if they are too few."""
        column = self.cells.to_series(col).head(index + 1)
        previous = parse_number(str(column[index - 1]))
        has_comma = "," in cell + str(column[index - 1])
        if not (allow_mean or has_comma) and previous and previous[0] > parsed[0] >= 0:
            return -1  # Smaller than the cell above, which saves a pass over the column.
        if not (cells := Cells(column)).native_kind:
            decimal = "," if cells.numbers.proves_decimal(",") else "."
            column = cells.numbers.resolve(decimal, parsed[1])
        values = column.cast(pl.Float64).to_numpy()
        above = values[:-1][~self.dropped[:index] & (np.abs(values[:-1]) < 1e100)]
        if np.count_nonzero(above) < 2:
            return 0
        decimals = re.search(r"[.,]([0-9]{1,2}|[0-9]{4,})\D*$", cell)
        tolerance = 0.51 * 10.0 ** -(len(decimals[1]) if decimals else 0)
        if parsed[1] == "%":
            tolerance /= 100
        totals = [above.sum(), above.mean()][: 1 + allow_mean]
        return 1 if any(abs(total - values[-1]) <= tolerance for total in totals) else -1
