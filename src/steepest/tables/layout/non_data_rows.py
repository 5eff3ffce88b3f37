"""Rows that are no data: gaps, repeated headers, subtotals, and what stands below the table."""

import re

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.layout.header import SHOWN_COLUMNS, Layout, is_value, is_word
from steepest.tables.schema import Note
from steepest.tables.series import matches, nulls
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.numbers import parse_number
from steepest.tables.typing.words import quoted, tidy

_FOOTER_ROWS = 40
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


def trim(
    cells: pl.DataFrame, layout: Layout, keep: bool, ends: bool
) -> tuple[np.ndarray, list[Note]]:
    """Which rows to drop, and why. Only empty ones if ``keep``; a footer if the file ``ends``."""
    dropped = _empty_rows(cells)
    if keep or cells.width < 2 or cells.height < 2:
        return dropped, []
    sheet, notes = _Sheet(cells, layout, dropped), []

    def drop(rows: np.ndarray, code: str, what: str) -> None:
        if len(rows := rows[~dropped[rows]]):
            labels = quoted(dict.fromkeys(next(filter(None, sheet.row(at)), "") for at in rows[:3]))
            count = "1 row" if len(rows) == 1 else f"{len(rows):,} rows"
            notes.append(Note(code, (), f"Skipped {count} {what}: {labels} (--keep-rows)."))
            dropped[rows] = True

    drop(sheet.repeated_headers(), "repeated-header", "of repeated names")
    first = cells.to_series(0)
    comments = [row for row in layout.short_lines if _COMMENT.match(str(first[row]))]
    drop(np.array(comments, int), "comment-rows", "of comments")
    if second := sheet.second_table(ends):
        drop(np.arange(second, cells.height), "footer-rows", "of another table below the data")
    drop(sheet.subtotals(), "total-rows", "of totals")
    if ends:
        drop(sheet.footer(second or cells.height), "footer-rows", "of totals or remarks at the end")
    return dropped, notes


def _empty_rows(cells: pl.DataFrame) -> np.ndarray:
    """Rows of nulls. The first cell may hold spaces, as a line of them does."""
    if not cells.width or not all(cells.to_series(at).null_count() for at in range(1, cells.width)):
        return np.zeros(cells.height, bool)
    first, *others = cells.get_columns()
    empty = nulls(first)
    if first.dtype == pl.String:
        empty = empty | matches(first, r"^[\s\u00a0]*$")
    for column in others:
        if empty.any():
            empty = empty & nulls(column)
    return empty.copy()


class _Sheet:
    """The rows below the header. ``dropped`` is kept up to date by the caller."""

    def __init__(self, cells: pl.DataFrame, layout: Layout, dropped: np.ndarray) -> None:
        self.cells, self.header, self.dropped = cells, layout.header, dropped
        self.typed = [at for at in layout.typed if at < cells.width]
        self.used = [at for at in layout.used if at < cells.width] or [0]
        self.gaps = (
            np.flatnonzero(dropped[:-1] & ~dropped[1:]) + 1 if dropped.any() else np.empty(0, int)
        )

    def row(self, index: int) -> list[str]:
        cells = self.cells.row(int(index))[:SHOWN_COLUMNS]
        return ["" if cell is None else tidy(str(cell)) for cell in cells]

    def _texts(self, at: int, rows: int) -> list[str]:
        cells = self.cells.to_series(at).head(rows).to_list()
        return [tidy(str(cell)) for cell in cells if cell is not None]

    def repeated_headers(self) -> np.ndarray:
        # A repeated header stops the parser from making numbers, so all cells are then text.
        names = (self.header or [])[: min(self.cells.width, 8)]
        if (
            len(names) < 2
            or any(self.cells.to_series(at).dtype != pl.String for at in range(len(names)))
            or any(map(is_value, names[:2]))
        ):
            return np.empty(0, int)
        repeats = self.cells.to_series(1).eq_missing(names[1] or None)
        for at, name in enumerate(names):
            if repeats.any():  # Joined files each keep their byte-order mark.
                column = self.cells.to_series(at).str.strip_prefix("\ufeff")
                repeats &= column.eq_missing(name or None)
        return np.flatnonzero(repeats.to_numpy())

    def second_table(self, ends: bool) -> int | None:
        """Where another table begins: after a gap and perhaps a title, with names above values."""
        height = self.cells.height
        for start in self.gaps[:20].tolist():
            names = start + (start + 1 < height and sum(map(bool, self.row(start))) == 1)
            if names + 1 >= height or self.dropped[names] or self.dropped[:start].all():
                continue
            row, below = self.row(names), self.row(names + 1)
            misplaced = [at for at in self.typed if is_word(row[at])]
            if any(map(is_value, row)) or not misplaced or sum(map(bool, row)) < 2:
                continue
            if not any(
                is_word(name) and is_value(cell) for name, cell in zip(row, below, strict=True)
            ):
                continue
            if any(row[at] in self._texts(at, min(start, 1000)) for at in self.used):
                continue
            if not ends or height - start > start + 2:
                raise SteepestError(
                    f"a second table, with the names {quoted(filter(None, row))}, begins "
                    f"{names + 1:,} rows below the first one's. Save each table by itself, or give "
                    "--header-row."
                )
            return start
        return None

    def subtotals(self) -> np.ndarray:
        """Totals within the table. Unlike a category named Total, they lack their other labels."""
        for at in self.used[:3]:
            column = self.cells.to_series(at)
            if column.dtype != pl.String:
                continue
            head = "\n".join(filter(None, column.head(2000).to_list())).casefold()
            if not ("total" in head or "计" in head or "汇总" in head):
                continue
            named = matches(column, _SUBTOTAL)
            others = ~named & ~self.dropped
            if not 0 < named.sum() <= others.sum():
                continue
            sure = matches(column, r"(?i)sub-?\s?total|小\s?计") | (at in self.typed)
            for other in {self.used[0], *({*self.used[:8]} - {*self.typed})}:
                gaps = nulls(self.cells.to_series(other))
                if not gaps[others].any() and gaps[named].all():
                    sure[:] = True
            for row in np.flatnonzero(named & ~sure)[:1000].tolist():  # As in "East Total".
                above = row and column[row - 1]
                sure[row] = bool(above) and column[row].casefold() == f"{above} total".casefold()
            if (found := named & sure).any():
                return np.flatnonzero(found)
        return np.empty(0, int)

    def footer(self, end: int) -> np.ndarray:
        """The last rows, if none of them looks like data and the first is set apart from it."""
        rows = np.flatnonzero(~self.dropped[:end])[1:][-_FOOTER_ROWS:].tolist()
        gaps = set(self.gaps[-_FOOTER_ROWS:].tolist()) if len(self.gaps) < 4 + end / 10 else set()
        start = end
        for index in reversed(rows):
            row = self.row(index)
            if self._is_footnote(row) or self._is_total(row, index):
                start = index
            elif self._looks_like_data(row):
                break
            elif index in gaps:
                start = index
        return np.arange(start, end)

    def _looks_like_data(self, row: list[str]) -> bool:
        filled = [cell for cell in row if cell]
        label = filled[0].casefold() if filled else ""
        if label.endswith((":", "：")) or _STATISTIC.fullmatch(label) or _AVERAGE.fullmatch(label):
            return False
        if len(filled) == len(self.used) or not self.typed:
            return 2 * len(filled) > len(self.used)
        values = [is_value(row[at]) for at in self.typed if is_word(row[at]) or is_value(row[at])]
        return bool(values) and all(values)

    def _is_footnote(self, row: list[str]) -> bool:
        at = self.used[0]
        label, filled = row[at], sum(map(bool, row))
        if not is_word(label) or (filled > 1 and not FOOTNOTE.match(label)):
            return False
        above = self._texts(at, min(20, self.cells.height - 1))
        if FOOTNOTE.match(label) and not any(map(FOOTNOTE.match, above[:1])):
            return filled < len(self.used) or label[0].isalpha()
        longest = max((len(cell.split()) for cell in above if cell != label), default=0)
        return filled == 1 and (at in self.typed or len(label.split()) > 2 * longest + 1)

    def _is_total(self, row: list[str], index: int) -> bool:
        words = [at for at, cell in enumerate(row) if is_word(cell)]
        if not words:
            return not row[self.used[0]] and index > 2 and self._adds_up(row, index) > 0
        at = words[0]
        label, column = row[at].casefold().rstrip(":： "), self.cells.to_series(at)
        is_total, is_average = _TOTAL.match(label), _AVERAGE.fullmatch(label)
        if not (is_total or is_average):  # Such as "All regions".
            return at == self.used[0] and index > 4 and self._adds_up(row, index) > 1
        if (column == column[index]).sum() > 1:  # It is a category.
            return False
        if at in self.typed or (len(words) == 1 and _TOTAL.fullmatch(label)):
            return True
        heads_a_list = is_average and at == self.used[0] and len(words) == 1 and index > 20
        return bool(heads_a_list) or self._adds_up(row, index, mean=True) > 0

    def _adds_up(self, row: list[str], index: int, mean: bool = False) -> int:
        """How many more of the row's numbers are the sums (or means) of those above than not."""
        lead = 0
        for at in self.typed[:8]:
            if lead >= -mean and (read := parse_number(row[at])):
                lead += self._agreement(at, index, row[at], read, mean)
        return lead

    def _agreement(
        self, at: int, index: int, cell: str, read: tuple[float, str], mean: bool
    ) -> int:
        """1 if the cell is its column's sum (or mean), -1 if not, and 0 if that says nothing."""
        column = self.cells.to_series(at).head(index + 1)
        before = parse_number(str(column[index - 1]))
        if not mean and before and before[0] > read[0] >= 0 and "," not in cell + str(column[-2]):
            return -1  # Most rows end here, with no pass over the column.
        if not (cells := Cells(column)).native:
            column = cells.numbers.settled("," if cells.numbers.proves(",") else ".", read[1])
        values = column.cast(pl.Float64).to_numpy()
        above = values[:-1][~self.dropped[:index] & (np.abs(values[:-1]) < 1e100)]
        if np.count_nonzero(above) < 2:
            return 0
        decimals = re.search(r"[.,]([0-9]{1,2}|[0-9]{4,})\D*$", cell)
        rounding = 0.51 * 10.0 ** -(len(decimals[1]) if decimals else 0)
        if read[1] == "%":
            rounding /= 100
        totals = [above.sum(), above.mean()][: 1 + mean]
        return 1 if any(abs(total - values[-1]) <= rounding for total in totals) else -1
